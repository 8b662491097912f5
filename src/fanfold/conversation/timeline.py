"""The size of each past prompt, read from its receipt's listing without loading any text."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from fanfold.store import Log, contents, events, schema, visible

FOLDED_AHEAD = "folded ahead"
"""The kind of event. It names the reply that the person was reading."""

_AT_ONCE = 200
_REPLIES = visible(schema.receipts, schema.receipts.c.message)
_FOLDS = visible(schema.summaries, schema.summaries.c.seq)


class TurnSize(NamedTuple):
    reply: int
    seq: int
    """The commit that logged the reply."""
    budget: int
    tokens: int
    unchanged: int
    """Leading tokens that the turn before had too, which a prefix cache could reuse."""
    cached: int | None
    """What the server said that it did reuse."""


def replies(log: Log) -> list[int]:
    """The ids of those with a receipt, in order."""
    path = log.path
    return sorted(item for item in log.query(_REPLIES).scalars() if item in path)


def neighbours(log: Log, reply: int) -> tuple[int | None, int | None]:
    """The replies with a receipt just before and just after this one."""

    def nearest(ids: Iterator[int]) -> int | None:
        while page := list(islice(ids, _AT_ONCE)):
            if found := log.with_receipts(page):
                return next(item for item in page if item in found)
        return None

    return nearest(log.path.before(reply)), nearest(log.path.after(reply))


def folds(log: Log) -> list[int]:
    """The commit of each fold, in order."""
    return sorted(log.query(_FOLDS).scalars())


def folded_ahead(log: Log) -> list[int]:
    """The replies after which the window was folded ahead of the next request, in order."""
    return sorted(event.message or 0 for event in events.after(log, FOLDED_AHEAD))


def sizes(log: Log, turns: Iterable[tuple[int | None, int]]) -> list[TurnSize]:
    """Each turn is given as the reply before it, if any, and its own."""
    turns = list(turns)
    wanted = {item for turn in turns for item in turn if item}
    rows = {row.message: row for row in log.facts(schema.receipts, "message", wanted)}
    listings = contents.fetch(log.connection, (row.segments for row in rows.values()))
    pages_of = {item: contents.split_digests(listings[row.segments]) for item, row in rows.items()}
    stored = contents.fetch(log.connection, (page for ps in pages_of.values() for page in ps))
    pages = {digest: json.loads(page) for digest, page in stored.items()}

    def size(before: int | None, reply: int) -> TurnSize:
        old, new = (
            [entry for page in pages_of.get(item or 0, ()) for entry in pages[page]]
            for item in (before, reply)
        )
        # An entry is an id, a kind, a size, and then all that decides the segment's bytes.
        same = takewhile(lambda pair: pair[0][3:] == pair[1][3:], zip(old, new, strict=False))
        row = rows[reply]
        return TurnSize(
            reply,
            row.seq,
            row.budget,
            sum(entry[2] for entry in new),
            sum(entry[2] for _, entry in same),
            json.loads(row.usage).get("cached_tokens"),
        )

    return [size(*turn) for turn in turns]
