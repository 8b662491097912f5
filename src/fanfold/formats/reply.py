"""A reply in no particular wire format: its pieces, its usage, and the events that carry it."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fanfold.formats.request import well_formed
from fanfold.formats.sse import ServerEvent, event_of
from fanfold.message import Json, Message

Kind = Literal["thinking", "text"]
SlotKind = Literal["thinking", "text", "input", "json"]
"""A call's `input` is text or a JSON value, and `json` is a piece of its arguments."""


@dataclass(frozen=True)
class Delta:
    """A piece of a reply as it streams."""

    text: str = ""
    thinking: str = ""


@dataclass(frozen=True)
class Usage:
    """What the server reported. Anything that it left out is None."""

    prompt_tokens: int | None = None
    """The whole prompt, cached or not."""
    reply_tokens: int | None = None
    cached_tokens: int | None = None
    cost: float | None = None
    """In US dollars: reported, or worked out from the tokens."""


class Counts(NamedTuple):
    """A server's usage, with all that a price may depend on."""

    prompt: int | None = None
    reply: int | None = None
    cache_read: int | None = None
    cache_write: int = 0
    cache_write_1h: int = 0
    cost: float | None = None


@dataclass(frozen=True)
class Completion:
    message: Message
    finish: str
    """`stop`, `tool_calls`, `length` or `content_filter`."""
    usage: Usage
    logprobs: Sequence[tuple[str, dict[str, float]]] = ()
    """Each token with the candidates for its place, if asked for and if the server tells."""


class Slot(NamedTuple):
    """Where an event holds something that the model wrote."""

    holder: Json
    key: str
    kind: SlotKind
    place: str
    """Pieces with the same place are one text."""


class Mention(NamedTuple):
    """Where an event speaks of one part of the reply."""

    holder: Json
    key: str | None
    """The holder's field that numbers the part, if it has one."""
    call: Json | None = None
    """Has the `name`, if this shows the part to be a call that the client would run."""
    among: list[Json] | None = None
    """The list that the holder is in, unless the whole event is about this part."""


@dataclass
class Event:
    """A stream's event or a whole answer. Its fields point into `payload`, for editing it."""

    payload: Json
    head: Json
    """What holds the reply's `id`."""
    stage: Literal["opening", "middle", "closing"] = "middle"
    is_whole: bool = False
    slots: list[Slot] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    parts: list[Json] | None = None
    """All of the reply's parts, where it lists them."""
    one_text: Json | None = None
    """What holds the `content`, in a format whose replies have only one text."""
    openers: list[tuple[Json, str]] = field(default_factory=list)
    """Fields that may come only once, at the start of a reply."""
    closers: list[tuple[Json, str]] = field(default_factory=list)
    """Fields that tell a client that the reply has ended."""
    tools: list[Json] = field(default_factory=list)
    """The request's tools, where it repeats them."""
    serial: str | None = None
    """The payload's field that numbers the events."""

    def add_slots(self, holder: Json, place: object, **kinds: SlotKind) -> None:
        for key, kind in kinds.items():
            if holder.get(key):
                self.slots.append(Slot(holder, key, kind, f"{place} {key}"))


class Reader(ABC):
    """Puts one reply together from its events, however the server cut them."""

    def __init__(self) -> None:
        self.finish: str | None = None
        """`stop`, `length` or `content_filter`, once the server has said that the reply ended."""
        self.abandoned: str | None = None
        """The server's word for it, if it gave up on the reply."""
        self.error: Json | None = None
        """An event that reports a failure."""
        self.usage: Json = {}
        self.logprobs: list[tuple[str, dict[str, float]]] = []

    @abstractmethod
    def add(self, event: Json) -> Iterator[Delta]:
        """Take in an event, or a whole answer that was not streamed."""

    def end(self) -> Iterator[Delta]:
        """Whatever was held back."""
        return iter(())

    @abstractmethod
    def message(self) -> Message: ...


def delta(text: str = "", thinking: str = "") -> Delta:
    return Delta(well_formed(text), well_formed(thinking))


class Writer(ABC):
    """For one reply: `write` each piece, then `finish`. After that, `whole` is the same unstreamed.

    Calls come with the finish, so a client never gets half of one.
    """

    def __init__(self, body: Json, model: str) -> None:
        self.whole: Json = {}
        self._body, self._model = body, model
        self._id, self._created = secrets.token_hex(12), int(time.time())
        self._opened = False
        self._kind: Kind | None = None
        self._pieces: list[str] = []
        self._parts: list[Json] = []
        """The blocks or items that are complete."""

    def write(self, kind: Kind, text: str) -> list[ServerEvent]:
        events = [*self._turn_to(kind), self._piece(text)]
        self._pieces.append(text)
        return self._sealed(events)

    def finish(self, completion: Completion) -> list[ServerEvent]:
        return self._sealed([*self._turn_to(None), *self._ending(completion)])

    def _turn_to(self, kind: Kind | None) -> Iterator[Json]:
        if not self._opened:
            self._opened = True
            yield from self._opening()
        if kind != self._kind:
            if self._kind:
                yield from self._end_part("".join(self._pieces))
            self._kind, self._pieces = kind, []
            if kind:
                yield from self._begin_part()

    def _sealed(self, events: list[Json]) -> list[ServerEvent]:
        return [event_of(event) for event in events]

    @abstractmethod
    def _opening(self) -> Iterator[Json]: ...

    @abstractmethod
    def _begin_part(self) -> Iterator[Json]: ...

    @abstractmethod
    def _piece(self, text: str) -> Json: ...

    @abstractmethod
    def _end_part(self, text: str) -> Iterator[Json]: ...

    @abstractmethod
    def _ending(self, completion: Completion) -> Iterator[Json]: ...


def token_counts(usage: Usage) -> tuple[int, int, int]:
    """Those of the prompt, the reply and the cache."""
    return usage.prompt_tokens or 0, usage.reply_tokens or 0, usage.cached_tokens or 0
