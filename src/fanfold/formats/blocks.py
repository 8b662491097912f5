"""Content blocks, as Anthropic and Pi write them, recast as OpenAI messages.

A block with no OpenAI counterpart is kept as its JSON, so that nothing is lost.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.message import Json, Message, parse_time


@dataclass
class ReplyBlocks:
    """An assistant's message, gathered from its blocks."""

    at: datetime | None
    parts: list[Json] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)

    def add(self, content: object) -> None:
        for block in as_blocks(content):
            match block:
                case {"type": "thinking", "thinking": str(thought)}:
                    self.thoughts.append(thought)
                case {"type": "redacted_thinking"}:
                    pass
                case {"type": "tool_use" | "toolCall", "id": str(call_id), "name": str(name)}:
                    arguments = block.get("input", block.get("arguments", {}))
                    self.calls.append(tool_call(call_id, name, arguments))
                case _:
                    self.parts.append(part_of(block))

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
    return Message(role, _simplest(map(part_of, as_blocks(content))), at=at)


def injected(harness: str, content: object, at: datetime | None) -> Message:
    """Text that a program put in the user's turn."""
    return replace(said("user", content, at), name=harness, trusted=False)


def tool_result(call_id: str, content: object, at: datetime | None) -> Message:
    return replace(said("tool", content or "", at), fields={"tool_call_id": call_id})


def tool_call(call_id: str, name: str, arguments: object) -> Json:
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def time_of(value: Any) -> datetime | None:
    return None if value is None else parse_time(value)


def as_blocks(content: object) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise InvalidInput("content must be text or a list of blocks")
    return content


def part_of(block: object) -> Json:
    match block:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": "image", "mimeType": str(media), "data": str(data)} | {
            "type": "image",
            "source": {"media_type": str(media), "data": str(data)},
        }:
            return {"type": "image_url", "image_url": {"url": f"data:{media};base64,{data}"}}
        case {"type": "image", "source": {"url": str(url)}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "text" | "image" | "thinking" | "tool_use" | "toolCall" as kind}:
            raise InvalidInput(f"a block of type {kind} is incomplete or out of place")
        case {"type": str(), "text": str(text)}:
            return {"type": "text", "text": text}
        case {"type": str(kind), "source": {"type": "base64", "media_type": media, "data": data}}:
            file = {"filename": kind, "file_data": f"data:{media};base64,{data}"}
            return {"type": "file", "file": file}
        case {"type": str()}:
            return {"type": "text", "text": json.dumps(block, ensure_ascii=False)}
    raise InvalidInput("each content block must be an object with a type")


def _simplest(parts: Iterable[Json]) -> str | tuple[Json, ...] | None:
    """Plain text where that is enough, since every server takes it."""
    content = tuple(parts)
    if all(part["type"] == "text" for part in content):
        return "\n\n".join(part["text"] for part in content if part["text"])
    return content
