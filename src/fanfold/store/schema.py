"""The tables. Only a purge changes a fact; what is derived from facts can be recomputed.

A fact carries `seq`, the number of the commit that wrote it. A branch copies no fact: it sees
each ancestor's facts up to the commit named in `lineage`.
"""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()


class LosslessText(sa.TypeDecorator[str]):
    """Text kept as bytes, since the databases' text types refuse NUL and half a surrogate pair."""

    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else value.encode("utf-8", "surrogatepass")

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> str | None:
        if not isinstance(value, bytes):  # SQLite lets an edit by hand store any type.
            return None if value is None else str(value)
        try:
            return value.decode("utf-8", "surrogatepass")
        except UnicodeDecodeError:  # Damage on disk, which `verify` reports by the hash.
            return value.decode("utf-8", "replace")


_Type = type[sa.types.TypeEngine[Any]]
Digest = sa.LargeBinary


def _key(name: str, kind: _Type = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: _Type = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _optional(name: str, kind: _Type = sa.Integer) -> sa.Column[Any]:
    return sa.Column(name, kind)


def _partial_index(name: str, column: str, where: str) -> sa.Index:
    only = sa.text(where)
    return sa.Index(name, "conversation", column, "seq", sqlite_where=only, postgresql_where=only)


def _per_conversation(name: str, *columns: sa.Column[Any] | sa.Index) -> sa.Table:
    return sa.Table(name, metadata, _key("conversation"), *columns, sqlite_with_rowid=False)


DERIVED = 2
"""The version of the index and the labels. Raise it, and each log's are rebuilt when it opens."""

conversations = sa.Table(
    "conversations",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    _required("seq"),  # The head. Incrementing it is the conversation's lock.
    sa.Column("derived", sa.Integer, nullable=False, default=DERIVED, server_default="0"),
    sqlite_autoincrement=True,  # A running process may still hold the id of a purged one.
)

# Every conversation is its own ancestor, without limit.
lineage = _per_conversation(
    "lineage", _key("ancestor"), _required("last_seq"), _required("last_message")
)
UNLIMITED = 2**31 - 1

commits = _per_conversation(
    "commits",
    _key("seq"),
    _required("at", sa.BigInteger),  # Every time is in microseconds since 1970, UTC.
    _required("action", sa.Text),
    _required("change", sa.Text),
)

# All that anyone wrote is in this table, once.
contents = sa.Table("contents", metadata, _key("digest", Digest), _required("body", LosslessText))

settings = _per_conversation(
    "settings",
    _key("seq"),
    _required("budget"),
    _optional("chosen_budget"),
    _required("layout", sa.Text),
    _required("system", Digest),
    _required("tools", Digest),
    _required("counter", sa.Text),
    _required("scale", sa.Double),
    _required("images", sa.Boolean),
    _required("result_images", sa.Boolean),
    _required("wants_thinking", sa.Boolean),
    _required("keeps_recall", sa.Boolean),
    _required("semantic", sa.Boolean),
    _optional("keep", Digest),
    _optional("wire_format", sa.Text),
    _optional("rates", sa.Text),
    sa.Column("shortens_tools", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("warns_of_loops", sa.Boolean, nullable=False, server_default=sa.false()),
    _optional("short_tools", Digest),
)
LISTED_SETTINGS = ("tools", "keep", "short_tools")
"""Each is the digest of a JSON list."""

messages = _per_conversation(
    "messages",
    _key("id"),
    _required("seq"),
    _required("role", sa.Text),
    _optional("name", LosslessText),
    _required("at", sa.BigInteger),
    _required("utc_offset"),  # In seconds. "Yesterday" means the speaker's yesterday.
    _optional("content", Digest),
    _required("multipart", sa.Boolean),  # If so, `content` lists the digests of the parts.
    _optional("fields", Digest),
    _required("size"),  # In characters, so that recall can weigh a message without loading it.
    _required("trusted", sa.Boolean),
    # Not facts but labels, which are derived: see derived.py.
    _required("importance"),
    _required("directs", sa.Boolean),
    _required("revises"),
    _optional("call"),
    _required("last_reply"),
    _optional("bound_to", sa.Text),
    # If not, `at` is only when it was logged.
    sa.Column("dated", sa.Boolean, nullable=False, server_default=sa.true()),
    _optional("origin", sa.Text),
    _partial_index("messages_that_revise", "id", where="revises > 0"),
    _partial_index("messages_by_call", "call", where="call IS NOT NULL"),
)

ratings = _per_conversation(
    "ratings", _key("message"), _key("seq"), _required("importance"), _required("rater", sa.Text)
)

pins = _per_conversation("pins", _key("message"), _key("seq"), _required("pinned", sa.Boolean))

# A rewind abandons the messages after `kept`, up to and including `through`.
rewinds = _per_conversation("rewinds", _key("through"), _key("seq"), _required("kept"))

HAS_NOTE = "author IN ('user', 'model')"
summaries = _per_conversation(
    "summaries",
    _key("id"),
    _required("seq"),
    _required("first_message"),
    _required("last_message"),
    _required("message_count"),
    _required("first_day", sa.Date),
    _required("last_day", sa.Date),
    _required("quotes", sa.Text),  # Offsets into the originals, so a quote cannot drift.
    _optional("text", Digest),
    _optional("author", sa.Text),
    sa.Column("kind", sa.Text, nullable=False, server_default="extract"),
    sa.Index("summaries_by_last_message", "conversation", "last_message"),
    _partial_index("summaries_with_notes", "id", where=HAS_NOTE),
)

# Its rows are large, which a table without row ids is bad at. See snapshots.py.
snapshots = sa.Table(
    "snapshots",
    metadata,
    _key("conversation"),
    _key("message"),
    _required("seq"),
    _required("body", sa.LargeBinary),
)

covers = _per_conversation(
    "covers",
    _key("kind", sa.Text),
    _key("item"),
    _key("summary"),
    _required("seq"),
    sa.Index("covers_by_summary", "conversation", "summary", "seq"),
)

notes = _per_conversation(
    "notes",
    _key("id"),
    _required("seq"),
    _required("kind", sa.Text),
    _required("message"),
    _required("parts", Digest),
    _required("sources", sa.Text),
    _required("weight"),
    _optional("start", sa.BigInteger),
    _partial_index("notes_of_batches", "start", where="start IS NOT NULL"),
)

# A stream, by offsets in characters: see batches.py.
batches = _per_conversation(
    "batches",
    _key("stop", sa.BigInteger),
    _required("start", sa.BigInteger),
    _required("seq"),
    _required("number"),
    _required("message"),
    _required("cursor", Digest),
    sa.Index("batches_by_message", "conversation", "message", "seq"),
)

releases = _per_conversation(
    "releases", _key("stop", sa.BigInteger), _required("start", sa.BigInteger), _required("seq")
)

# Of a summary, a note or a message. One that a message caused is void if that is abandoned.
retirements = _per_conversation(
    "retirements", _key("kind", sa.Text), _key("item"), _key("seq"), _optional("cause")
)

# Not inherited: a branch measures its own window.
measures = _per_conversation(
    "measures",
    _key("kind", sa.Text),
    _key("item"),
    _key("seq"),
    _required("tokens"),
    _optional("keep"),
    _required("counter", sa.Text),
)

receipts = _per_conversation(
    "receipts",
    _key("message"),
    _required("seq"),
    _required("segments", Digest),
    _optional("relayed", Digest),
    _required("checksum", sa.Text),
    _required("budget"),
    _required("estimated", sa.Boolean),
    _required("model", sa.Text),
    _required("usage", sa.Text),
    _required("removed", sa.Boolean),  # If so, a purge took something out of it.
)

alternatives = _per_conversation(
    "alternatives",
    _key("message"),
    _key("seq"),
    _required("without", sa.Text),
    _required("reply", Digest),
    _required("model", sa.Text),
)

# What the proxy knows a client's messages by: see prefixes.py.
marks = _per_conversation(
    "marks",
    _key("message"),
    _required("seq"),
    _required("fingerprint", Digest),
    _required("chain", Digest),
    _required("tokens", sa.BigInteger),
    sa.Index("marks_by_fingerprint", "fingerprint", "conversation", "message"),
    sa.Index("marks_by_chain", "chain", "conversation", "message"),
)

# The digest of a message as it was before a purge, so that an import does not bring it back.
tombstones = _per_conversation("tombstones", _key("message"), _required("digest", Digest))

# One row a day, locked by whoever spends on that day. Money is in billionths of a dollar.
days = sa.Table("days", metadata, _key("day", sa.Date), _required("reservations"))

reservations = sa.Table(
    "reservations",
    metadata,
    _key("day", sa.Date),
    _key("number"),
    _required("conversation"),
    _required("purpose", sa.Text),
    _required("amount", sa.BigInteger),
    _required("cap", sa.BigInteger),
    _required("expires", sa.BigInteger),
    sqlite_with_rowid=False,
)

settlements = sa.Table(
    "settlements",
    metadata,
    _key("day", sa.Date),
    _key("number"),
    _required("amount", sa.BigInteger),
    sqlite_with_rowid=False,
)

# What a room adds to its log: see rooms.py.
answers = _per_conversation("answers", _key("message"), _required("seq"), _required("asked"))

pinners = _per_conversation(
    "pinners", _key("message"), _key("seq"), *(_required(n, sa.Text) for n in ("cookie", "address"))
)

judgments = _per_conversation(
    "judgments",
    _key("seq"),
    _required("number"),  # So that counting them reads one row.
    _required("message"),
    _required("addressed", sa.Double),
    _required("welcome", sa.Double),
    _required("decision", sa.Text),
    _required("judge", sa.Text),
    _required("cost", sa.Double),
    sa.Index("judgments_by_message", "conversation", "message"),
)

notices = _per_conversation(
    "notices",
    _key("seq"),
    _optional("message"),
    _required("cause", sa.Text),
    _required("refusal", sa.Boolean),  # If so, the cause is a rule.
    _required("text", LosslessText),
    _optional("lifts", sa.BigInteger),
    sa.Index("notices_by_message", "conversation", "message"),
)

# What happened beside the messages: see events.py.
IS_REQUEST = sa.text("kind = 'request'")
events = _per_conversation(
    "events",
    _key("kind", sa.Text),
    _key("seq"),
    _required("at", sa.BigInteger),
    _optional("message"),
    _optional("number", sa.BigInteger),
    _optional("text", Digest),
    _optional("author", Digest),
    sa.Index("requests_by_number", "number", sqlite_where=IS_REQUEST, postgresql_where=IS_REQUEST),
)

# Not facts but working state, changed in place: see tasks.py, rooms.py and keys.py.
tasks = _per_conversation(
    "tasks",
    _key("kind", sa.Text),
    _key("seq"),
    _required("message"),
    _optional("without", sa.Text),
    _optional("day", sa.Date),
    _optional("number"),
    _optional("holder", sa.Text),
    _required("beat", sa.BigInteger),
    _optional("written", LosslessText),  # A reply so far, until its commit deletes the row.
)

tanks = sa.Table("tanks", metadata, _key("name", sa.Text), _required("full_at", sa.BigInteger))

# What a model's server has taught us: see calibrations.py.
calibrations = sa.Table(
    "calibrations",
    metadata,
    _key("model", Digest),
    _optional("window"),
    _optional("limit"),
    _required("turns_left"),
    _required("overflows"),
    sa.Column("undercounts", sa.Boolean, nullable=False, server_default=sa.false()),
    _optional("belief", sa.LargeBinary),
    sa.Column("tail_misses", sa.Integer, nullable=False, server_default="0"),
    _required("at", sa.BigInteger),
)
keys = sa.Table("keys", metadata, _key("purpose", sa.Text), _required("secret", sa.Text))

# Derived: see views.py.
window_rows = _per_conversation(
    "window_rows",
    _key("kind", sa.Text),
    _key("item"),
    _optional("tokens"),
    _optional("keep"),
    _optional("counter", sa.Text),
    _required("pinned", sa.Boolean),
    _required("covered", sa.Boolean),
    _optional("importance"),
    _optional("call"),
)

# What a message quotes of other conversations: see borrowings.py.
borrowings = _per_conversation(
    "borrowings", _key("message"), _key("source"), _key("source_message"), _required("seq")
)

# Derived: see index.py.
postings = _per_conversation(
    "postings", _key("term", sa.Text), _key("block"), _required("entries", sa.Text)
)

_IS_WORD = sa.text("first_use IS NOT NULL")
vocabulary = _per_conversation(
    "vocabulary",
    _key("term", sa.Text),
    _required("frequency"),
    _optional("first_use"),  # For a word, the last message of the commit that first used it.
    sa.Index(
        "words_by_first_use",
        "conversation",
        "first_use",
        sqlite_where=_IS_WORD,
        postgresql_where=_IS_WORD,
    ),
)

# Derived: see vectors.py.
vectors = _per_conversation("vectors", _key("message"), _required("vector", sa.LargeBinary))
