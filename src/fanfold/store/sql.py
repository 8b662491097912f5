"""Small pieces of SQL that the rest of the store shares."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta, timezone
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from fanfold.store import schema

Select = sa.Select[*tuple[Any, ...]]
Row = sa.Row[*tuple[Any, ...]]

CONVERSATION = sa.bindparam("conversation_id", type_=sa.Integer)
KEYS: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MANY_ROWS = 200
_KEYS_AT_ONCE = 5000  # Well under either database's limit on parameters.


def visible(facts: sa.FromClause, *columns: Any) -> Select:
    """Select from the facts that a conversation sees: its own, and those that it inherited."""
    lineage = schema.lineage.alias()
    inherited = (facts.c.conversation == lineage.c.ancestor) & (facts.c.seq <= lineage.c.last_seq)
    return (
        sa.select(*columns)
        .select_from(lineage.join(facts, inherited))
        .where(lineage.c.conversation == CONVERSATION)
        .correlate_except(lineage, facts)
    )


def by_keys(
    connection: sa.Connection, query: sa.Executable, keys: Iterable[Any], **parameters: Any
) -> Iterator[Row]:
    """Run a query that mentions KEYS, however many there are."""
    ordered = sorted(keys)
    for start in range(0, len(ordered), _KEYS_AT_ONCE):
        parameters["keys"] = ordered[start : start + _KEYS_AT_ONCE]
        yield from connection.execute(query, parameters).all()


def insert_many(
    connection: sa.Connection, statement: sa.Insert, rows: Sequence[dict[str, Any]]
) -> None:
    """SQLAlchemy takes longer to prepare a row than SQLite takes to store it, so go by column."""
    if len(rows) < _MANY_ROWS or not connection.dialect.positional:
        connection.execute(statement, rows)
        return
    dialect = connection.dialect
    compiled = statement.compile(dialect=dialect, column_keys=list(rows[0]))
    columns = []
    for name in compiled.positiontup or ():
        values = map(itemgetter(name), rows)
        convert = statement.table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
        columns.append(map(convert, values) if convert else values)
    connection.exec_driver_sql(str(compiled), list(zip(*columns, strict=True)))


def upsert(dialect: str, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can take ON CONFLICT, which both databases spell alike."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def to_microseconds(when: datetime) -> int:
    return (when - _EPOCH) // timedelta(microseconds=1)


def from_microseconds(count: int, utc_offset: int = 0) -> datetime:
    when = _EPOCH + timedelta(microseconds=count)
    return when.astimezone(timezone(timedelta(seconds=utc_offset))) if utc_offset else when
