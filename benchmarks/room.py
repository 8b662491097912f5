"""How a room bears a crowd, and a long history. It runs `fanfold serve` with no model.

python benchmarks/room.py
"""

import asyncio
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2

import fanfold

STREAMS, RATE, SECONDS = 500, 20, 20
LONG, OPENINGS = 100_000, 60
WORDS = "garden river window engine planet pencil market winter basket candle forest bridge".split()  # noqa: SIM905


def talk(number: int) -> str:
    return f"the {' '.join(random.Random(number).choices(WORDS, k=10))} seemed quiet"


@contextmanager
def served(db: str, *options: str) -> Iterator[str]:
    command = [sys.executable, "-m", "fanfold", "serve", "--db", db, "--model", "none"]
    with subprocess.Popen([*command, "--port", "0", *options], stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().split()[-1].decode()
        finally:
            server.terminate()


class Follower(asyncio.Protocol):
    """Notes when each message arrives. A full client would cost more than the server does."""

    def __init__(self) -> None:
        self.heard: list[tuple[int, float]] = []
        self.ready = asyncio.Event()
        self._unfinished = b""

    def data_received(self, data: bytes) -> None:
        now = time.perf_counter()
        events, _, self._unfinished = (self._unfinished + data).rpartition(b"\n\n")
        self.heard += ((int(number), now) for number in re.findall(rb'"text":"No\. (\d+)', events))
        self.ready.set()


async def crowd(url: str) -> None:
    address, followers = urlsplit(url), []
    for _ in range(STREAMS):
        transport, follower = await asyncio.get_running_loop().create_connection(
            Follower, address.hostname, address.port
        )
        transport.write(b"GET /api/rooms/lobby/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await follower.ready.wait()
        followers.append(follower)

    # Delay runs from when a message was due, so a server that falls behind cannot hide it.
    start, total = time.perf_counter() + 0.5, RATE * SECONDS
    due = [start + number / RATE for number in range(total)]
    async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:

        async def post(number: int) -> None:
            await asyncio.sleep(due[number] - time.perf_counter())
            said = {"name": f"Guest {number % 7}", "text": f"No. {number} {talk(number)}"}
            (await client.post("/api/rooms/lobby/messages", json=said)).raise_for_status()

        await asyncio.gather(*map(post, range(total)))
        await asyncio.sleep(2)
        folds = (await client.get("/api/rooms/lobby/window")).json()["counts"]["folds"]

    delays = [(at - due[number]) * 1000 for f in followers for number, at in f.heard]
    distinct = sum(len(dict(follower.heard)) for follower in followers)
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"{STREAMS} streams, {RATE} messages a second for {SECONDS} s, {folds} folds: "
        f"{len(delays):,} deliveries, {STREAMS * total - distinct} missed, "
        f"{len(delays) - distinct} repeated; p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms, "
        f"slowest {max(delays):.0f} ms"
    )


def opening(client: httpx2.Client, room: str) -> float:
    """What a page does: read the latest messages, then follow until the window arrives."""
    start = time.perf_counter()
    after = client.get(f"/api/rooms/{room}/messages").json()["commit"]
    with client.stream("GET", f"/api/rooms/{room}/events?after={after}") as events:
        next(line for line in events.iter_lines() if line == "event: window")
    return (time.perf_counter() - start) * 1000


def history(db: str) -> None:
    sizes = {"empty": 0, "young": 100, "grown": LONG // 10, "long": LONG}
    with fanfold.open(db) as store:
        for room, size in sizes.items():
            said = ({"role": "user", "name": "Ann", "content": talk(n)} for n in range(size))
            store.conversation(room, budget=500).extend(said)
    with (
        served(db, *(f"--publish={room}" for room in sizes)) as url,
        httpx2.Client(base_url=url, trust_env=False) as client,
    ):
        rounds = [[opening(client, room) for room in sizes] for _ in range(OPENINGS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for size, median in zip(sizes.values(), medians, strict=True):
        print(f"a room of {size:,} messages opens in {median:.1f} ms, {median / medians[1]:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # Everyone here shares one address.
        with served(f"{folder}/crowd.db", "--post-rate", str(RATE * 2)) as url:
            asyncio.run(crowd(url))
        history(f"{folder}/history.db")
