"""Passages of files and of other output: cutting them, and showing those that are chosen."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from fanfold.memory.work.files import Stretch
from fanfold.memory.work.printed import Printed
from fanfold.memory.work.state import File, WorkState
from fanfold.text.excerpts import one_line
from fanfold.text.markup import GAP, escape, notice

_LINES, _CHARACTERS, _WIDTH = 10, 800, 100
_SHORTEST_TELLING, _MISSES_ALLOWED = 12, 8
_NAME = re.compile(r"[A-Za-z_]\w{4,}")
_COMPOUND = re.compile(r"[a-z][A-Z]|[a-zA-Z]_[a-zA-Z]")


class Lines(tuple[str, ...]):
    """A passage's lines, with what is worked out from them. Fold after fold ranks the same ones."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.text = text = "\n".join(self) + "\n"
        self.telling = telling(self)
        self.names = names_in(text)
        comments = [line for line in self if line.lstrip().startswith(("#", "//", "*", "/*", "-"))]
        self.features = (
            len(text) - 1,
            len([*filter(_COMPOUND.search, self.names)]),
            text.count("import ") + text.count("require("),
            len(comments) / len(self),
        )


class Passage(NamedTuple):
    source: str | Printed
    """A file's path, or some output."""
    stretch: int
    """Which of the file's."""
    start: int
    """Its place in that stretch, or in the output."""
    lines: Lines
    step: int
    """The last that showed or wrote any of it."""
    worth: float = 0
    """How much use the next steps are likely to make of it, for each character."""

    @property
    def text(self) -> str:
        return self.lines.text

    @property
    def place(self) -> tuple[object, int]:
        return self.source if isinstance(self.source, str) else id(self.source), self.stretch


def telling(lines: Iterable[str]) -> set[str]:
    return {text for line in lines if len(text := line.strip()) >= _SHORTEST_TELLING}


def names_in(text: str) -> set[str]:
    return set(_NAME.findall(text))


def of_file(path: str, file: File, may_show: Callable[[int], bool]) -> Iterator[Passage]:
    """`may_show` is asked of the step that each line comes from."""
    for index, stretch in enumerate(file.text.stretches):
        shown: tuple[str | None, ...] = stretch.lines
        if hidden := {step for step in set(stretch.seen) if not may_show(step)}:
            pairs = zip(stretch.lines, stretch.seen, strict=True)
            shown = tuple(None if step in hidden else line for line, step in pairs)
        for start, lines in _cut(shown):
            yield Passage(path, index, start, lines, max(stretch.seen[start : start + len(lines)]))


def of_output(printed: Printed) -> Iterator[Passage]:
    for start, lines in _cut(printed.lines):
        yield Passage(printed, 0, start, lines, printed.step)


_shared_lines = lru_cache(maxsize=4096)(Lines)  # An edit leaves most of a file's as they were.


@lru_cache(maxsize=256)
def _cut(lines: tuple[str | None, ...]) -> list[tuple[int, Lines]]:
    found = []
    run: list[str] = []
    size = 0
    for index, line in enumerate([*lines, None]):
        if run and (line is None or len(run) == _LINES or size + len(line) > _CHARACTERS):
            found.append((index - len(run), _shared_lines(tuple(run))))
            run, size = [], 0
        if line is not None:
            run.append(line)
            size += len(line)
    return found


class Choice:
    """Passages are passed over if they only repeat the lines that are `shown`."""

    def __init__(self, shown: set[str], count: Callable[[str], int]) -> None:
        self.chosen: list[Passage] = []
        self.tokens = 0
        self._shown, self._count = shown, count
        self._edges: set[tuple[object, int]] = set()
        self._opened: set[object] = set()

    def fill(self, ranked: Iterable[Passage], room: float) -> bool:
        """Add the first that fit, up to so many tokens in all. Says whether all did."""
        misses, mark = 0, self._count("<ff:lines 100-200>\n")
        for passage in ranked:
            place, start = passage.place, passage.start
            edges = {(place, start), (place, start + len(passage.lines))}
            lines, joins = passage.lines.telling, len(edges & self._edges)
            # Code repeats itself, and a gap in the midst of a file would fail the edit across it.
            if lines and lines <= self._shown and not (joins and isinstance(passage.source, str)):
                continue
            tokens = self._count(passage.text) + mark * (1 - joins)
            tokens += 0 if place[0] in self._opened else self._count(_block(passage.source, ""))
            if self.tokens + tokens <= room:
                self.tokens += tokens
                self.chosen.append(passage)
                self._edges |= edges
                self._shown |= lines
                self._opened.add(place[0])
            elif (misses := misses + 1) > _MISSES_ALLOWED:
                break
        return not misses


def blocks(state: WorkState, chosen: Iterable[Passage]) -> list[str]:
    """One for each source, the latest last, with its passages in order."""
    by_source: dict[object, list[Passage]] = {}
    for passage in sorted(chosen, key=lambda passage: (passage.stretch, passage.start)):
        by_source.setdefault(passage.place[0], []).append(passage)
    groups = sorted(by_source.values(), key=lambda group: max(each.step for each in group))
    return [_block(group[0].source, "".join(_pieces(state, group))) for group in groups]


def _pieces(state: WorkState, passages: list[Passage]) -> Iterator[str]:
    source = passages[0].source
    if isinstance(source, str):
        stretches = state.files[source].text.stretches
        seen = (stretches[p.stretch].seen[p.start : p.start + len(p.lines)] for p in passages)
        if min(map(min, seen)) < state.formatted:
            yield notice(f"#{state.formatted} may have reformatted it since") + "\n"
    for index, group in groupby(passages, key=lambda passage: passage.stretch):
        position = 0
        for start, lines in _joined(group):
            if isinstance(source, str):
                yield _numbers(state.files[source].text.stretches[index], start, len(lines))
            elif start > position:
                yield f"{GAP}\n"
            yield escape("\n".join(lines)) + "\n"
            position = start + len(lines)
        if isinstance(source, Printed) and position < len(source.lines):
            yield f"{GAP}\n"


def _joined(passages: Iterable[Passage]) -> list[tuple[int, tuple[str, ...]]]:
    runs: list[tuple[int, tuple[str, ...]]] = []
    for passage in passages:
        if runs and runs[-1][0] + len(runs[-1][1]) == passage.start:
            runs[-1] = runs[-1][0], runs[-1][1] + passage.lines
        else:
            runs.append((passage.start, passage.lines))
    return runs


def _numbers(stretch: Stretch, start: int, lines: int) -> str:
    first = stretch.first + start
    return f"<ff:lines {first}-{first + lines - 1}>\n" if stretch.first else "<ff:lines ?>\n"


def _block(source: str | Printed, text: str) -> str:
    if isinstance(source, str):
        return f"<ff:file {label(source)}>\n{text}</ff:file>\n"
    what = "input" if source.kind == "written" else "output"
    return f"<ff:{what} of #{source.step} {label(source.label, _WIDTH)}>\n{text}</ff:{what}>\n"


def label(text: str, width: int = 300) -> str:
    return escape(one_line(text, width)).replace(">", "\\>")
