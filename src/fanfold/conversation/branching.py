"""Starting a conversation: empty, or as a branch that shares another's log by reference."""

from collections.abc import Mapping
from typing import Any

from fanfold.conversation import loading
from fanfold.conversation.edit import Edit
from fanfold.errors import InvalidInput
from fanfold.store import Database, Settings, batches, schema
from fanfold.window import Counter, Tokenizer


def create(
    database: Database, name: str, tokenizer: Tokenizer | None, settings: Mapping[str, Any]
) -> None:
    """Unless the name is taken. One whose settings are refused is not created."""
    with database.create(name) as commit:
        if commit:
            edit = Edit(commit, loading.empty(Settings(), Counter(Settings(), tokenizer)), {})
            edit.window.recount()
            edit.configure(**settings)
            edit.save()


def branch(
    database: Database, parent: int, name: str, at: int | None, tokenizer: Tokenizer | None
) -> int:
    """Inherit the whole log by reference, and then rewind to the message."""
    with database.log(parent) as log:
        settings, seq, rows = log.settings(), log.head, log.window_rows()
        at = log.path.newest if at is None else at and log.message(at).id
        pins: set[int] | None = None
        if at and at not in log.path:
            seq, rows = log.abandoned_in(at) - 1, []
        elif batches.delivered(log) and (following := next(log.path.after(at), None)):
            # No rewind undoes a release, so the state of that time needs a fork at that time.
            said = {m.id: m.seq for m in log.facts(schema.messages, "id", [at, following])}
            pins = {row.item for row in rows if row.pinned and row.item <= at}
            seq, rows = max(said.get(at, 0), said[following] - 1), []
    with database.create(name, fork=(parent, seq)) as commit:
        if commit is None:
            raise InvalidInput(f"there is already a conversation named {name!r}")
        for row in rows or commit.recomputed_window():
            commit.touch((row.kind, row.item))
        commit.flush()
        edit = Edit(commit, loading.empty(settings, Counter(settings, tokenizer)), {})
        edit.window.measures = loading.measures(rows)
        edit.rewind(at)
        if pins is not None:  # They are as in any branch, though the fork is older.
            for item in edit.window.pinned - pins:
                edit.unpin(item)
            for item in sorted(pins - edit.window.pinned):
                edit.pin(item)
        edit.window.recount()
        edit.save()
    return commit.conversation
