"""Looking for bytes wherever a store could have left them."""

from pathlib import Path

import sqlalchemy as sa

from fanfold.store import schema

KEY = "sk-live-Zq7Xv9Kw2Mj4Rt8Yp3Hn6Bd5Gf1Ls0Vc"


def stored_bytes(store):
    """SQLite's files, or the files of PostgreSQL's tables and their rows, which it compresses."""
    database = store.database
    if database.engine.dialect.name == "sqlite":
        path = Path(database.location)
        return b"".join(
            file.read_bytes() for file in path.parent.glob(f"{path.name}*") if file.is_file()
        )
    with database.reading() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        files = connection.exec_driver_sql(
            """SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class
            WHERE relnamespace = current_schema()::regnamespace AND relfilenode > 0"""
        )
        rows = (connection.execute(sa.select(table)) for table in schema.metadata.tables.values())
        return b"".join(files.scalars()) + ascii([found.all() for found in rows]).encode()


def traces(store, text, length=6):
    """Each stretch of the text that the store holds, in either case."""
    held, wanted = stored_bytes(store).lower(), text.lower().encode()
    pieces = (wanted[start : start + length] for start in range(len(wanted) - length + 1))
    return [piece for piece in pieces if piece in held]
