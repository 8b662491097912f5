"""What each kind of purge takes, worked out from the store as it stands. This only reads."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from fanfold.purge.removal import Removal
from fanfold.purge.rewriting import Target
from fanfold.store import Log, borrowings, schema, visible

_heads, _lineage, _messages = schema.conversations, schema.lineage, schema.messages


class Remains(NamedTuple):
    """What is left of a purged conversation for the sake of its branches."""

    last_seq: int
    wanted: list[int]
    """Its messages that some branch still shows."""
    unwanted: list[int]


@dataclass
class PurgePlan:
    target: Target
    dropped: dict[int, Remains] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)


def for_message(log: Log, message: int) -> PurgePlan:
    query = visible(_messages, *_messages.c["conversation", "content"])
    owner, content = log.query(query.where(_messages.c.id == log.message(message).id)).one()
    quoting = borrowings.quoting(log.connection, {owner: [message]})
    quoting[owner].add(message)
    plan = PurgePlan(Removal(log.connection, quoting))
    alike = sa.select(sa.func.count()).select_from(_messages).where(_messages.c.content == content)
    if content and (others := log.connection.execute(alike).scalar_one() - 1):
        plan.notices.append(
            f"The same text stays in {others:,} other message{'s' * (others > 1)}. "
            "To remove it everywhere, purge it as a secret."
        )
    return plan


def for_conversation(connection: sa.Connection, conversation: int) -> PurgePlan:
    """Ancestors that were purged earlier may now be needed less, so they are weighed again."""
    living = dict(connection.execute(sa.select(_heads.c.id, _heads.c.name)).all())
    del living[conversation]
    ancestors = sa.select(_lineage.c.ancestor).where(_lineage.c.conversation == conversation)
    heirs: dict[int, dict[int, int]] = defaultdict(dict)
    for row in connection.execute(_lineage.select().where(_lineage.c.ancestor.in_(ancestors))):
        if row.conversation in living:
            heirs[row.ancestor][row.conversation] = row.last_seq
    gone = [item for item in connection.scalars(ancestors) if item not in living]
    dropped = {item: _remains(connection, item, heirs[item]) for item in gone}
    removed = borrowings.quoting(
        connection, {item: r.wanted for item, r in dropped.items()}, but=True
    )
    for item, remains in dropped.items():
        removed[item].update(remains.unwanted)
    plan = PurgePlan(Removal(connection, removed), dropped)

    if kept := len(dropped[conversation].wanted):
        branches = ", ".join(living[heir] for heir in sorted(heirs[conversation]))
        plan.notices.append(f"Its branches keep {kept:,} of its messages: {branches}.")
    if parents := [living[item] for item in sorted(heirs) if item in living]:
        plan.notices.append(f"What it inherited stays in {', '.join(parents)}.")
    return plan


def _remains(connection: sa.Connection, conversation: int, heirs: dict[int, int]) -> Remains:
    remains = Remains(max(heirs.values(), default=0), [], [])
    paths = [(Log(connection, heir).path, last_seq) for heir, last_seq in heirs.items()]
    own = sa.select(_messages.c.id, _messages.c.seq).where(_messages.c.conversation == conversation)
    for item, seq in connection.execute(own.where(_messages.c.seq <= remains.last_seq)):
        shown = any(seq <= last_seq and item in path for path, last_seq in paths)
        (remains.wanted if shown else remains.unwanted).append(item)
    return remains
