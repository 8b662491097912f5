"""The Responses API, passed through and translated."""

import json

import openai
import pytest

from support.fake_servers import events
from support.proxied import Upstream, logs, response_events
from support.sdks import ResponsesClient
from support.talk import assistant, calls, chatter, user

LONG = [{"role": m["role"], "content": m["content"]} for m in chatter(300)]
PATCH = {"type": "custom", "name": "apply_patch", "format": {"type": "grammar", "definition": "x"}}
GROUP = {"type": "namespace", "name": "mcp__db", "tools": [{"type": "function", "name": "query"}]}


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": name, "type": "function", "function": function}


def test_a_request_that_fits_and_its_answer_go_byte_for_byte(sqlite, connect, upstream):
    stream = response_events({"content": "Hello there."}, 9)
    sent = b"".join(events(stream).body)
    upstream.replies.append(events([sent]))
    body = {"model": "test", "input": "Hi", "stream": True, "novel": [1]}
    assert connect(sqlite).post("/v1/responses", json=body).content == sent
    assert (upstream.requests, logs(sqlite)) == ([body], [["Hi", "Hello there."]])


def test_an_overflow_after_the_opening_event_is_cured(sqlite, connect, upstream):
    failed = {"error": {"code": "context_length_exceeded", "message": "Too much."}}
    opening = response_events({}, 0)[0]
    upstream.replies.append(events([opening, {"type": "response.failed", "response": failed}]))
    client = ResponsesClient(connect(sqlite), streams=True)
    client.history = LONG[:60]
    assert client.say("Hi").text == "reply 1"


@pytest.mark.parametrize("served", ["openai", "responses"])
def test_codex_keeps_its_rules_and_its_kinds_of_tool_through_a_fold(sqlite, connect, served):
    rules = user([{"type": "input_text", "text": "# AGENTS.md instructions\nUse tabs."}])
    history = [
        {"type": "additional_tools", "role": "developer", "tools": [PATCH, GROUP]},
        {"role": "developer", "content": "You are Codex."},
        rules,
        *LONG,
        user("Patch it."),
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "sealed"},
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "*** Begin"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Done"},
    ]
    made = [call("apply_patch", input="*** End"), call("mcp__db__query", sql="1")]
    with Upstream(assistant(None, tool_calls=made), window=4000, formats=[served]) as upstream:
        client = connect(sqlite, upstream)
        body = {"input": history, "store": False}
        answer = client.post("/v1/responses", json=body).json()
    assert "<ff:history" in upstream.last
    assert all(said in upstream.last for said in ("You are Codex.", "Use tabs.", "sealed"))
    (sent,) = upstream.requests
    if served == "responses":
        assert sent["input"][-2] == history[-2]
        assert sent["tools"][:2] == [PATCH, GROUP]
    else:
        names = [tool["function"]["name"] for tool in sent["tools"]]
        assert names == ["apply_patch", "mcp__db__query", "fanfold_recall"]
        patch, query = answer["output"]
        assert (patch["type"], patch["input"]) == ("custom_tool_call", "*** End")
        assert (query["namespace"], query["name"]) == ("mcp__db", "query")


@pytest.mark.parametrize("served", ["openai", "responses"])
def test_a_previous_response_id_stands_for_its_history(store, connect, served):
    def go_on(previous, said, key="fanfold", **fields):
        client = ResponsesClient(proxy, key=key, previous_response_id=previous, **fields)
        client.history = [said]
        client.send()
        return client.id

    with Upstream(calls("a"), formats=[served]) as upstream:
        first = ResponsesClient(connect(store, upstream), instructions="Only this once.")
        first.history = [{"role": "system", "content": "Speak French."}]
        first.say("My PIN is 4417.")
        proxy = connect(store, upstream)  # Another server.
        second = go_on(first.id, first.results("a", "forty-two")[0])
        go_on(second, user("Write a title for this chat."))
        assert all(said in upstream.last for said in ("Speak French.", "4417", "forty-two"))
        assert "Only this once." not in upstream.last

        fork = go_on(second, user("Tea, please."))
        go_on(fork, user("With milk."))
        assert ("Tea" in upstream.last, "title" in upstream.last) == (True, False)
        assert [len(log) for log in logs(store)] == [6, 8]
        for previous, key in (("resp_unknown", "fanfold"), (second, "sk-another")):
            with pytest.raises(openai.NotFoundError, match="previous response"):
                go_on(previous, user("What is my PIN?"), key)
    assert not upstream.refusals


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "input must be"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "store=false"),
        ({"input": [user("Hi"), {"type": "function_call", "call_id": "a"}]}, "input[1]"),
        ({"input": "Hi", "conversation": "c"}, "previous_response_id"),
        ({"input": "Hi", "tools": [{"type": "namespace", "name": ["a"]}]}, "malformed"),
    ],
)
def test_a_bad_request_is_explained(sqlite, connect, body, cause):
    response = connect(sqlite).post("/v1/responses", json=body)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
