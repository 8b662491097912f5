"""One run of a stream: fetch, apply, release, and a bounded number of repairs at each fault."""

import itertools
import json
import time
from collections.abc import Callable
from dataclasses import asdict, replace

from fanfold.conversation import Conversation
from fanfold.errors import ModelError
from fanfold.store import events
from fanfold.streams import kinds, prose, samples, writing
from fanfold.streams.asking import Asker
from fanfold.streams.checks import Idle
from fanfold.streams.intake import Intake
from fanfold.streams.reduction import Correction, Plan, Reduction
from fanfold.streams.script import Fault, Runs
from fanfold.streams.sources import Source
from fanfold.window import state

REPAIRS = 4
_GATHERED, _GATHERING_SECONDS = 16, 3


class Watcher:
    """Hears how a run is going."""

    def notice(self, text: str) -> None:
        """Something that a person should know."""

    def doing(self, text: str) -> None:
        """What it is waiting for."""

    def written(self, script: str) -> None:
        """The model wrote this script, which is about to run. Raise to prevent that."""

    def advanced(self) -> None:
        """More of the stream has been applied."""


class Stream:
    """Whatever `wanted` leaves out stays as it was in the last run."""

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
    ) -> None:
        self._chat, self._asker, self._watcher, self._repairs = chat, asker, watcher, repairs
        self._restarts = 0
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
        is_new_task = bool(old.task) and wanted.task not in ("", old.task)
        self._plan = Plan(
            wanted.script or ("" if is_new_task else old.script),
            wanted.task or old.task,
            wanted.examples or (() if is_new_task else old.examples),
            wanted.kind or old.kind,
        )
        if not saved and self._plan != old:  # Until there is a state, nothing else would keep it.
            with chat.edit("plan") as edit:
                events.add(edit.commit, "plan", json.dumps(asdict(self._plan), ensure_ascii=False))
        self.as_prose = False if as_prose is None and (wanted.script or old.script) else as_prose

    def run(self, source: Source | None) -> None:
        """Until the source ends. With none, only what is already logged is applied."""
        intake = source and Intake(self._chat, source, self._watcher.notice)
        if source and source.once:  # Take no more while there may be a fault in what was taken.
            self._work(final=False)
        while intake and not intake.source.ended:
            self._gather(intake)
            self._work(final=intake.source.ended)
        self._work(final=True)
        if not self.as_prose and self._plan.script:
            self._checked(self._finish)

    def _gather(self, intake: Intake) -> None:
        """Batches that come quickly are applied together, and make a fuller sample."""
        gathered, started = 0, time.monotonic()
        while not intake.source.ended and gathered < _GATHERED and (more := intake.fetch()):
            gathered += more
            if self._plan.script and time.monotonic() - started > _GATHERING_SECONDS:
                return

    def _finish(self) -> None:
        if self._plan != self.reduction.plan:
            self._adopt(final=True)
        self.reduction.reducer.check_effects(self.reduction.totals, final=True)

    def _work(self, final: bool) -> None:
        reduction = self.reduction
        if self.as_prose is None and reduction.waiting():
            self.as_prose = kinds.is_prose(reduction.sample())
            if self.as_prose:
                self._watcher.notice("this looks like prose, so the model reads it; see --no-prose")
        while self.as_prose and prose.is_waiting(self._chat):
            self._watcher.doing("the model is reading")
            prose.read_portion(self._chat, self._needed("read prose"), self._plan.task)
            self._watcher.advanced()
        while self.as_prose is False:
            is_new = bool(reduction.reached) and self._plan != reduction.plan
            if not is_new and not reduction.waiting():
                return
            if not self._plan.script:
                self._write(None, [])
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

    def _checked(self, act: Callable[[], None]) -> None:
        offending: list[str] = []
        last = ""
        for repairs in itertools.count():
            try:
                act()
                return
            except Fault as fault:
                if self._asker is None or not self._repairs:
                    raise
                if repairs == self._repairs:
                    raise Fault(
                        f"no script passed the checks in {repairs + 1} tries, and the state is "
                        f"unchanged. Try a clearer --task, --script or --prose. Last, {fault}"
                    ) from None
                self._watcher.notice(f"repair {repairs + 1} of {self._repairs}: {fault}")
                offending += [fault.line] if fault.line else []
                if str(fault) == last:  # A small model that is shown its mistake may only copy it.
                    self._plan, self._restarts = replace(self._plan, script=""), self._restarts + 1
                last = str(fault)
                if not (isinstance(fault, Idle) and self._settle(fault)):
                    self._write(fault, offending)

    def _settle(self, idle: Idle) -> bool:
        """Ask whether the task means those lines to change nothing. False if that mends nothing."""
        question = writing.question_about(idle, self._plan.task)
        if not (self._asker and self._plan.script and question):
            return False
        reply = self._asker.ask(question, routine=True, enough=writing.has_chosen)
        if parts := writing.parts_chosen(reply.text, idle):
            self._mend(parts)
        return bool(parts)

    def _write(self, fault: Fault | None, offending: list[str]) -> None:
        asker, lines = (
            self._needed("write a script: give one with --script"),
            self.reduction.sample(),
        )
        found = self.reduction.kinds
        if not self.reduction.plan.script:
            found = kinds.find(lines, chosen=self._plan.kind)
        self._watcher.doing("the model is writing a script")
        shown = samples.of(lines, found, offending, choice=self._restarts)
        request = writing.request(self._plan, shown, fault)
        reply = asker.ask(request, enough=writing.runs_on)
        self._mend(writing.script_in(reply.text))

    def _mend(self, parts: str) -> None:
        old = self._plan.script
        self._plan = replace(self._plan, script=writing.mended(old, parts))
        self._watcher.written(self._plan.script)
        if writing.only_retested(old, self._plan.script) and not self._plan.examples:
            self._watcher.notice(
                "the model changed its self-test to agree with its script, so the test shows "
                "little. Read the script, or check it with --example"
            )

    def _needed(self, purpose: str) -> Asker:
        if self._asker is None:
            raise ModelError(f"there is no model (--model none) to {purpose}")
        return self._asker
