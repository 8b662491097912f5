"""The agent's events, with types. No other module reads or writes an event's `number`.

The kinds, and what each keeps in which column, are part of the store's format. Events that hold
only a text or a message, such as notices, need no accessor.
"""

from datetime import datetime
from enum import IntEnum
from typing import Literal, NamedTuple

from fanfold.sandbox import Point
from fanfold.store import Commit, Log, events
from fanfold.store.events import Event

Setting = Literal["folder", "hidden", "read-only", "ask", "stream", "instructions", "model"]


class Phase(IntEnum):
    """The numbers are stored."""

    WORKING = 1
    WAITING = 2
    """For the model's server."""
    ASKING = 3
    """Whether it may run a command, which is the status's reason."""
    PAUSED = 4
    REPEATING = 5
    """Paused, because it went on repeating itself after a warning."""
    LIMITED = 6
    IDLE = 7
    """The model only talks, and reports neither success nor failure."""
    DONE = 8
    STUCK = 9
    STOPPED = 10
    FAILED = 11

    def __str__(self) -> str:
        return self.name.lower()


class Order(IntEnum):
    PAUSE = 1
    RESUME = 2
    STOP = 3


# Settings, which stay as they are until they are given again


class Criteria(NamedTuple):
    """The commands that judge the goal. An empty one is not set."""

    check: str = ""
    score: str = ""
    minimize: bool = False


def setting(log: Log, name: Setting) -> str:
    event = events.last(log, name)
    return event.text if event else ""


def remember(commit: Commit, name: Setting, value: str) -> None:
    events.add(commit, name, value)


def criteria(log: Log) -> Criteria:
    check, score = events.last(log, "check command"), events.last(log, "score command")
    return Criteria(
        check.text if check else "", score.text if score else "", bool(score and score.number)
    )


def set_criteria(commit: Commit, new: Criteria) -> None:
    """Scores start afresh with a different command or direction, since they do not compare."""
    old = criteria(commit)
    if new.check != old.check:
        events.add(commit, "check command", new.check)
    if (new.score, new.minimize) != (old.score, old.minimize):
        events.add(commit, "score command", new.score, number=int(new.minimize))


# States and orders


class Transition(NamedTuple):
    state: Phase
    reason: str
    seq: int


def announce(commit: Commit, state: Phase, reason: str = "") -> None:
    events.add(commit, "status", reason, number=state)


def transition(event: Event) -> Transition:
    return Transition(Phase(event.number or 0), event.text, event.seq)


def status(log: Log) -> Transition:
    event = events.last(log, "status")
    return transition(event) if event else Transition(Phase.STOPPED, "", 0)


def add_order(commit: Commit, order: Order, name: str) -> None:
    events.add(commit, "control", order.name.lower(), number=order, author=name)


def orders_after(log: Log, seq: int) -> list[tuple[int, Order]]:
    return [(event.seq, Order(event.number or 0)) for event in events.after(log, "control", seq)]


def add_approval(commit: Commit, yes: bool, name: str) -> None:
    events.add(commit, "approval", number=int(yes), author=name)


def approval(log: Log) -> bool | None:
    """The answer to the question that the current status asks, once there is one."""
    answers = events.after(log, "approval", status(log).seq, 1)
    return bool(answers[0].number) if answers else None


# What people said


def add_heard(commit: Commit, said: Event, message: int | None = None) -> None:
    events.add(commit, "heard", message=message, number=said.seq, author=said.author)


def heard_up_to(log: Log) -> int:
    """The commit of the last message or goal that has joined the conversation."""
    return _last_number(log, "heard") or 0


# Steps and calls


class Attempt(NamedTuple):
    seq: int
    result: int
    """The result's message. It is 0 where a person stepped in."""
    fingerprint: int


def add_step(commit: Commit, step: int, reply: int | None, fault: str = "") -> None:
    events.add(commit, "step", fault, message=reply, number=step)


def step_of(event: Event) -> int:
    return event.number or 0


def steps_taken(log: Log) -> int:
    return _last_number(log, "step") or 0


def add_attempt(commit: Commit, result: int, fingerprint: int) -> None:
    events.add(commit, "attempt", message=result, number=fingerprint)


def start_afresh(commit: Commit) -> None:
    """After a person has stepped in, earlier attempts no longer count as repetition."""
    events.add(commit, "attempt")


def latest_attempts(log: Log, most: int) -> list[Attempt]:
    return list(map(_attempt, events.latest(log, "attempt", most)))


def attempts_after(log: Log, seq: int, most: int) -> list[Attempt]:
    return list(map(_attempt, events.after(log, "attempt", seq, most)))


def _attempt(event: Event) -> Attempt:
    return Attempt(event.seq, event.message or 0, event.number or 0)


def note_state_file(commit: Commit, digest: int) -> None:
    events.add(commit, "state file", number=digest)


def state_file_digest(log: Log) -> int | None:
    """Of the text that the file held when it was last looked at."""
    return _last_number(log, "state file")


# Checks, scores and undos


class Trial(NamedTuple):
    """One run of the check, or of tests that the model ran itself."""

    seq: int
    at: datetime
    passed: bool
    result: int


def add_trial(commit: Commit, kind: Literal["check", "tests"], result: int, passed: bool) -> None:
    events.add(commit, kind, message=result, number=int(passed))


def trials(log: Log, kind: Literal["check", "tests"], most: int) -> list[Trial]:
    """The latest for the present goal, oldest first."""
    since = _last_seq(log, "adopted")
    found = (event for event in events.latest(log, kind, most) if event.seq > since)
    return [Trial(e.seq, e.at, bool(e.number), e.message or 0) for e in found]


def step_at(log: Log, seq: int) -> int:
    return sum(map(step_of, events.latest(log, "step", 1, before=seq + 1)))


class Score(NamedTuple):
    step: int
    value: float | None
    """None if the command failed, or printed no number."""
    checkpoint: Point | None
    reply: int | None
    """The message whose calls led to it."""

    def __str__(self) -> str:
        return "none" if self.value is None else f"{self.value:.15g}"


def add_score(commit: Commit, score: Score, *, is_best: bool) -> None:
    text = f"{score.value} {score.checkpoint or ''}"
    for kind in ("score", "best score") if is_best else ("score",):
        events.add(commit, kind, text, message=score.reply, number=score.step)


def score_of(event: Event) -> Score:
    value, _, point = event.text.partition(" ")
    try:
        number = float(value)
    except ValueError:
        number = None
    return Score(step_of(event), number, Point.parse(point) if point else None, event.message)


def scores(log: Log, most: int, kind: Literal["score", "best score"] = "score") -> list[Score]:
    """The latest from the present command, oldest first."""
    since = _last_seq(log, "score command")
    return [score_of(event) for event in events.latest(log, kind, most) if event.seq > since]


def best_score(log: Log) -> Score | None:
    return next(iter(scores(log, 1, "best score")), None)


class Undo(NamedTuple):
    step: int
    to: str
    at: datetime


def add_undo(commit: Commit, to: Point) -> None:
    events.add(commit, "undo", str(to), number=steps_taken(commit))


def undos(log: Log, most: int) -> list[Undo]:
    return [Undo(step_of(e), e.text, e.at) for e in events.latest(log, "undo", most)]


def _last_number(log: Log, kind: str) -> int | None:
    event = events.last(log, kind)
    return event.number if event else None


def _last_seq(log: Log, kind: str) -> int:
    event = events.last(log, kind)
    return event.seq if event else 0
