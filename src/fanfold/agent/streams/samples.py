"""What a model is shown of regular data: a line of each kind, already split into fields."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from fanfold.agent.streams import fields
from fanfold.agent.streams.kinds import COMMENTS, HEADER, Kinds
from fanfold.agent.streams.script import clipped

_MOST_KINDS, _FEWEST_LINES = 30, 2
_LONG_TEXT, _LONGEST_FIELD, _LONGEST_LINE = 8, 60, 600
_NUMERAL = re.compile(r"[-\d]")
_PLAIN_WORD = re.compile(r"[^\W\d]\w*[,.]?")


@dataclass(frozen=True)
class Samples:
    format: str
    header: str | None
    lines: tuple[str, ...]
    """In the stream's order. Free text at the end of a line is cut short."""
    text_from: dict[str, int]
    """For a line that was cut, the field at which that text begins."""

    @property
    def splitter(self) -> str:
        """Python that splits `line` as the samples are split."""
        if self.format == "words":
            return "line.split()"
        if self.format == "json":
            return "json.loads(line)"
        option = "" if self.format == "," else f", delimiter={self.format!r}"
        return f"next(csv.reader([line]{option}))"

    def __str__(self) -> str:
        rows = [f"{self._fields(self.header)} (column names)"] if self.header else []
        return "\n".join([*rows, *map(self._fields, self.lines)])

    def _fields(self, line: str) -> str:
        if not (row := fields.split(self.format, line)):
            return repr(line)
        if self.format == "json":
            return f"f = {clipped(repr(json.loads(line)), _LONGEST_LINE)}"
        cells = [f"f[{key}]={clipped(value, _LONGEST_FIELD)!r}" for key, value in row.items()]
        # Shown as fields, free text tempts a small model to keep it.
        start = self.text_from.get(line)
        return " ".join(cells[:start]) + " and then more words" * bool(start)


def of(lines: Sequence[str], kinds: Kinds, also: Sequence[str] = (), choice: int = 0) -> Samples:
    """`also` are lines that must be among them. Another `choice` gives other lines."""
    labelled = [(kinds.of(line), line) for line in lines if line.strip()]
    labelled = [(kind, line) for kind, line in labelled if kind != HEADER]
    format = fields.format_of([line for kind, line in labelled if kind not in COMMENTS])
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
    return Samples(format, kinds.header, tuple(shown), starts)


def _about_one_thing(
    labelled: Sequence[tuple[str, str]], format: str, choice: int
) -> dict[str, int]:
    """Lines of as many kinds as follow one another for one name, so that they tell a story."""
    columns: dict[fields.Key, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (_, line) in enumerate(labelled):
        for key, value in list(fields.split(format, line).items())[:8]:
            if any(map(str.isalpha, value)):
                columns[key][value].append(index)

    def story(indexes: list[int]) -> dict[str, int]:
        told: dict[str, int] = {}
        for kind, run in groupby(indexes, key=lambda index: labelled[index][0]):
            if kind in told:
                break
            told[kind] = next(run)
        return told

    frequency = Counter(kind for kind, _ in labelled)

    def merit(told: dict[str, int]) -> tuple[int, list[int], int]:
        """The usual case is best told first, and with sums that are easy to check."""
        digits = sum(len(_NUMERAL.findall(labelled[index][1])) for index in told.values())
        return len(told), [frequency[kind] for kind in told], -digits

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
