"""Choosing the passages of known files that the work is likeliest to need."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from fanfold import tuning
from fanfold.memory.work.files import FileLine, Text
from fanfold.memory.work.record import KnownFile
from fanfold.message import Message
from fanfold.text.excerpts import one_line
from fanfold.text.markup import GAP, escape
from fanfold.window import Window

_PASSAGE_LINES = 8
_MISSES_ALLOWED = 8
_NAME = re.compile(r"[A-Za-z_]\w{4,}")


class _Passage(NamedTuple):
    worth: float
    path: str
    start: int
    lines: list[FileLine]


def best_text(
    window: Window,
    files: list[KnownFile],
    may_show: Callable[[FileLine], bool],
    about: str,
    room: float,
) -> list[str]:
    """A block for each file, of the passages that the work is likeliest to need.

    `about` is what was said lately. Passages that share names with it go first.
    """
    texts = {file.path: file.text() for file in files}
    passages = (p for f in files for p in _passages(window, f, texts[f.path], may_show, about))
    chosen: dict[str, list[_Passage]] = {}
    places: set[tuple[str, int]] = set()
    misses, gap = 0, window.count(f"{GAP}\n")
    for passage in sorted(passages, key=lambda passage: -passage.worth):
        edges = {(passage.path, passage.start), (passage.path, passage.start + len(passage.lines))}
        tokens = window.count("".join(f"{line.text}\n" for line in passage.lines))
        tokens += gap * (1 - len(edges & places))  # Each neighbour that it joins saves a marker.
        tokens += 0 if passage.path in chosen else window.count(_block(passage.path, GAP))
        if tokens <= room:
            places |= edges
            chosen.setdefault(passage.path, []).append(passage)
            room -= tokens
        elif (misses := misses + 1) > _MISSES_ALLOWED:
            break
    return [
        _block(path, _joined(chosen[path], len(texts[path]))) for path in texts if path in chosen
    ]


def recent_text(messages: Iterable[Message]) -> str:
    return "\n".join(message.full_text[-4000:] for message in list(messages)[-6:])


def path_label(path: str) -> str:
    return escape(one_line(path, 300)).replace(">", "\\>")


def _passages(
    window: Window, file: KnownFile, text: Text, may_show: Callable[[FileLine], bool], about: str
) -> Iterator[_Passage]:
    def fresh(step: int) -> float:
        return 1 / (1 + (window.newest - step) / tuning.HALF_LIFE)

    heat = [
        fresh(line.step) / math.log(line.among + tuning.FOCUS) if line else 0.0 for line in text
    ]
    for order in (range(len(text)), reversed(range(len(text)))):  # Work spreads to neighbours.
        for before, index in pairwise(order):
            heat[index] = max(heat[index], heat[before] * tuning.NEARNESS)
    wanted, is_named = set(_NAME.findall(about)), file.path.rpartition("/")[2] in about
    weight = fresh(file.used) * (1 + tuning.CHANGED_BONUS * bool(file.changed)) * (1 + is_named)
    numbered = ((i, line) for i, line in enumerate(text) if line and may_show(line))
    for _, run in groupby(enumerate(numbered), key=lambda pair: pair[1][0] - pair[0]):
        lines = [pair for _, pair in run]
        for start in range(0, len(lines), _PASSAGE_LINES):
            places, passage = zip(*lines[start : start + _PASSAGE_LINES], strict=True)
            names = set(_NAME.findall(" ".join(line.text for line in passage)))
            shared = len(names & wanted) / (len(names) + 2)
            worth = weight * max(heat[i] for i in places) * (1 + tuning.SHARED_NAMES * shared)
            yield _Passage(worth, file.path, places[0], list(passage))


def _joined(passages: list[_Passage], length: int) -> str:
    pieces, position = [], 0
    for passage in sorted(passages, key=lambda passage: passage.start):
        if passage.start > position:
            pieces.append(GAP)
        pieces.append(escape("\n".join(line.text for line in passage.lines)))
        position = passage.start + len(passage.lines)
    if position < length:
        pieces.append(GAP)
    return "\n".join(pieces)


def _block(path: str, text: str) -> str:
    return f"<ff:file {path_label(path)}>\n{text}\n</ff:file>\n"
