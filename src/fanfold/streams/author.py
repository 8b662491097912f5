"""Having a model write a reducer, without taking its word for anything.

The model is asked in separate calls, none of which sees another's reply: for a rule, a query or a
script over named fields, and for the result of a few real lines. A reducer is accepted when it
gives those results, a second one agrees with it on the whole sample, and no other dissents.
"""

import json
import re
import textwrap
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

from fanfold.streams import fields, reducer, templates
from fanfold.streams.checks import RowReducer, Totals, difference, opening
from fanfold.streams.fields import UNPARSED, Record, Schema
from fanfold.streams.reducer import Fault, Plan, Runs, clipped

Ask = Callable[[str, str, Callable[[str], bool]], str]
"""Takes a request, a prefill, and a test of whether the reply so far is enough. Gives the reply."""

_DEFAULT_TASK = "Keep the running totals or current values that these lines describe."
_MOST_ROWS, _MOST_FIELDS, _MOST_VALUES, _LONGEST_VALUE, _LONGEST_LINE = 4, 10, 8, 60, 240
_LONGEST_REPLY, _PAIRED = 1200, 50
_FORMS = ("rule", "script", "query")
"""The plainest first, which is the one that is kept. A query only ever checks another."""

# The requests share their opening, so that a server reads it once.
_TABLE = """\
Rows from a log:
{rows}

Task: {task}{examples}

"""
_QUERY = """\
Write one SQLite query for the task, on the table `log`. Select the key and its value only. \
{last}SQL only."""
_SCRIPT = """\
Complete this Python function for the task. It is called for each row. Code only, no comments.
```python
def update(result, row):
    # result is a dict, empty at first. Each result[key] is a single number or string.
```"""
_RULE = """\
Which field is the key, which field is the value, and what is done {where}? The choices are \
count, add, subtract, set (keep the latest), delete, max, min and skip. Reply in this JSON form:
{{"key_field": "...", "value_field": "...", {cases}}}"""
_RETRY = "\nAvoid this mistake: {}"
# Asked for the result alone, a small model cannot even count to three.
_WORKED = """\
{lines}

Task: {task}
Do it by hand for these {count} lines. Say in at most ten words what each line does to the result, \
or that it does not count. Then give the result in JSON, {shape}."""

_STEPS = {
    "count": "state[{key}] = state.get({key}, 0) + 1",
    "add": "state[{key}] = state.get({key}, 0) + {value}",
    "subtract": "state[{key}] = state.get({key}, 0) - {value}",
    "set": "state[{key}] = {value}",
    "delete": "state.pop({key}, None)",
    "max": "state[{key}] = max(state.get({key}, {value}), {value})",
    "min": "state[{key}] = min(state.get({key}, {value}), {value})",
    "skip": "pass",
}
_SYNONYMS = {"sum": "add", "remove": "delete", "replace": "set", "ignore": "skip", "last": "set"}
_FILLER = fields.stems(
    "a an and are at by count each every for from how in is it its keep line log many not number "
    "of on or per that the their them there to total was were what which with"
)
_ABOUT_TIME = re.compile(
    r"(?i)\b(?:(?:date|day|hour|minute|month|year)(?:s|ly)?|daily|time|when)\b"
)
_ABOUT_LAST = fields.stems("current final last latest newest recent")
_FUNCTION = re.compile(r"^def update\(.*\n(?:(?:[ \t].*)?(?:\n|\Z))+", re.MULTILINE)
_READING = re.compile(r"^    (\w+) = row(?:\[|\.get\()[^\n;]*\n", re.MULTILINE)
_EACH = re.compile(
    r"(?i)\b(?:each|per|every|by) (?:(?:kind|type|sort) of )?(\w+(?: address| code)?)"
)
_IMPORT = re.compile(r"^(?:import \w+|from \w+ import [\w, ]+)\n", re.MULTILINE)
_SELECT = re.compile(r"(?ims)(?:^\s*WITH|\bSELECT)\s.*?(?=;|```|\Z)")


class Unconfirmed(Fault):
    """No reducer passed. `plans` are those that ran, for a person to choose from."""

    def __init__(self, problem: str, plans: Sequence[Plan]) -> None:
        super().__init__(problem)
        self.plans = plans


class Draft(NamedTuple):
    form: str
    reducer: RowReducer
    outcome: Any
    """Of the whole sample."""

    @property
    def source(self) -> str:
        return self.reducer.plan.script


class Worked(NamedTuple):
    """Real records, and the result that the model worked out for them from the task alone."""

    records: Sequence[Record]
    result: Any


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
        self._task = self.plan.task or _DEFAULT_TASK
        self._layout = fields.layout_of(self.lines, self._task, self.plan.kind)
        self._records = self._layout.records(self.lines)
        if not self._records:
            raise Fault("the input has no records to write a reducer for")
        self._view = Sampler(self._layout, self._records, self._task)
        self._worked: list[Worked] = []
        self._problem = "the model wrote only one reducer, and a second must confirm it"

    def write(self, repairs: int) -> Plan:
        """`repairs` is how many reducers may be asked for beyond those that are needed."""
        needed, tries = (1 if self.plan.examples else 2), deque(self._forms())
        ran: list[Draft] = []
        standing: list[Draft] = []
        for _ in range(needed + repairs):
            if len(standing) + len(tries) < needed or not tries:
                break
            form, mistake = tries.popleft()
            try:
                ran.append(draft := self._draft(form, mistake))
            except Fault as fault:
                self._fail(f"the {form} failed: {fault}")
                tries += [(form, fault.problem)] * (fault.problem != mistake)
                continue
            if self.plan.examples:
                return draft.reducer.plan
            standing = self._sifted(sorted([*standing, draft], key=lambda d: _FORMS.index(d.form)))
            if confirmed := self._confirmed(standing):
                return confirmed
        raise Unconfirmed(self._problem, [d.reducer.plan for d in ran if d.form != "query"])

    def _forms(self) -> list[tuple[str, str]]:
        """The likeliest first. A query is poor at replacing or deleting a value."""
        if self.plan.examples:
            return [("script", ""), ("rule", "")]
        is_stateful = len(self._view.named) > 1 or fields.stems(self._task) & _ABOUT_LAST
        return [(form, "") for form in (_FORMS if is_stateful else reversed(_FORMS))]

    def _fail(self, problem: str) -> None:
        self._problem = problem
        self.notify(problem)

    def _sifted(self, drafts: list[Draft]) -> list[Draft]:
        """Those that give the expected values. One that does not is never repaired to fit them."""
        if len(drafts) < 2:
            return drafts
        kept, *others = drafts
        dissent = next((d for d in others if difference(kept.outcome, d.outcome)), None)
        if dissent:
            found = difference(kept.outcome, dissent.outcome)
            self._fail(f"the {kept.form} and the {dissent.form} disagree: {found}")
        # What has been worked out may already tell them apart.
        if not any(map(self._contradiction, drafts)) and (dissent or not self._worked):
            self._work_out(self._telling(kept, dissent))
        for draft in list(drafts):
            if wrong := self._contradiction(draft):
                drafts.remove(draft)
                self._fail(f"the {draft.form} failed: {wrong}")
        return drafts

    def _confirmed(self, drafts: Sequence[Draft]) -> Plan | None:
        pairs = combinations(drafts, 2)
        if len(drafts) < 2 or any(difference(a.outcome, b.outcome) for a, b in pairs):
            return None
        numbers = [f"{record.number:,}" for worked in self._worked for record in worked.records]
        self.notify(
            f"two reducers agree on {len(self._records):,} records, and both give the result "
            f"that was worked out from the task for lines {', '.join(numbers)}"
        )
        return replace(drafts[0].reducer.plan, second=drafts[1].source)

    # Reducers

    def _draft(self, form: str, mistake: str) -> Draft:
        examples = "".join(
            f"\nThe lines {lines!r} must give {json.dumps(state)}."
            for lines, state in self.plan.examples
        )
        table = _TABLE.format(rows=self._view.table(), task=self._task, examples=examples)
        retry = _RETRY.format(mistake) if mistake else ""
        write = {"query": self._query, "script": self._script, "rule": self._rule}[form]
        source = write(lambda request, *rest: self._asked(table + request + retry, *rest))
        self.written(source)
        plan = replace(self.plan, script=source, second="", by_model=True, layout=self._layout)
        candidate = RowReducer(plan, self.runs, self._layout)
        if form == "query":
            outcome = candidate.outcome(self._records)
        else:
            candidate.check_examples(self.plan.examples)
            outcome = candidate.apply(Totals(), "\n".join(self.lines)).state
        values = outcome.values() if isinstance(outcome, dict) else [outcome]
        if not any(value not in (0, None, {}, []) for value in values):
            raise Fault("it finds nothing in any row")
        return Draft(form, candidate, outcome)

    def _asked(self, request: str, prefill: str, enough: Callable[[str], bool]) -> str:
        return self.ask(request, prefill, lambda text: len(text) > _LONGEST_REPLY or enough(text))

    def _query(self, ask: Ask) -> str:
        is_about_last = fields.stems(self._task) & _ABOUT_LAST
        last = "For the latest value use LAST(field), not MAX. " if is_about_last else ""
        reply = ask(_QUERY.format(last=last), "```sql\nSELECT", partial(_has_ended, _SELECT))
        if not (query := _SELECT.search(reply)):
            raise Fault("the reply has no SELECT")
        return query[0].strip()

    def _script(self, ask: Ask) -> str:
        prefill = "```python\ndef update(result, row):\n   "
        reply = ask(_SCRIPT, prefill, partial(_has_ended, _FUNCTION))
        if not (function := _FUNCTION.search(reply)):
            raise Fault("the reply has no function update(result, row)")
        source = "".join([*_IMPORT.findall(reply), function[0].rstrip(), "\n"])
        # A small model begins by reading every field, and some that there are not.
        uses = Counter(re.findall(r"(?<![\w'\"])\w+", source))
        reducer.parsed(source := _READING.sub(lambda m: m[0] * (uses[m[1]] > 1), source))
        return source

    def _rule(self, ask: Ask) -> str:
        """The model's choices, compiled to a script."""
        kind, named = self._layout.kind, self._view.named
        labels = named if len(named) > 1 else ["operation"]
        cases = ", ".join(f'{json.dumps(label)}: "..."' for label in labels)
        request = _RULE.format(
            where=f"for each {kind}" if len(named) > 1 else "to the value", cases=cases
        )
        form = _object_in(ask(request, '{"key_field": "', _has_object)) or {}
        key, value = str(form.get("key_field")), str(form.get("value_field"))
        steps = [
            _SYNONYMS.get(step := str(form.get(label)).lower().partition(" ")[0], step)
            for label in labels
        ]
        needed = {key} if {"count", "delete", "skip"}.issuperset(steps) else {key, value}
        if not (needed.issubset(self._layout.names) and _STEPS.keys() >= set(steps)):
            raise Fault(f"{clipped(json.dumps(form))} must name the rows' fields, and the choices")
        code = [_STEPS[step].format(key=f"row[{key!r}]", value=f"row[{value!r}]") for step in steps]
        tests = (
            f"if row[{kind!r}] == {v!r}:\n    {c}\n" for v, c in zip(named, code, strict=False)
        )
        body = "el".join(tests) or f"{code[0]}\n"
        return f"def update(state, row):\n{textwrap.indent(body, '    ')}"

    # Expected values

    def _work_out(self, records: Sequence[Record]) -> None:
        if any(worked.records == records for worked in self._worked):
            return
        lines = "\n".join(f"Line {n}: {self._view.line(r)}" for n, r in enumerate(records, 1))
        each = _EACH.search(self._task)
        shape = f"with each {each[1]} as a key" if each else "as one flat object"
        request = _WORKED.format(task=self._task, count=len(records), lines=lines, shape=shape)
        result = _object_in(self._asked(request, "- Line 1:", _has_object))
        self._worked.append(Worked(records, result))

    def _contradiction(self, draft: Draft) -> str | None:
        for records, expected in self._worked:
            numbers = ", ".join(f"{record.number:,}" for record in records)
            if expected is None:
                return f"the model could not work out lines {numbers} from the task"
            try:
                got = draft.reducer.outcome(records)
            except Fault as fault:
                return str(fault)
            if isinstance(got, dict) and len(got) == 1 and [*got] == [*(draft.outcome or ())]:
                (got,) = got.values()  # The stream has one figure, which may go by any name.
            if not _fits(got, expected):
                return (
                    f"on lines {numbers} it gives {clipped(json.dumps(got))}, but worked out "
                    f"from the task they give {clipped(json.dumps(expected))}"
                )
        return None

    def _telling(self, kept: Draft, dissent: Draft | None) -> list[Record]:
        """A key met twice, each kind that the task names, another key, and a line to skip."""
        effects = kept.reducer.effects(self._records)
        stories: dict[str | None, list[Record]] = defaultdict(list)
        for record, effect in zip(self._records, effects, strict=True):
            stories[effect.key].append(record)
        skipped = [record for record in stories.pop(None, []) if record.kind != UNPARSED]
        pairs = [(story[0], later) for story in stories.values() for later in story[1:_PAIRED]]
        pairs.sort(key=lambda pair: sum(map(self._view.difficulty, pair)))
        # Two lines that read the same cannot tell the first value from the last.
        pairs[:_PAIRED] = sorted(pairs[:_PAIRED], key=lambda p: len({*map(self._view.line, p)}) < 2)
        chosen: list[Record] = []
        for kind in self._view.named:
            if kind not in {record.kind for record in chosen}:
                fresh = (p for p in pairs if p[0] not in chosen and p[0].kind != p[1].kind == kind)
                chosen += next(fresh, ())
        chosen = chosen or list(pairs[0] if pairs else ())
        if len(chosen) < 3:
            others = (story[0] for story in stories.values() if story[0] not in chosen)
            chosen += sorted(others, key=self._view.difficulty)[:1]
        # A kind may be wider than the task means: not every failure is a failed password.
        used = [record for story in stories.values() for record in story]
        if self._view.named and self._layout.log and self._layout.log.header:
            chosen += [r for r in used if opening(r) not in map(opening, chosen)][:1]
        chosen += sorted(skipped, key=lambda record: -self._view.bearing(record))[:1]
        chosen.sort(key=lambda record: record.number)
        if not dissent or (not self._worked and _part(kept, dissent, chosen)):
            return chosen
        # The first line on which the two part, after one with the same key.
        found = self._first_difference(kept, dissent)
        story = next((story for story in stories.values() if found in story), [])
        general = [] if self._worked else chosen
        numbered = {record.number: record for record in (*general, *story[:1], found)}
        return [numbered[number] for number in sorted(numbered)]

    def _first_difference(self, kept: Draft, other: Draft) -> Record:
        same, differs = 0, len(self._records)
        while differs - same > 1:
            middle = min(2 * same + 16, (same + differs) // 2)
            if _part(kept, other, self._records[:middle]):
                differs = middle
            else:
                same = middle
        return self._records[same]


class Sampler:
    """Chooses what a model is shown: every kind that bears on the task, in few tokens."""

    def __init__(self, layout: Schema, records: Sequence[Record], task: str) -> None:
        self._layout, self._records, self._words = layout, records, fields.stems(task) - _FILLER
        self._is_headed = bool(layout.log and layout.log.header)
        self._key = each[1].lower() if (each := _EACH.search(task)) else ""
        self._is_timed = bool(_ABOUT_TIME.search(task))
        self.named = [kind for kind in layout.known if fields.mentions(task, kind)][:_MOST_VALUES]
        """The kinds that the task names."""
        first = records[0].row
        same = (n for n in first if all(r.row.get(n, first[n]) == first[n] for r in records))
        self._dull = {"pid", *same} if len(records) > _MOST_VALUES else set()
        self._bearings: dict[tuple[str, ...], int] = {}

    def bearing(self, record: Record) -> int:
        """How much lines like this one have to do with the task."""
        if (like := opening(record)) not in self._bearings:
            words = fields.stems(f"{record.row.get('message', '')} {' '.join(record.row)}")
            self._bearings[like] = len(words & self._words) + 2 * (record.kind in self.named)
        return self._bearings[like]

    def difficulty(self, record: Record) -> int:
        """Short lines with small numbers are the easiest to work out."""
        numbers = (str(v) for v in record.row.values() if not isinstance(v, str))
        return len(record.text) // 40 + sum(len(n) + 2 * n.startswith("-") for n in numbers)

    def table(self) -> str:
        sorts: dict[object, list[Record]] = defaultdict(list)
        for record in self._records:
            sorts[*opening(record), *record.row].append(record)
        ranked = sorted(sorts.values(), key=lambda sort: (-self.bearing(sort[0]), -len(sort)))
        firsts = {sort[0].kind: sort[0] for sort in reversed(ranked)}
        rows = [firsts[kind] for kind in self.named if kind in firsts]
        least = self.bearing(ranked[-1][0])
        for first, *_ in ranked:
            bears = (
                first.kind in self.named and self._is_headed
                if self.named
                else self.bearing(first) > least
            )
            if bears and first not in rows and len(rows) < _MOST_ROWS:
                rows.append(first)
        usual = [sort[0] for sort in sorted(ranked, key=len, reverse=True)] + [self._records[-1]]
        rows += [record for record in usual if record not in rows][: max(0, 2 - len(rows))]
        shown = [self._cells(record) for record in rows]
        lines = [repr(cells) for cells in shown]
        for name in dict.fromkeys(name for cells in shown for name in cells):
            values = Counter(record.row[name] for record in self._records if name in record.row)
            is_telling = name == self._layout.kind or any(
                fields.stems(str(value)) & self._words for value in list(values)[:_MOST_VALUES]
            )
            is_news = not {cells.get(name) for cells in shown}.issuperset(values)
            if is_telling and is_news and len(values) <= _MOST_VALUES and name != "message":
                lines.append(f"{name} is one of {', '.join(map(repr, values))}")
        return "\n".join(lines)

    def line(self, record: Record) -> str:
        """A log's line is shown as it was written, so that a fault in its parsing can show."""
        if not self._layout.log:
            return ", ".join(f"{name}: {value}" for name, value in self._cells(record).items())
        text = record.text if self._is_timed else templates.without_time(record.text)
        text = clipped(self._without_memo(text), _LONGEST_LINE)
        # A small model cannot tell which word of a line is its level.
        is_named = self._key in record.row and self._is_headed
        return f"{self._key}: {record.row[self._key]}, text: {text}" if is_named else text

    def _without_memo(self, text: str) -> str:
        return text if self._is_headed else templates.without_memo(text)

    def _cells(self, record: Record) -> fields.Row:
        def is_wanted(name: str) -> bool:
            if name == "message" and self._layout.log:  # Unless its fields say all that it does.
                words = self._without_memo(str(record.row[name])).split()
                return "method" not in record.row and (
                    self._is_headed or len(words) >= len(record.row)
                )
            if not self._layout.log or fields.stems(name) & self._words:
                return True
            return self._is_timed if name in ("date", "time") else name not in self._dull

        names = sorted(
            filter(is_wanted, record.row), key=lambda n: not fields.stems(n) & self._words
        )
        kept = {*names[:_MOST_FIELDS], self._layout.kind, "message" in names and "message"}
        return {
            name: clipped(value, _LONGEST_VALUE) if isinstance(value, str) else value
            for name, value in record.row.items()
            if name in kept
        }


def _part(one: Draft, other: Draft, records: Sequence[Record]) -> bool:
    try:
        return bool(difference(one.reducer.outcome(records), other.reducer.outcome(records)))
    except Fault:
        return True


def _has_ended(pattern: re.Pattern[str], reply: str) -> bool:
    found = pattern.search(reply)
    return found is not None and found.end() < len(reply)


def _has_object(reply: str) -> bool:
    return _object_in(reply) is not None


def _object_in(reply: str) -> Any:
    with suppress(ValueError, RecursionError):
        start = reply.index("{", max(0, reply.find("```")))
        return json.JSONDecoder().raw_decode(reply, start)[0]
    return None


def _fits(got: Any, expected: Any) -> bool:
    """Whether a result is the one that was worked out, however the model spelled that."""
    got, expected = _plain(got), _plain(expected)
    lone = next(iter(expected.values())) if len(expected) == 1 else None
    if not isinstance(got, dict):
        return not difference(expected, got)
    return not difference(got, expected) or (isinstance(lone, dict) and not difference(got, lone))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.strip("[]<>\"' ").casefold(): _plain(inner) for key, inner in value.items()}
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value
