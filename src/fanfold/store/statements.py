"""Running the statements that every turn needs.

SQLAlchemy takes several times longer to prepare a statement's parameters than SQLite takes to run
it. So on SQLite it compiles each statement once, and the driver is called directly. Such a
statement must be a constant, with `bindparam`s for whatever varies.
"""

from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

KEYS: sa.BindParameter[Any] = sa.bindparam("keys", expanding=True)
Row = Any
"""A named tuple."""
Convert = Callable[[Any], Any]

_KEYS_AT_ONCE = 4096  # Well under either database's limit on parameters.


class Rows(list[Row]):
    def first(self) -> Row | None:
        return self[0] if self else None

    def one(self) -> Row:
        if not self:
            raise sa.exc.NoResultFound
        return self[0]

    def scalar(self) -> Any:
        return self[0][0] if self else None

    def scalars(self) -> list[Any]:
        return [row[0] for row in self]


class _Compiled(NamedTuple):
    sql: str
    constants: dict[str, Any]
    arguments: Callable[[Mapping[str, Any]], Sequence[Any]]
    """Takes them by name, and gives them in the order of the statement's marks."""
    converters: dict[str, Convert]
    key_names: Sequence[str]
    row: Callable[[Iterable[Any]], Row]
    readers: list[tuple[int, Convert]]


def execute(connection: sa.Connection, statement: sa.Executable, **parameters: Any) -> Rows:
    if connection.dialect.name != "sqlite":
        result = connection.execute(statement, parameters)
        return Rows(result if result.returns_rows else ())
    keys = parameters.pop(KEYS.key, ())
    # Each number of keys is another statement to SQLite, so the last is repeated up to a round one.
    size = 1 << (len(keys) - 1).bit_length() if keys else 0
    compiled = _compiled(statement, connection.dialect, tuple(parameters), size)
    values = compiled.constants | parameters
    if keys:
        values.update(
            zip(compiled.key_names, [*keys, *keys[-1:] * (size - len(keys))], strict=True)
        )
    for name, convert in compiled.converters.items():
        values[name] = convert(values[name])
    found = driver_of(connection).execute(compiled.sql, compiled.arguments(values)).fetchall()
    if found and compiled.readers:
        columns: list[Iterable[Any]] = list(zip(*found, strict=True))
        for index, read in compiled.readers:
            columns[index] = map(read, columns[index])
        found = zip(*columns, strict=True)
    return Rows(map(compiled.row, found))


def by_keys(
    connection: sa.Connection, query: sa.Executable, keys: Iterable[Any], **parameters: Any
) -> Rows:
    """Run a query that mentions KEYS, however many there are."""
    ordered, found = sorted(keys), Rows()
    for start in range(0, len(ordered), _KEYS_AT_ONCE):
        found += execute(
            connection, query, keys=ordered[start : start + _KEYS_AT_ONCE], **parameters
        )
    return found


def execute_many(
    connection: sa.Connection, statement: sa.Executable, rows: Sequence[dict[str, Any]]
) -> None:
    """All the rows must have the same names."""
    if not rows:
        return
    if connection.dialect.name != "sqlite":
        connection.execute(statement, rows)
        return
    compiled = _compiled(statement, connection.dialect, tuple(rows[0]), 0)
    if compiled.constants or compiled.converters:
        rows = [compiled.constants | row for row in rows]
    for name, convert in compiled.converters.items():
        for row in rows:
            row[name] = convert(row[name])
    driver_of(connection).executemany(compiled.sql, map(compiled.arguments, rows))


def driver_of(connection: sa.Connection) -> Any:
    return connection.connection.driver_connection


@lru_cache(maxsize=1024)
def _compiled(statement: Any, dialect: sa.Dialect, names: tuple[str, ...], keys: int) -> _Compiled:
    compiled = statement.compile(dialect=dialect, column_keys=list(names))
    given = dict.fromkeys(names) | ({KEYS.key: [None] * keys} if keys else {})
    state = compiled.construct_expanded_state(given)
    order = state.positiontup
    key_names = state.parameter_expansion.get(KEYS.key, ())
    varying = {*names, *key_names}
    converters: dict[str, Any] = {}
    for name in {*order} & compiled.binds.keys():
        kind = compiled.binds[name].type
        # The driver takes bytes and booleans as they are.
        if isinstance(kind, sa.TypeDecorator | sa.Date):
            converters[name] = kind.dialect_impl(dialect).bind_processor(dialect)
    columns = [*statement.exported_columns]
    readers = (
        column.type.dialect_impl(dialect).result_processor(dialect, None) for column in columns
    )
    fields = (str(column.key) for column in columns)
    row_type: Any = namedtuple("Row", fields, rename=True)  # type: ignore[misc]
    return _Compiled(
        state.statement,
        {name: state.parameters[name] for name in order if name not in varying},
        itemgetter(*order) if len(order) > 1 else lambda values: [values[name] for name in order],
        converters,
        key_names,
        partial(tuple.__new__, row_type),
        [(index, read) for index, read in enumerate(readers) if read],
    )
