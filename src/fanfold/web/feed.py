"""Live events. However many follow a conversation, each change is read and encoded once.

A `commit` event's id is its number in the store, so a follower who returns, to any process, misses
and repeats nothing. `window` and `status` have no id: each replaces the last.
"""

import asyncio
import json
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from sse_starlette import ServerSentEvent

from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, StoreError
from fanfold.message import Json
from fanfold.room import Room
from fanfold.store import Database, changes
from fanfold.web import views

_COMMITS_AT_ONCE = 100
_COMMITS_REMEMBERED = 256
# A write to a socket costs the same for one event or for ten, so a crowd is served in batches.
_PAUSE, _PAUSE_PER_FOLLOWER = 0.01, 0.00018
_STATUS_SECONDS = 0.5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Followed:
    """A conversation that a page shows."""

    chat: Conversation
    room: Room | None = None

    @property
    def bot(self) -> str:
        return self.room.voice.name if self.room else "assistant"

    def window(self, *, with_text: bool = True) -> Json:
        found = views.window(self.chat, self.room, with_text=with_text)
        # While a reply streams, others may speak. Its prompt is then no longer the window.
        if with_text and self.room and (sent := self.room.sent) and sent[2] == self.chat.purges:
            segments = [views.segment(segment, with_text=True) for segment in sent[1].segments]
            found["sent"] = {"answering": sent[0], "segments": segments}
        return found

    def head(self) -> int:
        with self.chat.log() as log:
            return log.head

    def commits(self, after: int) -> list[tuple[int, bytes]]:
        with self.chat.log() as log:
            found = views.updates(log, self.bot, after, _COMMITS_AT_ONCE)
        return [(event["seq"], _encoded("commit", event, event["seq"])) for event in found]

    def status(self) -> Json:
        """What no commit records. It is in memory, so this never waits."""
        if not (room := self.room):
            return {}
        voice, limits = room.voice, room.limits
        return {
            "bot": voice.name,
            "model": voice.model and views.model_name(voice.model.name),
            "state": voice.state,
            "downloaded": voice.downloaded,
            "budget_range": room.budget_range,
            "message_size": limits.message_size,
            "thresholds": {"addressed": limits.addressed, "welcome": limits.welcome},
            "sending": (sent := room.sent) and sent[0],
            "writing": room.overheard | room.writing,
        }


class Feed:
    def __init__(self, source: Followed) -> None:
        self.followers = 0
        self.stale = asyncio.Event()
        self.stored = 1
        """The latest commit that the store is known to have."""
        self.purged = False
        self._source = source
        self._head = 0
        self._recent: deque[tuple[int, bytes]] = deque(maxlen=_COMMITS_REMEMBERED)
        self._latest: dict[str, bytes] = {}
        self._published = asyncio.Event()

    async def pump(self) -> None:
        while True:
            self.stale.clear()
            started = time.monotonic()
            try:
                await self._refresh()
            except Exception as error:  # Whatever it was, followers must resume once it has passed.
                bug = not isinstance(error, FanfoldError)
                _log.error("cannot read the store for its followers: %s", error, exc_info=bug)
                await asyncio.sleep(1)
            pause = _PAUSE + _PAUSE_PER_FOLLOWER * self.followers
            await asyncio.sleep(pause - (time.monotonic() - started))
            with suppress(TimeoutError):
                async with asyncio.timeout(_STATUS_SECONDS):
                    await self.stale.wait()

    async def _refresh(self) -> None:
        if self.purged:
            self._published.set()
            return
        behind = self._head < self.stored
        head, commits, latest = (
            await asyncio.to_thread(self._read) if behind else (self._head, [], {})
        )
        latest["status"] = _encoded("status", self._source.status())
        if head != self._head or latest.items() - self._latest.items():
            self._head = head
            if any(b'"action":"purge"' in event for _, event in commits):
                self._recent.clear()
            self._recent += commits
            self._latest |= latest
            published, self._published = self._published, asyncio.Event()
            published.set()
        if len(commits) == _COMMITS_AT_ONCE:
            self.stale.set()

    def _read(self) -> tuple[int, list[tuple[int, bytes]], dict[str, bytes]]:
        source = self._source
        if (head := source.head()) == self._head:
            return head, [], {}
        commits = source.commits(self._head) if self._head else []
        window = _encoded("window", source.window(with_text=False))
        return commits[-1][0] if commits else head, commits, {"window": window}

    async def follow(self, after: int) -> AsyncIterator[bytes]:
        shown: dict[str, bytes] = {}
        while not self.purged:
            published = self._published
            if after < self._head and not (self._recent and self._recent[0][0] <= after + 1):
                missed = await asyncio.to_thread(self._source.commits, after)
                yield b"".join(event for _, event in missed)
                after = missed[-1][0]
                continue
            count = max(0, self._head - after)  # Commits are numbered without gaps.
            events = [self._recent[index][1] for index in range(-count, 0)]
            events += (event for name, event in self._latest.items() if shown.get(name) != event)
            after, shown = after + count, dict(self._latest)
            if events:
                yield b"".join(events)
            await published.wait()
        yield _encoded("commit", {"action": "purge"})  # The whole conversation is gone.


class Feeds:
    """A feed for each conversation, for as long as anyone follows it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._open: dict[tuple[int, bool], tuple[Feed, asyncio.Task[None]]] = {}

    def nudge(self, conversation: int | None) -> None:
        """Any thread may call this. With None, one query finds the feeds that have new commits."""
        feeds, heads = self._open.copy(), {}
        if feeds and conversation is None:
            with self._database.reading() as connection:
                heads = changes.heads(connection, {followed for followed, _ in feeds})
        for (followed, _), (feed, pump) in feeds.items():
            feed.purged |= conversation is None and followed not in heads
            if followed == conversation or feed.purged or heads.get(followed, 0) > feed.stored:
                if followed in heads:
                    feed.stored = heads[followed]
                with suppress(RuntimeError):  # The server has stopped.
                    pump.get_loop().call_soon_threadsafe(feed.stale.set)

    async def follow(self, source: Followed, after: int, *, resumed: bool) -> AsyncIterator[bytes]:
        key = (source.chat.id, source.room is None)
        if key not in self._open:
            feed = Feed(source)
            self._open[key] = feed, asyncio.create_task(feed.pump())
        feed, pump = self._open[key]
        feed.followers += 1
        try:
            if not resumed:  # A place to come back to, even if nothing is said meanwhile.
                yield _encoded("start", {}, after)
            async for events in feed.follow(after):
                yield events
        except StoreError as error:  # The follower will come back, to this process or another.
            _log.error("cannot bring a follower up to date: %s", error)
        finally:
            feed.followers -= 1
            if not feed.followers:
                del self._open[key]
                pump.cancel()


def _encoded(name: str, data: Json, seq: int | None = None) -> bytes:
    text = json.dumps(data, separators=(",", ":"))
    return ServerSentEvent(
        text, event=name, id=None if seq is None else str(seq), sep="\n"
    ).encode()
