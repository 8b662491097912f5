"""A client's request, read as a history of fingerprinted messages.

A fingerprint covers all that a prompt could show of a message, and nothing of how it is spelled in
JSON. Reasoning is the exception, since most clients drop it: `has_thinking` checks that instead.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.formats.request import number
from fanfold.formats.wire import REMINDER, SYSTEM_ROLES, Wire
from fanfold.message import THINKING_FIELDS, Json, Message, is_text

REPLY_CAPS = ("max_tokens", "max_completion_tokens")

_CONVERSATION_HEADERS = (
    "x-fanfold-conversation",
    "x-conversation-id",
    "x-claude-code-session-id",
    "x-openwebui-chat-id",
    "x-session-id",
    "x-session-affinity",
    "session_id",
)
_SUBAGENT_HEADER = "x-claude-code-agent-id"
_DIGEST_BYTES = 16
_canonical = json.JSONEncoder(sort_keys=True).encode


class Entry(NamedTuple):
    message: Message
    fingerprint: bytes


class History:
    def __init__(self, wire: Wire, raw: bytes, headers: Mapping[str, str], key: str) -> None:
        self.wire = wire
        self.raw = raw
        self.body = body = _checked(raw)
        named = next(filter(None, map(headers.get, _CONVERSATION_HEADERS)), "")
        self.client_id = named
        self.is_named = bool(named)
        """The client says which of its conversations this is."""
        scope = [key, named, headers.get(_SUBAGENT_HEADER), *_users(body, headers)]
        self.seed = _digest(_canonical(scope).encode())
        """Starts every digest, so that nothing matches across keys, users or conversation ids."""
        self.opening_chain = link(self.seed, b"opening")
        """Marks the messages that stand outside a log's order: see `matching`."""
        self.messages: list[Json] = []
        """OpenAI-shaped, without the system prompt."""
        self.fingerprints: list[bytes] = []

        system = {id(message): message for message in wire.system(body)}
        self.system = "\n\n".join(Message.parse(message).text for message in system.values())
        for position, message in enumerate(body["messages"]):
            try:
                if _is_plain(message):  # Nearly all are, and they are read on every request.
                    self.messages.append(message)
                    self.fingerprints.append(
                        self._sealed(message["role"], [message["content"].strip()])
                    )
                    continue
                limits.check_nesting(message, "it")
                if id(message) not in system:
                    for logged in wire.logged(message):
                        self._add(logged)
            except InvalidInput as error:
                raise InvalidInput(f"messages[{position}]: {error}") from None
            except (AttributeError, LookupError, TypeError) as error:
                fault = f"{error} is missing" if isinstance(error, KeyError) else error
                raise InvalidInput(f"messages[{position}] is malformed: {fault}") from None

    def __len__(self) -> int:
        return len(self.messages)

    def _add(self, message: Json) -> None:
        try:
            message = _with_thinking_apart(message)
            essence = _essence(message)
        except (AttributeError, LookupError, TypeError):
            Message.parse(message)  # It names the cause.
            raise
        role, position = message["role"], len(self)
        only_reminds = REMINDER in essence[0] and not without_reminders("".join(essence)).strip()
        if role in SYSTEM_ROLES or (role == "user" and only_reminds):
            message = message | {"role": "system"}
            # It goes before the request that it follows, which must stay the newest message.
            position -= bool(position) and self.messages[-1]["role"] in ("user", "tool")
        self.messages.insert(position, message)
        self.fingerprints.insert(position, self._sealed(message["role"], essence))

    def fingerprint(self, message: Json) -> bytes:
        return self._sealed(message["role"], _essence(message))

    def _sealed(self, role: str, essence: list[str]) -> bytes:
        written = "\0".join([role, *essence])
        return _digest(self.seed + written.encode("utf-8", "surrogatepass"))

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
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def reply_cap(self) -> int | None:
        return max(filter(None, (number(self.body.get(cap)) for cap in REPLY_CAPS)), default=None)

    @property
    def schemas(self) -> tuple[Json, ...]:
        """The tools, and whatever else a server writes into the prompt as it does those."""
        body = self.body
        formats = (body.get("response_format"), body.get("output_config"))
        shapes = (
            f for f in formats if isinstance(f, dict) and f.keys() & {"json_schema", "format"}
        )
        return (*(body.get("tools") or ()), *(body.get("functions") or ()), *shapes)

    @property
    def thinking_size(self) -> int:
        """The characters of reasoning that the client has sent back."""
        replies = (message for message in self.messages if message["role"] == "assistant")
        return sum(len(str(m[name])) for m in replies for name in THINKING_FIELDS if m.get(name))


def link(chain: bytes, fingerprint: bytes) -> bytes:
    """The digest of a history, from that of all but its last message."""
    return _digest(chain + fingerprint)


def chains(start: bytes, fingerprints: Sequence[bytes]) -> list[bytes]:
    return list(accumulate(fingerprints, link, initial=start))[1:]


def without_reminders(text: str) -> str:
    kept, *opened = text.split(REMINDER)
    return kept + "".join(piece.split("</system-reminder>", 1)[-1] for piece in opened)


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


def _checked(raw: bytes) -> Json:
    try:
        body = json.loads(raw)
    except RecursionError:
        raise limits.too_deep("the request's body") from None
    except ValueError as error:
        raise InvalidInput(f"the request's body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise InvalidInput("the request's body must be a JSON object")
    limits.check_nesting(body | {"messages": None}, "the request's body")
    if not body.get("messages"):
        raise InvalidInput("messages must be a list of at least one message")
    for name in ("messages", "tools", "functions"):
        listed = body.get(name) or []
        if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
            raise InvalidInput(f"{name} must be a list of objects")
    if not all(isinstance(tool.get("function", {}), dict) for tool in body.get("tools") or ()):
        raise InvalidInput("a tool's function must be an object")
    for name in REPLY_CAPS:
        if body.get(name) is not None and type(body[name]) is not int:
            raise InvalidInput(f"{name} must be a whole number")
    return body
