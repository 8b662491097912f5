import pytest

from fanfold.errors import ContextOverflow, ModelError
from fanfold.formats import ANTHROPIC
from fanfold.models import Request, load
from support.fake_servers import FakeAnthropic, Response, error, events

HAIKU = "anthropic:claude-haiku-5-5"
CACHE = {"cache_control": {"type": "ephemeral"}}
THOUGHTS = [
    {"type": "thinking", "thinking": "Let me look.", "signature": "c2ln"},
    {"type": "redacted_thinking", "data": "b3BhcXVl"},
    {"type": "thinking", "thinking": "", "signature": "ZW1wdHk="},
]


def text(words):
    return {"type": "text", "text": words}


def call(call_id):
    function = {"name": "look", "arguments": '{"at": "sky"}'}
    return {"id": call_id, "type": "function", "function": function}


def test_thinking_and_calls_make_the_round_trip_unaltered(connect, ask):
    reply = {"content": "Looking.", "tool_calls": [call("toolu_1")], "thinking_blocks": THOUGHTS}
    server, question = FakeAnthropic(reply), {"role": "user", "content": "Look."}
    model = connect(server, HAIKU)
    first = ask(model, [question], tools=[{"type": "function", "function": {"name": "look"}}])
    assert (first.message.as_openai(), first.finish) == (
        {"role": "assistant", **reply},
        "tool_calls",
    )
    assert server.requests[0]["tools"] == [{"name": "look", "input_schema": {"type": "object"}}]

    result = {"role": "tool", "tool_call_id": "toolu_1", "content": "Blue."}
    ask(model, [question, first.message.as_openai(), result, question])
    _, assistant, user = server.requests[1]["messages"]
    use = {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {"at": "sky"}}
    assert assistant["content"] == [*THOUGHTS, text("Looking."), use]
    assert user["content"] == [
        {"type": "tool_result", "tool_use_id": "toolu_1", "content": [text("Blue.")]},
        text("Look."),
    ]


def test_ids_become_valid_and_unique_and_empty_text_is_left_out():
    step = [
        {"role": "assistant", "content": " ", "tool_calls": [call("look:0")]},
        {"role": "tool", "tool_call_id": "look:0", "content": ""},
    ]
    turns = ANTHROPIC.encode(Request([{"role": "user", "content": "Go."}, *step, *step]))[
        "messages"
    ]
    ids = [block.get("id") or block["tool_use_id"] for t in turns[1:] for block in t["content"]]
    assert ids == ["look_0", "look_0", "look_0_1", "look_0_1"]
    assert str(turns).count("'text':") == 1


def test_images_are_translated():
    urls = ["data:image/png;base64,AAAA", "https://example.com/a.png"]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    (turn,) = ANTHROPIC.encode(Request([{"role": "user", "content": parts}]))["messages"]
    assert [block["source"] for block in turn["content"]] == [
        {"type": "base64", "media_type": "image/png", "data": "AAAA"},
        {"type": "url", "url": urls[1]},
    ]


def test_breakpoints_follow_the_system_prompt_and_the_stable_prefix():
    said = [("system", "Rules"), ("user", "A"), ("assistant", "B"), ("user", "C")]
    body = ANTHROPIC.encode(
        Request([{"role": role, "content": words} for role, words in said], stable=3)
    )
    assert body["system"] == [text("Rules") | CACHE]
    assert [t["content"] for t in body["messages"]] == [
        [text("A")],
        [text("B") | CACHE],
        [text("C")],
    ]


def test_usage_counts_the_cached_prompt_too(connect, ask):
    used = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
    usage = ask(connect(FakeAnthropic({"content": "Hi", "usage": used}), HAIKU)).usage
    assert (usage.prompt_tokens, usage.cached_tokens, usage.reply_tokens) == (1000, 900, 1)
    assert usage.cost == pytest.approx((10 * 0.1 + 900 * 0.01 + 90 * 0.125 + 0.5) / 1e6)


def test_the_profile_comes_from_the_listing_or_the_catalogue(connect):
    profile = connect(FakeAnthropic(), HAIKU).profile()
    assert (profile.window, profile.keeps_recall, profile.wants_thinking) == (10**6, True, True)
    server = FakeAnthropic()
    server.routes["GET /v1/models/new"] = {"max_input_tokens": 64000, "max_tokens": 4096}
    profile = connect(server, "anthropic:new", keep_recall=False).profile()
    assert (profile.window, profile.reply_tokens, profile.keeps_recall) == (64000, 4096, False)


@pytest.mark.parametrize(
    ("name", "thinking", "expected"),
    [
        ("claude-haiku-5-5", None, {}),
        ("claude-haiku-5-5", True, {"thinking": {"type": "adaptive"}}),
        ("claude-haiku-4-5", None, {"temperature": 0.5}),
        ("claude-haiku-4-5", True, {"thinking": {"type": "enabled", "budget_tokens": 4096}}),
    ],
)
def test_each_generation_gets_the_settings_that_it_takes(connect, ask, name, thinking, expected):
    server = FakeAnthropic()
    ask(connect(server, f"anthropic:{name}", thinking=thinking, temperature=0.5, top_p=0.9))
    sent = server.requests[0]
    assert {k: sent[k] for k in ("thinking", "temperature", "top_p") if k in sent} == expected


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
def test_the_base_url_may_end_in_v1_or_not(suffix):
    with (
        FakeAnthropic() as server,
        load(HAIKU, base_url=server.root + suffix, api_key="k") as model,
    ):
        assert model.count(Request([{"role": "user", "content": "Hi"}])) > 0
    assert server.calls[-1].headers["x-api-key"] == "k"
    assert "max_tokens" not in server.calls[-1].body


def test_an_unstreamed_answer_works(connect, ask):
    answer = {"type": "message", "content": [text("Cut")], "stop_reason": "max_tokens"}
    completion = ask(connect(FakeAnthropic(Response(answer)), HAIKU))
    assert (completion.message.text, completion.finish) == ("Cut", "length")


def test_failures(connect, ask):
    with pytest.raises(ContextOverflow):
        ask(connect(FakeAnthropic(window=10), HAIKU), "word " * 20)
    with pytest.raises(ModelError, match="stopped before"):
        ask(connect(FakeAnthropic(events([{"type": "message_start", "message": {}}])), HAIKU))
    voided = error(400, "messages.1.content.0: thinking is bound to a different conversation")
    with pytest.raises(ModelError, match="different conversation"):
        ask(connect(FakeAnthropic(voided), HAIKU, thinking=True))
