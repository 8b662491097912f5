"""The mixed traffic of cluster.py, and a record of all that its clients were told."""

import asyncio
import json
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

import httpx2

from support.talk import chatter

ROOMS = [f"room{number}" for number in range(50)]
CHATS = 50
TOKEN = "benchmark"
MIX = {"post": 35, "mention": 15, "proxy turn": 25, "open a room": 15, "pin": 5, "budget": 5}
TAG = re.compile(r"\bno(\d+)\b")
_VISITORS = 100
_LINES = [message["content"] for message in chatter(500)]


def client(**headers: str) -> httpx2.AsyncClient:
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
    return httpx2.AsyncClient(
        headers=headers, timeout=60, limits=limits, trust_env=False, verify=False
    )


@dataclass
class Page:
    """What one follower of a room has seen."""

    commits: list[int] = field(default_factory=list)
    streamed: set[str] = field(default_factory=set)


class Traffic:
    def __init__(self, urls: list[str]) -> None:
        self.phase = ""
        self.seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        """By phase and act, from when it was due until it was answered."""
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self.acknowledged: list[tuple[str, int | None, str]] = []
        self.mentions: dict[str, tuple[str, float, int]] = {}
        """By tag: the phase, when it was due, and the visitor."""
        self.pages = {room: Page() for room in ROOMS}
        self._urls = urls
        self._chance = random.Random(0)
        self._tags = count(1)
        self._idle: list[list[dict[str, str]]] = [[] for _ in range(CHATS)]
        self._newest = dict.fromkeys(ROOMS, 1)
        self._operator = client(**{"X-Fanfold-Token": TOKEN})
        # The addresses are only headers, as a reverse proxy would set them.
        self._visitors = [client(**{"X-Forwarded-For": f"192.0.2.{n}"}) for n in range(_VISITORS)]

    async def run(self, phase: str, rate: float, seconds: float, acts: asyncio.TaskGroup) -> None:
        """Acts fall due at random, whether or not the earlier ones have been answered."""
        self.phase, start = phase, time.monotonic()
        dues = sorted(self._chance.uniform(0, seconds) for _ in range(round(rate * seconds)))
        for due in dues:
            await asyncio.sleep(start + due - time.monotonic())
            (act,) = self._chance.choices(list(MIX), list(MIX.values()))
            acts.create_task(self._timed(phase, act, start + due))
        await asyncio.sleep(start + seconds - time.monotonic())

    async def _timed(self, phase: str, act: str, due: float) -> None:
        try:
            if act == "proxy turn":
                status, answered = await self._converse()
            else:
                status, answered = await self._visit(phase, act, due), time.monotonic()
        except httpx2.TransportError:
            status = 503
        outcome = {200: "done", 409: "refused", 429: "refused", 404: "refused"}.get(status)
        self.outcomes[phase][outcome or "failed"] += 1
        if outcome:
            self.seconds[phase, act].append(answered - due)

    async def _send(
        self, by: httpx2.AsyncClient, method: str, path: str, body: object = None
    ) -> httpx2.Response:
        """To any server that takes the connection, as a load balancer would."""
        for url in self._chance.sample(self._urls, len(self._urls)):
            with suppress(httpx2.ConnectError):
                return await by.send(by.build_request(method, url + path, json=body), stream=True)
        raise httpx2.ConnectError("no server is up")

    def _words(self) -> tuple[str, str]:
        tag = str(next(self._tags))
        return tag, f"no{tag} {' '.join(self._chance.sample(_LINES, 2))}"

    async def _visit(self, phase: str, act: str, due: float) -> int:
        room, who = self._chance.choice(ROOMS), self._chance.randrange(_VISITORS)
        if act in ("mention", "pin") and self._chance.random() < 0.2:
            who = 0  # One visitor asks for more than the rules allow, at every server.
            room = ROOMS[0] if act == "pin" else room

        async def ask(method: str, path: str, body: object = None) -> httpx2.Response:
            path = f"/api/rooms/{room}/{path}"
            response = await self._send(self._visitors[who], method, path, body)
            await response.aread()
            return response

        if act == "open a room":
            return max([(await ask("GET", path)).status_code for path in ("messages", "window")])
        if act == "pin":
            message = self._chance.randint(1, self._newest[room])
            return (await ask("PUT", f"pins/{message}")).status_code
        if act == "budget":
            tokens = self._chance.randrange(500, 1500)
            return (await ask("PUT", "budget", {"tokens": tokens})).status_code
        tag, text = self._words()
        if act == "mention":
            text, self.mentions[tag] = f"@bot {text}", (phase, due, who)
        response = await ask("POST", "messages", {"name": f"Guest {who}", "text": text})
        if message := response.json().get("id"):
            self._newest[room] = message
            self.acknowledged.append((room, message, text))
        return response.status_code

    async def _converse(self) -> tuple[int, float]:
        """Timed to its first word. After a failure the client says the same again, next time."""
        while not self._idle:
            await asyncio.sleep(0.05)
        history, reply, first = self._idle.pop(0), "", 0.0
        try:
            if not history or history[-1]["role"] == "assistant":
                history.append({"role": "user", "content": self._words()[1]})
            body = {"model": "test", "stream": True, "messages": history}
            response = await self._send(self._operator, "POST", "/v1/chat/completions", body)
            finished = False
            async for line in response.aiter_lines():
                finished |= line == "data: [DONE]"
                if line.startswith("data: {"):
                    for choice in json.loads(line[6:]).get("choices", ()):
                        reply += choice["delta"].get("content", "")
                    first = first or (time.monotonic() if reply else 0)
            if not finished:
                return 503, 0
            history.append({"role": "assistant", "content": reply})
            name = response.headers.get("x-fanfold-conversation", "")
            self.acknowledged += ((name, None, said["content"]) for said in history[-2:])
            return 200, first
        finally:
            self._idle.append(history)

    async def follow(self, room: str) -> None:
        """Like the page: whenever its stream ends, resume at any server."""
        page = self.pages[room]
        while True:
            path = f"/api/rooms/{room}/events?after={page.commits[-1] if page.commits else 0}"
            with suppress(httpx2.TransportError):
                async for line in (await self._send(self._operator, "GET", path)).aiter_lines():
                    if line.startswith(('data: {"seq"', 'data: {"bot"')):
                        self._see(page, json.loads(line[6:]))
            await asyncio.sleep(self._chance.uniform(0.5, 1.5))

    def _see(self, page: Page, event: dict) -> None:
        for text in event.get("writing", {}).values():
            page.streamed.update(TAG.findall(text))
        if "seq" in event:
            page.commits.append(event["seq"])
            for reply in (message for message in event["messages"] if message["asked"]):
                if mention := self.mentions.get(TAG.search(reply["text"])[1]):
                    self.seconds[mention[0], "reply"].append(time.monotonic() - mention[1])
