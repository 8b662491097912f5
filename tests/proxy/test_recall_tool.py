"""The model fetches what was folded away, in rounds that its client never sees."""

import json

import pytest

from fanfold.conversation.lookup import SPENT
from fanfold.proxy.exchange import RECALL_ROUNDS
from support.fake_servers import error
from support.proxied import Upstream, complete, reply_to
from support.sdks import BASH, CLIENTS
from support.talk import assistant, calls, chatter, user

TOOLS = [{"type": "function", "function": BASH}]
FETCHED = "#2 as it was then"
PAST = [
    user("Hello."),
    assistant("The stone is quartz."),
    *({"role": m["role"], "content": m["content"]} for m in chatter(120)),
]


def recall(call_id="r", text=None, beside=(), **arguments):
    function = {"name": "fanfold_recall", "arguments": json.dumps(arguments or {"id": 2})}
    made = [{"id": call_id, "type": "function", "function": function}, *beside]
    return assistant(text, tool_calls=made)


def said(body):
    """The tools, then each turn."""
    return [body["tools"], *(body.get("messages") or body["input"])]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("speaks", "served"), [*((name, name) for name in CLIENTS), ("responses", "openai")]
)
def test_rounds_are_hidden_logged_and_kept_in_the_cache(sqlite, connect, speaks, served, streams):
    mixed = recall("s", beside=calls("b")["tool_calls"], id=3)
    replies = (recall(text="Let me see."), calls("a", text="Found it."), mixed, "Done.")
    with Upstream(*replies, formats=[served]) as upstream:
        client = CLIENTS[speaks](connect(sqlite, upstream, budget=3000), streams=streams)
        client.history = list(PAST)
        first = client.say("Go on.")
        assert first.text.replace("\n", "") == "Let me see.Found it."
        assert first.calls == [("a", "bash", {"command": "ls"})]
        second = client.answer(first)
        assert second.calls == [("b", "bash", {"command": "ls"})]
        assert client.answer(second).text == "Done."
    assert not upstream.refusals
    assert "fanfold_recall" not in json.dumps(client.history)
    assert [FETCHED in json.dumps(body) for body in upstream.requests] == [False, True, True, True]
    assert "#3 as it was then" in upstream.last
    before, after = map(said, upstream.requests[-2:])
    assert after[: len(before) - 1] == before[:-1]
    (chat,) = sqlite.conversations()
    assert len(chat.messages()) == len(chat.messages(abandoned=True)) == len(PAST) + 9
    replies = [m for m in chat.messages(after=len(PAST)) if m.role == "assistant"]
    assert all(chat.receipt(reply.id).usage["prompt_tokens"] for reply in replies)


def test_it_is_offered_only_beside_other_tools_and_after_a_fold(sqlite, connect, upstream):
    client = connect(sqlite, budget=2000)
    reply_to(client, [user("Hi")], tools=TOOLS)
    reply_to(client, [*PAST, user("Hi")])
    assert "fanfold_recall" not in json.dumps(upstream.requests)


def test_rounds_are_bounded_and_each_is_charged(sqlite, connect, upstream):
    client = connect(sqlite, spec="openai:gpt-4o", budget=2000)
    upstream.default = lambda body: (
        "I give up." if SPENT in body["messages"][-1]["content"] else recall(query="quartz")
    )
    assert reply_to(client, [*PAST, user("Hi")], tools=TOOLS)["content"] == "I give up."
    assert len(upstream.requests) == RECALL_ROUNDS + 2
    assert all(body["tools"] == upstream.requests[0]["tools"] for body in upstream.requests)
    (chat,) = sqlite.conversations()
    replies = [m for m in chat.messages(after=len(PAST)) if m.role == "assistant"]
    costs = [chat.receipt(reply.id).usage["cost"] for reply in replies]
    assert sqlite.spent_today() == pytest.approx(sum(costs), abs=1e-5)
    assert min(costs) > 0

    upstream.default = lambda body: "Fine." if body.get("tool_choice") == "none" else recall()
    assert reply_to(client, [*PAST, user("Hi")], tools=TOOLS)["content"] == "Fine."
    assert upstream.requests[-1]["tools"] == upstream.requests[0]["tools"]

    upstream.default = recall(query="quartz")
    assert "kept calling" in complete(client, [*PAST, user("Hi")], tools=TOOLS, stream=True).text


def test_a_failed_round_is_reported_and_a_retry_stays_in_its_log(store, connect, upstream):
    client, history = connect(store, budget=2000), [*PAST, user("Hi")]
    upstream.replies += [recall(), error(529, "Overloaded"), recall(), "First.", "Second."]
    assert "Overloaded" in complete(client, history, tools=TOOLS, stream=True).text
    assert reply_to(client, history, tools=TOOLS)["content"] == "First."
    assert reply_to(client, history, tools=TOOLS)["content"] == "Second."
    (chat,) = store.conversations()
    assert [message.text for message in chat.messages(after=len(PAST))] == ["Hi", "Second."]


def test_a_client_that_trims_is_still_matched(sqlite, connect, upstream):
    client, history, named = connect(sqlite, budget=2000), list(PAST), {"X-Session-Id": "a"}
    for turn in range(5):
        upstream.replies += [recall(f"{turn}-{n}", query="zebra") for n in range(3)]
        history.append(user(f"Step {turn}"))
        history.append(reply_to(client, history[-9:] if turn else history, named, tools=TOOLS))
    (chat,) = sqlite.conversations()
    assert len(chat.messages()) == len(chat.messages(abandoned=True)) == len(PAST) + 5 * 8


def test_a_round_that_is_overtaken_goes_on_in_a_branch(sqlite, connect, upstream):
    def overtaken(body):
        sqlite.conversations()[0].append("An intruder's word.")
        return recall()

    upstream.replies += [overtaken, "Done."]
    client = connect(sqlite, budget=2000)
    assert reply_to(client, [*PAST, user("Hi")], tools=TOOLS)["content"] == "Done."
    assert (FETCHED in upstream.last, "intruder" in upstream.last) == (True, False)
