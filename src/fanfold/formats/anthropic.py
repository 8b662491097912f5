"""Anthropic's Messages format, to and from OpenAI-shaped messages.

A message's blocks depend only on it and on those before it, so a stable prefix stays stable.
Thinking blocks are passed on untouched and in their places, since they are signed.
"""

import json
import re
from collections.abc import Iterator
from itertools import takewhile

from fanfold import limits
from fanfold.formats.blocks import as_blocks, part_of
from fanfold.formats.request import Request, cache_points, well_formed
from fanfold.formats.sse import event_of
from fanfold.formats.wire import (
    REMINDER,
    Wire,
    blocks_in,
    given,
    has_breakpoint_left,
    keep_lifetime,
    undeferred,
    unmarked,
)
from fanfold.message import Json, Message, is_text

_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^,]*)?;base64,(.*)", re.DOTALL)
THINKING_BLOCKS = ("thinking", "redacted_thinking")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# What the log holds of a call or a result. The rest is taken from the client's own request.
_LOGGED = ("type", "id", "name", "input", "tool_use_id", "content", "partial_json", "cache_control")
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class AnthropicMessages(Wire):
    name = "anthropic"
    path = "messages"
    keep_alive = event_of({"type": "ping"}).raw

    def system(self, body: Json) -> list[Json]:
        return _system_field(body) + _briefing(body)

    def logged(self, message: Json) -> Iterator[Json]:
        role, content = message.get("role"), message.get("content")
        if isinstance(content, str):
            yield message
        elif role == "assistant":
            yield reply_of(as_blocks(content))
        elif role == "system":
            if parts := [_part(block) for block in _without_tool_changes(message)["content"]]:
                yield {"role": role, "content": parts}
        else:
            blocks = as_blocks(content)
            results = [_result(block) for block in blocks if block["type"] == "tool_result"]
            parts = [_part(block) for block in blocks if block["type"] != "tool_result"]
            # A harness's remark is no new request. Claude Code says "Tool loaded." after a search.
            remarks = (REMINDER, "Tool loaded") if parts and any(_references(blocks)) else REMINDER
            if results and all(
                is_text(p) and p["text"].lstrip().startswith(remarks) for p in parts
            ):
                results[-1]["content"] += parts
                yield from results
            else:
                yield from [*results, {"role": role, "content": parts}]

    def tools(self, body: Json) -> list[Json]:
        tools = super().tools(body)
        loaded: set[str] = set()
        if any(tool.get("defer_loading") for tool in tools):
            loaded.update(_references(list(blocks_in(body["messages"]))))
        for block in blocks_in(m for m in body["messages"] if m.get("role") == "system"):
            match block:
                case {"type": "tool_addition", "tool": {"definition": dict(added)}}:
                    tools = [*(t for t in tools if t.get("name") != added.get("name")), added]
                case {"type": "tool_addition", "tool": {"name": str(name)}}:
                    loaded.add(name)
                case {"type": "tool_removal", "tool": {"name": name}}:
                    tools = [tool for tool in tools if tool.get("name") != name]
        return [undeferred(tool) if str(tool.get("name")) in loaded else tool for tool in tools]

    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        cached = cached and has_breakpoint_left(body, self.system(body))
        messages = translate(Request(turns.messages, stable=turns.stable * cached))["messages"]
        keep_lifetime(body, messages)
        theirs = {_call_key(block): block for block in blocks_in(body["messages"])}
        for block in blocks_in(messages):
            if block["type"] in ("tool_use", "tool_result"):
                block |= _unlogged(theirs.get(_call_key(block), {}))
        briefing = [m for m in map(_without_tool_changes, _briefing(body)) if m["content"]]
        return [*messages[:1], *briefing, *messages[1:], *self.prefill(body)]

    def with_one_system_turn(self, body: Json) -> Json:
        blocks = [block for entry in self.system(body) for block in as_blocks(entry["content"])]
        turns = [message for message in body["messages"] if message["role"] != "system"]
        return body | {"messages": turns} | ({"system": blocks} if blocks else {})

    def tool(self, function: Json) -> Json:
        return _tool(function)

    def everything(self, body: Json) -> list[Json]:
        return [*_system_field(body), *body["messages"]]

    def functions(self, body: Json) -> list[Json]:
        tools = self.tools(body)
        # A search that the vendor runs cannot be translated, so all that it could find is sent.
        all_wanted = any(str(tool.get("type")).startswith("tool_search") for tool in tools)
        return [
            {
                "type": "function",
                "function": given(tool, "name", "description") | {"parameters": schema},
            }
            for tool in tools
            if (schema := tool.get("input_schema")) is not None
            and (all_wanted or not tool.get("defer_loading"))
        ]

    def options(self, body: Json) -> Json:
        options = given(body, "temperature", "top_p", "top_k")
        if body.get("stop_sequences"):
            options["stop"] = body["stop_sequences"]
        choice = body.get("tool_choice") or {}
        if choice.get("type") == "tool":
            options["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
        elif choice.get("type") in _CHOICES:
            options["tool_choice"] = _CHOICES[choice["type"]]
        if choice.get("disable_parallel_tool_use"):
            options["parallel_tool_calls"] = False
        if shape := (body.get("output_config") or {}).get("format") or body.get("output_format"):
            schema = {"name": "reply", "schema": shape["schema"]}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        return options

    def thinking(self, body: Json) -> bool | None:
        return {"enabled": True, "disabled": False}.get(
            (body.get("thinking") or {}).get("type", "")
        )

    def model(self, name: str) -> Json:
        return {
            "id": name,
            "type": "model",
            "display_name": name,
            "created_at": "1970-01-01T00:00:00Z",
        }

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERRORS.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message, "code": code}}

    def error_event(self, error: Json) -> bytes:
        return f"event: error\ndata: {json.dumps(error)}\n\n".encode()


ANTHROPIC = AnthropicMessages()


def _system_field(body: Json) -> list[Json]:
    return [{"role": "system", "content": body["system"]}] if body.get("system") else []


def _briefing(body: Json) -> list[Json]:
    """System entries before the first reply, where Claude Code describes its environment."""
    opening = takewhile(lambda message: message.get("role") != "assistant", body["messages"])
    return [m for m in opening if m.get("role") == "system" and m.get("content")]


def _without_tool_changes(message: Json) -> Json:
    if isinstance(content := message.get("content") or [], list):
        content = [block for block in content if block["type"] not in _TOOL_CHANGES]
    return message | {"content": content}


def _references(value: object) -> Iterator[str]:
    """The names of the tools that searches have loaded."""
    match value:
        case {"type": "tool_reference", "tool_name": str(name)}:
            yield name
        case {"content": inner} | {"tool_references": inner}:
            yield from _references(inner)
        case list():
            yield from (name for item in value for name in _references(item))


def _call_key(block: Json) -> str:
    return f"{block.get('type')} {block.get('id') or block.get('tool_use_id')}"


def _unlogged(block: Json) -> Json:
    return {key: value for key, value in block.items() if key not in _LOGGED}


def _part(block: Json) -> Json:
    if block["type"] == "tool_reference":
        return {"type": "text", "text": f"Loaded the tool {block['tool_name']}."}
    portable = block["type"] == "image" and block["source"].keys() & {"data", "url"}
    return part_of(block) if portable else unmarked(block)


def _result(block: Json) -> Json:
    content = [_part(inner) for inner in as_blocks(block.get("content") or [])]
    return {"role": "tool", "tool_call_id": block["tool_use_id"], "content": content}


def options_as_anthropic(options: Json) -> Json:
    """The reverse of `AnthropicMessages.options`."""
    fields = given(options, "top_k") | (given(options, "temperature") or given(options, "top_p"))
    if stop := options.get("stop"):
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    match options.get("tool_choice"):
        case {"function": {"name": name}}:
            fields["tool_choice"] = {"type": "tool", "name": name}
        case "required" | "none" as choice:
            fields["tool_choice"] = {"type": "any" if choice == "required" else "none"}
    if options.get("parallel_tool_calls") is False and options.get("tool_choice") != "none":
        fields.setdefault("tool_choice", {"type": "auto"})["disable_parallel_tool_use"] = True
    match options.get("response_format"):
        case {"json_schema": {"schema": schema}}:
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return fields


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

    def for_call(self, call_id: str) -> str:
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", call_id)
        while name in self._used:
            name = f"{name}_{len(self._used)}"
        self._used.add(name)
        self._latest[call_id] = name
        return name

    def for_result(self, call_id: str) -> str:
        return self._latest.get(call_id, call_id)


def _blocks(message: Message, ids: _CallIds) -> list[Json]:
    said = message.content or ()
    parts = [{"type": "text", "text": said}] if isinstance(said, str) else said
    content = [_block(part) for part in parts if not is_text(part) or part["text"].strip()]
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": ids.for_result(message.tool_call_id or "")}
        return [result | {"content": content} if content else result]
    calls = [
        {
            "type": "tool_use",
            "id": ids.for_call(call.id),
            "name": call.name,
            "input": input_of(call.arguments),
        }
        for call in message.tool_calls
    ]
    return list(_in_order(message.fields.get("thinking_blocks") or [], content, calls))


def _in_order(outline: list[Json], content: list[Json], calls: list[Json]) -> Iterator[Json]:
    """See `reply_of` for the outline."""
    if any(block["type"] == "text" for block in outline):
        text, content = "".join(b.get("text", "") for b in content), []
        unplaced = sum(block["type"] == "text" for block in outline)
    for block in outline:
        if block["type"] == "text":
            unplaced -= 1  # Escapes may have made the text longer.
            end = block["length"] if unplaced else len(text)
            piece, text = text[:end], text[end:]
            yield from [{"type": "text", "text": piece}] if piece.strip() else []
        elif block["type"] != "tool_use":
            yield block
        elif calls:
            yield calls.pop(0) | _unlogged(block)
    yield from (*content, *calls)


def _block(part: Json) -> Json:
    if is_text(part):
        return {"type": "text", "text": part["text"]}
    if part["type"] == "file" and (file := _DATA_URL.fullmatch(part["file"].get("file_data", ""))):
        source = {"type": "base64", "media_type": file[1], "data": file[2]}
        return {"type": "document", "source": source}
    if part["type"] != "image_url":
        return part
    image = part["image_url"]
    url = image["url"] if isinstance(image, dict) else image
    if data := _DATA_URL.fullmatch(url):
        source = {"type": "base64", "media_type": data[1], "data": data[2]}
    else:
        source = {"type": "url", "url": url}
    return {"type": "image", "source": source}


def input_of(text: str) -> Json:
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
    """An assistant's blocks as an OpenAI-shaped message.

    Thinking, text, then calls is the usual order. In any other, `thinking_blocks` is an outline of
    the whole reply: it also has a stub in the place of each text and call.
    """
    text = well_formed("".join(block["text"] for block in blocks if block["type"] == "text"))
    thinking = [block for block in blocks if block["type"] in THINKING_BLOCKS]
    calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
    rest = [block["type"] for block in blocks[len(thinking) :]]
    if thinking and rest not in (["tool_use"] * len(calls), ["text"] + ["tool_use"] * len(calls)):
        thinking = [_stub(block) for block in blocks]
    message: Json = {"role": "assistant", "content": text or (None if calls else "")}
    extras = {"tool_calls": calls, "thinking_blocks": thinking}
    return message | {name: value for name, value in extras.items() if value}


def _stub(block: Json) -> Json:
    if block["type"] == "text":
        return {"type": "text", "length": len(block["text"])}
    if block["type"] == "tool_use":
        return {"type": "tool_use"} | _unlogged(block)
    if "partial_json" in block:  # A streamed call of the server's own tool.
        block = block | {"input": input_of(block["partial_json"] or "{}")}
    return {key: value for key, value in unmarked(block).items() if key != "partial_json"}


def _call(block: Json) -> Json:
    arguments = block.get("partial_json") or json.dumps(block.get("input", {}), ensure_ascii=False)
    function = {"name": block["name"], "arguments": arguments}
    return {"id": block["id"], "type": "function", "function": function}
