"""What a codec decodes, it encodes again, in a request and in a reply."""

import json
import random

import pytest

from fanfold.formats import ANTHROPIC, CODECS, RESPONSES, Completion, History, Request, Usage
from fanfold.message import Message
from fanfold.parts import Opaque, Reasoning, Text, ToolCall
from support.proxied import Upstream, proxied
from support.talk import assistant, calls, chatter, result, user
from support.wire import path_of, request_body

PNG = "data:image/png;base64,AAAA"
WORDS = ["river", "naïve", "今天", "🎉", 'a "quote"', "two\nlines", "back\\slash", "a\n\nb"]


def text(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 4)))


def blocks(rng, n):
    """An assistant's turn, and the results of its calls."""
    kinds = [
        lambda i: {"type": "text", "text": text(rng)},
        lambda i: {"type": "thinking", "thinking": text(rng), "signature": f"s{i}"},
        lambda i: {"type": "redacted_thinking", "data": f"d{i}"},
        lambda i: {"type": "tool_use", "id": i, "name": "bash", "input": {"a": text(rng)}},
        lambda i: {"type": "tool_use", "id": i, "name": "bash", "input": {}, "caller": {"a": 1}},
        lambda i: {"type": "server_tool_use", "id": i, "name": "web_search", "input": {"q": "x"}},
        lambda i: {"type": "compaction", "content": text(rng)},
    ]
    said = [rng.choice(kinds)(f"c{n}_{i}") for i in range(rng.randint(1, 5))]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    document = {"type": "document", "source": {"type": "text", "data": text(rng)}}
    content = [kinds[0](""), *rng.sample([image, document], rng.randint(0, 2))]
    results = [
        {"type": "tool_result", "tool_use_id": block["id"], "content": content}
        | rng.choice([{}, {"is_error": True}, {"status": "running"}])
        for block in said
        if block["type"] == "tool_use"
    ]
    return [assistant(said), user(results or content)]


def items(rng, n):
    message = {"type": "message", "role": "assistant"}
    plain = {"type": "reasoning", "summary": []}
    kinds = [
        lambda i: message | {"content": text(rng)},
        lambda i: message | {"content": text(rng), "phase": "commentary"},
        lambda i: plain | {"encrypted_content": f"e{i}"},
        lambda i: plain | {"id": i, "content": [{"type": "reasoning_text", "text": text(rng)}]},
        lambda i: {"type": "function_call", "call_id": i, "name": "bash", "arguments": "{}"},
        lambda i: {"type": "web_search_call", "id": i, "action": {"query": text(rng)}},
    ]
    said = [rng.choice(kinds)(f"c{n}_{i}") for i in range(rng.randint(1, 5))]
    outputs = [
        {"type": "function_call_output", "call_id": item["call_id"], "output": text(rng)}
        for item in said
        if "call_id" in item
    ]
    image = {"type": "input_image", "image_url": PNG, "detail": "low"}
    sealed = {"type": "encrypted_content", "encrypted_content": "x"}
    others = [
        {"type": "message", **user([{"type": "input_text", "text": text(rng)}, image])},
        {"type": "agent_message", "content": [{"type": "input_text", "text": "Task:"}, sealed]},
    ]
    return [*said, *outputs, rng.choice(others)]


def messages(rng, n):
    image = {"type": "image_url", "image_url": {"url": PNG}}
    step = [calls(f"c{n}", text=text(rng), reasoning_content=text(rng)), result(f"c{n}", text(rng))]
    talk = [assistant(text(rng)), user([{"type": "text", "text": text(rng)}, image], name="Ann")]
    return rng.choice([step, talk])


EXCHANGES = {"openai": messages, "anthropic": blocks, "responses": items}
OPENINGS = {
    "openai": user("Go."),
    "anthropic": user([{"type": "text", "text": "Go."}]),
    "responses": {"type": "message", **user("Go.")},
}


@pytest.mark.parametrize("name", CODECS)
def test_any_history_makes_the_round_trip(name):
    codec = CODECS[name]
    for seed in range(150):
        rng = random.Random(seed)
        sent = [OPENINGS[name], *(item for n in range(4) for item in EXCHANGES[name](rng, n))]
        history = History(codec, json.dumps({codec.field: sent}).encode(), {}, "")
        logged = [entry.message.as_openai() for entry in history.since(0)]
        assert codec.encode(Request(logged))[codec.field] == sent, seed


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("name", CODECS)
def test_any_reply_makes_the_round_trip(name, streams):
    codec = CODECS[name]
    for seed in range(50):
        rng = random.Random(seed)
        pieces = [text(rng) for _ in range(rng.randint(1, 3))]
        arguments = json.dumps({"a": text(rng)})
        made = calls(*(f"c{n}" for n in range(rng.randint(0, 2))), arguments=arguments)
        reply = Message.parse(made | {"content": "".join(pieces)})
        writer = codec.writer({codec.field: [], "stream_options": {"include_usage": True}}, "test")
        events = [*writer.write("thinking", "Hm.")]
        events += [event for piece in pieces for event in writer.write("text", piece)]
        events += writer.finish(Completion(reply, "length", Usage(90, 7, 30)))

        reader = codec.reader()
        payloads = [json.loads(e.data) for e in events if e.data.startswith(b"{")]
        deltas = [
            d for payload in (payloads if streams else [writer.whole]) for d in reader.add(payload)
        ]
        read = reader.message()
        assert (read.text, reader.finish) == (reply.text, "length")
        assert [(c.id, json.loads(c.arguments)) for c in read.tool_calls] == [
            (c.id, json.loads(arguments)) for c in reply.tool_calls
        ]
        assert [part.text for part in read.parts() if isinstance(part, Reasoning)] == ["Hm."]
        assert codec.counts(reader.usage)[:3] == (90, 7, 30)
        assert not streams or "".join(delta.text for delta in deltas) == reply.text


def test_an_outline_from_an_earlier_release_is_read():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    outline = [{"type": "text", "length": 4}, thought, search, {"type": "tool_use", "caller": 1}]
    outline.append({"type": "text", "length": 4})
    stored = Message.parse(calls("a", arguments="{}", text="One.Two.", thinking_blocks=outline))
    call = ToolCall("a", "bash", "{}", "a", {"caller": 1})
    assert stored.parts() == [
        Text("One."),
        Reasoning("Hm.", thought),
        Opaque(search),
        call,
        Text("Two."),
    ]


def folded(store, name, ending, to=None, **fields):
    """What the upstream gets for a history that must be rebuilt."""
    body = request_body(name, [{k: m[k] for k in ("role", "content")} for m in chatter(201)])
    body[CODECS[name].field] += ending
    with (
        Upstream(formats=(to or name,)) as upstream,
        proxied(store, upstream, budget=900) as client,
    ):
        response = client.post(path_of(name), json=body | fields)
        assert response.status_code == 200, response.text
    assert "<ff:" in upstream.last
    return upstream.requests[-1]


FAILED = [
    assistant(
        [
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"q": "x"}},
            {"type": "compaction", "content": "So far."},
            {"type": "tool_use", "id": "a", "name": "bash", "input": {}},
        ]
    ),
    user([{"type": "tool_result", "tool_use_id": "a", "is_error": True}]),
]


def test_an_error_flag_and_the_servers_blocks_are_logged_and_sent_again(sqlite):
    *_, reply, results = folded(sqlite, ANTHROPIC.name, FAILED)["messages"]
    assert reply == FAILED[0]
    assert results["content"][0]["is_error"] is True
    (logged,) = (message for message in sqlite.conversations()[0] if message.author == "tool")
    assert logged.is_error


def test_what_only_one_format_has_reaches_no_other(sqlite):
    sent = json.dumps(folded(sqlite, ANTHROPIC.name, FAILED, to="openai"))
    assert not any(word in sent for word in ("is_error", "outline", "server_tool_use"))


@pytest.mark.parametrize("to", ["responses", "openai"])
def test_an_unknown_item_stays_one_or_gives_its_text(sqlite, to):
    sealed = {"type": "encrypted_content", "encrypted_content": "SEALED"}
    task = {"type": "agent_message", "content": [{"type": "input_text", "text": "Task:"}, sealed]}
    sent = folded(sqlite, RESPONSES.name, [assistant("Yes."), task], to)
    if to == "responses":
        assert task in sent["input"]
    else:
        assert "Task:" in sent["messages"][-1]["content"]
        assert "SEALED" not in json.dumps(sent)


@pytest.mark.parametrize(
    ("name", "asked", "to", "wanted"),
    [
        ("responses", {"reasoning": {"effort": "high"}}, "openai", {"reasoning_effort": "high"}),
        ("openai", {"reasoning_effort": "low"}, "responses", {"reasoning": {"effort": "low"}}),
        ("openai", {"reasoning_effort": "low"}, "anthropic", {"output_config": {"effort": "low"}}),
        (
            "anthropic",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
            "openai",
            {"reasoning_effort": "high"},
        ),
    ],
)
def test_effort_is_translated(sqlite, name, asked, to, wanted):
    assert folded(sqlite, name, [], to, **asked).items() >= wanted.items()


def test_a_websocket_is_declined_so_that_codex_goes_on_at_once(sqlite, connect):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert connect(sqlite).get("/v1/responses", headers=upgrade).status_code == 426
