"""Subscriptions. Each commit stores its net change, and readers follow the sequence numbers.

A wake-up carries no data, so a reader that misses one, or sleeps for a day, misses nothing.
"""

import json
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from fanfold.store import schema, signals
from fanfold.store.contents import compact_json
from fanfold.store.records import Change, WindowRow
from fanfold.store.sql import CONVERSATION, from_microseconds, to_microseconds
from fanfold.store.statements import KEYS, by_keys, execute

Wait = Callable[[float], None]
"""Returns when something may have been committed, or after so many seconds."""

_CHANNEL = "fanfold"
_POLL_SECONDS = 0.02
_commits = schema.commits
_INSERT = _commits.insert()
_AFTER = (
    sa.select(_commits)
    .where(_commits.c.conversation == CONVERSATION, _commits.c.seq > sa.bindparam("after"))
    .order_by(_commits.c.seq)
    .limit(sa.bindparam("most"))
)
_HEADS = sa.select(schema.conversations.c.id, schema.conversations.c.seq).where(
    schema.conversations.c.id.in_(KEYS)
)


def publish(connection: sa.Connection, conversation: int, change: Change) -> None:
    # Positional, because there is one of these for every turn ever taken.
    body = [
        (change.appended.start, change.appended.stop),
        change.entered,
        change.left,
        change.folded,
        change.unfolded,
        (change.tokens_before, change.tokens_after, change.budget),
    ]
    row: dict[str, Any] = {"conversation": conversation, "seq": change.seq, "action": change.action}
    execute(connection, _INSERT, **row, at=to_microseconds(change.at), change=compact_json(body))
    sizes = {"messages": len(change.appended), "folds": len(change.folded)}
    signals.note(connection, "commit", **row, **sizes)
    wake_watchers(connection)


def wake_watchers(connection: sa.Connection) -> None:
    """Once this transaction commits. On SQLite any write does."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"NOTIFY {_CHANNEL}")


def heads(connection: sa.Connection, conversations: Collection[int]) -> dict[int, int]:
    return {row.id: row.seq for row in by_keys(connection, _HEADS, conversations)}


def read(connection: sa.Connection, conversation: int, after: int, most: int) -> list[Change]:
    found = []
    parameters = {"conversation_id": conversation, "after": after, "most": most}
    for row in connection.execute(_AFTER, parameters):
        appended, entered, left, folded, unfolded, sizes = json.loads(row.change)
        found.append(
            Change(
                row.seq,
                from_microseconds(row.at),
                row.action,
                range(*appended),
                tuple(map(WindowRow._make, entered)),
                tuple(map(tuple, left)),
                tuple(folded),
                tuple(unfolded),
                *sizes,
            )
        )
    return found


@contextmanager
def watch(connection: sa.Connection) -> Iterator[Wait]:
    """Notice commits by any process, from now on."""
    driver: Any = connection.connection.driver_connection
    connection.detach()  # A watcher may live for days, and must not drain the pool.
    try:
        yield _poll(driver) if connection.dialect.name == "sqlite" else _listen(driver)
    finally:
        connection.invalidate()  # Closes it with no rollback, which a lost one would fail.


def _poll(driver: Any) -> Wait:
    def version() -> int:
        return int(driver.execute("PRAGMA data_version").fetchone()[0])

    seen = version()

    def wait(seconds: float) -> None:
        nonlocal seen
        deadline = time.monotonic() + seconds
        while (current := version()) == seen and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        seen = current

    return wait


def _listen(driver: Any) -> Wait:
    driver.execute(f"LISTEN {_CHANNEL}")

    def wait(seconds: float) -> None:
        list(driver.notifies(timeout=seconds, stop_after=1))

    return wait
