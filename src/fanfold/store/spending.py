"""The daily cap. A paid call reserves its worst case first, and settles at its real cost.

All conversations in a store share the cap, so a reservation locks the day's row. No transaction
locks a conversation after that row, which keeps the order of locks fixed.
"""

import math
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.store import schema, signals
from fanfold.store.rules import Rule
from fanfold.store.sql import to_microseconds, upsert
from fanfold.store.statements import execute

# A process that dies mid-call must not hold its share of the cap for the rest of the day.
RESERVATION_LIFE = timedelta(hours=1)
_PER_DOLLAR = 10**9
_MOST_DOLLARS = 10**9  # What a 64-bit column holds; also stands in for an infinite cap.


class Reservation(NamedTuple):
    day: date
    number: int


_reserved, _settled = schema.reservations, schema.settlements
_SETTLES = (_settled.c.day == _reserved.c.day) & (_settled.c.number == _reserved.c.number)
_held = sa.case((_reserved.c.expires > sa.bindparam("now"), _reserved.c.amount), else_=0)
_total = sa.func.coalesce(sa.func.sum(sa.func.coalesce(_settled.c.amount, _held)), 0)
_cap = sa.bindparam("cap", type_=sa.BigInteger)
_SPENT = (
    sa.select((sa.cast(_total, sa.Double) / _PER_DOLLAR).label("spent"))
    .select_from(_reserved)
    .outerjoin(_settled, _SETTLES)
    .where(_reserved.c.day == sa.bindparam("on_day"))
)

_RESERVE = _reserved.insert()

DAILY_CAP = Rule(
    "daily_cap",
    _SPENT.add_columns(
        (sa.cast(_cap, sa.Double) / _PER_DOLLAR).label("cap"),
        sa.bindparam("midnight", type_=sa.BigInteger).label("lifts"),
    ).having(_total > _cap),
    "this call could bring today's spending to ${spent:.4f}, over the daily cap of ${cap:.4f}: "
    "raise the cap, or wait until midnight UTC",
)


def reserve(
    connection: sa.Connection,
    conversation: int,
    now: datetime,
    purpose: str,
    dollars: float,
    cap: float,
) -> Reservation:
    day = now.astimezone(UTC).date()
    number = execute(connection, _numbering(connection.dialect.name), day=day).scalar()
    execute(
        connection,
        _RESERVE,
        day=day,
        number=number,
        conversation=conversation,
        purpose=purpose,
        amount=_units(dollars),
        cap=_units(cap),
        expires=to_microseconds(now + RESERVATION_LIFE),
    )
    midnight = datetime.combine(day + timedelta(days=1), time(), UTC)
    times = {"now": to_microseconds(now), "midnight": to_microseconds(midnight)}
    DAILY_CAP.check(connection, on_day=day, cap=_units(cap), **times)
    return Reservation(day, number)


@cache
def _numbering(dialect: str) -> sa.Executable:
    days, counted = schema.days, {"reservations": schema.days.c.reservations + 1}
    first = upsert(dialect, days).values(reservations=1)
    return first.on_conflict_do_update(index_elements=["day"], set_=counted).returning(
        days.c.reservations
    )


def settle(connection: sa.Connection, reservation: Reservation, dollars: float) -> None:
    """Record the real cost. This is never refused, since the money is already gone."""
    _settle(connection, reservation, _units(dollars))


def forfeit(connection: sa.Connection, reservation: Reservation) -> None:
    """Charge the whole of it, for a call whose cost will never be known."""
    whole = sa.select(_reserved.c.amount).filter_by(**reservation._asdict())
    _settle(connection, reservation, connection.execute(whole).scalar() or 0)


def _settle(connection: sa.Connection, reservation: Reservation, amount: int) -> None:
    row = reservation._asdict() | {"amount": amount}
    if execute(connection, _first_settlement(connection.dialect.name), **row) and amount:
        signals.note(connection, "spend", dollars=amount / _PER_DOLLAR)


@cache
def _first_settlement(dialect: str) -> sa.Executable:
    return upsert(dialect, _settled).on_conflict_do_nothing().returning(_settled.c.number)


def spent_today(connection: sa.Connection, now: datetime) -> float:
    """In dollars, counting calls still under way at their worst case."""
    today = {"on_day": now.astimezone(UTC).date(), "now": to_microseconds(now)}
    return float(connection.execute(_SPENT, today).scalar_one())


def by_day(connection: sa.Connection) -> dict[tuple[int, date], float]:
    """Settled dollars, by conversation and day."""
    keys = _reserved.c["conversation", "day"]
    settled = sa.select(*keys, sa.func.sum(_settled.c.amount).label("units")).join_from(
        _reserved, _settled, _SETTLES
    )
    rows = connection.execute(settled.group_by(*keys))
    return {(row.conversation, row.day): int(row.units) / _PER_DOLLAR for row in rows}


def spent_by(connection: sa.Connection, conversation: int) -> float:
    """In dollars, over all days."""
    total = sa.select(sa.func.sum(_settled.c.amount)).join_from(_reserved, _settled, _SETTLES)
    units = connection.scalar(total.where(_reserved.c.conversation == conversation))
    return float(units or 0) / _PER_DOLLAR


def _units(dollars: float) -> int:
    return math.ceil(round(min(dollars, _MOST_DOLLARS) * _PER_DOLLAR, 3))
