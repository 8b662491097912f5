"""Copies, backups and repairs, by way of the command line."""

import sqlite3
import stat
import threading
from contextlib import closing

import pytest
from click.testing import CliRunner

import fanfold
from fanfold.cli import main
from fanfold.models import ScriptedModel
from fanfold.store import schema
from support.talk import assert_sound, chatter, words


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def fill(store):
    chat = store.conversation("c", budget=400, tokenizer=words)
    chat.extend(chatter(60))
    chat.append({"role": "user", "name": "Zoë", "content": "The code is 4417 \0 \ud83d"})
    fanfold.ask(chat, "The code?", ScriptedModel("4417.", tokenizer=words, price_per_token=1e-5))
    return chat


def everything(store):
    with store.database.reading() as connection:
        return {t.name: set(connection.execute(t.select())) for t in schema.metadata.sorted_tables}


def damage(store, *statements):
    with store.database.writing() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def test_a_store_goes_to_postgresql_and_back_row_for_row(postgres, tmp_path):
    first, url, last = tmp_path / "a.db", postgres.new_location(), tmp_path / "it's b.db"
    with fanfold.open(first) as store:
        fill(store).branch("twig", 30)
        store.conversation("gone").append("secret")
        store.purge(conversation="gone")
        rows = everything(store)
    assert "Copied 2 conversations" in run("copy", url, "--db", first).output
    assert run("backup", last, "--db", url).exit_code == 0
    again = run("copy", url, "--db", first)
    assert again.exit_code == 1 and "already in use" in again.output
    for location in (url, last):
        with fanfold.open(location) as store:
            assert everything(store) == rows
            assert store.conversation("new").append("hello").id == 1
            assert store.verify() == []


def test_a_copy_that_fails_leaves_the_target_empty(postgres, tmp_path):
    with fanfold.open(tmp_path / "a.db") as store:
        fill(store)
        damage(store, "UPDATE window_rows SET tokens = 1 << 40")
    url = postgres.new_location()
    assert run("copy", url, "--db", tmp_path / "a.db").exit_code == 1
    with fanfold.open(url) as store:
        assert not any(everything(store).values())


def test_a_backup_of_a_file_in_use_is_whole(tmp_path):
    live, saved, done = tmp_path / "live.db", tmp_path / "saved" / "a.db", threading.Event()
    fanfold.open(live).close()
    assert "cannot write" in run("backup", saved, "--db", live).output
    saved.parent.mkdir()
    with fanfold.open(live) as store:
        chat = fill(store)

        def write():
            while not done.is_set():
                chat.append("and so on")

        (writer := threading.Thread(target=write)).start()
        acknowledged = chat.append("before the backup").id
        outcomes = [run("backup", path, "--db", live) for path in (saved, saved, live)]
        done.set()
        writer.join()
    assert [outcome.exit_code for outcome in outcomes] == [0, 1, 1]
    assert [(f, stat.S_IMODE(f.stat().st_mode)) for f in saved.parent.iterdir()] == [(saved, 0o600)]
    with fanfold.open(saved) as store:
        assert store.conversation("c").message(acknowledged).text == "before the backup"
        assert store.verify() == []


def test_a_damaged_window_and_index_are_found_and_rebuilt(store, location):
    chat = fill(store)
    twig = chat.branch("twig")
    twig.append("The other code is 9001")
    before = chat.prompt("The code?"), twig.search("code")
    damage(
        store,
        "DELETE FROM window_rows WHERE kind = 'summary'",
        "UPDATE window_rows SET tokens = 1, pinned = true",
        "DELETE FROM postings WHERE term = 'code'",
        "UPDATE vocabulary SET frequency = 7",
    )
    found = run("verify", "--db", location)
    assert found.exit_code == 1 and "--repair" in found.output
    assert "c: the window's row" in found.output and "twig: the search index" in found.output
    repaired = run("verify", "--repair", "--db", location)
    assert (repaired.exit_code, repaired.output.count("rebuilt")) == (0, 4)
    assert (chat.prompt("The code?"), twig.search("code")) == before
    assert store.repair() == []


def test_a_window_that_overfilled_while_it_was_damaged_is_folded(store):
    chat = fill(store)
    damage(store, "DELETE FROM window_rows WHERE kind = 'message'")
    store.conversation("c", tokenizer=words).extend(chatter(10, seed=1))
    assert store.repair() == ["c: rebuilt the window"]
    assert_sound(chat.prompt())


def test_a_damaged_index_of_the_file_is_rebuilt(tmp_path):
    with fanfold.open(path := tmp_path / "a.db") as store:
        fill(store)
    with closing(sqlite3.connect(path, isolation_level=None)) as raw:
        raw.execute("PRAGMA writable_schema = ON")
        raw.execute(
            "UPDATE sqlite_master SET sql = replace(sql, ', last_message)', ', first_message)')"
            " WHERE name = 'summaries_by_last_message'"
        )
    assert "missing from index" in run("verify", "--db", path).output
    assert run("verify", "--repair", "--db", path).exit_code == 0


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("DELETE FROM messages WHERE id = 3", "message 3 is missing"),
        ("UPDATE contents SET body = 'x' WHERE body = CAST('4417.' AS BLOB)", "no longer matches"),
    ],
)
def test_damage_to_the_log_is_not_passed_off_as_repaired(tmp_path, statement, problem):
    with fanfold.open(path := tmp_path / "a.db") as store:
        fill(store)
        damage(store, statement)
    outcome = run("verify", "--repair", "--db", path)
    assert outcome.exit_code == 1 and problem in outcome.output and "backup" in outcome.output
