"""Removing whole messages. Each keeps its id, role and time, so that the log keeps its shape.

Its copies are known by what they cite, not by what they say. Another message with the same words
is another message, and stays.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import sqlalchemy as sa

from fanfold.conversation import receipts
from fanfold.purge.rewriting import Values
from fanfold.store import (
    DIRECTIVE_KINDS,
    Holds,
    Log,
    Row,
    compact_json,
    erasure,
    schema,
    visible,
    written,
)
from fanfold.text import masks
from fanfold.text.masks import REMOVED
from fanfold.window import Prompt, Segment, render

_summaries, _notes, _batches = schema.summaries, schema.notes, schema.batches
_RETOLD = visible(_summaries, *_summaries.c["id", "first_message", "last_message"]).where(
    _summaries.c.text.is_not(None)
)
_NOTES = visible(_notes, *_notes.c["id", "kind", "message", "sources"])
_OWN_WORDS = (*DIRECTIVE_KINDS, "recall")
"""These notes repeat the message that they stand beside."""


class Removal:
    is_guessable = False

    def __init__(self, connection: sa.Connection, messages: Mapping[int, Collection[int]]) -> None:
        """`messages` are ids, by the conversation that they were first said in."""
        self.messages = {owner: frozenset(ids) for owner, ids in messages.items() if ids}
        self._seen: dict[int, set[int]] = defaultdict(set)
        for owner, ids in self.messages.items():
            for viewer, last_seen in erasure.viewers(connection, owner).items():
                self._seen[viewer].update(item for item in ids if item <= last_seen)
        self._seen = {viewer: ids for viewer, ids in self._seen.items() if ids}
        self._copies = {v: _copies(Log(connection, v), ids) for v, ids in self._seen.items()}
        # A stream is counted in characters, so a batch keeps its length.
        self._batches = {
            owner: {row.message for row in Log(connection, owner).facts(_batches, "message", ids)}
            for owner, ids in self.messages.items()
        }
        self._texts = {
            owner: {row.content for row in Log(connection, owner).facts(schema.messages, "id", ids)}
            for owner, ids in self.messages.items()
        }

    def scope(self, table: sa.Table) -> sa.ColumnElement[bool]:
        if not self._seen or (
            table not in (schema.messages, _summaries) and "message" not in table.c
        ):
            return sa.false()
        ids = [item for seen in self._seen.values() for item in seen]
        among = table.c.conversation.in_(self._seen)
        if table is schema.messages:
            return among & table.c.id.between(min(ids), max(ids))
        if table is _summaries:
            return among & (table.c.last_message >= min(ids))
        return among if table in (_notes, schema.events) else among & (table.c.message >= min(ids))

    def rewrite(self, table: sa.Table, row: Row, values: Values) -> Values:
        ids, copies = self._seen[row.conversation], self._copies[row.conversation]
        if table is schema.messages:
            if row.id not in self.messages.get(row.conversation, ()):
                return values
            text = masks.mask(row.size) if row.id in self._batches[row.conversation] else REMOVED
            fields = masks.frame_of(values["fields"] or {}) or None
            return {"name": None, "content": text, "fields": fields}
        if table is _summaries:
            quotes = json.loads(row.quotes)
            if (kept := [quote for quote in quotes if quote[0] not in ids]) != quotes:
                values = values | {"quotes": compact_json(kept)}
            return values | {"text": None, "author": None} if f"s{row.id}" in copies else values
        if table is _notes:
            text = REMOVED if row.start is None else masks.mask(len(values["parts"][0]))
            return {"parts": (text,)} if f"n{row.id}" in copies else values
        if table is schema.receipts:
            prompt = values["segments"]
            return values | {"segments": prompt and _without(prompt, ids, copies)}
        # What a person tells an agent waits as an event, and only later becomes a message.
        waited = (
            table is schema.events
            and row.text
            and row.text in self._texts.get(row.conversation, ())
        )
        if row.message not in ids and not waited:
            return values
        if table is schema.alternatives:
            return values | {"reply": {"role": "assistant", "content": REMOVED}}
        holdings = written(table)
        about_it = (n for n, value in values.items() if value and holdings[n] is Holds.TEXT)
        return values | dict.fromkeys(about_it, REMOVED)


def _copies(log: Log, ids: set[int]) -> set[str]:
    """By their segments' ids, the notes that repeat these messages and the retellings of them."""
    ordered = sorted(ids)
    found = {
        f"{part}{item}"
        for item, first, last in log.query(_RETOLD)
        for part in "sw"  # A work record is two segments.
        if bisect_left(ordered, first) < bisect_left(ordered, last + 1)
    }
    for item, kind, message, sources in log.query(_NOTES):
        quotes_one = kind not in DIRECTIVE_KINDS and not ids.isdisjoint(json.loads(sources))
        if quotes_one or (kind in _OWN_WORDS and message in ids):
            found.add(f"n{item}")
    return found


def _without(prompt: Prompt, ids: set[int], copies: set[str]) -> Prompt:
    shown = (s.sources[0] for s in prompt.segments if s.kind in ("message", "pin"))
    recalled = "".join(segment.text for segment in prompt.segments if segment.kind == "recall")
    # Recall may close by repeating the request, and may hold the note of a fold.
    has_note = render.NOTE_LABEL in recalled and any(copy[0] == "s" for copy in copies)
    if has_note or max(shown, default=0) in ids:
        copies = copies | {"recall"}

    def rewritten(segment: Segment) -> Segment:
        cited = ids.intersection(segment.sources)
        if (
            cited and segment.kind == "summary" and segment.id not in copies
        ):  # Each quote is a part, and opens with its id.
            labels = tuple(f"#{item} " for item in cited)
            parts = (f"{REMOVED}\n" if str(p).startswith(labels) else p for p in segment.parts)
            return replace(segment, parts=tuple(parts))
        return receipts.emptied(segment) if cited or segment.id in copies else segment

    segments = tuple(map(rewritten, prompt.segments))
    return (
        prompt if segments == prompt.segments else replace(prompt, segments=segments, relayed=None)
    )
