"""What each column of text or bytes holds, so that a purge knows where to look.

A test fails if such a column is missing here. Until then it is searched as plain text.
"""

from enum import Enum, auto
from functools import cache

import sqlalchemy as sa

from fanfold.store import schema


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
    Holds.JSON: "settings.tools messages.fields alternatives.reply",
    Holds.PARTS: "notes.parts",
    Holds.CONTENT: "messages.content",
    Holds.PROMPT: "receipts.segments receipts.relayed",
    Holds.RECORD: "batches.cursor",
    Holds.DERIVED: """contents.digest contents.body messages.bound_to receipts.checksum
        marks.fingerprint marks.chain postings.term postings.entries vocabulary.term
        vectors.vector tombstones.digest calibrations.model""",
    Holds.OURS: """commits.action commits.change settings.layout settings.counter messages.role
        messages.origin
        summaries.quotes covers.kind notes.kind notes.sources retirements.kind measures.kind
        measures.counter receipts.usage alternatives.without reservations.purpose pinners.cookie
        pinners.address judgments.decision notices.cause events.kind tasks.kind tasks.without
        tasks.holder tanks.name keys.purpose keys.secret window_rows.kind window_rows.counter""",
}
HOLDINGS = {name: holds for holds, names in _LISTED.items() for name in names.split()}

INHERITED = frozenset(
    """messages ratings pins rewinds summaries covers notes retirements receipts alternatives
    answers batches releases""".split()  # noqa: SIM905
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
