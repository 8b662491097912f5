"""The state of tool work, saved at folds. It is derived, so any snapshot may be deleted."""

from collections.abc import Iterator

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.sql import CONVERSATION, visible

_KEPT = 3
"""A rewind or a branch seldom goes further back. If it does, the log is read from its start."""

_table, _messages = schema.snapshots, schema.messages
_SAVED = visible(_table, _table.c.message).order_by(_table.c.message.desc())
_BODY = visible(_table, _table.c.body).where(_table.c.message == sa.bindparam("of_message"))
_OWN = sa.select(_table.c.message).where(_table.c.conversation == CONVERSATION)
_DELETE = _table.delete().where(
    _table.c.conversation == CONVERSATION, _table.c.message == sa.bindparam("of_message")
)
_A_RESULT = visible(_messages, _messages.c.call).where(_messages.c.call.is_not(None)).limit(1)


def latest_first(log: Log) -> Iterator[bytes]:
    """Those that no rewind has made void."""
    for message in log.path.among(log.query(_SAVED).scalars()):
        yield bytes(log.query(_BODY, of_message=message).scalar())


def save(commit: Commit, message: int, body: bytes) -> None:
    own = sorted(commit.query(_OWN).scalars())
    for item in {*own[: 1 - _KEPT], *(item for item in own if item == message)}:
        commit.query(_DELETE, of_message=item)
    commit.add(_table, message=message, body=body)


def has_results(log: Log) -> bool:
    return log.query(_A_RESULT).first() is not None
