"""Checks everything derived against its recomputation, and all text against its hash."""

from collections.abc import Iterator

import sqlalchemy as sa

from fanfold.errors import Refused
from fanfold.store import batches, contents, index, rules, schema
from fanfold.store.log import Log
from fanfold.store.sql import CONVERSATION


def page_problems(connection: sa.Connection) -> Iterator[str]:
    if connection.dialect.name == "sqlite":
        for (finding,) in connection.exec_driver_sql("PRAGMA integrity_check").all():
            if finding != "ok":
                yield f"the file is damaged: {finding}"


def file_problems(connection: sa.Connection) -> Iterator[str]:
    yield from page_problems(connection)
    for digest, body in connection.execute(
        schema.contents.select().execution_options(yield_per=200)
    ):
        if contents.digest_of(body) != digest:
            yield f"the text with digest {digest.hex()} no longer matches it"


def window_problems(log: Log) -> Iterator[str]:
    kept = set(log.window_rows())
    recomputed = set(log.recomputed_window())
    for kind, item in sorted({(row.kind, row.item) for row in kept ^ recomputed}, key=str):
        yield f"the window's row for {kind} {item} differs from its recomputation"


def log_problems(log: Log) -> Iterator[str]:
    yield from window_problems(log)
    for rule in (*rules.WINDOW_RULES, batches.UNREAD_BATCH):
        try:
            rule.check(log.connection, conversation_id=log.conversation)
        except Refused as broken:
            yield f"rule {rule.name} is broken: {broken}"
    yield from batches.problems(log)
    held = sa.select(schema.messages.c.id).where(schema.messages.c.conversation == CONVERSATION)
    for missing in sorted(set(own_messages(log)).difference(log.query(held).scalars())):
        yield f"message {missing} is missing"
    yield from index_problems(log)


def own_messages(log: Log) -> range:
    """The ids of those that the conversation itself holds, and does not inherit."""
    lineage = schema.lineage
    inherited = log.query(
        sa.select(sa.func.max(lineage.c.last_message)).where(
            lineage.c.conversation == CONVERSATION, lineage.c.ancestor != CONVERSATION
        )
    ).scalar()
    return range((inherited or 0) + 1, log.last(schema.messages) + 1)


def index_problems(log: Log) -> Iterator[str]:
    """Reads each of the conversation's own messages, a block of the index at a time."""
    postings, own = schema.postings, own_messages(log)
    first, last = own.start, own.stop - 1

    # Summed by block, since reading one block's rows would mean a scan of them all each time.
    indexed: dict[int, int] = {}
    everything = sa.select(postings.c.term, postings.c.block, postings.c.entries).where(
        postings.c.conversation == CONVERSATION
    )
    uses = 0
    for term, block, entries in log.scan(everything):
        uses += hash(term) * (len(entries) // index.WIDTH)
        indexed[block] = indexed.get(block, 0) + hash((term, entries))
    vocabulary = schema.vocabulary.select().where(schema.vocabulary.c.conversation == CONVERSATION)
    if uses != sum(hash(row.term) * row.frequency for row in log.query(vocabulary)):
        yield "the search index's counts of terms are wrong"

    for block in range(first // index.BLOCK, last // index.BLOCK + 1):
        ids = range(max(first, block * index.BLOCK), min(last + 1, (block + 1) * index.BLOCK))
        expected = index.entries_for(log.messages(ids).values()).items()
        if sum(hash((term, entries)) for (term, _), entries in expected) != indexed.pop(block, 0):
            yield f"the search index is wrong for messages {ids.start} to {ids.stop - 1}"
    if indexed:
        yield "the search index lists messages that are not in the log"
