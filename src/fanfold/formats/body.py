"""A request's body as bytes. Its history is split into items, and each is parsed only if needed."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.formats.request import well_formed
from fanfold.message import Json

REPLY_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
COMMAND_SIGN = b'"ff '
"""A request without these bytes has none of the chat's commands."""

_UNKEPT_ITEMS = 8  # Clients move their cache markers among the last few.
_MOST_KEPT, _LARGEST_KEPT = 4, 32_000_000
_COMMA = re.compile(rb"\s*,\s*")
_Field = list[Raw] | dict[str, Raw] | str | int | float | bool | None
_fields_of = msgspec.json.Decoder(dict[str, _Field]).decode


class Body(NamedTuple):
    fields: Json
    """All but the history."""
    items: list[Raw]
    is_strict: bool = True
    """False if the items had to be parsed and written anew."""
    may_hold_command: bool = False


class _Start(NamedTuple):
    """A body up to one of its history's items."""

    field: str
    raw: memoryview
    first: int
    """Where the history's first item begins."""
    items: list[Raw]
    may_hold_command: bool


class RecentBodies:
    """Comparing bytes is ten times quicker than finding where items end, so that is done once."""

    def __init__(self) -> None:
        self._starts: list[_Start] = []

    def split(self, raw: bytes, field: str) -> Body:
        starts = self._starts
        known = next((s for s in starts if s.field == field and raw.startswith(s.raw)), None)
        if known is None:
            body = split(raw, field)
            earlier, first = [], raw.find(body.items[0])
            position = first
        else:
            earlier, first, position = known.items, known.first, len(known.raw)
            body = split(raw[:first] + raw[position:], field)
            body = body._replace(may_hold_command=known.may_hold_command or body.may_hold_command)
        new = body.items
        is_worth_keeping = len(new) > _UNKEPT_ITEMS and len(raw) <= _LARGEST_KEPT
        if not (body.is_strict and is_worth_keeping and (known or _opens(raw[:first], field))):
            return body._replace(items=earlier + new)
        for item in new[:-_UNKEPT_ITEMS]:
            if not (
                comma := raw.startswith(item, position) and _COMMA.match(raw, position + len(item))
            ):
                return body._replace(items=earlier + new)
            position = comma.end()
        # Copied, or each would keep in memory the whole request that it came in.
        kept = earlier + [item.copy() for item in new[:-_UNKEPT_ITEMS]]
        start = _Start(field, memoryview(raw)[:position], first, kept, body.may_hold_command)
        self._starts = [start, *(other for other in starts if other is not known)][:_MOST_KEPT]
        return body._replace(items=kept + new[-_UNKEPT_ITEMS:])


def _opens(start: bytes, field: str) -> bool:
    """Whether these bytes end where the history begins. Another field may hold the same item."""
    try:
        return [*_fields_of(start + b"]}")][-1] == field
    except (ValueError, msgspec.MsgspecError):
        return False


def split(raw: bytes, field: str) -> Body:
    """`field` holds the history."""
    try:
        try:
            body = _split_strictly(raw, field)
        except (ValueError, msgspec.MsgspecError):
            body = _split_leniently(raw, field)
    except RecursionError:
        raise limits.too_deep("the request's body") from None
    _check(body, field)
    return body._replace(may_hold_command=COMMAND_SIGN in raw)


def _split_strictly(raw: bytes, field: str) -> Body:
    fields: Json = _fields_of(raw)
    if not isinstance(items := fields.pop(field, []), list):
        raise ValueError(f"{field} is no list")
    for name, value in fields.items():
        if isinstance(value, list | dict):
            fields[name] = (_tools if name == "tools" else _parsed)(msgspec.json.encode(value))
    return Body(fields, items)


def _split_leniently(raw: bytes, field: str) -> Body:
    """JavaScript clients cut strings in the middle of an emoji, which msgspec refuses."""
    try:
        fields = json.loads(raw)
    except ValueError as error:
        raise InvalidInput(f"the request's body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidInput("the request's body must be a JSON object")
    items = fields.pop(field, None) or []
    if isinstance(items, str) and field == "input":
        items = [{"role": "user", "content": items}]
    if not isinstance(items, list):
        raise InvalidInput(f"{field} must be a list of objects")
    limits.check_nesting(fields, "the request's body")
    return Body(fields, [Raw(json.dumps(item)) for item in items], is_strict=False)


def _parsed(value: bytes) -> Any:
    parsed = json.loads(value)
    limits.check_nesting([parsed], "the request's body")
    return parsed


_tools = lru_cache(maxsize=16)(_parsed)
"""A coding client sends the same 40 kB of schemas with every request."""


def _check(body: Body, field: str) -> None:
    fields = body.fields
    if not body.items:
        raise InvalidInput(f"{field} must be a list of at least one message")
    for name in ("tools", "functions"):
        listed = fields.get(name) or []
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            raise InvalidInput(f"{name} must be a list of objects")
    if not all(isinstance(tool.get("function", {}), dict) for tool in fields.get("tools") or ()):
        raise InvalidInput("a tool's function must be an object")
    for name in REPLY_CAPS:
        if fields.get(name) is not None and type(fields[name]) is not int:
            raise InvalidInput(f"{name} must be a whole number")


def parse(item: Raw) -> Any:
    return json.loads(bytes(item))


def encode(body: Json) -> bytes:
    """Any of its values may still be `Raw`."""
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # Half of a surrogate pair.
        return well_formed(json.dumps(body, ensure_ascii=False, default=parse)).encode()
