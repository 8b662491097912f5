"""What each wire format's codec offers. Nothing outside a codec knows how its format is spelled.

A codec decodes and encodes requests, replies and stream events. Messages leave it in the log's
shape, and every method that takes a request's body leaves that unchanged.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from fanfold.formats.reply import Counts, Event, Reader, Writer
from fanfold.formats.request import Request
from fanfold.formats.sse import DONE, ServerEvent, event_of
from fanfold.message import Json

REMINDER = "<system-reminder>"

_MOST_BREAKPOINTS = 4
_LONGEST_PREFILL = 2000
_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")


class Codec(ABC):
    name: str
    path: str
    """Its route, under /v1."""
    field = "messages"
    """Where a body holds its history."""
    reply_cap = "max_tokens"
    """Where it limits the reply."""
    keep_alive = b": waiting for the model\n\n"
    result_images = True
    """Whether it has a place for an image in a tool's result."""
    separator = "\n\n"
    """What the log puts between the texts of one reply."""
    reader: type[Reader]
    writer: type[Writer]

    # Decoding a request

    @abstractmethod
    def system(self, body: Json) -> list[Json]:
        """The system prompt, as messages."""

    def prefill(self, body: Json) -> list[Json]:
        """The last message, if it is a reply that the client has begun for the model."""
        *earlier, last = body[self.field]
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
        return (pair for pair in enumerate(body[self.field]) if id(pair[1]) not in apart)

    def is_reply(self, item: Json) -> bool:
        """Whether the model wrote this item."""
        return item.get("role") == "assistant"

    def is_lasting(self, item: Json) -> bool:
        """Whether this item bears on every later request, as one that loads a tool does."""
        return False

    @abstractmethod
    def decode(self, turn: Json) -> Iterator[Json]:
        """The messages in one of `turns`."""

    def previous_id(self, body: Json) -> str | None:
        """The earlier response whose history this request leaves out."""
        return None

    def is_stored(self, body: Json) -> bool:
        """Whether a later request may go on from the reply by its id."""
        return False

    def tools(self, body: Json) -> list[Json]:
        """The tools for a rebuilt prompt, which may have lost the message that loaded one."""
        return list(body.get("tools") or ())

    @abstractmethod
    def functions(self, body: Json) -> list[Json]:
        """The tools as Chat Completions functions, less those that only a vendor can run."""

    @abstractmethod
    def decode_options(self, body: Json) -> Request:
        """What a body asks for beside its messages and tools."""

    # Encoding a request

    @abstractmethod
    def encode(self, request: Request) -> Json:
        """The fields that hold its messages and tools. Those that are None are not to be sent."""

    @abstractmethod
    def encode_options(self, options: Json) -> Json:
        """From a request's `options`."""

    @abstractmethod
    def tool(self, function: Json) -> Json:
        """A tool in this format, from a name, a description and parameters."""

    # Sending a client's request on in its own format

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
    def everything(self, body: Json) -> list[Json]:
        """All of a body's messages for a receipt, system prompt first."""

    # Replies

    @abstractmethod
    def is_answer(self, value: Json) -> bool:
        """Whether this is a whole answer in this format."""

    @abstractmethod
    def counts(self, usage: Json) -> Counts: ...

    @abstractmethod
    def event(self, payload: Json) -> Event: ...

    def is_last(self, event: ServerEvent) -> bool:
        """Gateways end streams of every format as Chat Completions does."""
        return event.data == DONE

    def is_preamble(self, event: ServerEvent) -> bool:
        """Whether it comes before the server has read the prompt, so that a refusal may follow."""
        return not event.data

    def model(self, name: str) -> Json:
        """The least that an entry in the list of models may hold."""
        return {"id": name, "object": "model", "created": 0, "owned_by": "fanfold"}

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, error: Json) -> bytes:
        return event_of({"error": error["error"]}).raw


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


def thinking_at(effort: object, options: Json) -> Request:
    """For a format in which one field says both whether to think and how hard."""
    if effort is None:
        return Request((), options=options)
    if effort == "none":
        return Request((), thinking=False, options=options)
    return Request((), thinking=True, effort=str(effort), options=options)
