"""The store's format version. An older store is migrated; a newer or foreign one is left alone."""

import threading
from pathlib import Path

import sqlalchemy as sa

from fanfold.errors import StoreError
from fanfold.store import schema

FORMAT = 3
VERSION_TABLE = "fanfold_format"
MIGRATIONS = Path(__file__).with_name("migrations")

_ADVISORY_LOCK = int.from_bytes(b"fanfold")
_alembic_in_use = threading.Lock()  # Alembic keeps the running migration in a global.


def is_current(connection: sa.Connection, location: str) -> bool:
    """Whether the store needs no migration. Raises if it is not ours to change."""
    tables = set(sa.inspect(connection).get_table_names())
    if VERSION_TABLE not in tables:
        # A PostgreSQL database can be shared with other programs, short of a clash of names.
        foreign = (
            tables if connection.dialect.name == "sqlite" else tables & {*schema.metadata.tables}
        )
        if foreign:
            raise StoreError(
                f"{location} is not a fanfold store: it has another program's "
                f"table {min(foreign)!r}. It was left untouched"
            )
        return False
    version = str(connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}")))
    if not version.isdecimal() or int(version) > FORMAT:
        raise StoreError(
            f"{location} has store format {version}, newer than this fanfold's {FORMAT}: "
            "upgrade fanfold to open it. It was left untouched"
        )
    return int(version) == FORMAT


def migrate(connection: sa.Connection, location: str) -> None:
    """Create or upgrade the tables, all within the caller's write transaction."""
    from alembic import command, config  # Slow to import, and seldom needed.

    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    if is_current(connection, location):  # Another process got there first.
        return
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _alembic_in_use:
        command.upgrade(settings, "head")
