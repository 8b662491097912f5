"""Three servers on PostgreSQL under mixed traffic, while they are killed and it is crashed.

    python benchmarks/cluster.py [--seconds 600]

It starts its own PostgreSQL and a scripted, priced model, all on loopback. Each load runs first
undisturbed and then with faults. At the end, what the clients were told is held against the store.
"""

import argparse
import asyncio
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count, cycle
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import httpx2
import sqlalchemy as sa

import fanfold
from fanfold.limits import RoomLimits
from fanfold.store import schema
from support.fake_servers import FakeOpenRouter
from support.processes import Server
from support.servers import Postgres, postgres_server
from traffic import MIX, ROOMS, TAG, TOKEN, Traffic, client

USUAL = 100 / 60  # Acts a second: one a minute for each conversation.
FAULTS = ("kill", "kill", "crash", "kill", "kill", "crash", "kill")
WORDS, WORD_SECONDS = 25, 0.04


class Model(FakeOpenRouter):
    """Names the message that it answers, and takes a second over it."""

    def __init__(self) -> None:
        super().__init__(pricing={"prompt": "0.0000001", "completion": "0.0000004"})
        self.default, self._serials = self._reply, count()

    def _reply(self, body: dict) -> str:
        """No two are alike, so that one that is lost or stored twice will show."""
        tag = TAG.findall(body["messages"][-1]["content"])[-1]
        return f"no{tag} take{next(self._serials)}" + " indeed" * (WORDS - 2)

    def stream(self, message: dict, size: int) -> Iterator[object]:
        self.calls.clear()
        self.requests.clear()
        for number, piece in enumerate(super().stream(message, size)):
            time.sleep(WORD_SECONDS * (number > 2))
            yield piece


async def disturb(servers: Iterator[Server], postgres: Postgres, seconds: float) -> None:
    async def inflict(fault: str) -> None:
        if fault == "kill":
            (server := next(servers)).kill()
            server.start()
        else:  # No checkpoint and no goodbye, so it comes back by recovery.
            await asyncio.to_thread(postgres.stop)
            await asyncio.sleep(2)
            await asyncio.to_thread(postgres.start)

    for fault in FAULTS:
        await asyncio.sleep(pause := seconds / len(FAULTS) / 2)
        await asyncio.gather(inflict(fault), asyncio.sleep(pause))


async def supervise(servers: list[Server], traffic: Traffic, most: dict[str, float]) -> None:
    """Start again any that could not start for want of the database, and note their memory."""
    async with client(Authorization=f"Bearer {TOKEN}") as operator:
        for server in cycle(servers):
            if server.process.poll() is not None:
                server.start()
            with suppress(httpx2.TransportError):
                text = (await operator.get(f"{server.url}/metrics")).text
                resident = re.search(r"^process_resident_memory_bytes (\S+)", text, re.M)
                if resident:  # An overloaded server may answer with an error.
                    most[traffic.phase] = max(most[traffic.phase], float(resident[1]) / 1e6)
            await asyncio.sleep(1)


async def drive(
    servers: list[Server], postgres: Postgres, store: fanfold.Store, seconds: float
) -> Traffic:
    for server in servers:
        server.wait()
    traffic, memory = Traffic([server.url for server in servers]), defaultdict(float)
    watching = [asyncio.create_task(traffic.follow(room)) for room in ROOMS]
    watching.append(asyncio.create_task(supervise(servers, traffic, memory)))
    victims = cycle(servers)
    await asyncio.sleep(2)
    async with asyncio.TaskGroup() as acts:
        for load, rate in (("usual", USUAL), ("tenfold", USUAL * 10)):
            await traffic.run(load, rate, seconds / 4, acts)
            acts.create_task(disturb(victims, postgres, seconds / 4))
            await traffic.run(f"{load}, faults", rate, seconds / 4, acts)
    deadline = time.monotonic() + 40
    while rows(store, sa.select(schema.tasks)) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    await asyncio.sleep(3)  # For the followers.
    for task in watching:
        assert task.cancel(), task.exception()
    tabulate(traffic, memory, seconds / 4)
    return traffic


def tabulate(traffic: Traffic, memory: dict[str, float], seconds: float) -> None:
    def spread(phase: str, *acts: str) -> str:
        times = sorted(taken for act in acts for taken in traffic.seconds[phase, act]) or [0]
        return " / ".join(f"{times[int(len(times) * cut)] * 1000:,.0f}" for cut in (0.5, 0.99))

    phases, outcomes = list(traffic.outcomes), traffic.outcomes
    table = {
        "": phases,
        "Answered a second": [
            f"{(outcomes[p].total() - outcomes[p]['failed']) / seconds:.1f}" for p in phases
        ],
        **{name: [outcomes[p][name] for p in phases] for name in ("done", "refused", "failed")},
        "All acts, p50 / p99 ms": [spread(p, *MIX) for p in phases],
        **{act: [spread(p, act) for p in phases] for act in (*MIX, "reply")},
        "Largest server, MB": [f"{memory[p]:.0f}" for p in phases],
    }
    for title, cells in table.items():
        print("|", " | ".join(map(str, (title, *cells))), "|", flush=True)


def rows(store: fanfold.Store, query: sa.Executable) -> list[sa.Row]:
    with store.database.reading() as connection:
        return list(connection.execute(query))


def audit(store: fanfold.Store, traffic: Traffic) -> None:
    names, chats = store.database.names(), {c.name: c for c in store.conversations()}
    logs = {name: {m.id: m for m in chat} for name, chat in chats.items()}
    texts = {name: Counter(m.text for m in log.values()) for name, log in logs.items()}
    anywhere = sum(texts.values(), Counter())  # A slow proxy turn's status line names no log.
    lost = sum(
        not texts.get(name, anywhere)[text]
        or (id_ is not None and getattr(logs[name].get(id_), "text", None) != text)
        for name, id_, text in traffic.acknowledged
    )
    print(f"\n{len(traffic.acknowledged):,} messages acknowledged, {lost} lost")
    print(f"{anywhere.total():,} stored, {anywhere.total() - len(anywhere)} of them twice")
    print(f"{sum(map(bool, logs.values()))} conversations hold messages")

    notices = rows(store, sa.select(schema.notices))
    refused = {(names[n.conversation], n.message) for n in notices if n.refusal}
    print("notices:", dict(Counter(notice.cause for notice in notices)))
    replies, granted, streamed = Counter(), defaultdict(list), Counter()
    for room in ROOMS:
        said = logs[room].values()
        answered = Counter(TAG.search(m.text)[1] for m in said if m.role == "assistant")
        for mention in (m for m in said if "@bot" in m.text and (room, m.id) not in refused):
            phase, _, visitor = traffic.mentions[tag := TAG.search(mention.text)[1]]
            replies[answered[tag]] += 1
            streamed[phase, tag in traffic.pages[room].streamed] += 1
            granted[visitor].append(mention.at.timestamp())
    print("mentions that were granted, by their number of replies:", dict(replies))
    print("replies by phase, and whether the room's page saw them stream:", dict(streamed))

    limits = RoomLimits()
    overdrawn = sum(
        last - first + 1 > limits.mentions + (times[last] - times[first]) / limits.mention_seconds
        for times in map(sorted, granted.values())
        for last in range(len(times))
        for first in range(last)
    )
    pins = Counter((p.conversation, p.cookie) for p in rows(store, sa.select(schema.pinners)))
    changes = {name: list(chat.changes()) for name, chat in chats.items()}
    every = [change for listed in changes.values() for change in listed]
    print(
        f"{len(every):,} commits with {sum(len(c.folded) for c in every):,} folds: "
        f"{sum(c.tokens_after > c.budget for c in every)} over budget, {overdrawn} tanks "
        f"overdrawn, {sum(held > limits.pins for held in pins.values())} visitors over their pins"
    )
    astray = sum(traffic.pages[r].commits != [c.seq for c in changes[r]] for r in ROOMS)
    print(f"{astray} of {len(ROOMS)} pages missed or repeated a commit")

    reserved = rows(store, sa.select(schema.reservations))
    settled = {(row.day, row.number) for row in rows(store, sa.select(schema.settlements))}
    left = [names[r.conversation] in ROOMS for r in reserved if (r.day, r.number) not in settled]
    print(
        f"{len(reserved):,} reservations; left to expire: {sum(left)} in rooms, "
        f"{len(left) - sum(left)} in the proxy"
    )
    print("verify found", store.verify() or "nothing", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the servers' logs")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        logs = arguments.logs or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(postgres_server(durable=True))
        store = stack.enter_context(fanfold.open(postgres.url))
        options = [
            *("--db", postgres.url, "--budget", 1000, "--log-format", "json", "--token", TOKEN),
            *("--model", "openrouter:test", "--base-url", stack.enter_context(Model()).url),
            *("--trust-proxy", "127.0.0.1", *(f"--room={room}" for room in ROOMS)),
        ]
        servers = [stack.enter_context(Server(logs / f"{n}.log", *options)) for n in range(3)]
        audit(store, asyncio.run(drive(servers, postgres, store, arguments.seconds)))


if __name__ == "__main__":
    main()
