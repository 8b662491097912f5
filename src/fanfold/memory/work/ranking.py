"""Which passages the work is likeliest to need, by small trees that were fitted to real runs.

`benchmarks/fit_passages.py` writes `ranking.json`, and must be run after a change to `features`.
"""

import json
import math
import posixpath
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib import resources
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fanfold import tuning
from fanfold.memory.work.passages import Passage, telling
from fanfold.memory.work.printed import Printed
from fanfold.memory.work.state import WorkState
from fanfold.memory.work.steps import steps_in
from fanfold.message import Message

_NAME = re.compile(r"[A-Za-z_]\w{4,}")
_FILE_NAME = re.compile(r"(?<![\w.-])[\w-]{0,100}+(?:\.[\w-]{1,100}+){1,4}")
_COMPOUND = re.compile(r"[a-z][A-Z]|[a-zA-Z]_[a-zA-Z]")
_MATCH = re.compile(r"^(?:[^\s:]+?[:-])?\d+[:-]|^[+ ]")
_KINDS = ("edited", "wrote", "read in part", "read", "written", "diff", "listing", "search")
_LIKE = {"other": "read in part", "written": "edited"}
_NEVER = 10_000
_LOOKED_AT = 6000


class Context(NamedTuple):
    """What the work is about just now."""

    newest: int
    request: int
    recent: Sequence[Message]
    """The latest last."""
    aims: str
    """The request, the plan and the latest report."""


def ranked(state: WorkState, passages: list[Passage], context: Context) -> list[Passage]:
    """Each with its worth, the worthiest first."""
    if not passages:
        return []
    worth = predict(features(state, passages, context))
    worth /= np.array([len(passage.text) for passage in passages]) + tuning.PASSAGE_OVERHEAD
    return [passages[i]._replace(worth=worth[i]) for i in np.argsort(-worth, kind="stable")]


def _most_of_neighbours(
    values: NDArray[np.float32], passages: list[Passage]
) -> NDArray[np.float32]:
    adjoins = np.array([a.place == b.place for a, b in pairwise(passages)], dtype=bool)
    before, after = np.zeros_like(values), np.zeros_like(values)
    before[1:], after[:-1] = values[:-1] * adjoins, values[1:] * adjoins
    return np.maximum(before, after)


def features(state: WorkState, passages: list[Passage], context: Context) -> NDArray[np.float32]:
    """A row for each passage. Ages are in messages."""
    uses = Counter(name for passage in passages for name in _names(passage.lines))
    rarity = {name: 1 / math.sqrt(count) for name, count in uses.items()}
    said = [m for m in context.recent if m.role != "tool"]
    searches = [printed for printed in state.printed.values() if printed.kind in ("search", "diff")]
    topics = [
        _names_in(_ends(message.full_text) for message in context.recent[-3:]),
        _names_in(_ends(message.full_text) for message in said[-6:]),
        _names_in(message.text[:_LOOKED_AT] for message in said[-6:]),
        _names_in([context.aims]),
        _names_in(p.label for p in searches[-12:]),
        _renamed(context.recent),
    ]
    found = {_MATCH.sub("", line).strip(): p.step for p in searches for line in p.lines if line}
    sources = {passage.place[0]: passage.source for passage in passages}
    usage = _Usage(state, context)
    about = {key: usage.of(source) for key, source in sources.items()}
    rows = []
    for passage in passages:
        names = _names(passage.lines)
        hits = [found[line] for line in _telling(passage.lines) if line in found]
        rows.append(
            [
                context.newest - passage.step,
                passage.step > context.request,
                len(hits),
                context.newest - max(hits) if hits else _NEVER,
                *_of_place(state, passage, context.newest),
                *about[passage.place[0]],
                *(sum(rarity[name] for name in names & topic) for topic in topics),
                *_of_lines(passage.lines),
            ]
        )
    table = np.array(rows, dtype=np.float32)
    shared = table[:, -4 - len(topics) : -4].sum(axis=1)
    return np.column_stack([table, _most_of_neighbours(shared, passages)])


def _renamed(messages: Sequence[Message]) -> set[str]:
    """The names that the latest edits took out or put in. Other places may have to follow."""
    edits = [effect for step in steps_in(messages) for effect in step.effects if effect.old]
    return {name for e in edits[-12:] for name in _names_in([e.old]) ^ _names_in([e.new])}


def _ends(text: str) -> str:
    return (
        text if len(text) <= _LOOKED_AT else f"{text[: _LOOKED_AT // 2]} {text[-_LOOKED_AT // 2 :]}"
    )


def _names_in(texts: Iterable[str]) -> set[str]:
    return set(_NAME.findall(" ".join(texts)))


_telling = lru_cache(maxsize=4096)(telling)


@lru_cache(maxsize=4096)
def _names(lines: tuple[str, ...]) -> frozenset[str]:
    return frozenset(_names_in(lines))


@lru_cache(maxsize=4096)
def _of_lines(lines: tuple[str, ...]) -> tuple[float, ...]:
    text = "\n".join(lines)
    return (
        len(text),
        sum(bool(_COMPOUND.search(name)) for name in _names(lines)),
        text.count("import ") + text.count("require("),
        sum(line.lstrip().startswith(("#", "//", "*", "/*", "-")) for line in lines) / len(lines),
    )


def _of_place(state: WorkState, passage: Passage, newest: int) -> tuple[float, ...]:
    """The kind and size of the step that showed it, its line, and the edits in and around it."""
    source, start = passage.source, passage.start
    if isinstance(source, Printed):
        # A tool that is not known, and names a file, is taken for the kind that it is most like.
        like = _LIKE.get(source.kind, source.kind) if source.names else source.kind
        kind = _KINDS.index(like) if like in _KINDS else len(_KINDS)
        return kind, len(source.lines), start, _NEVER, _NEVER
    file = state.files[source]
    stretch, stop = file.text.stretches[passage.stretch], start + len(passage.lines)
    event = next((e for e in reversed(file.events) if e.step <= passage.step), file.events[0])
    inside = max(stretch.edited[start:stop])
    around = max(stretch.edited[max(0, start - 25) : stop + 25])
    return (
        _KINDS.index(event.kind),
        event.lines,
        stretch.first + start if stretch.first else _NEVER,
        newest - inside if inside else _NEVER,
        newest - around if around else _NEVER,
    )


class _Usage:
    """How lately and how often each file was used, edited and named."""

    def __init__(self, state: WorkState, context: Context) -> None:
        self._state, self._context = state, context
        self._used = sorted(file.used for file in state.files.values())
        self._paths: dict[str, list[str]] = defaultdict(list)
        for path in state.files:
            self._paths[posixpath.basename(path)].append(path)
        self._naming: dict[str, set[int]] = defaultdict(set)
        for message in context.recent:
            for name in _FILE_NAME.findall(message.full_text) if message.role != "tool" else ():
                self._naming[name].add(message.id)
        self._just_shown = set(_FILE_NAME.findall(" ".join(m.text for m in context.recent[-3:])))

    def of(self, source: str | Printed) -> tuple[float, ...]:
        state, newest = self._state, self._context.newest
        if isinstance(source, str):
            names, paths, step = [posixpath.basename(source)], [source], 0
        else:
            names, step = sorted(name for name in source.names if "." in name)[:20], source.step
            paths = [path for name in names for path in self._paths.get(name, ())]
        files = [state.files[path] for path in paths]
        used = max([step, *(file.used for file in files)])
        edited = [state.changes[path].step for path in paths if path in state.changes]
        naming = {item for name in names for item in self._naming.get(name, ())}
        stems = (name.partition(".")[0] for name in names)
        return (
            newest - used,
            len(self._used) - bisect_right(self._used, used),
            newest - max(edited) if edited else _NEVER,
            max((file.edits for file in files), default=0),
            max((file.reads for file in files), default=0),
            newest - max(naming) if naming else _NEVER,
            len(naming),
            any(len(stem) > 3 and stem in self._context.aims for stem in stems),
            not self._just_shown.isdisjoint(names),
            any(name.endswith((".md", ".txt", ".rst")) for name in names),
        )


def predict(table: NDArray[np.float32]) -> NDArray[np.float64]:
    """Each tree is complete, so the children of node n are 2n + 1 and 2n + 2."""
    columns, thresholds, leaves = _trees()
    rows, trees = np.arange(len(table))[:, None], np.arange(len(leaves))
    nodes = np.zeros((len(table), len(leaves)), dtype=np.intp)
    for _ in range(int(math.log2(leaves.shape[1]))):
        goes_right = table[rows, columns[trees, nodes]] > thresholds[trees, nodes]
        nodes = 2 * nodes + 1 + goes_right
    return np.asarray(np.exp(leaves[trees, nodes - columns.shape[1]].sum(axis=1)))


@cache
def _trees() -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    saved = json.loads(resources.files(__package__).joinpath("ranking.json").read_bytes())
    return np.array(saved["columns"]), np.array(saved["thresholds"]), np.array(saved["leaves"])
