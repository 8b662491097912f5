"""A stream's facts. Its batches tile one run of characters, and so do its releases.

Everything before the last release has been applied to the state exactly once. No rewind undoes a
release, and none may abandon a batch that has not had one.
"""

from collections.abc import Iterator

import sqlalchemy as sa

from fanfold.store import schema, views
from fanfold.store.log import Log, last_query
from fanfold.store.rules import Rule
from fanfold.store.sql import CONVERSATION, visible
from fanfold.store.statements import Row

_batches, _notes, _rows = schema.batches, schema.notes, schema.window_rows
_lineage = schema.lineage
_released = sa.func.coalesce(last_query(schema.releases, "stop").scalar_subquery(), 0)
_on_show = sa.exists().where(
    _rows.c.conversation == CONVERSATION,
    _rows.c.kind == "note",
    _rows.c.item == _notes.c.id,
    _rows.c.tokens > 0,
)

UNREAD_BATCH = Rule(
    "unread_batch",
    sa.select(
        sa.union_all(
            visible(_batches, _batches.c.message).where(
                _batches.c.stop > _released, views.abandoned(_batches.c.message)
            ),
            visible(_notes, _notes.c.message).where(_notes.c.start >= _released, ~_on_show),
        ).subquery()
    ),
    "the batch in message {message} has not been applied to the state yet, so it cannot be removed",
)

_OWNERS = (
    sa.select(_lineage.c.ancestor, _lineage.c.last_seq)
    .where(_lineage.c.conversation == CONVERSATION)
    .order_by(_lineage.c.ancestor)
)
_PAST = (
    _batches.select()
    .where(_batches.c.conversation == sa.bindparam("owner"))
    .where(_batches.c.stop > sa.bindparam("offset"), _batches.c.seq <= sa.bindparam("last_seq"))
    .order_by(_batches.c.stop)
    .limit(sa.bindparam("most"))
)


def delivered(log: Log) -> int:
    return log.last(_batches, "stop")


def released(log: Log) -> int:
    return log.last(schema.releases, "stop")


def past(log: Log, offset: int, most: int) -> list[Row]:
    """The first batches that end after this offset."""
    found: list[Row] = []
    for owner, last_seq in log.query(_OWNERS):
        limits = {"offset": offset, "last_seq": last_seq, "most": most - len(found)}
        found += log.query(_PAST, owner=owner, **limits)
    return found


def other_messages(log: Log, ids: list[int]) -> list[int]:
    """Those of these messages that are not batches."""
    found = {row.message for row in log.facts(_batches, "message", ids)}
    return [item for item in ids if item not in found]


def problems(log: Log) -> Iterator[str]:
    for table in (_batches, schema.releases):
        spans, reached = visible(table, table.c.start, table.c.stop).order_by(table.c.stop), 0
        for start, stop in log.scan(spans):
            if start != reached:
                yield f"the stream's {table.name} skip or repeat something at character {reached}"
            reached = stop
    if released(log) > delivered(log):
        yield "more of the stream is released than was delivered"
    shown = log.facts(_notes, "id", (row.item for row in log.window_rows() if row.kind == "note"))
    if sum(note.kind in ("state", "reduced") for note in shown) > 1:
        yield "the window holds more than one state"
