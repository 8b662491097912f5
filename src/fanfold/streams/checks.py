"""What a script must show before its work is kept. Each check raises a `Fault` that says why.

Lines are counted and given their kinds here, outside the script, so it cannot overlook one unseen.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple

from fanfold.message import Json
from fanfold.streams import fields, kinds, script
from fanfold.streams.kinds import HEADER
from fanfold.streams.script import Fault, Runs, clipped

# A line may rightly change nothing, so a kind that worked in the self-test gets this many tries.
_PATIENCE = 20


class Idle(Fault):
    """A kind of line never changes the state. `declaration` would make that no fault."""

    def __init__(self, kind: str, count: "Count", ignored: Iterable[str]) -> None:
        number, line = count.first_idle or (None, None)
        self.kind, self.declaration = kind, f"IGNORED = {[*sorted(ignored), kind]}"
        super().__init__(
            f"lines of kind {kind!r} never change the state ({count.lines:,} so far). "
            f"Handle them, or if that is right, list the kind: {self.declaration}",
            line,
            number,
        )


class Example(NamedTuple):
    lines: str
    state: Json
    """What those lines must make of an empty state."""


class Count(NamedTuple):
    """What is known of one kind of line."""

    lines: int = 0
    changes: bool = False
    """Whether any of them has changed the state."""
    idle: int = 0
    """How many were seen to change nothing. Once the state is large, few are watched."""
    first_idle: tuple[int, str] | None = None


@dataclass(frozen=True)
class Totals:
    """The result of the stream so far."""

    state: Json = field(default_factory=dict)
    lines: int = 0
    """Blank ones included."""
    counts: dict[str, Count] = field(default_factory=dict)


class Reducer:
    """A script whose self-test has passed, with the kinds of line that it will be held to."""

    def __init__(
        self,
        source: str,
        runs: Runs,
        sample: Sequence[str] | kinds.Kinds,
        chosen: str | None = None,
    ) -> None:
        self.source, self._runs = source, runs
        tree = script.parsed(source)
        if "failure" in (answer := runs("selftest", source)):
            raise Fault(self._failure(answer), answer.get("line"))
        if not script.asserts_something(tree):
            raise Fault("selftest() asserts nothing")
        self._ignored = {kind.strip().lower() for kind in answer["ignored"]}
        if not isinstance(sample, kinds.Kinds):
            sample = kinds.find(sample, script.words_tested(tree), self._ignored, chosen)
        self.kinds = sample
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
        if kind == kinds.OTHER and line.lstrip().lower().startswith(
            tuple(filter(None, self._ignored))
        ):
            return True
        return any(kinds.bare(row[key]).lower() in self._ignored for key in earlier)

    def check_examples(self, examples: Iterable[Example]) -> None:
        for example in examples:
            lines = [("", line) for line in example.lines.split("\n") if line.strip()]
            got = self._reduce({}, lines)["state"]
            if got != example.state:
                raise Fault(
                    f"the example {clipped(example.lines)!r} must give "
                    f"{clipped(json.dumps(example.state))}, but gave {clipped(json.dumps(got))}"
                )

    def apply(self, totals: Totals, text: str, *, twice: bool = False) -> Totals:
        """The totals after these whole lines. `twice` also tries them with restarts between."""
        every = text.removesuffix("\n").split("\n") if text else []
        lines: list[tuple[str, str]] = []
        counts, numbers, excused = dict(totals.counts), [], []
        for number, line in enumerate(every, start=totals.lines + 1):
            if not line or line.isspace():
                continue
            kind = self.kinds.of(line)
            count = counts.get(kind, Count())
            counts[kind] = count._replace(lines=count.lines + 1)
            if kind == HEADER and not self._takes_header:
                continue
            if self._ignores(kind):
                excused.append(len(lines))
            elif kind not in self._tested and not self._excuses(kind, line):
                raise Fault(self._untested(kind, new=bool(totals.lines)), line, number)
            lines.append((kind, line))
            numbers.append(number)
        unproven = [kind for kind, count in counts.items() if not count.changes]
        answer = self._reduce(totals.state, lines, numbers, excused, unproven, twice)
        for kind in answer["changed"]:
            counts[kind] = counts[kind]._replace(changes=True)
        for index in answer["idle"]:
            kind, line = lines[index]
            if not self._excuses(kind, line):
                first = counts[kind].first_idle or (numbers[index], clipped(line))
                counts[kind] = counts[kind]._replace(idle=counts[kind].idle + 1, first_idle=first)
        after = Totals(answer["state"], totals.lines + len(every), counts)
        self.check_effects(after, final=False)
        return after

    def check_effects(self, totals: Totals, *, final: bool) -> None:
        """Every kind must have changed the state by now, unless it is declared not to."""
        for kind, count in totals.counts.items():
            if count.changes or not count.first_idle:
                continue
            if final or count.idle >= _PATIENCE or not self._tested.get(kind):
                raise Idle(kind, count, self._ignored)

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
            return {"state": state, "changed": [], "idle": []}
        answer = self._runs(
            "reduce",
            self.source,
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

    def _failure(self, answer: Json) -> str:
        who = "the script's selftest" if answer.get("in_selftest") else "the script"
        text = f"{who} {answer['failure']}"
        code = self.source.split("\n")
        if (at := answer.get("at")) and 0 < at <= len(code):
            text += f", at `{clipped(code[at - 1].strip())}`"
        if answer.get("restarted"):
            text += ", once restarted: keep everything in `state`"
        if "after" in answer:
            text += f". After {clipped(answer['after'])!r} the state was {answer['state']}"
            text += ". If the task makes that right, correct the assertion"
        return text
