"""The codec for Anthropic's Messages.

A message's blocks depend only on it and on those before it, so a stable prefix stays stable.
Thinking blocks are passed on untouched and in their places, since they are signed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.formats.codec import (
    REMINDER,
    Codec,
    blocks_in,
    given,
    has_breakpoint_left,
    keep_lifetime,
    undeferred,
    unmarked,
)
from fanfold.formats.reply import (
    Completion,
    Counts,
    Delta,
    Event,
    Mention,
    Reader,
    Writer,
    delta,
    token_counts,
)
from fanfold.formats.request import Request, cache_points, number, well_formed
from fanfold.formats.sse import ServerEvent, event_of
from fanfold.formats.template import SYSTEM_ROLES
from fanfold.message import Json, Message
from fanfold.parts import (
    Content,
    File,
    Image,
    Opaque,
    Part,
    Reasoning,
    Result,
    Text,
    ToolCall,
    stored_content,
    stored_reply,
    stored_result,
)

_NAME = "anthropic"
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^,]*)?;base64,(.*)", re.DOTALL)
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_OF_A_CALL = ("type", "id", "name", "input", "partial_json")
_OF_A_RESULT = ("type", "tool_use_id", "content", "is_error")
_NOT_IN_IDS = re.compile(r"[^a-zA-Z0-9_-]")
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_FINISHES = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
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


class AnthropicReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Json] = {}

    def add(self, event: Json) -> Iterator[Delta]:
        pieces: list[Json] = []
        match event.get("type"):
            case "message":  # The server did not stream.
                pieces = event["content"]
                self._blocks = dict(enumerate(pieces))
                self._stop(event.get("stop_reason") or "end_turn")
            case "content_block_start":
                pieces = [event["content_block"]]
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                pieces, block = [event["delta"]], self._blocks[event["index"]]
                for name in ("text", "thinking", "signature", "partial_json", "content"):
                    if piece := event["delta"].get(name):
                        block[name] = (block.get(name) or "") + piece
            case "message_delta" if event["delta"].get("stop_reason"):
                self._stop(event["delta"]["stop_reason"])
        reported = event.get("message", event).get("usage") or {}
        self.usage |= {name: count for name, count in reported.items() if count}
        for piece in pieces:
            if piece.get("text") or piece.get("thinking"):
                yield delta(piece.get("text") or "", piece.get("thinking") or "")

    def _stop(self, reason: str) -> None:
        self.finish = _FINISHES.get(reason, "stop")
        if reason == "schema_enforcement_failed":  # Anthropic says not to run its calls.
            self.abandoned = "it does not match its schema"

    def message(self) -> Message:
        return Message.parse(_reply(list(self._blocks.values())))


class AnthropicWriter(Writer):
    def _message(self, **fields: object) -> Json:
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": self._model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        } | fields

    def _block_event(self, step: str, **fields: object) -> Json:
        return {"type": f"content_block_{step}", "index": len(self._parts), **fields}

    def _block(self, text: str) -> Json:
        if self._kind == "text":
            return {"type": "text", "text": text}
        return {"type": "thinking", "thinking": text, "signature": ""}

    def _opening(self) -> Iterator[Json]:
        yield {"type": "message_start", "message": self._message()}

    def _begin_part(self) -> Iterator[Json]:
        yield self._block_event("start", content_block=self._block(""))

    def _piece(self, text: str) -> Json:
        return self._block_event("delta", delta={"type": f"{self._kind}_delta", self._kind: text})

    def _end_part(self, text: str) -> Iterator[Json]:
        yield self._block_event("stop")
        self._parts.append(self._block(text))

    def _ending(self, completion: Completion) -> Iterator[Json]:
        for call in completion.message.tool_calls:
            block: Json = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
            arguments = input_of(call.arguments)
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            yield self._block_event("start", content_block=block)
            yield self._block_event("delta", delta=delta)
            yield self._block_event("stop")
            self._parts.append(block | {"input": arguments})
        prompt, written, cached = token_counts(completion.usage)
        usage = {
            "input_tokens": max(0, prompt - cached),
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": written,
        }
        stop = {"stop_reason": _STOP_REASONS.get(completion.finish, "end_turn")}
        yield {"type": "message_delta", "delta": stop | {"stop_sequence": None}, "usage": usage}
        yield {"type": "message_stop"}
        self.whole = self._message(content=self._parts, usage=usage, **stop)


class AnthropicMessages(Codec):
    name = _NAME
    path = "messages"
    keep_alive = event_of({"type": "ping"}).raw
    separator = ""
    reader = AnthropicReader
    writer = AnthropicWriter

    def system(self, body: Json) -> list[Json]:
        return _system_field(body) + _briefing(body)

    def is_lasting(self, item: Json) -> bool:
        blocks = list(blocks_in([item]))
        changes_tools = any(block.get("type") in _TOOL_CHANGES for block in blocks)
        return changes_tools or any(_references(blocks))

    def decode(self, turn: Json) -> Iterator[Json]:
        role, content = turn.get("role"), turn.get("content")
        if isinstance(content, str):
            yield turn
        elif role == "assistant":
            yield _reply(as_blocks(content))
        elif role == "system":
            if blocks := _without_tool_changes(turn)["content"]:
                yield {"role": role, "content": stored_content(map(_content, blocks))}
        else:
            yield from _user_turn(role, as_blocks(content))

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
        stable = turns.stable if cached else 0
        messages = self.encode(Request(turns.messages, stable=stable))["messages"]
        keep_lifetime(body, messages)
        briefing = [m for m in map(_without_tool_changes, _briefing(body)) if m["content"]]
        return [*messages[:1], *briefing, *messages[1:], *self.prefill(body)]

    def with_one_system_turn(self, body: Json) -> Json:
        blocks = [block for entry in self.system(body) for block in as_blocks(entry["content"])]
        turns = [message for message in body["messages"] if message["role"] != "system"]
        return body | {"messages": turns} | ({"system": blocks} if blocks else {})

    def tool(self, function: Json) -> Json:
        schema = {"type": "object"} | (function.get("parameters") or {})
        described = {"description": function["description"]} if function.get("description") else {}
        return {"name": function["name"], **described, "input_schema": schema}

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

    def decode_options(self, body: Json) -> Request:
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
        mode = (body.get("thinking") or {}).get("type", "")
        thinking = {"enabled": True, "disabled": False}.get(mode)
        effort = (
            None if mode in ("", "disabled") else (body.get("output_config") or {}).get("effort")
        )
        return Request((), thinking=thinking, effort=effort, options=options)

    def encode(self, request: Request) -> Json:
        system: list[Json] = []
        turns: list[Json] = []
        ids, points = _CallIds(), cache_points(request)
        markable: Json | None = None
        for index, message in enumerate(map(Message.of, request.messages)):
            blocks = _blocks(message.parts(_NAME), ids)
            role = "assistant" if message.role == "assistant" else "user"
            if message.role in SYSTEM_ROLES and not turns:
                system += blocks
            elif turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
            if blocks and blocks[-1]["type"] not in _THINKING_BLOCKS:
                markable = blocks[-1]
            if index in points and markable is not None:
                markable["cache_control"] = {"type": "ephemeral"}
        tools = [self.tool(tool.get("function", tool)) for tool in request.tools]
        return {"system": system or None, "messages": turns, "tools": tools or None}

    def encode_options(self, options: Json) -> Json:
        fields = given(options, "top_k") | (
            given(options, "temperature") or given(options, "top_p")
        )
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

    def is_answer(self, value: Json) -> bool:
        return value.get("type") == "message" and "model" in value

    def counts(self, usage: Json) -> Counts:
        if not usage:
            return Counts()
        fresh, written, reply = (
            number(usage.get(f"{name}_tokens")) or 0
            for name in ("input", "cache_creation_input", "output")
        )
        read = number(usage.get("cache_read_input_tokens"))
        lasting = number((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
        return Counts(fresh + (read or 0) + written, reply, read, written, lasting or 0)

    def event(self, payload: Json) -> Event:
        event = Event(payload, payload.get("message") or payload)
        match payload.get("type"):
            case "message_start":
                event.stage = "opening"
            case "message_delta" | "message_stop":
                event.stage = "closing"
            case "message":
                event.is_whole, event.parts = True, payload["content"]
                for index, block in enumerate(payload["content"]):
                    event.add_slots(block, index, text="text", input="input")
                    event.mentions.append(Mention(block, None, _if_call(block), event.parts))
            case _ if "index" in payload:
                piece = payload.get("content_block") or payload.get("delta") or {}
                event.add_slots(
                    piece, payload["index"], text="text", input="input", partial_json="json"
                )
                event.mentions.append(Mention(payload, "index", _if_call(piece)))
        return event

    def is_last(self, event: ServerEvent) -> bool:
        return event.name == "message_stop" or super().is_last(event)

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


def _if_call(block: Json) -> Json | None:
    return block if block.get("type") == "tool_use" else None


# From blocks


def as_blocks(content: object) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise InvalidInput("content must be text or a list of blocks")
    return content


def decode_block(block: Any) -> Part:
    match block:
        case {"type": "thinking", "thinking": str(thought)}:
            return Reasoning(thought, unmarked(block))
        case {"type": "redacted_thinking"}:
            return Reasoning("", unmarked(block))
        case {"type": "tool_use", "id": str(call_id), "name": str(name)}:
            written = block.get("partial_json") or block.get("input", {})
            arguments = (
                written if isinstance(written, str) else json.dumps(written, ensure_ascii=False)
            )
            return ToolCall(call_id, name, arguments, call_id, _extras(block, _OF_A_CALL))
        case {"type": "tool_result"}:
            content = tuple(map(_content, as_blocks(block.get("content") or [])))
            is_error = block.get("is_error") is True
            return Result(block["tool_use_id"], content, is_error, _extras(block, _OF_A_RESULT))
    return _content(block)


def _content(block: Any) -> Content:
    match block:
        case {"type": "text", "text": str(text)}:
            return Text(text)
        case {"type": "tool_reference", "tool_name": name}:
            return Text(f"Loaded the tool {name}.")
        case {"type": "image", "source": {"media_type": str(media), "data": str(data)}}:
            return Image(f"data:{media};base64,{data}")
        case {"type": "image", "source": {"url": str(url)}}:
            return Image(url)
        case {"type": "image", "source": {"file_id": str()}}:
            return Opaque(unmarked(block))
        case {"type": "text" | "image" | "thinking" | "tool_use" as kind}:
            raise InvalidInput(f"a block of type {kind} is incomplete or out of place")
        case {"type": str(), "partial_json": str(written)}:  # A call of the server's own tool.
            return Opaque(_extras(block, ("partial_json",)) | {"input": input_of(written)})
        case {"type": str()}:
            return Opaque(unmarked(block))
    raise InvalidInput("each content block must be an object with a type")


def portable(part: Content) -> Content:
    """A block that only Anthropic has, as a file or as text."""
    if not isinstance(part, Opaque):
        return part
    match part.value:
        case {"text": str(text)}:
            return Text(text)
        case {"type": kind, "source": {"type": "base64", "media_type": media, "data": data}}:
            return File(kind, f"data:{media};base64,{data}")
    return Text(json.dumps(part.value, ensure_ascii=False))


def _extras(block: Json, known: tuple[str, ...]) -> Json:
    return {k: v for k, v in unmarked(block).items() if k not in known and v is not None}


def _reply(blocks: list[Json]) -> Json:
    parts = [decode_block(block) for block in blocks]
    kept = [
        Opaque(block) if isinstance(p, Image) else p for p, block in zip(parts, blocks, strict=True)
    ]
    message = stored_reply(kept, _NAME)
    return message | {"content": message["content"] and well_formed(message["content"])}


def _user_turn(role: object, blocks: list[Json]) -> list[Json]:
    """Each result is a message of its own."""
    parts = [decode_block(block) for block in blocks]
    results = [part for part in parts if isinstance(part, Result)]
    said = [part for part in parts if isinstance(part, Content)]
    if len(results) + len(said) < len(parts):
        raise InvalidInput("only an assistant's message may hold thinking or a tool_use block")
    # A harness's remark is no new request. Claude Code says "Tool loaded." after a search.
    remarks = (REMINDER, "Tool loaded") if said and any(_references(blocks)) else REMINDER
    if results and all(isinstance(p, Text) and p.text.lstrip().startswith(remarks) for p in said):
        results[-1] = replace(results[-1], content=(*results[-1].content, *said))
        return [stored_result(result, _NAME) for result in results]
    request = {"role": role, "content": stored_content(said)}
    return [*(stored_result(result, _NAME) for result in results), request]


# To blocks


class _CallIds:
    """Anthropic wants ids from a small alphabet, and never the same one twice in a prompt."""

    def __init__(self) -> None:
        self._latest: dict[str, str] = {}
        self._used: set[str] = set()

    def for_call(self, call_id: str) -> str:
        name = _NOT_IN_IDS.sub("_", call_id)
        while name in self._used:
            name = f"{name}_{len(self._used)}"
        self._used.add(name)
        self._latest[call_id] = name
        return name

    def for_result(self, call_id: str) -> str:
        return self._latest.get(call_id, call_id)


def _blocks(parts: Iterable[Part], ids: _CallIds) -> list[Json]:
    return [block for part in parts if (block := _block(part, ids))]


def _block(part: Part, ids: _CallIds) -> Json | None:
    """None for what Anthropic would refuse: blank text, and reasoning that it did not sign."""
    match part:
        case Text():
            return {"type": "text", "text": part.text} if part.text.strip() else None
        case Reasoning():
            return part.block
        case ToolCall():
            call = {
                "id": ids.for_call(part.id),
                "name": part.name,
                "input": input_of(part.arguments),
            }
            return {"type": "tool_use", **call, **part.extras}
        case Result():
            result: Json = {"type": "tool_result", "tool_use_id": ids.for_result(part.call_id)}
            if content := _blocks(part.content, ids):
                result["content"] = content
            if part.is_error:
                result["is_error"] = True
            return result | part.extras
        case Image():
            return {"type": "image", "source": _source(part.url)}
        case File(data=str(data)) if data.startswith("data:"):
            return {"type": "document", "source": _source(data)}
        case Opaque(format=""):
            return dict(part.value)
    return stored_content([part])[0]


def _source(url: str) -> Json:
    if data := _DATA_URL.fullmatch(url):
        return {"type": "base64", "media_type": data[1], "data": data[2]}
    return {"type": "url", "url": url}


def input_of(text: str) -> Json:
    """Anthropic takes only an object."""
    try:
        value = limits.loads(text)
    except ValueError:
        value = text
    return value if isinstance(value, dict) else {"arguments": value}
