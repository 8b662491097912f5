"""Which process does each task. One whose holder has stopped beating passes to any other.

Silence is timed by each watcher's own monotonic clock, so no two machines need agree on the time.
"""

import secrets
import time
from collections.abc import Mapping

from fanfold.store import changes, tasks
from fanfold.store.database import Database
from fanfold.store.tasks import Task

LEASE_SECONDS = 9.0
SHARING_SECONDS = 0.1
"""How often the pages of other processes get more of a reply."""


class Leases:
    """For one thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._name = secrets.token_hex(8)
        self._last_beats: dict[tuple[tasks.Id, int], float] = {}
        self._renewed = 0.0

    def observe(self, due: list[Task]) -> None:
        """Note when each beat was first seen. With no tasks, forget them all."""
        now, beats = time.monotonic(), ((task.id, task.beat) for task in due)
        self._last_beats = {beat: self._last_beats.get(beat, now) for beat in beats}

    def is_live(self, task: Task) -> bool:
        return task.holder is not None and self._silence(task) < LEASE_SECONDS

    def take(self, task: Task) -> bool:
        if self.is_live(task):
            return False
        with self._database.writing() as connection:
            return tasks.take(connection, task, self._name)

    def renew(self, running: Mapping[Task, str | None]) -> None:
        """Beat in good time, and sooner for a reply that has grown."""
        wanted = sorted(
            task
            for task, written in running.items()
            if task.holder == self._name
            and (self._silence(task) > LEASE_SECONDS / 3 or (written and written != task.written))
        )
        if wanted and time.monotonic() - self._renewed >= SHARING_SECONDS:
            with self._database.writing() as connection:
                for task in wanted:
                    tasks.beat(connection, task, self._name, running[task])
                changes.wake_watchers(connection)
            self._renewed = time.monotonic()

    def release(self, held: list[Task]) -> None:
        """So that the next process need not wait for these to lapse."""
        for task in held:
            with self._database.writing() as connection:
                tasks.release(connection, task, self._name)

    def _silence(self, task: Task) -> float:
        return time.monotonic() - self._last_beats[task.id, task.beat]
