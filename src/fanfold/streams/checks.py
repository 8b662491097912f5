"""What a reducer must show before its work is kept. Each check raises a `Fault` that says why.

Lines are counted and given their kinds here, outside the script, so it cannot overlook one unseen.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import takewhile
from typing import Any, NamedTuple

from fanfold.message import Json
from fanfold.streams import fields, kinds, reducer
from fanfold.streams.fields import HEADER, UNPARSED, Record, Schema
from fanfold.streams.reducer import Example, Fault, Plan, Runs, clipped

# A line may rightly change nothing, so a kind that worked in the self-test gets this many tries.
_PATIENCE = 20
_SAMPLED, _MOST_KINDS, _LONGEST_RECORD = 600, 100, 100_000
_MOST_TRACES, _LONGEST_TRACE = 6, 100
_CONTINUED, _WHOLE = "(continued)", "the result"


class Count(NamedTuple):
    """What is known of one kind of line."""

    lines: int = 0
    changes: bool = False
    """Whether any of them has changed the state."""
    idle: int = 0
    """How many were seen to do nothing. Once an `apply` has a large state, few are watched."""
    first_idle: tuple[int, str] | None = None
    unread: int = 0
    """How many lacked a field that the reducer needed."""


@dataclass(frozen=True)
class Totals:
    """The result of the stream so far."""

    state: Json = field(default_factory=dict)
    lines: int = 0
    """Blank ones included."""
    counts: dict[str, Count] = field(default_factory=dict)
    held: list[str] = field(default_factory=list)
    """The lines of a record whose quoted cell is still open."""
    traces: list[tuple[int, str, str]] = field(default_factory=list)
    """A few lines by number and text, each with what it did to the state."""

    @property
    def left_out(self) -> int:
        return sum(count.idle + count.unread for count in self.counts.values())

    def traced(self, found: Iterable[tuple[str, int, str, str]]) -> list[tuple[int, str, str]]:
        """With the traces of kinds that had none."""
        new = [
            (number, clipped(line, _LONGEST_TRACE), effect)
            for kind, number, line, effect in found
            if not self.counts.get(kind, Count()).changes
        ]
        return [*self.traces, *new][:_MOST_TRACES]


class Reducer(ABC):
    def __init__(self, plan: Plan, runs: Runs) -> None:
        self.plan, self._runs = plan, runs
        self.found: Json = {}
        """How it reads lines, in a form that can be saved."""

    @abstractmethod
    def result(self, lines: Sequence[str]) -> Json:
        """The state after these lines, with no checks."""

    @abstractmethod
    def apply(self, totals: Totals, text: str, *, twice: bool = False) -> Totals:
        """The totals after these whole lines. `twice` also tries them with restarts between."""

    @abstractmethod
    def check_effects(self, totals: Totals, *, final: bool) -> None:
        """The checks on the stream as a whole. `final` says that it has ended."""

    def check_examples(self, examples: Iterable[Example]) -> None:
        for example in examples:
            if (got := self.result(example.lines.split("\n"))) != example.state:
                raise Fault(
                    f"the example {clipped(example.lines)!r} must give "
                    f"{clipped(json.dumps(example.state))}, but gave {clipped(json.dumps(got))}"
                )

    def _failure(self, answer: Json) -> str:
        who = "the script's selftest" if answer.get("in_selftest") else "the script"
        text = f"{who} {answer['failure']}"
        code = self.plan.script.split("\n")
        if (at := answer.get("at")) and 0 < at <= len(code):
            text += f", at `{clipped(code[at - 1].strip())}`"
        if answer.get("restarted"):
            text += ", once restarted: keep everything in `state`"
        if "after" in answer:
            text += f". After {clipped(answer['after'])!r} the state was {answer['state']}"
            text += ". If the task makes that right, correct the assertion"
        return text


def checked(plan: Plan, runs: Runs, sample: Sequence[str], found: Json | None = None) -> Reducer:
    """`found` is what an earlier reducer of this plan had found in its sample."""
    if not reducer.takes_rows(plan.script):
        return LineReducer(plan, runs, sample, kinds.Kinds(**found) if found else None)
    layout = Schema.restored(found) if found else plan.layout
    layout = layout or fields.layout_of(sample, plan.task, plan.kind, plan.header, plan.script)
    return RowReducer(plan, runs, layout)


class RowReducer(Reducer):
    """An `update(state, row)`. The plan's second reducer checks it on every batch."""

    def __init__(self, plan: Plan, runs: Runs, layout: Schema) -> None:
        super().__init__(plan, runs)
        self.layout, self.found = layout, {} if plan.layout else asdict(layout)

    def result(self, lines: Sequence[str]) -> Json:
        return self._after(self.layout.records(lines), {})

    def _after(self, records: Sequence[Record], state: Json) -> Json:
        return dict(self._run("update", records, state=state)["state"])

    def selected(self, records: Sequence[Record]) -> Json:
        """For a script that is a query: the keys and values that it gives."""
        return dict(self._run("query", records)["pairs"])

    def _run(self, job: str, records: Sequence[Record], **more: Any) -> Json:
        rows, layout = [(record.kind, record.row) for record in records], self.layout
        more |= {"lenient": self.plan.by_model, "is_log": bool(layout.log)}
        answer = self._runs(
            job, self.plan.script, rows=rows, names=layout.names, numeric=layout.numeric, **more
        )
        if "failure" not in answer:
            return answer
        if (index := answer.get("index")) is None:
            raise Fault(self._failure(answer))
        record, problem = records[index], self._failure(answer)
        if name := answer.get("cell"):
            cell = clipped(str(record.row[name]), 60)
            problem = f"the cell {name!r} holds {cell!r}, which cannot be read as a number"
        raise Fault(problem, record.text, record.number)

    def apply(self, totals: Totals, text: str, *, twice: bool = False) -> Totals:
        lines, first = [*totals.held, *_lines(text)], totals.lines - len(totals.held) + 1
        whole, held = fields.joined(self.layout.format, lines)
        records, counts = [], dict(totals.counts)
        for index, written in whole:
            try:
                record = self.layout.record(first + index, written)
            except ValueError as error:
                raise Fault(f"a record {error}", written, first + index) from None
            if record.row:
                records.append(record)
            elif record.kind == HEADER:
                old = counts.get(HEADER, Count())
                counts[HEADER] = Count(old.lines + 1, first_idle=(first + index, clipped(written)))
        before = replace(totals, lines=first - 1 + len(lines), counts=counts, held=held)
        after = self.applied(before, records)
        self._check_second(records, totals.state, after.state)
        if twice and len(records) > 1:
            halfway = self._after(records[: len(records) // 2], totals.state)
            if self._after(records[len(records) // 2 :], halfway) != after.state:
                raise Fault(
                    "the script gives another result when restarted: keep everything in `state`"
                )
        self.check_effects(after, final=False)
        return after

    def applied(self, totals: Totals, records: Sequence[Record]) -> Totals:
        """With these records counted by kind, and their effect on the state."""
        answer, counts = self._run("update", records, state=totals.state), dict(totals.counts)
        for record, (key, failed) in zip(records, answer["effects"], strict=True):
            is_used = key is not None
            if self.plan.uses_all and not is_used:
                raise Fault("the reducer leaves a line out", record.text, record.number)
            has_room = record.kind in counts or len(counts) < _MOST_KINDS
            kind = record.kind if has_room else fields.OTHER
            old, size = counts.get(kind, Count()), record.text.count("\n") + 1
            is_unread = not is_used and (failed or record.kind == UNPARSED)
            counts[kind] = Count(
                old.lines + size,
                old.changes or record.kind in answer["changed"],
                old.idle if is_used or is_unread else old.idle + size,
                old.first_idle or (None if is_used else (record.number, clipped(record.text))),
                old.unread + size if is_unread else old.unread,
            )
        traces = totals.traced(
            (records[n].kind, records[n].number, records[n].text, did)
            for n, did in answer["traces"]
        )
        return replace(totals, state=answer["state"], counts=counts, traces=traces)

    def _check_second(self, records: Sequence[Record], before: Json, after: Json) -> None:
        if not (self.plan.second and records):
            return
        second = RowReducer(Plan(self.plan.second, by_model=True), self._runs, self.layout)
        if reducer.is_query(self.plan.second):  # A query has no state to go on from.
            alone = self._after(records, {}) if before else after
            found = difference(alone, _nested(second._run("query", records)["rows"]))
        else:
            found = difference(after, second._after(records, before))
        if found:
            span = f"lines {records[0].number:,} to {records[-1].number:,}"
            raise Fault(f"the two reducers disagree on {span}: {found}")

    def check_effects(self, totals: Totals, *, final: bool) -> None:
        if totals.held and (final or len(totals.held) > _LONGEST_RECORD):
            number = totals.lines - len(totals.held) + 1
            raise Fault("a quoted cell is never closed", totals.held[0], number)
        task, known = self.plan.task, self.layout.known
        skipped = [
            kind for kind, n in totals.counts.items() if n.idle == n.lines and kind[0] != "("
        ]
        for kind in (kind for kind in skipped if self.plan.by_model and kind not in known):
            if fields.mentions(task, kind):
                raise Fault(f"the task names {kind!r}, a new kind of line, and the script skips it")
            if task and not any(k in skipped or fields.mentions(task, k) for k in known):
                raise Fault(f"the script used every kind of line, and skips a new one, {kind!r}")


def difference(got: Any, expected: Any, name: str = _WHOLE) -> str | None:
    """Where a state first differs from a result that was reached in another way.

    That other result need not name a lone value, and may list as zero what the state leaves out.
    """
    if isinstance(got, dict) and isinstance(expected, dict):
        found = (
            difference(got.get(key), expected.get(key), repr(key))
            for key in got | expected
            if key in got or expected[key] not in (0, None)
        )
        return next(filter(None, found), None)
    if isinstance(got, dict) and expected is not None:
        values = list(expected) if isinstance(expected, tuple) else [expected] * (name == _WHOLE)
        if len(got) == len(values) and not any(map(difference, got.values(), values)):
            return None
    if got == {} and not expected:
        return None
    if isinstance(got, float) or isinstance(expected, float):  # SQLite adds in binary.
        numbers = all(isinstance(value, int | float) for value in (got, expected))
        if numbers and math.isclose(got, expected, rel_tol=1e-11, abs_tol=1e-7):
            return None
    if got == expected:
        return None
    one, other = ("nothing" if v is None else clipped(json.dumps(v), 80) for v in (got, expected))
    return f"for {name}, one gives {one} and the other {other}"


def _nested(rows: Sequence[Sequence[Any]]) -> Any:
    """A query's rows in the shape of a state, with its leading columns as the keys."""
    if len(rows) == 1 and len(rows[0]) == 1:
        return rows[0][0]
    groups: dict[str, list[Sequence[Any]]] = {}
    for key, *rest in rows:
        if key is not None:
            groups.setdefault(str(key), []).append(rest)
    return {key: _values(group) for key, group in groups.items()}


def _values(rows: Sequence[Sequence[Any]]) -> Any:
    first = rows[0]
    if len(rows) == 1 and len(first) > 1 and not isinstance(first[0], str):
        return tuple(first)
    return _nested(rows) if first else ()


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


class LineReducer(Reducer):
    """An `apply(state, line)` whose self-test has passed, and the kinds that it is held to."""

    def __init__(
        self, plan: Plan, runs: Runs, sample: Sequence[str], known: kinds.Kinds | None = None
    ) -> None:
        super().__init__(plan, runs)
        source, tree = plan.script, reducer.parsed(plan.script)
        if "failure" in (answer := runs("selftest", source)):
            raise Fault(self._failure(answer), answer.get("line"))
        if not reducer.asserts_something(tree):
            raise Fault("selftest() asserts nothing")
        self._ignored = {kind.strip().lower() for kind in answer["ignored"]}
        self.kinds = known or kinds.find(
            sample, reducer.words_tested(tree), self._ignored, plan.kind, plan.header
        )
        self.found = asdict(self.kinds)
        self._format = fields.format_of(sample[:_SAMPLED])
        self._tested: dict[str, bool] = {}
        """The kinds that the self-test applies, and whether each changed its state."""
        for line, changed in answer["applied"]:
            kind = self.kinds.of(line.rstrip("\r\n"))
            self._tested[kind] = changed or self._tested.get(kind, False)
        if not any(self._tested.values()):
            raise Fault("selftest() applies no line that changes the state")
        header = self.kinds.header
        self._takes_header = HEADER in self._tested or bool(
            header
            and self.kinds.key is not None
            and replace(self.kinds, header=None).of(header) in self._tested
        )

    def _ignores(self, kind: str) -> bool:
        names = ("comment", "comments") if kind in kinds.COMMENTS else ()
        return kind == HEADER or not self._ignored.isdisjoint([kind.lower(), *names])

    def _excuses(self, kind: str, line: str) -> bool:
        """IGNORED may also name a field before the operation, such as a log's level."""
        if self._ignores(kind) or not self._ignored:
            return self._ignores(kind)
        row = fields.split(self.kinds.format, line)
        earlier = takewhile(lambda key: key != self.kinds.key, row)
        if kind == fields.OTHER and line.lstrip().lower().startswith(
            tuple(filter(None, self._ignored))
        ):
            return True
        return any(kinds.bare(row[key]).lower() in self._ignored for key in earlier)

    def result(self, lines: Sequence[str]) -> Json:
        return dict(self._reduce({}, [("", s) for s in lines if s.strip()])["state"])

    def apply(self, totals: Totals, text: str, *, twice: bool = False) -> Totals:
        every, quoted = _lines(text), bool(totals.held)
        lines: list[tuple[str, str]] = []
        counts, numbers, excused = dict(totals.counts), [], []
        for number, line in enumerate(every, start=totals.lines + 1):
            continues, quoted = quoted, fields.is_open(self._format, line, quoted)
            if not continues and (not line or line.isspace()):
                continue
            kind = _CONTINUED if continues else self.kinds.of(line)
            count = counts.get(kind, Count())
            counts[kind] = count._replace(lines=count.lines + 1)
            if kind == HEADER and not self._takes_header:
                continue
            if self._ignores(kind):
                excused.append(len(lines))
            elif not (continues or kind in self._tested or self._excuses(kind, line)):
                raise Fault(self._untested(kind, new=bool(totals.lines)), line, number)
            lines.append((kind, line))
            numbers.append(number)
        unproven = [kind for kind, count in counts.items() if not count.changes]
        answer = self._reduce(totals.state, lines, numbers, excused, unproven, twice)
        for kind in answer["changed"]:
            counts[kind] = counts[kind]._replace(changes=True)
        for index in answer["idle"]:
            kind, line = lines[index]
            if kind != _CONTINUED and not self._excuses(kind, line):
                first = counts[kind].first_idle or (numbers[index], clipped(line))
                counts[kind] = counts[kind]._replace(idle=counts[kind].idle + 1, first_idle=first)
        traces = totals.traced(
            (lines[n][0], numbers[n], lines[n][1], did) for n, did in answer["traces"]
        )
        after = Totals(answer["state"], totals.lines + len(every), counts, ['"'] * quoted, traces)
        self.check_effects(after, final=False)
        return after

    def check_effects(self, totals: Totals, *, final: bool) -> None:
        """Every kind must have changed the state by now, unless it is declared not to."""
        for kind, count in totals.counts.items():
            if count.changes or not count.first_idle:
                continue
            if final or count.idle >= _PATIENCE or not self._tested.get(kind):
                raise Fault(
                    f"lines of kind {kind!r} never change the state ({count.lines:,} so far). "
                    "Handle them, or if that is right, list the kind: "
                    f"IGNORED = {[*sorted(self._ignored), kind]}",
                    count.first_idle[1],
                    count.first_idle[0],
                )

    def _untested(self, kind: str, new: bool) -> str:
        found = f"a new kind of line, {kind!r}, has appeared, and " if new else ""
        where = f" (by {self.kinds})" if self.kinds.key not in (None, 0) else ""
        return (
            f"{found}selftest() applies no line of kind {kind!r}{where}. Handle that kind and "
            "test it, or list it in IGNORED"
        )

    def _reduce(
        self,
        state: Json,
        lines: Sequence[tuple[str, str]],
        numbers: Sequence[int] = (),
        excused: Sequence[int] = (),
        unproven: Sequence[str] = (),
        twice: bool = False,
    ) -> Json:
        if not lines:
            return {"state": state, "changed": [], "idle": [], "traces": []}
        answer = self._runs(
            "reduce",
            self.plan.script,
            state=state,
            lines=lines,
            excused=excused,
            unproven=unproven,
            twice=twice,
        )
        if "failure" in answer:
            if (index := answer.get("index")) is None:
                raise Fault(self._failure(answer))
            raise Fault(self._failure(answer), lines[index][1], numbers[index] if numbers else None)
        if answer.get("count") != len(lines):
            raise Fault(f"the script was given {len(lines):,} lines and did not take them all")
        return answer
