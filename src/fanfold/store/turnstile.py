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


def lock_folder(database: str) -> Path:
    return Path(f"{Path(database).resolve()}-locks")


class Turnstile:
    def __init__(self, database: str) -> None:
        self._path = lock_folder(database) / "writers"

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as stack:
            if sys.platform != "win32":
                with suppress(OSError):
                    stack.callback(os.close, descriptor := self._open())
                    _lock(descriptor)
            yield

    def _open(self) -> int:
        with suppress(FileNotFoundError):
            return os.open(self._path, os.O_RDONLY)
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        return os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)


def _lock(descriptor: int) -> None:
    """By hand, since `filelock` takes a fifth of a millisecond, and every commit comes this way."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.001)
    return None
