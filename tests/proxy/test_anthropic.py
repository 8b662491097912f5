"""The official SDK, through the proxy, against an upstream that checks signatures and markers."""

import anthropic
import pytest

from support.proxied import blocks_of, signature, size_of
from support.talk import assistant, calls, chatter, user

MARKER = {"cache_control": {"type": "ephemeral"}}
SYSTEM = [{"type": "text", "text": "Attribution."}, {"type": "text", "text": "Be brief.", **MARKER}]
TOOLS = [{"name": "bash", "input_schema": {"type": "object"}, **MARKER}]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
LONG = [{"role": m["role"], "content": m["content"]} for m in chatter(300)]


@pytest.fixture
def claude(sqlite, connect):
    url = str(connect(sqlite, spec="anthropic:test", budget=3000).base_url)
    with anthropic.Anthropic(base_url=url, api_key="sk-ant-callers", max_retries=0) as client:
        yield client


@pytest.mark.parametrize("streams", [True, False])
def test_a_tool_loop_outgrows_the_window_with_its_thinking_intact(
    sqlite, claude, upstream, streams
):
    def think(body):
        signed = signature(body, len(body["messages"]))
        thinking = {"type": "thinking", "thinking": "Look further.", "signature": signed}
        return calls(f"toolu_{len(upstream.requests)}", thinking_blocks=[thinking])

    upstream.default, history = think, [user("Tidy the garden.")]
    asked = {"model": "test", "max_tokens": 500, "system": SYSTEM, "tools": TOOLS}
    for step in range(24):
        if streams:
            with claude.messages.stream(messages=history, **asked) as stream:
                reply = stream.get_final_message()
        else:
            reply = claude.messages.create(messages=history, **asked)
        for block in blocks_of(history[-1]):
            del block["cache_control"]
        output = " ".join(message["content"] for message in chatter(6, seed=step))
        outcome = {"type": "tool_result", "tool_use_id": reply.content[1].id, "content": output}
        history += [
            assistant([block.to_dict() for block in reply.content]),
            user([outcome | MARKER]),
        ]

    sent = upstream.requests[-1]
    assert size_of({"messages": history}) > upstream.window
    assert not upstream.refusals
    assert (sent["system"], sent["tools"][:-1]) == (SYSTEM, TOOLS)
    assert "Tidy the garden." in upstream.last
    assert upstream.last.count("cache_control") == 3
    thinking = [body["messages"][-2]["content"][0]["type"] for body in upstream.requests[1:]]
    (chat,) = sqlite.conversations()
    # Thinking is signed for the prompt before it, so it goes only when that changes.
    moves = sum(bool(change.folded) for change in chat.changes())
    assert thinking.count("thinking") >= len(thinking) - moves > len(thinking) / 2
    assert len(chat.messages(abandoned=True)) == 48
    assert chat.receipt(48).prompt.messages == [
        {"role": "system", "content": SYSTEM},
        *sent["messages"],
    ]


def test_a_result_keeps_its_image_its_failure_and_its_reminder(sqlite, connect, upstream):
    upstream.window = None
    client = connect(sqlite, spec="anthropic:test", budget=6000)
    call = {"type": "tool_use", "id": "a", "name": "bash", "input": {}}
    outcome = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE], "is_error": True}
    reminder = {"type": "text", "text": "<system-reminder>Careful.</system-reminder>"}
    briefing = {"role": "system", "content": "You are in /home."}
    history = [
        LONG[0],
        briefing,
        *LONG[1:],
        user("Look."),
        assistant([call]),
        user([outcome, reminder]),
    ]
    client.post("/v1/messages", json={"model": "test", "max_tokens": 100, "messages": history})
    assert "<ff:history" in upstream.last
    (sent,) = upstream.requests[-1]["messages"][-1]["content"]
    assert sent["is_error"]
    assert IMAGE in sent["content"]
    assert upstream.requests[-1]["messages"][1] == briefing
    assert "Careful." in str(sent)


def test_headers_go_both_ways_and_errors_keep_their_type(claude, upstream):
    asked = {"model": "test", "max_tokens": 100, "messages": [user("Hi")]}
    raw = claude.beta.messages.with_raw_response.create(**asked, betas=["new"])
    headers = upstream.calls[-1].headers
    assert "sk-ant-callers" in str(headers)
    assert headers["anthropic-beta"] == "new"
    assert raw.headers["x-fanfold-tokens-saved"] == "0"
    assert [model.id for model in claude.models.list()] == ["test"]
    with pytest.raises(anthropic.BadRequestError, match="system prompt"):
        claude.messages.create(**asked, system="word " * 5000)


def test_a_count_is_of_what_would_be_sent_and_writes_nothing(sqlite, claude, upstream):
    def count(messages):
        return claude.messages.count_tokens(model="test", messages=messages).input_tokens

    assert count([user("Hi")]) == size_of({"messages": [user("Hi")]})
    assert 500 < count([*LONG, user("Hi")]) < 3000
    del upstream.routes["POST /v1/messages/count_tokens"]
    assert 500 < count([*LONG, user("Hi")]) < 3000
    assert sqlite.conversations() == []


def test_a_rebuilt_prompt_is_cached_for_as_long_as_the_client_asked(claude, upstream):
    ask = {"type": "text", "text": "Well?", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    claude.messages.create(model="test", max_tokens=50, messages=[*LONG, user([ask])])
    assert len(upstream.requests[-1]["messages"]) < len(LONG)
    assert upstream.last.count("cache_control") == upstream.last.count('"ttl": "1h"') == 1
