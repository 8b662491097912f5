"""The records of a JSON or JSON Lines file. Damage is reported, and costs only what it touches.

A record is a line's value, an element of a document's outer array, or else the document itself.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.message import Json
from fanfold.transcripts.source import (
    UNDECODED,
    Problem,
    Report,
    TranscriptFile,
    too_much_at_once,
)

T = TypeVar("T")
Recogniser = Callable[[object], bool]

_DECODER = json.JSONDecoder()
_SEPARATORS = re.compile(r"[\s,]*")
# An object that follows a colon is some field's value, and so never a record.
_OBJECT = re.compile(r':\s*\{|(?P<record>\{)(?=\s*")')
# Each costs a count of all the lines before it, so a text of nothing else would take for ever.
_MOST_FAULTS = 5000
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text", int: "a number"}


class JsonEntry(NamedTuple):
    line: int
    value: Any


def records(source: TranscriptFile, recognises: Recogniser, report: Report) -> Iterator[JsonEntry]:
    """The intact records. After damage, reading resumes at an object that `recognises` accepts."""
    for item in scan(source, recognises):
        if isinstance(item, Problem):
            report(item)
        else:
            yield item


def scan(source: TranscriptFile, recognises: Recogniser) -> Iterator[JsonEntry | Problem]:
    """The records and the damage, in the file's order."""
    if _is_document(source.sample()):
        if source.size > limits.DOCUMENT:
            raise too_much_at_once(f"{source.name} is one JSON document and")
        document = _Text(source.text(), 1, source.undecodable)
        for item in document.walk(recognises):
            source.line = item.line
            source.progress = document.position / len(document.text)
            yield item
        return
    for number, line in source.lines():
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            pass
        else:
            if line.isascii() or not UNDECODED.search(line):
                yield JsonEntry(number, value)
                continue
        yield from _Text(line, number, source.undecodable).walk(recognises)


def require(record: object, key: str, kind: type[T]) -> T:
    """A field that the format promises."""
    value = record.get(key) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise InvalidInput(f'expected an object whose "{key}" is {_KINDS[kind]}')
    return value


def optional(record: Json, key: str, kind: type[T]) -> T:
    """A field that counts as empty when it is missing or null."""
    return kind() if record.get(key) is None else require(record, key, kind)


def _is_document(sample: list[str]) -> bool:
    """Whether values run on from line to line, judged by many lines since any may be damaged."""
    whole = sum(line[0] in "[{" and line[-1] in "]}" for line in sample)
    unfinished = sum(line[-1] in "[{," for line in sample)
    return len(sample) == 1 or unfinished >= max(whole, 1)


class _Text:
    """A walk through JSON text that may be damaged anywhere."""

    def __init__(self, text: str, first_line: int, undecodable: str) -> None:
        self.text = text
        self.position = 0
        self._undecodable = undecodable
        self._line = first_line
        self._counted_to = 0
        self._faults = 0
        self._reported: set[int] = set()

    def walk(self, recognises: Recogniser) -> Iterator[JsonEntry | Problem]:
        in_array = damaged = False
        while mark := self._next_mark():
            if mark in "]}" and damaged:
                # What this closes was opened inside the damage, so the depth is unknown.
                yield from self._resume(recognises)
            elif mark == ("]" if in_array else "[") and not damaged:
                in_array = not in_array
                self.position += 1
            elif isinstance(item := self._decode(), JsonEntry):
                yield item
            else:
                damaged = True
                yield from self._once(item)
                yield from self._resume(recognises)
        if in_array and not damaged:
            yield Problem(self._line_at(len(self.text.rstrip())), "cut off before the closing ]")

    def _next_mark(self) -> str:
        separators = _SEPARATORS.match(self.text, self.position)
        assert separators
        self.position = separators.end()
        return self.text[self.position : self.position + 1]

    def _resume(self, recognises: Recogniser) -> Iterator[JsonEntry | Problem]:
        """Pass over the pieces of a broken record, up to and including the next whole one."""
        while found := _OBJECT.search(self.text, self.position):
            if self._faults > _MOST_FAULTS:
                yield Problem(self._line_at(self.position), "too damaged to read any further")
                break
            if not found["record"]:
                self.position = found.end()
                continue
            self.position = found.start()
            item = self._decode()
            if isinstance(item, Problem):
                yield from self._once(item)
            elif recognises(item.value):
                yield item
                return
        self.position = len(self.text)

    def _decode(self) -> JsonEntry | Problem:
        """Read the value here and move past it, or failing that move one character on."""
        start = self.position
        self.position += 1
        try:
            value, end = _DECODER.raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            self._faults += 1
            return self._diagnose(error)
        except RecursionError:
            self._faults += 1
            return Problem(self._line_at(start), "nested too deeply")
        except ValueError:
            return Problem(self._line_at(start), "holds a number with too many digits")
        if byte := UNDECODED.search(self.text, start, end):
            # All else about it is sound, so the file is probably in another encoding.
            return Problem(self._line_at(byte.start()), self._undecodable, is_damage=False)
        self.position = end
        return JsonEntry(self._line_at(start), value)

    def _diagnose(self, error: json.JSONDecodeError) -> Problem:
        position = error.pos
        found = self.text[position : position + 1]
        if found == "\0":
            cause = "holds zero bytes"
        elif UNDECODED.match(found):
            cause = self._undecodable
        elif found in ("", "\n", "{") or error.msg.startswith("Unterminated"):
            cause = "cut off"
            # The parser notices only at whatever comes next, which may be lines later.
            while found != '"' and self.text[position - 1].isspace():
                position -= 1
        else:
            cause = f"not valid JSON at column {error.colno}"
        return Problem(self._line_at(position), cause)

    def _once(self, problem: Problem) -> Iterator[Problem]:
        """One fault breaks each value that encloses it, but is worth one report."""
        if problem.line not in self._reported:
            self._reported.add(problem.line)
            yield problem

    def _line_at(self, position: int) -> int:
        self._line += self.text.count("\n", self._counted_to, position)
        self._line -= self.text.count("\n", position, self._counted_to)
        self._counted_to = position
        return self._line
