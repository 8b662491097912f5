"""A real server on a loopback socket, and visitors to it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice

import httpx2

from fanfold import Message
from fanfold.limits import RoomLimits
from fanfold.models import Completion, Request, ScriptedModel, Usage
from fanfold.proxy import mount
from fanfold.room.bot import Attention, Voice
from fanfold.room.host import Host
from fanfold.room.judges import Chances, Judge, Verdict
from fanfold.web.app import create_app
from fanfold.web.guard import Access
from fanfold.web.server import listen, server_for, url_of
from support.servers import until
from support.talk import words

PATIENCE = 20


def race(*acts):
    """Do them all at once, and give their results in order."""
    start = threading.Barrier(len(acts))
    with ThreadPoolExecutor(len(acts)) as pool:
        return list(pool.map(lambda act: (start.wait(), act())[1], acts))


def outcomes(responses):
    """How many succeeded, and how many were refused by each rule."""
    names = ["ok" if r.is_success else r.json()["error"]["rule"] for r in responses]
    return {name: names.count(name) for name in names}


class HeldModel(ScriptedModel):
    """Says its first word, and the rest once `go` is set. It starts set."""

    def __init__(self, replies=lambda request: "Quite so.", **options):
        super().__init__(replies, tokenizer=words, **options)
        self.go = threading.Event()
        self.go.set()

    def stream(self, request):
        events = super().stream(request)
        yield from islice(events, 1)
        assert self.go.wait(PATIENCE)
        yield from events


class HeldJudge(Judge):
    """Reads its odds from a message such as "0.9 0.6 ...", once `go` is set. It starts set."""

    name = "held"

    def __init__(self, cost=0.0):
        answer = Completion(Message("assistant", "{}"), "stop", Usage(cost=cost))
        self.model = ScriptedModel(lambda request: answer, price_per_token=cost)
        self.scenes = []
        self.go = threading.Event()
        self.go.set()

    def judge(self, scene, ask):
        self.scenes.append(scene)
        ask(self.model, Request([], max_tokens=2), 0)
        if scene.rate_only:
            return Verdict(None, 1)
        assert self.go.wait(PATIENCE)
        return Verdict(Chances(*map(float, scene.last.text.split()[:2])), 3)


class Guest(httpx2.Client):
    def say(self, text, name="Ann", **fields):
        return self.post("messages", content=json.dumps({"name": name, "text": text, **fields}))

    def tell(self, *texts):
        """Say each, and give their ids."""
        return [self.say(text).raise_for_status().json()["id"] for text in texts]

    def messages(self):
        return self.get("messages").json()["messages"]

    def message(self, id_):
        return self.get(f"messages?ids={id_}").json()["messages"][0]

    def window(self):
        return self.get("window").json()

    def replies(self):
        """The model's replies, once it owes none."""
        until(lambda: not self.window()["owed"])
        return [message for message in self.messages() if message["role"] == "assistant"]

    @contextmanager
    def events(self, after=None):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self.stream("GET", "events", headers=headers) as response:
            yield _events(response.iter_lines())


def _events(lines):
    event = {}
    for line in lines:
        name, _, value = line.partition(": ")
        event[name] = json.loads(value) if name in ("data", "id") else value
        if not line:
            yield event
            event = {}


class Site(ExitStack):
    def __init__(
        self,
        store,
        model=None,
        judge=None,
        *,
        cap=5.0,
        rooms=(),
        token=None,
        port=0,
        proxy=None,
        **limits,
    ):
        super().__init__()
        self.voice = Voice("bot", model, daily_cap=cap)
        listener = self.enter_context(listen("127.0.0.1", port))
        self.url, self.port = url_of(listener), listener.getsockname()[1]
        attention = Attention(judge, self.voice, RoomLimits(**limits))
        host = self.enter_context(Host(store, attention, rooms))
        access = Access.of(host.database, "127.0.0.1", (), token)
        self.token = access.token
        app = create_app(host, access, mounts=[mount(proxy)] if proxy else [])
        server = server_for(app, trusted_proxy="127.0.0.1")
        server.config.timeout_graceful_shutdown = 0.01
        server.config.log_level = "critical"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, server, "should_exit", True)

    def operator(self, name):
        """A script that has the token, at one conversation's routes."""
        headers = {"Authorization": f"Bearer {self.token}"}
        url = f"{self.url}/api/conversations/{name}/"
        options = {"timeout": PATIENCE, "trust_env": False, "verify": False}
        return self.enter_context(Guest(base_url=url, headers=headers, **options))

    def guest(self, address=None, room="lobby"):
        """A new visitor, who already has a cookie. The address is only a header."""
        guest = Guest(
            base_url=f"{self.url}/api/rooms/{room}/",
            headers={"X-Forwarded-For": address} if address else {},
            timeout=PATIENCE,
            trust_env=False,
            verify=False,
        )
        self.enter_context(guest).get("window")
        return guest
