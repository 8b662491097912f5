"""Rebuilding what is derived, where it differs from the log. No fact is changed or removed."""

from collections.abc import Iterator
from contextlib import suppress

import sqlalchemy as sa

from fanfold.conversation import loading
from fanfold.conversation.edit import Edit
from fanfold.errors import FanfoldError
from fanfold.store import Commit, Database, erasure, schema, verify
from fanfold.window import Counter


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
    _clear(commit, schema.window_rows)
    for row in commit.recomputed_window():
        commit.touch((row.kind, row.item))
    commit.flush()
    # Commits that trusted the damaged rows may have left too much in it, so it is fitted again.
    settings, rows = commit.settings(), commit.window_rows()
    saved = loading.measures(rows)
    Edit(
        commit, loading.window(commit, rows, settings, Counter(settings, None), saved), saved
    ).save()


def _rebuild_index(commit: Commit) -> None:
    _clear(commit, schema.postings, schema.vocabulary)
    erasure.reindex(commit.connection, commit.conversation, verify.own_messages(commit))


def _clear(commit: Commit, *tables: sa.Table) -> None:
    for table in tables:
        commit.connection.execute(table.delete().filter_by(conversation=commit.conversation))
