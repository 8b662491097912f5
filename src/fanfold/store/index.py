"""The search index: for each conversation and term, the messages that use it.

It is an ordinary table, so both databases rank alike, and one conversation's size neither slows
nor skews another. A row holds one term's postings for a block of 4,096 messages, three ASCII
characters each: two for the place in the block, one for the term's count and the message's length.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.message import Message
from fanfold.store import schema
from fanfold.store.sql import CONVERSATION, KEYS, by_keys, upsert
from fanfold.store.terms import terms

BLOCK = 64 * 64
_WIDTH = 3
_ZERO = ord("0")
_COUNTS = (1, 2, 3, 6)
_LENGTHS = (2, 4, 6, 8, 11, 15, 20, 27, 36, 50, 80, 140, 300, 700, 2000, 8000)

SHAPES = tuple((count, length) for count in _COUNTS for length in _LENGTHS)
"""What a posting's shape stands for: roughly, the term's count and the message's count of terms."""


class Postings(NamedTuple):
    frequency: int
    """How many messages use the term, whether or not all were read."""
    shapes: dict[int, int]
    """By message id, an index into SHAPES."""


_postings, _lineage = schema.postings, schema.lineage
_inherited = _lineage.join(
    _postings,
    (_postings.c.conversation == _lineage.c.ancestor)
    & (_postings.c.block <= _lineage.c.last_message // BLOCK),
)
_wanted = (_lineage.c.conversation == CONVERSATION) & _postings.c.term.in_(KEYS)
SIZES = (
    sa.select(_postings.c.term, sa.func.sum(sa.func.length(_postings.c.entries)))
    .select_from(_inherited)
    .where(_wanted)
    .group_by(_postings.c.term)
)
ENTRIES = (
    sa.select(_postings.c.term, _postings.c.block, _postings.c.entries, _lineage.c.last_message)
    .select_from(_inherited)
    .where(_wanted)
)
_NEWEST_ENTRIES = ENTRIES.order_by(_postings.c.block.desc()).limit(sa.bindparam("blocks"))


def entries_for(messages: Iterable[Message]) -> dict[tuple[str, int], str]:
    """What these messages add to the index, by term and block."""
    entries: dict[tuple[str, int], str] = defaultdict(str)
    for message in messages:
        block, place = divmod(message.id, BLOCK)
        where = chr(_ZERO + place // 64) + chr(_ZERO + place % 64)
        counts = terms(message.full_text)
        length = _nearest(_LENGTHS, min(counts.total(), _LENGTHS[-1]))
        for term, count in counts.items():
            shape = _nearest(_COUNTS, min(count, _COUNTS[-1])) * len(_LENGTHS) + length
            entries[term, block] += where + chr(_ZERO + shape)
    return entries


def add(connection: sa.Connection, conversation: int, messages: Iterable[Message]) -> None:
    rows = [
        {"conversation": conversation, "term": term, "block": block, "entries": entries}
        for (term, block), entries in sorted(entries_for(messages).items())
    ]
    if rows:
        connection.execute(_append(connection.dialect.name), rows)


def look_up(
    connection: sa.Connection, conversation: int, wanted: Collection[str], before: int, most: int
) -> dict[str, Postings]:
    """Read the postings of messages older than `before`, about `most` of them in all.

    The rarest terms are read whole. The others share what is left, and give their newest.
    """
    sizes = by_keys(connection, SIZES, wanted, conversation_id=conversation)
    frequencies = sorted((size // _WIDTH, term) for term, size in sizes)
    whole: list[str] = []
    for frequency, term in frequencies:
        if frequency > most * 0.8:
            break
        whole.append(term)
        most -= frequency

    shapes: dict[str, dict[int, int]] = defaultdict(dict)
    for term, block, entries, last in by_keys(
        connection, ENTRIES, whole, conversation_id=conversation
    ):
        shapes[term].update(_decode(block, entries, min(last, before - 1)))
    found = {term: Postings(len(shapes[term]), shapes[term]) for term in whole if shapes[term]}

    common = frequencies[len(whole) :]
    for frequency, term in common:
        share = most // len(common) + 1
        blocks = share * (before // BLOCK + 1) // frequency + 2
        parameters = {"conversation_id": conversation, "keys": [term], "blocks": blocks}
        newest: dict[int, int] = {}
        for _, block, entries, last in connection.execute(_NEWEST_ENTRIES, parameters).all():
            if (room := share - len(newest)) > 0:
                newest.update(_decode(block, entries[-room * _WIDTH :], min(last, before - 1)))
        found[term] = Postings(frequency, newest)
    return found


def _decode(block: int, entries: str, last: int) -> Iterator[tuple[int, int]]:
    codes = entries.encode()
    base = block * BLOCK - _ZERO * 65
    for high, low, shape in zip(codes[::_WIDTH], codes[1::_WIDTH], codes[2::_WIDTH], strict=False):
        if (message := base + high * 64 + low) <= last:
            yield message, shape - _ZERO


@cache
def _nearest(steps: tuple[int, ...], value: int) -> int:
    return min(range(len(steps)), key=lambda index: abs(steps[index] - value))


@cache
def _append(dialect: str) -> sa.Executable:
    insert = upsert(dialect, _postings)
    return insert.on_conflict_do_update(
        index_elements=["conversation", "term", "block"],
        set_={"entries": _postings.c.entries + insert.excluded.entries},
    )
