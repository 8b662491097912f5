"""What a conversation borrows from earlier ones in the same folder.

All that crosses is logged as a message that names its source. So it is in receipts like any other,
and a purge of the original takes it too. What was borrowed is never lent on.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa

from fanfold import harness, tuning
from fanfold.conversation.edit import Edit
from fanfold.memory import admit, search
from fanfold.message import Message
from fanfold.store import (
    DIRECTIVE_KINDS,
    Commit,
    Log,
    Note,
    borrowings,
    derived,
    events,
    schema,
    terms,
)
from fanfold.store.borrowings import Source
from fanfold.text import dates, excerpts
from fanfold.text.masks import REMOVED
from fanfold.window import shares

_FOLDER = "folder"
_MOST_LENDERS, _MOST_SEARCHED = 50, 10
_MOST_HITS, _PASSAGE, _SHORTEST_REPORT, _LOOKED_BACK = 3, 600, 200, 60
_LONGEST_QUERY = 2000


class Quote(NamedTuple):
    source: Source
    label: str
    """Where and when it was said."""
    text: str

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


def set_folder(commit: Commit, folder: str, *, lends: bool) -> None:
    """One that `lends` is the operator's own, and no subagent's."""
    events.add(commit, _FOLDER, folder, number=int(lends))


def folder_of(log: Log) -> str:
    event = events.last(log, _FOLDER)
    return event.text if event else ""


def _lenders(log: Log) -> list[tuple[str, Log]]:
    """The other conversations in its folder, each with its name, the newest first."""
    own, other, heads = schema.events.alias(), schema.events.alias(), schema.conversations
    query = (
        sa.select(heads.c.name, heads.c.id)
        .join_from(heads, other, (other.c.conversation == heads.c.id) & (other.c.kind == _FOLDER))
        .join(own, (own.c.conversation == log.conversation) & (own.c.kind == _FOLDER))
        .where(own.c.text == other.c.text, own.c.number == 1, other.c.number == 1)
        .where(heads.c.id != log.conversation)
        .order_by(heads.c.id.desc())
        .limit(_MOST_LENDERS)
    )
    return [(name, Log(log.connection, item)) for name, item in log.connection.execute(query).all()]


def borrow(edit: Edit, request: Message) -> list[Message]:
    """Log what bears on a request that is about to be logged. A new log first gets its opening."""
    lenders, logged = _lenders(edit.commit), list[Message]()
    room = shares(edit.window).room * tuning.BORROWED_SHARE * tuning.DENSE_TOKEN
    had = set(borrowings.of(edit.commit))
    if not edit.window.newest:
        for quote, note in _directives(lenders, room):
            logged.append(_log(edit, "A standing instruction from before", [quote]))
            copied = replace(
                note, id=edit.window.next_id("note"), message=logged[-1].id, sources=()
            )
            edit.window.add_note(copied, keep=0)
            had.add(quote.source)
        for quote in islice(_reports(lenders, int(room)), 1):
            logged.append(
                _log(edit, "The last report in this folder. It may be out of date", [quote])
            )
            had.add(quote.source)
    asked = harness.read(request.text).words[:_LONGEST_QUERY]
    hits = _hits(lenders, asked, int(room), had, is_asked_for=False)
    if hits:
        logged.append(_log(edit, "Recalled from earlier conversations in this folder", hits))
    return logged


def looked_up(commit: Commit, query: str, characters: int) -> list[Quote]:
    """For a model's own search."""
    return _hits(_lenders(commit), query, characters, set(), is_asked_for=True)


def _log(edit: Edit, heading: str, quotes: list[Quote]) -> Message:
    text = "\n".join([f"{heading}.", *map(str, quotes)])
    message = Message("system", text, at=edit.commit.now, trusted=False, origin="borrowed")
    logged = admit(edit.window, message)
    borrowings.add(edit.commit, logged.id, (quote.source for quote in quotes))
    return logged


def _quote(name: str, log: Log, message: Message, text: str) -> Quote:
    day = dates.spell(message.at.date()) if message.at and message.dated else "undated"
    label = f"[{name}, {day}] {message.speaker}"
    return Quote(borrowings.source_of(log, message.id), label, text)


def _directives(lenders: list[tuple[str, Log]], room: float) -> list[tuple[Quote, Note]]:
    """The newest that fit, in the order in which they were said."""
    found: dict[str, tuple[Quote, Note]] = {}
    removed: set[Source] = set()
    for name, log in lenders:
        held = log.notes(row.item for row in log.window_rows() if row.kind == "note").values()
        notes = [note for note in held if note.kind in DIRECTIVE_KINDS]
        for note in sorted(notes, key=lambda note: note.message, reverse=True):
            message, text = log.message(note.message), note.parts[0]
            quote = _quote(name, log, message, text)
            is_new = text not in found and quote.source not in removed
            if note.weight >= 0 and is_new and not message.origin and len(text) < room:
                found[text], room = (quote, note), room - len(text)
        # One that a person has removed from a later conversation stays removed.
        noted = {note.message for note in notes}
        lifted = derived.ever_noted(log) - noted
        removed.update(source for source, copy in borrowings.of(log).items() if copy in lifted)
    return list(found.values())[::-1]


def _reports(lenders: list[tuple[str, Log]], characters: int) -> Iterator[Quote]:
    """The last that the model made to a person in each conversation, the latest first."""
    found = []
    for name, log in lenders[:_MOST_SEARCHED]:
        latest = log.messages(log.path.latest(_LOOKED_BACK)).values()
        replies = [m for m in latest if m.role == "assistant" and not m.tool_calls]
        replies = [reply for reply in replies if reply.text.strip() not in ("", REMOVED)]
        full = [reply for reply in replies if len(reply.text) >= _SHORTEST_REPORT]
        found += [(reply.at, name, log, reply) for reply in (full or replies)[-1:]]
    for _, name, log, reply in sorted(found, key=lambda each: (each[0], each[1]), reverse=True):
        cut = reply.text[:characters]
        yield _quote(name, log, reply, cut if cut == reply.text else f"{cut}…")


def _hits(
    lenders: list[tuple[str, Log]], query: str, room: int, had: set[Source], *, is_asked_for: bool
) -> list[Quote]:
    """Unasked, only what a person or the model said, and only if it has much of the query."""
    wanted = terms(query, query=True).keys()
    needed = 1 if is_asked_for else min(4, max(2, len(wanted) // 2))
    found: list[tuple[int, Quote]] = []
    for name, log in lenders[: _MOST_SEARCHED if len(wanted) >= needed else 0]:
        for hit in search.by_index(log, query, 3 * _MOST_HITS):
            message = hit.message
            is_talk = message.author in ("person", "model") and not message.tool_calls
            if message.origin == "borrowed" or not (is_talk or is_asked_for):
                continue
            text = harness.read(message.text).words if message.author == "person" else hit.text
            spans = excerpts.best_passages(text, dict.fromkeys(wanted, 1.0), _PASSAGE)
            text = text if len(text) <= _PASSAGE else " … ".join(text[a:b] for a, b in spans)
            quote, shared = _quote(name, log, message, text), len(wanted & terms(text).keys())
            if shared >= needed and quote.source not in had and not _quotes_others(log, message):
                found.append((shared, quote))
    best: list[Quote] = []
    for _, quote in sorted(found, key=lambda pair: -pair[0]):
        if len(best) < _MOST_HITS and len(str(quote)) <= room and quote.source not in had:
            best.append(quote)
            room, had = room - len(str(quote)), had | {quote.source}
    return best


def _quotes_others(log: Log, message: Message) -> bool:
    return bool(message.call and log.facts(schema.borrowings, "message", [message.id]))
