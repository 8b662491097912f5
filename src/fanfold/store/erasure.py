"""The only code that takes anything out of the log, and what each column holds for it to find.

All but `scrub` run under `lock_everything`. A test fails if a column of text or bytes is not
listed here. Until then it is searched as plain text.
"""

import re
import time
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import cache

import sqlalchemy as sa

from fanfold.errors import StoreError
from fanfold.store import engines, index, schema
from fanfold.store.database import Database
from fanfold.store.log import Log
from fanfold.store.statements import KEYS, by_keys

_DIGEST = re.compile(r"\b[0-9a-f]{32}\b")
_AT_ONCE = 500
_contents, _messages, _postings = schema.contents, schema.messages, schema.postings
# A writer in any of the server's databases holds back every snapshot.
_OLDER = sa.text(
    """SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (
        age(backend_xid) > age(CAST(:now AS xid))
        OR datname = current_database() AND age(backend_xmin) > age(CAST(:now AS xid)))"""
)


def lock_everything(connection: sa.Connection) -> None:
    """Texts are shared between conversations, so none may commit while any is taken away."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer anyway.
        connection.exec_driver_sql("LOCK TABLE conversations IN EXCLUSIVE MODE")


def viewers(connection: sa.Connection, owner: int) -> dict[int, int]:
    """A conversation and its descendants, each with the last of its messages that they see."""
    lineage = schema.lineage
    query = sa.select(*lineage.c["conversation", "last_message"]).where(lineage.c.ancestor == owner)
    return dict(connection.execute(query).all())


def drop_conversation(
    connection: sa.Connection, conversation: int, last_seq: int, unwanted: Collection[int]
) -> None:
    """Delete all but the facts up to a commit, which its branches need. With 0, delete all.

    The rows of `unwanted` messages stay, since ids are never reused, but not their receipts.
    """
    heads = schema.conversations
    connection.execute(heads.delete().where(heads.c.id == conversation))
    for table in schema.metadata.tables.values():
        if "conversation" not in table.primary_key.columns:
            continue
        own = table.delete().where(table.c.conversation == conversation)
        if not last_seq or table not in (schema.lineage, schema.vectors, schema.tombstones):
            connection.execute(
                own.where(table.c.seq > last_seq) if table.name in INHERITED else own
            )
    last = sa.select(sa.func.max(_messages.c.id)).where(_messages.c.conversation == conversation)
    _delete(connection, schema.vectors, conversation, after=connection.scalar(last) or 0)
    for table in (schema.receipts, schema.alternatives):
        _delete(connection, table, conversation, messages=unwanted)


def forget_derived(connection: sa.Connection, conversation: int, changed: Collection[int]) -> None:
    """Bring up to date whatever was computed from these messages before they changed."""
    reindex(connection, conversation, changed)
    _delete(connection, schema.vectors, conversation, messages=changed)
    # Each mark's chain is a hash of all the messages up to it, and a snapshot may quote any.
    for viewer, last_seen in viewers(connection, conversation).items():
        if (first := min(changed)) <= last_seen:
            _delete(connection, schema.marks, viewer, after=first - 1)
            _delete(connection, schema.snapshots, viewer, after=first - 1)


def reindex(connection: sa.Connection, conversation: int, messages: Iterable[int]) -> None:
    """Build again the blocks of the index that hold these messages."""
    blocks, vocabulary = {message // index.BLOCK for message in messages}, schema.vocabulary
    own = vocabulary.c.conversation == conversation
    stale = _postings.delete().where(_postings.c.conversation == conversation)
    stale = stale.where(_postings.c.block.in_(blocks))
    uses = sa.func.length(_postings.c.entries) // index.WIDTH
    if removed := connection.execute(stale.returning(_postings.c.term, uses)).all():
        less = vocabulary.c.frequency - sa.bindparam("uses")
        lower = vocabulary.update().where(own, vocabulary.c.term == sa.bindparam("of_term"))
        counts = [{"of_term": term, "uses": count} for term, count in removed]
        connection.execute(lower.values(frequency=less), counts)
        connection.execute(vocabulary.delete().where(own, vocabulary.c.frequency <= 0))
    log = Log(connection, conversation)
    for block in sorted(blocks):
        within = _messages.c.id.between(block * index.BLOCK, (block + 1) * index.BLOCK - 1)
        held = sa.select(_messages.c.id).where(_messages.c.conversation == conversation, within)
        ids = sorted(connection.scalars(held))
        for start in range(0, len(ids), _AT_ONCE):
            index.add(
                connection, conversation, log.messages(ids[start : start + _AT_ONCE]).values()
            )


def collect(connection: sa.Connection) -> None:
    """Delete each text that nothing refers to any longer."""
    reached: set[bytes] = set()
    unread: set[bytes] = set()
    for table in schema.metadata.tables.values():
        for name, holds in holdings(table).items():
            digests = sa.select(table.c[name]).where(table.c[name].is_not(None))
            if holds not in (Holds.INLINE, Holds.DERIVED, Holds.OURS):
                reached.update(connection.scalars(digests))
            if holds is Holds.CONTENT:
                unread.update(connection.scalars(digests.where(table.c.multipart)))
            elif holds in (Holds.PARTS, Holds.PROMPT):
                unread.update(connection.scalars(digests))

    read: set[bytes] = set()
    bodies = sa.select(_contents.c.body).where(_contents.c.digest.in_(KEYS))
    while unread:
        batch = [unread.pop() for _ in range(min(_AT_ONCE, len(unread)))]
        read.update(batch)
        for (body,) in by_keys(connection, bodies, batch):
            # Whatever might be a listing counts as one, since keeping too much loses nothing.
            if body.startswith("[") or _DIGEST.match(body):
                unread |= {*map(bytes.fromhex, _DIGEST.findall(body))} - read
    reached |= read

    stored = connection.scalars(sa.select(_contents.c.digest).execution_options(yield_per=5000))
    if gone := [{"gone": digest} for digest in stored if digest not in reached]:
        connection.execute(
            _contents.delete().where(_contents.c.digest == sa.bindparam("gone")), gone
        )


def scrub(database: Database) -> None:
    """Rewrite the database's files, where deleted rows linger until their space is needed."""
    try:
        with database.engine.connect() as connection:
            rewrite = _scrub_postgres if connection.dialect.name == "postgresql" else _scrub_sqlite
            if rewrite(connection):
                return
        cause = "another program is in the middle of a long read"
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
    raise StoreError(
        f"the purge is committed, but old bytes may remain in the files of {database.location}: "
        f"{cause}. Any later purge will clear them, even one that finds nothing"
    )


def _scrub_sqlite(connection: sa.Connection) -> bool:
    """False if a reader kept old bytes in the log."""
    connection.exec_driver_sql("VACUUM")
    return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()


def _scrub_postgres(connection: sa.Connection) -> bool:
    """A rewrite keeps the deleted rows that an older transaction could see, so those end first."""
    connection.execution_options(isolation_level="AUTOCOMMIT")
    now = connection.exec_driver_sql("SELECT pg_current_xact_id()::xid::text").scalar()
    deadline = time.monotonic() + engines.BUSY_SECONDS
    while (older := connection.scalar(_OLDER, {"now": now})) and time.monotonic() < deadline:
        time.sleep(0.05)
    # Without ANALYZE, the planner's samples would keep some old values.
    tables = ", ".join(f'"{name}"' for name in schema.metadata.tables)
    connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {tables}")
    return not older


def _delete(
    connection: sa.Connection,
    table: sa.Table,
    conversation: int,
    *,
    messages: Collection[int] = (),
    after: int | None = None,
) -> None:
    own = table.delete().where(table.c.conversation == conversation)
    if after is not None:
        connection.execute(own.where(table.c.message > after))
    if messages:
        each = [{"of_message": message} for message in messages]
        connection.execute(own.where(table.c.message == sa.bindparam("of_message")), each)


class Holds(Enum):
    INLINE = auto()
    """What someone wrote, in the row itself."""
    TEXT = auto()
    """The digest of a text."""
    JSON = auto()
    """The digest of a JSON value."""
    PARTS = auto()
    """The digest of a list of texts that are read as one."""
    CONTENT = auto()
    """A message's: the digest of a text, or of a list of JSON parts."""
    PROMPT = auto()
    """A receipt's: the digest of its pages."""
    RECORD = auto()
    """The digest of a text that fanfold itself wrote."""
    DERIVED = auto()
    """Computed from text, and made afresh or dropped when that text changes."""
    OURS = auto()
    """Labels, numbers and keys that fanfold itself wrote."""


_LISTED = {
    Holds.INLINE: """conversations.name messages.name ratings.rater summaries.author receipts.model
        alternatives.model judgments.judge notices.text tasks.written""",
    Holds.TEXT: "settings.system summaries.text events.text events.author",
    Holds.JSON: """settings.tools settings.keep settings.short_tools messages.fields
        alternatives.reply""",
    Holds.PARTS: "notes.parts",
    Holds.CONTENT: "messages.content",
    Holds.PROMPT: "receipts.segments receipts.relayed",
    Holds.RECORD: "batches.cursor",
    Holds.DERIVED: """contents.digest contents.body messages.bound_to receipts.checksum
        marks.fingerprint marks.chain postings.term postings.entries vocabulary.term
        vectors.vector tombstones.digest calibrations.model snapshots.body""",
    Holds.OURS: """commits.action commits.change settings.layout settings.counter messages.role
        messages.origin settings.wire_format settings.rates calibrations.belief summaries.kind
        summaries.quotes covers.kind notes.kind notes.sources retirements.kind measures.kind
        measures.counter receipts.usage alternatives.without reservations.purpose pinners.cookie
        pinners.address judgments.decision notices.cause events.kind tasks.kind tasks.without
        tasks.holder tanks.name keys.purpose keys.secret window_rows.kind window_rows.counter""",
}
HOLDINGS = {name: holds for holds, names in _LISTED.items() for name in names.split()}

INHERITED = frozenset(
    """messages ratings pins rewinds summaries covers notes retirements receipts alternatives
    answers batches releases borrowings""".split()  # noqa: SIM905
)
"""The facts that a branch needs from its ancestors, even from one that was purged."""

CHANGED_IN_PLACE = frozenset({"tasks"})
"""Their rows carry a commit's number, but may have changed since that commit."""


def holdings(table: sa.Table) -> dict[str, Holds]:
    """By name, each of the table's columns that is not a number, a truth value or a date."""
    found = {}
    for column in table.columns:
        if isinstance(column.type, sa.LargeBinary | sa.String | schema.LosslessText):
            assumed = Holds.TEXT if isinstance(column.type, schema.Digest) else Holds.INLINE
            found[column.name] = HOLDINGS.get(f"{table.name}.{column.name}", assumed)
    return found


@cache
def written(table: sa.Table) -> dict[str, Holds]:
    """The columns that hold what a person, a tool or a model wrote."""
    spared = (Holds.RECORD, Holds.DERIVED, Holds.OURS)
    return {name: holds for name, holds in holdings(table).items() if holds not in spared}
