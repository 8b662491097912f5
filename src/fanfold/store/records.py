"""The typed rows that cross the store's boundary."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Final, Literal, NamedTuple

from fanfold.message import Json, Message

Layout = Literal["steady", "fill"]

NoteKind = Literal["directive", "follow-up", "recall", "state", "reduced", "batch"]
BATCH: Final = "batch"
DIRECTIVE_KINDS = ("directive", "follow-up")
"""The kinds of note for a standing instruction, and for a later statement that bears on one."""
Key = tuple[str, int]
"""Names one row of a window by kind and id. System, tools and framing have the id 0."""


@dataclass(frozen=True)
class Settings:
    """How a conversation's prompts are built."""

    budget: int = 4096
    chosen_budget: int | None = None
    """What a person asked for. `budget` is lower while the model's window is too small for it."""
    layout: Layout = "steady"
    system: str = ""
    tools: tuple[Json, ...] = ()
    counter: str = "estimate"
    """Names the tokenizer that the window was last counted with."""
    scale: float = 1.0
    """The correction to a tokenizer that counts fewer than the server does."""
    rates: tuple[float, ...] = ()
    """In place of an estimate, what each kind of text costs: see `window.rates`."""
    images: bool = True
    result_images: bool = False
    """Images are shown in tool results too, which Chat Completions does not allow."""
    wants_thinking: bool = False
    keeps_recall: bool = False
    semantic: bool = False
    keep: tuple[str, ...] = ()
    """Shell patterns for the tools and files that a work record always holds."""
    wire_format: str | None = None
    """The one that prompts go out in, if they are to keep what only that format has."""
    shortens_tools: bool = False
    """Whoever sends the prompts can give a model the whole definition of a tool that it calls."""
    short_tools: tuple[str, ...] = ()
    """The tools that are offered in short."""
    warns_of_loops: bool = False
    """A model that repeats itself is told so. The agent sees to that itself."""


class Measure(NamedTuple):
    """How much of something is shown, and what that costs."""

    tokens: int
    keep: int | None
    """Characters kept of a message, or 0 for a summary or note that stands aside. None is all."""
    counter: str


class WindowRow(NamedTuple):
    kind: str
    item: int
    tokens: int | None
    keep: int | None
    counter: str | None
    pinned: bool
    covered: bool
    importance: int | None
    call: int | None


@dataclass(frozen=True)
class Quote:
    """A stretch of an original message's text. An empty one keeps it for the next fold."""

    message: Message
    start: int
    end: int
    weight: int
    """How much it deserves a place when summaries merge."""
    unread: bool = False
    """The model was only ever shown an excerpt of the message."""

    @property
    def text(self) -> str:
        return self.message.full_text[self.start : self.end]


@dataclass(frozen=True)
class Summary:
    """Stands for some messages or older summaries. The counts and dates include theirs."""

    id: int
    first_message: int
    last_message: int
    message_count: int
    first_day: date
    last_day: date
    quotes: tuple[Quote, ...] = ()
    text: str | None = None
    """Shown in place of the quotes. A record that has none has yet to be written."""
    author: str | None = None
    """Of an extract's text."""
    kind: Literal["extract", "record"] = "extract"
    """A record stands for tool work: see `memory.work`."""
    memo: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """For what upper layers work out from it."""


class Covered(NamedTuple):
    """What a summary covers directly."""

    messages: tuple[int, ...]
    summaries: tuple[int, ...]


@dataclass(frozen=True)
class Note:
    """Text that stays until it is retired: a directive, kept recall, a state or part of a batch."""

    id: int
    kind: NoteKind
    message: int
    parts: tuple[str, ...]
    sources: tuple[int, ...]
    weight: int = 0
    start: int | None = None
    """For part of a batch, its place in the stream."""


class Outline(NamedTuple):
    """A message without its text."""

    id: int
    role: str
    name: str | None
    at: datetime
    size: int
    importance: int


@dataclass(frozen=True)
class Change:
    """The net effect of one commit, as subscribers read it."""

    seq: int
    at: datetime
    action: str
    appended: range
    """The ids of the new messages."""
    entered: tuple[WindowRow, ...]
    """Window rows that are new or changed."""
    left: tuple[Key, ...]
    folded: tuple[int, ...]
    """The ids of the new summaries."""
    unfolded: tuple[int, ...]
    tokens_before: int
    tokens_after: int
    budget: int
