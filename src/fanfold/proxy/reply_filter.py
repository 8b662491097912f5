"""Keeping what only a prompt holds away from the client, which would write it into files.

An answer in which the model copied nothing of ours goes on byte for byte.
"""

import json
from typing import Any

from fanfold.formats import ServerEvent, event_of
from fanfold.text.markers import MarkerGuard
from fanfold.text.markup import Unescaper, is_escaped
from fanfold.window import Prompt, Segment, Window

_SIGNED = ("thinking", "signature", "data", "reasoning_details", "encrypted_content", "logprobs")
_JSON = ("arguments", "partial_json")
# What the `delta` of a Responses event is a piece of.
_DELTAS = {
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
}
_PROSE = ("content", "text", "delta")
_THOUGHTS = ("reasoning", "summary_text")


class ReplyFilter:
    """For one answer to this prompt. It raises CopiedMarker rather than pass a marker on."""

    def __init__(self, prompt: Prompt, window: Window, *, unchanged: bool) -> None:
        ours = "" if unchanged else "".join(f"{s.text}{_arguments(s)}" for s in prompt.segments)
        self._unescapes = ("\u200b" in ours or "\\u200" in ours) and is_escaped(ours)
        self._has_gaps = "<ff:note>" in ours
        self._unescapers: dict[str, Unescaper] = {}
        theirs = (m.text for m in window.messages.values() if m.role != "assistant")
        self._guard = MarkerGuard(theirs if self._has_gaps else ())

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
            kind = str(value.get("type"))
            keys = {"delta": _DELTAS.get(kind, "delta")}
            if any(sign in kind for sign in _THOUGHTS):
                keys = dict.fromkeys(_PROSE, "reasoning")
            return {
                name: item
                if name in _SIGNED
                else self._walk(item, place + name, keys.get(name) or name)
                for name, item in value.items()
            }
        if not isinstance(value, str):
            return value
        is_call = key in (*_JSON, "input") or "input" in place.split("/")
        if self._has_gaps and (is_call or key in _PROSE):
            self._guard.check(value, place, is_prose=not is_call)
        if not self._unescapes:
            return value
        return self._unescapers.setdefault(place, Unescaper(is_json=key in _JSON)).feed(value)


def _arguments(segment: Segment) -> str:
    return "".join(call["function"]["arguments"] for call in segment.fields.get("tool_calls", ()))
