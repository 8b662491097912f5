"""Each vendor's SDK, in front of a server that has only another format."""

import json
import threading
from itertools import permutations

import httpx2
import pytest

from fanfold.models import ScriptedModel
from fanfold.proxy import Proxy
from support.fake_servers import chunk, error, events
from support.proxied import Upstream, listening, logs, size_of
from support.sdks import CLIENTS
from support.talk import assistant, calls, chatter, user

PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.fixture
def upstream():
    with Upstream(formats=["openai"], window=8000) as upstream:
        yield upstream


def messages(client, history, **fields):
    return client.post("/v1/messages", json={"max_tokens": 99, "messages": history, **fields})


@pytest.mark.parametrize(("speaks", "served"), list(permutations(CLIENTS, 2)))
def test_a_tool_loop_works_across_formats(sqlite, connect, speaks, served):
    with Upstream(formats=[served]) as upstream:
        proxy = connect(sqlite, upstream, api_key="sk-operators")
        for streams in (False, True):
            upstream.replies += [calls("a", "b", text="Looking."), "All done."]
            client = CLIENTS[speaks](
                proxy, streams=streams, key=f"sk-{streams}", extra_body={"temperature": 0.25}
            )
            first = client.say("List the files.")
            assert first.text == "Looking."
            assert first.calls == [(id_, "bash", {"command": "ls"}) for id_ in "ab"]
            last = client.answer(first, "one.txt")
            assert last == ("All done.", [], size_of(upstream.requests[-1]))
            assert (upstream.last.count("one.txt"), upstream.last.count("Run a command")) == (2, 1)
            assert upstream.requests[-1]["temperature"] == 0.25
            assert f"sk-{streams}" in str(upstream.calls[-1].headers)
            assert "sk-operators" not in str(upstream.calls[-1].headers)
    assert not upstream.refusals
    assert [len(chat.messages(abandoned=True)) for chat in sqlite.conversations()] == [5, 5]


@pytest.mark.parametrize("speaks", CLIENTS)
def test_a_model_with_no_server_is_served_too(sqlite, speaks):
    model = ScriptedModel([calls("a", reasoning_content="Hmm, so."), "Fine."])
    with listening(Proxy(sqlite, model)) as url, httpx2.Client(base_url=url, verify=False) as proxy:
        client = CLIENTS[speaks](proxy, streams=True)
        assert client.answer(client.say("Go.")).text == "Fine."
        assert proxy.get("/v1/models").json()["data"][0]["id"] == "scripted"
    assert "Hmm, so." in json.dumps(client.history)
    assert model.requests[-1].messages[1]["reasoning_content"] == "Hmm, so."


def test_text_is_translated_as_it_arrives(sqlite, connect, upstream):
    seen = threading.Event()

    def slowly():
        yield chunk(content="One")
        assert seen.wait(10)
        yield chunk("length", content=" two")

    upstream.replies.append(events(slowly()))
    body = {"max_tokens": 9, "messages": [user("Hi")], "stream": True}
    with connect(sqlite).stream("POST", "/v1/messages", json=body) as response:
        lines = [("One" in line and seen.set()) or line for line in response.iter_lines()]
    assert any('"stop_reason": "max_tokens"' in line for line in lines)
    assert logs(sqlite) == [["Hi", "One two"]]


def test_a_result_s_image_and_the_request_s_options_are_carried(sqlite, connect, upstream):
    use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [PNG]}
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    tools += [{"type": "web_search_20250305", "name": "web_search"}]
    tools += [{"name": "later", "input_schema": {}, "defer_loading": True}]
    fields = {"tools": tools, "tool_choice": {"type": "any"}, "stop_sequences": ["END"]}
    client = connect(sqlite)
    messages(
        client, [user("Look."), assistant([use]), user([result])], system="Be brief.", **fields
    )
    (sent,) = upstream.requests
    assert [m["role"] for m in sent["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    assert sent["messages"][-1]["content"][1]["image_url"]["url"] == "data:image/png;base64,AAAA"
    assert [tool["function"]["name"] for tool in sent["tools"]] == ["look"]
    assert (sent["tool_choice"], sent["stop"], sent["max_tokens"]) == ("required", ["END"], 99)
    assert sqlite.conversations()[0].receipt(4).prompt.messages == sent["messages"]
    refused = messages(client, [user("Search.")], tools=tools[1:2])
    assert (refused.status_code, "any of its tools" in refused.text) == (400, True)
    assert client.post("/v1/messages/count_tokens", json={"messages": [user("Hi")]}).json()[
        "input_tokens"
    ]


@pytest.mark.parametrize(("status", "kind"), [(429, "rate_limit"), (401, "authentication")])
def test_an_error_keeps_its_status_and_is_not_retried(sqlite, connect, upstream, status, kind):
    upstream.replies.append(error(status, "Not now", {"Retry-After": "7"}))
    response = messages(connect(sqlite), [user("Hi")], stream=True)
    assert (response.status_code, response.headers["retry-after"]) == (status, "7")
    assert response.json()["error"]["type"] == f"{kind}_error"
    assert "x-should-retry" not in response.headers
    assert len(upstream.requests) == 1


def test_an_overflow_is_cured_and_a_broken_stream_is_reported(sqlite, connect, upstream):
    upstream.replies += [error(400, "the input is too long"), events([chunk(content="Half")])]
    body = {"input": [*chatter(60), user("Hi")], "stream": True}
    *_, last = filter(None, connect(sqlite).post("/v1/responses", json=body).text.splitlines())
    assert size_of(upstream.requests[1]) < size_of(upstream.requests[0])
    assert json.loads(last.removeprefix("data:"))["response"]["status"] == "failed"
    assert logs(sqlite)[0][-1] == "Hi"
