"""Work that a commit promised: a reply, an alternative, a judgment, a rating, or a second look
at a message that the cooldown held back.

A task is deleted by the commit that records its outcome, so it has exactly one, whatever crashes
and however many processes try. Holding it only spares them from all trying at once. Its holder
shows that it lives by counting beats, and no time is stored, so no clock can free a task or jam it.
"""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from fanfold.errors import Refused
from fanfold.store import schema, spending
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.spending import Reservation
from fanfold.store.sql import CONVERSATION
from fanfold.store.statements import KEYS, Row, by_keys

Kind = Literal["reply", "alternative", "judge", "rate", "held"]
SPEAKING: tuple[Kind, ...] = ("reply", "alternative")
Id = tuple[int, int, Kind]

_SPEAKING_AT_ONCE, _LISTENING_AT_ONCE = 1, 4
_tasks = schema.tasks
_speaks = _tasks.c.kind.in_(SPEAKING)
_own = _tasks.c.conversation == CONVERSATION
_one = _own & (_tasks.c.seq == sa.bindparam("of_seq")) & (_tasks.c.kind == sa.bindparam("of_kind"))
_OWED = sa.select(_tasks).where(_own, _speaks).order_by(_tasks.c.seq).limit(sa.bindparam("most"))
_held = _tasks.c.kind == "held"
_HELD = sa.select(_tasks.c.message).where(_own, _held).order_by(_tasks.c.seq)
_lane = sa.case((_speaks | _held, _SPEAKING_AT_ONCE), else_=_LISTENING_AT_ONCE)
_place = sa.func.row_number().over(
    partition_by=(_tasks.c.conversation, _speaks, _held), order_by=_tasks.c.seq
)
_queued = (
    sa.select(_tasks, (_place <= _lane).label("due"))
    .where(_tasks.c.conversation.in_(KEYS))
    .subquery()
)
_DUE = sa.select(_queued).where(_queued.c.due)
_BEAT = _tasks.update().where(_one).values(beat=_tasks.c.beat + 1).returning(_tasks.c.seq)
_BEAT_IF_STILL = _BEAT.where(_tasks.c.beat == sa.bindparam("seen"))
_BEAT_IF_HELD = _BEAT.where(_tasks.c.holder == sa.bindparam("by"))
_DELETE = _tasks.delete().where(_one).returning(_tasks.c.seq)


class Task(NamedTuple):
    conversation: int
    seq: int
    """The commit that promised it."""
    kind: Kind
    message: int
    without: str | None
    reservation: Reservation | None
    holder: str | None
    beat: int
    written: str | None
    """What its holder has streamed so far. None until a call is under way."""

    @property
    def id(self) -> Id:
        return self.conversation, self.seq, self.kind


def add(
    commit: Commit,
    kind: Kind,
    message: int,
    without: str | None = None,
    reservation: Reservation | None = None,
) -> None:
    day, number = reservation or (None, None)
    commit.add(_tasks, kind=kind, message=message, without=without, day=day, number=number, beat=0)


def owed(log: Log, most: int) -> list[Task]:
    """The replies and alternatives that are still to be given, oldest first."""
    return [_task(row) for row in log.query(_OWED, most=most)]


def held(log: Log) -> list[int]:
    """The messages that the cooldown is holding back, oldest first."""
    return log.query(_HELD).scalars()


def due(connection: sa.Connection, conversations: Collection[int]) -> list[Task]:
    """Those at the front of their queues. A conversation's replies are given one at a time."""
    return [_task(row) for row in by_keys(connection, _DUE, conversations)]


def take(connection: sa.Connection, task: Task, holder: str) -> bool:
    """Become its holder, unless anyone has touched it since it was read."""
    if not _run(connection, _BEAT_IF_STILL, task, seen=task.beat, holder=holder, written=None):
        return False
    if task.reservation and task.written is not None:
        spending.forfeit(connection, task.reservation)  # The last holder's call was cut off.
    return True


def beat(connection: sa.Connection, task: Task, holder: str, written: str | None) -> None:
    _run(connection, _BEAT_IF_HELD, task, by=holder)
    # The reply so far could repeat what a purge has taken.
    if written and not Log(connection, task.conversation).purged_since(task.seq):
        _run(connection, _BEAT_IF_HELD, task, by=holder, written=written)


def release(connection: sa.Connection, task: Task, holder: str) -> None:
    _run(connection, _BEAT_IF_HELD, task, by=holder, holder=None)


def begin_call(connection: sa.Connection, task: Task) -> None:
    """Give back what was set aside for it, so that the call can reserve in the same transaction."""
    _seen_to(connection, _BEAT, task, written="")


def charge_to(connection: sa.Connection, task: Task, reservation: Reservation) -> None:
    """Whoever takes the task next will settle this, if the caller has not."""
    _run(connection, _BEAT, task, **reservation._asdict())


def finish(commit: Commit, task: Task) -> None:
    _seen_to(commit.connection, _DELETE, task)


def _seen_to(connection: sa.Connection, change: sa.Executable, task: Task, **values: Any) -> None:
    if not _run(connection, change, task, **values):
        raise Refused("once", f"another process has already seen to message {task.message}")
    if task.reservation:
        spending.settle(connection, task.reservation, 0)


def _run(connection: sa.Connection, change: sa.Executable, task: Task, **values: Any) -> bool:
    key = {"conversation_id": task.conversation, "of_seq": task.seq, "of_kind": task.kind}
    return connection.execute(change, key | values).first() is not None


def _task(row: Row) -> Task:
    return Task(
        row.conversation,
        row.seq,
        row.kind,
        row.message,
        row.without,
        Reservation(row.day, row.number) if row.day else None,
        row.holder,
        row.beat,
        row.written,
    )
