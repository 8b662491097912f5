"""While the person reads, the window folds and a free local server reads the new prompt."""

import threading
import time
from contextlib import contextmanager

import httpx2
import pytest

from fanfold import concurrency
from fanfold.conversation import timeline
from fanfold.library import ask
from fanfold.models import load
from fanfold.proxy import Proxy, idle
from fanfold.turns import ahead
from fanfold.web.timeline import chart, turn
from support.fake_servers import FakeOllama, events
from support.proxied import Upstream, listening
from support.sdks import CLIENTS
from support.talk import calls

PAGE = " ".join(f"word{n}" for n in range(100))
ENOUGH_TURNS = 14
"""To fill a budget of 4,000."""


class Local(Upstream):
    def __init__(self, **options):
        super().__init__(**options)
        self.routes["GET /props"] = {"default_generation_settings": {"n_ctx": self.window}}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(idle, "QUIET_SECONDS", 0)


def is_ahead(body):
    return 1 in (body.get("max_tokens"), body.get("options", {}).get("num_predict"))


@contextmanager
def person(store, server, speaks="openai", spec="llamacpp:test", *, streams=True, **loading):
    """Gives a way to take a turn, and then to read until the proxy has done or the server works."""

    def say(text):
        said = sdk.say(text)
        deadline = time.monotonic() + 10
        while proxy.idle.job and not is_ahead(server.requests[-1]):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return said

    with (
        load(spec, base_url=server.url, **loading) as model,
        listening(proxy := Proxy(store, model, budget=4000)) as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
    ):
        sdk = CLIENTS[speaks](client, streams=streams)
        yield say


def talk(say, server):
    """Until something is sent ahead. Says whether that happened."""
    return any(say(f"{n} {PAGE}") and is_ahead(server.requests[-1]) for n in range(ENOUGH_TURNS))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("speaks", CLIENTS)
def test_the_next_prompt_begins_as_the_one_sent_ahead(sqlite, speaks, streams):
    server = Local(default=PAGE, window=8192)
    with server, person(sqlite, server, speaks, streams=streams) as say:
        assert talk(say, server)
        sent = len(server.requests)
        say("And now?")
    before, early, after = server.requests[sent - 2 : sent + 1]
    assert len(early["messages"]) < len(before["messages"])
    assert early["tools"] == after["tools"]
    assert early["messages"][:-1] == after["messages"][:-1]
    (chat,) = sqlite.conversations()
    assert len(chat.messages(abandoned=True)) == 2 * sent
    with chat.log() as log:
        points = chart(log, None)["points"]
        assert [point["ahead"] for point in points] == [False] * (sent - 1) + [True]
        assert [turn(log, point["reply"])["ahead"] for point in points[-2:]] == [False, True]


def test_a_request_hangs_up_on_it_at_once(sqlite):
    hung_up = threading.Event()

    def for_ever():
        try:
            while True:
                yield b": reading\n\n"
                time.sleep(0.01)
        finally:
            hung_up.set()

    server = Local(default=lambda body: events(for_ever()) if is_ahead(body) else PAGE, window=8192)
    with server, person(sqlite, server) as say:
        assert talk(say, server)
        assert say("And now?").text == PAGE
        assert hung_up.wait(10)


@pytest.mark.parametrize(
    ("kind", "spec", "reply", "loading"),
    [
        (Local, "llamacpp:test", calls("a", text=PAGE), {}),
        (Local, "llamacpp:test", PAGE, {"price": (0.1, 0.1)}),
        (Local, "llamacpp:test", PAGE, {"fold_ahead": False}),
        (Upstream, "openai:test", PAGE, {}),
        (FakeOllama, "ollama:test:cloud", PAGE, {}),
    ],
    ids=["a call", "priced", "turned off", "unknown server", "cloud"],
)
def test_nothing_is_sent_ahead(sqlite, kind, spec, reply, loading):
    with (
        kind(default=reply, window=8192) as server,
        person(sqlite, server, spec=spec, **loading) as say,
    ):
        assert not talk(say, server)
    (chat,) = sqlite.conversations()
    assert chat.status().folds
    with chat.log() as log:
        assert not timeline.folded_ahead(log)


def test_a_chat_of_our_own_folds_ahead_once(sqlite):
    chat = sqlite.conversation("c", budget=4000)

    def read(reply):
        concurrency.run(lambda: ahead.fold_and_send(chat, model, reply))

    with (
        FakeOllama(default=PAGE, window=8192) as server,
        load("ollama:test", base_url=server.root) as model,
    ):
        while not any(map(is_ahead, server.requests)):
            read(reply := ask(chat, PAGE, model))
        folds = chat.status().folds
        read(reply)
        server.default = "Fine."
        ask(chat, "And now?", model)
    early, after = server.requests[-2:]
    assert early["messages"][:-1] == after["messages"][:-1]
    assert chat.status().folds == folds
    with chat.log() as log:
        assert timeline.folded_ahead(log) == [reply.id]
