"""The two wire formats. A request leaves in the format that it came in.

Only `messages` is ever rebuilt. The system prompt, the tools and every other field stay the
client's own.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import takewhile

from fanfold.formats.anthropic import reply_of, translate
from fanfold.formats.blocks import as_blocks, part_of, tool_call
from fanfold.formats.request import Request, mark_cache
from fanfold.message import Json, is_text

SYSTEM_ROLES = ("system", "developer")
REMINDER = "<system-reminder>"

_MOST_BREAKPOINTS = 4
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Wire(ABC):
    path: str
    name: str
    keep_alive: bytes
    result_images: bool

    @abstractmethod
    def system(self, body: Json) -> list[Json]:
        """The system prompt, as messages."""

    @abstractmethod
    def logged(self, message: Json) -> Iterator[Json]:
        """One of a body's messages, OpenAI-shaped."""

    @abstractmethod
    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        """A body's `messages`, with these turns for its own and a cache breakpoint if asked."""

    @abstractmethod
    def everything(self, body: Json) -> list[Json]:
        """All of a body's messages for a receipt, system prompt first."""

    @abstractmethod
    def model(self, name: str) -> Json:
        """The least that an entry in the list of models may hold."""

    @abstractmethod
    def error(self, status: int, code: str, message: str) -> Json: ...

    @abstractmethod
    def error_event(self, error: Json) -> bytes: ...


class OpenAI(Wire):
    path = "chat/completions"
    name = "openai"
    keep_alive = b": waiting for the model\n\n"
    result_images = False

    def system(self, body: Json) -> list[Json]:
        return list(takewhile(lambda m: m.get("role") in SYSTEM_ROLES, body["messages"]))

    def logged(self, message: Json) -> Iterator[Json]:
        content = message.get("content")
        if isinstance(calls := message.get("tool_calls"), list):
            message = message | {"tool_calls": [*map(_as_function, calls)]}
        if isinstance(content, list):
            yield message | {"content": [_unmarked(part) for part in content]}
        elif content is None and message.get("role") == "assistant":
            yield message | {"content": None}
        else:
            yield message

    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        messages = [dict(message) for message in turns.messages]
        if cached and _has_breakpoint_left(body, self.system(body)):
            mark_cache(messages, turns.stable - 1)
            _keep_lifetime(body, messages)
        tools = (tool.get("custom") for tool in body.get("tools") or ())
        if custom := [tool.get("name") for tool in tools if isinstance(tool, dict)]:
            for message in messages:
                if "tool_calls" in message:
                    message["tool_calls"] = [_as_given(c, custom) for c in message["tool_calls"]]
        return [*self.system(body), *messages]

    def everything(self, body: Json) -> list[Json]:
        return list(body["messages"])

    def model(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": 0, "owned_by": "fanfold"}

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, error: Json) -> bytes:
        return f"data: {json.dumps(error)}\n\n".encode()


class Anthropic(Wire):
    path = "messages"
    name = "anthropic"
    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'
    result_images = True

    def system(self, body: Json) -> list[Json]:
        return _system_field(body) + _briefing(body)

    def logged(self, message: Json) -> Iterator[Json]:
        role, content = message.get("role"), message.get("content")
        if isinstance(content, str):
            yield message
            return
        blocks = as_blocks(content)
        if role == "assistant":
            yield reply_of(blocks)
            return
        results = [_result(block) for block in blocks if block["type"] == "tool_result"]
        parts = [_part(block) for block in blocks if block["type"] != "tool_result"]
        if results and all(is_text(p) and p["text"].lstrip().startswith(REMINDER) for p in parts):
            results[-1]["content"] += parts  # A harness's remark is no new request.
            yield from results
        else:
            yield from [*results, {"role": role, "content": parts}]

    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        cached = cached and _has_breakpoint_left(body, self.system(body))
        messages: list[Json] = translate(turns if cached else Request(turns.messages))["messages"]
        _keep_lifetime(body, messages)
        failed = {str(b.get("tool_use_id")) for b in _blocks(body["messages"]) if b.get("is_error")}
        for block in _blocks(messages):
            if block["type"] == "tool_result" and str(block.get("tool_use_id")) in failed:
                block["is_error"] = True
        return [*messages[:1], *_briefing(body), *messages[1:]]

    def everything(self, body: Json) -> list[Json]:
        return [*_system_field(body), *body["messages"]]

    def model(self, name: str) -> Json:
        return {
            "id": name,
            "type": "model",
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
        }

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ANTHROPIC_ERRORS.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message, "code": code}}

    def error_event(self, error: Json) -> bytes:
        return f"event: error\ndata: {json.dumps(error)}\n\n".encode()


OPENAI, ANTHROPIC = OpenAI(), Anthropic()


def _system_field(body: Json) -> list[Json]:
    return [{"role": "system", "content": body["system"]}] if body.get("system") else []


def _briefing(body: Json) -> list[Json]:
    """System entries before the first reply, where Claude Code describes its environment."""
    opening = takewhile(lambda message: message.get("role") != "assistant", body["messages"])
    return [message for message in opening if message.get("role") == "system"]


def _blocks(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        if isinstance(message.get("content"), list):
            yield from (block for block in message["content"] if isinstance(block, dict))


def _has_breakpoint_left(body: Json, system: list[Json]) -> bool:
    """A marker on the body itself already follows the last message."""
    used = sum("cache_control" in held for held in (*_blocks(system), *(body.get("tools") or ())))
    return used < _MOST_BREAKPOINTS and "cache_control" not in body


def _unmarked(part: Json) -> Json:
    """Cache markers move from call to call, so they are no part of what was said."""
    return {key: value for key, value in part.items() if key not in _CACHE_MARKERS}


def _keep_lifetime(body: Json, messages: list[Json]) -> None:
    """Give our breakpoint the client's own terms, such as a lifetime of an hour."""
    given = [
        block["cache_control"] for block in _blocks(body["messages"]) if block.get("cache_control")
    ]
    for block in _blocks(messages):
        if given and "cache_control" in block:
            block["cache_control"] = given[-1]


def _as_function(call: Json) -> Json:
    """A custom tool takes plain text, which the log keeps as a function's one argument."""
    match call:
        case {"type": "custom", "id": str(call_id), "custom": {"name": str(name), "input": text}}:
            return tool_call(call_id, name, {"input": text})
    return call


def _as_given(call: Json, custom: list[object]) -> Json:
    if (name := call["function"]["name"]) not in custom:
        return call
    text = json.loads(call["function"]["arguments"]).get("input", "")
    return {"id": call["id"], "type": "custom", "custom": {"name": name, "input": text}}


def _part(block: Json) -> Json:
    portable = block["type"] == "image" and block["source"].keys() & {"data", "url"}
    return part_of(block) if portable else _unmarked(block)


def _result(block: Json) -> Json:
    content = [_part(inner) for inner in as_blocks(block.get("content") or [])]
    return {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}
