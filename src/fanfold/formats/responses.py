"""The codec for OpenAI's Responses.

One reply is a run of items: reasoning, text and calls. Every kind of call that a client runs is
logged as a function's, under a flat name.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile

from fanfold.errors import InvalidInput
from fanfold.formats.chat import OPENAI
from fanfold.formats.codec import (
    Codec,
    custom_as_function,
    custom_input,
    given,
    thinking_at,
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
    SlotKind,
    Writer,
    delta,
    token_counts,
)
from fanfold.formats.request import Request, number, well_formed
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
    flat_name,
    is_text,
    stored_content,
    stored_reply,
)

_NAME = "responses"
# Codex sends its project rules and its environment as user messages, ahead of the task.
_STANDING = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_NOT_SAID = ("additional_tools", "compaction", "compaction_trigger")
_PREAMBLE = ("response.created", "response.queued", "response.in_progress")
_LAST = ("response.completed", "response.incomplete")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_FINISHES = {reason: finish for finish, reason in _INCOMPLETE.items()}
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "temperature", "top_p")
_DELTAS: dict[str, SlotKind] = {
    "response.function_call_arguments.delta": "json",
    "response.custom_tool_call_input.delta": "input",
}
_SEARCH = "tool_search"
_OF_THE_ITEM = ("type", "id", "call_id", "status", "execution")
_UNSERVED = {
    "conversation": "use previous_response_id, or send the whole history",
    "background": "leave it out, and stream the reply",
}


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []

    def add(self, event: Json) -> Iterator[Delta]:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                yield delta(text=event["delta"])
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                yield delta(thinking=event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._end(event["response"])
            case "response.failed" | "error":
                self.error = event.get("response", event)
            case None if "output" in event:  # The server did not stream.
                self._end(event)

    def _end(self, response: Json) -> None:
        self._items = self._items or response.get("output") or []
        self.usage = response.get("usage") or {}
        reason = (response.get("incomplete_details") or {}).get("reason", "")
        self.finish = _FINISHES.get(reason, "stop")

    def message(self) -> Message:
        return Message.parse(_reply(self._items))


class ResponsesWriter(Writer):
    """Reasoning is written as a summary, which is the part that every client shows."""

    _sequence = 0

    def _sealed(self, events: list[Json]) -> list[ServerEvent]:
        first, self._sequence = self._sequence, self._sequence + len(events)
        return [event_of(e | {"sequence_number": n}) for n, e in enumerate(events, first)]

    def _response(self, status: str, **fields: object) -> Json:
        body = self._body
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "status": status,
            "model": self._model,
            "output": list(self._parts),
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            **{name: body.get(name) for name in _ECHOED},
        } | fields

    def _item_id(self, prefix: str) -> str:
        return f"{prefix}_{self._id}{len(self._parts)}"

    def _item_event(self, step: str, item: Json) -> Json:
        place = len(self._parts)
        return {"type": f"response.output_item.{step}", "output_index": place, "item": item}

    def _item(self, parts: list[Json]) -> Json:
        if self._kind == "thinking":
            return {"id": self._item_id("rs"), "type": "reasoning", "summary": parts}
        status = "completed" if parts else "in_progress"
        head = {"id": self._item_id("msg"), "type": "message", "role": "assistant"}
        return head | {"status": status, "content": parts}

    def _part(self, text: str) -> Json:
        if self._kind == "thinking":
            return {"type": "summary_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": []}

    def _part_event(self, step: str, **fields: object) -> Json:
        """`step` is `part.added`, `text.delta`, `text.done` or `part.done`."""
        place: Json = {"output_index": len(self._parts), "item_id": self._item([])["id"]}
        if self._kind == "thinking":
            return (
                {"type": f"response.reasoning_summary_{step}", "summary_index": 0} | place | fields
            )
        kind = f"content_{step}" if "part" in fields else f"output_{step}"
        return {"type": f"response.{kind}", "content_index": 0, "logprobs": []} | place | fields

    def _opening(self) -> Iterator[Json]:
        for step in ("created", "in_progress"):
            yield {"type": f"response.{step}", "response": self._response("in_progress")}

    def _begin_part(self) -> Iterator[Json]:
        yield self._item_event("added", self._item([]))
        yield self._part_event("part.added", part=self._part(""))

    def _piece(self, text: str) -> Json:
        return self._part_event("text.delta", delta=text)

    def _end_part(self, text: str) -> Iterator[Json]:
        item = self._item([self._part(text)])
        yield self._part_event("text.done", text=text)
        yield self._part_event("part.done", part=self._part(text))
        yield self._item_event("done", item)
        self._parts.append(item)

    def _call(self, item: Json) -> Iterator[Json]:
        is_custom = item["type"] == "custom_tool_call"
        item = item | {"id": self._item_id("ctc" if is_custom else "fc"), "status": "completed"}
        if item["type"] == "tool_search_call":
            yield self._item_event("added", item)
        else:
            key = "input" if is_custom else "arguments"
            kind = f"response.{item['type']}_{key}"
            place = {"output_index": len(self._parts), "item_id": item["id"]}
            yield self._item_event("added", item | {key: "", "status": "in_progress"})
            yield {"type": f"{kind}.delta", "delta": item[key]} | place
            yield {"type": f"{kind}.done", "name": item["name"], key: item[key]} | place
        yield self._item_event("done", item)
        self._parts.append(item)

    def _ending(self, completion: Completion) -> Iterator[Json]:
        for call in completion.message.tool_calls:
            yield from self._call(RESPONSES.call(self._body, call.id, call.name, call.arguments))
        prompt, written, cached = token_counts(completion.usage)
        usage = {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt + written,
        }
        reason = _INCOMPLETE.get(completion.finish)
        status, details = ("incomplete", {"reason": reason}) if reason else ("completed", None)
        self.whole = self._response(status, usage=usage, incomplete_details=details)
        yield {"type": f"response.{status}", "response": self.whole}


class Responses(Codec):
    name = _NAME
    path = "responses"
    field = "input"
    reply_cap = "max_output_tokens"
    reader = ResponsesReader
    writer = ResponsesWriter

    def system(self, body: Json) -> list[Json]:
        return [*_instructions(body), *self._opening(body)]

    def _opening(self, body: Json) -> list[Json]:
        said = (item for item in body[self.field][:-1] if item.get("type") not in _NOT_SAID)
        return list(takewhile(_is_standing, said))

    def previous_id(self, body: Json) -> str | None:
        for name, advice in _UNSERVED.items():
            if body.get(name):
                raise InvalidInput(f"fanfold does not support `{name}`: {advice}")
        if not isinstance(previous := body.get("previous_response_id"), str | None):
            raise InvalidInput("previous_response_id must be text")
        return previous or None

    def turns(self, body: Json) -> Iterator[tuple[int, Json]]:
        said = (pair for pair in super().turns(body) if pair[1].get("type") not in _NOT_SAID)
        for is_reply, run in groupby(said, lambda pair: self.is_reply(pair[1])):
            if is_reply:
                positions, items = zip(*run, strict=True)
                yield positions[0], {"output": items}
            else:
                yield from run

    def is_reply(self, item: Json) -> bool:
        kind = str(item.get("type"))
        by_server = kind in ("mcp_list_tools", "mcp_approval_request")
        by_server |= item.get("execution") == "server"
        return item.get("role") == "assistant" or kind.endswith(("reasoning", "_call")) or by_server

    def is_lasting(self, item: Json) -> bool:
        return item.get("type") in (*_NOT_SAID, "tool_search_output")

    def is_stored(self, body: Json) -> bool:
        return body.get("store") is not False

    def decode(self, turn: Json) -> Iterator[Json]:
        if turn.get("role") == "assistant":
            yield _reply([turn])
        elif "role" in turn:
            yield {"role": turn["role"], "content": _content(turn["content"])}
        elif turn.get("type") == "item_reference" or turn.keys() == {"id"}:
            raise InvalidInput(
                "fanfold cannot read an item_reference: have the client set store=false"
            )
        elif "type" not in turn:
            yield _reply(turn["output"])
        elif turn.get("call_id"):
            yield {"role": "tool", "tool_call_id": turn["call_id"], "content": _output(turn)}
        else:
            yield {"role": "user", "content": stored_content([Opaque(turn, _NAME, _legible(turn))])}

    def tools(self, body: Json) -> list[Json]:
        tools = super().tools(body)
        for item in body[self.field]:
            if item.get("type") == "additional_tools":
                tools += item["tools"]
            elif item.get("type") == "tool_search_output":
                tools += map(_loaded, item["tools"])
        merged: dict[object, Json] = {}
        for tool in tools:
            key = tool.get("name") or len(merged)
            if "tools" in tool and key in merged:  # A namespace, loaded a part at a time.
                members = {t["name"]: t for t in (*merged[key]["tools"], *tool["tools"])}
                tool = tool | {"tools": list(members.values())}
            merged[key] = tool
        return list(merged.values())

    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        compacted = (item for item in body[self.field] if item.get("type") == "compaction")
        trigger = (item for item in body[self.field] if item.get("type") == "compaction_trigger")
        items = as_items(turns.messages, self.catalogue(body))
        return [*self._opening(body), *compacted, *items, *self.prefill(body), *trigger]

    def rewritten(self, body: Json, turns: Request, *, cached: bool) -> Json:
        whole = super().rewritten(body, turns, cached=cached)
        whole.pop("previous_response_id", None)
        return whole

    def with_one_system_turn(self, body: Json) -> Json:
        texts = (Message.parse(m).text for item in self.system(body) for m in self.decode(item))
        opening = {id(item) for item in self._opening(body)}
        items = [item for item in body[self.field] if id(item) not in opening]
        return body | {"instructions": "\n\n".join(texts) or None, "input": items}

    def tool(self, function: Json) -> Json:
        return {"type": "function", "parameters": None, "strict": False} | function

    def everything(self, body: Json) -> list[Json]:
        return [*_instructions(body), *body[self.field]]

    def catalogue(self, body: Json) -> dict[str, Json]:
        """By flat name, each tool that the client runs, with its `namespace` if it has one."""
        found = {}
        for tool in self.tools(body):
            if tool.get("type") == _SEARCH and tool.get("execution") == "client":
                found[_SEARCH] = tool | {"name": _SEARCH}
            elif tool.get("type") in ("function", "custom"):
                found[tool["name"]] = tool
            elif tool.get("type") == "namespace":
                members = (member | {"namespace": tool["name"]} for member in tool["tools"])
                found |= {_flat_name(member): member for member in members}
        return found

    def functions(self, body: Json) -> list[Json]:
        tools = self.catalogue(body)
        return [
            OPENAI.tool(_as_function(tool) | {"name": name})
            for name, tool in tools.items()
            if not (tool.get("defer_loading") and _SEARCH in tools)
        ]

    def call(self, body: Json, call_id: str, name: str, arguments: str) -> Json:
        """A model's call, as the item that this client can run."""
        tools = self.catalogue(body)
        if tools.get(name, {}).get("type") != _SEARCH:
            return _call_item(call_id, name, arguments, tools)
        try:
            asked = json.loads(arguments)
        except (ValueError, RecursionError):
            asked = {"query": arguments}
        return {
            "type": "tool_search_call",
            "call_id": call_id,
            "execution": "client",
            "arguments": asked,
        }

    def decode_options(self, body: Json) -> Request:
        options = given(body, "temperature", "top_p", "parallel_tool_calls")
        match choice := body.get("tool_choice"):
            case str():
                options["tool_choice"] = choice
            case {"name": str()}:
                options["tool_choice"] = OPENAI.tool({"name": _flat_name(body["tool_choice"])})
        match (body.get("text") or {}).get("format"):
            case {"type": "json_schema", **schema}:
                options["response_format"] = {"type": "json_schema", "json_schema": schema}
            case {"type": "json_object"}:
                options["response_format"] = {"type": "json_object"}
        return thinking_at((body.get("reasoning") or {}).get("effort"), options)

    def encode(self, request: Request) -> Json:
        tools = [self.tool(tool["function"]) for tool in request.tools]
        return {"input": as_items(request.messages, {}), "tools": tools or None}

    def encode_options(self, options: Json) -> Json:
        fields = given(options, "temperature", "top_p", "parallel_tool_calls", "tool_choice")
        match options.get("tool_choice"):
            case {"function": {"name": name}}:
                fields["tool_choice"] = {"type": "function", "name": name}
        if shape := options.get("response_format"):
            fields["text"] = {"format": {"type": shape["type"], **shape.get("json_schema", {})}}
        return fields

    def is_answer(self, value: Json) -> bool:
        return value.get("object") == "response"

    def counts(self, usage: Json) -> Counts:
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
        return Counts(
            number(usage.get("input_tokens")), number(usage.get("output_tokens")), number(cached)
        )

    def event(self, payload: Json) -> Event:
        kind, response = payload.get("type"), payload.get("response") or payload
        event = Event(payload, response, is_whole=kind is None, tools=response.get("tools") or [])
        event.serial = "sequence_number" if "sequence_number" in payload else None
        if kind in _PREAMBLE:
            event.stage = "opening"
        elif kind is None or kind in _LAST:
            event.stage, event.parts = "closing", response.get("output")
            for index, item in enumerate(event.parts or ()):
                _add_slots(event, item, f"whole {index}")
                event.mentions.append(Mention(item, None, _if_call(item), event.parts))
        elif "item" in payload or "output_index" in payload:
            key = "output_index" if "output_index" in payload else None
            event.mentions.append(Mention(payload, key, _if_call(payload.get("item") or {})))
        if kind and event.stage == "middle":
            _add_slots(event, payload, f"{kind} {payload.get('output_index')}")
        return event

    def is_last(self, event: ServerEvent) -> bool:
        return event.name in _LAST or super().is_last(event)

    def is_preamble(self, event: ServerEvent) -> bool:
        return not event.data or event.name in _PREAMBLE

    def error_event(self, error: Json) -> bytes:
        """Codex reads only the response's error, and the SDKs raise only for the event's."""
        failed = {"object": "response", "status": "failed", "output": [], "error": error["error"]}
        return event_of(
            {"type": "response.failed", "response": failed, "error": error["error"]}
        ).raw


RESPONSES = Responses()


def _if_call(item: Json) -> Json | None:
    return item if item.get("call_id") and item.get("execution") != "server" else None


def _add_slots(event: Event, holder: Json, place: str) -> None:
    """For an event, an item or a part, each of which may hold the next."""
    kind = str(holder.get("type"))
    prose: SlotKind = "thinking" if "reasoning" in kind or "summary" in kind else "text"
    event.add_slots(holder, place, text=prose, delta=_DELTAS.get(kind, prose), arguments="json")
    event.add_slots(holder, place, input="input", action="input", operation="input")
    inner = [holder.get("item"), holder.get("part"), *(holder.get("summary") or ())]
    for index, part in enumerate([*inner, *(holder.get("content") or ())]):
        if isinstance(part, dict):
            _add_slots(event, part, f"{place} {index}")


# From items


def _decode_item(item: Json) -> Part:
    """One of a reply's items."""
    if item.get("role") == "assistant":
        said = item["content"]
        parts = [{"text": said}] if isinstance(said, str) else said
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        return Text(well_formed(text), given(item, "phase"))
    if item["type"] == "reasoning":
        text = "\n\n".join(
            part["text"] for part in item.get("content") or item.get("summary") or ()
        )
        # A server that gives its reasoning as plain content needs it back so, under the same id.
        extras = given(item, "type", "id") if item.get("content") else {}
        return Reasoning(text, encrypted=item.get("encrypted_content") or None, extras=extras)
    if item.get("call_id") and item["type"].endswith("_call"):
        return _call(item)
    return Opaque(item)


def _reply(items: Iterable[Json]) -> Json:
    parts = (_decode_item(item) for item in items)
    said = [part for part in parts if not isinstance(part, Text) or part.text]
    return stored_reply(said, _NAME, Responses.separator)


def _instructions(body: Json) -> list[Json]:
    return [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []


def _is_standing(item: Json) -> bool:
    if item.get("role") != "user":
        return item.get("role") in SYSTEM_ROLES
    said = item.get("content")
    texts = [said] if isinstance(said, str) else [part.get("text", "") for part in said or [{}]]
    return any(text.startswith(_STANDING) for text in texts)


def _call(item: Json) -> ToolCall:
    if item["type"] == "function_call":
        name, arguments = _flat_name(item), item["arguments"]
    elif item["type"] == "custom_tool_call":
        name, arguments = _flat_name(item), {"input": item["input"]}
    else:
        rest = {key: value for key, value in item.items() if key not in _OF_THE_ITEM}
        name, arguments = item["type"].removesuffix("_call"), item.get("arguments", rest)
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return ToolCall(item["call_id"], name, arguments, item["call_id"])


def _legible(item: Json) -> str:
    """What can be read of an unknown item. Only the server can read an encrypted part."""
    if isinstance(content := item.get("content"), list):
        return "\n".join(part["text"] for part in content if is_text(part))
    readable = {key: value for key, value in item.items() if key != "encrypted_content"}
    return json.dumps(readable, ensure_ascii=False)


def _flat_name(named: Json) -> str:
    return flat_name(named["name"], named.get("namespace"))


def _output(item: Json) -> str | list[Json]:
    if item["type"] == "tool_search_output":
        names = (member.get("name") for t in item["tools"] for member in t.get("tools", [t]))
        return f"Loaded these tools: {', '.join(filter(None, names)) or 'none'}."
    match output := item.get("output", ""):
        case str() | [] | [{"type": str()}, *_]:
            return _content(output)
        case {"image_url": str()}:
            return _content([output | {"type": "input_image"}])
    return json.dumps(output, ensure_ascii=False)


def _content(content: str | list[Json]) -> str | list[Json]:
    return content if isinstance(content, str) else stored_content(map(_part, content))


def _part(part: Json) -> Content:
    if is_text(part):
        return Text(part["text"])
    if part["type"] == "input_image" and part.get("image_url"):
        detail = part.get("detail")
        return Image(part["image_url"], detail if detail in ("low", "high") else None)
    if part["type"] == "input_file" and not part.get("file_url"):
        return File(part.get("filename"), part.get("file_data"), part.get("file_id"))
    return Opaque(unmarked(part))


def _loaded(tool: Json) -> Json:
    members = {"tools": [*map(undeferred, tool["tools"])]} if "tools" in tool else {}
    return undeferred(tool) | members


def _as_function(tool: Json) -> Json:
    if tool.get("type") == "custom":
        return custom_as_function(tool)
    empty = {"type": "object", "properties": {}}
    strict = {"strict": True} if tool.get("strict") else {}
    return (
        given(tool, "name", "description")
        | {"parameters": tool.get("parameters") or empty}
        | strict
    )


# To items


def as_items(messages: Sequence[Json], tools: dict[str, Json]) -> list[Json]:
    """The log's messages as items. They have no ids, since no server has stored them."""
    items: list[Json] = []
    kinds: dict[str, str] = {}
    for message in map(Message.of, messages):
        parts = message.parts(_NAME) or [Text("")]
        if message.role not in ("assistant", "tool"):
            items += _turn_items(message.role, [p for p in parts if isinstance(p, Content)])
            continue
        for part in parts:
            match part:
                case Result():
                    kind = f"{kinds.get(part.call_id, 'function_call')}_output"
                    items.append(
                        {"type": kind, "call_id": part.call_id, "output": _input(part.content)}
                    )
                case ToolCall():
                    items.append(_call_item(part.id, part.name, part.arguments, tools))
                    kinds[part.id] = items[-1]["type"]
                case Text():
                    items.append(
                        {"type": "message", "role": "assistant", "content": part.text} | part.extras
                    )
                case Reasoning():
                    items += _reasoning_items(part)
                case Opaque() if any(isinstance(p, Reasoning) and not p.extras for p in parts):
                    # By its id, OpenAI would look for the reasoning before it, which has none here.
                    items.append({key: value for key, value in part.value.items() if key != "id"})
                case Opaque():
                    items.append(part.value)
    return items


def _turn_items(role: str, parts: list[Content]) -> Iterator[Json]:
    for is_item, run in groupby(parts, lambda part: isinstance(part, Opaque) and bool(part.format)):
        if is_item:
            yield from (part.value for part in run if isinstance(part, Opaque))
        else:
            yield {"type": "message", "role": role, "content": _input(list(run))}


def _reasoning_items(reasoning: Reasoning) -> Iterator[Json]:
    """A summary is of no use to the model, so it is not sent."""
    item: Json = {}
    if reasoning.extras and reasoning.text:
        item = reasoning.extras | {"content": [{"type": "reasoning_text", "text": reasoning.text}]}
    if reasoning.encrypted:
        item["encrypted_content"] = reasoning.encrypted
    if item:
        yield {"type": "reasoning", "summary": []} | item


def _call_item(call_id: str, name: str, arguments: str, tools: dict[str, Json]) -> Json:
    tool = tools.get(name, {"name": name})
    item = {"call_id": call_id} | given(tool, "name", "namespace")
    if tool.get("type") == "custom":
        return {"type": "custom_tool_call", **item, "input": custom_input(arguments)}
    return {"type": "function_call", **item, "arguments": arguments}


def _input(parts: Sequence[Content]) -> str | list[Json]:
    if len(texts := [part.text for part in parts if isinstance(part, Text)]) == len(parts):
        return "\n".join(texts)
    return [_input_part(part) for part in parts]


def _input_part(part: Content) -> Json:
    match part:
        case Text():
            return {"type": "input_text", "text": part.text}
        case Image():
            return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
        case File():
            return {"type": "input_file", **stored_content([part])[0]["file"]}
    return part.value
