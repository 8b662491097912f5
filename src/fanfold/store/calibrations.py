"""What each model's server has taught us by counting and refusing prompts."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.contents import digest_of
from fanfold.store.sql import to_microseconds, upsert
from fanfold.store.statements import execute

LIFETIME = timedelta(hours=1)
"""Of the limits. A server can be restarted with another window at any time."""

_table = schema.calibrations


class Limits(NamedTuple):
    window: int | None = None
    """The window that the server named."""
    limit: int | None = None
    """A guess at the largest prompt, after an overflow that named no size."""
    turns_left: int = 0
    """How many more turns that guess holds for."""
    overflows: int = 0
    """How many turns have needed such a guess."""
    undercounts: bool = False
    """It has counted too few tokens for a prompt, so its counts may only raise ours."""


class Calibration(NamedTuple):
    limits: Limits = Limits()
    belief: bytes | None = None
    """What each kind of text costs: see `window.rates`."""
    tail_misses: int = 0
    """What removing a prompt's tail has done to the cache: see `turns.caching`."""


_READ = sa.select(*_table.c[(*Limits._fields, "at", "belief", "tail_misses")]).where(
    _table.c.model == sa.bindparam("key")
)


def read(connection: sa.Connection, model: str) -> Calibration:
    if not (row := execute(connection, _READ, key=digest_of(model)).first()):
        return Calibration()
    *limits, at, belief, tail_misses = row
    is_recent = at > to_microseconds(datetime.now(UTC) - LIFETIME)
    known = Limits(*limits) if is_recent else Limits()
    return Calibration(known, belief and bytes(belief), tail_misses)


def write_limits(connection: sa.Connection, model: str, limits: Limits) -> None:
    write(connection, model, **limits._asdict(), at=to_microseconds(datetime.now(UTC)))


def write(connection: sa.Connection, model: str, **columns: Any) -> None:
    given = {f"new_{name}": value for name, value in columns.items()}
    statement = _writing(connection.dialect.name, tuple(columns))
    execute(connection, statement, key=digest_of(model), **given)


@cache
def _writing(dialect: str, columns: tuple[str, ...]) -> sa.Executable:
    values = {name: sa.bindparam(f"new_{name}", type_=_table.c[name].type) for name in columns}
    blank = {"model": sa.bindparam("key"), "turns_left": 0, "overflows": 0, "at": 0}
    insert = upsert(dialect, _table).values(**(blank | values))
    return insert.on_conflict_do_update(index_elements=["model"], set_=values)


def count_turn(connection: sa.Connection, model: str) -> None:
    own = _table.update().where(_table.c.model == digest_of(model))
    connection.execute(own.values(turns_left=_table.c.turns_left - 1))


def drop_limits(connection: sa.Connection) -> None:
    connection.execute(_table.update().where(_table.c.turns_left > 0).values(turns_left=0))
