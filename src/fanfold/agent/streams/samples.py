"""What a model is shown of regular data: a line of each kind, already split into fields."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fanfold.agent.streams import fields
from fanfold.agent.streams.kinds import COMMENTS, HEADER, Kinds
from fanfold.agent.streams.script import clipped

_MOST_KINDS, _FEWEST_LINES = 30, 2
_LONG_TEXT, _LONGEST_FIELD, _LONGEST_LINE = 8, 60, 600
_PLAIN_WORD = re.compile(r"[^\W\d]\w*[,.]?")


@dataclass(frozen=True)
class Samples:
    format: str
    header: str | None
    lines: tuple[str, ...]
    """In the stream's order. Free text at the end of a line is cut short."""
    cut: bool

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
        rows = [self._fields(line) + " ..." * self.cut for line in self.lines]
        return "\n".join(
            [f"{self._fields(self.header)} (column names)", *rows] if self.header else rows
        )

    def _fields(self, line: str) -> str:
        if not (row := fields.split(self.format, line)):
            return repr(line)
        if self.format == "json":
            return f"f = {clipped(repr(json.loads(line)), _LONGEST_LINE)}"
        return " ".join(
            f"f[{key}]={clipped(value, _LONGEST_FIELD)!r}" for key, value in row.items()
        )


def of(lines: Sequence[str], kinds: Kinds, also: Sequence[str] = ()) -> Samples:
    """`also` are lines that must be among them."""
    labelled = [(kinds.of(line), line) for line in lines if line.strip()]
    labelled = [(kind, line) for kind, line in labelled if kind != HEADER]
    format = fields.format_of([line for kind, line in labelled if kind not in COMMENTS])
    chosen = _about_one_thing(labelled, format)
    for index, (kind, _) in enumerate(labelled):
        if len(chosen) < _MOST_KINDS:
            chosen.setdefault(kind, index)
    indexes = set(chosen.values())
    indexes.update(range(min(len(labelled), _FEWEST_LINES)) if len(indexes) < _FEWEST_LINES else ())
    picked = list(dict.fromkeys([*(labelled[index][1] for index in sorted(indexes)), *also]))
    short = [
        clipped(_shortened(line) if format == "words" else line, _LONGEST_LINE) for line in picked
    ]
    return Samples(format, kinds.header, tuple(dict.fromkeys(short)), short != picked)


def _about_one_thing(labelled: Sequence[tuple[str, str]], format: str) -> dict[str, int]:
    """The first line of as many kinds as share one name, so that in order they tell a story."""
    stories: dict[fields.Key, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for index, (kind, line) in enumerate(labelled):
        for key, value in list(fields.split(format, line).items())[:8]:
            if any(map(str.isalpha, value)):
                stories[key][value].setdefault(kind, index)
    fullest = (max(by_name.values(), key=len) for by_name in stories.values() if len(by_name) > 3)
    return next((story for story in fullest if len(story) > 1), {})


def _shortened(line: str) -> str:
    words = line.split()
    text_from = len(words)
    while text_from > 2 and _PLAIN_WORD.fullmatch(words[text_from - 1]):
        text_from -= 1
    return line if len(words) - text_from < _LONG_TEXT else " ".join(words[: max(text_from + 2, 5)])
