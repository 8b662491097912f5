"""What a client asks for survives a fold, and the disk holds only what is new."""

import gzip
import json
import re
import time
import zlib

import pytest
import sqlalchemy as sa

from fanfold import limits
from fanfold.formats import ANTHROPIC, Request
from fanfold.proxy import keep_alive
from fanfold.store import schema
from support.fake_servers import error
from support.proxied import Upstream, complete, logs, reply_to
from support.talk import assistant, calls, chatter, image, result, user

LONG = [{"role": m["role"], "content": m["content"]} for m in chatter(120)]


def messages(client, history, **fields):
    return client.post("/v1/messages", json={"max_tokens": 99, "messages": history, **fields})


def stored_text(store):
    with store.database.reading() as connection:
        return sum(map(len, connection.scalars(sa.select(schema.contents.c.body))))


@pytest.mark.parametrize("served", ["openai", "anthropic"])
def test_a_prefill_stays_last_and_its_question_gets_recall(sqlite, connect, served):
    history = [*LONG[:40], user("Well?"), assistant("Galt hid the flute in locker 301."), *LONG]
    history += [user("Where did Galt put the flute?")]
    begun = assistant("Narrator:", prefix=True)
    with Upstream(" In the locker.", formats=[served]) as upstream:
        client = connect(sqlite, upstream, budget=700)
        reply_to(client, [*history, begun])
        assert "locker 301" in upstream.last
        last = upstream.requests[-1]["messages"][-1]
        assert last == begun if served == "openai" else last["content"][0]["text"] == "Narrator:"
        reply_to(client, [*history, assistant("Narrator: In the locker."), user("Good.")])
    assert len(sqlite.conversations()[0].messages(abandoned=True)) == len(history) + 3


def test_a_long_last_reply_with_no_flag_is_excerpted_and_not_refused(sqlite, connect, upstream):
    reply_to(connect(sqlite, budget=700), [user("Go."), assistant("Observed a line.\n" * 2000)])
    assert upstream.requests[-1]["messages"][-1]["role"] == "assistant"


def test_a_deferred_tool_takes_no_room_until_loaded_and_then_stays(sqlite, connect, upstream):
    schema = {"input_schema": {"type": "object"}, "description": "Does a thing. " * 20}
    tools = [{"name": f"tool{n}", "defer_loading": True, **schema} for n in range(200)]
    upstream.window = None
    client, search = connect(sqlite, budget=900), {"type": "tool_use", "id": "a", "name": "find"}
    assert messages(client, [user("Hi")], tools=tools).status_code == 200
    assert upstream.requests[-1]["tools"] == tools

    found = [{"type": "tool_reference", "tool_name": "tool7"}]
    loaded = [{"type": "tool_result", "tool_use_id": "a", "content": found}]
    loaded += [{"type": "text", "text": "Tool loaded."}]
    messages(
        client, [*LONG, user("Read the pages."), assistant([search]), user(loaded)], tools=tools
    )
    assert [t["name"] for t in upstream.requests[-1]["tools"] if "defer_loading" not in t] == [
        "tool7"
    ]
    requests = [m.text for m in sqlite.conversations()[-1] if m.role == "user"]
    assert requests[-1] == "Read the pages."


def test_a_system_message_within_a_step_ends_no_turn(sqlite, connect, upstream):
    added = {"type": "tool_definition", "definition": {"name": "new", "input_schema": {}}}
    nudge = [{"type": "text", "text": "Mind the tests."}, {"type": "tool_addition", "tool": added}]
    use = {"type": "tool_use", "id": "a", "name": "bash", "input": {}, "toolset_name": "shell"}
    outcome = {"type": "tool_result", "tool_use_id": "a", "content": "ok", "status": "running"}
    history = [*LONG, user("Go."), assistant([use]), user([outcome])]
    messages(connect(sqlite, budget=900), [*history, {"role": "system", "content": nudge}])
    *_, call, answer = upstream.requests[-1]["messages"]
    assert (call["content"], answer["content"][0]["status"]) == ([use], "running")
    assert "Mind the tests." in str(answer)
    assert not re.search("turn ended|tool_addition", upstream.last)
    assert upstream.requests[-1]["tools"] == [added["definition"]]


def test_signed_blocks_keep_their_order():
    def thought(signature):
        return {"type": "thinking", "thinking": "Hmm.", "signature": signature}

    def use(call_id):
        return {"type": "tool_use", "id": call_id, "name": "bash", "input": {}, "toolset_name": "x"}

    blocks = [thought("a"), {"type": "text", "text": "One."}, use("a")]
    blocks += [thought("b"), {"type": "text", "text": "Two."}, use("b")]
    assert (
        ANTHROPIC.encode(Request([*ANTHROPIC.decode(assistant(blocks))]))["messages"][0]["content"]
        == blocks
    )


def test_a_compressed_body_is_read_or_its_encoding_named(sqlite, connect, monkeypatch):
    def post(content, encoding):
        headers = {"Content-Encoding": encoding}
        response = client.post("/v1/chat/completions", content=content, headers=headers)
        return response.status_code, encoding in response.text

    client, body = connect(sqlite), json.dumps({"messages": [user("Hi")]}).encode()
    assert post(gzip.compress(body), "gzip") == post(zlib.compress(body), "deflate") == (200, False)
    assert (post(body, "gzip"), post(body, "br")) == ((400, True), (415, True))
    monkeypatch.setattr(limits, "REQUEST", 1000)
    assert post(gzip.compress(body + b" " * 1000), "gzip") == (413, False)


@pytest.mark.parametrize("served", ["openai", "anthropic"])
def test_a_slow_refusal_keeps_its_status(sqlite, connect, monkeypatch, served):
    monkeypatch.setattr(keep_alive, "STREAM_SILENCE", 0.01)
    monkeypatch.setattr(keep_alive, "BODY_SILENCE", 0.01)
    refusal = error(429, "Slow down", {"Retry-After": "7"})
    with Upstream(lambda body: time.sleep(0.1) or refusal, formats=[served]) as upstream:
        patient = {"X-Stainless-Timeout": "600"}
        response = complete(connect(sqlite, upstream), [user("Hi")], patient, stream=True)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")


def test_openrouter_is_told_not_to_trim(sqlite, connect, upstream):
    reply_to(connect(sqlite, spec="openrouter:test", api_key="sk-or-key"), [user("Hi")])
    assert upstream.requests[-1]["plugins"] == [{"id": "context-compression", "enabled": False}]


@pytest.mark.parametrize("length", [0, 60])
def test_a_named_client_that_moves_its_files_stays_in_one_log(sqlite, connect, upstream, length):
    client, done = connect(sqlite, budget=600), LONG[:length]
    for turn in range(4):
        files = [user(f"notes.txt, version {turn}"), assistant("Ok, I will edit those.")]
        opening = [user(f"Map, version {turn}"), assistant("Ok.")]
        sent = [*opening, *done, *files, user(f"Task {turn}\n\nReturn each file whole.")]
        reply = reply_to(client, sent, {"X-Fanfold-Conversation": "aider"})
        assert re.findall(r"version (\d)", upstream.last) == [str(turn)] * 2
        done += [user(f"Task {turn}"), reply, user("I updated the files."), assistant("Ok.")]
    assert len(sqlite.conversations()) == 1


@pytest.mark.parametrize("moves_its_files", [False, True])
def test_a_rewritten_opening_is_replaced_in_place(store, connect, upstream, moves_its_files):
    client, history = connect(store, budget=700), list(LONG)
    files = [user("The files are these."), assistant("Ok.")] * moves_its_files
    for version in (0, 1, 2, 2, 1, 3):
        opening = [user("Example."), assistant("Ok."), user(f"Map, version {version}")]
        asked = user(f"What does the map say at turn {len(history)}?")
        history += [asked, reply_to(client, [*opening, assistant("Ok."), *history, *files, asked])]
        assert re.findall(r"version (\d)", upstream.last) == [str(version)]
    (log,) = logs(store)
    assert [text for text in log if "version" in text] == ["Map, version 3"]
    assert len(store.conversations()[0].messages(abandoned=True)) < len(history) + 40

    reply_to(client, [*opening[:2], user("Map, version 0"), assistant("Ok."), *LONG, user("Map?")])
    assert re.findall(r"version (\d)", upstream.last) == ["0"]


@pytest.mark.parametrize("served", ["openai", "anthropic"])
def test_a_receipt_does_not_store_its_images_and_texts_again(sqlite, connect, served):
    with Upstream(formats=[served]) as upstream:
        client, history = connect(sqlite, upstream, budget=6000), [*LONG * 3]
        history += [user("=Hi"), calls("a"), result("a", "==")]
        history.append(reply_to(client, history))
        before = stored_text(sqlite)
        for turn in range(4):
            history.append(user([{"type": "text", "text": f"Screenshot {turn}"}, image(60_000)]))
            history.append(reply_to(client, history))
    assert stored_text(sqlite) - before < 1.3 * 4 * 80_000
    if served == "openai":
        receipt = sqlite.conversations()[0].receipt(len(history))
        assert receipt.prompt.messages == upstream.requests[-1]["messages"]
