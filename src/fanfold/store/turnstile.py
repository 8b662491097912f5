"""Turns at SQLite's one write lock, among threads and processes.

SQLite's waiters only look at the lock now and then, so a writer with many commits to make would
take it straight back each time. A writer holds the turnstile while it waits for the lock, which
makes the last holder wait behind it. This only orders writers: one that cannot have it goes on.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_PATIENCE = 0.5
"""Seconds. A waiter looks at a free lock within a tenth of one, unless it has been suspended."""


class Turnstile:
    """It is a lock on the write-ahead log, which is there whenever another writer could be."""

    def __init__(self, database: str) -> None:
        # Never on the store or its -shm file: closing either would drop SQLite's own locks on it.
        self._path = f"{Path(database).resolve()}-wal"

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as stack:
            if sys.platform != "win32":
                with suppress(OSError):
                    stack.callback(os.close, descriptor := os.open(self._path, os.O_RDONLY))
                    _lock(descriptor)
            yield


def _lock(descriptor: int) -> None:
    """By hand, since `filelock` takes a fifth of a millisecond, and every commit comes this way."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.001)
    return None
