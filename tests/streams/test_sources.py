import gzip
import json
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import closing
from itertools import count

import pytest

import fanfold
from fanfold.conversation.conversation import Conversation
from fanfold.store import events
from fanfold.store.commit import Commit
from fanfold.streams import run, sources
from support.ledgers import Desk, ledger
from support.servers import until

TEXT, TOTALS = ledger(400)
LINES = TEXT.splitlines(keepends=True)
LOST = "may have been read and lost"


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(sources, "_BATCH", 2000)
    monkeypatch.setattr(sources, "_FETCH", 8000)
    monkeypatch.setattr(run, "_GATHERED", 1)


@pytest.mark.parametrize(
    ("encoding", "ending"),
    [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n"), ("cp1252", "\r")],
)
def test_a_file_that_grows_is_read_once_however_it_was_saved(desk, small_batches, encoding, ending):
    text = f"{TEXT}SET café 1\nSET cafè 2".replace("\n", ending)
    named = ["--encoding", encoding] * (encoding == "cp1252")
    desk.run(text[: text.index(ending, 9000)].encode(encoding), *named)
    for _ in range(2):
        result = desk.run(text.encode(encoding))
        assert (result["state"], result["lines"]) == (TOTALS | {"café": 1, "cafè": 2}, 402)


def test_only_line_ends_end_a_line_and_a_huge_one_is_whole(desk, small_batches):
    text = f"SET a 1 x\u2028y\x0c\x00z\nADD a 2 {'memo ' * 9000}\nADD a 4\n"
    assert desk.run(text)["state"] == {"a": 7}


def test_a_line_that_was_read_half_written_is_mended(desk):
    assert desk.run(f"{TEXT}SET z 1")["state"]["z"] == 1
    assert "line 402: AD" in desk.fails(f"{TEXT}SET z 120\nAD")
    assert desk.run(f"{TEXT}SET z 120\nADD z 3\n")["state"] == TOTALS | {"z": 123}


def test_a_changed_file_is_refused_unless_it_is_called_further_input(desk):
    desk.run("SET a 1\nADD a 2")
    for other in ("SET a 1\nADD a 3\nADD a 4\n", "ADD a 5"):
        assert "has changed" in desk.fails(other)
    for _ in range(2):
        assert desk.run(None, "--append")["state"] == {"a": 8}


def test_bad_input_is_named(desk, tmp_path):
    assert "cannot read" in desk.fails()
    assert "compressed" in desk.fails(gzip.compress(b"SET a 1\n"))
    assert "not a text encoding" in desk.fails(TEXT, "--encoding", "klingon")
    assert "no model" in Desk(tmp_path, str(tmp_path / "new.db")).fails(script=None)


def test_an_empty_file_gives_an_empty_state(desk):
    assert desk.run("")["state"] == {}


@pytest.mark.parametrize("rotation", ["rename", "copy and truncate"])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_followed_log_is_finished_after_it_rotates(tmp_path, monkeypatch, rotation, restarted):
    monkeypatch.setattr(sources, "_PAUSE", 0)
    log, aside = tmp_path / "app.log", tmp_path / "app.log.1"
    log.write_text("one\ntw")
    source = sources.File(log, print, follow=True)
    (first,) = source.fetch()
    log.write_text("one\ntwo\n")
    log.rename(aside) if rotation == "rename" else aside.write_text(log.read_text())
    log.write_text("three\n")
    if restarted:
        source.close()
        source = sources.File(log, print, follow=True)
        source.resume(first.cursor)
    texts = [first.text, *(delivery.text for _ in range(5) for delivery in source.fetch())]
    source.close()
    assert texts == ["one\n", "two\n", "three\n"]


def spooled(folder):
    """A command that prints the next batch and destroys it."""
    (folder / "spool").mkdir()
    for n in range(2):
        (folder / "spool" / str(n)).write_text("".join(LINES[n * 200 :][:200]))
    return f'set -- {folder}/spool/*; [ -e "$1" ] || exit 0; cat "$1"; rm "$1"'


def killed(desk, step, *options, **choices):
    """Whether a run lasted until that step. Steps lie just before and just after each commit."""

    def doomed():
        steps, finish, edit = count(), Commit.finish, Conversation.edit

        def reach():
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        def editing(*arguments):
            reach()
            return edit(*arguments)

        Commit.finish, Conversation.edit = lambda commit: (finish(commit), reach()), editing
        desk.run(None, *options, **choices)

    process = multiprocessing.get_context("fork").Process(target=doomed)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def desks(tmp_path):
    for step in count():
        (folder := tmp_path / str(step)).mkdir()
        yield step, Desk(folder)


def test_a_kill_at_each_step_loses_and_doubles_nothing(tmp_path, small_batches):
    for step, desk in desks(tmp_path):
        desk.file.write_text("".join(LINES[:300]))
        if not killed(desk, step):
            break
        result = desk.run(TEXT)
        assert (result["state"], result["lines"]) == (TOTALS, 400)
    assert step > 8


def test_a_kill_loses_a_batch_delivered_once_only_where_that_is_said(tmp_path):
    counting = (
        "def apply(state, line):\n    state['n'] = state.get('n', 0) + 1\n"
        "def selftest():\n    apply(state := {}, 'x')\n    assert state\n"
    )
    outcomes = set()
    for step, desk in desks(tmp_path):
        choices = {"source": spooled(desk.file.parent), "script": counting}
        if not killed(desk, step, "--command", "--kind=none", **choices):
            break
        counted = desk.run(None, "--command", "--kind=none", **choices)["state"]["n"]
        outcomes.add((counted, LOST in desk.said))
    assert outcomes == {(400, False), (400, True), (200, True)}


def test_what_a_failing_command_printed_is_kept(desk):
    assert "exit status 3" in desk.fails(None, "--command", source="echo SET a 1; exit 3")
    assert desk.run(None, "--command", source="true")["state"] == {"a": 1}
    assert LOST not in desk.said


def test_a_command_that_repeats_itself_is_stopped(desk):
    assert "same batch twice" in desk.fails(TEXT, "--command", source=f"cat {desk.file}")


def started(desk, *options, **choices):
    command = [sys.executable, "-m", "fanfold", *desk.arguments(*options, **choices)]
    return subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True)


def test_standard_input_is_applied_as_it_comes_and_a_kill_is_owned_up_to(desk):
    with fanfold.open(desk.db) as store, started(desk, source="-") as process:
        chat = store.conversation("s")
        process.stdin.write("SET a 1\nADD a 2\nAD")
        process.stdin.flush()
        until(lambda: chat.state() == {"a": 3})
        process.kill()
    output, said = started(desk, source="-").communicate("ADD a 4")
    assert json.loads(output)["state"] == {"a": 7}
    assert LOST in said


def test_following_ends_at_an_interrupt_with_the_result(desk):
    desk.file.write_text("SET a 1\nADD a 2")
    with fanfold.open(desk.db) as store, started(desk, "--follow") as process:
        chat = store.conversation("s")
        until(lambda: chat.state() == {"a": 1})
        with desk.file.open("a") as file:
            file.write("0\n")
        until(lambda: chat.state() == {"a": 21})
        process.send_signal(signal.SIGINT)
        assert json.loads(process.communicate()[0])["state"] == {"a": 21}


def test_a_script_is_remembered_though_the_first_run_applied_nothing(desk):
    text, _ = ledger(20)
    desk.fails(f"{text}MUL r1 2\n")
    assert "MUL" in desk.fails(script=None)


def test_a_question_that_fails_leaves_the_others_answered(desk):
    outcome = desk.invoke("SET rent 7\n", "--ask", "How much was it?", "--ask", "rent")
    assert outcome.exit_code == 1 and "no model to answer" in outcome.stderr
    assert [answer["text"] for answer in json.loads(outcome.stdout)["answers"]] == ["7"]


@pytest.mark.parametrize("packed", [False, True])
def test_every_log_rotated_while_stopped_is_read_in_order(tmp_path, monkeypatch, packed):
    monkeypatch.setattr(sources, "_PAUSE", 0)
    (log := tmp_path / "app.log").write_text("one\n")
    with closing(sources.File(log, print)) as source:
        (first,) = source.fetch()
    for number, text in ((11, b"older\n"), (10, b"one\ntwo\n"), (9, b"three\n"), (1, b"four\n")):
        is_packed = packed and number > 1
        path = tmp_path / f"app.log.{number}{'.gz' * is_packed}"
        path.write_bytes(gzip.compress(text) if is_packed else text)
        os.utime(path, (1000, 1000))
    (tmp_path / "app-errors.log").write_text("another log\n")
    log.write_text("five\n")
    with closing(sources.File(log, print, follow=True)) as source:
        source.resume(first.cursor)
        texts = [chunk.text for _ in range(12) for chunk in source.fetch()]
    assert texts == ["two\n", "three\n", "four\n", "five\n"]


def test_an_appended_file_counts_whole_though_it_begins_like_the_last(desk, tmp_path):
    desk.run("SET a 0\n")
    (first := tmp_path / "1.log").write_text("ADD a 1\n")
    (second := tmp_path / "2.log").write_text("ADD a 1\nADD a 2\n")
    for source, total in ((first, 1), (second, 4), (second, 4)):
        assert desk.run(None, "--append", source=source)["state"] == {"a": total}
    assert "renamed" in desk.fails(None, "--append", source=second.rename(tmp_path / "3.log"))


def test_a_character_cut_at_the_end_of_a_growing_file_is_read_once_whole(desk):
    whole = "SET café 1\nADD café 2\n".encode()
    assert desk.run(whole[:-4])["state"] == {"café": 1}
    assert "line 2 of" in desk.said
    assert desk.run(whole)["state"] == {"café": 3}


@pytest.mark.parametrize("kind", ["file", "command", "pipe"])
def test_undecodable_bytes_are_named_and_a_rerun_counts_each_line_once(
    desk, small_batches, monkeypatch, kind
):
    desk.file.write_bytes(f"{TEXT}SET café 1\n{TEXT}".encode("cp1252"))
    options, source = [], None
    if kind == "command":
        options, source = (
            ["--command"],
            f"[ ! -e {desk.file} ] || (cat {desk.file}; rm {desk.file})",
        )
    elif kind == "pipe":
        monkeypatch.setattr(sources, "File", lambda *given, **_: sources.Pipe(*given))
    for _ in range(2):
        said = desk.fails(None, *options, source=source)
        assert "line 401 of" in said and "--encoding" in said
    result = desk.run(None, *options, "--encoding", "cp1252", source=source)
    assert (result["state"], result["lines"]) == (TOTALS | {"café": 1}, 801)


def test_a_blank_line_in_a_quoted_cell_reaches_a_script_that_takes_lines(desk):
    script = (
        "def apply(state, line):\n    state.setdefault('lines', []).append(line)\n"
        "def selftest():\n    apply(state := {}, 'a,1,x')\n    assert state\n"
    )
    result = desk.run('ann,1,"first\n\n# second"\n\nbob,2,x\n', script=script)
    assert result["state"]["lines"] == ['ann,1,"first', "", '# second"', "bob,2,x"]


@pytest.mark.parametrize("kind", ["a chat", "an agent"])
def test_another_kind_of_conversation_is_not_taken_over(desk, kind):
    with fanfold.open(desk.db) as store:
        chat = store.conversation("s", budget=900)
        chat.append("Fix the login.")
        chat.set_state("Next: the tests.")
        if kind == "an agent":
            with chat.edit("goal") as edit:
                events.add(edit.commit, "goal", "Fix the login.")
        assert f"is {kind}, not a stream" in desk.fails("SET a 1\n", "--budget", 5000)
        assert (chat.state(), chat.status().budget) == ("Next: the tests.", 900)


def test_a_script_that_uses_no_line_is_pointed_out(desk):
    script = "def update(state, row):\n    if row['kind'] == 'Paid':\n        state['n'] = 1\n"
    assert desk.run("kind,amount\npaid,1\npaid,2\n", script=script)["state"] == {}
    assert "no line changed the state" in desk.said
