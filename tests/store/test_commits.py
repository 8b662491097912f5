import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta

import pytest

import fanfold
from fanfold.conversation.conversation import parse
from fanfold.memory import summaries
from fanfold.store import spending
from fanfold.store.records import Covered, Measure
from support.talk import assert_sound, calls, chatter, result, user, words

WRITER = """
import sys, fanfold
chat = fanfold.open(sys.argv[1]).conversation("c")
for number in range(int(sys.argv[2])):
    print(chat.append(f"message {number} " + "padding " * 30).id, flush=True)
"""


def writer(location, count):
    command = [sys.executable, "-c", WRITER, location, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def raw_commit(chat):
    """A commit that goes around the window layer, so that only the store's rules stand guard."""
    return chat.database.commit(chat.id, "test")


@pytest.mark.parametrize(
    ("rule", "tokens", "pinned"),
    [("budget", 501, False), ("pin_share", 251, True), ("measured", None, False)],
)
def test_a_broken_rule_refuses_the_whole_commit(store, rule, tokens, pinned):
    chat = store.conversation("c", budget=500)
    before = chat.status()
    with pytest.raises(fanfold.Refused) as refusal, raw_commit(chat) as commit:
        commit.append(replace(parse("unique words"), id=1))
        commit.pin(1, pinned)
        if tokens:
            commit.measure(("message", 1), Measure(tokens, None, "test"))
    assert refusal.value.rule == rule
    assert (chat.status(), chat.messages(), chat.search("unique")) == (before, [], [])


def test_a_rule_keeps_a_result_with_its_call(store):
    chat = store.conversation("c")
    chat.extend([user("go"), calls("a"), result("a")])
    with chat.log() as log:
        summary = summaries.extract(chat.window(log), [chat.message(2)], [], 50)
    with pytest.raises(fanfold.Refused) as refusal, raw_commit(chat) as commit:
        commit.fold(summary, Covered((2,), ()))
        commit.measure(("summary", 1), Measure(20, None, "test"))
    assert refusal.value.rule == "tool_pairs"


def test_racing_processes_never_show_a_window_over_budget(store, location):
    chat = store.conversation("c", budget=400)
    writers = [writer(location, 25) for _ in range(3)]
    while any(process.poll() is None for process in writers):
        assert_sound(chat.prompt())
    ids = [int(line) for process in writers for line in process.communicate()[0].split()]
    assert sorted(ids) == list(range(1, 76))
    changes = list(chat.changes())
    assert [change.seq for change in changes] == list(range(1, 77))
    assert all(change.tokens_after <= 400 for change in changes)
    assert all(change.appended for change in changes if change.folded)


def test_a_kill_loses_nothing_acknowledged(store, location):
    chat = store.conversation("c", budget=400)
    with writer(location, 10_000) as process:
        acknowledged = [int(process.stdout.readline()) for _ in range(20)]
        process.send_signal(signal.SIGKILL)
    assert set(acknowledged) <= {message.id for message in chat.messages()}
    assert chat.append("after the crash").id == len(chat.messages())


def test_a_subscriber_is_woken_by_another_connection(store, location):
    chat = store.conversation("c")
    with fanfold.open(location) as other:
        later = threading.Timer(0.1, other.conversation("c").append, ["hello"])
        later.start()
        change = next(chat.changes(after=chat.status().commit, wait=30))
        later.join()
    assert (change.action, list(change.appended)) == ("append", [1])
    assert change.tokens_after - change.tokens_before == change.entered[0].tokens


def test_a_change_is_the_net_effect_of_its_commit(store):
    chat = store.conversation("c", budget=400, tokenizer=words)
    chat.extend(chatter(200))
    (change,) = chat.changes(after=1)
    entered = [row.item for row in change.entered if row.kind == "message"]
    assert change.appended == range(1, 201)
    assert entered == [s.sources[0] for s in chat.prompt().segments if s.kind == "message"]
    assert change.left == ()


def test_conversations_racing_for_the_cap_cannot_pass_it(store):
    def reserve(chat):
        try:
            with raw_commit(chat) as commit:
                return spending.reserve(
                    commit.connection, commit.conversation, commit.now, "reply", 0.3, cap=1.0
                )
        except fanfold.Refused as refusal:
            return refusal.rule

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(reserve, [store.conversation(f"c{n}") for n in range(8)]))
    assert outcomes.count("daily_cap") == 5
    assert store.spent_today() == pytest.approx(0.9)


def test_a_reservation_that_is_never_settled_expires(store):
    chat, noon = store.conversation("c"), datetime.fromisoformat("2030-01-01T12:00Z")

    def reserve(at):
        with raw_commit(chat) as commit:
            spending.reserve(commit.connection, commit.conversation, at, "reply", 1.0, cap=1.0)

    reserve(noon)
    with pytest.raises(fanfold.Refused, match=r"\$2.0000"):
        reserve(noon + timedelta(minutes=1))
    reserve(noon + spending.RESERVATION_LIFE)


def test_a_writer_with_much_to_write_lets_another_go_between_its_commits(tmp_path):
    """Each has a store of its own on one file, as two processes would."""
    with fanfold.open(tmp_path / "a.db") as one, fanfold.open(tmp_path / "a.db") as other:
        busy, waiting, done = (
            one.conversation("busy"),
            other.conversation("waiting"),
            threading.Event(),
        )

        def hog():
            while not done.is_set():
                with busy.edit("append"):
                    time.sleep(0.15)

        with ThreadPoolExecutor(1) as pool:
            hogging = pool.submit(hog)
            try:
                for _ in range(5):
                    time.sleep(0.05)
                    before = busy.status().commit
                    waiting.append("Hello.")
                    assert busy.status().commit - before <= 3
            finally:
                done.set()
            hogging.result()
