"""The search index: for each conversation and term, the messages that use it.

It is an ordinary table, so both databases rank alike, and one conversation's size neither slows
nor skews another. A row holds one term's postings for a block of 4,096 messages, three ASCII
characters each: two for the place in the block, one for the term's count and the message's length.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.message import Message
from fanfold.store import schema
from fanfold.store.sql import CONVERSATION, upsert
from fanfold.store.statements import KEYS, by_keys, execute, execute_many
from fanfold.store.words import is_word, labels_in, name_parts, terms

BLOCK = 64 * 64
WIDTH = 3
_ZERO = ord("0")
_FROM_ZERO = bytes((code - _ZERO) % 256 for code in range(256))
_MOST_COMMON_TERMS = 6
_COUNTS = (1, 2, 3, 6)
_LENGTHS = (2, 4, 6, 8, 11, 15, 20, 27, 36, 50, 80, 140, 300, 700, 2000, 8000)

SHAPES = tuple((count, length) for count in _COUNTS for length in _LENGTHS)
"""What a posting's shape stands for: roughly, the term's count and the message's count of terms."""


class Postings(NamedTuple):
    frequency: int
    """How many messages use the term, whether or not all were read."""
    shapes: dict[int, int]
    """By message id, an index into SHAPES."""


_postings, _vocabulary, _lineage = schema.postings, schema.vocabulary, schema.lineage
_inherited = _lineage.join(
    _postings,
    (_postings.c.conversation == _lineage.c.ancestor)
    & (_postings.c.block <= _lineage.c.last_message // BLOCK),
)
_FREQUENCIES = (
    sa.select(_vocabulary.c.term, _vocabulary.c.frequency)
    .join_from(_lineage, _vocabulary, _vocabulary.c.conversation == _lineage.c.ancestor)
    .where(_lineage.c.conversation == CONVERSATION, _vocabulary.c.term.in_(KEYS))
)
_OWNERS = sa.select(_lineage.c.ancestor).where(_lineage.c.conversation == CONVERSATION)
_NEWEST_WORDS = (
    sa.select(_vocabulary.c.term)
    .where(_vocabulary.c.conversation == sa.bindparam("owner"))
    .where(_vocabulary.c.first_use > sa.bindparam("after"))
    .order_by(_vocabulary.c.first_use.desc(), _vocabulary.c.term.desc())
    .limit(sa.bindparam("most"))
)
_ENTRIES = (
    sa.select(_postings.c.term, _postings.c.block, _postings.c.entries, _lineage.c.last_message)
    .select_from(_inherited)
    .where(_lineage.c.conversation == CONVERSATION)
)
_ALL_ENTRIES = _ENTRIES.where(_postings.c.term.in_(KEYS))
_NEWEST_ENTRIES = (
    _ENTRIES.where(_postings.c.term == sa.bindparam("of_term"))
    .where(_postings.c.block >= sa.bindparam("from_block"))
    .order_by(_postings.c.block.desc())
)


def day_term(day: date) -> str:
    """Each message is also listed under its day, as a term that no text can produce."""
    return f"@{day.isoformat()}"


def speaker_term(term: str) -> str:
    """And under each term of its speaker's name."""
    return f":{term}"


def entries_for(messages: Iterable[Message]) -> dict[tuple[str, int], str]:
    """What these messages add to the index, by term and block."""
    blocks: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for message in messages:
        block, place = divmod(message.id, BLOCK)
        where, entries = chr(_ZERO + place // 64) + chr(_ZERO + place % 64), blocks[block]
        counts = terms(text := message.plain_text)
        length = _nearest(_LENGTHS, min(counts.total(), _LENGTHS[-1]))
        is_talk = message.role in ("user", "assistant")
        for part in name_parts(text) | (labels_in(message.text) if is_talk else set()):
            counts.setdefault(part, 1)
        if message.name:
            counts.update(map(speaker_term, terms(message.name)))
        if message.at and message.dated:
            counts[day_term(message.at.date())] = 1
        once = where + chr(_ZERO + length)
        for term, count in counts.items():
            often = count > 1 and _nearest(_COUNTS, min(count, _COUNTS[-1])) * len(_LENGTHS)
            entries[term].append(where + chr(_ZERO + often + length) if often else once)
    return {
        (term, block): "".join(listed)
        for block, entries in blocks.items()
        for term, listed in entries.items()
    }


def add(connection: sa.Connection, conversation: int, messages: Collection[Message]) -> None:
    uses: dict[str, int] = defaultdict(int)
    rows = []
    for (term, block), entries in sorted(entries_for(messages).items()):
        rows.append(
            {"conversation": conversation, "term": term, "block": block, "entries": entries}
        )
        uses[term] += len(entries) // WIDTH
    if rows:
        dialect, last = connection.dialect.name, max(message.id for message in messages)
        execute_many(connection, _accumulate(dialect, _postings, "entries"), rows)
        totals = [
            {
                "conversation": conversation,
                "term": term,
                "frequency": count,
                "first_use": last if is_word(term) else None,
            }
            for term, count in uses.items()
        ]
        execute_many(connection, _accumulate(dialect, _vocabulary, "frequency"), totals)


def frequencies(
    connection: sa.Connection, conversation: int, wanted: Collection[str]
) -> Counter[str]:
    """How many messages use each term. A branch also counts what its ancestors added later."""
    found = Counter[str]()
    for term, frequency in by_keys(connection, _FREQUENCIES, wanted, conversation_id=conversation):
        found[term] += frequency
    return found


def new_words(connection: sa.Connection, conversation: int, after: int, most: int) -> list[str]:
    """The newest words that were first used after a message. An ancestor may repeat some."""
    found: list[str] = []
    for owner in sorted(execute(connection, _OWNERS, conversation_id=conversation).scalars())[::-1]:
        limits = {"owner": owner, "after": after, "most": most - len(found)}
        found += execute(connection, _NEWEST_WORDS, **limits).scalars()
    return found


def look_up(
    connection: sa.Connection,
    conversation: int,
    wanted: Mapping[str, int],
    before: int,
    most: int,
    with_common: bool,
) -> dict[str, Postings]:
    """Read about `most` postings of messages older than `before`, given the terms' frequencies.

    The rarest terms are read whole. `with_common`, the others share what is left, and give their
    newest.
    """
    rarest_first = sorted(wanted, key=lambda term: (wanted[term], term))
    whole: list[str] = []
    for term in rarest_first:
        if wanted[term] > most * 0.8:
            break
        whole.append(term)
        most -= wanted[term]

    shapes: dict[str, dict[int, int]] = defaultdict(dict)
    rows = by_keys(connection, _ALL_ENTRIES, whole, conversation_id=conversation)
    for term, block, entries, last in rows:
        shapes[term].update(_decode(block, entries, min(last, before - 1)))
    found = {term: Postings(len(shapes[term]), shapes[term]) for term in whole if shapes[term]}

    common = rarest_first[len(whole) :][:_MOST_COMMON_TERMS] if with_common else []
    for term in common:
        share, newest = most // len(common) + 1, dict[int, int]()
        from_block = (before - before * share // wanted[term]) // BLOCK - 1
        parameters = {"conversation_id": conversation, "of_term": term, "from_block": from_block}
        for _, block, entries, last in execute(connection, _NEWEST_ENTRIES, **parameters):
            if (room := share - len(newest)) > 0:
                # One more is read, since the last may be the request's own.
                read = _decode(block, entries[-(room + 1) * WIDTH :], min(last, before - 1))
                newest.update(list(read)[-room:])
        found[term] = Postings(wanted[term], newest)
    return found


def _decode(block: int, entries: str, last: int) -> Iterable[tuple[int, int]]:
    codes, base = entries.encode(), block * BLOCK - _ZERO * 65
    places = zip(codes[::WIDTH], codes[1::WIDTH], strict=False)
    ids = [base + high * 64 + low for high, low in places]
    return zip(ids[: bisect_right(ids, last)], codes[2::WIDTH].translate(_FROM_ZERO), strict=False)


@cache
def _nearest(steps: tuple[int, ...], value: int) -> int:
    return min(range(len(steps)), key=lambda index: abs(steps[index] - value))


@cache
def _accumulate(dialect: str, table: sa.Table, column: str) -> sa.Insert:
    insert = upsert(dialect, table)
    return insert.on_conflict_do_update(
        index_elements=table.primary_key.columns.keys(),
        set_={column: table.c[column] + insert.excluded[column]},
    )
