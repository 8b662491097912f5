"""Purging: the one way that text leaves the log. It is one transaction, under the usual rules.

    plans       what a secret, a message or a conversation takes with it
    secret      finding and masking a text
    removal     emptying messages and their copies
    rewriting   applying either to every table

Afterwards each window that changed is measured and fitted again, in a commit named `purge`, which
is how running processes learn to forget what they hold in memory.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from fanfold.conversation import Edit, loading
from fanfold.errors import InvalidInput, NotFound, Refused
from fanfold.purge import plans, rewriting
from fanfold.purge.plans import PurgePlan
from fanfold.purge.rewriting import Found
from fanfold.purge.secret import Secret
from fanfold.store import Commit, Database, Log, checkpoint_files, erasure, schema
from fanfold.text.masks import REMOVED
from fanfold.window import SYSTEM, TOOLS, Counter

_heads, _messages = schema.conversations, schema.messages


@dataclass(frozen=True)
class Purge:
    """What a purge takes. It never holds the text itself."""

    messages: dict[str, tuple[int, ...]]
    """The ids of the messages, by the conversation that they were first said in."""
    rows: dict[str, int]
    """By table, how many rows of text are rewritten or deleted."""
    notices: tuple[str, ...]
    """What stays, and why."""


class Purging:
    """A purge that has been worked out, and can be shown before it is run."""

    def __init__(
        self, database: Database, secret: str | None, conversation: str | None, message: int | None
    ) -> None:
        self._database = database
        self._secret = None if secret is None else Secret(secret)
        self._plan = self._planner(conversation, message)
        with database.reading() as connection:
            self._planned = plan = self._plan(connection)
            self._survey = rewriting.survey(connection, plan.target)
            self.preview = self._described(connection, plan, self._survey.found)
        self.preview.rows.update(self._purge_checkpoints(dry_run=True))

    def _planner(
        self, name: str | None, message: int | None
    ) -> Callable[[sa.Connection], PurgePlan]:
        secret = self._secret
        if secret and name is None and message is None:
            return lambda connection: PurgePlan(secret)
        if secret or name is None:
            raise InvalidInput("name a secret, a conversation, or a conversation and its message")
        if (conversation := self._database.find(name)) is None:
            raise NotFound(f"there is no conversation named {name!r}")
        if message is None:
            return lambda connection: plans.for_conversation(connection, conversation)
        return lambda connection: plans.for_message(Log(connection, conversation), message)

    def run(self) -> Purge:
        with self._database.writing() as connection:
            erasure.lock_everything(connection)
            plan = self._plan(connection)
            lost = _own_rows(connection, plan)
            names = self._names(connection)
            for item, remains in plan.dropped.items():
                erasure.drop_conversation(connection, item, remains.last_seq, remains.unwanted)
            same = plan.dropped == self._planned.dropped
            found = rewriting.apply(connection, plan.target, self._survey if same else None)
            for item, remains in plan.dropped.items():
                erasure.reindex(connection, item, [*remains.wanted, *remains.unwanted])
            for owner, ids in _by_conversation(found, _messages).items():
                erasure.forget_derived(connection, owner, ids)
            _refit(connection, found)
            if found or plan.dropped:
                erasure.collect(connection)
        outcome = _outcome(names, plan, found | lost)
        outcome.rows.update(self._purge_checkpoints(dry_run=False))
        for item in plan.dropped:
            checkpoint_files.remove(self._database.location, item)
        erasure.scrub(self._database)
        return outcome

    def _purge_checkpoints(self, *, dry_run: bool) -> dict[str, int]:
        if not (secret := self._secret):
            return {}
        count = checkpoint_files.purge(
            self._database.location, secret.is_in, secret.reach, dry_run=dry_run
        )
        return {"checkpoints": count} if count else {}

    def _names(self, connection: sa.Connection) -> dict[int, str]:
        rows = connection.execute(sa.select(_heads.c.id, _heads.c.name))
        return {item: self._secret.masked(name) if self._secret else name for item, name in rows}

    def _described(self, connection: sa.Connection, plan: PurgePlan, found: Found) -> Purge:
        return _outcome(self._names(connection), plan, found | _own_rows(connection, plan))


def _own_rows(connection: sa.Connection, plan: PurgePlan) -> Found:
    """The messages and receipts that go with a conversation."""
    lost: Found = {}
    for item, remains in plan.dropped.items():
        wanted = set(remains.wanted)
        for table in (_messages, schema.receipts):
            own = sa.select(*table.primary_key).where(table.c.conversation == item)
            keys = (tuple(key) for key in connection.execute(own) if key[1] not in wanted)
            lost.setdefault(table, []).extend(keys)
    return lost


def _outcome(names: dict[int, str], plan: PurgePlan, found: Found) -> Purge:
    messages: dict[str, tuple[int, ...]] = defaultdict(tuple)
    for item, ids in _by_conversation(found, _messages).items():
        messages[names.get(item, REMOVED)] += tuple(sorted(ids))
    rows = {table.name: len(keys) for table, keys in found.items() if keys}
    return Purge(dict(messages), rows, tuple(plan.notices))


def _by_conversation(found: Found, table: sa.Table) -> dict[int, set[int]]:
    ids = defaultdict(set)
    for conversation, item, *_ in found.get(table, ()):
        ids[conversation].add(item)
    return dict(ids)


def _refit(connection: sa.Connection, found: Found) -> None:
    """Commit to every conversation that sees a changed row."""
    changed = {table: _by_conversation(found, table) for table in found if table is not _heads}
    seen: dict[int, dict[sa.Table, set[int]]] = defaultdict(lambda: defaultdict(set))
    for table, by_owner in changed.items():
        for owner, ids in by_owner.items():
            for viewer in erasure.viewers(connection, owner):
                seen[viewer][table] |= ids
    for conversation, name in connection.execute(sa.select(_heads.c.id, _heads.c.name)).all():
        if conversation in seen:
            try:
                _remeasure(Commit(connection, conversation, "purge"), seen[conversation])
            except Refused as refusal:
                cause = f"nothing was purged, because in {name}, with the mask in place, {refusal}"
                raise Refused(refusal.rule, cause) from None


def _remeasure(commit: Commit, changed: dict[sa.Table, set[int]]) -> None:
    settings, rows = commit.settings(), commit.window_rows()
    saved = loading.measures(rows)
    window = loading.window(commit, rows, settings, Counter(settings, None), saved)
    edit, messages = Edit(commit, window, saved), changed[_messages]
    for item in messages & window.messages.keys():
        if window.messages[item].text == REMOVED:  # No longer in need of an excerpt.
            window.measure(("message", item))
    stale = {("message", item) for item in messages}
    stale |= {("note", item) for item in changed[schema.notes]}
    stale |= {SYSTEM, TOOLS} if changed[schema.settings] else set()
    for item, summary in window.summaries.items():
        if item in changed[schema.summaries] or {q.message.id for q in summary.quotes} & messages:
            stale.add(("summary", item))
    window.remeasure(stale & window.measures.keys())
    for note in list(window.notes.values()):
        if note.parts == (REMOVED,):
            window.retire_note(note.id)
    edit.save()
    commit.finish()
