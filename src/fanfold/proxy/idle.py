"""Work for the time when no client is waiting. A request ends it at once."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

Job = Callable[[], Awaitable[None]]

QUIET_SECONDS = 0.3
"""A script, or a subagent's parent, sends its next request sooner than this."""

_log = logging.getLogger("fanfold.proxy")


class Idle:
    def __init__(self) -> None:
        self.job: Job | None = None
        """Only the latest counts, since a server may cache just one prompt. It may be rerun."""
        self._requests = 0
        self._running: tuple[asyncio.Task[None], anyio.CancelScope] | None = None

    @asynccontextmanager
    async def busy(self) -> AsyncIterator[None]:
        self._requests += 1
        try:
            if self._running:
                task, scope = self._running
                scope.cancel()
                await asyncio.wait([task])  # It may be in the middle of a commit.
            yield
        finally:
            self._requests -= 1
            if self.job and not self._requests:
                scope = anyio.CancelScope()
                self._running = asyncio.create_task(self._run(self.job, scope)), scope

    async def _run(self, job: Job, scope: anyio.CancelScope) -> None:
        with scope:
            await anyio.sleep(QUIET_SECONDS)
            try:
                await job()
            except Exception:
                _log.exception("folding ahead failed")
            if self.job is job:
                self.job = None
        if self._running and self._running[1] is scope:
            self._running = None
