"""With project memory, earlier conversations in the same folder reach a new one."""

import json

import pytest

from support.proxied import Upstream, reply_to
from support.sdks import BASH
from support.talk import assistant, user

TOOLS = [{"type": "function", "function": BASH}]
RULE = "From now on, never use tabs in this project."
FACT = "The staging database listens on port 6432 behind pgbouncer."
REPORT = "I moved the invoices to their own table. The export job still needs its new query."
QUESTION = "Which port does the staging database listen on?"


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def session(store, connect, upstream):
    """Say some things in a new conversation, and give that."""

    def session(*texts, folder="/shop", remembers=True, reply="OK."):
        client = connect(store, upstream, budget=4000, folder=folder, project_memory=remembers)
        history, headers = [], {"x-session-id": str(len(store.conversations()))}
        upstream.default = reply
        for text in texts:
            history.append(user(text))
            history.append(reply_to(client, history, headers, tools=TOOLS))
        return store.conversations()[-1]

    return session


@pytest.fixture
def yesterday(session):
    return session(RULE, FACT, "Move the invoices.", remembers=False, reply=REPORT)


def test_a_new_conversation_starts_with_the_rules_and_the_last_report(yesterday, session, upstream):
    today = session("Hello.", QUESTION, "Thanks.")
    first, asked, after = map(json.dumps, upstream.requests[-3:])
    assert RULE in first
    assert REPORT in first
    assert FACT not in first
    assert f"[{yesterday.name}, " in asked.partition(FACT)[0][-60:]
    assert after.count(FACT) == 1
    assert [directive.text for directive in today.directives()] == [RULE]
    assert FACT in json.dumps(today.receipt(today.messages()[-1].id).prompt.messages)
    assert len(today.messages(abandoned=True)) == len(today.messages())


@pytest.mark.parametrize("options", [{"remembers": False}, {"folder": "/other"}, {"folder": ""}])
def test_otherwise_nothing_crosses(yesterday, session, upstream, options):
    session(QUESTION, **options)
    assert upstream.requests[-1]["messages"] == [user(QUESTION)]


def test_a_rule_is_given_once_and_stays_removed(yesterday, session, upstream):
    session("Hello.")
    today = session("Hello again.")
    assert upstream.last.count(RULE) == 1
    today.remove_directive(today.directives()[0].id)
    session("And again.")
    assert RULE not in upstream.last


def test_the_models_own_search_reaches_them(yesterday, session, upstream):
    function = {"name": "fanfold_recall", "arguments": '{"query": "pgbouncer"}'}
    call = {"id": "r", "type": "function", "function": function}
    upstream.replies.append(assistant(None, tool_calls=[call]))
    session("Hello.")
    found = upstream.requests[-1]["messages"][-1]["content"]
    assert FACT in found
    assert yesterday.name in found


@pytest.mark.parametrize("purged", [{"message": 3}, {}])
def test_a_purge_takes_what_crossed(store, yesterday, session, upstream, purged):
    function = {"name": "fanfold_recall", "arguments": '{"query": "pgbouncer"}'}
    upstream.replies.append(assistant(None, tool_calls=[{"id": "r", "function": function}]))
    today = session(QUESTION)
    store.purge(conversation=yesterday.name, **purged)
    receipt = today.receipt(today.messages()[-1].id)
    left = json.dumps([receipt.prompt.messages, today.prompt().messages, [m.text for m in today]])
    assert "6432" not in left
    assert (RULE in left) == bool(purged)
    assert not today.search("6432")
    assert store.verify() == []
