"""Where blocking code and the event loop meet.

Calls to models are coroutines, and run on their caller's loop. The store blocks, so it is used from
worker threads. Synchronous callers share one loop in the background. Work that gives a series of
items is written as a `Producer`, which either kind of caller can read, and stops when they do.
"""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import closing
from functools import cache
from typing import Generic, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

T = TypeVar("T")

Producer = Callable[[Callable[[T], None]], Awaitable[object]]
"""Calls the function that it is given with each item."""
Check = Callable[[], object]
"""Raises if the wait should end. It is for what cannot wake a waiter, such as another process."""

_CHECK_SECONDS = 0.05
_starting = threading.Lock()


async def in_thread(act: Callable[[], T], *, abandon: bool = False) -> T:
    """Cancelling waits for the act to end, unless it may be abandoned."""
    # A limit on threads would make quick requests wait for slow ones.
    alone = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(act, abandon_on_cancel=abandon, limiter=alone)


async def without_fail(act: Callable[[], T]) -> T:
    """In a thread, even if the caller has been cancelled."""
    with anyio.CancelScope(shield=True):
        return await in_thread(act)
    raise AssertionError("nothing cancels this scope")


async def streamed(produce: Producer[T]) -> AsyncGenerator[T, None]:
    """Closing this cancels the work, and returns once that has wound up."""
    items: asyncio.Queue[tuple[T] | None] = asyncio.Queue()
    scope = anyio.CancelScope()

    async def work() -> BaseException | None:
        try:
            with scope:
                await produce(lambda item: items.put_nowait((item,)))
        except (Exception, KeyboardInterrupt) as error:
            return error
        finally:
            items.put_nowait(None)
        return None

    task = asyncio.create_task(work())
    try:
        while item := await items.get():
            yield item[0]
    finally:
        scope.cancel()
        with anyio.CancelScope(shield=True):
            error = await asyncio.shield(task)
    if error:
        raise error


class Background(Generic[T]):
    """Work on the shared loop, whose items a synchronous caller iterates over."""

    def __init__(self, produce: Producer[T], check: Check | None = None) -> None:
        self._items: queue.SimpleQueue[tuple[T] | BaseException | None] = queue.SimpleQueue()
        self._check = check
        self._has_ended = False
        if check:
            check()
        with _starting:
            portal = _portal(os.getpid())
        self._task = portal.start_task_soon(self._work, produce)

    async def _work(self, produce: Producer[T]) -> None:
        try:
            await produce(lambda item: self._items.put((item,)))
        except BaseException as error:
            self._items.put(error)
        else:
            self._items.put(None)

    def __iter__(self) -> Generator[T, None, None]:
        try:
            while isinstance(item := self._next(), tuple):
                yield item[0]
        finally:
            self._task.cancel()
        if item:
            raise item

    def close(self) -> None:
        """Cancel the work, and wait for it to wind up."""
        self._task.cancel()
        while not self._has_ended:
            self._next()

    def _next(self) -> tuple[T] | BaseException | None:
        while not self._has_ended:
            try:
                item = self._items.get(timeout=_CHECK_SECONDS if self._check else None)
            except queue.Empty:
                assert self._check
                self._check()
                continue
            self._has_ended = not isinstance(item, tuple)
            return item
        return None


def run(act: Callable[[], Awaitable[T]], check: Check | None = None) -> T:
    """Wait for a coroutine on the shared loop."""

    async def produce(put: Callable[[T], None]) -> None:
        put(await act())

    with closing(iter(Background(produce, check))) as results:
        (result,) = results
    return result


def cancellable(act: Callable[[], T], check: Check | None) -> T:
    """A blocking act, which is left to itself if `check` raises."""
    return run(lambda: in_thread(act, abandon=True), check) if check else act()


@cache
def _portal(process: int) -> BlockingPortal:
    """One for each process, since its thread does not survive a fork."""
    started: Future[BlockingPortal] = Future()

    async def serve() -> None:
        async with BlockingPortal() as portal:
            started.set_result(portal)
            await portal.sleep_until_stopped()

    threading.Thread(target=anyio.run, args=(serve,), name="fanfold", daemon=True).start()
    return started.result()
