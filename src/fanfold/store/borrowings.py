"""Which messages quote other conversations, so that a purge of the original takes them too."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.sql import visible

Source = tuple[int, int]
"""A message, by the conversation that it was first said in and its id."""

_borrowings, _messages = schema.borrowings, schema.messages
_ALL = visible(_borrowings, *_borrowings.c["message", "source", "source_message"])


def source_of(log: Log, message: int) -> Source:
    (row,) = log.facts(_messages, "id", [message])
    return row.conversation, message


def add(commit: Commit, message: int, sources: Iterable[Source]) -> None:
    for source, source_message in set(sources):
        commit.add(_borrowings, message=message, source=source, source_message=source_message)


def of(log: Log) -> dict[Source, int]:
    """What a conversation has quoted, each with the message that did, unless that was rewound."""
    rows = (row for row in log.query(_ALL) if row.message in log.path)
    return {(row.source, row.source_message): row.message for row in rows}


def quoting(
    connection: sa.Connection, messages: Mapping[int, Collection[int]], *, but: bool = False
) -> defaultdict[int, set[int]]:
    """By conversation, the messages that quote these, or with `but` any other in their logs."""
    found = defaultdict(set)
    for row in connection.execute(_borrowings.select().where(_borrowings.c.source.in_(messages))):
        if (row.source_message in messages[row.source]) != but:
            found[row.conversation].add(row.message)
    return found
