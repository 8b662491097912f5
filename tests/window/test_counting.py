import base64
import json
import random

import pytest

import fanfold
from fanfold.conversation.conversation import parse
from fanfold.memory import labels
from fanfold.window.tokens import estimate
from support.talk import assert_sound, assistant, result, segments, user
from support.vocabularies import counter

_random = random.Random(0)
AWKWARD = {
    "prose": "It was a bright morning, and nobody in the village had expected the ferry. " * 9,
    "German": "Die Geschwindigkeitsbegrenzung wurde gestern überraschend aufgehoben. " * 9,
    "Chinese": "会议改到下周三下午三点,请大家准时参加。数据库迁移已经完成。" * 9,
    "Russian": "Сегодня хорошая погода, и мы пойдём гулять в парк. " * 9,
    "emoji": "😀🎉🚀🧪🦄" * 30,
    "base64": base64.b64encode(_random.randbytes(600)).decode(),
    "hex": _random.randbytes(400).hex(),
    "JSON": json.dumps([{"id": n * 7919, "tags": ["a", "b"], "ok": True} for n in range(30)]),
    "code": "def area(width: int, height: int) -> int:\n    return width * height  # m2\n" * 9,
}


@pytest.mark.real_model
@pytest.mark.parametrize("kind", AWKWARD)
def test_the_estimate_is_cautious_but_not_wasteful(kind):
    real = counter("HuggingFaceTB/SmolLM2-135M-Instruct")(AWKWARD[kind])
    assert real <= estimate(AWKWARD[kind]) <= real * 2


def test_an_image_is_priced_as_an_image(store):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4_000_000}}
    chat = store.conversation("c", budget=2048)
    chat.append(user([{"type": "text", "text": "What is this?"}, image]))
    assert chat.prompt().messages[0]["content"][1] == image
    assert 1000 < chat.prompt().tokens < 1700
    chat.set_budget(500)
    assert chat.prompt().messages[0]["content"].endswith("an image is not shown</ff:note>")


def test_tool_schemas_count_against_the_budget(store):
    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "description": "Does."}}
        for n in range(40)
    ]
    chat = store.conversation("c", budget=4096, tools=tools)
    chat.extend(AWKWARD.values())
    prompt = chat.prompt()
    assert prompt.tools == tools
    assert segments(prompt, "tools")[0].tokens > estimate(json.dumps(tools))
    assert prompt.estimated
    assert_sound(prompt, estimate)


def test_a_tokenizer_must_return_a_count(store):
    with pytest.raises(fanfold.InvalidInput, match="not list"):
        store.conversation("c", tokenizer=str.split)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (user("Hey Mel! Good to see you!"), 0),
        (user("thanks so much 🙏"), 0),
        (assistant("You're welcome!"), 0),
        (result("a", "total 0"), 1),
        (user("the weather seems rather mild around here lately"), 2),
        (assistant("The library was written in Rust."), 3),
        (user("The code is 4417."), 4),
        (user("Please rename the module."), 4),
        (user("We decided against the merger."), 4),
        (user("My name is ann"), 4),
    ],
)
def test_the_built_in_rater(message, expected):
    assert labels.rate(parse(message)) == expected
