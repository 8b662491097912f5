"""Which passages the work is likeliest to need, by small trees that were fitted to real runs.

`benchmarks/fit_passages.py` writes `ranking.json`, and must be run after a change to `features`.
"""

import json
import posixpath
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib import resources
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fanfold import tuning
from fanfold.memory.work.passages import Passage, names_in
from fanfold.memory.work.printed import Printed
from fanfold.memory.work.state import WorkState
from fanfold.memory.work.steps import steps_in
from fanfold.message import Message

_FILE_NAME = re.compile(r"(?<![\w.-])[\w-]{0,100}+(?:\.[\w-]{1,100}+){1,4}")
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
    order, values = np.argsort(-worth, kind="stable").tolist(), worth.tolist()
    return [Passage._make((*passages[i][:-1], values[i])) for i in order]


def _most_of_neighbours(
    values: NDArray[np.float32], passages: list[Passage]
) -> NDArray[np.float32]:
    adjoins = np.array([a.place == b.place for a, b in pairwise(passages)], dtype=bool)
    before, after = np.zeros_like(values), np.zeros_like(values)
    before[1:], after[:-1] = values[:-1] * adjoins, values[1:] * adjoins
    return np.maximum(before, after)


def features(state: WorkState, passages: list[Passage], context: Context) -> NDArray[np.float32]:
    """A row for each passage. Ages are in messages."""
    searches = [printed for printed in state.printed.values() if printed.kind in ("search", "diff")]
    found: dict[str, int] = {}
    for search in searches:
        found |= dict.fromkeys(_matched_lines(search.lines), search.step)
    sources = {passage.place[0]: passage.source for passage in passages}
    usage = _Usage(state, context)
    about = {key: usage.of(source) for key, source in sources.items()}
    rows = []
    for passage in passages:
        hits = found.keys() & passage.lines.telling
        rows.append(
            (
                context.newest - passage.step,
                passage.step > context.request,
                len(hits),
                context.newest - max(found[line] for line in hits) if hits else _NEVER,
                *_of_place(state, passage, context.newest),
                *about[passage.place[0]],
            )
        )
    shared = _shared_names(passages, _topics(context, searches))
    of_lines = [passage.lines.features for passage in passages]
    nearby = _most_of_neighbours(shared.sum(axis=1), passages)
    return np.column_stack([_table(rows), shared, _table(of_lines), nearby])


def _table(rows: Sequence[tuple[float, ...]]) -> NDArray[np.float32]:
    return np.fromiter(chain.from_iterable(rows), np.float32).reshape(len(rows), -1)


def _topics(context: Context, searches: list[Printed]) -> list[set[str]]:
    """Sets of names that the work has lately had to do with."""
    said = [message for message in context.recent if message.role != "tool"][-6:]
    edits = [effect for step in steps_in(context.recent) for effect in step.effects if effect.old]
    return [
        _names(_ends(message.full_text) for message in context.recent[-3:]),
        _names(_ends(message.full_text) for message in said),
        _names(message.text[:_LOOKED_AT] for message in said),
        _names([context.aims]),
        _names(search.label for search in searches[-12:]),
        # What the latest edits took out or put in. Other places may have to follow.
        {name for edit in edits[-12:] for name in _names([edit.old]) ^ _names([edit.new])},
    ]


def _shared_names(passages: list[Passage], topics: list[set[str]]) -> NDArray[np.float32]:
    """For each passage and topic, the names that both have. A rare one counts for more."""
    topical = set[str]().union(*topics)
    holders: dict[str, list[int]] = defaultdict(list)
    for row, passage in enumerate(passages):
        for name in passage.lines.names & topical:
            holders[name].append(row)
    columns = []
    for topic in topics:
        groups = [holders[name] for name in topic & holders.keys()]
        sizes = np.array([len(group) for group in groups], dtype=np.intp)
        rows = np.fromiter(chain.from_iterable(groups), np.intp)
        columns.append(np.bincount(rows, np.repeat(sizes**-0.5, sizes), len(passages)))
    return np.column_stack(columns).astype(np.float32)


@lru_cache(maxsize=128)
def _matched_lines(lines: tuple[str | None, ...]) -> set[str]:
    """A search's or a diff's lines, as they stand in their files."""
    return {_MATCH.sub("", line).strip() for line in lines if line}


def _ends(text: str) -> str:
    half = _LOOKED_AT // 2
    return text if len(text) <= _LOOKED_AT else f"{text[:half]} {text[-half:]}"


_names_in = lru_cache(maxsize=128)(names_in)


def _names(texts: Iterable[str]) -> set[str]:
    return set[str]().union(*map(_names_in, texts))


@lru_cache(maxsize=64)
def _file_names(text: str) -> frozenset[str]:
    return frozenset(_FILE_NAME.findall(text))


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
            for name in _file_names(message.full_text) if message.role != "tool" else ():
                self._naming[name].add(message.id)
        self._just_shown = set[str]().union(*(_file_names(m.text) for m in context.recent[-3:]))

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
    # All nodes are tested at once, which is quicker than finding each row's own.
    goes_right = np.ascontiguousarray(table.T)[columns.T] > thresholds.T[:, :, None]
    first, leaf = 0, np.zeros(goes_right.shape[1:], dtype=np.uint8)
    while first < len(goes_right):  # A level at a time.
        turn = np.zeros(leaf.shape, dtype=bool)
        for place in range(first + 1):
            turn |= (leaf == place) & goes_right[first + place]
        first, leaf = 2 * first + 1, 2 * leaf + turn
    starts = np.arange(0, leaves.size, leaves.shape[1])[:, None]
    return np.asarray(np.exp(leaves.take(starts + leaf).sum(axis=0)))


@cache
def _trees() -> tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]:
    saved = json.loads(resources.files(__package__).joinpath("ranking.json").read_bytes())
    return np.array(saved["columns"]), np.array(saved["thresholds"]), np.array(saved["leaves"])
