"""What a room records beside its messages: judgments, and notices of what went unanswered.

None of it ever enters a prompt. A commit makes at most one of each.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.errors import Refused
from fanfold.store import schema
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.sql import CONVERSATION, KEYS, Row, Select, from_microseconds, to_microseconds

_judgments = schema.judgments
_JUDGED = (
    sa.select(_judgments.c.number)
    .where(_judgments.c.conversation == CONVERSATION)
    .order_by(_judgments.c.seq.desc())
    .limit(1)
)


class Judgment(NamedTuple):
    message: int
    addressed: float
    welcome: float
    decision: str
    """`reply`, `silent`, `no_model`, or the rule that refused the reply."""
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


def judge(commit: Commit, judgment: Judgment) -> None:
    commit.add(_judgments, number=judged(commit) + 1, **judgment._asdict())


def notify(commit: Commit, notice: Notice) -> None:
    lifts = notice.lifts and to_microseconds(notice.lifts)
    commit.add(schema.notices, **notice._asdict() | {"lifts": lifts})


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
