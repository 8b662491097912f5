"""The window, declared once as a SELECT for each kind of row and kept in `window_rows`.

A commit runs these restricted to the keys that it touched. Unrestricted, they are the oracle that
`verify` compares the table with.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.records import Key, WindowRow
from fanfold.store.sql import CONVERSATION, Select, upsert, visible
from fanfold.store.statements import KEYS, by_keys, execute, execute_many

Column = sa.ColumnElement[Any]
FIXED_KINDS = ("system", "tools", "framing")


def _probe(rows: Select) -> Column:
    """EXISTS, asked row by row. PostgreSQL would sooner work it out for the whole log, and hash."""
    return rows.suffix_with("OFFSET 0", dialect="postgresql").exists()


def abandoned(message: Column) -> Column:
    rewinds = schema.rewinds.alias()
    span = (rewinds.c.through >= message) & (rewinds.c.kept < message)
    return visible(rewinds, rewinds.c.seq).where(span).exists()


def _retired(kind: str, item: Column) -> Column:
    retired = schema.retirements.alias()
    match = (retired.c.kind == kind) & (retired.c.item == item)
    if kind != "summary":
        match &= ~abandoned(retired.c.cause)
    return _probe(visible(retired, retired.c.seq).where(match))


def _live(summaries: sa.FromClause) -> Column:
    # A rewind only ever cuts off the end, so if any covered message is abandoned, the last is.
    return ~_retired("summary", summaries.c.id) & ~abandoned(summaries.c.last_message)


def _covered(kind: str, item: Column) -> Column:
    covers, summaries = schema.covers.alias(), schema.summaries.alias()
    by_live_summary = _probe(
        sa.select(summaries.c.id)
        .where(summaries.c.conversation == covers.c.conversation)
        .where(summaries.c.id == covers.c.summary, _live(summaries))
        .correlate_except(summaries)
    )
    match = (covers.c.kind == kind) & (covers.c.item == item)
    return _probe(visible(covers, covers.c.seq).where(match, by_live_summary))


def _latest(table: sa.Table, column: str, message: Column) -> Column:
    facts = table.alias()
    said_of_it = visible(facts, facts.c[column]).where(facts.c.message == message)
    return said_of_it.order_by(facts.c.seq.desc()).limit(1).scalar_subquery()


def importance(messages: sa.FromClause) -> Column:
    """The latest rating, or else the one that the message arrived with."""
    rated = _latest(schema.ratings, "importance", messages.c.id)
    return sa.func.coalesce(rated, messages.c.importance).label("importance")


def _columns(kind: str, item: Column, **own: Column) -> list[Column]:
    """The columns of a window row, with the item's latest measure."""

    def measured(column: str) -> Column:
        measures = schema.measures.alias()
        return (
            sa.select(measures.c[column])
            .where(measures.c.conversation == CONVERSATION)
            .where(measures.c.kind == kind, measures.c.item == item)
            .order_by(measures.c.seq.desc())
            .limit(1)
            .correlate_except(measures)
            .scalar_subquery()
        )

    columns: dict[str, Column] = {"kind": sa.literal(kind), "item": item}
    columns |= {name: measured(name) for name in ("tokens", "keep", "counter")}
    columns |= {"pinned": sa.false(), "covered": sa.false()}
    columns |= {"importance": sa.null(), "call": sa.null()}
    return [column.label(name) for name, column in (columns | own).items()]


@dataclass(frozen=True)
class RowView:
    select: Select
    key: Column

    @cached_property
    def restricted(self) -> Select:
        return self.select.where(self.key.in_(KEYS))


def _messages() -> RowView:
    """Each message that is not abandoned, and is pinned or else neither folded nor a batch."""
    messages, batches = schema.messages, schema.batches.alias()
    pinned = sa.func.coalesce(_latest(schema.pins, "pinned", messages.c.id), sa.false())
    is_batch = _probe(visible(batches, batches.c.seq).where(batches.c.message == messages.c.id))
    covered = _covered("message", messages.c.id) | is_batch
    columns = _columns(
        "message",
        messages.c.id,
        pinned=pinned,
        covered=covered,
        importance=importance(messages),
        call=messages.c.call,
    )
    shown = ~abandoned(messages.c.id) & (pinned | ~covered) & ~_retired("message", messages.c.id)
    return RowView(visible(messages, *columns).where(shown), messages.c.id)


def _summaries() -> RowView:
    """Each live summary that no live summary covers."""
    summaries = schema.summaries
    shown = _live(summaries) & ~_covered("summary", summaries.c.id)
    columns = _columns("summary", summaries.c.id)
    return RowView(visible(summaries, *columns).where(shown), summaries.c.id)


def _notes() -> RowView:
    """Each note that is not retired, beside a message that is not abandoned."""
    notes = schema.notes
    shown = ~_retired("note", notes.c.id) & ~abandoned(notes.c.message)
    return RowView(visible(notes, *_columns("note", notes.c.id)).where(shown), notes.c.id)


def _fixed(kind: str) -> RowView:
    zero: Column = sa.literal_column("0", sa.Integer)
    return RowView(sa.select(*_columns(kind, zero)), zero)


WINDOW = {
    "message": _messages(),
    "summary": _summaries(),
    "note": _notes(),
    **{kind: _fixed(kind) for kind in FIXED_KINDS},
}

_rows = schema.window_rows
_KEPT = sa.select(*(_rows.c[name] for name in WindowRow._fields)).where(
    _rows.c.conversation == CONVERSATION
)
_KEPT_BY_KEY = _KEPT.where(_rows.c.kind == sa.bindparam("of_kind"), _rows.c.item.in_(KEYS))
_DELETE = _rows.delete().where(
    _rows.c.conversation == CONVERSATION,
    _rows.c.kind == sa.bindparam("of_kind"),
    _rows.c.item == sa.bindparam("of_item"),
)

Difference = dict[Key, tuple[WindowRow | None, WindowRow | None]]
"""Each row that differs, as it was and as it is."""


def kept(connection: sa.Connection, conversation: int) -> list[WindowRow]:
    rows = execute(connection, _KEPT, conversation_id=conversation)
    return sorted(map(WindowRow._make, rows))


def recomputed(connection: sa.Connection, conversation: int) -> list[WindowRow]:
    """The window from the facts alone. This reads the whole log."""
    return sorted(
        WindowRow._make(row)
        for view in WINDOW.values()
        for row in connection.execute(view.select, {"conversation_id": conversation})
    )


def refresh(
    connection: sa.Connection, conversation: int, kind: str, items: Collection[int]
) -> Difference:
    """Bring the kept rows for these keys up to date."""

    def rows(query: Select, **parameters: str) -> dict[int, WindowRow]:
        found = by_keys(connection, query, items, conversation_id=conversation, **parameters)
        return {row.item: WindowRow._make(row) for row in found}

    old, new = rows(_KEPT_BY_KEY, of_kind=kind), rows(WINDOW[kind].restricted)
    changed = [item for item in items if old.get(item) != new.get(item)]
    stale = [
        {"conversation_id": conversation, "of_kind": kind, "of_item": item}
        for item in changed
        if item not in new
    ]
    fresh = [
        {"conversation": conversation, **new[item]._asdict()} for item in changed if item in new
    ]
    execute_many(connection, _DELETE, stale)
    execute_many(connection, _put(connection.dialect.name), fresh)
    return {(kind, item): (old.get(item), new.get(item)) for item in changed}


@cache
def _put(dialect: str) -> sa.Executable:
    insert, key = upsert(dialect, _rows), _rows.primary_key.columns.keys()
    values = {name: insert.excluded[name] for name in WindowRow._fields if name not in key}
    return insert.on_conflict_do_update(index_elements=key, set_=values)
