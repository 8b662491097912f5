import json
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fanfold
from fanfold.models import ScriptedModel
from fanfold.purge import Purging
from fanfold.purge.secret import Secret
from fanfold.store import engines, erasure, rooms, schema
from fanfold.text import excerpts, markup, masks
from support.talk import assert_sound, calls, chatter, result, segments, text_of, user, words
from support.traces import KEY, stored_bytes, traces

MASK = masks.mask(len(KEY))


def model(**options):
    return ScriptedModel(lambda request: "Quite so.", **options)


def test_every_column_is_accounted_for():
    """If this fails, say in holdings.py what the new column holds."""
    tables = schema.metadata.tables
    columns = {f"{name}.{column}" for name in tables for column in erasure.holdings(tables[name])}
    assert columns == erasure.HOLDINGS.keys()
    assert tables.keys() >= erasure.INHERITED | erasure.CHANGED_IN_PLACE


def test_a_secret_goes_from_every_place_that_it_reached(store, location):
    tools = [{"type": "function", "function": {"name": "bash", "description": f"Uses {KEY}"}}]
    chat = store.conversation("work", budget=1500, system=f"The key is {KEY}.", tools=tools)
    said = chat.append(user(f"Remember that the deploy key is {KEY} for Friday."))
    chat.append(user(f"From now on, always sign with {KEY}."))
    chat.append(calls("a", arguments=json.dumps({"command": f"echo '{KEY}'"}), reasoning=KEY))
    chat.append(result("a", f"export TOKEN={KEY}\n"))
    image = {"type": "image_url", "image_url": {"url": f"https://example.com/?key={KEY}"}}
    chat.append(user([{"type": "text", "text": KEY}, image], name=KEY))
    chat.rate(said.id, 4, by=KEY)
    chat.extend(chatter(80))
    reply = fanfold.ask(chat, "What is the deploy key?", model(keeps_recall=True))
    assert KEY in segments(reply.prompt, "recall")[0].text
    assert KEY in segments(reply.prompt, "summary")[0].text
    fanfold.resend(chat, reply.id, ScriptedModel([f"It is {KEY}."]), without="recall")
    with chat.edit("notice") as edit:
        rooms.notify(edit.commit, rooms.Notice(None, "failed", f"rejected {KEY}"))
    branch = chat.branch("branch", said.id)
    store.conversation(f"about {KEY}").append(f"Remember that the deploy key is {KEY} for Friday.")
    clean = store.conversation("clean")
    untouched = fanfold.ask(clean, "Hello", model())
    chat.prompt("What is the deploy key?")  # So that the window and recall are held in memory.

    with fanfold.open(location) as other:
        assert other.purge(KEY, dry_run=True).messages["work"] == (1, 2, 3, 4, 5)
        assert traces(store, KEY)
        done = other.purge(KEY)

    assert KEY not in repr(done)
    assert traces(store, KEY[8:]) == []
    for each in (chat, branch):
        assert each.message(1).text == f"Remember that the deploy key is {MASK} for Friday."
        assert_sound(prompt := each.prompt("What is the deploy key?"))
        assert MASK in text_of(prompt)
        assert KEY not in repr(prompt)
        assert each.search(KEY[8:]) == []
    assert chat.search("deploy friday")[0].id == said.id
    receipt = chat.receipt(reply.id)
    assert receipt.removed
    assert text_of(receipt.prompt) == text_of(reply.prompt).replace(KEY, MASK)
    assert not clean.receipt(untouched.id).removed
    assert store.purge(KEY).rows == {}


def test_a_long_log_is_read_to_its_end(store):
    chat = store.conversation("c", budget=100_000)
    chat.extend(KEY if number % 200 < 2 else f"n{number}" for number in range(1, 403))
    assert store.purge(KEY).messages == {"c": (1, 200, 201, 400, 401)}


def test_a_mask_never_stands_in_for_a_real_value_that_is_said_again(store):
    chat = store.conversation("c")
    chat.append(KEY)
    store.purge(KEY)
    assert [chat.message(1).text, chat.append(KEY).text, chat.message(2).text] == [MASK, KEY, KEY]


def test_pieces_left_by_an_excerpt_go_too(store):
    secret = "".join(f"Q{number:03}z" for number in range(600))
    chat = store.conversation("c", budget=600)
    chat.extend([user("Show it."), calls("a"), result("a", f"before {secret} after")])
    reply = fanfold.ask(chat, None, model())
    assert all(piece in text_of(reply.prompt) for piece in (secret[:20], secret[-20:]))
    assert secret not in text_of(reply.prompt)
    store.purge(secret)
    assert traces(store, secret[:60] + secret[-60:], 8) == []
    assert "before [removed" in text_of(chat.receipt(reply.id).prompt)


def test_a_reply_that_was_cut_off_in_the_middle_of_it_is_masked_but_not_a_lookalike(store):
    chat = store.conversation("c")
    chat.extend([KEY, f"It is {KEY[:20]}", "Keys begin with sk-live-", f"{KEY[:20]}other"])
    assert store.purge(KEY).messages == {"c": (1, 2)}
    assert chat.message(2).text == f"It is {masks.mask(20)}"


@settings(max_examples=60)
@given(st.text(min_size=8, max_size=30), st.sampled_from(["", "<|im_end|>", '\\"', "\n", "\0"]))
def test_a_secret_is_found_in_any_spelling(text, awkward):
    text = f"k{text[:4]}{awkward}{text[4:]}9"
    escaped = json.dumps(text)[1:-1]
    spellings = [text, escaped, json.dumps(escaped)[1:-1], markup.escape(text)]
    spellings += [quote(text, safe="~")] * ("\\" not in text and text.isprintable())
    for spelling in spellings:
        assert Secret(text).masked(f"({spelling})") == f"({masks.mask(len(spelling))})"


@given(st.integers(0, 260))
def test_an_excerpt_may_cut_anywhere(keep):
    shown = excerpts.excerpt(f"{'a' * 30}{KEY * 5}{'b' * 30}", keep, 1, tool=None)
    masked = masks.in_text(shown, Secret(KEY * 5).pieces)
    assert not any(KEY[start : start + 4] in masked for start in range(8, len(KEY) - 3))


def test_structure_survives_a_secret_that_looks_like_it(store):
    chat = store.conversation("c")
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A4417" * 3000}}
    chat.extend([user([picture]), calls("a", arguments='{"pin": 4417, "at": "x"}'), result("a")])
    reply = fanfold.ask(chat, "a function of text", model())
    for secret in ("4417", "function", "text"):
        store.purge(secret)
    assert chat.message(1).content == (picture,)
    assert json.loads(chat.message(2).tool_calls[0].arguments) == {"pin": "[**]", "at": "x"}
    assert chat.message(4).text == "a [******] of [**]"
    assert_sound(chat.prompt())
    assert chat.receipt(reply.id).prompt.messages[1]["tool_calls"][0]["type"] == "function"


def test_a_mask_that_costs_more_than_the_secret_makes_a_fold(store):
    chat = store.conversation("c", budget=500)
    chat.extend(user(f"{number} is the banana banana banana") for number in range(20))
    assert chat.status().folds == 0
    store.purge("the banana banana banana")
    assert chat.status().folds > 0
    assert_sound(chat.prompt())
    assert next(chat.changes(chat.status().commit - 1)).action == "purge"


def test_a_purge_that_would_break_a_rule_changes_nothing(store):
    chat = store.conversation("c", budget=200, tokenizer=words)
    chat.pin(chat.append(KEY * 4).id)
    with pytest.raises(fanfold.Refused, match="nothing was purged, because in c"):
        store.purge(KEY)
    assert chat.message(1).text == KEY * 4


def test_what_is_said_between_the_preview_and_the_purge_goes_too(store):
    chat = store.conversation("c")
    chat.append(KEY)
    purging = Purging(store.database, KEY, None, None)
    fanfold.ask(chat, f"Again: {KEY}", model())
    store.conversation("new").append(f"And {KEY}")
    assert purging.run().messages == {"c": (1, 2), "new": (1,)}
    assert traces(store, KEY) == []


def test_a_call_that_is_under_way_does_not_write_it_back(store):
    chat = store.conversation("c")
    reply = fanfold.ask(chat, KEY, ScriptedModel(lambda request: store.purge(KEY) and "Noted."))
    assert traces(store, KEY) == []
    assert chat.receipt(reply.id).removed
    assert not chat.receipt(fanfold.ask(chat, "Next", model()).id).removed


@pytest.mark.parametrize("secret", ["", "abc", "  a  ", "removed", "....", "x" * 20_001, 4417])
def test_what_cannot_be_a_secret_is_refused(tmp_path, secret):
    with fanfold.open(tmp_path / "s.db") as store, pytest.raises(fanfold.InvalidInput):
        store.purge(secret)


def test_a_long_read_is_reported_and_the_next_purge_finishes_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "BUSY_SECONDS", 0.1)
    with fanfold.open(path := tmp_path / "s.db") as store, closing(sqlite3.connect(path)) as reader:
        store.conversation("c").append(KEY)
        reader.execute("BEGIN").execute("SELECT * FROM contents").fetchall()
        with pytest.raises(fanfold.StoreError, match=r"old bytes may remain.*long read"):
            store.purge(KEY)
        assert KEY.encode() in stored_bytes(store)
        reader.rollback()
        store.purge(KEY)
        assert traces(store, KEY) == []
        assert {file.stat().st_mode & 0o077 for file in Path(tmp_path).glob("s.db*")} == {0}


@pytest.mark.parametrize("new_location", ["postgresql"], indirect=True)
def test_a_purge_on_postgres_waits_for_older_transactions(store, location, monkeypatch):
    chat = store.conversation("c")
    with psycopg.connect(location) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT 1")
        chat.append(KEY)
        with monkeypatch.context() as patch:
            patch.setattr(engines, "BUSY_SECONDS", 0.1)
            with pytest.raises(fanfold.StoreError, match=r"old bytes may remain.*long read"):
                store.purge(KEY)
        assert traces(store, KEY)
        (ending := threading.Timer(0.5, reader.rollback)).start()
        store.purge(KEY)
        ending.join()
    assert traces(store, KEY) == []


def test_two_names_in_a_state_that_get_one_mask_keep_their_values(store):
    chat = store.conversation("c")
    chat.set_state({"sk-live-aaaa1111": 1, "sk-live-bbbb2222": 2})
    store.purge("sk-live-aaaa1111")
    store.purge("sk-live-bbbb2222")
    assert list(chat.state().values()) == [1, 2]
    assert "sk-live" not in str(chat.state())


def test_text_that_only_ends_as_a_secret_begins_is_spared(store):
    chat = store.conversation("c")
    chat.append("From now on, answer in French")
    reply = fanfold.ask(chat, "I lost my pass", model())
    assert store.purge("French2024!").rows == store.purge("password123").rows == {}
    assert chat.directives()[0].text.endswith("French")
    assert not chat.receipt(reply.id).removed


def purging(store):
    """A model during whose reply the key is purged, and which then repeats it."""

    repeated = calls("a", arguments=json.dumps({"key": KEY}), text=f"I will use {KEY}.")
    return ScriptedModel(lambda request: store.purge(KEY) and repeated)


def test_a_reply_that_a_purge_overtook_is_not_kept_and_says_so(store):
    chat = store.conversation("c")
    reply = fanfold.ask(chat, KEY, purging(store))
    assert (reply.text, reply.message.tool_calls) == ("[removed]", ())
    assert "ask again" in reply.notices[0]
    assert traces(store, KEY[8:]) == []
    assert fanfold.ask(chat, "Once more", ScriptedModel("Here.")).text == "Here."


def test_nor_is_an_alternative_or_a_recorded_reply(store):
    chat = store.conversation("c", system="Be brief.")
    first, prompt = fanfold.ask(chat, KEY, ScriptedModel("Noted.")), chat.prompt()
    assert fanfold.resend(chat, first.id, purging(store), without="system").text == "[removed]"
    assert fanfold.record(chat, f"It is {KEY}.", prompt).text == "[removed]"
    assert traces(store, KEY[8:]) == []
    assert fanfold.record(chat, "A later prompt.", chat.prompt()).text == "A later prompt."


def test_nor_is_a_models_summary(store):
    chat = store.conversation("c", budget=1500)
    chat.extend([f"My password is {KEY}.", *chatter(120)])
    summariser = ScriptedModel(lambda request: store.purge(KEY) and f"The password was {KEY}.")
    fanfold.ask(chat, "Hello", ScriptedModel("Hello."), summariser=summariser)
    assert summariser.requests
    assert traces(store, KEY[8:]) == []


def test_a_reply_in_another_conversation_is_kept(store):
    store.conversation("c").append(KEY)
    elsewhere = ScriptedModel(lambda request: store.purge(KEY) and "Kept.")
    assert fanfold.ask(store.conversation("d"), "Hello", elsewhere).text == "Kept."


def test_reading_a_purged_conversation_fails(store):
    chat = store.conversation("c")
    store.purge(conversation="c")
    for read in (chat.messages, lambda: chat.search("x"), lambda: list(chat.changes())):
        with pytest.raises(fanfold.NotFound):
            read()
