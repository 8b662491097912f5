"""Noticing that work goes round in circles. It reads the record, so folds and kills hide nothing.

There are three signs: a run of attempts that all ended as they had before, one call made over
and over whatever it gives, and the same text read again after every fold.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from fanfold.agent import journal, record, replies
from fanfold.agent.kit import Result
from fanfold.message import ToolCall
from fanfold.store import Log, schema


class _Limits(NamedTuple):
    warn: int
    pause: int


_STALE, _SAME_CALL, _REREAD = _Limits(2, 5), _Limits(10, 20), _Limits(3, 6)
# Sleeping for something that the agent did not start is waiting too, but not for ever.
_SLEEPING = _Limits(40, 80)
_REMEMBERED = 100
_REMEMBERED_FOR_READS = 2000
_READS = re.compile(r"\s*(?:cat|head|tail|less|more|nl|sed -n)\b[^>;&]*$")
_POLLS = re.compile(
    r"(?:^|[;&\n(]|\b(?:do|while|until|if)\s)[ \t]*+"
    r"(?:cat|tail|head|grep|ls|ps|pgrep|jobs|wait|test|wc|stat|kill -0)\b"
)
_SLEEPS = re.compile(r"\bsleep\s+[\d.]")


class Repetition(NamedTuple):
    what: str
    pauses: bool

    @property
    def warning(self) -> str:
        advice = "Do something different, or call finish if the goal is met."
        return f"Warning: you are repeating yourself ({self.what}). {advice}"


def find(
    log: Log, call: ToolCall, result: Result, jobs_run: Callable[[], bool]
) -> Repetition | None:
    """Whether this attempt, which is not yet in the record, repeats earlier ones."""
    command = replies.command_of(call)
    polls, sleeps = bool(_POLLS.search(command)), bool(_SLEEPS.search(command))
    if result.waiting or ((polls or sleeps or call.name == "read") and jobs_run()):
        return None
    this = record.fingerprint(call, result)
    prints = [*(attempt.fingerprint for attempt in _attempts(log, _REMEMBERED)), this]
    stale = _run_of([earlier in prints[:index] for index, earlier in enumerate(prints)])
    same = _run_of([(earlier ^ this) >> record.OUTCOME_BITS == 0 for earlier in prints])
    signs = [(stale, _SLEEPING if sleeps else _STALE, f"{stale} calls in a row told nothing new")]
    if not (polls or sleeps):
        signs.append((same, _SAME_CALL, f"the same call {same} times in a row"))
    if call.name in ("read", "read_message") or _READS.match(command):
        folds = _folds_with(log, this)
        signs.append((folds, _REREAD, f"the same text read again after each of {folds} folds"))
    found = [Repetition(what, n >= bar.pause) for n, bar, what in signs if n >= bar.warn]
    return max(found, key=lambda repetition: repetition.pauses, default=None)


def _attempts(log: Log, most: int) -> list[journal.Attempt]:
    """Since a person last stepped in, oldest first."""
    newest_first = reversed(journal.latest_attempts(log, most))
    return list(takewhile(lambda attempt: attempt.result, newest_first))[::-1]


def _run_of(flags: Sequence[bool]) -> int:
    return sum(takewhile(bool, reversed(flags)))


def _folds_with(log: Log, fingerprint: int) -> int:
    """How many of the latest folds in a row were each followed by this same attempt."""
    last = log.last(schema.summaries)
    rows = log.facts(schema.summaries, "id", range(max(1, last - 4 * _REREAD.pause), last + 1))
    folds = sorted({row.seq for row in rows})[-2 * _REREAD.pause :]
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
