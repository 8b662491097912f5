"""Hiding text behind a mask of the same length, so that offsets into it still hold."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from fanfold import limits
from fanfold.message import Json
from fanfold.parts import outline_of
from fanfold.text.excerpts import Span, joined

REMOVED = "[removed]"
MASK = re.compile(r"\[(?:removed\.*|\*{2,6})\]")

Finder = Callable[[str], Iterable[Span]]

# The frame of a message, which nobody wrote, and without which it could not be read back.
_FRAME = frozenset(
    """arguments content data description detail function id image_url input media_type name
    parameters reasoning reasoning_content reasoning_details role signature source text thinking
    thinking_blocks tool_call_id tool_calls tool_use_id type url is_error format value""".split()  # noqa: SIM905
)
_LABELS = ("role", "type")
_ENCODED = re.compile(r"(?:data:[\w/.+-]+;base64,)?[A-Za-z0-9+/]{10000}")
_BY_CHANCE = 8


def mask(length: int) -> str:
    inside = length - 2
    return f"[{'*' * inside if length < len(REMOVED) else 'removed'.ljust(inside, '.')}]"


def covered(text: str, spans: Iterable[Span]) -> str:
    """The text with these stretches masked. They may overlap."""
    pieces, position = [], 0
    for start, end in joined(spans, apart=0):
        pieces += [text[position:start], mask(end - start)]
        position = end
    return "".join([*pieces, text[position:]])


def in_text(text: str, find: Finder) -> str:
    """Text that was a JSON object or list stays one, since arguments and state are read back."""
    if not (spans := list(find(text))):
        return text
    masked = covered(text, spans)
    if (value := structure(text)) is not None and structure(masked) is None:
        mended = json.dumps(in_json(value, find), ensure_ascii=False)
        return masked if any(find(mended)) else mended
    return masked


def in_json(value: Any, find: Finder) -> Any:
    """A copy with strings, numbers and unusual keys masked."""
    match value:
        case str() if _ENCODED.match(value):  # An image holds every short word somewhere.
            return covered(value, (s for s in find(value) if s[1] - s[0] > _BY_CHANCE))
        case str():
            return in_text(value, find)
        case list() | tuple():
            return type(value)(in_json(item, find) for item in value)
        case dict() if outline := outline_of(value):
            # The rest of an outline is ours, and the message could not be read back without it.
            entries = [
                entry
                | {key: in_json(entry[key], find) for key in entry.keys() & {"value", "extras"}}
                for entry in outline["parts"]
            ]
            others = {key: item for key, item in value.items() if key != "outline"}
            return in_json(others, find) | {"outline": outline | {"parts": entries}}
        case dict():
            return {
                key if key in _FRAME else in_text(key, find): (
                    item if key in _LABELS and _is_label(item) else in_json(item, find)
                )
                for key, item in value.items()
            }
        case int() | float() if not isinstance(value, bool) and any(find(repr(value))):
            return in_text(repr(value), find)
    return value


def in_strings(value: Any, find: Finder) -> Any:
    """For fanfold's own records, whose keys and numbers nobody wrote."""
    if isinstance(value, dict):
        return {key: in_strings(item, find) for key, item in value.items()}
    if isinstance(value, list):
        return [in_strings(item, find) for item in value]
    return in_text(value, find) if isinstance(value, str) else value


def frame_of(fields: Json) -> Json:
    """Of a message's fields, only what keeps calls and their results paired."""
    frame = {key: fields[key] for key in ("tool_call_id",) if key in fields}
    for call in fields.get("tool_calls") or ():
        function = {"name": call["function"]["name"], "arguments": "{}"}
        bare = {"id": call.get("id"), "type": "function", "function": function}
        frame.setdefault("tool_calls", []).append(bare)
    return frame


def _is_label(value: object) -> bool:
    known = ("system", "developer", "user", "assistant", "tool", "input_text", "output_text")
    return isinstance(value, str) and (value in _FRAME or value in known)


def structure(text: str) -> Any:
    """The JSON object or list that a text is, or else None."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return limits.loads(text)
    except ValueError:
        return None
