"""A client's request, read as a history of fingerprinted messages.

A fingerprint covers all that a prompt could show of a message, and nothing of how it is spelled in
JSON. Reasoning is the exception, since most clients drop it: `has_thinking` checks that instead.
"""

import hashlib
import json
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain, repeat
from typing import NamedTuple

from cachetools import TTLCache

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.formats.request import number
from fanfold.formats.template import SYSTEM_ROLES, conformed
from fanfold.formats.wire import REMINDER, Wire
from fanfold.message import THINKING_FIELDS, Json, Message, is_text

REPLY_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

_CONVERSATION_HEADERS = (
    "x-fanfold-conversation",
    "x-conversation-id",
    "x-claude-code-session-id",
    "thread-id",
    "x-openwebui-chat-id",
    "x-session-id",
    "x-session-affinity",
    "session-id",
    "session_id",
)
_SUBAGENT_HEADER = "x-claude-code-agent-id"
_DIGEST_BYTES = 16
_RECENT_BYTES, _RECENT_SECONDS = 32_000_000, 600
_canonical = json.JSONEncoder(sort_keys=True).encode


class Entry(NamedTuple):
    message: Message
    fingerprint: bytes


class _Reading(NamedTuple):
    item: Json
    logged: list[tuple[Json, bytes]]
    """The messages that it holds, with their fingerprints."""


class RecentHistories:
    """Most of a history was in the last request, and comparing is far quicker than reading."""

    def __init__(self) -> None:
        self._held: TTLCache[bytes, tuple[list[_Reading], int]]
        self._held = TTLCache(_RECENT_BYTES, _RECENT_SECONDS, getsizeof=lambda held: held[1])
        self._lock = threading.Lock()

    def take(self, key: bytes) -> list[_Reading]:
        with self._lock:
            return self._held.get(key, ([], 0))[0]

    def keep(self, key: bytes, readings: list[_Reading], size: int) -> None:
        with self._lock, suppress(ValueError):  # It is larger than the whole cache.
            self._held[key] = readings, size


class History:
    def __init__(
        self,
        wire: Wire,
        raw: bytes,
        headers: Mapping[str, str],
        key: str,
        recent: RecentHistories | None = None,
    ) -> None:
        self.wire = wire
        self.raw = raw
        self.body = body = _checked(wire, raw)
        named = next(filter(None, map(headers.get, _CONVERSATION_HEADERS)), "")
        self.client_id = named
        self.is_named = bool(named)
        """The client says which of its conversations this is."""
        scope = [key, named, headers.get(_SUBAGENT_HEADER), *_users(body, headers)]
        self.seed = _digest(_canonical(scope).encode())
        """Starts every digest, so that nothing matches across keys, users or conversation ids."""
        self.opening_chain = link(self.seed, b"opening")
        """Marks the messages that stand outside a log's order: see `matching`."""
        self.hidden_chain = link(self.seed, b"hidden")
        """Marks the model's calls to fanfold's own tool and their results, which no client sees."""
        self.previous_id: str | None = wire.previous_id(body)
        """The response that it goes on from, in which case it holds only what is new."""
        self.messages: list[Json] = []
        """OpenAI-shaped, without the system prompt or a prefill."""
        self.fingerprints: list[bytes] = []

        place = "the request"
        try:
            self.system = _text_of(wire.system(body))
            self.prefill = _text_of(m for begun in wire.prefill(body) for m in wire.logged(begun))
            """The start of the reply, where the client has written that."""
            self.tools, self.functions = wire.tools(body), wire.functions(body)
            turns = list(wire.turns(body))
            opening = self._key_of(turns) if recent else b""
            earlier = chain(recent.take(opening) if recent else (), repeat(None))
            readings: list[_Reading] = []
            for (position, item), reading in zip(turns, earlier, strict=False):
                if reading is None or reading.item != item:
                    place = f"{wire.field}[{position}]"
                    reading = _Reading(item, self._read(item))
                readings.append(reading)
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {error}") from None
        except RecursionError:
            raise limits.too_deep("a message") from None
        except (AttributeError, LookupError, TypeError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InvalidInput(f"{place} is malformed: {fault}") from None
        for reading in readings:
            for message, fingerprint in reading.logged:
                self._add(message, fingerprint)
        if recent:
            recent.keep(opening, readings, len(raw))

    def __len__(self) -> int:
        return len(self.messages)

    def _key_of(self, turns: list[tuple[int, Json]]) -> bytes:
        """Tells apart most of one caller's histories. Two that share it only cost more time."""
        first = [item for _, item in turns[:1]]
        return _digest(self.seed + _canonical([self.wire.name, first]).encode())

    def _read(self, item: Json) -> list[tuple[Json, bytes]]:
        if _is_plain(item):
            return [(item, self._sealed(item["role"], [item["content"].strip()]))]
        limits.check_nesting(item, "it")
        return [self._fingerprinted(message) for message in self.wire.logged(item)]

    def _fingerprinted(self, message: Json) -> tuple[Json, bytes]:
        try:
            message = _with_thinking_apart(message)
            essence = _essence(message)
        except (AttributeError, LookupError, TypeError):
            Message.parse(message)  # It names the cause.
            raise
        role = message["role"]
        only_reminds = REMINDER in essence[0] and not without_reminders("".join(essence)).strip()
        if role in SYSTEM_ROLES or (role == "user" and only_reminds):
            message = message | {"role": "system"}
        return message, self._sealed(message["role"], essence)

    def _add(self, message: Json, fingerprint: bytes) -> None:
        position = len(self.messages)
        if message["role"] == "system" and position:
            # It goes before the request that it follows, which must stay the newest message.
            position -= self.messages[-1]["role"] in ("user", "tool")
        self.messages.insert(position, message)
        self.fingerprints.insert(position, fingerprint)

    def fingerprint(self, message: Json) -> bytes:
        return self._sealed(message["role"], _essence(message))

    def _sealed(self, role: str, essence: list[str]) -> bytes:
        written = "\0".join([role, *essence])
        return _digest(self.seed + written.encode("utf-8", "surrogatepass"))

    def response_key(self, response_id: str) -> bytes:
        return link(self.seed, b"response " + response_id.encode("utf-8", "surrogatepass"))

    @property
    def lasting_system(self) -> str:
        """What a request that goes on from this one inherits: all but `instructions`."""
        return _text_of(self.wire.system(self.body | {"instructions": None}))

    def inherit(self, system: str) -> None:
        """Take on an earlier request's `lasting_system`."""
        if system and system not in self.lasting_system:
            items, own = self.wire.items(self.body), self.wire.system(self.body)
            repeated = {id(message) for message in own if _text_of([message]) in system}
            kept = (item for item in items if id(item) not in repeated)
            self.body[self.wire.field] = [{"role": "system", "content": system}, *kept]
            self.system = _text_of(self.wire.system(self.body))

    def said(self, index: int) -> Message:
        try:
            return Message.parse(self.messages[index]).within_limit()
        except InvalidInput as error:
            raise InvalidInput(f"message {index + 1} of the history: {error}") from None

    def entry(self, index: int) -> Entry:
        """Only messages that are to be logged are worth the time to check in full."""
        message = self.said(index)
        # What came before the latest reply may have been said at any time.
        return Entry(replace(message, dated=index >= self.last_reply), self.fingerprints[index])

    def since(self, start: int) -> list[Entry]:
        return [self.entry(index) for index in range(start, len(self))]

    def has_thinking(self, thinking: Json) -> bool:
        """Whether all of this reasoning is in the request."""
        return self._thoughts.issuperset(_strings(thinking))

    @cached_property
    def _thoughts(self) -> set[str]:
        return {*_strings([m.get(name) for m in self.messages for name in THINKING_FIELDS])}

    @cached_property
    def last_reply(self) -> int:
        """The position of the latest assistant message, or -1."""
        latest_first = range(len(self) - 1, -1, -1)
        return next((i for i in latest_first if self.messages[i]["role"] == "assistant"), -1)

    @property
    def suits_templates(self) -> bool:
        """Whether every chat template would take the request as it is."""
        if len(self.wire.system(self.body)) > 1:
            return False
        # Reminders are logged with the results that they follow, but a server makes a turn of them.
        is_reminded = any(m["role"] == "tool" and REMINDER in str(m) for m in self.messages)
        if is_reminded and self.wire.name == "anthropic":
            return False
        return conformed(self.messages) == self.messages and not any(
            message["role"] == "system" for message in self.messages
        )

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def is_stored(self) -> bool:
        """Whether a later request may go on from the reply by its id."""
        return self.wire.name == "responses" and self.body.get("store") is not False

    @property
    def reply_cap(self) -> int | None:
        return max(filter(None, (number(self.body.get(cap)) for cap in REPLY_CAPS)), default=None)

    @property
    def schemas(self) -> tuple[Json, ...]:
        """All that takes room in the prompt beside the system prompt and the messages."""
        tools = (tool for tool in self.tools if not tool.get("defer_loading"))
        return (*tools, *(self.body.get("functions") or ()), *self.extras)

    @property
    def extras(self) -> tuple[Json, ...]:
        """Those of `schemas` that are not tools: the reply's format, and its prefill."""
        formats = (self.body.get(name) for name in ("response_format", "output_config", "text"))
        shapes = (
            f for f in formats if isinstance(f, dict) and f.keys() & {"json_schema", "format"}
        )
        return (*shapes, *([{"prefill": self.prefill}] if self.prefill else ()))

    @cached_property
    def thinking_size(self) -> int:
        """The characters of reasoning that the client has sent back."""
        replies = (message for message in self.messages if message["role"] == "assistant")
        return sum(len(str(m[name])) for m in replies for name in THINKING_FIELDS if m.get(name))


def link(earlier: bytes, fingerprint: bytes) -> bytes:
    """The digest of a history, from that of all but its last message."""
    return _digest(earlier + fingerprint)


def chains(start: bytes, fingerprints: Sequence[bytes]) -> list[bytes]:
    return list(accumulate(fingerprints, link, initial=start))[1:]


def without_reminders(text: str) -> str:
    kept, *opened = text.split(REMINDER)
    return kept + "".join(piece.split("</system-reminder>", 1)[-1] for piece in opened)


def _text_of(messages: Iterable[Json]) -> str:
    return "\n\n".join(Message.parse(message).text for message in messages)


def _is_plain(message: Json) -> bool:
    content = message.get("content")
    is_speech = len(message) == 2 and message.get("role") in ("user", "assistant")
    return is_speech and type(content) is str and "<" not in content


def _users(body: Json, headers: Mapping[str, str]) -> list[object]:
    """Whom the client says that it acts for."""
    metadata = body.get("metadata")
    given = [body.get("user"), body.get("safety_identifier"), headers.get("x-openwebui-user-id")]
    given.append(metadata.get("user_id") if isinstance(metadata, dict) else None)
    return [user for user in given if user not in (None, "")]


def _with_thinking_apart(message: Json) -> Json:
    content = message.get("content")
    if message["role"] == "assistant" and isinstance(content, str):
        thinking, closed, text = content.lstrip().partition("</think>")
        if closed and thinking.startswith("<think>"):
            thinking = thinking.removeprefix("<think>")
            return message | {"content": text.lstrip(), "reasoning_content": thinking}
    return message


def _essence(message: Json) -> list[str]:
    content, rest = message.get("content") or "", []
    if not isinstance(content, str):
        rest = [_canonical(part) for part in content if not is_text(part)]
        content = "".join(part["text"] for part in content if is_text(part))
    rest = [*filter(None, map(message.get, ("name", "tool_call_id"))), *rest]
    for call in (message.get("tool_calls") or ()) if message["role"] == "assistant" else ():
        function = call["function"]
        rest += [call.get("id") or "", function["name"], _arguments(function.get("arguments"))]
    return [content.strip(), *rest]


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _arguments(written: object) -> str:
    try:
        return _canonical(limits.loads(written or "{}") if isinstance(written, str) else written)
    except ValueError:
        return str(written)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


def _checked(wire: Wire, raw: bytes) -> Json:
    try:
        body = json.loads(raw)
    except RecursionError:
        raise limits.too_deep("the request's body") from None
    except ValueError as error:
        raise InvalidInput(f"the request's body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise InvalidInput("the request's body must be a JSON object")
    limits.check_nesting(body | {wire.field: None}, "the request's body")
    if not body.get(wire.field):
        raise InvalidInput(f"{wire.field} must be a list of at least one message")
    for name in (wire.field, "tools", "functions"):
        listed = wire.items(body) if name == wire.field else body.get(name) or []
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            raise InvalidInput(f"{name} must be a list of objects")
    if not all(isinstance(tool.get("function", {}), dict) for tool in body.get("tools") or ()):
        raise InvalidInput("a tool's function must be an object")
    for name in REPLY_CAPS:
        if body.get(name) is not None and type(body[name]) is not int:
            raise InvalidInput(f"{name} must be a whole number")
    return body
