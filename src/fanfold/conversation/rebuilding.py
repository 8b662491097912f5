"""Rebuilding what is derived, where it differs from the log. No fact is changed or removed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from fanfold.conversation import loading
from fanfold.conversation.edit import Edit
from fanfold.errors import FanfoldError
from fanfold.memory.relabelling import relabel
from fanfold.store import Commit, Database, Log, Note, Settings, derived, schema, verify
from fanfold.window import Counter


def upgrade(database: Database) -> None:
    """Derive afresh what is outdated. Each conversation is one transaction."""
    with database.reading() as connection:
        outdated = derived.outdated(connection)
    for conversation in outdated:
        # A damaged log must not keep the store from opening, or `verify` could not report it.
        with suppress(FanfoldError, ValueError), database.writing() as connection:
            log, scratch = Log(connection, conversation), Settings()
            if derived.claim(log) and (
                missed := relabel(log, loading.empty(scratch, Counter(scratch, None)))
            ):
                commit = Commit(connection, conversation, "upgrade")
                _refit(commit, missed)
                commit.finish()


def repair(database: Database) -> Iterator[str]:
    """Says what it rebuilt. What it cannot, `verify` goes on reporting."""
    with suppress(FanfoldError):
        with database.reading() as connection:
            unsound = any("index" in problem for problem in verify.page_problems(connection))
        if unsound:
            with database.writing() as connection:
                connection.exec_driver_sql("REINDEX")
            yield "the store: rebuilt the file's own indexes"
    parts = (
        ("window", verify.window_problems, _rebuild_window),
        ("search index", verify.index_problems, _rebuild_index),
    )
    for conversation, name in database.names().items():
        for part, problems, rebuild in parts:
            try:
                with database.log(conversation) as log:
                    damaged = any(list(problems(log)))
                if damaged:
                    with database.commit(conversation, "repair") as commit:
                        rebuild(commit)
                    yield f"{name}: rebuilt the {part}"
            except Exception as error:  # A damaged row can fail in any way.
                yield f"{name}: could not rebuild the {part}: {error}"


def _rebuild_window(commit: Commit) -> None:
    commit.connection.execute(
        schema.window_rows.delete().filter_by(conversation=commit.conversation)
    )
    for row in commit.recomputed_window():
        commit.touch((row.kind, row.item))
    commit.flush()
    # Commits that trusted the damaged rows may have left too much in it, so it is fitted again.
    _refit(commit, [])


def _refit(commit: Commit, notes: list[Note]) -> None:
    settings, rows = commit.settings(), commit.window_rows()
    saved = loading.measures(rows)
    window = loading.window(commit, rows, settings, Counter(settings, None), saved)
    for note in notes:
        window.add_note(replace(note, id=window.next_id("note")), keep=0)
    Edit(commit, window, saved).save()


def _rebuild_index(commit: Commit) -> None:
    derived.reindex(commit.connection, commit.conversation)
