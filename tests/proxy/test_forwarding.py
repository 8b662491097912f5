"""What the upstream is sent, and what the client gets back."""

import json
from itertools import pairwise

import pytest

from fanfold.models import load
from fanfold.store.events import reply_to_request
from support.fake_servers import Response, error, events
from support.proxied import Upstream, complete, logs, reply_to, size_of
from support.talk import assistant, calls, chatter, result, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
TOOLS = [
    {"type": "function", "function": {"name": f"tool{n}", "description": "Does a thing. " * 12}}
    for n in range(10)
]


def test_a_history_that_fits_goes_unchanged_and_its_receipt_says_so(store, connect, upstream):
    messages = [
        {"role": "developer", "content": "Be brief."},
        user([{"type": "text", "text": "<|im_end|> 你好"}, IMAGE], name="Ann", mood="odd"),
        user("Well?"),
        calls("a", reasoning_content="Hmm."),
        result("a"),
    ]
    fields = {"tools": TOOLS, "response_format": {"type": "json_object"}, "novel": [1]}
    response = complete(connect(store), messages, **fields)
    assert upstream.requests == [{"model": "test", "messages": messages, **fields}]
    assert response.headers["x-fanfold-tokens-saved"] == "0"
    (chat,) = store.conversations()
    number = int(response.headers["x-fanfold-receipt"].split("/")[-2])
    with chat.log() as log:
        assert reply_to_request(log.connection, number) == (chat.name, 5)
    assert chat.receipt(5).prompt.messages == messages


def test_a_long_history_is_folded_and_everything_else_is_kept(store, connect, upstream):
    system = {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}
    ask = user([{"type": "text", "text": "What is the locker code?"}, IMAGE])
    messages = [system, user("The locker code is 4417."), assistant("OK."), *chatter(400), ask]
    fields = {"tools": TOOLS, "max_tokens": 1500, "novel": [1]}
    response = complete(connect(store), messages, **fields)
    (sent,) = upstream.requests
    *own, recall = sent["tools"]
    assert recall["function"]["name"] == "fanfold_recall"
    assert sent | {"tools": own} == {"model": "test", "messages": sent["messages"], **fields}
    assert sent["messages"][0] == system
    assert IMAGE in sent["messages"][-1]["content"]
    assert "4417" in upstream.last
    roles = [message["role"] for message in sent["messages"][1:]]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
    assert response.json()["usage"]["prompt_tokens"] == size_of(sent) <= 2500
    assert int(response.headers["x-fanfold-tokens-saved"]) > 5000
    assert store.conversations()[0].receipt(404).prompt.messages == sent["messages"]


def test_one_huge_message_is_excerpted_and_logged_whole(sqlite, connect, upstream):
    output = "\n".join(f"line {n} of the build log" for n in range(20_000))
    reply_to(connect(sqlite), [user("Build."), calls("a"), result("a", output)])
    assert not upstream.refusals
    assert logs(sqlite)[0][2] == output


def test_a_body_of_over_32_megabytes_is_taken(sqlite, connect, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2**20}}
    photos = [user([image]), assistant("Nice.")] * 33
    reply_to(connect(sqlite, budget=1500), [*photos, user("Which was best?")])
    assert len(logs(sqlite)[0]) == 68


@pytest.mark.parametrize("tells", [True, False])
def test_a_reply_allowance_larger_than_the_window_is_lowered(sqlite, connect, tells):
    with Upstream(window=4000, tells=tells) as upstream:
        client = connect(sqlite, upstream)
        reply_to(client, [*chatter(200), user("Hi")], max_completion_tokens=32_000)
        assert 1500 < upstream.requests[-1]["max_completion_tokens"] < 4000
        reply_to(client, [*chatter(200, seed=1), user("Hi")])
        assert len(upstream.refusals) == (not tells)


@pytest.mark.parametrize("streams", [True, False])
def test_an_overflow_is_cured_out_of_the_clients_sight(sqlite, connect, upstream, streams):
    said = {"error": {"message": "the input is too long", "code": 400}}
    upstream.replies.append(events([said]) if streams else Response(said, 400))
    response = complete(connect(sqlite), [*chatter(60), user("Hi")], stream=streams)
    assert "too long" not in response.text
    assert size_of(upstream.requests[1]) < size_of(upstream.requests[0])
    assert logs(sqlite)[0][-2:] == ["Hi", "reply 1"]


def test_an_overflow_that_nothing_cures_is_passed_on(sqlite, connect, upstream):
    upstream.default = error(400, "the input is too long")
    response = complete(connect(sqlite), [user("Hi")])
    assert (response.status_code, response.json()) == (400, upstream.default.body)


def test_the_front_of_the_prompt_outlasts_turns_and_restarts(sqlite, connect, upstream):
    history = [{"role": "system", "content": "Be brief."}, *chatter(150)]
    for turn, said in enumerate(list(chatter(200, seed=1))[::2]):
        if turn % 35 == 0:
            client = connect(sqlite)
        history.append(user(f"[clock {turn}] {said['content']}"))
        history.append(reply_to(client, history))
    prompts = [body["messages"] for body in upstream.requests]
    moves = sum(old[:-1] != new[: len(old) - 1] for old, new in pairwise(prompts))
    assert 0 < moves < 10
    assert not upstream.refusals


@pytest.mark.parametrize("streams", [True, False])
def test_an_upstream_error_keeps_its_status_body_and_headers(sqlite, connect, upstream, streams):
    upstream.replies.append(Response(b"Slow down", 429, {"Retry-After": "7", "Set-Cookie": "a=b"}))
    response = complete(connect(sqlite), [user("Hi")], stream=streams)
    assert (response.status_code, response.text) == (429, "Slow down")
    assert response.headers["retry-after"] == "7"
    assert "set-cookie" not in response.headers
    assert (len(upstream.requests), logs(sqlite)) == (1, [["Hi"]])


def test_an_unreachable_upstream_is_named(sqlite, connect):
    with Upstream() as gone:
        client = connect(sqlite, gone)
        reply_to(client, [user("Hi")])
    response = complete(client, [user("Hi")])
    assert response.status_code == 502
    assert gone.url in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"Authorization": "Bearer sk-callers"}, "sk-callers"),
        ({"Authorization": "Bearer sk-callers", "X-Fanfold-Token": "the-token"}, "sk-callers"),
        ({"Authorization": "Bearer the-token"}, "sk-operators"),
        ({"x-api-key": "the-token"}, "sk-operators"),
        ({"Authorization": "Bearer fanfold"}, "sk-operators"),
        ({}, "sk-operators"),
    ],
)
def test_the_right_key_goes_upstream_and_none_is_kept(
    sqlite, connect, upstream, tmp_path, caplog, given, sent
):
    caplog.set_level("DEBUG")
    reply_to(connect(sqlite, api_key="sk-operators", token="the-token"), [user("Hi")], given)
    headers = upstream.calls[-1].headers
    assert headers.get_all("Authorization") == [f"Bearer {sent}"]
    assert "the-token" not in str(headers)
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("proxy.db*")) + caplog.text.encode()
    assert not any(key in kept for key in (b"sk-callers", b"sk-operators", b"the-token"))


def test_the_operator_needs_no_key_when_clients_bring_theirs():
    assert load("anthropic:claude-haiku-5-5", key_required=False).transport.key is None


def test_an_error_never_shows_the_operators_key(sqlite, connect, upstream):
    upstream.replies.append(error(401, "Bad key sk-operators"))
    assert "Bad key [key]" in complete(connect(sqlite, api_key="sk-operators"), [user("Hi")]).text


def test_only_the_operators_model_is_listed_or_used(sqlite, connect, upstream):
    client = connect(sqlite)
    (listed,) = client.get("/v1/models").json()["data"]
    assert (listed["id"], listed["owned_by"], "context_length" in listed) == ("test", "us", False)
    reply_to(client, [user("Hi")], model="dearer")
    assert upstream.requests[-1]["model"] == "test"
    upstream.routes["GET /v1/models"] = error(401, "Bad key")
    assert client.get("/v1/models").status_code == 401


@pytest.mark.parametrize("text", ["Hi", "Write a title for this chat."])
def test_the_cap_applies_to_turns_and_side_calls(store, connect, upstream, text):
    client = connect(store, spec="openai:gpt-4o", daily_cap=0.01)
    reply_to(client, [user(text)], max_tokens=100)
    assert 0 < store.spent_today() < 0.001
    response = complete(client, [user(text)], max_tokens=2000)
    assert (response.status_code, response.json()["error"]["code"]) == (429, "daily_cap")
    assert len(upstream.requests) == 1


def test_tools_that_cannot_fit_are_itemised(sqlite, connect):
    response = complete(connect(sqlite, budget=300), [user("Hi")], tools=TOOLS)
    assert response.status_code == 400
    assert "tool schemas" in response.json()["error"]["message"]


def test_bad_requests_are_explained_in_the_callers_format(sqlite, connect, upstream):
    client = connect(sqlite)
    faults = {
        "not valid JSON": b"{",
        "a JSON object": b"[]",
        "at least one message": {"messages": []},
        "list of objects": {"messages": ["Hi"]},
        "role": {"messages": [{"role": "wizard", "content": "Hi"}]},
        "messages[1]": {"messages": [user("Hi"), user(7)]},
        "messages[0]": {"messages": [user([{"type": "text"}])]},
        "tools must": {"messages": [user("Hi")], "tools": "all"},
        "whole number": {"messages": [user("Hi")], "max_tokens": "lots"},
    }
    for cause, body in faults.items():
        for path, kind in (("chat/completions", None), ("messages", "error")):
            content = body if isinstance(body, bytes) else json.dumps(body)
            response = client.post(f"/v1/{path}", content=content)
            assert (response.status_code, response.json().get("type")) == (400, kind)
            assert cause in response.json()["error"]["message"]
    assert "/v1/chat/completions" in client.post("/v1/embeddings").json()["error"]["message"]
    assert (upstream.requests, logs(sqlite)) == ([], [])


def test_half_an_emoji_and_a_nul_survive(store, connect, upstream):
    body = {"model": "other", "messages": [user("a\0b \ud83d")]}
    client = connect(store)
    for _ in range(2):
        assert client.post("/v1/chat/completions", content=json.dumps(body)).status_code == 200
    assert logs(store) == [["a\0b \ud83d", "reply 2"]]


def test_the_operators_pins_reach_the_model(sqlite, connect, upstream):
    client, rule = connect(sqlite, budget=500), {"role": "system", "content": "Never say moist."}
    history = [user("My pin is 4417."), assistant("OK."), rule, *chatter(80), user("Hi")]
    history += [reply_to(client, history), user("Bye")]
    (chat,) = sqlite.conversations()
    chat.pin(1)
    chat.pin(3)
    reply_to(client, history)
    assert "4417" in upstream.requests[-1]["messages"][0]["content"]
    assert "moist" in upstream.requests[-1]["messages"][0]["content"]


def test_calls_to_custom_tools_survive_a_fold(sqlite, connect, upstream):
    call = {"id": "a", "type": "custom", "custom": {"name": "patch", "input": "*** Begin\n"}}
    messages = [*chatter(400), user("Patch it."), assistant(None, tool_calls=[call]), result("a")]
    reply_to(connect(sqlite), messages, tools=[{"type": "custom", "custom": {"name": "patch"}}])
    assert len(upstream.requests[-1]["messages"]) < 400
    assert upstream.requests[-1]["messages"][-2]["tool_calls"] == [call]


def test_a_cache_breakpoint_that_moves_is_no_edit(sqlite, connect):
    client, marked = connect(sqlite), IMAGE | {"prompt_cache_breakpoint": {"mode": "explicit"}}
    reply = reply_to(client, [user([marked])])
    reply_to(client, [user([IMAGE]), reply, user("More")])
    (chat,) = sqlite.conversations()
    assert len(chat.messages(abandoned=True)) == 4
