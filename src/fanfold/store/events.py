"""Events: what happened in a conversation beside its messages, such as a pause or a checkpoint.

They are only ever appended, a commit adds at most one of each kind, and a branch inherits none.
Every lookup is a seek by kind, so it costs the same however many there are.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.store import contents, schema
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.sql import CONVERSATION, from_microseconds, to_microseconds
from fanfold.store.statements import Row

_events = schema.events
_OF_KIND = (
    sa.select(_events)
    .where(_events.c.conversation == CONVERSATION, _events.c.kind == sa.bindparam("of_kind"))
    .limit(sa.bindparam("most"))
)
_AFTER = _OF_KIND.where(_events.c.seq > sa.bindparam("after")).order_by(_events.c.seq)
_BEFORE = _OF_KIND.where(_events.c.seq < sa.bindparam("before")).order_by(_events.c.seq.desc())
_REPLY_TO_REQUEST = (
    sa.select(schema.conversations.c.name, _events.c.message)
    .join_from(_events, schema.conversations, schema.conversations.c.id == _events.c.conversation)
    .where(schema.IS_REQUEST, _events.c.number == sa.bindparam("of_number"))
    .order_by(_events.c.conversation.desc(), _events.c.seq.desc())
)


class Event(NamedTuple):
    kind: str
    seq: int
    """The commit that recorded it."""
    at: datetime
    message: int | None
    number: int | None
    text: str
    author: str


def add(
    commit: Commit,
    kind: str,
    text: str = "",
    *,
    message: int | None = None,
    number: int | None = None,
    author: str = "",
) -> None:
    commit.add(
        _events,
        kind=kind,
        at=to_microseconds(commit.now),
        message=message,
        number=number,
        text=commit.texts.add(text) if text else None,
        author=commit.texts.add(author) if author else None,
    )


def add_request(commit: Commit, number: int, reply: int) -> None:
    """Tie a reply to the number under which its request is known."""
    add(commit, "request", message=reply, number=number)


def reply_to_request(connection: sa.Connection, number: int) -> tuple[str, int] | None:
    """The conversation's name and the reply's id. Of several rounds, it is the last."""
    row = connection.execute(_REPLY_TO_REQUEST, {"of_number": number}).first()
    return (row.name, row.message) if row else None


def after(log: Log, kind: str, seq: int = 0, most: int = schema.UNLIMITED) -> list[Event]:
    """The first events of a kind after that commit, oldest first."""
    return _loaded(log, log.query(_AFTER, of_kind=kind, after=seq, most=most))


def latest(log: Log, kind: str, most: int, before: int = schema.UNLIMITED) -> list[Event]:
    """The last events of a kind before that commit, oldest first."""
    return _loaded(log, log.query(_BEFORE, of_kind=kind, before=before, most=most))[::-1]


def last(log: Log, kind: str) -> Event | None:
    return next(iter(latest(log, kind, 1)), None)


def _loaded(log: Log, found: Iterable[Row]) -> list[Event]:
    rows = list(found)
    texts = contents.fetch(log.connection, (d for row in rows for d in (row.text, row.author)))
    return [
        Event(
            row.kind,
            row.seq,
            from_microseconds(row.at),
            row.message,
            row.number,
            texts.get(row.text, ""),
            texts.get(row.author, ""),
        )
        for row in rows
    ]
