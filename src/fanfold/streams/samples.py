"""What a model is shown of regular data: a line of each kind, already split into fields."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from fanfold.streams import fields
from fanfold.streams.kinds import COMMENTS, HEADER, Kinds
from fanfold.streams.script import clipped

_MOST_KINDS, _MOST_BRANCHES, _FEWEST_LINES = 30, 8, 2
_LONG_TEXT, _LONGEST_FIELD, _LONGEST_LINE = 8, 60, 600
_WHEN = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d")
_NUMERAL = re.compile(r"[-\d]")
_PLAIN_WORD = re.compile(r"[^\W\d]\w*[,.]?")
_BETWEEN_CLAUSES = re.compile(r"[.;,](?:\s+(?:and )?|$)|\n")
_ONLY_PAIRS = re.compile(r"""(?:[\w.-]+=(?:"[^"]*"|[^\s"',;&|]*)(?:\s+|$)){2,}""")
_SPLIT_PAIRS = r"""{k: v.strip('"') for k, v in re.findall(r'(\S+?)=("[^"]*"|\S*)', line)}"""
_STRINGS = "  # all strings, so a number needs int() or float()"
_STEP = "    apply(state, {})\n    assert state == ..."
_OUTLINE = """\
def apply(state, line):
    # The dict `state` maps each ... to its ...
    f = {splitter}{key}
    {branches}

def selftest():
    state = {{}}
{steps}

IGNORED = []"""


@dataclass(frozen=True)
class Samples:
    format: str
    header: str | None
    lines: tuple[str, ...]
    """In the stream's order. Free text at the end of a line is cut short."""
    text_from: dict[str, int]
    """For a line that was cut, the field at which that text begins."""
    operation: fields.FieldKey | None
    """The field that tells the kinds apart, if it is one of those shown."""

    def outline(self, task: str) -> str:
        """A script with the gaps that a model is to fill."""
        steps = "\n".join(_STEP.format(self._literal(line)) for line in self.lines)
        # Among named fields, a small model takes the first for the key unless it is reminded.
        key = f"\n    key = ...  # {clipped(_clauses(task)[0])}" * (self.format != "words")
        branches = self._branches(task)
        return _OUTLINE.format(splitter=self._splitter, key=key, branches=branches, steps=steps)

    def _literal(self, line: str) -> str:
        """A small model miscopies the quotes and brackets at the end of JSON in a string."""
        is_record = self.format == "json" and fields.split(self.format, line)
        return f"json.dumps({json.loads(line)!r})" if is_record else repr(line)

    def _branches(self, task: str) -> str:
        """A small model goes by the kind's name, unless the task's words for it stand beside it."""
        rows = [fields.split(self.format, line) for line in self.lines]
        at = self.operation
        values = list(dict.fromkeys(row.get(at, "") for row in rows if at is not None))
        key = at if at is None else self._columns.get(at, at)
        comments = {v: f"  # {said}" if (said := said_of(v, task)) else "" for v in values}
        # Where the task names no kind, it treats them all alike.
        if "" in values or not (1 < len(values) <= _MOST_BRANCHES and any(comments.values())):
            return "...  # raise ValueError for a line that you do not understand"
        tests = (f"if f[{key!r}] == {v!r}:{comments[v]}\n        ...\n    " for v in values)
        return "el".join(tests) + "else:\n        raise ValueError(line)"

    @property
    def _columns(self) -> dict[fields.FieldKey, str]:
        """A table's names for its fields. By number, a small model takes the wrong one."""
        is_table = self.header and self.format not in ("words", "json")
        names = fields.split(self.format, self.header or "") if is_table else {}
        return names if len(set(names.values())) == len(names) else {}

    @property
    def _splitter(self) -> str:
        if self.format == "words":
            return "line.split()"
        if self.format == "json":
            return "json.loads(line)"
        if self.format == "pairs":
            return _SPLIT_PAIRS + _STRINGS
        option = "" if self.format == "," else f", delimiter={self.format!r}"
        cells = f"next(csv.reader([line]{option}))"
        row = f"dict(zip({list(self._columns.values())}, {cells}))" if self._columns else cells
        return row + _STRINGS

    def __str__(self) -> str:
        header = None if self._columns else self.header
        rows = [f"{self._fields(header)} (column names)"] if header else []
        return "\n".join([*rows, *map(self._fields, self.lines)])

    def _fields(self, line: str) -> str:
        if not (row := fields.split(self.format, line)):
            return repr(line)
        if self.format == "json":
            return f"f = {clipped(repr(json.loads(line)), _LONGEST_LINE)}"
        cells = [
            f"f[{self._columns.get(key, key)!r}]={clipped(value, _LONGEST_FIELD)!r}"
            for key, value in row.items()
        ]
        # Shown as fields, free text tempts a small model to keep it.
        start = self.text_from.get(line)
        return " ".join(cells[:start]) + " and then more words" * bool(start)


def of(lines: Sequence[str], kinds: Kinds, also: Sequence[str] = (), choice: int = 0) -> Samples:
    """`also` are lines that must be among them. Another `choice` gives other lines."""
    labelled = [(kinds.of(line), line) for line in lines if line.strip()]
    labelled = [(kind, line) for kind, line in labelled if kind != HEADER]
    format = _format([line for kind, line in labelled if kind not in COMMENTS])
    chosen = _about_one_thing(labelled, format, choice)
    for index, (kind, _) in enumerate(labelled):
        if len(chosen) < _MOST_KINDS:
            chosen.setdefault(kind, index)
    indexes = set(chosen.values())
    indexes.update(range(min(len(labelled), _FEWEST_LINES)) if len(indexes) < _FEWEST_LINES else ())
    picked = list(dict.fromkeys([*(labelled[index][1] for index in sorted(indexes)), *also]))
    shown: dict[str, int | None] = {}
    for line in picked:
        start = _text_from(line) if format == "words" else None
        short = " ".join(line.split()[: max(start + 2, 5)]) if start else line
        shown[clipped(short, _LONGEST_LINE)] = start
    starts = {line: start for line, start in shown.items() if start}
    is_nested = isinstance(kinds.key, str) and (kinds.key == fields.FIRST_KEY or "." in kinds.key)
    is_shown = kinds.format == format and not (is_nested or kinds.coded)
    return Samples(format, kinds.header, tuple(shown), starts, kinds.key if is_shown else None)


def _format(lines: Sequence[str]) -> str:
    """Shown `ms=5` as a word, a small model forgets to part the name from the value."""
    if lines and all(_ONLY_PAIRS.fullmatch(line.strip()) for line in lines):
        return "pairs"
    return fields.format_of(lines)


def _clauses(task: str) -> list[str]:
    return [" ".join(part.split()) for part in _BETWEEN_CLAUSES.split(task)]


def said_of(kind: str, task: str) -> str:
    """The clauses of the task that name a kind of line."""
    named = re.compile(rf"(?<!\w){re.escape(kind)}(?!\w)", re.IGNORECASE)
    return clipped("; ".join(filter(named.search, _clauses(task))))


def _about_one_thing(
    labelled: Sequence[tuple[str, str]], format: str, choice: int
) -> dict[str, int]:
    """Lines of as many kinds as follow one another for one name, so that they tell a story."""
    columns: dict[fields.FieldKey, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (_, line) in enumerate(labelled):
        for key, value in list(fields.split(format, line).items())[:8]:
            if any(map(str.isalpha, value)) and not _WHEN.search(value):
                columns[key][value].append(index)

    def digits(index: int) -> int:
        return len(_NUMERAL.findall(labelled[index][1]))

    def story(indexes: list[int]) -> dict[str, int]:
        told: dict[str, int] = {}
        for kind, run in groupby(indexes, key=lambda index: labelled[index][0]):
            if kind in told:
                break
            told[kind] = min(run, key=digits)
        return told

    frequency = Counter(kind for kind, _ in labelled)

    def merit(told: dict[str, int]) -> tuple[int, list[int], int]:
        """The usual case is best told first, and with sums that are easy to check."""
        return len(told), [frequency[kind] for kind in told], -sum(map(digits, told.values()))

    for by_name in columns.values():
        stories = sorted(map(story, by_name.values()), key=merit, reverse=True)
        if len(stories) > 3 and len(stories[0]) > 1:
            return stories[choice % len(stories)]
    return {}


def _text_from(line: str) -> int | None:
    """Where a long run of plain words at the end of a line begins."""
    words = line.split()
    start = len(words)
    while start > 2 and _PLAIN_WORD.fullmatch(words[start - 1]):
        start -= 1
    return start if len(words) - start >= _LONG_TEXT else None
