"""Connecting. Nothing here writes to a database that already exists."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from fanfold.errors import InvalidInput, StoreError

BUSY_SECONDS = 30
_URL = re.compile(r"([a-z][\w+]+)://")


def connect(location: str) -> tuple[sa.Engine, str]:
    """An engine for a path or a PostgreSQL URL, and a name for it that holds no password."""
    if not (url := _URL.match(location)):
        return _sqlite(Path(location).expanduser().absolute()), location
    if url[1].partition("+")[0] not in ("postgres", "postgresql"):
        raise InvalidInput(f"a store is a file path or a postgresql:// URL, not {url[0]}")
    try:
        parsed = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput("the store's URL must be postgresql://USER@HOST:PORT/DATABASE") from None
    return _postgresql(parsed), parsed.set(query={}).render_as_string(hide_password=True)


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
        connect_args={"isolation_level": None, "timeout": BUSY_SECONDS},
        max_overflow=-1,
        hide_parameters=True,
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(driver: Any, record: object) -> None:
        driver.execute("PRAGMA synchronous = FULL")

    return engine


def _postgresql(url: sa.URL) -> sa.Engine:
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            # A commit must see what was written while it waited for the lock.
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise StoreError(
            "PostgreSQL needs the `postgres` extra: pip install '.[postgres]' in fanfold's folder"
        ) from None

    @sa.event.listens_for(engine, "connect")
    def prepare(driver: Any, record: object) -> None:
        # Compiling the views' many small subqueries costs far more than running them.
        driver.execute("SET jit = off")
        driver.commit()

    return engine
