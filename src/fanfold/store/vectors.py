"""Embeddings of messages. Being derived, they are written outside commits."""

from collections.abc import Mapping

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.log import Log
from fanfold.store.sql import CONVERSATION, upsert

_vectors, _lineage = schema.vectors, schema.lineage
_seen = (_vectors.c.conversation == _lineage.c.ancestor) & (
    _vectors.c.message <= _lineage.c.last_message
)
_AFTER = (
    sa.select(_vectors.c.message, _vectors.c.vector)
    .join_from(_lineage, _vectors, _seen)
    .where(_lineage.c.conversation == CONVERSATION, _vectors.c.message > sa.bindparam("after"))
)
_LAST = sa.select(
    sa.func.max(sa.select(sa.func.max(_vectors.c.message)).where(_seen).scalar_subquery())
).where(_lineage.c.conversation == CONVERSATION)


def add(connection: sa.Connection, conversation: int, vectors: Mapping[int, bytes]) -> None:
    rows = [{"conversation": conversation, "message": m, "vector": v} for m, v in vectors.items()]
    connection.execute(upsert(connection.dialect.name, _vectors).on_conflict_do_nothing(), rows)


def last(log: Log) -> int:
    return log.query(_LAST).scalar() or 0


def after(log: Log, message: int) -> list[tuple[int, bytes]]:
    return sorted({row.message: row.vector for row in log.query(_AFTER, after=message)}.items())
