"""Staying in the channel: one connection at a time, on a thread of its own, and never flooding."""

import asyncio
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from fanfold.agent.irc import lines
from fanfold.agent.irc.session import Denied, Heard, Lost, Session, Unfit
from fanfold.agent.irc.settings import IrcSettings
from fanfold.errors import FanfoldError

_MOST_REPLY_LINES = 100
_MOST_NOTICE_LINES = 12
_FIRST_TRY_SECONDS = 20
_FAREWELL_SECONDS = 2


class Client:
    """`hear` and `report` are called on the client's thread."""

    def __init__(
        self, settings: IrcSettings, hear: Callable[[Heard], None], report: Callable[[str], None]
    ) -> None:
        self.settings, self._hear, self._report = settings, hear, report
        self.failure: str | None = None
        """Why it has given up, if it has."""
        # Replies go first. After a long absence only the latest of each are worth sending.
        self._replies: deque[tuple[str, str, str]] = deque(maxlen=_MOST_REPLY_LINES)
        self._notices: deque[tuple[str, str, str]] = deque(maxlen=_MOST_NOTICE_LINES)
        self._loop = asyncio.new_event_loop()
        self._queued, self._closing = asyncio.Event(), asyncio.Event()
        self._tried = threading.Event()
        self._thread = threading.Thread(target=self._run, name="irc", daemon=True)
        self._joined_at: float | None = None
        self._has_joined = False

    def start(self) -> None:
        """Make the first attempt. Wrong settings raise; a server that is away is waited for."""
        self._thread.start()
        self._tried.wait(_FIRST_TRY_SECONDS)
        self._tried.set()
        if self.failure:
            raise FanfoldError(self.failure)

    def say(self, text: str) -> None:
        self._queue(self._replies, "PRIVMSG", self.settings.channel, text)

    def notice(self, text: str, to: str | None = None) -> None:
        """By the rules of IRC no bot answers a notice."""
        self._queue(self._notices, "NOTICE", to or self.settings.channel, text)

    def close(self) -> None:
        self._signal(self._closing)
        self._thread.join()

    def _queue(self, queue: deque[tuple[str, str, str]], kind: str, to: str, text: str) -> None:
        queue.extend([(kind, to, line) for line in lines.split(text, to)])
        self._signal(self._queued)

    def _signal(self, event: asyncio.Event) -> None:
        with suppress(RuntimeError):  # It has given up, and its loop is closed.
            self._loop.call_soon_threadsafe(event.set)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._until_closed())
        finally:
            self._tried.set()

    async def _until_closed(self) -> None:
        staying = asyncio.create_task(self._stay())
        staying.add_done_callback(lambda _: self._closing.set())
        await self._closing.wait()
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while self._joined_at and (self._replies or self._notices) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        staying.cancel()
        with suppress(asyncio.CancelledError):
            await staying

    async def _stay(self) -> None:
        timing, server = self.settings.timing, f"{self.settings.host}:{self.settings.port}"
        delay = timing.first_retry
        while True:
            session = Session(self.settings)
            try:
                await session.open()
                self._joined_at, self._has_joined = time.monotonic(), True
                self._report(f"IRC: in {self.settings.channel} on {server} as {session.nick}")
                self._tried.set()
                await self._converse(session)
            except Exception as error:  # Whatever a server sends, the agent must stay reachable.
                why = str(error) or "it did not answer"
                if isinstance(error, Denied) or (isinstance(error, Unfit) and not self._has_joined):
                    self.failure = f"cannot use IRC on {server}: {why}"
                    if self._tried.is_set():
                        self._report(f"IRC: gave up on {server}: {why}")
                    return
            finally:
                joined_at, self._joined_at = self._joined_at, None
                await session.close()
            # A server that lets us in only to throw us out must not reset the delay.
            if joined_at and time.monotonic() - joined_at > timing.silence:
                delay = timing.first_retry
            self._report(f"IRC: {server}: {why}; trying again in about {delay:g} s")
            self._tried.set()
            await asyncio.sleep(delay * random.uniform(1, 1.25))
            delay = min(delay * 2, timing.longest_retry)

    async def _converse(self, session: Session) -> None:
        async def listen() -> None:
            async for heard in session.listen():
                await asyncio.to_thread(self._hear, heard)

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(listen())
                tasks.create_task(self._speak(session))
        except ExceptionGroup as group:
            raise Lost(str(group.exceptions[0])) from None

    async def _speak(self, session: Session) -> None:
        timing, paid_until = self.settings.timing, 0.0
        while True:
            self._queued.clear()
            if not (self._replies or self._notices):
                await self._queued.wait()
                continue
            allowance = (timing.burst - 1) * timing.between_lines
            await asyncio.sleep(paid_until - allowance - time.monotonic())
            paid_until = max(paid_until, time.monotonic()) + timing.between_lines
            await session.send(*(self._replies or self._notices).popleft())
