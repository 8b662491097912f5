"""Every written column of every table: read as a value, given to a target, and stored again.

A changed text is stored under its own digest, and the row is pointed at that. The old text is
never overwritten, since other rows may share it, and it goes only once none does.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa

from fanfold.conversation import receipts
from fanfold.errors import StoreError
from fanfold.message import Message
from fanfold.store import (
    CHANGED_IN_PLACE,
    Holds,
    Log,
    Pending,
    Row,
    compact_json,
    contents,
    schema,
    upsert,
    written,
)
from fanfold.window import Prompt

Values = dict[str, Any]
RowKey = tuple[Any, ...]
Found = dict[sa.Table, list[RowKey]]
"""The primary keys of the rows that change."""

_PAGE = 200


class Target(Protocol):
    is_guessable: bool
    """Whether a digest of a message that held it would give it away."""

    def scope(self, table: sa.Table) -> sa.ColumnElement[bool]:
        """Which of the table's rows could hold it."""

    def rewrite(self, table: sa.Table, row: Row, values: Values) -> Values:
        """The values without it. Any other column may be given too, in its stored form."""


class Survey(NamedTuple):
    found: Found
    heads: dict[int, int]
    """Each conversation's latest commit at the time."""


def survey(connection: sa.Connection, target: Target) -> Survey:
    """Read everything. This is the slow part, and it needs no lock."""
    found: Found = {}
    for table in filter(written, schema.metadata.tables.values()):
        for page in _pages(connection, table, target.scope(table)):
            for row, _ in _changes(connection, table, page, target):
                found.setdefault(table, []).append(_key(table, row))
    return Survey(found, _heads(connection))


def apply(connection: sa.Connection, target: Target, earlier: Survey | None) -> Found:
    """Rewrite what a survey found and whatever was committed since, or without one, everything."""
    found: Found = {}
    for table in filter(written, schema.metadata.tables.values()):
        for where in _suspects(connection, table, earlier):
            for page in _pages(connection, table, target.scope(table) & where):
                texts, changes = Pending(), list(_changes(connection, table, page, target))
                if table is schema.messages:
                    _leave_tombstones(connection, [row for row, _ in changes], target)
                for row, values in changes:
                    key = _key(table, row)
                    stored = _encoded(texts, table, row, values)
                    connection.execute(table.update().where(_is(table, key)).values(stored))
                    found.setdefault(table, []).append(key)
                texts.flush(connection)
    return found


def _leave_tombstones(connection: sa.Connection, rows: Sequence[Row], target: Target) -> None:
    """Keep a digest of each message as it first was, by which an import will know it."""
    table = schema.tombstones
    for row in rows:
        key = {"conversation": row.conversation, "message": row.id}
        if target.is_guessable:
            connection.execute(table.delete().filter_by(**key))
        else:
            for message in Log(connection, row.conversation).messages([row.id]).values():
                insert = upsert(connection.dialect.name, table).on_conflict_do_nothing()
                connection.execute(insert, key | {"digest": message.digest})


def _suspects(
    connection: sa.Connection, table: sa.Table, earlier: Survey | None
) -> Iterator[sa.ColumnElement[bool]]:
    if (
        not earlier
        or table.name in CHANGED_IN_PLACE
        or not {"conversation", "seq"} <= {*table.c.keys()}
    ):
        yield sa.true()
        return
    yield from (_is(table, key) for key in earlier.found.get(table, ()))
    for conversation, head in _heads(connection).items():
        if head != (seen := earlier.heads.get(conversation, 0)):
            yield (table.c.conversation == conversation) & (table.c.seq > seen)


def _heads(connection: sa.Connection) -> dict[int, int]:
    return dict(connection.execute(sa.select(*schema.conversations.c["id", "seq"])).all())


def _key(table: sa.Table, row: Row) -> RowKey:
    return tuple(getattr(row, column.name) for column in table.primary_key)


def _is(table: sa.Table, key: RowKey) -> sa.ColumnElement[bool]:
    return sa.and_(*(column == part for column, part in zip(table.primary_key, key, strict=True)))


def _pages(
    connection: sa.Connection, table: sa.Table, where: sa.ColumnElement[bool]
) -> Iterator[Sequence[Row]]:
    query = table.select().where(where).order_by(*table.primary_key).limit(_PAGE)
    page = connection.execute(query).all()
    while page:
        yield page
        beyond = sa.tuple_(*table.primary_key) > _key(table, page[-1])
        page = connection.execute(query.where(beyond)).all() if len(page) == _PAGE else []


def _changes(
    connection: sa.Connection, table: sa.Table, page: Sequence[Row], target: Target
) -> Iterator[tuple[Row, Values]]:
    holdings = written(table)
    fetched = [n for n, holds in holdings.items() if holds not in (Holds.INLINE, Holds.PROMPT)]
    texts = contents.fetch(connection, (getattr(row, name) for row in page for name in fetched))
    for row in page:
        values = _decoded(connection, holdings, row, texts)
        if table is schema.receipts and values["segments"] is None:
            # One that is too damaged to read cannot be shown to be clean.
            yield row, target.rewrite(table, row, values) | {"segments": Prompt((), 0, False)}
        elif (rewritten := target.rewrite(table, row, values)) != values:
            yield row, rewritten


def _decoded(
    connection: sa.Connection, holdings: Mapping[str, Holds], row: Row, texts: Mapping[bytes, str]
) -> Values:
    values: Values = {}
    for name, holds in holdings.items():
        stored = getattr(row, name)
        if holds is Holds.PROMPT:
            if name == "segments":  # It is read together with what the proxy relayed.
                values[name] = _prompt(Log(connection, row.conversation), row.message)
        elif stored is None or holds is Holds.INLINE:
            values[name] = stored
        elif holds is Holds.PARTS:
            values[name] = tuple(contents.fetch_list(connection, stored))
        elif holds is Holds.CONTENT and row.multipart:
            values[name] = tuple(map(json.loads, contents.fetch_list(connection, stored)))
        else:
            values[name] = json.loads(texts[stored]) if holds is Holds.JSON else texts[stored]
    return values


def _prompt(log: Log, reply: int) -> Prompt | None:
    try:
        return receipts.rebuild(log, reply).prompt
    except StoreError:
        return None


def _encoded(texts: Pending, table: sa.Table, row: Row, values: Values) -> Values:
    stored = dict(values)
    for name, holds in written(table).items():
        value = values.get(name)
        if value is None or holds is Holds.INLINE:
            continue
        if holds is Holds.PROMPT:
            stored |= receipts.stored(texts, value) | {"removed": True}
        elif holds is Holds.PARTS:
            stored[name] = texts.add_list(value)
        elif holds is Holds.CONTENT and isinstance(value, tuple):
            stored[name] = texts.add_list(map(compact_json, value))
        else:
            stored[name] = texts.add(compact_json(value) if holds is Holds.JSON else value)
    if table is schema.messages:
        message = Message(row.role, values["content"], fields=values["fields"] or {})
        multipart = isinstance(message.content, tuple)
        # Signed thinking is refused once it or its message is altered, so it is never sent again.
        stored |= {"size": len(message.full_text), "multipart": multipart, "bound_to": None}
    return stored
