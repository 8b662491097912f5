"""A client's request, read as a history of fingerprinted messages.

A fingerprint covers all that a prompt could show of a message, and nothing of how it is spelled in
JSON. Reasoning is the exception, since most clients drop it: `has_thinking` checks that instead.

A history has three stretches. Its opening, up to the first reply, is short and always read. So is
its end, from the last reply or from before a cache marker, since clients move those. What lies
between is settled: if those bytes came with the last request too, they are not parsed again.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from msgspec import Raw

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.formats import commands
from fanfold.formats.body import REPLY_CAPS, Body, parse, split
from fanfold.formats.codec import REMINDER, Codec, blocks_in
from fanfold.formats.request import number
from fanfold.formats.template import SYSTEM_ROLES, conformed
from fanfold.formats.thinking import split_thinking
from fanfold.message import THINKING_FIELDS, Json, Message, is_text
from fanfold.parts import strings_in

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
_PARENT_HEADERS = ("x-parent-session-id", "x-codex-parent-thread-id")
_DIGEST_BYTES = 16
_canonical = json.JSONEncoder(sort_keys=True).encode


class Entry(NamedTuple):
    message: Message
    fingerprint: bytes


class Settled(NamedTuple):
    """A history's items from its first reply up to a later one, and all that was read from them."""

    items: Sequence[Raw] = ()
    lasting: Sequence[Json] = ()
    """Those that a codec must still see: the first, and any with a tool or a marker."""
    messages: Sequence[Json] = ()
    fingerprints: Sequence[bytes] = ()
    prefix_hashes: Sequence[bytes] = ()
    """Unlike the rest, these begin with the opening."""
    thoughts: frozenset[str] = frozenset()
    thinking_size: int = 0


Earlier = Callable[[bytes], Settled | None]
"""Gives the `settled` of the last history with this `key`."""


class History:
    def __init__(
        self,
        codec: Codec,
        raw: bytes,
        headers: Mapping[str, str],
        api_key: str,
        earlier: Earlier = lambda key: None,
        *,
        is_own: bool = False,
        split: Callable[[bytes, str], Body] = split,
    ) -> None:
        """One that `is_own` is the caller's own conversation, whichever user it names."""
        self.codec = codec
        self.raw = raw
        self.is_own = is_own
        fields, self.items, self._is_strict, may_hold_command = split(raw, codec.field)
        self.parent_id = parent_of(headers)
        """If it is a subagent's, the id of the conversation that started that."""
        self.commands = commands.Commands(self.items, [], None)
        # A subagent's user is a model, and a wrapped program's users may be strangers.
        if may_hold_command and not (is_own or self.parent_id):
            self.commands = commands.taken_from(self.items)
        self.is_edited = self.commands.items is not self.items and self.commands.items != self.items
        self.items = self.commands.items
        self.client_id = next(filter(None, map(headers.get, _CONVERSATION_HEADERS)), "")
        self.is_named = bool(self.client_id)
        """The client says which of its conversations this is."""
        users = () if is_own else _users(fields, headers)
        scope = [api_key, self.client_id, headers.get(_SUBAGENT_HEADER), *users]
        self.seed = _digest(_canonical(scope).encode())
        """Starts every digest, so that nothing matches across keys, users or conversation ids."""
        self.opening_chain = link(self.seed, b"opening")
        """The prefix hash of messages that stand outside a log's order: see `matching`."""
        self.hidden_chain = link(self.seed, b"hidden")
        """That of the model's calls to fanfold's tool and their results, which no client sees."""
        self.previous_id: str | None = codec.previous_id(fields)
        """The response that it goes on from, in which case it holds only what is new."""
        self.body = fields
        """Its history has only what a rebuilt request needs. `items` has all of it."""
        self.messages: list[Json] = []
        """In the log's shape, without the system prompt or a prefill."""
        self.fingerprints: list[bytes] = []
        self.prefix_hashes: list[bytes] = []
        """For each message, the digest of it and all before it."""
        self.key = b""
        """Tells apart most histories. Two that share it only cost more time."""
        self.settled = Settled()
        self._unsettled_from = 0
        self._entries: dict[int, list[Entry]] = {}

        self._place = "the request"
        try:
            self._read(earlier)
            self._place = "the request"
            self.system = _text_of(codec.system(self.body))
            begun = (m for item in codec.prefill(self.body) for m in codec.decode(item))
            self.prefill = _text_of(begun)
            """The start of the reply, where the client has written that."""
            self.tools, self.functions = codec.tools(self.body), codec.functions(self.body)
        except InvalidInput as error:
            raise InvalidInput(f"{self._place}: {error}") from None
        except RecursionError:
            raise limits.too_deep("a message") from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            fault = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InvalidInput(f"{self._place} is malformed: {fault}") from None

    def __len__(self) -> int:
        return len(self.messages)

    def _read(self, earlier: Earlier) -> None:
        codec, head = self.codec, list[Json]()
        for item in self.items:
            head.append(self._parsed(item))
            if codec.is_reply(head[-1]):
                break
        if len(head) == len(self.items):  # No exchange is complete.
            self._add_turns(head, range(len(head)))
            self.body[codec.field], self.prefix_hashes = head, chains(self.seed, self.fingerprints)
            return

        first = len(head) - 1
        self._add_turns(head, range(first))
        opening = len(self.messages)
        self.key = _digest(
            b"".join([self.seed, codec.name.encode(), *self.fingerprints, self.items[first]])
        )
        known = earlier(self.key)
        # A last reply is a prefill only if a user spoke before it, so that must be in sight.
        is_clear = any(item.get("role") == "user" for item in head)
        is_clear = is_clear or not codec.is_reply(self._parsed(self.items[-1]))
        if known is None or not (is_clear and self._goes_on_from(known, first)):
            known = Settled()
        self.messages += known.messages
        self.fingerprints += known.fingerprints
        recent = [self._parsed(item) for item in self.items[first + len(known.items) :]]
        unsettled = [*head[:first], *recent]
        replies = self._add_turns(unsettled, range(first, len(unsettled)), len(known.items))
        self.body[codec.field] = [*head[:first], *known.lasting, *recent]
        hashed = known.prefix_hashes
        start = hashed[-1] if hashed else self.seed
        self.prefix_hashes = [*hashed, *chains(start, self.fingerprints[len(hashed) :])]

        self.settled = known
        marked = (i for i in range(first, len(unsettled)) if _is_marked(unsettled[i]))
        first_marked = next(marked, len(unsettled))
        ends = [reply for reply in replies[1:] if reply[0] <= first_marked] or replies[1:-1]
        if ends:
            position, end = ends[-1]
            added = self.messages[opening + len(known.messages) : end]
            settling = recent[: position - first]
            lasting = [*(known.lasting or settling[:1])]
            others = settling if known.lasting else settling[1:]
            lasting += (item for item in others if codec.is_lasting(item) or _is_marked(item))
            self.settled = Settled(
                self.items[first : position + len(known.items)],
                lasting,
                self.messages[opening:end],
                self.fingerprints[opening:end],
                self.prefix_hashes[:end],
                known.thoughts | _thoughts_in(added),
                known.thinking_size + _thinking_size(added),
            )
        self._unsettled_from = opening + len(self.settled.messages)

    def _goes_on_from(self, known: Settled, first: int) -> bool:
        end = first + len(known.items)
        if end >= len(self.items) or self.items[first:end] != known.items:
            return False
        return self.codec.is_reply(self._parsed(self.items[end]))

    def _parsed(self, item: Raw) -> Json:
        parsed = parse(item)
        if not isinstance(parsed, dict):
            raise InvalidInput(f"{self.codec.field} must be a list of objects")
        return parsed

    def _add_turns(
        self, items: list[Json], among: range, skipped: int = 0
    ) -> list[tuple[int, int]]:
        """Gives the position of each reply among the items, and among the messages."""
        codec, replies = self.codec, []
        for position, turn in codec.turns(self.body | {codec.field: items}):
            if position not in among:
                continue
            self._place = f"{codec.field}[{position + skipped}]"
            if codec.is_reply(items[position]):
                replies.append((position, len(self.messages)))
            if _is_plain(turn):
                self._add(turn, self._sealed(turn["role"], [turn["content"].strip()]))
                continue
            limits.check_nesting(turn, "it")
            for message in codec.decode(turn):
                self._add(*self._fingerprinted(message))
        return replies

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
        follows_request = position and self.messages[-1]["role"] in ("user", "tool")
        if message["role"] == "system" and follows_request:
            position -= 1  # The request must stay the newest message.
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
        return _text_of(self.codec.system(self.body | {"instructions": None}))

    def inherit(self, system: str) -> None:
        """Take on an earlier request's `lasting_system`."""
        if system and system not in self.lasting_system:
            items, own = self.body[self.codec.field], self.codec.system(self.body)
            repeated = {id(message) for message in own if _text_of([message]) in system}
            kept = (item for item in items if id(item) not in repeated)
            self.body[self.codec.field] = [{"role": "system", "content": system}, *kept]
            self.system = _text_of(self.codec.system(self.body))

    def said(self, index: int) -> Message:
        try:
            return Message.parse(self.messages[index]).within_limit()
        except InvalidInput as error:
            raise InvalidInput(f"message {index + 1} of the history: {error}") from None

    def entry(self, index: int) -> Entry:
        """Only messages that are to be logged are worth the time to check in full."""
        message = self.said(index)
        # What came before the latest reply may have been said at any time.
        dated = index >= self.last_reply or (self.is_own and message.at is not None)
        return Entry(message if dated else message.labelled(dated=False), self.fingerprints[index])

    def since(self, start: int) -> list[Entry]:
        if start not in self._entries:
            self._entries[start] = [self.entry(index) for index in range(start, len(self))]
        return self._entries[start]

    def has_thinking(self, thinking: Json) -> bool:
        """Whether all of this reasoning is in the request."""
        return self._recent_thoughts.issuperset({*strings_in(thinking)} - self.settled.thoughts)

    @cached_property
    def _recent_thoughts(self) -> set[str]:
        return _thoughts_in(self.messages[self._unsettled_from :])

    @cached_property
    def last_reply(self) -> int:
        """The position of the latest assistant message, or -1."""
        latest_first = range(len(self) - 1, -1, -1)
        return next((i for i in latest_first if self.messages[i]["role"] == "assistant"), -1)

    @property
    def suits_templates(self) -> bool:
        """Whether every chat template would take the request as it is."""
        if len(self.codec.system(self.body)) > 1:
            return False
        # Reminders are logged with the results that they follow, but a server makes a turn of them.
        is_reminded = any(m["role"] == "tool" and REMINDER in str(m) for m in self.messages)
        if is_reminded and self.codec.name == "anthropic":
            return False
        return conformed(self.messages) == self.messages and not any(
            message["role"] == "system" for message in self.messages
        )

    def whole(self) -> list[Raw] | list[Json]:
        """All of its items, for `encode`, which can mend only those that are parsed."""
        return self.items if self._is_strict else [*map(parse, self.items)]

    def everything(self) -> list[Json]:
        """All of the request's messages as it wrote them, system prompt first."""
        return self.codec.everything(self.body | {self.codec.field: [*map(parse, self.items)]})

    @property
    def marks_cache(self) -> bool:
        """Whether the client sets cache breakpoints."""
        holders = (
            self.body,
            *self.tools,
            *self.codec.system(self.body),
            *self.body[self.codec.field],
        )
        return any(map(_is_marked, holders))

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def is_stored(self) -> bool:
        """Whether a later request may go on from the reply by its id."""
        return self.codec.is_stored(self.body)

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
        return self.settled.thinking_size + _thinking_size(self.messages[self._unsettled_from :])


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


def _is_marked(item: Json) -> bool:
    return any("cache_control" in held for held in (item, *blocks_in([item])))


def _thoughts_in(messages: list[Json]) -> set[str]:
    return {*strings_in([m[name] for m in messages for name in THINKING_FIELDS if name in m])}


def _thinking_size(messages: list[Json]) -> int:
    replies = (message for message in messages if message["role"] == "assistant")
    return sum(len(str(m[name])) for m in replies for name in THINKING_FIELDS if m.get(name))


def _is_plain(message: Json) -> bool:
    content = message.get("content")
    is_speech = len(message) == 2 and message.get("role") in ("user", "assistant")
    return is_speech and type(content) is str and "<" not in content


def parent_of(headers: Mapping[str, str]) -> str:
    if headers.get(_SUBAGENT_HEADER):
        return headers.get("x-claude-code-session-id", "")
    return next(filter(None, map(headers.get, _PARENT_HEADERS)), "")


def _users(body: Json, headers: Mapping[str, str]) -> list[object]:
    """Whom the client says that it acts for."""
    metadata = body.get("metadata")
    given = [body.get("user"), body.get("safety_identifier"), headers.get("x-openwebui-user-id")]
    given.append(metadata.get("user_id") if isinstance(metadata, dict) else None)
    return [user for user in given if user not in (None, "")]


def _with_thinking_apart(message: Json) -> Json:
    content = message.get("content")
    if message["role"] == "assistant" and isinstance(content, str) and "</think>" in content:
        apart = split_thinking(content)
        if apart.text != content:
            return message | {"content": apart.text, "reasoning_content": apart.thinking}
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


def _arguments(written: object) -> str:
    try:
        return _canonical(limits.loads(written or "{}") if isinstance(written, str) else written)
    except ValueError:
        return str(written)


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]
