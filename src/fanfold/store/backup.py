"""A whole store, copied as of one moment. The source may be in use, and is only read.

The copy is whole or absent, and never replaces anything.
"""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from fanfold.errors import InvalidInput, StoreError
from fanfold.store import schema
from fanfold.store.database import Database
from fanfold.store.statements import execute_many

_ROWS_AT_ONCE = 5000
_TEXTS_AT_ONCE = 100  # Each may be a picture.


def copy(source: Database, target: Database) -> int:
    """Fill an empty store, in one transaction. Gives the number of rows."""
    tables, count = schema.metadata.sorted_tables, 0
    with source.reading() as reading, target.writing() as writing:
        if any(writing.execute(table.select().limit(1)).first() for table in tables):
            raise InvalidInput(f"{target.location} is already in use: copy into an empty store")
        for table in tables:
            at_once = _TEXTS_AT_ONCE if table is schema.contents else _ROWS_AT_ONCE
            everything = reading.execute(table.select().execution_options(yield_per=at_once))
            for rows in everything.mappings().partitions():
                execute_many(writing, table.insert(), [dict(row) for row in rows])
                count += len(rows)
        _continue_ids(writing)
        if writing.dialect.name == "postgresql":
            writing.exec_driver_sql("ANALYZE " + ", ".join(f'"{table.name}"' for table in tables))
    return count


def _continue_ids(connection: sa.Connection) -> None:
    """Past purged conversations too, whose facts their branches may still inherit."""
    if not (last := connection.scalar(sa.select(sa.func.max(schema.lineage.c.conversation)))):
        return
    statement = (
        "UPDATE sqlite_sequence SET seq = :last WHERE name = 'conversations'"
        if connection.dialect.name == "sqlite"
        else "SELECT setval(pg_get_serial_sequence('conversations', 'id'), :last)"
    )
    connection.execute(sa.text(statement), {"last": last})


def back_up(source: Database, path: Path) -> None:
    """Write one SQLite file, which is a store like any other."""
    if os.path.lexists(path):
        raise InvalidInput(f"{path} already exists: name a new file for the backup")
    try:
        with tempfile.TemporaryDirectory(prefix=".fanfold-", dir=path.parent) as folder:
            window = Path(folder, "backup.db")
            window.touch(0o600)
            _write(source, window)
            _sync(window)
            window.rename(path)
        if os.name == "posix":
            _sync(path.parent)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None
    except StoreError as error:
        raise StoreError(f"no backup was written to {path}: {error}") from error


def _write(source: Database, path: Path) -> None:
    if source.engine.dialect.name == "sqlite":
        with source.outside_transactions() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(path.absolute()),))
    else:
        with closing(Database(str(path))) as target:
            copy(source, target)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
