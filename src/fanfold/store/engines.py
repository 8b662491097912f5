"""Connecting. Nothing here writes to a database that already exists."""

import os
import re
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.base import PGCompiler
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler

from fanfold.errors import Disconnected, InvalidInput, StoreError
from fanfold.store.statements import KEYS

BUSY_SECONDS = 30
_URL = re.compile(r"([a-z][\w+]+)://")
_POOL_SIZE = 10
_MOST_PREPARED = 400
# A machine that vanishes closes no socket. Both ends give up on the other in about half a minute,
# which frees any lock that it held.
_CLIENT_DEFAULTS = {
    "application_name": "fanfold",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
}
_SERVER_SETTINGS = {
    "tcp_keepalives_idle": 10,
    "tcp_keepalives_interval": 5,
    "tcp_keepalives_count": 4,
    # Compiling or planning the views' many small subqueries costs far more than running them. So
    # each is planned once, and must not choose a scan because its table was small at the time.
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
}
_ADVICE = {
    "file is not a database": (
        "it is not a fanfold store, or its start is damaged. It was left untouched"
    ),
    "database is locked|lock timeout": (
        "another writer has held it for {busy} seconds: stop that one, or try again later"
    ),
    "disk is full|No space left": "free some space and try again; nothing already stored was lost",
    "disk I/O error": "the disk may be full, over a quota or failing: see to that and try again",
    "malformed": "restore it from a backup, or recover it with the sqlite3 shell's .recover",
    "readonly database|unable to open": "check the permissions of the file and of its folder",
    "too many clients|connection slots": "raise PostgreSQL's max_connections",
    "QueuePool limit": "the database is not keeping up: look for a long transaction, or try later",
    "refused|closed the connection|terminating|database system is|connection is (lost|closed)": (
        "check that PostgreSQL is running, and try again"
    ),
}


def explained(error: Exception, location: str) -> StoreError:
    """A driver's complaint, with what to do about it."""
    cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
    advice = (f": {text}" for signs, text in _ADVICE.items() if re.search(signs, cause))
    kind = Disconnected if getattr(error, "connection_invalidated", False) else StoreError
    return kind(f"cannot use {location}: {cause}{next(advice, '').format(busy=BUSY_SECONDS)}")


def is_read_only(location: str) -> bool:
    """Whether it is a file that this process cannot write, or cannot make side files beside."""
    path = Path(location).expanduser().resolve()
    if _URL.match(location) or not os.access(path, os.R_OK):
        return False
    return not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def connect(location: str, read_only: bool = False) -> tuple[sa.Engine, str]:
    """An engine for a path or a PostgreSQL URL, and a name for it that holds no password."""
    if not (url := _URL.match(location)):
        path = Path(location).expanduser().absolute()
        return _read_only_sqlite(path.resolve()) if read_only else _sqlite(path), location
    if url[1].partition("+")[0] not in ("postgres", "postgresql"):
        raise InvalidInput(f"a store is a file path or a postgresql:// URL, not {url[0]}")
    try:
        parsed = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput("the store's URL must be postgresql://USER@HOST:PORT/DATABASE") from None
    return _postgresql(parsed), parsed.set(query={}).render_as_string(hide_password=True)


class _WithHints(SQLiteCompiler):
    """SQLAlchemy drops SQLite's `INDEXED BY`."""

    def get_from_hint_text(self, table: sa.FromClause, text: str | None) -> str | None:
        return text


def _sqlite(path: Path) -> sa.Engine:
    if path.is_dir():
        raise StoreError(f"{path} is a folder: name a file for the store")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Owner-only from the first byte. SQLite gives its side files the same mode.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        if path.stat().st_size == 0:
            path.chmod(0o600)
    except OSError as error:
        raise StoreError(f"cannot create a store at {path}: {error.strerror}") from None
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        # The driver's own BEGIN comes too late for a snapshot or a lock, so we issue ours.
        connect_args={
            "isolation_level": None,
            "timeout": BUSY_SECONDS,
            "cached_statements": _MOST_PREPARED,
        },
        max_overflow=-1,
        hide_parameters=True,
    )
    engine.dialect.statement_compiler = _WithHints

    @sa.event.listens_for(engine, "connect")
    def prepare(driver: Any, record: object) -> None:
        driver.execute("PRAGMA synchronous = FULL")

    return engine


def _read_only_sqlite(path: Path) -> sa.Engine:
    def open_file() -> sqlite3.Connection:
        # With no write-ahead log nobody has it open, and a reader must not create one: it may not
        # be able to, and side files of its own would lock the owner out. A writer can arrive at
        # any time, so each transaction has a connection of its own and looks again.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1&mode=ro"
        return sqlite3.connect(
            f"{path.as_uri()}?{mode}",
            uri=True,
            isolation_level=None,
            timeout=BUSY_SECONDS,
            check_same_thread=False,
        )

    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, creator=open_file, poolclass=sa.NullPool, hide_parameters=True)
    engine.dialect.statement_compiler = _WithHints
    return engine


class _KeysAsArray(PGCompiler):
    """`IN (...)` would be another statement, with a plan of its own, for each number of keys."""

    def visit_in_op_binary(self, binary: Any, operator: Any, **how: Any) -> str:
        if getattr(binary.right, "key", None) != KEYS.key:
            return f"{self.process(binary.left, **how)} IN {self.process(binary.right, **how)}"
        keys = sa.bindparam(KEYS.key, type_=sa.ARRAY(binary.left.type))
        return self.process(binary.left == sa.any_(keys), **how)


def _postgresql(url: sa.URL) -> sa.Engine:
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg", query={**_CLIENT_DEFAULTS, **url.query}),
            isolation_level="AUTOCOMMIT",  # As on SQLite, we issue our own BEGIN.
            connect_args={"prepare_threshold": 0},
            pool_size=_POOL_SIZE,
            max_overflow=0,  # Connections that come and go would each prepare every statement anew.
            pool_use_lifo=True,
            pool_timeout=BUSY_SECONDS,
            hide_parameters=True,
        )
    except ImportError:
        raise StoreError(
            "PostgreSQL needs the `postgres` extra: pip install '.[postgres]' in fanfold's folder"
        ) from None

    engine.dialect.statement_compiler = _KeysAsArray

    @sa.event.listens_for(engine, "connect")
    def prepare(driver: Any, record: object) -> None:
        driver.prepared_max = _MOST_PREPARED
        settings = _SERVER_SETTINGS | {"lock_timeout": round(BUSY_SECONDS * 1000)}
        statements = ";".join(f"SET {name} = {value}" for name, value in settings.items())
        driver.execute(statements, prepare=False)
        driver.commit()

    return engine
