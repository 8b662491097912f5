"""Reading one conversation's facts. Everything read through one `Log` is from one moment."""

import json
from bisect import bisect_left
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache, cached_property
from itertools import islice
from typing import Any

import sqlalchemy as sa

from fanfold.errors import NotFound
from fanfold.message import Message
from fanfold.store import contents, index, schema, views
from fanfold.store.records import Covered, Note, Outline, Quote, Settings, Summary, WindowRow
from fanfold.store.sql import CONVERSATION, Select, from_microseconds, visible
from fanfold.store.statements import KEYS, Row, Rows, by_keys, execute

_messages, _covers, _rewinds = schema.messages, schema.covers, schema.rewinds

_HEAD = sa.select(schema.conversations.c.seq).where(schema.conversations.c.id == CONVERSATION)
_SETTINGS = (
    sa.select(schema.settings)
    .where(schema.settings.c.conversation == CONVERSATION)
    .order_by(schema.settings.c.seq.desc())
    .limit(1)
)
_PURGED = visible(schema.commits, schema.commits.c.seq).where(
    schema.commits.c.seq > sa.bindparam("after"), schema.commits.c.action == "purge"
)
_REWINDS = visible(_rewinds, *_rewinds.c["kept", "through", "seq"])
_retirements, _summaries = schema.retirements, schema.summaries
_REPLACED = visible(
    _retirements, (_retirements.c.item - 1).label("kept"), *_retirements.c["item", "seq"]
).where(_retirements.c.kind == "message", ~views.abandoned(_retirements.c.cause))
_ABANDONED = sa.union_all(_REWINDS, _REPLACED)
_TOMBSTONES = (
    sa.select(*schema.tombstones.c["message", "digest"])
    .join(schema.lineage, schema.lineage.c.ancestor == schema.tombstones.c.conversation)
    .where(schema.lineage.c.conversation == CONVERSATION)
    .where(schema.tombstones.c.message <= schema.lineage.c.last_message)
)
_WITH_NOTES = visible(_summaries, _summaries.c.id).where(
    sa.text(schema.HAS_NOTE), _summaries.c.id > sa.bindparam("after")
)
OUTLINES = visible(
    _messages,
    *_messages.c["id", "role", "name", "at", "utc_offset", "size"],
    views.importance(_messages),
).where(_messages.c.id.in_(KEYS))
MESSAGES = OUTLINES.add_columns(
    *_messages.c["content", "multipart", "fields", "trusted", "directs", "revises"],
    *_messages.c["call", "last_reply", "bound_to", "dated", "origin"],
)
_RESULTS = visible(_messages, _messages.c.id).where(_messages.c.call == sa.bindparam("call"))
_ANCESTORS = (
    sa.select(schema.lineage.c.ancestor, schema.lineage.c.last_message)
    .where(schema.lineage.c.conversation == CONVERSATION)
    .order_by(schema.lineage.c.ancestor.desc())
)
_revising = (
    sa.select(_messages.c.id)
    # SQLite would rather walk the primary key, through the whole log if few messages revise.
    .with_hint(_messages, "INDEXED BY messages_that_revise", "sqlite")
    .where(
        _messages.c.conversation == sa.bindparam("owner"),
        sa.text("revises > 0"),  # Written out, or the partial index could not be used.
        _messages.c.id.between(sa.bindparam("first"), sa.bindparam("last")),
    )
)
_LATEST_REVISIONS = _revising.order_by(_messages.c.id.desc()).limit(sa.bindparam("most"))
_FIRST_REVISIONS = _revising.order_by(_messages.c.id).limit(sa.bindparam("most"))
COVERED = visible(_covers, _covers.c.kind, _covers.c.item).where(_covers.c.summary.in_(KEYS))


class LiveIds:
    """Which message ids are still part of a conversation, after its rewinds."""

    def __init__(self, last: int, rewinds: Iterable[tuple[int, int]] = ()) -> None:
        """Take the ids from 1 to `last`, less those in (kept, through] for each rewind."""
        self._runs: list[range] = []
        start = 1
        for kept, through in [*sorted(rewinds), (last, last)]:
            if start <= kept:
                self._runs.append(range(start, kept + 1))
            start = max(start, through + 1)
        self._ends = [run[-1] for run in self._runs]

    def _run_at(self, message: int) -> int:
        return bisect_left(self._ends, message)

    def __contains__(self, message: int) -> bool:
        place = self._run_at(message)
        return place < len(self._runs) and message in self._runs[place]

    def among(self, messages: Iterable[int]) -> list[int]:
        """Those of these that are live, in the order given."""
        live = self._runs[0] if len(self._runs) == 1 else self
        return [message for message in messages if message in live]

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    @property
    def newest(self) -> int:
        return self._runs[-1][-1] if self._runs else 0

    def latest(self, most: int) -> list[int]:
        return list(islice(self.before(self.newest + 1), most))

    def after(self, message: int) -> Iterator[int]:
        for place in range(self._run_at(message + 1), len(self._runs)):
            run = self._runs[place]
            yield from range(max(run.start, message + 1), run.stop)

    def before(self, message: int) -> Iterator[int]:
        """Newest first."""
        for place in range(min(self._run_at(message), len(self._runs) - 1), -1, -1):
            run = self._runs[place]
            yield from reversed(range(run.start, min(run.stop, message)))


@cache
def _by_key(table: sa.Table, key: str) -> Select:
    return visible(table, table).where(table.c[key].in_(KEYS))


@cache
def last_query(table: sa.Table, key: str) -> Select:
    """The highest key that a conversation sees, found with one seek for each ancestor."""
    lineage = schema.lineage
    highest = (
        sa.select(table.c[key])
        .where(table.c.conversation == lineage.c.ancestor, table.c.seq <= lineage.c.last_seq)
        .order_by(table.c[key].desc())
        .limit(1)
        .scalar_subquery()
    )
    return sa.select(sa.func.max(highest)).where(lineage.c.conversation == CONVERSATION)


class Log:
    def __init__(self, connection: sa.Connection, conversation: int) -> None:
        self.connection = connection
        self.conversation = conversation

    def query(self, query: sa.Executable, **parameters: Any) -> Rows:
        return execute(self.connection, query, conversation_id=self.conversation, **parameters)

    def scan(self, query: Select) -> Iterator[Row]:
        """For a query that is run once, and may give more rows than memory should hold."""
        by_pages = query.execution_options(yield_per=1000)
        yield from self.connection.execute(by_pages, {"conversation_id": self.conversation})

    def query_keys(self, query: sa.Executable, keys: Iterable[int]) -> Rows:
        return by_keys(self.connection, query, keys, conversation_id=self.conversation)

    def facts(self, table: sa.Table, key: str, keys: Iterable[int]) -> list[Row]:
        return list(self.query_keys(_by_key(table, key), keys))

    def last(self, table: sa.Table, key: str = "id") -> int:
        return self.query(last_query(table, key)).scalar() or 0

    @cached_property
    def head(self) -> int:
        """The number of the latest finished commit."""
        return int(self.query(_HEAD).one().seq)

    def check_exists(self) -> None:
        """Fails if the conversation has been purged, where most reads would just find nothing."""
        self.query(_HEAD).one()

    @cached_property
    def path(self) -> LiveIds:
        abandoned = [(row.kept, row.through) for row in self.query(_ABANDONED)]
        return LiveIds(self.last(_messages), abandoned)

    def purged_since(self, seq: int) -> bool:
        return seq != self.head and self.query(_PURGED, after=seq).first() is not None

    def settings(self) -> Settings:
        values = self.query(_SETTINGS).one()._asdict()
        del values["conversation"], values["seq"]
        digests = filter(None, (values[name] for name in ("system", *schema.LISTED_SETTINGS)))
        texts = contents.fetch(self.connection, list(digests))
        values["system"] = texts[values["system"]]
        for name in schema.LISTED_SETTINGS:
            values[name] = tuple(json.loads(texts[values[name]])) if values[name] else ()
        values["rates"] = tuple(json.loads(values["rates"] or "[]"))
        return Settings(**values)

    def window_rows(self) -> list[WindowRow]:
        return views.kept(self.connection, self.conversation)

    def recomputed_window(self) -> list[WindowRow]:
        return views.recomputed(self.connection, self.conversation)

    def abandoned_in(self, message: int) -> int:
        """The number of the commit that rewound past this message."""
        return int(min(r.seq for r in self.query(_ABANDONED) if r.kept < message <= r.through))

    def postings(
        self,
        terms: Collection[str],
        before: int,
        most: int,
        *,
        common: bool = True,
        later: Container[str] = (),
    ) -> dict[str, index.Postings]:
        """`later` are the terms of the message at `before`, whose own use must not count."""
        uses = ((term, n - (term in later)) for term, n in self.frequencies(terms).items())
        wanted = {term: n for term, n in uses if n}
        return index.look_up(self.connection, self.conversation, wanted, before, most, common)

    def frequencies(self, terms: Collection[str]) -> dict[str, int]:
        return index.frequencies(self.connection, self.conversation, terms)

    def new_words(self, after: int, most: int) -> list[str]:
        return index.new_words(self.connection, self.conversation, after, most)

    def outlines(self, ids: Iterable[int]) -> dict[int, Outline]:
        return {
            id_: Outline(id_, role, name, from_microseconds(at, offset), size, importance)
            for id_, role, name, at, offset, size, importance in self.query_keys(OUTLINES, ids)
        }

    def message(self, message_id: int) -> Message:
        """Any message in the log, even an abandoned one."""
        if not isinstance(message_id, int):
            raise NotFound(f"a message is named by its id, not by a {type(message_id).__name__}")
        if not 0 < message_id < schema.UNLIMITED or not (found := self.messages([message_id])):
            raise NotFound(f"there is no message {message_id!r} in this conversation")
        return found[message_id]

    def messages(self, ids: Iterable[int]) -> dict[int, Message]:
        """By id, in order."""
        rows = sorted(self.query_keys(MESSAGES, ids), key=lambda row: row.id)
        texts = contents.fetch(self.connection, (d for r in rows for d in (r.content, r.fields)))
        parts = {r.id: contents.split_digests(texts[r.content]) for r in rows if r.multipart}
        texts |= contents.fetch(self.connection, (d for listed in parts.values() for d in listed))
        return {
            row.id: Message(
                role=row.role,
                content=tuple(json.loads(texts[digest]) for digest in parts[row.id])
                if row.multipart
                else texts.get(row.content),
                name=row.name,
                at=from_microseconds(row.at, row.utc_offset),
                fields=json.loads(texts[row.fields]) if row.fields else {},
                id=row.id,
                importance=row.importance,
                trusted=row.trusted,
                directs=row.directs,
                revises=row.revises,
                call=row.call,
                last_reply=row.last_reply,
                bound_to=row.bound_to,
                dated=row.dated,
                origin=row.origin,
            )
            for row in rows
        }

    def results(self, call: Message) -> list[Message]:
        """The tool results that answer a message's calls."""
        found = self.query(_RESULTS, call=call.id).scalars() if call.tool_calls else ()
        return list(self.messages([item for item in found if item in self.path]).values())

    def revisions(self, among: range, most: int, *, latest: bool) -> list[int]:
        """The first or latest messages that sound like a change to something said earlier."""
        found: list[int] = []
        for owner, last in self.query(_ANCESTORS):
            limits = {"first": among.start, "last": min(last, among.stop - 1), "most": most}
            query = _LATEST_REVISIONS if latest else _FIRST_REVISIONS
            found += self.query(query, owner=owner, **limits).scalars()
        return [item for item in sorted(found, reverse=latest)[:most] if item in self.path]

    def latest_request(self) -> int:
        """The id of the newest message from a person, or 0."""
        older = self.path.before(schema.UNLIMITED)
        while page := list(islice(older, 50)):
            turns = [o.id for o in self.outlines(page).values() if o.role == "user"]
            if said := [m.id for m in self.messages(turns).values() if m.author == "person"]:
                return max(said)
        return 0

    def summaries(self, ids: Iterable[int]) -> dict[int, Summary]:
        rows = sorted(self.facts(schema.summaries, "id", ids), key=lambda row: row.id)
        quotes = {row.id: json.loads(row.quotes) for row in rows}
        quoted = self.messages({quote[0] for listed in quotes.values() for quote in listed})
        texts = contents.fetch(self.connection, (row.text for row in rows))
        return {
            row.id: Summary(
                row.id,
                row.first_message,
                row.last_message,
                row.message_count,
                row.first_day,
                row.last_day,
                tuple(
                    Quote(quoted[message], start, end, weight, bool(unread))
                    for message, start, end, weight, unread in quotes[row.id]
                ),
                texts.get(row.text),
                row.author,
                row.kind,
            )
            for row in rows
        }

    def count_folds(self) -> int:
        return self.last(_summaries)

    def is_empty(self) -> bool:
        return not (self.last(_messages) or self.last(schema.notes) or self.settings().system)

    def latest_receipt(self) -> int:
        """The id of the newest reply that has a receipt, or 0."""
        return self.last(schema.receipts, "message")

    def with_receipts(self, ids: Iterable[int]) -> set[int]:
        return {row.message for row in self.facts(schema.receipts, "message", ids)}

    def with_alternatives(self, ids: Iterable[int]) -> set[int]:
        return {row.message for row in self.facts(schema.alternatives, "message", ids)}

    def alternatives_in(self, commits: Iterable[int]) -> dict[int, int]:
        """By commit, the reply that it gave an alternative to."""
        return {row.seq: row.message for row in self.facts(schema.alternatives, "seq", commits)}

    def rewinds_in(self, commits: Iterable[int]) -> dict[int, int]:
        """By commit, the last message that its rewind kept."""
        return {row.seq: row.kept for row in self.facts(_rewinds, "seq", commits)}

    def unfolded(self, summaries: Iterable[int]) -> set[int]:
        rows = self.facts(_retirements, "item", summaries)
        return {row.item for row in rows if row.kind == "summary"}

    def tombstones(self) -> dict[int, bytes]:
        """By id, the digests that purged messages had."""
        return dict(self.query(_TOMBSTONES))

    def summaries_with_notes(self, after: int) -> list[Summary]:
        """Those past that id that hold a note by a person or the model, live or not."""
        return list(self.summaries(self.query(_WITH_NOTES, after=after).scalars()).values())

    def covered(self, summaries: Iterable[int]) -> Covered:
        rows = sorted(self.query_keys(COVERED, summaries), key=lambda row: row.item)
        return Covered(
            messages=tuple(item for kind, item in rows if kind == "message"),
            summaries=tuple(item for kind, item in rows if kind == "summary"),
        )

    def notes(self, ids: Iterable[int]) -> dict[int, Note]:
        return {
            row.id: Note(
                row.id,
                row.kind,
                row.message,
                tuple(contents.fetch_list(self.connection, row.parts)),
                tuple(json.loads(row.sources)),
                row.weight,
                row.start,
            )
            for row in sorted(self.facts(schema.notes, "id", ids), key=lambda row: row.id)
        }


Reading = Callable[[], AbstractContextManager[Log]]
"""Opens a short read. Whatever may wait on the network is done between such reads."""
