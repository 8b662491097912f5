"""Keeping what only a prompt holds away from the client, which would write it into files.

An answer in which the model copied nothing of ours goes on byte for byte.
"""

import json
import re
from collections import defaultdict
from typing import Any

from fanfold.models.failures import Failure
from fanfold.text.markup import Unescaper

_DATA = re.compile(rb"(?m)^(data: ?)(\{.*\})(?=\r?$)")
_SIGNED = ("thinking", "signature", "data", "reasoning_details", "logprobs")
_JSON = ("arguments", "partial_json")
_GAP = "<ff:note>"


class CopiedMarker(Failure):
    """Running such a call would put the marker in place of the text that it stands for."""


class ReplyFilter:
    """For one answer. `unescapes` and `has_gaps` say what fanfold put in its prompt."""

    def __init__(self, *, unescapes: bool, has_gaps: bool) -> None:
        self._unescapes, self._has_gaps = unescapes, has_gaps
        self._unescapers: dict[str, Unescaper] = {}
        self._call_endings: dict[str, str] = defaultdict(str)

    def events(self, whole: bytes) -> bytes:
        return _DATA.sub(lambda event: event[1] + self.body(event[2]), whole)

    def body(self, written: bytes) -> bytes:
        if not (self._unescapes or self._has_gaps):
            return written
        try:
            value = json.loads(written)
            mended = self._walk(value, "", "")
        except (ValueError, RecursionError):
            return written
        return written if mended == value else json.dumps(mended).encode()

    def _walk(self, value: Any, place: str, key: str) -> Any:
        if isinstance(value, list):
            return [self._walk(item, place, key) for item in value]
        if isinstance(value, dict):
            place += f"{value.get('index', '')}/"
            return {
                name: item if name in _SIGNED else self._walk(item, place + name, name)
                for name, item in value.items()
            }
        if not isinstance(value, str):
            return value
        if self._has_gaps and (key in _JSON or "input" in place.split("/")):
            self._check(place, value)
        if not self._unescapes:
            return value
        return self._unescapers.setdefault(place, Unescaper(is_json=key in _JSON)).feed(value)

    def _check(self, place: str, piece: str) -> None:
        written = self._call_endings[place] + piece
        if _GAP in written:
            raise CopiedMarker(
                "the model's tool call copies a marker for text that it was not shown, so it was "
                "not passed on. Try again, or raise fanfold's --budget"
            )
        self._call_endings[place] = written[-len(_GAP) :]
