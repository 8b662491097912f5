"""The message record. Whatever `Message.parse` accepts, `as_openai` gives back unchanged."""

import copy
import hashlib
import json
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, Self

from fanfold import harness, limits
from fanfold.errors import InvalidInput
from fanfold.parts import NATIVE_FIELDS, Part, content_parts, item_in, reply_parts, result_part
from fanfold.parts import Json as Json
from fanfold.parts import ToolCall as ToolCall
from fanfold.parts import is_text as is_text

Author = Literal["person", "model", "tool", "client"]
Time = datetime | str | float
Origin = Literal["import", "import end", "opening", "borrowed"]
"""Imported, and if so whether last in its transcript; what a client puts before its history; or
what fanfold quotes from other conversations.
"""

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
THINKING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")

# As seconds this is the year 5138, so anything larger must be milliseconds.
_MILLISECONDS_FROM = 1e11
_ESCAPES = re.compile(r'(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))+')


@dataclass(frozen=True)
class Message:
    """One thing said. The log sets `id` and the fields after it."""

    role: str
    content: str | tuple[Json, ...] | None
    name: str | None = None
    at: datetime | None = None
    fields: Json = field(default_factory=dict, hash=False)
    """The other OpenAI fields, known or not, as they arrived."""
    id: int = 0
    """Counts from 1 within a conversation, and is never reused."""
    importance: int = 0
    """From 0 (filler) to 4 (the conversation depends on it)."""
    trusted: bool = True
    """Whether its author may give standing instructions."""
    directs: bool = False
    """Whether it gave a standing instruction."""
    revises: int = 0
    """How plainly it changes something said before, from 0 to 4."""
    call: int | None = None
    """For a tool's result, the message that made the call."""
    last_reply: int = 0
    """The latest assistant message before this one."""
    bound_to: str | None = None
    """For signed thinking, the checksum of the only prompt that it may follow."""
    dated: bool = True
    """False if nothing tells when it was said, so that `at` is only when it was logged."""
    origin: Origin | None = None

    @classmethod
    def parse(cls, message: "Mapping[str, Any] | Message", at: Time | None = None) -> Self:
        """Check an OpenAI-shaped message, which may carry its time as `at`."""
        if isinstance(message, Message):
            checked = cls.parse(message.as_openai(), message.at if at is None else at)
            dated = message.dated or at is not None
            if message.trusted and dated and not message.origin:
                return checked
            return replace(checked, trusted=message.trusted, dated=dated, origin=message.origin)
        if not isinstance(message, Mapping):
            raise InvalidInput(
                f"a message must be an object with a role and content, not {_kind(message)}"
            )
        fields = dict(message)
        role, content = fields.pop("role", None), fields.pop("content", None)
        own_time = fields.pop("at", None)
        if role not in ROLES:
            given = reprlib.repr(role)
            raise InvalidInput(f"a message's role must be one of {', '.join(ROLES)}, not {given}")
        name = fields.pop("name") if fields.get("name") is not None else None
        if not isinstance(name, str | None):
            raise InvalidInput(f"a message's name must be text, not {_kind(name)}")
        if "content" not in message and not fields.keys() & {"tool_calls", "function_call"}:
            raise InvalidInput(f"the {role} message has no content")
        fields = _json_copy(fields) if fields else fields
        _check_calls(fields)
        when = own_time if at is None else at
        return cls(
            role, _content(content), name, None if when is None else parse_time(when), fields
        )

    @classmethod
    def of(cls, message: Json) -> Self:
        """One that fanfold wrote itself, so that it is neither checked nor copied."""
        fields = dict(message)
        role, content = fields.pop("role"), fields.pop("content", None)
        if isinstance(content, list):
            content = tuple(content)
        return cls(role, content, fields.pop("name", None), None, fields)

    def parts(self, wire_format: str | None = None) -> list[Part]:
        """In order. Given a wire format, this leaves out what only another one has."""
        content = content_parts(self.content)
        if self.role == "tool":
            return [result_part(content, self.fields, wire_format)]
        if self.role == "assistant":
            return reply_parts(content, self.tool_calls, self.fields, wire_format)
        return list(content)

    @cached_property
    def author(self) -> Author:
        if self.role == "assistant":
            return "model"
        if self.role in ("tool", "function"):
            return "tool"
        if self.role != "user" or any(map(item_in, self.attachments)):
            return "client"
        turn = harness.read(self.text)
        if turn.is_output:
            return "tool"
        return "person" if turn.words or self.attachments or not self.text.strip() else "client"

    @property
    def is_error(self) -> bool:
        """Whether the client flagged this result as a failure."""
        return self.fields.get("is_error") is True

    def labelled(self, **labels: Any) -> Self:
        """With other values for `at` or the fields that the log sets. Quicker than `replace`."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **labels)
        vars(twin).pop("memo", None)
        return twin

    @cached_property
    def memo(self) -> dict[object, Any]:
        """For what fanfold's upper layers work out from it, which then lasts as long as it does."""
        return {}

    def within_limit(self) -> Self:
        """For what is about to be logged. A prompt's turn, which joins several, may be larger."""
        size = len(self.content) if isinstance(self.content, str) else 0
        if self.fields or isinstance(self.content, tuple):
            size = len(json.dumps([self.content, self.fields], ensure_ascii=False))
        if (size := size + len(self.name or "")) > limits.MESSAGE:
            raise InvalidInput(
                f"a message may have {limits.MESSAGE:,} characters, and this has {size:,}: split it"
            )
        return self

    def as_openai(self) -> Json:
        content = self.content
        message: Json = {"role": self.role}
        if self.name is not None:
            message["name"] = self.name
        message["content"] = copy.deepcopy(list(content)) if isinstance(content, tuple) else content
        return message | copy.deepcopy(self.fields)

    @cached_property
    def text(self) -> str:
        """The content's text, without images or tool calls."""
        if isinstance(self.content, tuple):
            legible = (part for part in self.content if is_text(part) or item_in(part))
            return "\n".join(part["text"] for part in legible)
        return self.content or ""

    @cached_property
    def full_text(self) -> str:
        """The text with any tool calls written out. This is what is quoted."""
        if not self.fields:
            return self.text
        calls = [f"{call.name}({call.arguments})" for call in self.tool_calls]
        return "\n".join(filter(None, [self.text, *calls]))

    @property
    def plain_text(self) -> str:
        """`full_text`, with the calls' arguments as they read and not as JSON escapes them."""
        if not self.tool_calls or "\\" not in self.full_text:
            return self.full_text
        calls = (f"{c.name}({_ESCAPES.sub(_unescaped, c.arguments)})" for c in self.tool_calls)
        return "\n".join(filter(None, [self.text, *calls]))

    @cached_property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """An assistant's calls, each with an id of its own even if the model gave none."""
        calls: dict[str, ToolCall] = {}
        given = self.fields.get("tool_calls") if self.role == "assistant" else None
        for index, call in enumerate(given or ()):
            call_id = call.get("id")
            while not call_id or call_id in calls:
                call_id = f"{call_id or 'call'}_{index}"
            arguments = call["function"].get("arguments") or "{}"
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            name, is_held = call["function"]["name"], call.get("held") is True
            calls[call_id] = ToolCall(call_id, name, arguments, call.get("id") or None, {}, is_held)
        return tuple(calls.values())

    @property
    def tool_call_id(self) -> str | None:
        return self.fields.get("tool_call_id") or None

    @property
    def thinking(self) -> Json:
        """The reasoning fields, under the names that the server used."""
        return {key: self.fields[key] for key in THINKING_FIELDS if self.fields.get(key)}

    @property
    def attachments(self) -> tuple[Json, ...]:
        """The content parts that are not text, such as images."""
        parts = self.content if isinstance(self.content, tuple) else ()
        return tuple(part for part in parts if not is_text(part))

    @property
    def digest(self) -> bytes:
        """Of what was said and by whom, but not when."""
        fields = {name: value for name, value in self.fields.items() if name not in NATIVE_FIELDS}
        said = json.dumps([self.role, self.name, self.content, fields], sort_keys=True)
        return hashlib.blake2b(said.encode(), digest_size=8).digest()

    @property
    def speaker(self) -> str:
        return self.name or self.role


def parse_time(value: Time) -> datetime:
    """Read a datetime, ISO 8601 text or a Unix time. One with no zone is taken as UTC."""
    try:
        if isinstance(value, str):
            when = datetime.fromisoformat(value.strip())
        elif isinstance(value, datetime):
            when = value
        elif isinstance(value, bool):
            raise TypeError
        else:
            seconds = value / 1000 if value > _MILLISECONDS_FROM else value
            when = datetime.fromtimestamp(seconds, UTC)
        when = when if when.utcoffset() is not None else when.replace(tzinfo=UTC)
        when.astimezone(UTC)  # Overflows at the very ends of the calendar.
    except (ValueError, OverflowError, OSError, TypeError):
        raise InvalidInput(
            f"{reprlib.repr(value)} is not a time: use ISO 8601, such as 2023-05-08T13:56:00Z, "
            "or Unix seconds"
        ) from None
    return when


def _unescaped(escapes: re.Match[str]) -> str:
    return str(json.loads(f'"{escapes[0]}"'))


def _content(content: object) -> str | tuple[Json, ...] | None:
    if isinstance(content, str | None):
        return content
    if not isinstance(content, list | tuple):
        raise InvalidInput(f"content must be text or a list of parts, not {_kind(content)}")
    parts = tuple(_json_copy(content))
    for part in parts:
        if not isinstance(part, dict) or not isinstance(part.get("type"), str):
            raise InvalidInput("each content part must be an object with a type")
        if is_text(part) and not isinstance(part.get("text"), str):
            raise InvalidInput("a text part must hold its text as a string")
    return parts


def _check_calls(fields: Json) -> None:
    if not isinstance(fields.get("tool_call_id"), str | None):
        raise InvalidInput("tool_call_id must be text")
    calls = fields.get("tool_calls") or []
    if not isinstance(calls, list):
        raise InvalidInput(f"tool_calls must be a list, not {_kind(calls)}")
    for call in calls:
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise InvalidInput("each tool call must have a function with a name")
        if not isinstance(call.get("id"), str | None):
            raise InvalidInput("a tool call's id must be text")


def _json_copy(value: object) -> Any:
    try:
        copied = json.loads(json.dumps(value, ensure_ascii=False))
    except RecursionError:
        raise limits.too_deep("a message") from None
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"a message must hold only JSON values: {error}") from None
    limits.check_nesting(copied, "a message")
    return copied


def _kind(value: object) -> str:
    return type(value).__name__
