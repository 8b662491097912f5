"""Where an agent's work stands. `fanfold status`, IRC and the page all show this one account."""

import json
import os
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from fanfold.agent import journal, record, undo
from fanfold.agent.journal import Criteria, Phase, Undo
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError
from fanfold.memory.work import state_of
from fanfold.store import Log, events, locks, spending
from fanfold.text.excerpts import one_line
from fanfold.window import Window, state

MOST_SCORES, MOST_LISTED = 500, 50
_UNDER_WAY = (Phase.WORKING, Phase.WAITING, Phase.ASKING, Phase.PAUSED)
_FILES_SHOWN, _PLAN_LINES, _WIDTH = 12, 8, 200


@dataclass(frozen=True)
class AgentStatus:
    state: Phase
    reason: str
    seq: int
    """The commit that set the state."""
    steps: int
    goal: str
    unheard: int
    """Messages that will join at the next step."""
    running: bool
    """Whether a process drives it. If none does, the state is the last that was recorded."""

    @property
    def label(self) -> str:
        """The state in a word or two. A process that ends in good order records a halt first."""
        if self.running:
            return f"running, {self.state}"
        return "dead" if self.state in _UNDER_WAY else str(self.state)


class CheckRun(NamedTuple):
    step: int
    at: datetime
    passed: bool
    message: int
    """It holds the output."""


class ScoredStep(NamedTuple):
    step: int
    value: float | None
    checkpoint: str | None
    """What to give `fanfold undo --to`."""
    tried: str


class FallbackAnswer(NamedTuple):
    """What a person was sent when the model did not answer."""

    step: int
    at: datetime
    to: str
    text: str


@dataclass(frozen=True)
class Overview:
    """Each list holds the latest of its kind, oldest first."""

    status: AgentStatus
    model: str
    folder: str
    last_step_at: datetime | None
    plan: str
    changed_files: dict[str, str]
    """All of them, each as added, changed or removed."""
    failures: list[record.CallResult]
    criteria: Criteria
    checks: list[CheckRun]
    scores: list[ScoredStep]
    best: ScoredStep | None
    undos: list[Undo]
    fallback_answers: list[FallbackAnswer]
    spent: float
    """Dollars, over this agent's whole life."""
    spent_today: float
    """By the whole store, which shares the daily cap."""

    def rows(self) -> list[tuple[str, str]]:
        """Headings and texts that fit one screen. Those with nothing to say are left out."""
        status, changes = self.status, reversed(self.changed_files.items())
        files = [f"{path} (removed)" if kind == "removed" else path for path, kind in changes]
        since = f", the last {_ago(self.last_step_at)}" if self.last_step_at else ""
        more = f" and {len(files) - _FILES_SHOWN} more" * (len(files) > _FILES_SHOWN)
        plan = [one_line(line, _WIDTH) for line in self.plan.splitlines() if line.strip()]
        died = f"its process ended while it was {status.state}" * (status.label == "dead")
        reason = died or record.brief_report(status.reason, 2 * _WIDTH)
        rows = {
            "State": f"{status.label}: {reason}" if reason else status.label,
            "Undone": self._undone(),
            "Steps": f"{status.steps:,}{since}",
            "Goal": one_line(status.goal, 2 * _WIDTH),
            "Plan": "\n".join(plan[:_PLAN_LINES] + ["…"] * (len(plan) > _PLAN_LINES)),
            "Changed": ", ".join(files[:_FILES_SHOWN]) + more,
            "Check": self._check(),
            "Score": self._score(),
            "Failures": "\n".join(map(str, self.failures)),
            "Spent": f"${self.spent:.2f} in all. The whole store today: ${self.spent_today:.2f}",
            "Model": self.model,
            "Folder": self.folder,
        }
        return [(heading, text) for heading, text in rows.items() if text]

    def _undone(self) -> str:
        if not self.undos or self.undos[-1].step < self.status.steps:
            return ""
        return (
            f"The folder was put back to step {self.undos[-1].to}. "
            "The report, check and scores here are from before that"
        )

    def _check(self) -> str:
        if not self.criteria.check:
            return ""
        if not self.checks:
            return f"`{self.criteria.check}` has not run yet"
        last = self.checks[-1]
        verdict = "passed" if last.passed else "failed"
        return f"`{self.criteria.check}` {verdict} at step {last.step}"

    def _score(self) -> str:
        if not (self.criteria.score and self.scores):
            return self.criteria.score and f"`{self.criteria.score}` has not run yet"
        trend = ", ".join(
            "none" if s.value is None else f"{s.value:.15g}" for s in self.scores[-6:]
        )
        best = f". Best: {self.best.value:.15g} at step {self.best.step}" if self.best else ""
        return f"{trend} (step {self.scores[-1].step}){best}"


def status_of(chat: Conversation) -> AgentStatus:
    running = locks.is_held(chat.database, chat.id)  # First, or one just ended would look dead.
    with chat.log() as log:
        goal = events.last(log, "goal")
        unheard = len(events.after(log, "said", journal.heard_up_to(log)))
        steps = journal.steps_taken(log)
        return AgentStatus(*journal.status(log), steps, goal.text if goal else "", unheard, running)


def overview_of(chat: Conversation) -> Overview:
    status, touched = status_of(chat), None
    # Checkpoints also know what a script changed, which the work record cannot tell.
    with suppress(FanfoldError), closing(undo.checkpoints_of(chat)) as checkpoints:
        touched = {str(path): kind for path, kind in checkpoints.touched().items()}
    with chat.log() as log:
        window, step, best = chat.window(log), events.last(log, "step"), journal.best_score(log)
        work, folder = state_of(window), journal.setting(log, "folder")
        named = {
            os.path.relpath(Path(folder, path), folder or "."): str(work.changes[path].kind)
            for path in work.changed
        }
        return Overview(
            status=status,
            model=_model(log),
            folder=folder,
            last_step_at=step.at if step else None,
            plan=_plan(window),
            changed_files=named if touched is None else touched,
            failures=record.failures(log, work),
            criteria=journal.criteria(log),
            checks=[
                CheckRun(journal.step_at(log, run.seq), run.at, run.passed, run.result)
                for run in journal.trials(log, "check", MOST_LISTED)
            ],
            scores=_scored_steps(log, journal.scores(log, MOST_SCORES)),
            best=_scored_steps(log, [best])[0] if best else None,
            undos=journal.undos(log, MOST_LISTED),
            fallback_answers=[
                FallbackAnswer(journal.step_at(log, event.seq), event.at, event.author, event.text)
                for event in events.latest(log, "answer", MOST_LISTED)
                if not event.message
            ],
            spent=spending.spent_by(log.connection, log.conversation),
            spent_today=spending.spent_today(log.connection, datetime.now(UTC)),
        )


def _scored_steps(log: Log, scores: list[journal.Score]) -> list[ScoredStep]:
    replies = log.messages({score.reply for score in scores if score.reply})
    return [
        ScoredStep(
            step, value, str(point) if point else None, record.tried(replies.get(reply or 0))
        )
        for step, value, point, reply in scores
    ]


def _plan(window: Window) -> str:
    notes = state.current(window)
    return notes.value if notes and isinstance(notes.value, str) else ""


def _model(log: Log) -> str:
    with suppress(ValueError):
        return str(json.loads(journal.setting(log, "model"))["name"])
    return ""


def _ago(then: datetime) -> str:
    seconds = max(0, (datetime.now(UTC) - then).total_seconds())
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"
