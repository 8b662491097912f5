"""Replacing a log's index and labels when their version is outdated."""

from collections.abc import Iterable

import sqlalchemy as sa

from fanfold.message import Message
from fanfold.store import erasure, schema, views
from fanfold.store.log import Log
from fanfold.store.records import DIRECTIVE_KINDS
from fanfold.store.sql import visible

_heads, _lineage, _messages = schema.conversations, schema.lineage, schema.messages
_OUTDATED = sa.select(_heads.c.id).where(_heads.c.derived < schema.DERIVED).order_by(_heads.c.id)
_EVER_NOTED = visible(schema.notes, schema.notes.c.message).where(
    schema.notes.c.kind.in_(DIRECTIVE_KINDS)
)


def outdated(connection: sa.Connection) -> list[int]:
    """The conversations to bring up to date, each before its branches."""
    return list(connection.scalars(_OUTDATED))


def claim(log: Log) -> bool:
    """Mark one as up to date, unless another process got there first. This takes its lock."""
    mark = _heads.update().where(_heads.c.id == log.conversation, _heads.c.derived < schema.DERIVED)
    return bool(log.connection.execute(mark.values(derived=schema.DERIVED)).rowcount)


def owners(log: Log) -> list[int]:
    """The conversation, and its ancestors that were purged and so have no turn of their own."""
    ancestors = sa.select(_lineage.c.ancestor).where(_lineage.c.conversation == log.conversation)
    purged = ancestors.where(_lineage.c.ancestor.not_in(sa.select(_heads.c.id)))
    return [*log.connection.scalars(purged), log.conversation]


def reindex(connection: sa.Connection, owner: int) -> None:
    for table in (schema.postings, schema.vocabulary):
        connection.execute(table.delete().filter_by(conversation=owner))
    held = sa.select(_messages.c.id).where(_messages.c.conversation == owner)
    erasure.reindex(connection, owner, connection.scalars(held).all())


def relabel(connection: sa.Connection, owner: int, messages: Iterable[Message]) -> None:
    """Store the labels of those that it holds. A rating by a person or a model still overrides."""
    rows = [
        {"of": m.id, "importance": m.importance, "directs": m.directs, "revises": m.revises}
        for m in messages
    ]
    own = _messages.c.conversation == owner
    connection.execute(_messages.update().where(own, _messages.c.id == sa.bindparam("of")), rows)


def refresh_windows(connection: sa.Connection, owner: int) -> None:
    """A window's rows repeat their messages' importance."""
    for viewer in erasure.viewers(connection, owner):
        shown = [row.item for row in views.kept(connection, viewer) if row.kind == "message"]
        views.refresh(connection, viewer, "message", shown)


def ever_noted(log: Log) -> set[int]:
    """The messages that gave a directive or followed one up, even if that has been removed."""
    return set(log.query(_EVER_NOTED).scalars())
