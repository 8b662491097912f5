"""What each model's server has taught us by counting and refusing prompts. All of it expires."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.contents import digest_of
from fanfold.store.sql import to_microseconds, upsert
from fanfold.store.statements import execute

LIFETIME = timedelta(hours=1)
"""A server can be restarted with another window at any time."""

_table = schema.calibrations


class Calibration(NamedTuple):
    window: int | None = None
    """The window that the server named."""
    limit: int | None = None
    """A guess at the largest prompt, after an overflow that named no size."""
    turns_left: int = 0
    """How many more turns that guess holds for."""
    overflows: int = 0
    """How many turns have needed such a guess."""


_READ = sa.select(*_table.c[Calibration._fields]).where(
    _table.c.model == sa.bindparam("key"), _table.c.at > sa.bindparam("since")
)


def read(connection: sa.Connection, model: str) -> Calibration:
    since = to_microseconds(datetime.now(UTC) - LIFETIME)
    row = execute(connection, _READ, key=digest_of(model), since=since).first()
    return Calibration(*row) if row else Calibration()


def write(connection: sa.Connection, model: str, calibration: Calibration) -> None:
    values = calibration._asdict() | {"at": to_microseconds(datetime.now(UTC))}
    insert = upsert(connection.dialect.name, _table).values(model=digest_of(model), **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["model"], set_=values))


def sample(connection: sa.Connection, model: str, scale: float, most: int) -> tuple[float, int]:
    """Note the scale that was exact for a prompt. Gives the highest of a run, and the run's length.

    A run ends after `most` prompts, which is how this part expires.
    """
    given = {"key": digest_of(model), "scale": scale, "most": most}
    densest, samples = execute(connection, _sampling(connection.dialect.name), **given).one()
    return densest, samples


@cache
def _sampling(dialect: str) -> sa.Executable:
    scale = sa.bindparam("scale", type_=sa.Double)
    ended, held = _table.c.samples >= sa.bindparam("most"), _table.c.densest
    values = {
        "densest": sa.case((ended | (held < scale), scale), else_=held),
        "samples": sa.case((ended, 1), else_=_table.c.samples + 1),
    }
    new = {"model": sa.bindparam("key"), "turns_left": 0, "overflows": 0, "at": 0}
    insert = upsert(dialect, _table).values(**new, densest=scale, samples=1)
    update = insert.on_conflict_do_update(index_elements=["model"], set_=values)
    return update.returning(held, _table.c.samples)


def count_turn(connection: sa.Connection, model: str) -> None:
    own = _table.update().where(_table.c.model == digest_of(model))
    connection.execute(own.values(turns_left=_table.c.turns_left - 1))


def drop_limits(connection: sa.Connection) -> None:
    connection.execute(_table.update().where(_table.c.turns_left > 0).values(turns_left=0))
