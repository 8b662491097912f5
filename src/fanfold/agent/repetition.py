"""Whether the agent repeats itself. This reads the journal, so folds and kills hide nothing."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile

from fanfold.agent import journal, record, replies
from fanfold.agent.kit import Result
from fanfold.memory.work import repetition
from fanfold.memory.work.repetition import REREAD, Repetition
from fanfold.message import ToolCall
from fanfold.store import Log, schema

_REMEMBERED_FOR_READS = 2000
_READS = re.compile(r"\s*(?:cat|head|tail|less|more|nl|sed -n)\b[^>;&]*$")


def find(
    log: Log, call: ToolCall, result: Result, jobs_run: Callable[[], bool]
) -> Repetition | None:
    """For an attempt that is not yet in the journal."""
    command = replies.command_of(call)
    may_wait = repetition.may_be_waiting(command) or call.name == "read"
    if result.waiting or (may_wait and jobs_run()):
        return None
    this = record.fingerprint(call, result)
    earlier = (attempt.fingerprint for attempt in _attempts(log, repetition.REMEMBERED))
    reads = call.name in ("read", "read_message") or _READS.match(command)
    return repetition.find([*earlier, this], command, _folds_with(log, this) if reads else 0)


def _attempts(log: Log, most: int) -> list[journal.Attempt]:
    """Since a person last stepped in, oldest first."""
    newest_first = reversed(journal.latest_attempts(log, most))
    return list(takewhile(lambda attempt: attempt.result, newest_first))[::-1]


def _run_of(flags: Sequence[bool]) -> int:
    return sum(takewhile(bool, reversed(flags)))


def _folds_with(log: Log, fingerprint: int) -> int:
    """How many of the latest folds in a row were each followed by this same attempt."""
    last = log.last(schema.summaries)
    rows = log.facts(schema.summaries, "id", range(max(1, last - 4 * REREAD.pause), last + 1))
    folds = sorted({row.seq for row in rows})[-2 * REREAD.pause :]
    if not folds:
        return 0
    since = journal.attempts_after(log, folds[0] - 1, _REMEMBERED_FOR_READS)
    barrier = max((attempt.seq for attempt in since if not attempt.result), default=0)
    made = [a.seq for a in since if a.fingerprint == fingerprint and a.seq > barrier]
    read = [any(start <= seq < end for seq in made) for start, end in pairwise(folds)]
    # One fold may go without, since the reading can itself set off the next.
    unbroken = _run_of([one or other for one, other in pairwise([False, *read])])
    earlier = sum(read[len(read) - unbroken :])
    return earlier + bool(earlier)
