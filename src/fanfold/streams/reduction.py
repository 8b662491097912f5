"""Applies logged batches with a checked script.

The state, the script that made it and the release of its batches are one commit. So the state is
always what that one script makes of every released line, and a fault changes nothing.
"""

from dataclasses import asdict
from typing import Any, NamedTuple

from fanfold.conversation import Conversation, batches
from fanfold.errors import Refused
from fanfold.message import Json
from fanfold.store import Log
from fanfold.store import batches as stored
from fanfold.streams import checks, fields
from fanfold.streams.checks import Count, Reducer, Totals
from fanfold.streams.reducer import Plan, Runs
from fanfold.window import state

_PAGE = 16
_SAMPLED_CHARACTERS = 1 << 20
# Kinds found from fewer lines than this are found again as more arrive.
_SETTLED = 200


class Correction(NamedTuple):
    """A total that a replay corrected. None stands for an absent one."""

    name: str
    before: Any
    after: Any


def result_in(saved: state.SavedState | None) -> tuple[Plan, Totals]:
    """Both are empty unless a reducer made that state."""
    if not (saved and isinstance(saved.value, dict) and "plan" in saved.memo):
        return Plan(), Totals()
    memo = saved.memo
    counts = {kind: Count(*count) for kind, count in memo["counts"].items()}
    held, traces = memo.get("held", []), memo.get("traces", [])
    return Plan.restored(memo["plan"]), Totals(saved.value, memo["lines"], counts, held, traces)


class Reduction:
    def __init__(self, chat: Conversation, runs: Runs) -> None:
        self._chat, self._runs = chat, runs
        with self._chat.log() as log:
            saved, self.reached = state.current(self._chat.window(log)), stored.released(log)
        self.plan, self.totals = result_in(saved)
        memo = saved.memo if saved and self.plan.script else {}
        self._found: Json = memo.get("kinds", {})
        self._unended: bool = memo.get("unended", False)
        self._reducer: Reducer | None = None

    @property
    def reducer(self) -> Reducer:
        if self._reducer is None:
            self._reducer = checks.checked(self.plan, self._runs, self.sample(), self._found)
        return self._reducer

    def waiting(self) -> bool:
        with self._chat.log() as log:
            return stored.delivered(log) > self.reached

    def sample(self) -> list[str]:
        """The stream's first lines, and those that are next."""
        text = ""
        with self._chat.log() as log:
            while len(text) < _SAMPLED_CHARACTERS and (page := _page(log, len(text))):
                text += page
            if self.reached >= len(text):
                text += _page(log, self.reached)
        return text.removesuffix("\n").split("\n")

    def step(self, *, final: bool = False) -> None:
        """Apply and release the next batches. `final` says that no more will be logged."""
        with self._chat.log() as log:
            text, end = _page(log, self.reached), stored.delivered(log)
        if self.totals.lines < _SETTLED or (self._unended and text):
            self.adopt(self.plan, final=final)  # A line that was applied may have grown since.
            return
        totals = self.reducer.apply(self.totals, text)
        self.reducer.check_effects(totals, final=final and self.reached + len(text) == end)
        self._commit(self.plan, self.reducer, totals, text)

    def adopt(self, plan: Plan, *, final: bool = False) -> list[Correction]:
        """Check a script on every released line and on the next batches, and keep its result.

        Gives the totals that it corrects.
        """
        reducer = checks.checked(plan, self._runs, self.sample())
        reducer.check_examples(plan.examples)
        with self._chat.log() as log:
            text, end = _page(log, self.reached), stored.delivered(log)
        totals, tail = self._replayed(reducer, self.reached)
        changes = []
        if plan.script != self.plan.script and self.reached:
            changes = _changes(self.totals.state, reducer.apply(totals, tail).state)
        totals = reducer.apply(totals, tail + text, twice=True)
        reducer.check_effects(totals, final=final and self.reached + len(text) == end)
        self._commit(plan, reducer, totals, text)
        return changes

    def trial(self, plan: Plan) -> Totals:
        """What a script makes of all that is logged. Nothing is kept."""
        reducer = checks.checked(plan, self._runs, self.sample())
        with self._chat.log() as log:
            end = stored.delivered(log)
        return reducer.apply(*self._replayed(reducer, end))

    def _replayed(self, reducer: Reducer, end: int) -> tuple[Totals, str]:
        """The totals of the whole lines up to that place, and the start of any further line."""
        totals, tail, at = Totals(), "", 0
        while at < end:
            with self._chat.log() as log:
                page = _page(log, at)[: end - at]
            at += len(page)
            whole, newline, tail = (tail + page).rpartition("\n")
            totals = reducer.apply(totals, whole + newline, twice=not totals.lines)
        return totals, tail

    def _commit(self, plan: Plan, reducer: Reducer, totals: Totals, text: str) -> None:
        unended = not text.endswith("\n") if text else self._unended
        memo = {"plan": asdict(plan), "kinds": reducer.found, "unended": unended}
        memo |= {"lines": totals.lines, "counts": totals.counts}
        memo |= {"held": totals.held, "traces": totals.traces}
        with self._chat.edit("reduce") as edit:
            if stored.released(edit.commit) != self.reached:
                raise Refused("exactly_once", "another process is working on this stream")
            if text:
                batches.release(
                    edit, range(self.reached, self.reached + len(text)), totals.state, memo
                )
            else:
                state.save(edit.window, totals.state, memo, lasting=True)
        self.plan, self._found, self.totals, self._reducer = plan, reducer.found, totals, reducer
        self.reached, self._unended = self.reached + len(text), unended


def _page(log: Log, after: int) -> str:
    """Some batches from that place on. They end inside a line only where the log does."""
    text = ""
    while not text.endswith("\n") and (found := batches.read(log, after + len(text), _PAGE)):
        text += "".join(batch.text for batch in found)
    return text


def _changes(before: Json, after: Json) -> list[Correction]:
    old, new = dict(fields.leaves(before)), dict(fields.leaves(after))
    return [
        Correction(name, old.get(name), new.get(name))
        for name in sorted(old.keys() | new.keys())
        if (name in old, old.get(name)) != (name in new, new.get(name))
    ]
