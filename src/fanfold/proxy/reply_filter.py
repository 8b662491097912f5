"""Keeping what only a prompt holds away from the client, which would write it into files."""

from functools import cached_property
from typing import Any

from fanfold.formats import Event, Slot
from fanfold.text.markers import MarkerGuard, guard_for
from fanfold.text.markup import Unescaper, is_escaped
from fanfold.window import Prompt, Segment, Window


class ReplyFilter:
    """For one answer to this prompt. It raises CopiedMarker rather than pass a marker on."""

    def __init__(self, prompt: Prompt, window: Window, *, unchanged: bool) -> None:
        self._segments = () if unchanged else prompt.segments
        self._window = window
        self._unescapers: dict[str, Unescaper] = {}

    @cached_property
    def _ours(self) -> str:
        """Worked out when the answer begins, so as not to hold up the request."""
        return "".join(f"{segment.text}{_arguments(segment)}" for segment in self._segments)

    @cached_property
    def _unescapes(self) -> bool:
        return ("\u200b" in self._ours or "\\u200" in self._ours) and is_escaped(self._ours)

    @cached_property
    def _guard(self) -> MarkerGuard | None:
        if "<ff:note>" not in self._ours:
            return None
        return guard_for(self._window.messages.values())

    @property
    def is_needed(self) -> bool:
        return self._unescapes or self._guard is not None

    def edit(self, event: Event) -> bool:
        for slot in event.slots:
            slot.holder[slot.key] = self._mended(slot.holder[slot.key], slot, slot.place)
        return True

    def _mended(self, value: Any, slot: Slot, place: str) -> Any:
        if isinstance(value, list):
            return [self._mended(item, slot, f"{place}/{n}") for n, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: self._mended(item, slot, f"{place}/{key}") for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if self._guard and slot.kind != "thinking":
            self._guard.check(value, place, is_prose=slot.kind == "text")
        if not self._unescapes:
            return value
        return self._unescapers.setdefault(place, Unescaper(is_json=slot.kind == "json")).feed(
            value
        )


def _arguments(segment: Segment) -> str:
    return "".join(call["function"]["arguments"] for call in segment.fields.get("tool_calls", ()))
