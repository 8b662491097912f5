"""Blocking work as a stream of items, for a caller that may be on an event loop.

fanfold has one implementation, which blocks. Async callers run it on a thread of its own: a pool
would make quick calls wait for slow models.
"""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class Worker(Generic[T]):
    """Runs `work`, which calls `put` with each item and `check` often. Items end with None."""

    def __init__(self, work: Callable[["Worker[T]"], object], *, on_loop: bool) -> None:
        self.loop = asyncio.get_running_loop() if on_loop else None
        self._items: queue.SimpleQueue[T | BaseException | None] = queue.SimpleQueue()
        self._arrived = asyncio.Event()
        self._stopping = threading.Event()
        self._on_stop: Callable[[], object] = lambda: None
        self._has_ended = False
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._run, work), name="fanfold", daemon=True).start()

    def _run(self, work: Callable[["Worker[T]"], object]) -> None:
        try:
            work(self)
            self.put(None)
        except BaseException as error:
            self.put(error)

    def put(self, item: T | BaseException | None) -> None:
        self._items.put(item)
        if self.loop:
            with suppress(RuntimeError):  # The loop has closed.
                self.loop.call_soon_threadsafe(self._arrived.set)

    def check(self) -> None:
        """Being stopped is like Ctrl-C, after which a turn logs what had come of its reply."""
        if self._stopping.is_set():
            raise KeyboardInterrupt

    def on_stop(self, interrupt: Callable[[], object]) -> None:
        """For work that waits somewhere that `check` cannot reach."""
        self._on_stop = interrupt
        if self._stopping.is_set():
            interrupt()

    def get(self) -> T | None:
        if isinstance(item := self._take(), BaseException):
            raise item
        return item

    async def get_async(self) -> T | None:
        await self._ready()
        return self.get()

    def abandon(self) -> None:
        self._stopping.set()
        self._on_stop()

    def stop(self) -> None:
        """Returns once the work has ended, so that the caller's next step finds the log settled."""
        self.abandon()
        while not self._has_ended:
            self._take()

    async def stop_async(self) -> None:
        self.abandon()
        while not self._has_ended:
            await self._ready()
            self._take()

    def _take(self) -> T | BaseException | None:
        item = None if self._has_ended else self._items.get()
        self._has_ended = item is None or isinstance(item, BaseException)
        return item

    async def _ready(self) -> None:
        while self._items.empty() and not self._has_ended:
            self._arrived.clear()
            await self._arrived.wait()
