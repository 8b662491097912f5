"""A room's facts and rules: judgments, notices, answers, and its visitors' limits.

None of it enters a prompt. A commit makes at most one judgment and one notice.

Tanks are shared between conversations, so a draw locks the tank's row. Locks are always taken in
one order: the conversation, the address's pace, the visitor's mentions, the address's mentions,
the room's own tank, and then the day.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.errors import Refused
from fanfold.store import contents, events, schema
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.rules import Rule
from fanfold.store.sql import CONVERSATION, Select, from_microseconds, to_microseconds, upsert
from fanfold.store.statements import KEYS, Row

WITHDRAWN = "withdrawn"
_LATEST_COVERS = 10

_judgments = schema.judgments
_JUDGED = (
    sa.select(_judgments.c.number)
    .where(_judgments.c.conversation == CONVERSATION)
    .order_by(_judgments.c.seq.desc())
    .limit(1)
)
_MICROSECOND = timedelta(microseconds=1)
_JUMP = 1_000_000  # A clock that is this many microseconds behind its past has been set back.
_NOW = sa.bindparam("now", type_=sa.BigInteger)
_SPAN = sa.bindparam("span", type_=sa.BigInteger)
_MOST = sa.bindparam("most", type_=sa.Integer)
_MESSAGE = sa.bindparam("of_message", type_=sa.Integer)
_tanks, _tasks, _messages = schema.tanks, schema.tasks, schema.messages


class Judgment(NamedTuple):
    message: int
    addressed: float
    welcome: float
    decision: str
    """`reply`, `silent`, `no_model`, `overtaken`, or the rule that refused the reply."""
    judge: str
    cost: float


class Notice(NamedTuple):
    message: int | None
    cause: str
    text: str
    refusal: bool = False
    lifts: datetime | None = None

    @classmethod
    def of(cls, refusal: Refused, message: int | None = None) -> "Notice":
        return cls(message, refusal.rule, str(refusal), True, refusal.lifts)


def judge(commit: Commit, judgment: Judgment, *, revised: bool = False) -> None:
    """A revised judgment replaces the message's earlier one, and is not counted again."""
    commit.add(_judgments, number=judged(commit) + (not revised), **judgment._asdict())


def notify(commit: Commit, notice: Notice) -> None:
    lifts = notice.lifts and to_microseconds(notice.lifts)
    commit.add(schema.notices, **notice._asdict() | {"lifts": lifts})


def withdraw_notice(commit: Commit, message: int) -> None:
    """A message shows only its latest notice, and this one says that there is none."""
    notify(commit, Notice(message, WITHDRAWN, ""))


def judged(log: Log) -> int:
    return log.query(_JUDGED).scalar() or 0


def judgments(log: Log, by: str, keys: Iterable[int]) -> dict[int, Judgment]:
    """By `message` or by `seq`."""
    return {
        key: Judgment(*(getattr(row, name) for name in Judgment._fields))
        for key, row in _latest(log, _judgments, by, keys).items()
    }


def notices(log: Log, by: str, keys: Iterable[int]) -> dict[int, Notice]:
    """By `seq`, or the latest for each `message`."""
    return {
        key: Notice(
            row.message,
            row.cause,
            row.text,
            row.refusal,
            row.lifts and from_microseconds(row.lifts),
        )
        for key, row in _latest(log, schema.notices, by, keys).items()
    }


def _latest(log: Log, table: sa.Table, by: str, keys: Iterable[int]) -> dict[int, Row]:
    rows = sorted(log.query_keys(_by_key(table, by), keys), key=lambda row: row.seq)
    return {getattr(row, by): row for row in rows}


@cache
def _by_key(table: sa.Table, key: str) -> Select:
    # Through the keys alone: asked for whole rows, SQLite would sooner scan than use the index.
    found = table.alias()
    commits = sa.select(found.c.seq).where(
        found.c.conversation == CONVERSATION, found.c[key].in_(KEYS)
    )
    return sa.select(table).where(table.c.conversation == CONVERSATION, table.c.seq.in_(commits))


def answer(commit: Commit, reply: int, asked: int) -> None:
    commit.add(schema.answers, message=reply, asked=asked)


def answered(log: Log, replies: Iterable[int]) -> dict[int, int]:
    """By reply, the message that it answers."""
    return {row.message: row.asked for row in log.facts(schema.answers, "message", replies)}


def cover(commit: Commit, reply: int, held: Iterable[int]) -> None:
    """Note that a reply also answers these."""
    events.add(commit, "covers", " ".join(map(str, held)), message=reply)


def covering(log: Log, held: int) -> int | None:
    """The recent reply that has answered a held message along with another."""
    latest = events.latest(log, "covers", _LATEST_COVERS)
    return next((event.message for event in latest if str(held) in event.text.split()), None)


def answered_notice(message: int, reply: int) -> Notice:
    return Notice(message, "answered", f"answered in #{reply}")


def record_post(commit: Commit, key: str, message: int) -> None:
    events.add(commit, _post_kind(key), message=message)


def posted(log: Log, key: str) -> int | None:
    """The message that was posted with this idempotency key."""
    event = events.last(log, _post_kind(key))
    return event.message if event else None


def _post_kind(key: str) -> str:
    return f"post {contents.digest_of(key).hex()}"  # Events are indexed by kind.


def hold_pin(commit: Commit, message: int, cookie: str, address: str) -> None:
    commit.add(schema.pinners, message=message, cookie=cookie, address=address)


@dataclass(frozen=True)
class Tank:
    """An allowance that refills with time. All that is stored is when it will be full again."""

    rule: str
    size: int
    refill: timedelta
    """The time that it takes to regain one."""
    explanation: str


_OVERDRAWN = sa.select((_tanks.c.full_at - _SPAN).label("lifts")).where(
    _tanks.c.name == sa.bindparam("tank"), _tanks.c.full_at > _NOW + _SPAN
)


@cache
def _draw(dialect: str) -> sa.Executable:
    empty = _NOW + sa.bindparam("whole", type_=sa.BigInteger)
    # Emptier than empty means that the clock was set back, which must not lock anyone out.
    is_drawn = (_tanks.c.full_at > _NOW) & (_tanks.c.full_at <= empty + _JUMP)
    from_when = sa.case((is_drawn, _tanks.c.full_at), else_=_NOW)
    return (
        upsert(dialect, _tanks)
        .values(name=sa.bindparam("tank"), full_at=_NOW + _SPAN)
        .on_conflict_do_update(index_elements=["name"], set_={"full_at": from_when + _SPAN})
    )


def draw(commit: Commit, tank: Tank, holder: str) -> None:
    connection, step = commit.connection, tank.refill // _MICROSECOND
    which = {"tank": f"{tank.rule} {holder}", "now": to_microseconds(commit.now)}
    whole = step * tank.size
    connection.execute(_draw(connection.dialect.name), which | {"span": step, "whole": whole})
    Rule(tank.rule, _OVERDRAWN, tank.explanation).check(connection, span=whole, **which)


_GIVE_BACK = (
    _tanks.update()
    .where(_tanks.c.name == sa.bindparam("tank"))
    .values(full_at=_tanks.c.full_at - _SPAN)
)


def give_back(commit: Commit, tank: Tank, holder: str) -> None:
    """Undo one draw. A tank that has refilled meanwhile stays full."""
    which = {"tank": f"{tank.rule} {holder}", "span": tank.refill // _MICROSECOND}
    commit.connection.execute(_GIVE_BACK, which)


_JUST_SPOKE = Rule(
    "cooldown",
    sa.select((_messages.c.at + _SPAN).label("lifts")).where(
        _messages.c.conversation == CONVERSATION,
        _messages.c.id == _MESSAGE,
        _messages.c.at + _SPAN > _NOW,
        _messages.c.at < _NOW + _JUMP,
    ),
    "the model has only just spoken, so it will answer this after its cooldown",
)
_ABOUT_TO_SPEAK = Rule(
    "cooldown",
    sa.select(_tasks.c.message).where(
        _tasks.c.conversation == CONVERSATION, _tasks.c.kind == "reply"
    ),
    "the model is still answering #{message}, so it will answer this after its cooldown",
)


def keep_cooldown(commit: Commit, last_reply: int, cooldown: timedelta) -> None:
    own = {"conversation_id": commit.conversation}
    times = {"now": to_microseconds(commit.now), "span": cooldown // _MICROSECOND}
    if cooldown:
        _JUST_SPOKE.check(commit.connection, of_message=last_reply, **own, **times)
        _ABOUT_TO_SPEAK.check(commit.connection, **own)


def _pins_by(holder: str) -> Select:
    rows, pinners, pins = schema.window_rows, schema.pinners, schema.pins
    latest = (
        sa.select(sa.func.max(pins.c.seq))
        .where(pins.c.conversation == CONVERSATION, pins.c.message == rows.c.item)
        .correlate(rows)
        .scalar_subquery()
    )
    theirs = sa.exists().where(
        pinners.c.conversation == CONVERSATION,
        pinners.c.message == rows.c.item,
        pinners.c.seq == latest,
        pinners.c[holder] == sa.bindparam("holder"),
    )
    return (
        sa.select(_MOST.label("most"), sa.func.count())
        .where(rows.c.conversation == CONVERSATION, rows.c.pinned, theirs)
        .having(sa.func.count() > _MOST)
    )


VISITOR_PINS = Rule(
    "visitor_pins", _pins_by("cookie"), "a visitor may hold {most} pins: unpin one of yours first"
)
ADDRESS_PINS = Rule(
    "address_pins",
    _pins_by("address"),
    "the visitors at one address may hold {most} pins between them: unpin one first",
)

# Those under way count too. One that fails is deleted, which gives its place back.
_tried = sa.union_all(
    *(
        sa.select(table.c.without).where(
            table.c.conversation == CONVERSATION,
            table.c.message == _MESSAGE,
            table.c.without.is_not(None),
        )
        for table in (schema.alternatives, _tasks)
    )
).subquery()
ALTERNATIVE_ONCE = Rule(
    "alternative_once",
    sa.select(_tried.c.without).group_by(_tried.c.without).having(sa.func.count() > 1),
    "this reply has already been tried without {without}",
)
ALTERNATIVES = Rule(
    "alternatives",
    sa.select(_MOST.label("most"), sa.func.count())
    .select_from(_tried)
    .having(sa.func.count() > _MOST),
    "a reply may have {most} alternatives, and this one has them all",
)
