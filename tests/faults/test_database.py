"""Whatever befalls the database, nothing acknowledged is lost, and the error says what to do."""

import json
import os
import random
import select
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

import fanfold
from fanfold.cli import main
from fanfold.models import ScriptedModel
from fanfold.store import database, engines
from support.proxied import Upstream, logs, proxied, reply_to
from support.rooms import HeldModel
from support.servers import unavailable, until
from support.talk import chatter, user, words

KILLING = """
import json, sys
from support import processes
print(json.dumps(processes.kill_writers(sys.argv[1], 8)))
"""

FILLING = """
import itertools, os, pathlib, sys, fanfold
from fanfold.store import backup
os.chdir(sys.argv[1])
pathlib.Path("ballast").write_bytes(bytes(1 << 20))
store = fanfold.open("a.db")
chat, told = store.conversation("c", budget=400), []
try:
    for number in itertools.count():
        told.append(chat.append(f"message {number} " + os.urandom(200).hex()).text)
except fanfold.StoreError as error:
    print(error)
try:
    backup.back_up(store.database, pathlib.Path("b.db"))
except fanfold.StoreError as error:
    print(error)
assert told and [message.text for message in chat] == told and store.verify() == []
os.remove("ballast")
assert chat.append("there is room again").id == len(told) + 1
store.close()
assert os.listdir() == ["a.db"] and fanfold.open("a.db").verify() == []
"""


def python(script, argument, within=()):
    tests = str(Path(__file__).parents[1])
    paths = os.pathsep.join([tests, *sys.path])
    command = [*within, sys.executable, "-c", script, argument]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_kills_at_random_points_lose_nothing(store, location):
    acknowledged = json.loads(python(KILLING, location))
    stored = [[message.id, message.text] for message in store.conversation("c")]
    assert acknowledged and all(message in stored for message in acknowledged)
    assert len({text for _, text in stored}) == len(stored)


def test_a_full_disk_refuses_the_write_and_loses_nothing(tmp_path):
    if not shutil.which("bwrap"):
        unavailable("bubblewrap, which makes the small disk, is not installed")
    disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(2 << 20), "--tmpfs", tmp_path]
    append, backup = python(FILLING, tmp_path, disk).splitlines()
    assert "disk is full: free some space" in append
    assert "no backup was written" in backup and "free some space" in backup


def test_a_lock_that_is_never_released_is_reported_and_blocks_no_reader(
    serve, location, monkeypatch, caplog
):
    monkeypatch.setattr(engines, "BUSY_SECONDS", 0.3)
    ann = serve(location).guest()
    ann.tell("before")
    with fanfold.open(location) as other, other.conversation("lobby").edit("hold"):
        assert ann.say("during").status_code == 503
        assert [message["text"] for message in ann.messages()] == ["before"]
    assert "another writer has held it for 0.3 seconds: stop that one" in caplog.text
    assert ann.tell("after") == [2]


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_file_is_reported_without_a_traceback(path, seed):
    with fanfold.open(path) as store:
        chat = store.conversation("c", budget=400)
        chat.extend(chatter(80))
        fanfold.ask(chat, "Well?", ScriptedModel("Well."))
        said = [message.text for message in chat]
    data, chance = bytearray(path.read_bytes()), random.Random(seed)
    used = [at for at in range(100, len(data)) if data[at]]
    if seed == 0:
        del data[len(data) // 2 :]
    for at in chance.sample(used, seed * 2):
        data[at] ^= 1 << chance.randrange(8)
    path.write_bytes(data)
    for command in ("verify", "list", "export c", "prompt c", "search c garden", "verify --repair"):
        arguments = [*command.split(), "--db", str(path)]
        outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert outcome.exit_code == 0 or "Error: " in outcome.output
    if outcome.exit_code:
        assert "backup" in outcome.output
    else:
        with fanfold.open(path) as store:
            assert [message.text for message in store.conversations()[0]] == said


@contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


def test_a_restart_is_a_pause_for_posts_pages_and_a_reply_under_way(serve, postgres, unsettled):
    location, model = postgres.new_location(), HeldModel(price_per_token=1e-5)
    model.go.clear()
    site = serve(location, model)
    ann = site.guest()
    with ann.events() as seen, ThreadPoolExecutor() as pool:
        ann.tell("@bot before")
        until(lambda: model.requests)
        with stopped(postgres):
            until(lambda: ann.get(f"{site.url}/health").status_code == 503)
            model.go.set()
            during = pool.submit(ann.say, "during")
        assert during.result().is_success
        heard = (m["text"] for e in seen if e.get("id") for m in e["data"].get("messages", ()))
        assert {next(heard) for _ in range(3)} == {"@bot before", "during", "Quite so."}
    until(lambda: ann.get(f"{site.url}/health").json() == {"store": "ready", "model": "ready"})
    with fanfold.open(location) as store:
        assert (len(model.requests), unsettled(store), store.verify()) == (1, 0, [])


def test_after_a_long_outage_the_reply_is_still_given(
    serve, postgres, monkeypatch, caplog, unsettled
):
    monkeypatch.setattr(database, "RESTART_SECONDS", 0)
    location, model = postgres.new_location(), HeldModel(price_per_token=1e-5)
    model.go.clear()
    ann = serve(location, model).guest()
    ann.tell("@bot before")
    until(lambda: model.requests)
    with stopped(postgres):
        assert ann.say("during").status_code == 503
        model.go.set()
        until(lambda: "lobby #1" in caplog.text)
    assert "check that PostgreSQL is running" in caplog.text
    assert len(ann.replies()) == 1 and len(ann.messages()) == 2
    with fanfold.open(location) as store:
        assert unsettled(store) == 0


class Wire:
    """Passes traffic to the test's PostgreSQL, and can be cut just before or after a COMMIT."""

    def __init__(self, port):
        self.cut = None
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=(near,), daemon=True).start()

    def _carry(self, near):
        with near, socket.create_connection(("127.0.0.1", self._target)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            notified = False
            while data := (end := select.select([near, far], [], [])[0][0]).recv(65536):
                if notified and b"COMMIT\0" in data and (cut := self.cut):
                    self.cut = None
                    return far.sendall(data) if cut == "after" else None
                notified = b"NOTIFY" in data if end is far else notified
                (far if end is near else near).sendall(data)
        return None

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_connection_lost_at_the_commit_stores_it_exactly_once(postgres, when, unsettled):
    def cutting(request):
        wire.cut = when
        return "Once."

    wire = Wire(postgres.port)
    location = postgres.new_location().replace(f":{postgres.port}", f":{wire.port}")
    with fanfold.open(location) as store, Upstream(default=cutting) as upstream:
        chat = store.conversation("c", tokenizer=words)
        wire.cut = when
        chat.append("Said once.")
        assert wire.cut is None
        reply = fanfold.ask(
            chat, None, ScriptedModel(cutting, tokenizer=words, price_per_token=1e-5)
        )
        assert wire.cut is None
        with proxied(store, upstream) as client:
            reply_to(client, [user("Asked once.")])
        assert wire.cut is None
        assert logs(store) == [["Said once.", "Once."], ["Asked once.", "Once."]]
        assert (unsettled(store), store.verify()) == (0, [])
        assert store.spent_today() == pytest.approx(reply.usage.cost)
    wire.close()
