"""Messages to test with, and what every prompt must satisfy."""

import base64
import json
import os
import random
from datetime import UTC, datetime, timedelta

START = datetime(2023, 5, 8, 12, tzinfo=UTC)
_WORDS = """garden river window engine planet pencil market winter summer basket candle forest
bridge rocket mirror island castle orange silver thunder carpet ladder button violin harbour
""".split()  # noqa: SIM905


def words(text):
    return len(text.split())


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def image(size):
    data = base64.b64encode(os.urandom(size)).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def calls(*ids, arguments='{"command": "ls"}', text=None, **fields):
    function = {"name": "bash", "arguments": arguments}
    listed = [{"id": id_, "type": "function", "function": function} for id_ in ids]
    return assistant(text, tool_calls=listed, **fields)


def result(id_, text="done"):
    return {"role": "tool", "tool_call_id": id_, "content": text}


def chatter(count, seed=0, length=14):
    """Alternating messages about nothing, an hour apart."""
    rng = random.Random(seed)
    for index in range(count):
        text = f"the {' '.join(rng.choices(_WORDS, k=length))} is quiet"
        say = assistant if index % 2 else user
        yield say(text, at=(START + timedelta(hours=index)).isoformat())


def text_of(prompt):
    contents = (message["content"] for message in prompt.messages)
    return "\n".join(
        content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
        for content in contents
    )


def segments(prompt, kind):
    return [segment for segment in prompt.segments if segment.kind == kind]


def shown(chat):
    """The ids of the messages that stand in their own turns."""
    return [segment.sources[0] for segment in segments(chat.prompt(), "message")]


def assert_sound(prompt, count=None):
    """It fits, it is valid Unicode, and the strictest templates would take it."""
    assert prompt.tokens <= prompt.budget
    assert len({segment.id for segment in prompt.segments}) == len(prompt.segments)
    messages = prompt.messages
    json.dumps(messages, ensure_ascii=False).encode()
    assert "\0" not in text_of(prompt)
    if count:
        called = [
            json.dumps(m["tool_calls"], ensure_ascii=False) for m in messages if "tool_calls" in m
        ]
        assert count(text_of(prompt) + "".join(called)) + 3 * len(messages) <= prompt.budget

    turns = messages[1:] if messages and messages[0]["role"] == "system" else messages
    expected, waiting = "user", []
    for message in turns:
        if message["role"] == "tool":
            assert waiting.pop(0) == message["tool_call_id"]
            continue
        assert not waiting, "a call has no result"
        assert message["role"] == expected
        waiting = [call["id"] for call in message.get("tool_calls", ())]
        assert len(set(waiting)) == len(waiting)
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
        if not waiting:
            assert message["content"]
            expected = "assistant" if expected == "user" else "user"
    assert not waiting, "a call has no result"
