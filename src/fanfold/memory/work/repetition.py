"""Noticing that work goes round in circles, in the agent and behind the proxy alike.

There are three signs: a run of attempts that all ended as they had before, one call made over
and over whatever it gives, and the same text read again after every fold.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple


class Limits(NamedTuple):
    warn: int
    pause: int


REMEMBERED = 100
REREAD = Limits(3, 6)
_STALE, _SAME_CALL = Limits(2, 5), Limits(10, 20)
# Sleeping for something that the model did not start is waiting too, but not for ever.
_SLEEPING = Limits(40, 80)
_OUTCOME_BITS = 31
_POLLS = re.compile(
    r"(?:^|[;&\n(]|\b(?:do|while|until|if)\s)[ \t]*+"
    r"(?:cat|tail|head|grep|ls|ps|pgrep|jobs|wait|test|wc|stat|kill -0)\b"
)
_SLEEPS = re.compile(r"\bsleep\s+[\d.]")
# Each begins with a digit, which lets the search skip all other text quickly.
_DURATION = re.compile(
    r"\d(?<![\d.:]\d)(?:x[0-9a-f]{8,}|[\d.]*+ ?(?:m?s|sec(?:ond)?s?)\b|\d:\d\d:\d\d\b)"
)
_JOB = re.compile(r'(?:\[job|as job|"job":) \d+|Chunk ID: \w+')


class Repetition(NamedTuple):
    what: str
    pauses: bool

    def warning(self, ending: str) -> str:
        """`ending` is how the model ends its work."""
        advice = f"Do something different, or {ending} if the goal is met."
        return f"Warning: you are repeating yourself ({self.what}). {advice}"


def fingerprint(tool: str, arguments: str, result: str) -> int:
    """The call in the high bits, and its outcome in the low. Timings and job numbers aside."""
    with suppress(ValueError, RecursionError):
        arguments = json.dumps(json.loads(arguments), sort_keys=True)
    ends = result if len(result) <= 8000 else result[:4000] + result[-4000:]
    outcome = _JOB.sub("", _DURATION.sub("", ends))
    return _hash(_JOB.sub("", f"{tool} {arguments}")) << _OUTCOME_BITS | _hash(outcome)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4]) >> 1


def may_be_waiting(command: str) -> bool:
    return bool(_POLLS.search(command) or _SLEEPS.search(command))


def find(attempts: Sequence[int], command: str, folds: int = 0) -> Repetition | None:
    """Whether the last of these fingerprints repeats the others.

    `command` is what it ran, and `folds` how many in a row it has followed.
    """
    this, places = attempts[-1], range(len(attempts) - 1, -1, -1)
    stale = sum(takewhile(bool, (attempts[i] in attempts[:i] for i in places)))
    same = sum(takewhile(bool, ((attempts[i] ^ this) >> _OUTCOME_BITS == 0 for i in places)))
    limits = _SLEEPING if _SLEEPS.search(command) else _STALE
    signs = [(stale, limits, f"{stale} calls in a row told nothing new")]
    if not may_be_waiting(command):
        signs.append((same, _SAME_CALL, f"the same call {same} times in a row"))
    signs.append((folds, REREAD, f"the same text read again after each of {folds} folds"))
    found = [Repetition(what, n >= bar.pause) for n, bar, what in signs if n >= bar.warn]
    return max(found, key=lambda repetition: repetition.pauses, default=None)
