"""A transcript's content blocks as messages that any model can be sent.

The codecs decode them. Thinking loses its signature, which held only for the original prompt, and a
block with no counterpart in other formats is kept as its JSON, so that nothing is lost.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.formats import as_blocks, decode_block, portable
from fanfold.message import Json, Message, parse_time
from fanfold.parts import Content, Part, Reasoning, Text, ToolCall, stored_content, tool_call


@dataclass
class ReplyBlocks:
    """An assistant's message, gathered from its blocks."""

    at: datetime | None
    parts: list[Json] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)

    def add(self, content: object) -> None:
        for block in as_blocks(content):
            self.add_part(_decoded(block))

    def add_part(self, part: Part) -> None:
        if isinstance(part, Reasoning):
            self.thoughts.append(part.text)
        elif isinstance(part, ToolCall):
            self.calls.append(tool_call(part.id, part.name, part.arguments))
        else:
            self.parts.append(_portable(part))

    def messages(self) -> list[Message]:
        """The reply, or nothing if it was stopped before it began."""
        content = _simplest(self.parts)
        fields: Json = {}
        if thinking := "\n\n".join(filter(None, self.thoughts)):
            fields["reasoning_content"] = thinking
        if self.calls:
            fields["tool_calls"] = self.calls
            content = content or None
        return [Message("assistant", content, None, self.at, fields)] if content or fields else []


def said(role: str, content: object, at: datetime | None) -> Message:
    return Message(
        role, _simplest(_portable(_decoded(block)) for block in as_blocks(content)), at=at
    )


def injected(harness: str, content: object, at: datetime | None) -> Message:
    """Text that a program put in the user's turn."""
    return replace(said("user", content, at), name=harness, trusted=False)


def tool_result(
    call_id: str, content: object, at: datetime | None, *, is_error: object = False
) -> Message:
    fields: Json = {"tool_call_id": call_id} | ({"is_error": True} if is_error is True else {})
    return replace(said("tool", content or "", at), fields=fields)


def time_of(value: Any) -> datetime | None:
    return None if value is None else parse_time(value)


def _decoded(block: object) -> Part:
    match block:  # Pi spells two of Anthropic's blocks in its own way.
        case {"type": "toolCall", **call}:
            block = call | {"type": "tool_use", "input": call.get("arguments", {})}
        case {"type": "image", "mimeType": media, "data": data}:
            block = {"type": "image", "source": {"media_type": media, "data": data}}
        case {"type": "tool_reference" | "tool_result"}:
            return Text(json.dumps(block, ensure_ascii=False))
    return decode_block(block)


def _portable(part: Part) -> Json:
    if not isinstance(part, Content):
        raise InvalidInput("only a reply may hold thinking or a call")
    return stored_content([portable(part)])[0]


def _simplest(parts: Iterable[Json]) -> str | tuple[Json, ...] | None:
    """Plain text where that is enough, since every server takes it."""
    content = tuple(parts)
    if all(part["type"] == "text" for part in content):
        return "\n\n".join(part["text"] for part in content if part["text"])
    return content
