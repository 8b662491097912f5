"""What a wire format must offer, and Chat Completions, whose shape the log itself uses."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import takewhile

from fanfold.formats.blocks import tool_call
from fanfold.formats.request import Request, mark_cache
from fanfold.formats.sse import event_of
from fanfold.formats.template import SYSTEM_ROLES, conformed
from fanfold.message import Json

REMINDER = "<system-reminder>"

_MOST_BREAKPOINTS = 4
_LONGEST_PREFILL = 2000
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_OPTIONS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "tool_choice", "parallel_tool_calls"),
    *("response_format", "continue_final_message", "add_generation_prompt"),
)


class Wire(ABC):
    """Every method that takes a body leaves it unchanged."""

    name: str
    path: str
    field = "messages"
    """Where a body holds its history."""
    keep_alive = b": waiting for the model\n\n"
    result_images = True

    # Reading a request

    def items(self, body: Json) -> list[Json]:
        items: list[Json] = body[self.field]
        return items

    @abstractmethod
    def system(self, body: Json) -> list[Json]:
        """The system prompt, as messages."""

    def prefill(self, body: Json) -> list[Json]:
        """The last message, if it is a reply that the client has begun for the model."""
        *earlier, last = self.items(body)
        kinds = [block.get("type") for block in blocks_in([last])]
        if last.get("role") != "assistant" or last.get("tool_calls") or "tool_use" in kinds:
            return []
        # Some agents end every request on an observation, which may need to be excerpted.
        is_flagged = last.get("prefix") or last.get("partial") or body.get("continue_final_message")
        is_exact = is_flagged or "server_tool_use" in kinds or len(str(last)) <= _LONGEST_PREFILL
        return [last] if is_exact and any(m.get("role") == "user" for m in earlier) else []

    def turns(self, body: Json) -> Iterable[tuple[int, Json]]:
        """All but the system prompt and the prefill, each with its position."""
        apart = {id(message) for message in (*self.system(body), *self.prefill(body))}
        return (pair for pair in enumerate(self.items(body)) if id(pair[1]) not in apart)

    @abstractmethod
    def logged(self, message: Json) -> Iterator[Json]:
        """One of `turns`, OpenAI-shaped."""

    def previous_id(self, body: Json) -> str | None:
        """The earlier response whose history this request leaves out."""
        return None

    def tools(self, body: Json) -> list[Json]:
        """The tools for a rebuilt prompt, which may have lost the message that loaded one."""
        return list(body.get("tools") or ())

    # Sending it on in the same format

    @abstractmethod
    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        """A body's `field`, with these turns for its own and a cache breakpoint if asked."""

    def rewritten(self, body: Json, turns: Request, *, cached: bool) -> Json:
        """A whole body around `rebuilt`. The turns' tools, in this format, follow the client's."""
        tools = [*self.tools(body), *turns.tools]
        changes = {self.field: self.rebuilt(body, turns, cached=cached)}
        return body | changes | ({"tools": tools} if tools or body.get("tools") else {})

    @abstractmethod
    def with_one_system_turn(self, body: Json) -> Json:
        """For a body that `rewritten` gave, whose turns already hold no system message."""

    @abstractmethod
    def tool(self, function: Json) -> Json:
        """A tool in this format, from a name, a description and parameters."""

    @abstractmethod
    def everything(self, body: Json) -> list[Json]:
        """All of a body's messages for a receipt, system prompt first."""

    # Sending it on in another format

    @abstractmethod
    def functions(self, body: Json) -> list[Json]:
        """The tools as Chat Completions functions, less those that only a vendor can run."""

    @abstractmethod
    def options(self, body: Json) -> Json:
        """Sampling, tool choice and the reply's format, as Chat Completions fields."""

    @abstractmethod
    def thinking(self, body: Json) -> bool | None:
        """Whether the client asks for reasoning. None leaves it to the model."""

    # Answering

    def model(self, name: str) -> Json:
        """The least that an entry in the list of models may hold."""
        return {"id": name, "object": "model", "created": 0, "owned_by": "fanfold"}

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, error: Json) -> bytes:
        return event_of({"error": error["error"]}).raw


class ChatCompletions(Wire):
    name = "openai"
    path = "chat/completions"
    result_images = False

    def system(self, body: Json) -> list[Json]:
        return list(takewhile(lambda m: m.get("role") in SYSTEM_ROLES, body["messages"]))

    def logged(self, message: Json) -> Iterator[Json]:
        content = message.get("content")
        if isinstance(calls := message.get("tool_calls"), list):
            message = message | {"tool_calls": [*map(_as_function_call, calls)]}
        if isinstance(content, list):
            yield message | {"content": [unmarked(part) for part in content]}
        elif content is None and message.get("role") == "assistant":
            yield message | {"content": None}
        else:
            yield message

    def rebuilt(self, body: Json, turns: Request, *, cached: bool) -> list[Json]:
        messages = [dict(message) for message in turns.messages]
        if cached and has_breakpoint_left(body, self.system(body)):
            mark_cache(messages, turns.stable - 1)
            keep_lifetime(body, messages)
        if self._custom(body):
            for message in messages:
                if "tool_calls" in message:
                    message["tool_calls"] = self.calls(body, message["tool_calls"])
        return [*self.system(body), *messages, *self.prefill(body)]

    def with_one_system_turn(self, body: Json) -> Json:
        return body | {"messages": conformed(body["messages"])}

    def calls(self, body: Json, logged: Iterable[Json]) -> list[Json]:
        """Logged calls as this client knows them."""
        custom = [tool.get("name") for tool in self._custom(body)]
        return [_as_custom_call(c) if c["function"]["name"] in custom else c for c in logged]

    def _custom(self, body: Json) -> list[Json]:
        return [t["custom"] for t in self.tools(body) if isinstance(t.get("custom"), dict)]

    def tool(self, function: Json) -> Json:
        return {"type": "function", "function": function}

    def everything(self, body: Json) -> list[Json]:
        return list(body["messages"])

    def functions(self, body: Json) -> list[Json]:
        plain = [tool for tool in self.tools(body) if "function" in tool]
        return [*plain, *(self.tool(custom_as_function(tool)) for tool in self._custom(body))]

    def options(self, body: Json) -> Json:
        return given(body, *_OPTIONS)

    def thinking(self, body: Json) -> bool | None:
        effort = body.get("reasoning_effort")
        return None if effort is None else effort != "none"


OPENAI = ChatCompletions()


def given(body: Json, *names: str) -> Json:
    return {name: body[name] for name in names if body.get(name) is not None}


def blocks_in(messages: Iterable[Json]) -> Iterator[Json]:
    for message in messages:
        if isinstance(message.get("content"), list):
            yield from (block for block in message["content"] if isinstance(block, dict))


def has_breakpoint_left(body: Json, system: list[Json]) -> bool:
    """A marker on the body itself already follows the last message."""
    marked = (*blocks_in(system), *(body.get("tools") or ()))
    used = sum("cache_control" in held for held in marked)
    return used < _MOST_BREAKPOINTS and "cache_control" not in body


def unmarked(part: Json) -> Json:
    """Cache markers move from call to call, so they are no part of what was said."""
    return {key: value for key, value in part.items() if key not in _CACHE_MARKERS}


def keep_lifetime(body: Json, messages: list[Json]) -> None:
    """Give our breakpoint the client's own terms, such as a lifetime of an hour."""
    terms = [b["cache_control"] for b in blocks_in(body["messages"]) if b.get("cache_control")]
    for block in blocks_in(messages):
        if terms and "cache_control" in block:
            block["cache_control"] = terms[-1]


def undeferred(tool: Json) -> Json:
    return {key: value for key, value in tool.items() if key != "defer_loading"}


# A custom tool takes plain text, which the log and other formats keep as a function's one argument.


def custom_as_function(tool: Json) -> Json:
    text: Json = {"type": "string"}
    match tool.get("format"):
        case {"definition": grammar} | {"grammar": {"definition": grammar}}:
            text["description"] = f"Text in this grammar:\n{grammar}"
    parameters = {"type": "object", "properties": {"input": text}, "required": ["input"]}
    return given(tool, "name", "description") | {"parameters": parameters}


def custom_input(arguments: str) -> str:
    try:
        return str(json.loads(arguments)["input"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return arguments


def _as_function_call(call: Json) -> Json:
    match call:
        case {"type": "custom", "id": str(call_id), "custom": {"name": str(name), "input": text}}:
            return tool_call(call_id, name, {"input": text})
    return call


def _as_custom_call(call: Json) -> Json:
    name, text = call["function"]["name"], custom_input(call["function"]["arguments"])
    return {"id": call["id"], "type": "custom", "custom": {"name": name, "input": text}}
