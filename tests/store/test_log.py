import sqlite3
from contextlib import closing
from datetime import datetime

import pytest
import sqlalchemy as sa

import fanfold
from fanfold.models import ScriptedModel
from fanfold.store import schema
from support.talk import assert_sound, assistant, calls, chatter, image, result, user, words


def test_messages_come_back_exactly(store):
    said = [
        user("zero \0 bytes, half an emoji \ud83d, and \x1b[31mred\r\n", name="A\0nn \udc00"),
        user([{"type": "text", "text": "look"}, image(100)]),
        user([]),
        calls("a", arguments="{broken \ud83d", reasoning_content="hm", refusal=None, name=None),
        result("a", bytes(range(256)).decode("utf-8", "surrogateescape")),
        assistant("", vendor={"nested": [1, 2.5, None]}),
    ]
    chat = store.conversation("c", budget=8000)
    chat.extend(said)
    assert [message.as_openai() for message in store.conversation("c").messages()] == said
    assert_sound(chat.prompt())


def test_a_time_keeps_its_zone(store):
    chat, when = store.conversation("c"), datetime.fromisoformat("2023-05-08T23:30:00.000123-07:00")
    chat.append("late", at=when)
    assert chat.messages()[0].at.isoformat() == when.isoformat()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"role": "robot", "content": "x"}, "role"),
        ({"role": "user"}, "no content"),
        (user(42), "content must be"),
        (user("x", at="soon"), "not a time"),
        (user("x", extra=object()), "JSON"),
        (assistant(None, tool_calls=[{"id": "a"}]), "function"),
        (None, "must be an object"),
    ],
)
def test_a_bad_message_is_named_and_those_before_it_are_kept(tmp_path, bad, cause):
    with fanfold.open(tmp_path / "a.db") as store:
        chat = store.conversation("c")
        with pytest.raises(fanfold.InvalidInput, match=f"message 2: .*{cause}"):
            chat.extend(iter([user("fine"), bad]))
        assert [message.text for message in chat.messages()] == ["fine"]


@pytest.mark.parametrize(
    ("damage", "finding"),
    [
        (
            "UPDATE window_rows SET tokens = 1 WHERE kind = 'summary'",
            "differs from its recomputation",
        ),
        ("DELETE FROM window_rows WHERE item = 60", "message 60"),
        ("DELETE FROM postings WHERE term = 'river'", "search index"),
        ("DELETE FROM messages WHERE id = 59", "message 59 is missing"),
        ("UPDATE receipts SET checksum = 'x'", "receipt of message 62"),
        ("DELETE FROM contents WHERE digest IN (SELECT content FROM messages)", "is missing"),
    ],
)
def test_verify_finds_damage(location, damage, finding):
    with fanfold.open(location) as store:
        chat = store.conversation("c", budget=400)
        chat.extend(chatter(60))
        fanfold.ask(chat, "Well?", ScriptedModel(["Fine."]))
        with chat.database.writing() as connection:
            connection.exec_driver_sql(damage)
        assert any(finding in problem for problem in store.verify())


def test_zero_bytes_in_a_text_are_reported_and_the_rest_goes_on(tmp_path):
    path = tmp_path / "a.db"
    with fanfold.open(path) as store:
        store.conversation("c").extend(["first", "a fragile record", "third"])
    path.write_bytes(path.read_bytes().replace(b"a fragile record", b"a frag\0\0\0\xff\0\0cord"))
    with fanfold.open(path) as store:
        chat = store.conversation("c")
        chat.append("fourth")
        assert [chat.message(id_).text for id_ in (1, 3, 4)] == ["first", "third", "fourth"]
        assert "no longer matches" in store.verify()[0]
        assert_sound(chat.prompt())


def test_disk_use_follows_unique_content(tmp_path):
    path, picture = tmp_path / "a.db", image(300_000)
    with fanfold.open(path) as store:
        chat = store.conversation("c", budget=8000, tokenizer=words)
        for seed in range(20):
            chat.extend([user([{"type": "text", "text": f"shot {seed}"}, picture])])
            chat.extend(chatter(250, seed))
        text = sum(len(message.text) for message in chat)
        assert chat.status().folds > 30
    imported = path.stat().st_size
    assert imported < 400_000 + 5 * text

    with fanfold.open(path) as store:
        chat, model = (
            store.conversation("c", tokenizer=words),
            ScriptedModel(lambda _: "Yes.", window=20_000),
        )
        sent = sum(
            len(str(fanfold.ask(chat, f"Item {n}?", model).prompt.messages)) for n in range(40)
        )
        for number in range(10):
            chat.branch(f"branch {number}", 4000)
    assert path.stat().st_size - imported < sent / 5


def test_no_query_of_a_turn_scans_the_log(tmp_path):
    """One bad plan is enough to make a turn's cost grow with history."""
    path, statements = tmp_path / "a.db", set()
    with fanfold.open(path) as store:
        store.conversation("trunk", budget=600).extend(chatter(300))
        store.conversation("trunk").branch("c", 250)

        @sa.event.listens_for(store.database.engine, "checkout")
        def trace(driver, *_):
            driver.set_trace_callback(statements.add)

        chat = store.conversation("c")
        chat.extend([calls("a"), result("a")])
        chat.pin(302)
        reply = fanfold.ask(chat, "What of the river?", ScriptedModel(["Quiet."]))
        chat.receipt(reply.id)
        chat.set_budget(2000)

    growing = {*schema.metadata.tables} - {
        "lineage",
        "window_rows",
        "rewinds",
        "conversations",
        "calibrations",
        "snapshots",
    }
    statements = {s for s in statements if s.startswith(("SELECT", "UPDATE", "DELETE"))}
    with closing(sqlite3.connect(path)) as connection:
        for statement in statements:
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {statement}"):
                verb, table, *_ = [*step.split(), ""]
                if verb in ("SCAN", "SEARCH") and table.rstrip("_0123456789") in growing:
                    takes_the_last = "DESC" in statement and "LIMIT" in statement
                    assert verb == "SEARCH", (step, statement)
                    assert not step.endswith("(conversation=?)") or takes_the_last, (
                        step,
                        statement,
                    )
    assert len(statements) > 20


def test_the_databases_work_for_a_turn_does_not_grow_with_the_log(tmp_path):
    """A plan can use a key and still walk the whole log, so count SQLite's own instructions."""
    with fanfold.open(tmp_path / "a.db") as store:
        chat, ticks, work = store.conversation("c", budget=600, tokenizer=words), [], []

        @sa.event.listens_for(store.database.engine, "checkout")
        def count(driver, *_):
            driver.set_progress_handler(lambda: ticks.append(1), 100)

        for size in (500, 4500):
            chat.extend(chatter(size, size))
            ticks.clear()
            for _ in range(10):
                chat.append("What of the river?")
                chat.prompt()
            work.append(len(ticks))
    assert 0 < work[1] < work[0] * 1.5
