"""Prefix hashes, by which the proxy knows a client's messages when they are sent again.

Each message has a row in the table `marks`, with its own digest and that of the history up to it.
Digests are salted with the caller's key, and hold neither it nor any text. A reply that a client
knows by an id has a second row for that, under its own number negated.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.store import events, schema
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.sql import Select, visible
from fanfold.store.statements import KEYS, Row, by_keys, execute

_prefixes, _heads = schema.marks, schema.conversations
# Any number of conversations may open with "hi". Only some are worth a look.
_MOST_WEIGHED = 200
_MOST_ALIKE = 8
_AT_ONCE = 8
_SYSTEM = "lasting system prompt"


class Prefix(NamedTuple):
    conversation: int
    name: str
    message: int
    chain: bytes
    """The digest of this message and all before it."""
    tokens: int
    """The size of this message and all before it."""


def _alike(column: sa.Column[bytes]) -> Select:
    """Of the newest prefixes with a digest, those nearest to the end of their conversations."""
    newest = (
        _prefixes.select()
        .where(column == sa.bindparam("digest"))
        .order_by(_prefixes.c.conversation.desc(), _prefixes.c.message.desc())
        .limit(_MOST_WEIGHED)
        .subquery()
    )
    last = sa.select(sa.func.max(_prefixes.c.message))
    last = last.where(_prefixes.c.conversation == newest.c.conversation)
    return (
        sa.select(newest.c.conversation, _heads.c.name, *newest.c["message", "chain", "tokens"])
        .join_from(newest, _heads, _heads.c.id == newest.c.conversation)
        .order_by(last.scalar_subquery() - newest.c.message, newest.c.conversation.desc())
        .limit(_MOST_ALIKE)
    )


_BY_CHAIN, _BY_FINGERPRINT = _alike(_prefixes.c.chain), _alike(_prefixes.c.fingerprint)
_KNOWN = sa.select(_prefixes.c.chain).where(_prefixes.c.chain.in_(KEYS)).distinct()
_OWN = visible(_prefixes, *_prefixes.c["seq", "message", "fingerprint", "chain", "tokens"])
_OF_MESSAGES = _OWN.where(_prefixes.c.message.in_(KEYS))
_LATEST_WITH_CHAIN = (
    _OWN.where(_prefixes.c.chain == sa.bindparam("digest"))
    .order_by(_prefixes.c.message.desc())
    .limit(_MOST_WEIGHED)
)


def add(commit: Commit, message: int, fingerprint: bytes, chain: bytes, tokens: int) -> None:
    commit.add(schema.marks, message=message, fingerprint=fingerprint, chain=chain, tokens=tokens)


def add_response(commit: Commit, reply: int, key: bytes, system: str) -> None:
    """Let `response` find a reply, with the system prompt that later requests inherit."""
    add(commit, -reply, key, key, 0)
    if system:
        events.add(commit, _SYSTEM, system, message=reply)


def response(connection: sa.Connection, key: bytes) -> tuple[Prefix, str] | None:
    """None too if a server gave the same id twice, since either could be meant."""
    if len(found := with_fingerprint(connection, key)) != 1:
        return None
    prefix = found[0]._replace(message=-found[0].message)
    log, system = Log(connection, prefix.conversation), ""
    for row in of_messages(log, [prefix.message]):  # A purge may have taken it.
        prefix = prefix._replace(chain=row.chain, tokens=row.tokens)
    for row in log.facts(_prefixes, "message", [-prefix.message]):
        given = events.after(log, _SYSTEM, row.seq - 1, 1)
        system = "".join(event.text for event in given if event.seq == row.seq)
    return prefix, system


def with_chain(connection: sa.Connection, chain: bytes) -> list[Prefix]:
    return [Prefix(*row) for row in execute(connection, _BY_CHAIN, digest=chain)]


def with_fingerprint(connection: sa.Connection, fingerprint: bytes) -> list[Prefix]:
    return [Prefix(*row) for row in execute(connection, _BY_FINGERPRINT, digest=fingerprint)]


def known(connection: sa.Connection, chains: Sequence[bytes]) -> int:
    """How many of these successive chains are stored. It is usually all but the last few."""
    end, step = len(chains), _AT_ONCE
    while end:
        start = max(0, end - step)
        if found := {row.chain for row in by_keys(connection, _KNOWN, chains[start:end])}:
            return 1 + max(index for index in range(start, end) if chains[index] in found)
        end, step = start, step * _AT_ONCE
    return 0


def of_messages(log: Log, messages: Iterable[int]) -> list[Row]:
    """In log order. A branch's own prefix outranks one that it inherits."""
    rows = sorted(log.query_keys(_OF_MESSAGES, messages), key=lambda row: (row.message, row.seq))
    return list({row.message: row for row in rows}.values())


def latest_with_chain(log: Log, chain: bytes) -> list[Row]:
    return [row for row in log.query(_LATEST_WITH_CHAIN, digest=chain) if row.message in log.path]
