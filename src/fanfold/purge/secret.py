"""Finding a secret, however it was spelled on its way into the store.

An excerpt, a quote or the end of a reply may have cut through it, so a piece of it at an edge is
masked as well: any piece at a marked cut in a rendered copy, but elsewhere only one too long to be
chance.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import sqlalchemy as sa

from fanfold.errors import InvalidInput
from fanfold.message import Json, is_text
from fanfold.purge.rewriting import Values
from fanfold.store import Holds, Row, schema, written
from fanfold.text import markup, masks
from fanfold.text.excerpts import Span
from fanfold.text.masks import Finder
from fanfold.window import Prompt, Segment, state

SHORTEST = 4
LONGEST = 20_000
_TELLING, _TELLING_WORDS = 12, 40

_EDGE = re.compile(r"(?P<cut><ff:note>[^<\n]*</ff:note>|…)|</?ff:[^<>]*>|\Z")
_UNIT = re.compile(r'[ \t\r\n]+|\\+"?|.')
_ESCAPE = r"\\{1,16}"  # JSON within JSON doubles its backslashes each time.
_SHORT_ESCAPES = {'"': '"', "/": "/", "\b": "b", "\f": "f"}
_BLANK = rf"(?:\s|{_ESCAPE}[nrt]|%20|%0[9ADad])"


class Secret:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InvalidInput(f"a secret must be text, not {type(text).__name__}")
        text = text.strip()
        if not SHORTEST <= len(text) <= LONGEST:
            raise InvalidInput(f"a secret must have {SHORTEST} to {LONGEST:,} characters")
        if any(text in masks.mask(length) for length in (*range(SHORTEST, 20), len(text) + 9)):
            raise InvalidInput("that text is part of the mask that would replace it")
        self._pattern = re.compile("".join(map(_spelling, _UNIT.findall(text))))
        self.reach = len(text) * 24
        """The most bytes that any usual spelling of it takes."""
        self.is_guessable = len(text) < _TELLING
        self._rendered = markup.escape(text)
        self._telling = _TELLING_WORDS if " " in text else _TELLING
        # Most of a receipt's texts were in the one before.
        self._in_copy = lru_cache(maxsize=20_000)(lambda copy: masks.in_text(copy, self.pieces))

    def is_in(self, text: str) -> bool:
        return self._pattern.search(text) is not None

    def whole(self, text: str) -> Iterator[Span]:
        for match in self._pattern.finditer(text):
            start = match.start()
            while start and text[start - 1] == "\\":  # Half an escape would spoil JSON.
                start -= 1
            yield start, match.end()

    def pieces(self, text: str, least: int = SHORTEST) -> Iterator[Span]:
        """The whole secret, and whatever of it stands at an edge. `least` holds at a cut."""
        yield from self.whole(text)
        secret, low, after = self._rendered, 0, self._telling
        for edge in _EDGE.finditer(text):
            before = least if edge["cut"] else self._telling
            piece = text[low : edge.start()].lstrip()
            start, piece = edge.start() - len(piece), piece.rstrip()
            end = start + len(piece)
            if len(piece) >= max(after, before) and piece in secret:
                yield start, end
            else:
                if opening := _overlap(piece, secret, before):
                    yield end - opening, end
                if ending := _overlap(secret, piece, after):
                    yield start, start + ending
            low, after = edge.end(), before

    def masked(self, text: str) -> str:
        return masks.in_text(text, self._in_original)

    def _in_original(self, text: str) -> Iterator[Span]:
        return self.pieces(text, self._telling)

    def scope(self, table: sa.Table) -> sa.ColumnElement[bool]:
        return sa.true()

    def rewrite(self, table: sa.Table, row: Row, values: Values) -> Values:
        if table is schema.notes and row.kind in state.STATES:
            return {"parts": self._state(row.kind, *state.unpacked(values["parts"]))}
        holdings = written(table)
        masked = {name: self._value(holdings[name], value) for name, value in values.items()}
        if table is schema.conversations and masked != values:  # Names must stay distinct.
            masked["name"] = f"{masked['name'][:180]} {row.id}"
        return masked

    def _value(self, holds: Holds, value: Any) -> Any:
        match holds, value:
            case Holds.PROMPT, Prompt():
                return self._prompt(value)
            case Holds.PARTS, tuple():
                return _across(value, self._in_copy)
            case Holds.CONTENT, tuple():
                return self._content(value)
            case Holds.JSON, _:
                return masks.in_json(value, self.whole)
            case _, str():
                return self.masked(value)
        return value

    def _state(self, kind: str, text: str, memo: str) -> tuple[str, str]:
        """It is no copy, and its keeper must still be able to read it."""
        masked, saved = self.masked(text), json.loads(memo)
        if kind == "reduced" and masked != text:
            if masks.structure(masked) is None:
                raise InvalidInput(
                    "that text spans several values of a state: purge each by itself"
                )
            masked = json.dumps(json.loads(masked, object_pairs_hook=_distinct), ensure_ascii=False)
        kept = masks.in_strings(saved, self.whole)
        return masked, memo if kept == saved else json.dumps(kept, ensure_ascii=False)

    def _content(self, parts: tuple[Json, ...]) -> tuple[Json, ...]:
        texts = tuple(part["text"] for part in parts if is_text(part))
        masked = iter(_across(texts, self.masked))
        whole = tuple(part | {"text": next(masked)} if is_text(part) else part for part in parts)
        return tuple(masks.in_json(whole, self.whole))

    def _prompt(self, prompt: Prompt) -> Prompt:
        segments = tuple(map(self._segment, prompt.segments))
        # Only an abridged prompt has cuts, and then the segments show the same pieces.
        find: Finder = self.whole if segments == prompt.segments else self.pieces
        return replace(prompt, segments=segments, relayed=masks.in_json(prompt.relayed, find))

    def _segment(self, segment: Segment) -> Segment:
        texts = tuple(part for part in segment.parts if isinstance(part, str))
        masked = iter(_across(texts, self._in_copy))
        parts = tuple(
            next(masked) if isinstance(part, str) else masks.in_json(part, self.whole)
            for part in segment.parts
        )
        return replace(segment, parts=parts, fields=masks.in_json(segment.fields, self.whole))


def _distinct(members: list[tuple[str, Any]]) -> Json:
    """Two names can come to have one mask, and neither may lose its value."""
    distinct: Json = {}
    for name, value in members:
        while name in distinct:
            name += "+"
        distinct[name] = value
    return distinct


def _across(parts: Sequence[str], mask: Callable[[str], str]) -> tuple[str, ...]:
    """Mask parts as the one text that they make, and part it again in the same places."""
    joined = "".join(parts)
    if (masked := mask(joined)) == joined:
        return tuple(parts)
    if len(masked) != len(joined):
        return (masked, *[""] * (len(parts) - 1))
    return tuple(masked[a:b] for a, b in pairwise(accumulate(map(len, parts), initial=0)))


def _overlap(first: str, second: str, least: int) -> int:
    """The length of the longest end of one text that begins the other, or 0 if it is too short."""
    start = first.find(second[:least], max(0, len(first) - len(second)))
    while start >= 0 and len(second) >= least:
        if second.startswith(first[start:]):
            return len(first) - start
        start = first.find(second[:least], start + 1)
    return 0


def _spelling(unit: str) -> str:
    """A pattern for one unit: as it is, escaped for JSON or a URL, or made harmless."""
    if unit[0] in " \t\r\n":  # Line ends differ between systems, and parts are joined without any.
        return _BLANK + ("*" if "\n" in unit else "+")
    if count := unit.count("\\"):
        return rf"(?:\\|%5[Cc]){{{count},{count * 16 + 15}}}{unit[count:]}"
    return _character(unit)


def _character(character: str) -> str:
    if character.isascii() and (character.isalnum() or character in "-_."):
        return re.escape(character)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    in_json = "".join(f"{_ESCAPE}u(?i:{unit})" for unit in units)
    in_url = "".join(f"%(?i:{byte:02x})" for byte in character.encode("utf-8", "surrogatepass"))
    forms = dict.fromkeys([re.escape(character), re.escape(markup.valid(character))])
    escaped = [_ESCAPE + _SHORT_ESCAPES[character]] if character in _SHORT_ESCAPES else []
    harmless = rf"(?:\u200b|{_ESCAPE}u200b)?" * (character in "<[")
    return f"(?:{'|'.join([in_json, in_url, *escaped, *forms])}){harmless}"
