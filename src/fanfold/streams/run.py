"""One run of a stream: fetch, apply, release, and an account of what was done and checked."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace

from fanfold.conversation import Conversation, batches
from fanfold.errors import InvalidInput, ModelError
from fanfold.message import Json
from fanfold.store import batches as stored
from fanfold.store import events
from fanfold.streams import account, asking, candidates, kinds
from fanfold.streams.asking import Asker
from fanfold.streams.author import Author, Unconfirmed
from fanfold.streams.candidates import Undecided
from fanfold.streams.fields import ANY, HEADER
from fanfold.streams.intake import Intake
from fanfold.streams.reducer import Fault, Plan, Runs
from fanfold.streams.reduction import Correction, Reduction
from fanfold.streams.sources import Source
from fanfold.window import estimate, state

REPAIRS = 3
_GATHERED, _GATHERED_TO_WRITE, _GATHERING_SECONDS = 16, 64, 3
_MEASURED = 20_000
_ASKS_FOR_FIGURES = re.compile(r"(?i)\b(?:count|total|sum|tally|how many|number of)\b")


class Watcher:
    """Hears how a run is going."""

    attended = False
    """Whether someone is there to choose."""

    def notice(self, text: str) -> None:
        """Something that a person should know."""

    def doing(self, text: str) -> None:
        """What it is waiting for."""

    def written(self, script: str) -> None:
        """The model wrote this script, which is about to run. Raise to prevent that."""

    def choose(self, undecided: Undecided) -> int | None:
        """The number of the candidate that a person picks, from 1."""
        return None

    def advanced(self) -> None:
        """More of the stream has been applied."""


class Stream:
    """Whatever `wanted` leaves out stays as it was in the last run.

    A person's script is replaced by the model's only with `rewrite`. `choice` is the number of a
    candidate that an earlier run offered.
    """

    def __init__(
        self,
        chat: Conversation,
        wanted: Plan,
        runs: Runs,
        asker: Asker | None,
        watcher: Watcher,
        *,
        as_prose: bool | None = None,
        repairs: int = REPAIRS,
        rewrite: bool = False,
        choice: int | None = None,
    ) -> None:
        self._chat, self._asker, self._watcher, self._repairs = chat, asker, watcher, repairs
        self._runs = runs
        self._intake: Intake | None = None
        self.reduction = Reduction(chat, runs)
        self.changes: list[Correction] = []
        """The totals that a replay corrected."""
        old = self.reduction.plan
        with chat.log() as log:
            saved, proposed = state.current(chat.window(log)), events.last(log, "plan")
        if proposed and not saved:
            old = Plan.restored(json.loads(proposed.text))
        if saved and isinstance(saved.value, str) and "task" in saved.memo:
            old = Plan(task=saved.memo["task"])
            as_prose = not wanted.script if as_prose is None else as_prose
        self._plan = _merged(old, wanted, rewrite)
        if choice is not None:
            self._plan = candidates.chosen(chat, choice, self._plan.task)
        if not saved and self._plan != old:  # Until there is a state, nothing else would keep it.
            with chat.edit("plan") as edit:
                events.add(edit.commit, "plan", json.dumps(asdict(self._plan), ensure_ascii=False))
        self.as_prose = (
            False
            if as_prose is None and (self._plan.script or old.script or wanted.examples)
            else as_prose
        )

    def run(self, source: Source | None) -> None:
        """Until the source ends. With none, only what is already logged is applied."""
        intake = self._intake = Intake(self._chat, source, self._watcher.notice) if source else None
        if source and source.once:  # Take no more while there may be a fault in what was taken.
            self.work(final=False)
        while intake and not intake.source.ended:
            self._gather(intake)
            self.work(final=intake.source.ended)
        self.finish()

    def finish(self) -> None:
        self.work(final=True)
        if not self.as_prose and self._plan.script:
            self._checked(self._finish)

    def _gather(self, intake: Intake) -> None:
        """Batches that come quickly are applied together, and make a fuller sample."""
        gathered, started = 0, time.monotonic()
        most = _GATHERED if self._plan.script else _GATHERED_TO_WRITE
        while not intake.source.ended and gathered < most and (more := intake.fetch()):
            gathered += more
            if self._plan.script and time.monotonic() - started > _GATHERING_SECONDS:
                return

    def _finish(self) -> None:
        if self._plan != self.reduction.plan:
            self._adopt(final=True)
        self.reduction.reducer.check_effects(self.reduction.totals, final=True)

    def work(self, final: bool) -> None:
        """Apply all that is logged. `final` says that no more will be."""
        reduction = self.reduction
        if self.as_prose is None and reduction.waiting():
            # A model that reads and counts gives figures that nothing can check.
            wants_figures = _ASKS_FOR_FIGURES.search(self._plan.task)
            self.as_prose = not wants_figures and kinds.is_prose(reduction.sample())
            if self.as_prose:
                self._watcher.notice("this looks like prose, so the model reads it; see --no-prose")
        while self.as_prose and self._is_waiting():
            self._watcher.doing("the model is reading")
            asking.read_portion(self._chat, self._needed("read prose"), self._plan.task)
            self._watcher.advanced()
        while self.as_prose is False:
            is_new = bool(reduction.reached) and self._plan != reduction.plan
            if not is_new and not reduction.waiting():
                return
            if not self._plan.script:
                self._write()
            self._checked(lambda: self._step(final))
            self._watcher.advanced()

    def _step(self, final: bool) -> None:
        if self._plan == self.reduction.plan:
            self.reduction.step(final=final)
        else:
            self._adopt(final)

    def _adopt(self, final: bool) -> None:
        self._watcher.doing(
            "replaying the log" if self.reduction.reached else "checking the script"
        )
        self.changes += self.reduction.adopt(self._plan, final=final)

    def _is_waiting(self) -> bool:
        with self._chat.log() as log:
            return bool(batches.waiting(log, 1))

    def _checked(self, act: Callable[[], None]) -> None:
        """A model's reducer that fails on later lines is written again, with them in view."""
        may_rewrite = bool(self._asker and self._repairs)
        while True:
            try:
                return act()
            except Fault as fault:
                plan = self._plan
                if plan.by_model and may_rewrite:
                    self._watcher.notice(f"the reducer must be written again: {fault}")
                    may_rewrite = False
                    self._write()
                elif plan.uses_all:
                    self._decide(fault, [plan, replace(plan, script=plan.second)])
                else:
                    raise

    def _write(self) -> None:
        asker, watcher = self._needed("write a script: give one with --script"), self._watcher
        watcher.doing("the model is writing reducers")
        sample = self.reduction.sample()
        author = Author(
            self._plan, sample, self._runs, asker.complete, watcher.written, watcher.notice
        )
        try:
            self._plan = author.write(self._repairs)
        except Unconfirmed as error:
            self._decide(error, error.plans)

    def _decide(self, why: Fault, plans: Sequence[Plan]) -> None:
        if plans and self._intake:
            self._take_the_rest(self._intake)
        self._watcher.doing("trying each reducer on the whole input")
        undecided = Undecided(str(why), candidates.offer(self._chat, self.reduction, why, plans))
        if (number := self._watcher.choose(undecided)) is None:
            raise undecided
        self._plan = candidates.chosen(self._chat, number, self._plan.task)

    def _take_the_rest(self, intake: Intake) -> None:
        """A run that ends undecided must not leave half of a pipe unread."""
        self._watcher.doing("reading the rest of the input")
        stops_at_a_pause = intake.source.follows or self._watcher.attended
        while not intake.source.ended:
            if not intake.fetch() and stops_at_a_pause:
                return

    def _needed(self, purpose: str) -> Asker:
        if self._asker is None:
            raise ModelError(f"there is no model (--model none) to {purpose}")
        return self._asker

    def report(self) -> Json:
        """The state, an account of every line, and who read how much."""
        chat, plan, totals = self._chat, self.reduction.plan, self.reduction.totals
        with chat.log() as log:
            saved, applied = state.current(chat.window(log)), stored.released(log)
            sample = "".join(batch.text for batch in batches.read(log, 0, 2))[:_MEASURED]
        report: Json = {"name": chat.name, "state": saved.value if saved else {}}
        by_code = 0
        if not self.as_prose:
            by_code = (chat.tokenizer or estimate)(sample) * applied // max(1, len(sample))
            report |= account.of(plan, totals)
            report["checks"] = list(account.checks(plan))
            report["changed"] = [change._asdict() for change in self.changes]
        return report | {"tokens": {"model": asking.tokens_read(chat), "code": by_code}}

    def doubts(self) -> Iterator[str]:
        """What passed the checks, and yet might be a mistake."""
        if self.as_prose:
            return
        with self._chat.log() as log:
            saved = state.current(self._chat.window(log))
        if saved and not saved.whole:
            yield "the state has outgrown its share of the prompt: all is kept, and part is shown"
        counts = self.reduction.totals.counts
        if counts and not any(count.changes for count in counts.values()):
            yield "no line changed the state: check the names and values that the reducer looks for"
        for kind, count in counts.items():
            if kind == HEADER and not count.first_idle:
                yield "the first line was taken as a header"
            elif count.first_idle and (count.unread or (count.changes and count.idle)):
                (number, line), sort = count.first_idle, f"{kind} " * (kind != ANY)
                yield (
                    f"at least {count.idle + count.unread:,} of {count.lines:,} {sort}lines "
                    f"changed nothing, such as line {number:,}: {line[:80]}"
                )


def check_is_stream(chat: Conversation) -> None:
    """A stream's state must not take the place of an agent's notes, or of a program's state."""
    with chat.log() as log:
        saved, is_agent = state.current(chat.window(log)), events.last(log, "goal")
        is_reduced = saved and stored.delivered(log) and isinstance(saved.value, dict)
        if is_agent and not is_reduced:
            raise InvalidInput(f"{chat.name!r} is an agent, not a stream: choose another name")
        if saved and not stored.delivered(log):
            raise InvalidInput(
                f"{chat.name!r} is a chat, not a stream, and its state would be replaced: choose "
                "another name"
            )


def _merged(old: Plan, wanted: Plan, rewrite: bool) -> Plan:
    is_new_task = bool(old.task) and wanted.task not in ("", old.task)
    if is_new_task and old.script and not (old.by_model or wanted.script or rewrite):
        raise InvalidInput(
            "the task has changed, and the stream has a script of yours: give --script again, or "
            "--rewrite to have the model replace it"
        )
    examples = wanted.examples or (() if is_new_task else old.examples)
    header = old.header if wanted.header is None else wanted.header
    task, kind = wanted.task or old.task, wanted.kind or old.kind
    plan = replace(wanted, task=task, examples=examples, kind=kind, header=header)
    is_new_script = bool(wanted.script) and (wanted.script, wanted.second) != (
        old.script,
        old.second,
    )
    # The model wrote its script for the fields that it was shown.
    is_outdated = is_new_task or (old.by_model and header != old.header)
    if is_new_script or rewrite or (is_outdated and not wanted.script):
        return plan
    return replace(old, task=task, examples=examples, kind=kind, header=header)
