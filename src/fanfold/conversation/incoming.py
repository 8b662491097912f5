"""Messages as programs hold them: SDK objects, and any of the three wire formats.

A format is known by what only it has, so an OpenAI-shaped message is never changed.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, Protocol

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.formats import ANTHROPIC, RESPONSES
from fanfold.message import Json, Message

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image")


class SdkObject(Protocol):
    def model_dump(self) -> dict[str, Any]: ...


Said = Mapping[str, Any] | Message | SdkObject | str
"""A message or a whole response in any wire format, a logged message, or a user's text."""


def plain(value: Any) -> Any:
    """With every SDK object in it as the JSON that it stands for."""

    def dumped(inner: Any) -> Any:
        if not hasattr(inner, "model_dump"):
            raise TypeError(f"it holds a {type(inner).__name__}")
        return inner.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)

    try:
        return json.loads(json.dumps(value, default=dumped))
    except RecursionError:
        raise limits.too_deep("a message") from None
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"a message must hold only JSON values: {error}") from None


def as_openai(said: Iterable[Said]) -> Iterator[Mapping[str, Any] | Message]:
    """One message may give several, and the items of one Responses reply give one."""
    for are_items, run in groupby(map(_unwrapped, said), _is_item):
        if are_items:
            yield from _converted(_from_items, list(run))
            continue
        for message in run:
            is_object = isinstance(message, Mapping)
            yield from _converted(_from_message, message) if is_object else [message]


def _converted(convert: Callable[[Any], Iterable[Json]], given: object) -> list[Json]:
    try:
        return list(convert(given))
    except (AttributeError, LookupError, TypeError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InvalidInput(f"a message is malformed: {fault}") from None


def _unwrapped(said: Any) -> Any:
    if isinstance(said, str):
        return {"role": "user", "content": said}
    if hasattr(said, "model_dump"):
        said = plain(said)
        if said.get("role") == "assistant":
            said.setdefault("content", None)
    elif isinstance(said, Mapping):
        lists = {key: value for key, value in said.items() if isinstance(value, list)}
        said = {**said, **plain(lists)} if lists else said
    match said:
        case {"choices": [{"message": dict(message)}, *_]} if "role" not in said:
            return {"content": None} | message
        case {"type": "message", "role": role, "content": content, "model": _}:
            return {"role": role, "content": content}  # A whole response of Anthropic's.
    return said


def _is_item(message: object) -> bool:
    match message:
        case {"type": "message", "role": _, **others}:
            return not others.keys() - {"content", "id", "status", "phase"}
        case {"role": _}:
            return False
        case {"type": str(kind)}:
            return kind.endswith(("reasoning", "_call", "_output")) or kind.startswith("mcp_")
    return False


def _from_items(items: list[Json]) -> Iterator[Json]:
    # A request's opening and its last reply have meanings that a history's do not, so pad it.
    padding = [{"role": "user", "content": ""}, {"role": "user", "content": ""}]
    body = {"input": [padding[0], *items, padding[1]]}
    for _, turn in list(RESPONSES.turns(body))[1:-1]:
        yield from RESPONSES.decode(turn)


def _from_message(message: Json) -> list[Json]:
    content = message.get("content")
    parts = [part for part in content if isinstance(part, dict)] if type(content) is list else []
    kinds = {str(part.get("type")) for part in parts}
    if RESPONSES.is_answer(message):
        return list(RESPONSES.decode({"output": message["output"]}))
    if kinds.isdisjoint((*_ANTHROPIC_BLOCKS, "input_image", "input_file")):
        return [message]
    codec = RESPONSES if kinds.isdisjoint(_ANTHROPIC_BLOCKS) else ANTHROPIC
    others = {key: value for key, value in message.items() if key not in ("role", "content")}
    return [others | logged for logged in codec.decode(message)]
