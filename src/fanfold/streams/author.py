"""The model proposes reducers, and something outside it decides.

It drafts a rule, a script and a query, in calls that never see each other. Small models go wrong
most in which lines they take, so code adds wider and narrower drafts. One is accepted only when
nothing is left to judge.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from fanfold.message import Json
from fanfold.streams import fields, forms
from fanfold.streams.asking import Ask
from fanfold.streams.checks import RowReducer, Totals, difference
from fanfold.streams.forms import FORMS, Drafter
from fanfold.streams.reducer import Fault, Plan, Runs
from fanfold.streams.sampler import Sampler

_DEFAULT_TASK = "Keep the running totals or current values that these lines describe."
_LONGEST_REPLY = 900
_WIDENED_WEIGHT = 0.5
_NARROWED_WEIGHTS = (1.1, 0.5, 0.4)
"""For each condition in turn. A small model overlooks one more often than a task hints at one."""


class Unconfirmed(Fault):
    """A person must decide. `plans` give different results, and the likeliest is first."""

    def __init__(self, problem: str, plans: Sequence[Plan]) -> None:
        super().__init__(problem)
        self.plans = plans


class Draft(NamedTuple):
    form: str
    """Empty if code made it from another draft."""
    plan: Plan
    totals: Totals
    """Of the sample."""
    misfit: Fault | None
    """An example that it does not give. A narrower draft of it still may."""
    weight: float = 1


@dataclass
class Author:
    plan: Plan
    lines: Sequence[str]
    runs: Runs
    ask: Ask
    written: Callable[[str], object]
    """Hears of each of the model's drafts before it runs."""
    notify: Callable[[str], object]
    _drafts: list[Draft] = field(default_factory=list)
    _doubt: str = ""

    def __post_init__(self) -> None:
        task = self.plan.task or _DEFAULT_TASK
        layout = fields.layout_of(self.lines, task, self.plan.kind, self.plan.header)
        if not (records := layout.records(self.lines)):
            raise Fault("the input has no records to write a reducer for")
        self.plan = replace(self.plan, second="", by_model=True, uses_all=False, layout=layout)
        self._view = Sampler(layout, records, task)
        self._drafter = Drafter(self._view, self.plan.examples, self._asked)

    def write(self, repairs: int) -> Plan:
        """While too few drafts run, up to `repairs` of those that failed get a second try."""
        failures: dict[str, Fault] = {}
        for form in FORMS:
            # A query cannot follow lines that each do something else, such as SET and DEL.
            is_spare = form == "query" and self._view.has_cases and not self._objection()
            if failures or not is_spare:
                self._try(form, "", failures)
        needed = 1 if self.plan.examples else 2
        for form, fault in list(failures.items())[:repairs]:
            if sum(not draft.misfit for draft in self._own()) < needed:
                self._try(form, fault.problem, failures)
        self._add_narrowed()
        self._drafts = [draft for draft in self._drafts if not draft.misfit]
        if not self._drafts:
            raise Unconfirmed(str(next(iter(failures.values()))), [])
        if self.plan.examples:
            return self._ranked()[0]
        if objection := self._objection():
            raise Unconfirmed(objection, self._ranked())
        kept, second, *_ = self._own()
        return replace(kept.plan, second=second.plan.script, uses_all=True)

    def _try(self, form: str, mistake: str, failures: dict[str, Fault]) -> None:
        try:
            self._draft(form, mistake)
        except Fault as fault:
            self.notify(f"the model's {form} failed: {fault}")
            failures[form] = fault

    def _asked(self, request: str, prefill: str, enough: Callable[[str], bool]) -> str:
        return self.ask(request, prefill, lambda text: len(text) > _LONGEST_REPLY or enough(text))

    def _draft(self, form: str, mistake: str) -> None:
        drafter = self._drafter
        if form == "query":
            source = drafter.query(mistake)
            wider = [forms.widened(source)]
        else:
            source, *wider = drafter.rule(mistake) if form == "rule" else [drafter.script(mistake)]
        self.written(source)
        build = self._from_query if form == "query" else self._tried
        try:
            self._drafts.append(draft := build(form, source))
            if draft.misfit:
                raise draft.misfit
        finally:
            for other in wider:
                if other != source:
                    with suppress(Fault):
                        self._drafts.append(build("", other)._replace(weight=_WIDENED_WEIGHT))

    def _tried(self, form: str, script: str) -> Draft:
        plan = replace(self.plan, script=script)
        reducer = RowReducer(plan, self.runs, self._view.layout)
        totals = reducer.applied(Totals(), self._view.records)
        if all(value in (0, None, {}, []) for value in totals.state.values()):
            raise Fault("it finds nothing in any row")
        try:
            reducer.check_examples(plan.examples)
        except Fault as misfit:
            return Draft(form, plan, totals, misfit)
        return Draft(form, plan, totals, None)

    def _from_query(self, form: str, query: str) -> Draft:
        """A query that needs all rows at once makes no reducer, but it still casts doubt."""
        reducer = RowReducer(replace(self.plan, script=query), self.runs, self._view.layout)
        if not (whole := reducer.selected(self._view.records)):
            raise Fault("it finds nothing in any row")
        earlier = self._doubt
        self._doubt = "the model's query asks for something that a reducer cannot keep"
        draft = self._tried(form, forms.script_of(query))
        state = {
            k: v["average"] if isinstance(v, dict) else v for k, v in draft.totals.state.items()
        }
        if difference({key: state[key] for key in whole if key in state}, whole):
            raise Fault("it must have one COUNT, SUM, AVG, MAX, MIN or LAST, with no DISTINCT")
        if state.keys() <= whole.keys():
            self._doubt = earlier
        return draft

    def _own(self) -> list[Draft]:
        """The model's drafts, the plainest first."""
        return sorted((d for d in self._drafts if d.form), key=lambda d: FORMS.index(d.form))

    def _add_narrowed(self) -> None:
        conditions = list(zip(self._view.conditions(), _NARROWED_WEIGHTS, strict=False))
        for alike in _by_result(self._drafts):
            votes = sum(draft.weight for draft in alike)
            for test, weight in conditions:
                with suppress(Fault):
                    draft = self._tried("", forms.narrowed(alike[0].plan.script, test))
                    self._drafts.append(draft._replace(weight=weight * votes))

    def _objection(self) -> str:
        """What is left to judge."""
        own = self._own()
        if len(own) < 2:
            return "only one of the model's drafts ran"
        if any(difference(own[0].totals.state, draft.totals.state) for draft in own):
            return "the model's drafts disagree"
        if any(draft.totals.left_out for draft in own):
            return "the drafts leave some lines out"
        if any(difference(own[0].totals.state, draft.totals.state) for draft in self._drafts):
            return "the task may mean only some of the lines"
        return self._doubt

    def _ranked(self) -> list[Plan]:
        results = _by_result([*self._own(), *(d for d in self._drafts if not d.form)])
        results.sort(key=lambda alike: -sum(draft.weight for draft in alike))
        if self._view.key:  # The task wants a figure for each of several things.
            results.sort(key=lambda alike: len(alike[0].totals.state) == 1)
        # A task may name a value only as an example, so the fullest result is always on offer.
        fullest = min(results, key=lambda alike: alike[0].totals.left_out)
        if results.index(fullest) > 2:
            results.remove(fullest)
            results.insert(2, fullest)
        return [min(alike, key=lambda d: len(str(d.totals.state))).plan for alike in results]


def _by_result(drafts: Sequence[Draft]) -> list[list[Draft]]:
    groups: list[list[Draft]] = []
    for draft in drafts:
        for group in groups:
            if _is_same(group[0].totals.state, draft.totals.state):
                group.append(draft)
                break
        else:
            groups.append([draft])
    return groups


def _is_same(one: Json, other: Json) -> bool:
    """To a person: apart from entries of zero, and a name for each entry's only value."""
    one, other = _bare(one), _bare(other)
    return not difference(one, other) or not difference(other, one)


def _bare(state: Json) -> Json:
    return {
        key: next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
        for key, value in state.items()
    }
