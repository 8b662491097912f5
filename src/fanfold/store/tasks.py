"""Work that a commit promised: a reply, an alternative, a judgment or a rating.

A task is deleted by the commit that records its outcome, so it has exactly one, whatever crashes
and however many processes try. A lease only spares them from all trying at once.
"""

from datetime import datetime
from typing import Literal, NamedTuple

import sqlalchemy as sa

from fanfold.errors import Refused
from fanfold.store import schema
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.spending import Reservation
from fanfold.store.sql import CONVERSATION, from_microseconds, to_microseconds

Kind = Literal["reply", "alternative", "judge", "rate"]
SPEAKING: tuple[Kind, ...] = ("reply", "alternative")
LISTENING: tuple[Kind, ...] = ("judge", "rate")

_tasks = schema.tasks
_own = _tasks.c.conversation == CONVERSATION
_one = _own & (_tasks.c.seq == sa.bindparam("of_seq")) & (_tasks.c.kind == sa.bindparam("of_kind"))
_OLDEST = (
    sa.select(_tasks)
    .where(_own, _tasks.c.kind.in_(sa.bindparam("kinds", expanding=True)))
    .order_by(_tasks.c.seq)
    .limit(sa.bindparam("most"))
)
_LEASE = (
    _tasks.update()
    .where(_one, _tasks.c.lease == sa.bindparam("seen"))
    .values(lease=sa.bindparam("until"))
    .returning(_tasks.c.seq)
)
_DELETE = _tasks.delete().where(_one).returning(_tasks.c.seq)


class Task(NamedTuple):
    seq: int
    """The commit that promised it."""
    kind: Kind
    message: int
    without: str | None
    reservation: Reservation | None
    lease: datetime
    """Some process is at work on it until then."""

    @property
    def id(self) -> tuple[int, Kind]:
        return self.seq, self.kind


def add(
    commit: Commit,
    kind: Kind,
    message: int,
    without: str | None = None,
    reservation: Reservation | None = None,
) -> None:
    day, number = reservation or (None, None)
    commit.add(_tasks, kind=kind, message=message, without=without, day=day, number=number, lease=0)


def oldest(log: Log, kinds: tuple[Kind, ...], most: int) -> list[Task]:
    return [
        Task(
            row.seq,
            row.kind,
            row.message,
            row.without,
            Reservation(row.day, row.number) if row.day else None,
            from_microseconds(row.lease),
        )
        for row in log.query(_OLDEST, kinds=kinds, most=most)
    ]


def lease(log: Log, task: Task, until: datetime) -> bool:
    """Take, renew or end the lease, unless someone else has since the task was read."""
    times = {"seen": to_microseconds(task.lease), "until": to_microseconds(until)}
    return log.query(_LEASE, **_key(task), **times).first() is not None


def finish(commit: Commit, task: Task) -> None:
    if not commit.query(_DELETE, **_key(task)).first():
        raise Refused("once", f"another process has already seen to message {task.message}")


def _key(task: Task) -> dict[str, object]:
    return {"of_seq": task.seq, "of_kind": task.kind}
