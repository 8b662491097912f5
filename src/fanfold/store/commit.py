"""One transaction on one conversation: lock, append facts, refresh views, check rules, publish.

Either all of it happens or none of it does, so no reader sees a view that breaks a rule.
"""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import sqlalchemy as sa

from fanfold.message import Message
from fanfold.store import batches, changes, contents, index, rules, schema, views
from fanfold.store.contents import compact_json
from fanfold.store.log import Log
from fanfold.store.records import Change, Covered, Key, Measure, Note, Settings, Summary
from fanfold.store.sql import CONVERSATION, to_microseconds, visible
from fanfold.store.statements import execute_many

_heads, _summaries = schema.conversations, schema.summaries
_LOCK = (
    _heads.update()
    .where(_heads.c.id == CONVERSATION)
    .values(seq=_heads.c.seq + 1)
    .returning(_heads.c.seq)
)
# Machines that share a server also share its clock.
_LOCK_WITH_CLOCK = _LOCK.returning(sa.func.clock_timestamp(type_=sa.DateTime(timezone=True)))
_REACHING_PAST = visible(_summaries, _summaries.c.id).where(
    _summaries.c.last_message > sa.bindparam("kept")
)
_RETIRED_PAST = visible(schema.retirements, *schema.retirements.c["kind", "item"]).where(
    schema.retirements.c.kind.in_(("note", "message")),
    schema.retirements.c.cause > sa.bindparam("kept"),
)


class Commit(Log):
    """Facts are buffered, and show in reads only after `flush`."""

    def __init__(self, connection: sa.Connection, conversation: int, action: str) -> None:
        super().__init__(connection, conversation)
        shared = connection.dialect.name == "postgresql"
        locked = self.query(_LOCK_WITH_CLOCK if shared else _LOCK).one()
        self.seq: int = locked.seq
        self.head = self.seq - 1
        # Read under the lock, so times follow commits.
        self.now: datetime = locked[1].astimezone() if shared else datetime.now().astimezone()
        self.action = action
        self.texts = contents.Pending()
        self._facts: dict[sa.Table, list[dict[str, Any]]] = defaultdict(list)
        self._touched: dict[str, set[int]] = defaultdict(set)
        self._unindexed: list[Message] = []
        self._difference: views.Difference = {}
        self._appended = range(0)
        self._folded: list[int] = []
        self._unfolded: list[int] = []
        self._rules: list[tuple[rules.Rule, dict[str, Any]]] = [(r, {}) for r in rules.WINDOW_RULES]

    def add(self, table: sa.Table, **values: Any) -> None:
        self._facts[table].append({"conversation": self.conversation, "seq": self.seq, **values})

    def configure(self, settings: Settings) -> None:
        values = dict(vars(settings))
        values["system"] = self.texts.add(settings.system)
        for name in schema.LISTED_SETTINGS:
            values[name] = self.texts.add(compact_json(values[name]))
        values["rates"] = compact_json(settings.rates)
        self.add(schema.settings, **values)

    def append(self, message: Message) -> None:
        at, content = message.at or self.now, message.content
        if isinstance(content, tuple):
            digest: bytes | None = self.texts.add_list(map(compact_json, content))
        else:
            digest = None if content is None else self.texts.add(content)
        self.add(
            schema.messages,
            id=message.id,
            role=message.role,
            name=message.name,
            at=to_microseconds(at),
            utc_offset=(at.utcoffset() or timedelta()) // timedelta(seconds=1),
            content=digest,
            multipart=isinstance(content, tuple),
            fields=self.texts.add(compact_json(message.fields)) if message.fields else None,
            size=len(message.full_text),
            importance=message.importance,
            trusted=message.trusted,
            directs=message.directs,
            revises=message.revises,
            call=message.call,
            last_reply=message.last_reply,
            bound_to=message.bound_to,
            dated=message.dated,
            origin=message.origin,
        )
        self._appended = range(self._appended.start or message.id, message.id + 1)
        self._unindexed.append(message)
        self._touched["message"].add(message.id)

    def pin(self, message: int, pinned: bool) -> None:
        self.add(schema.pins, message=message, pinned=pinned)
        self._touched["message"].add(message)

    def rate(self, message: int, importance: int, rater: str) -> None:
        self.add(schema.ratings, message=message, importance=importance, rater=rater)
        self._touched["message"].add(message)

    def measure(self, key: Key, measure: Measure) -> None:
        kind, item = key
        self.add(schema.measures, kind=kind, item=item, **measure._asdict())
        self._touched[kind].add(item)

    def fold(self, summary: Summary, covered: Covered) -> None:
        quotes = [(q.message.id, q.start, q.end, q.weight, int(q.unread)) for q in summary.quotes]
        text = None if summary.text is None else self.texts.add(summary.text)
        columns = {name: value for name, value in vars(summary).items() if name != "memo"}
        self.add(_summaries, **columns | {"quotes": compact_json(quotes), "text": text})
        for kind, items in zip(("message", "summary"), covered, strict=True):
            for item in items:
                self.add(schema.covers, kind=kind, item=item, summary=summary.id)
        self._touch_fold(summary.id, covered)
        self._folded.append(summary.id)

    def unfold(self, summary: int) -> None:
        self.add(schema.retirements, kind="summary", item=summary, cause=None)
        self._touch_fold(summary, self.covered([summary]))
        self._unfolded.append(summary)

    def _touch_fold(self, summary: int, covered: Covered) -> None:
        self._touched["message"].update(covered.messages)
        self._touched["summary"].update([summary, *covered.summaries])

    def note(self, note: Note) -> None:
        stored = {"parts": self.texts.add_list(note.parts), "sources": compact_json(note.sources)}
        self.add(schema.notes, **vars(note) | stored)
        self._touched["note"].add(note.id)

    def retire_note(self, note: int, cause: int | None) -> None:
        self.add(schema.retirements, kind="note", item=note, cause=cause)
        self._touched["note"].add(note)

    def retire_message(self, message: int, cause: int) -> None:
        """Abandon one message that a later one replaces. No live summary may cover it."""
        self.add(schema.retirements, kind="message", item=message, cause=cause)
        self._touched["message"].add(message)

    def rewind(self, kept: int) -> None:
        """Abandon every message after `kept`, and with them each summary that covers one."""
        self.add(schema.rewinds, kept=kept, through=self.last(schema.messages))
        voided = set(self.query(_REACHING_PAST, kept=kept).scalars())
        exposed = self.covered(voided)
        self._touched["message"].update(item for item in exposed.messages if item <= kept)
        self._touched["summary"].update(set(exposed.summaries) - voided)
        for kind, item in self.query(_RETIRED_PAST, kept=kept):
            self._touched[kind].add(item)
        for row in self.window_rows():
            self._touched[row.kind].add(row.item)

    def touch(self, key: Key) -> None:
        """Refresh a row of the window although no fact about it changed."""
        self._touched[key[0]].add(key[1])

    def require(self, rule: rules.Rule, **parameters: Any) -> None:
        """Hold this commit to one more rule, which is checked once the views are refreshed."""
        self._rules.append((rule, parameters))

    def flush(self) -> None:
        """Write the facts so far and refresh the views that they touch."""
        self.texts.flush(self.connection)
        for table, rows in self._facts.items():
            execute_many(self.connection, _insert(table), rows)
        index.add(self.connection, self.conversation, self._unindexed)
        if "note" in self._touched:  # Only a rewind or a change to a note can lose a batch.
            self.require(batches.UNREAD_BATCH)
        for kind, items in self._touched.items():
            refreshed = views.refresh(self.connection, self.conversation, kind, items)
            for key, (before, after) in refreshed.items():
                self._difference[key] = (self._difference.get(key, (before,))[0], after)
        self._facts.clear()
        self._unindexed.clear()
        self._touched.clear()
        vars(self).pop("path", None)

    def finish(self) -> None:
        self.flush()
        for rule, parameters in self._rules:
            rule.check(self.connection, conversation_id=self.conversation, **parameters)
        changes.publish(self.connection, self.conversation, self._net_change())

    def _net_change(self) -> Change:
        tokens, budget = self.query(rules.WINDOW_SIZE).one()
        net = {key: pair for key, pair in sorted(self._difference.items()) if pair[0] != pair[1]}
        growth = sum(
            (after.tokens or 0 if after else 0) - (before.tokens or 0 if before else 0)
            for before, after in net.values()
        )
        return Change(
            seq=self.seq,
            at=self.now,
            action=self.action,
            appended=self._appended,
            entered=tuple(after for _, after in net.values() if after),
            left=tuple(key for key, (_, after) in net.items() if after is None),
            folded=tuple(self._folded),
            unfolded=tuple(self._unfolded),
            tokens_before=tokens - growth,
            tokens_after=tokens,
            budget=budget,
        )


@cache
def _insert(table: sa.Table) -> sa.Insert:
    return table.insert()
