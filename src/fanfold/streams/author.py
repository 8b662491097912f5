"""Having a model write a reducer, without taking its word for anything.

The model is asked in separate calls, none of which sees another's reply: for a rule, a query or a
script over named fields, and for the result of a few real lines. A reducer is accepted when a
second one agrees with it on the whole sample, and it gives that result.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from fanfold.streams import expected, fields
from fanfold.streams.asking import Ask
from fanfold.streams.cases import CaseChooser
from fanfold.streams.checks import RowReducer, Totals, difference
from fanfold.streams.fields import Record
from fanfold.streams.forms import FORMS, Drafter
from fanfold.streams.reducer import Fault, Plan, Runs, clipped
from fanfold.streams.sampler import Sampler

_DEFAULT_TASK = "Keep the running totals or current values that these lines describe."
_USUAL_MISTAKE = "a special case for a new key. Use result.get(key, 0)"
_LONGEST_REPLY = 900


class Choice(NamedTuple):
    """A reducer that ran, for a person to judge."""

    plan: Plan
    result: str
    """The start of what it made of the sample."""


class Unconfirmed(Fault):
    """No reducer passed."""

    def __init__(self, problem: str, choices: Sequence[Choice]) -> None:
        super().__init__(problem)
        self.choices = choices


class Draft(NamedTuple):
    form: str
    reducer: RowReducer
    outcome: Any
    """Of the whole sample."""


@dataclass
class Author:
    plan: Plan
    lines: Sequence[str]
    runs: Runs
    ask: Ask
    written: Callable[[str], object]
    """Hears of each reducer before it runs."""
    notify: Callable[[str], object]

    def __post_init__(self) -> None:
        task = self.plan.task or _DEFAULT_TASK
        layout = fields.layout_of(self.lines, task, self.plan.kind)
        if not (records := layout.records(self.lines)):
            raise Fault("the input has no records to write a reducer for")
        self._view = Sampler(layout, records, task)
        self._drafter = Drafter(self._view, self.plan.examples, self._asked)

    def write(self, repairs: int) -> Plan:
        """`repairs` is how many reducers may be asked for beyond those that are needed."""
        needed = 1 if self.plan.examples else 2
        drafts: list[Draft] = []
        mistakes: dict[str, str] = {}
        problem = "--repairs allows no further try"
        for form, mistake in islice(self._tries(mistakes), needed + repairs):
            try:
                draft = self._draft(form, mistake)
            except Fault as fault:
                mistakes[form] = fault.problem
                self.notify(problem := f"the model's {form} failed: {fault}")
                continue
            if self.plan.examples:
                return draft.reducer.plan
            drafts.append(draft)
            for other in (other for other in drafts if other.form != form):
                kept, second = sorted((other, draft), key=lambda d: FORMS.index(d.form))
                if not (found := difference(kept.outcome, second.outcome)):
                    return self._confirmed(kept, second, drafts)
                self.notify(problem := f"the {kept.form} and the {second.form} disagree: {found}")
        if len({draft.form for draft in drafts}) == 1:
            problem = f"only the model's {drafts[0].form} ran, and nothing confirms it ({problem})"
        raise Unconfirmed(problem, _choices(drafts))

    def _tries(self, mistakes: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Each form, then a script again, then any other that failed, each with its mistake."""
        yield from ((form, "") for form in self._drafter.order())
        yield "script", mistakes.pop("script", _USUAL_MISTAKE)
        told = set[tuple[str, str]]()
        while untold := [pair for pair in mistakes.items() if pair not in told]:
            told.add(untold[0])
            yield untold[0]

    def _asked(self, request: str, prefill: str, enough: Callable[[str], bool]) -> str:
        return self.ask(request, prefill, lambda text: len(text) > _LONGEST_REPLY or enough(text))

    def _draft(self, form: str, mistake: str) -> Draft:
        self.written(source := self._drafter.write(form, mistake))
        layout, records = self._view.layout, self._view.records
        plan = replace(self.plan, script=source, second="", by_model=True, layout=layout)
        reducer = RowReducer(plan, self.runs, layout)
        if form == "query":
            outcome = reducer.outcome(records)
        else:
            reducer.check_examples(self.plan.examples)
            outcome = reducer.apply(Totals(), "\n".join(self.lines)).state
        values = outcome.values() if isinstance(outcome, dict) else [outcome]
        if not any(value not in (0, None, {}, []) for value in values):
            raise Fault("it finds nothing in any row")
        if not self.plan.examples:
            self._check_heeded(reducer, outcome)
        return Draft(form, reducer, outcome)

    def _check_heeded(self, reducer: RowReducer, outcome: Any) -> None:
        """A task that names one value of a field, such as 404, means that the field matters."""
        records = self._view.records
        for name, value in self._view.conditions():
            alike = [r._replace(row=r.row | {name: value}) if name in r.row else r for r in records]
            try:
                is_blind = not difference(outcome, reducer.outcome(alike))
                uses_others = difference(outcome, reducer.outcome(_having(records, name, value)))
            except Fault:
                continue
            if is_blind and uses_others:
                raise Fault(f"it takes no notice of whether {name} is {value!r}")

    def _confirmed(self, kept: Draft, second: Draft, drafts: Sequence[Draft]) -> Plan:
        """Two agree. They must also give what is worked out from the task, and are not repaired."""
        view = self._view
        dissenters = [d.reducer for d in drafts if d is not kept and d is not second]
        records = CaseChooser(view, kept.reducer).chosen(dissenters)
        numbers = ", ".join(f"{record.number:,}" for record in records)
        got = kept.reducer.outcome(records)
        is_figure = len(kept.outcome) == 1 and [*got] == [*kept.outcome]
        # The stream has one figure, which may go by any name.
        matches = partial(expected.fits, next(iter(got.values())) if is_figure else got)
        others: list[expected.Result] = []
        for result in expected.workings(view, records, self._asked):
            if matches(result):
                self.notify(
                    f"two reducers agree on {len(view.records):,} records, and give the result "
                    f"that was worked out from the task for lines {numbers}"
                    + f", though {len(others)} of {len(others) + 1} workings differed"
                    * bool(others)
                )
                return replace(kept.reducer.plan, second=second.reducer.plan.script)
            # One working may be a slip, but the same result twice is another reading of the task.
            is_repeated = any(expected.fits(result, other) for other in others)
            others.append(result)
            if is_repeated:
                break
        problem = f"the model could not work out lines {numbers} from the task"
        if others:
            problem = (
                f"on lines {numbers} the reducers give {clipped(json.dumps(got))}, but worked "
                f"out from the task they give {clipped(json.dumps(others[-1]))}"
            )
        raise Unconfirmed(problem, _choices(drafts))


def _having(records: Sequence[Record], name: str, value: object) -> list[Record]:
    return [record for record in records if record.row.get(name) == value]


def _choices(drafts: Sequence[Draft]) -> list[Choice]:
    """One for each result."""
    found = {json.dumps(d.outcome): d.reducer.plan for d in reversed(drafts) if d.form != "query"}
    return [Choice(plan, clipped(result)) for result, plan in reversed(found.items())]
