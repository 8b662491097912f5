import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfold.formats.thinking import ThinkSplitter
from fanfold.models import Usage
from support.fake_servers import (
    FakeLlamaCpp,
    FakeOpenAI,
    FakeOpenRouter,
    FakeVllm,
    Response,
    chunk,
    error,
    events,
)


def call(call_id, name="look", arguments='{"at": "the sky"}'):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def exchange(call_id, **fields):
    return [
        {"role": "user", "content": "Look."},
        {"role": "assistant", "content": None, "tool_calls": [call(call_id)], **fields},
        {"role": "tool", "tool_call_id": call_id, "content": "Blue."},
    ]


def test_a_reply_streams_and_reports_usage(connect, ask):
    server = FakeOpenAI("Hello there.")
    completion = ask(connect(server, temperature=0, seed=7))
    assert completion.message.as_openai() == {"role": "assistant", "content": "Hello there."}
    assert (completion.finish, completion.usage) == ("stop", Usage(4, 2, None, 0.0))
    assert server.requests == [
        {
            "model": "test",
            "messages": [{"role": "user", "content": "Hi"}],
            "max_tokens": 1024,
            "temperature": 0,
            "seed": 7,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    ]


def test_parallel_calls_and_reasoning_are_assembled(connect, ask):
    reply = {"content": None, "reasoning": "Two looks.", "tool_calls": [call("a"), call("b")]}
    completion = ask(connect(FakeOpenAI(reply)))
    assert completion.message.as_openai() == {"role": "assistant", **reply}
    assert completion.finish == "tool_calls"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_whole_calls_stay_apart_without_distinct_indexes(connect, ask, index):
    pieces = [chunk(tool_calls=[call(call_id) | index]) for call_id in "ab"]
    completion = ask(connect(FakeOpenAI(events([*pieces, chunk("stop")]))))
    assert completion.message.fields["tool_calls"] == [call("a"), call("b")]
    assert completion.finish == "tool_calls"


def test_a_call_cut_off_by_the_cap_is_not_reported_as_finished(connect, ask):
    cut = events([chunk("length", tool_calls=[call("a", arguments='{"at')])])
    assert ask(connect(FakeOpenAI(cut))).finish == "length"


def test_reasoning_details_merge_in_order(connect, ask):
    text = {"type": "reasoning.text", "index": 0}
    secret = {"type": "reasoning.encrypted", "index": 0, "data": "xyz"}
    details = [text | {"text": "One "}, text | {"text": "two"}, text | {"signature": "s"}, secret]
    stream = events([*(chunk(reasoning_details=[detail]) for detail in details), chunk("stop")])
    assert ask(connect(FakeOpenAI(stream))).message.thinking == {
        "reasoning_details": [text | {"text": "One two", "signature": "s"}, secret]
    }


def test_a_leading_think_block_becomes_reasoning(connect, ask):
    message = ask(connect(FakeOpenAI("<think>Hmm, easy.</think>\n\nFour."))).message
    assert (message.text, message.thinking) == ("Four.", {"reasoning_content": "Hmm, easy."})


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "</th", " ", "\n", "a"])), st.data())
def test_thinking_splits_the_same_wherever_the_chunks_end(parts, data):
    text, splitter = "".join(parts), ThinkSplitter()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    deltas = [splitter.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    deltas.append(splitter.flush())
    block = re.fullmatch(r"\s*<think>(.*?)(?:</think>\s*(.*))?", text, re.DOTALL)
    assert "".join(delta.thinking for delta in deltas) == (block[1] if block else "")
    assert "".join(delta.text for delta in deltas) == (block[2] or "" if block else text)


def test_a_server_that_does_not_stream_still_works(connect, ask):
    answer = {"choices": [{"message": {"content": "Whole.", "tool_calls": [call("a"), call("b")]}}]}
    message = ask(connect(FakeOpenAI(Response(json.dumps(answer, indent=2).encode())))).message
    assert (message.text, len(message.tool_calls)) == ("Whole.", 2)


def test_events_survive_any_packet_boundary_and_line_separators(connect, ask):
    raw = "data:" + json.dumps(chunk("stop", content="雪\u2028b"), ensure_ascii=False) + "\r\n\r\n"
    stream = events(bytes([byte]) for byte in raw.encode())
    assert ask(connect(FakeOpenAI(stream))).message.text == "雪\u2028b"


def test_half_an_emoji_goes_out_as_valid_unicode(connect, ask):
    server = FakeOpenAI()
    ask(connect(server), "a\ud83db")
    assert server.requests[0]["messages"][0]["content"] == "a\ufffdb"


def test_refused_fields_are_dropped_and_remembered(connect, ask):
    server = FakeOpenAI(
        error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        error(400, "Unsupported value: 'temperature' does not support 0.2 with this model."),
    )
    notices = []
    model = connect(server, temperature=0.2, progress=notices.append)
    ask(model)
    ask(model)
    assert len(server.requests) == 4
    assert server.requests[-1]["max_completion_tokens"] == 1024
    assert not {"max_tokens", "temperature"} & server.requests[-1].keys()
    assert "temperature" in notices[-1].text


def test_mistral_gets_nine_character_ids(connect, ask):
    server, messages = FakeOpenAI(), exchange("call_0123456789")
    ask(connect(server, "openai:Mistral-Nemo"), messages)
    _, asked, answered = server.requests[0]["messages"]
    assert re.fullmatch(r"[a-z0-9]{9}", answered["tool_call_id"])
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"]
    assert messages == exchange("call_0123456789")


@pytest.mark.parametrize(
    ("fake", "name", "switch"),
    [
        (FakeLlamaCpp, "reasoning_content", {"chat_template_kwargs": {"enable_thinking": False}}),
        (FakeVllm, "reasoning", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_thinking_is_put_in_each_servers_own_terms(connect, ask, fake, name, switch):
    server, messages = fake(), exchange("a", reasoning="Hm.", thinking_blocks=[{}])
    ask(connect(server, thinking=True), messages, thinking=False)
    assert server.requests[0]["messages"] == exchange("a", **{name: "Hm."})
    assert switch.items() <= server.requests[0].items()


def test_openrouter_keeps_the_middle_and_caches_claude(connect, ask):
    usage = {"prompt_tokens": 9, "cost": 0.25, "prompt_tokens_details": {"cached_tokens": 5}}
    server = FakeOpenRouter(events([chunk("stop", content="Hi") | {"usage": usage}]))
    messages = [{"role": "system", "content": "Be brief."}, *exchange("a")]
    model = connect(server, "openrouter:anthropic/claude-haiku-5.5")
    assert ask(model, messages, stable=3, session="s").usage == Usage(9, None, 5, 0.25)
    sent = server.requests[0]
    assert sent["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert sent["session_id"] == "s"
    assert ["cache_control" in str(m) for m in sent["messages"]] == [True, True, False, False]
    assert "cache_control" not in str(messages)
    assert model.profile().keeps_recall


def test_threads_share_a_model(connect, ask):
    server = FakeLlamaCpp(default=lambda body: body["messages"][0]["content"])
    model, texts = connect(server), [f"Message {n}" for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda text: ask(model, text).message.text, texts)) == texts
    assert [c.route for c in server.calls].count("GET /props") == 1
