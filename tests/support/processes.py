"""Real processes, to be killed."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count, islice

import httpx2

import fanfold
from fanfold.models import ScriptedModel
from support.servers import free_port
from support.talk import words


class Server:
    """`fanfold serve` as a user would run it, on a port that it keeps across restarts."""

    def __init__(self, log, *options):
        port = free_port()
        self.url, self.log = f"http://127.0.0.1:{port}", log
        self._command = [sys.executable, "-m", "fanfold", "serve", "--port", port, *options]

    def start(self):
        with self.log.open("a") as log:
            command = list(map(str, self._command))
            self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        return self

    def wait(self):
        """Until it answers, and knows its model."""
        with httpx2.Client(trust_env=False, verify=False, timeout=60) as client:
            while self.process.poll() is None:
                with suppress(httpx2.ConnectError):
                    if client.get(f"{self.url}/health").json()["model"] != "loading":
                        return
                time.sleep(0.05)
        raise AssertionError(self.log.read_text())

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill


def kill_writers(location, kills, at_once=2, longest_life=0.08):
    """Kill writers at random moments. Gives each (id, text) that one was told had been stored.

    They are forked, which makes each cheap, so the caller must have no other thread.
    """
    chance, acknowledged = random.Random(kills), []
    store = fanfold.open(location)
    for _ in islice(_write(store, "parent"), 20):  # Compiles the statements, once for all forks.
        pass
    store.database.engine.dispose()  # Each fork connects, and recovers the file, by itself.

    def fork(name):
        heard, told = os.pipe()
        if not (pid := os.fork()):
            try:
                for message in _write(store, name):
                    os.write(told, f"{message.id} {message.text}\n".encode())
            finally:
                os._exit(1)
        os.close(told)
        return pid, os.fdopen(heard)

    writers = [fork(f"w{number}") for number in range(at_once)]
    for number in range(at_once, kills + at_once):
        pid, pipe = writers.pop(0)
        # Most die well under way, and the rest at any point from connecting onward.
        lines = [pipe.readline()] if chance.random() < 0.8 else []
        time.sleep(chance.uniform(0, longest_life))
        os.kill(pid, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(pid, 0)[1]), "a writer failed by itself"
        with pipe:
            said = (line.rstrip("\n").split(" ", 1) for line in [*lines, *pipe])
            acknowledged += ((int(id_), text) for id_, text in said)
        if number < kills:
            writers.append(fork(f"w{number}"))
    store.close()
    return acknowledged


def _write(store, name):
    """Appends, paid turns, pins and changes of budget, with the folds that they bring."""
    chance, replies = random.Random(name), (f"{name} reply {number}" for number in count())
    model = ScriptedModel(replies, tokenizer=words, price_per_token=1e-9)
    chat = store.conversation("c", tokenizer=words)
    for number in count():
        text = f"{name} message {number}" + " and so on" * chance.randrange(12)
        if chance.random() < 0.3:
            message = fanfold.ask(chat, text, model).message
        else:
            message = chat.append(text)
        yield message
        if chance.random() < 0.2:
            with suppress(fanfold.Refused):
                chat.set_budget(chance.randrange(300, 900))
                (chat.pin if chance.random() < 0.3 else chat.unpin)(message.id)
