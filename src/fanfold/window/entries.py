"""A state as entries: stored in runs of them, and shown as lines.

Where all do not fit, those shown are exact and the rest are counted.
"""

import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from fanfold.store import Note
from fanfold.text.markup import escape, notice

_LONGEST_LINE = 200
_MISSES_ALLOWED = 8
_SHORTEST_RUN, _ENTRIES_A_RUN = 1024, 128
_ENTRY = re.compile(r', ("[^"]{0,60}|[^,]{1,60})')
_WORD = re.compile(r"[^\W_]+")
_PLAIN_KEY = re.compile(r"[^\s\"]+(?: [^\s\"]+)*")
_PIECE = re.compile(rf".{{1,{_LONGEST_LINE}}}(?:$| )|.{{{_LONGEST_LINE}}}", re.MULTILINE)


class _Entry(NamedTuple):
    name: str
    line: str


def packed(text: str, memo: str) -> tuple[str, ...]:
    """A note's parts. The store keeps each part once, so a revision costs only those that changed.

    They are cut where a key's hash says, which a change elsewhere does not move.
    """
    parts = (*_runs(text), "", *_runs(memo))
    return parts if len(parts) > 3 else (text, memo)


def unpacked(parts: Sequence[str]) -> tuple[str, str]:
    """The state and its memo."""
    end = 1 if len(parts) == 2 else parts.index("", 1)
    return "".join(parts[:end]), "".join(parts[end:])


def _runs(text: str) -> Iterator[str]:
    start = 0
    for entry in _ENTRY.finditer(text):
        is_cut = zlib.crc32(entry[1].encode(errors="replace")) % _ENTRIES_A_RUN == 0
        if is_cut and entry.start() - start >= _SHORTEST_RUN:
            yield text[start : entry.start()]
            start = entry.start()
    yield text[start:]


def text(note: Note) -> str:
    if note.kind == "state":
        return escape(unpacked(note.parts)[0])
    return escape("\n".join(entry.line for entry in _entries(note.kind, unpacked(note.parts)[0])))


def omission(left_out: int, total: int, none_named: bool) -> str:
    unnamed = ", and the request names none of those" * none_named
    return notice(f"too large to show whole: {left_out} of {total} entries are left out{unnamed}")


def selection(note: Note, request: str, room: int, count: Callable[[str], int]) -> str:
    """What the request names comes first, then what shares its rarer words, then the rest."""
    entries, asked = _entries(note.kind, unpacked(note.parts)[0]), _words(request)
    shared = [_words(entry.line) & asked for entry in entries]
    uses = Counter(word for words in shared for word in words)
    named = {n for n, words in enumerate(shared) if words and _names(request, entries[n].name)}
    order = sorted(
        range(len(entries)),
        key=lambda n: (n not in named, -sum(1 / uses[word] for word in sorted(shared[n]))),
    )

    def written(chosen: list[int]) -> str:
        none_named = note.kind != "state" and named <= set(chosen)
        lines = [escape(entries[n].line) for n in sorted(chosen)]
        return "\n".join([*lines, omission(len(entries) - len(chosen), len(entries), none_named)])

    chosen: list[int] = []
    left, misses = room - count(omission(len(entries), len(entries), True)), 0
    for n in order:
        if (tokens := count(f"{entries[n].line}\n")) <= left:
            chosen.append(n)
            left -= tokens
        elif (misses := misses + 1) > _MISSES_ALLOWED:
            break
    while chosen and count(written(chosen)) > room:  # A whole can count as more than its parts.
        chosen.pop()
    return written(chosen)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _names(request: str, name: str) -> bool:
    if not name or name.casefold() not in request.casefold():
        return False
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", request, re.IGNORECASE))


@lru_cache(maxsize=2)
def _entries(kind: str, stored: str) -> list[_Entry]:
    if kind == "state":
        return [_Entry("", piece) for piece in _PIECE.findall(stored)]
    value = json.loads(stored)
    return list(_flattened("", "", value)) if value else [_Entry("", "(empty)")]


def _flattened(path: str, name: str, value: Any) -> Iterator[_Entry]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            shown = key if _PLAIN_KEY.fullmatch(key) else json.dumps(key, ensure_ascii=False)
            yield from _flattened(f"{path}.{shown}" if path else shown, key, inner)
        return
    written = str(value) if type(value) is int else json.dumps(value, ensure_ascii=False)
    if isinstance(value, list) and len(written) > _LONGEST_LINE:
        for index, inner in enumerate(value):
            yield from _flattened(f"{path}[{index}]", name, inner)
    else:
        yield _Entry(name, f"{path}: {written}")
