"""Keeping what only a prompt holds away from the client, which would write it into files.

An answer in which the model copied nothing of ours goes on byte for byte.
"""

import json
from collections import defaultdict
from typing import Any

from fanfold.formats import ServerEvent, event_of
from fanfold.models.failures import Failure
from fanfold.text.markup import Unescaper, is_escaped
from fanfold.window import Prompt, Segment

_SIGNED = ("thinking", "signature", "data", "reasoning_details", "encrypted_content", "logprobs")
_JSON = ("arguments", "partial_json")
# What the `delta` of a Responses event is a piece of.
_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}
_GAP = "<ff:note>"


class CopiedMarker(Failure):
    """Running such a call would put the marker in place of the text that it stands for."""


class ReplyFilter:
    """For one answer to this prompt. `request` is what the client itself sent."""

    def __init__(self, prompt: Prompt, request: bytes, *, unchanged: bool) -> None:
        ours = "" if unchanged else "".join(f"{s.text}{_arguments(s)}" for s in prompt.segments)
        self._unescapes = ("\u200b" in ours or "\\u200" in ours) and is_escaped(ours)
        self._has_gaps = _GAP in ours and b"ff:note>" not in request
        self._unescapers: dict[str, Unescaper] = {}
        self._call_endings: dict[str, str] = defaultdict(str)

    def event(self, event: ServerEvent) -> ServerEvent:
        data = self.body(event.data)
        return event if data is event.data else event_of(json.loads(data))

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
            place += f"{value.get('index', value.get('output_index', ''))}/"
            keys = {"delta": _DELTAS.get(str(value.get("type")), "delta")}
            return {
                name: item
                if name in _SIGNED
                else self._walk(item, place + name, keys.get(name) or name)
                for name, item in value.items()
            }
        if not isinstance(value, str):
            return value
        if self._has_gaps and (key in (*_JSON, "input") or "input" in place.split("/")):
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


def _arguments(segment: Segment) -> str:
    return "".join(call["function"]["arguments"] for call in segment.fields.get("tool_calls", ()))
