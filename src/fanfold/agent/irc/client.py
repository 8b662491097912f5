"""Staying in the channel: one connection at a time, on a thread of its own, and never flooding."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress

from fanfold.agent.irc import lines
from fanfold.agent.irc.session import Denied, Heard, Lost, Session, Unfit
from fanfold.agent.irc.settings import IrcSettings
from fanfold.errors import FanfoldError
from fanfold.retry import retrying

_MOST_REPLY_LINES = 100
_MOST_NOTICE_LINES = 12
_FIRST_TRY_SECONDS = 20
_FAREWELL_SECONDS = 2


class _Closed(Exception):
    pass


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
        self._server = f"{settings.host}:{settings.port}"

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
        """Only the settings' faults end it. Whatever a server sends, it must stay reachable."""
        timing = self.settings.timing

        def worth_it(error: BaseException, tries: int) -> bool:
            is_mistake = isinstance(error, Unfit) and not self._has_joined
            return not (is_mistake or isinstance(error, Denied | _Closed))

        def sleep(seconds: float) -> None:
            runner.run(self._until_closed(asyncio.sleep(seconds)))

        stay = retrying(
            worth_it,
            first_pause=timing.first_retry,
            longest_pause=timing.longest_retry,
            on_retry=self._report_loss,
            sleep=sleep,
        )
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                while True:  # Each round starts again from the shortest pause.
                    stay(lambda: runner.run(self._until_closed(self._connect())))
                    sleep(timing.first_retry)
        except _Closed:
            pass
        except (Denied, Unfit) as error:
            self.failure = f"cannot use IRC on {self._server}: {error}"
            if self._tried.is_set():
                self._report(f"IRC: gave up on {self._server}: {error}")
        finally:
            self._tried.set()

    def _report_loss(self, error: BaseException, pause: float) -> None:
        why = str(error) or "it did not answer"
        self._report(f"IRC: {self._server}: {why}; trying again in about {pause:.3g} s")
        self._tried.set()

    async def _until_closed(self, work: Coroutine[None, None, None]) -> None:
        working, closing = asyncio.create_task(work), asyncio.create_task(self._closing.wait())
        await asyncio.wait([working, closing], return_when=asyncio.FIRST_COMPLETED)
        closing.cancel()
        if not self._closing.is_set():
            return working.result()
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while self._joined_at and (self._replies or self._notices) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
        raise _Closed

    async def _connect(self) -> None:
        """One connection. It returns if that lasted, and raises if it did not."""
        session, timing = Session(self.settings), self.settings.timing
        try:
            await session.open()
            self._joined_at, self._has_joined = time.monotonic(), True
            self._report(f"IRC: in {self.settings.channel} on {self._server} as {session.nick}")
            self._tried.set()
            await self._converse(session)
        except Lost as error:
            # A server that lets us in only to throw us out must not reset the pause.
            if not self._joined_at or time.monotonic() - self._joined_at <= timing.silence:
                raise
            self._report_loss(error, timing.first_retry)
        finally:
            self._joined_at = None
            await session.close()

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
