"""A lock on a conversation that lasts exactly as long as its holder, with no lease to run out.

The operating system holds it for SQLite, and a database session for PostgreSQL.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import filelock
import sqlalchemy as sa

from fanfold.errors import StoreError
from fanfold.store.database import Database

Purpose = Literal["agent", "import"]

# These keep ours apart from other programs' advisory locks.
_NAMESPACES = {"agent": 0x66616E66, "import": 0x66616E69}
# A machine that loses power closes nothing. With these its session ends in about half a minute.
_KEEPALIVES = {"idle": 10, "interval": 5, "count": 4}
_HELD = sa.text(
    "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2"
    " AND classid = :namespace AND objid = :conversation"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


@contextmanager
def held(
    database: Database, conversation: int, patience: float = 1.0, purpose: Purpose = "agent"
) -> Iterator[bool]:
    """Whether the lock was got. A killed holder may take a moment to be noticed."""
    take = _file_lock if database.engine.dialect.name == "sqlite" else _session_lock
    with take(database, conversation, patience, purpose) as got:
        yield got


def is_held(database: Database, conversation: int) -> bool:
    if database.engine.dialect.name == "sqlite":
        with _file_lock(database, conversation, 0.02, "agent") as got:
            return not got
    with database.reading() as connection:
        key = {"namespace": _NAMESPACES["agent"], "conversation": conversation}
        return connection.scalar(_HELD, key) is not None


@contextmanager
def _file_lock(
    database: Database, conversation: int, patience: float, purpose: Purpose
) -> Iterator[bool]:
    folder = Path(f"{Path(str(database.engine.url.database)).resolve()}-locks")
    lock = filelock.FileLock(
        folder / f"{conversation}{'' if purpose == 'agent' else purpose}", thread_local=False
    )
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        lock.acquire(patience, poll_interval=0.005)
    except filelock.Timeout:
        pass
    except OSError as error:
        raise StoreError(f"cannot take a lock in {folder}: {error.strerror}") from None
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def _session_lock(
    database: Database, conversation: int, patience: float, purpose: Purpose
) -> Iterator[bool]:
    with database.engine.connect() as connection:
        connection.detach()  # So that closing it ends the session.
        for name, value in _KEEPALIVES.items():
            connection.exec_driver_sql(f"SET tcp_keepalives_{name} = {value}")
        connection.exec_driver_sql(f"SET lock_timeout = {int(patience * 1000) or 1}")
        try:
            connection.exec_driver_sql(
                f"SELECT pg_advisory_lock({_NAMESPACES[purpose]}, {conversation:d})"
            )
            connection.commit()
            got = True
        except sa.exc.OperationalError:
            got = False
        yield got
