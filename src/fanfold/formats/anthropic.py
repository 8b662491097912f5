"""An OpenAI-shaped request as Anthropic's `system`, `messages` and `tools`, and its reply back.

A message's blocks depend only on it and on those before it, so a stable prefix stays stable.
Thinking blocks are passed on untouched, since they are signed.
"""

import json
import re

from fanfold import limits
from fanfold.formats.request import Request, cache_points, well_formed
from fanfold.message import Json, Message, is_text

_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^,]*)?;base64,(.*)", re.DOTALL)
THINKING_BLOCKS = ("thinking", "redacted_thinking")


def translate(request: Request) -> Json:
    system: list[Json] = []
    turns: list[Json] = []
    ids, points = _CallIds(), cache_points(request)
    markable: Json | None = None
    for index, message in enumerate(map(Message.parse, request.messages)):
        blocks = _blocks(message, ids)
        role = "assistant" if message.role == "assistant" else "user"
        if message.role in ("system", "developer") and not turns:
            system += blocks
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
        if blocks and blocks[-1]["type"] not in THINKING_BLOCKS:
            markable = blocks[-1]
        if index in points and markable is not None:
            markable["cache_control"] = {"type": "ephemeral"}
    tools = [_tool(tool.get("function", tool)) for tool in request.tools]
    return {"system": system or None, "messages": turns, "tools": tools or None}


class _CallIds:
    """Anthropic wants ids from a small alphabet, and never the same one twice in a prompt."""

    def __init__(self) -> None:
        self._latest: dict[str, str] = {}
        self._used: set[str] = set()

    def for_call(self, given: str) -> str:
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", given)
        while name in self._used:
            name = f"{name}_{len(self._used)}"
        self._used.add(name)
        self._latest[given] = name
        return name

    def for_result(self, given: str) -> str:
        return self._latest.get(given, given)


def _blocks(message: Message, ids: _CallIds) -> list[Json]:
    given = message.content or ()
    parts = [{"type": "text", "text": given}] if isinstance(given, str) else given
    content = [_block(part) for part in parts if not is_text(part) or part["text"].strip()]
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": ids.for_result(message.tool_call_id or "")}
        return [result | {"content": content} if content else result]
    calls = [
        {
            "type": "tool_use",
            "id": ids.for_call(call.id),
            "name": call.name,
            "input": _arguments(call.arguments),
        }
        for call in message.tool_calls
    ]
    return [*(message.fields.get("thinking_blocks") or ()), *content, *calls]


def _block(part: Json) -> Json:
    if is_text(part):
        return {"type": "text", "text": part["text"]}
    if part["type"] != "image_url":
        return part
    image = part["image_url"]
    url = image["url"] if isinstance(image, dict) else image
    if data := _DATA_URL.fullmatch(url):
        source = {"type": "base64", "media_type": data[1], "data": data[2]}
    else:
        source = {"type": "url", "url": url}
    return {"type": "image", "source": source}


def _arguments(text: str) -> Json:
    """Anthropic takes only an object."""
    try:
        value = limits.loads(text)
    except ValueError:
        value = text
    return value if isinstance(value, dict) else {"arguments": value}


def _tool(function: Json) -> Json:
    schema = {"type": "object"} | (function.get("parameters") or {})
    described = {"description": function["description"]} if function.get("description") else {}
    return {"name": function["name"], **described, "input_schema": schema}


def reply_of(blocks: list[Json]) -> Json:
    """An assistant's blocks as an OpenAI-shaped message."""
    text = well_formed("".join(block["text"] for block in blocks if block["type"] == "text"))
    thinking = [block for block in blocks if block["type"] in THINKING_BLOCKS]
    calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
    message: Json = {"role": "assistant", "content": text or (None if calls else "")}
    extras = {"tool_calls": calls, "thinking_blocks": thinking}
    return message | {name: value for name, value in extras.items() if value}


def _call(block: Json) -> Json:
    arguments = block.get("partial_json") or json.dumps(block.get("input", {}), ensure_ascii=False)
    function = {"name": block["name"], "arguments": arguments}
    return {"id": block["id"], "type": "function", "function": function}
