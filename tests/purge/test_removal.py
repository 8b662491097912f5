import pytest
import sqlalchemy as sa

import fanfold
from fanfold.models import ScriptedModel
from fanfold.store import schema
from support.talk import assert_sound, calls, chatter, result, segments, text_of, user
from support.traces import traces

MODEL = ScriptedModel(lambda request: "Quite so.")


def rows(store):
    with store.database.reading() as connection:
        counts = {
            name: connection.scalar(sa.select(sa.func.count()).select_from(table))
            for name, table in schema.metadata.tables.items()
        }
    return {name: count for name, count in counts.items() if count}


def test_a_message_goes_with_its_quotes_its_recall_and_its_directive(store):
    chat = store.conversation("c", budget=900)
    chat.append(user("From now on, always call me Zyxwvut. My locker is 4417.", name="Qwertzu"))
    chat.append("Remember that my flight leaves on Tuesday at 9.")
    first = fanfold.ask(chat, None, MODEL)
    chat.rate(1, 1)  # So that it is the first to fold.
    chat.extend(chatter(80))
    later = fanfold.ask(chat, "Which locker is mine, Zed?", ScriptedModel("Eh.", keeps_recall=True))
    assert "Zyxwvut" in segments(later.prompt, "directive")[0].text
    branch = chat.branch("branch")

    assert store.purge(conversation="branch", message=1).messages == {"c": (1,)}

    assert traces(store, "Zyxwvut") == traces(store, "Qwertzu") == []
    for each in (chat, branch):
        assert (each.message(1).text, each.message(1).name) == ("[removed]", None)
        assert each.directives() == []
        assert_sound(each.prompt("Which locker is mine?"))
    assert chat.receipt(later.id).removed
    kept = chat.receipt(later.id).prompt
    assert "flight leaves" in text_of(kept)
    assert segments(kept, "summary")[0].text == segments(later.prompt, "summary")[0].text
    assert text_of(chat.receipt(first.id).prompt).startswith("[removed]\n\nRemember that my flight")


def test_a_models_retelling_of_it_goes_too(store):
    chat = store.conversation("c", budget=1200)
    chat.extend(chatter(60))
    summariser = ScriptedModel(lambda r: "About zyxwvut." if "#1 user" in str(r) else "Small talk.")
    assert "zyxwvut" in text_of(fanfold.ask(chat, "Hi", MODEL, summariser=summariser).prompt)
    store.purge(conversation="c", message=1)
    assert traces(store, "zyxwvut") == []


def test_a_call_keeps_its_result_and_a_twin_keeps_its_words(store):
    chat, other = store.conversation("c"), store.conversation("other")
    chat.extend([user("Go"), calls("a", arguments='{"x": "zyxwvut"}'), result("a", "same words")])
    other.append("same words")
    reply = fanfold.ask(chat, None, MODEL)
    store.purge(conversation="c", message=2)
    assert "stays in 1 other message" in store.purge(conversation="c", message=3).notices[0]
    assert traces(store, "zyxwvut") == []
    assert other.message(1).text == "same words"
    for prompt in (chat.prompt(), chat.receipt(reply.id).prompt):
        assert_sound(prompt)
        assert prompt.messages[2] == {"role": "tool", "content": "[removed]", "tool_call_id": "a"}


def test_a_conversation_leaves_nothing_behind(store):
    fanfold.ask(store.conversation("other"), "Shared words", MODEL)
    before = rows(store)
    chat = store.conversation("zyxwvut", budget=600, system="Be zyxwvut.")
    chat.extend([user("Shared words"), user("Always say zyxwvut."), *chatter(60)])
    fanfold.ask(chat, "What do I say?", MODEL)

    assert len(store.purge(conversation="zyxwvut").messages["zyxwvut"]) == 64

    assert rows(store) == before
    assert traces(store, "zyxwvut") == []
    newer = store.conversation("zyxwvut")
    for use in (chat.prompt, chat.status, lambda: chat.append("Still here?")):
        with pytest.raises(fanfold.NotFound, match="purged"):
            use()
    assert newer.messages() == []


def test_branches_survive_and_take_the_rest_with_them(store):
    chat = store.conversation("trunk", budget=600)
    chat.extend([user("Remember that the code is 4417."), *chatter(40)])
    shared = fanfold.ask(chat, "What is the code?", MODEL)
    middle = fanfold.ask(chat, "Remember that my middle name is Qwertzu.", MODEL)
    chat.append("Remember that the password is zyxwvut.")
    chat.extend(chatter(40, seed=1))
    fanfold.ask(chat, "What is the password?", MODEL)
    short, long = chat.branch("short", shared.id), chat.branch("long", middle.id)
    chat.append("Later still: asdfghj")
    prompts = [text_of(each.prompt("What is the code?")) for each in (short, long)]

    assert "keep 45 of its messages: short, long" in store.purge(conversation="trunk").notices[0]

    assert traces(store, "zyxwvut") == traces(store, "asdfghj") == []
    assert [text_of(each.prompt("What is the code?")) for each in (short, long)] == prompts
    assert short.receipt(shared.id).prompt.messages == shared.prompt.messages
    assert short.search("4417")[0].id == 1
    assert store.verify() == []

    store.purge(conversation="long")
    assert traces(store, "Qwertzu") == []
    store.purge("4417")
    short.set_budget(8000)
    assert "the code is [**]" in text_of(fanfold.ask(short, "Go on", MODEL).prompt)
    assert store.verify() == []
    store.purge(conversation="short")
    assert rows(store) == {}


def test_a_branch_goes_without_its_parent(store):
    chat = store.conversation("trunk")
    chat.append("Kept")
    chat.branch("branch").append("zyxwvut")
    assert store.purge(conversation="branch").notices == ("What it inherited stays in trunk.",)
    assert traces(store, "zyxwvut") == []
    assert [message.text for message in chat] == ["Kept"]
