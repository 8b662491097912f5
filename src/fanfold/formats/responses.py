"""OpenAI's Responses format, to and from OpenAI-shaped messages.

One reply is a run of items: reasoning, text and calls. Every kind of call that a client runs is
logged as a function's, under a flat name.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile

from fanfold.errors import InvalidInput
from fanfold.formats.blocks import tool_call
from fanfold.formats.request import Request, well_formed
from fanfold.formats.sse import event_of
from fanfold.formats.template import SYSTEM_ROLES
from fanfold.formats.wire import (
    OPENAI,
    Wire,
    custom_as_function,
    custom_input,
    given,
    undeferred,
    unmarked,
)
from fanfold.message import Json, Message, is_text

# Codex sends its project rules and its environment as user messages, ahead of the task.
_STANDING = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")
_NOT_SAID = ("additional_tools", "compaction", "compaction_trigger")
_ENCRYPTED = {"type": "reasoning.encrypted", "format": "openai-responses-v1"}
_SEARCH = "tool_search"
_OF_THE_ITEM = ("type", "id", "call_id", "status", "execution")
_UNSERVED = {
    "conversation": "use previous_response_id, or send the whole history",
    "background": "leave it out, and stream the reply",
}


class Responses(Wire):
    name = "responses"
    path = "responses"
    field = "input"

    def items(self, body: Json) -> list[Json]:
        said = body["input"]
        return [{"role": "user", "content": said}] if isinstance(said, str) else said

    def system(self, body: Json) -> list[Json]:
        return [*_instructions(body), *self._opening(body)]

    def _opening(self, body: Json) -> list[Json]:
        said = (item for item in self.items(body)[:-1] if item.get("type") not in _NOT_SAID)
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
        for is_reply, run in groupby(said, lambda pair: _is_of_a_reply(pair[1])):
            if is_reply:
                positions, items = zip(*run, strict=True)
                yield positions[0], {"output": items}
            else:
                yield from run

    def logged(self, message: Json) -> Iterator[Json]:
        if "role" in message:
            if message["role"] == "assistant":
                yield reply_of_items([message])
            else:
                yield {"role": message["role"], "content": _parts(message["content"])}
        elif message.get("type") == "item_reference" or message.keys() == {"id"}:
            raise InvalidInput(
                "fanfold cannot read an item_reference: have the client set store=false"
            )
        elif "type" not in message:
            yield reply_of_items(message["output"])
        elif message.get("call_id"):
            yield {"role": "tool", "tool_call_id": message["call_id"], "content": _output(message)}
        else:
            yield {"role": "user", "content": json.dumps(message, ensure_ascii=False)}

    def tools(self, body: Json) -> list[Json]:
        tools = super().tools(body)
        for item in self.items(body):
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
        compacted = (item for item in self.items(body) if item.get("type") == "compaction")
        trigger = (item for item in self.items(body) if item.get("type") == "compaction_trigger")
        items = as_items(turns.messages, self.catalogue(body))
        return [*self._opening(body), *compacted, *items, *self.prefill(body), *trigger]

    def rewritten(self, body: Json, turns: Request, *, cached: bool) -> Json:
        whole = super().rewritten(body, turns, cached=cached)
        whole.pop("previous_response_id", None)
        return whole

    def with_one_system_turn(self, body: Json) -> Json:
        texts = (Message.parse(m).text for item in self.system(body) for m in self.logged(item))
        opening = {id(item) for item in self._opening(body)}
        items = [item for item in self.items(body) if id(item) not in opening]
        return body | {"instructions": "\n\n".join(texts) or None, "input": items}

    def tool(self, function: Json) -> Json:
        return {"type": "function", "parameters": None, "strict": False} | function

    def everything(self, body: Json) -> list[Json]:
        return [*_instructions(body), *self.items(body)]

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

    def options(self, body: Json) -> Json:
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
        return options

    def thinking(self, body: Json) -> bool | None:
        effort = (body.get("reasoning") or {}).get("effort")
        return None if effort is None else effort != "none"

    def error_event(self, error: Json) -> bytes:
        """Codex reads only the response's error, and the SDKs raise only for the event's."""
        failed = {"object": "response", "status": "failed", "output": [], "error": error["error"]}
        return event_of(
            {"type": "response.failed", "response": failed, "error": error["error"]}
        ).raw


RESPONSES = Responses()


def options_as_responses(options: Json) -> Json:
    """The reverse of `Responses.options`."""
    fields = given(options, "temperature", "top_p", "parallel_tool_calls", "tool_choice")
    match options.get("tool_choice"):
        case {"function": {"name": name}}:
            fields["tool_choice"] = {"type": "function", "name": name}
    if shape := options.get("response_format"):
        fields["text"] = {"format": {"type": shape["type"], **shape.get("json_schema", {})}}
    return fields


# From items


def reply_of_items(items: Iterable[Json]) -> Json:
    """One reply's items as an OpenAI-shaped message. What a server's own tools did is left out."""
    texts, thoughts, sealed, calls = list[str](), list[str](), list[Json](), list[Json]()
    for item in items:
        if item.get("role") == "assistant":
            said = item["content"]
            parts = [{"text": said}] if isinstance(said, str) else said
            texts.append("".join(part.get("text") or part.get("refusal") or "" for part in parts))
        elif item["type"] == "reasoning":
            thoughts += (part["text"] for part in item.get("content") or item.get("summary") or ())
            if item.get("encrypted_content"):
                sealed.append(_ENCRYPTED | {"data": item["encrypted_content"]})
        elif item.get("call_id") and item["type"].endswith("_call"):
            calls.append(_call(item))
    text = well_formed("\n\n".join(filter(None, texts)))
    extras = {
        "tool_calls": calls,
        "reasoning_content": "\n\n".join(thoughts),
        "reasoning_details": sealed,
    }
    message: Json = {"role": "assistant", "content": text or (None if calls else "")}
    return message | {name: value for name, value in extras.items() if value}


def _instructions(body: Json) -> list[Json]:
    return [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []


def _is_standing(item: Json) -> bool:
    if item.get("role") != "user":
        return item.get("role") in SYSTEM_ROLES
    said = item.get("content")
    texts = [said] if isinstance(said, str) else [part.get("text", "") for part in said or [{}]]
    return any(text.startswith(_STANDING) for text in texts)


def _is_of_a_reply(item: Json) -> bool:
    kind = str(item.get("type"))
    by_server = (
        kind in ("mcp_list_tools", "mcp_approval_request") or item.get("execution") == "server"
    )
    return item.get("role") == "assistant" or kind.endswith(("reasoning", "_call")) or by_server


def _call(item: Json) -> Json:
    match item["type"]:
        case "function_call":
            return tool_call(item["call_id"], _flat_name(item), item["arguments"])
        case "custom_tool_call":
            return tool_call(item["call_id"], _flat_name(item), {"input": item["input"]})
    rest = {key: value for key, value in item.items() if key not in _OF_THE_ITEM}
    return tool_call(
        item["call_id"], item["type"].removesuffix("_call"), item.get("arguments", rest)
    )


def _flat_name(named: Json) -> str:
    namespace, name = named.get("namespace"), str(named["name"])
    return name if namespace in (None, "", "functions") else f"{namespace.rstrip('_')}__{name}"


def _output(item: Json) -> str | list[Json]:
    if item["type"] == "tool_search_output":
        names = (member.get("name") for t in item["tools"] for member in t.get("tools", [t]))
        return f"Loaded these tools: {', '.join(filter(None, names)) or 'none'}."
    match output := item.get("output", ""):
        case str() | [] | [{"type": str()}, *_]:
            return _parts(output)
        case {"image_url": str()}:
            return _parts([output | {"type": "input_image"}])
    return json.dumps(output, ensure_ascii=False)


def _parts(content: str | list[Json]) -> str | list[Json]:
    return content if isinstance(content, str) else [_part(unmarked(part)) for part in content]


def _part(part: Json) -> Json:
    if is_text(part):
        return {"type": "text", "text": part["text"]}
    if part["type"] == "input_image" and part.get("image_url"):
        detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
        return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
    if part["type"] == "input_file" and not part.get("file_url"):
        return {"type": "file", "file": given(part, "filename", "file_data", "file_id")}
    return part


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
    """OpenAI-shaped messages as items. They have no ids, since no server has stored them."""
    items: list[Json] = []
    kinds: dict[str | None, str] = {}
    for message in map(Message.parse, messages):
        if message.role == "tool":
            kind = f"{kinds.get(message.tool_call_id, 'function_call')}_output"
            items.append(
                {"type": kind, "call_id": message.tool_call_id, "output": _content(message)}
            )
            continue
        items += _reasoning(message)
        if message.content or not message.tool_calls:
            items.append({"type": "message", "role": message.role, "content": _content(message)})
        for call in message.tool_calls:
            items.append(_call_item(call.id, call.name, call.arguments, tools))
            kinds[call.id] = items[-1]["type"]
    return items


def _reasoning(message: Message) -> list[Json]:
    details = message.fields.get("reasoning_details") or ()
    if sealed := [
        d["data"] for d in details if d.get("format") == _ENCRYPTED["format"] and "data" in d
    ]:
        return [{"type": "reasoning", "summary": [], "encrypted_content": data} for data in sealed]
    return []


def _call_item(call_id: str, name: str, arguments: str, tools: dict[str, Json]) -> Json:
    tool = tools.get(name, {"name": name})
    item = {"call_id": call_id} | given(tool, "name", "namespace")
    if tool.get("type") == "custom":
        return {"type": "custom_tool_call", **item, "input": custom_input(arguments)}
    return {"type": "function_call", **item, "arguments": arguments}


def _content(message: Message) -> str | list[Json]:
    if not isinstance(message.content, tuple) or not message.attachments:
        return message.text
    return [_input_part(part) for part in message.content]


def _input_part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"image_url": {"url": url}}:
            detail = part["image_url"].get("detail", "auto")
            return {"type": "input_image", "image_url": url, "detail": detail}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
    return part
