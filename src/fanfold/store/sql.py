"""Small pieces of SQL that the rest of the store shares."""

from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from fanfold.store import schema

Select = sa.Select[*tuple[Any, ...]]

CONVERSATION = sa.bindparam("conversation_id", type_=sa.Integer)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def visible(facts: sa.FromClause, *columns: Any) -> Select:
    """Select from the facts that a conversation sees: its own, and those that it inherited."""
    lineage = schema.lineage.alias()
    inherited = (facts.c.conversation == lineage.c.ancestor) & (facts.c.seq <= lineage.c.last_seq)
    return (
        sa.select(*columns)
        .select_from(lineage.join(facts, inherited))
        .where(lineage.c.conversation == CONVERSATION)
        .correlate_except(lineage, facts)
    )


def upsert(dialect: str, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can take ON CONFLICT, which both databases spell alike."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def to_microseconds(when: datetime) -> int:
    return (when - _EPOCH) // timedelta(microseconds=1)


def from_microseconds(count: int, utc_offset: int = 0) -> datetime:
    when = _EPOCH + timedelta(microseconds=count)
    return when.astimezone(timezone(timedelta(seconds=utc_offset))) if utc_offset else when
