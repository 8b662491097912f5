"""A window in memory. Each item in it always has a measure, so its size is always known.

A window also lists the facts that it would add to the log. The same edits therefore serve a commit,
which saves them, and a preview, which throws them away.
"""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from fanfold import tuning
from fanfold.errors import FanfoldError
from fanfold.message import Message
from fanfold.store import (
    DIRECTIVE_KINDS,
    Covered,
    Key,
    Measure,
    Note,
    Settings,
    Summary,
)
from fanfold.window import ordering, render
from fanfold.window.facts import NewFacts
from fanfold.window.prompt import Segment
from fanfold.window.tokens import ESTIMATE, Counter
from fanfold.window.work import Work, is_work

T = TypeVar("T")

_log = logging.getLogger("fanfold.window")

_tokens_of = attrgetter("tokens")

SYSTEM: Key = ("system", 0)
TOOLS: Key = ("tools", 0)
FRAMING: Key = ("framing", 0)


Summarise = Callable[["Window", Sequence[Message], Sequence[Summary], int], Summary]
"""Makes the summary of some messages and older summaries, within so many tokens."""


class Recorder(NamedTuple):
    """How tool work is folded."""

    is_command: Callable[[ordering.Block], bool]
    """Whether a block only runs commands, and shows no file."""
    is_essential: Callable[[str, Sequence[str]], bool]
    """Whether a tool of this name, with these parameters, is for files, commands or plans."""
    can_follow: Callable[["Window"], bool]
    """Whether the window's records still hold, so that the next may come after them."""
    write: Callable[["Window", Sequence[Message], Sequence[Summary], int, int], Summary]
    """As `Summarise`, but also given the most tokens that what is vital may take."""


class _Notes(NamedTuple):
    """A window's notes by what they are for."""

    ids: tuple[int, ...] = ()
    directives: Sequence[Note] = ()
    directive_keys: Sequence[Key] = ()
    recall: Sequence[int] = ()
    tail: Sequence[Note] = ()


@dataclass
class Window:
    settings: Settings
    count: Counter
    summarise: Summarise
    recorder: Recorder
    work: Work
    """It may lag behind the messages. `followed` brings it up to date."""
    work_saved: int = 0
    """The last message that the stored snapshot of it takes in."""
    messages: dict[int, Message] = field(default_factory=dict)
    """In log order, pinned or not."""
    summaries: dict[int, Summary] = field(default_factory=dict)
    notes: dict[int, Note] = field(default_factory=dict)
    measures: dict[Key, Measure] = field(default_factory=dict)
    pinned: frozenset[int] = frozenset()
    covered: frozenset[int] = frozenset()
    """Those that are here only because they are pinned."""
    has_batches: bool = False
    """Batches are in the log but never in the window, so there is something to recall."""
    newest: int = 0
    last_reply: int = 0
    last_ids: dict[str, int] = field(default_factory=dict)
    """By kind, the highest id ever used."""
    answering: Message | None = None
    """The request that the prompt is for, if others have spoken since. It is not saved."""
    also_answering: Sequence[Message] = ()
    set_aside: bool = False
    """Some messages are left out of this one prompt, to make room for recall."""
    seq: int = 0
    """The latest commit when it was read."""
    purges: int = 0
    """How many purges its process had noticed when it was read."""
    failures: set[str] = field(default_factory=set)
    """What `attempt` has had to do without. Its conversation shares this, and shows them."""
    new: NewFacts = field(default_factory=NewFacts)
    _turns: tuple[object, list[ordering.Item]] = field(default_factory=lambda: (None, []))
    _notes: _Notes = field(default_factory=_Notes)

    def copy(self) -> "Window":
        twin = copy.copy(self)
        twin.new = NewFacts(*(facts.copy() for facts in vars(self.new).values()))
        for name in ("messages", "summaries", "notes", "measures", "last_ids"):
            setattr(twin, name, dict(getattr(self, name)))
        return twin

    def without(self, messages: Iterable[int]) -> "Window":
        """A copy to build one prompt from. It must not be saved."""
        self.followed()
        twin = self.copy()
        twin._remove("message", messages)
        twin.set_aside = True
        return twin

    def contents(self) -> list[Key]:
        present = {SYSTEM: self.settings.system, TOOLS: self.settings.tools}
        return [
            *(key for key, value in present.items() if value),
            *(("message", item) for item in self.messages),
            *(("summary", item) for item in self.summaries),
            *(("note", item) for item in self.notes),
        ]

    def attempt(self, part: str, clever: Callable[[], T], plain: Callable[[], T]) -> T:
        """No text may end a conversation, so a fault in reading it leaves a plainer window."""
        try:
            return clever()
        except FanfoldError:
            raise
        except Exception as error:
            failure = f"{part} failed with {type(error).__name__}, so the prompt does without it"
            if failure not in self.failures:
                _log.exception(failure)
            self.failures.add(failure)
            return plain()

    def followed(self) -> Work:
        work = self.work
        new = list(takewhile(lambda m: m.id > work.through, reversed(self.messages.values())))
        if new:
            self.work = self.attempt(
                "the work record",
                lambda: work.advanced(reversed(new), self.settings.keep),
                lambda: work.forgetting(new[0].id),
            )
        return self.work

    def next_id(self, kind: str) -> int:
        return self.last_ids.get(kind, 0) + 1

    # Sizes

    def segment(self, key: Key, keep: int | None) -> Segment:
        match key:
            case "message", item if item in self.pinned:
                return render.pin(self.messages[item], self.settings)
            case "message", item:
                return render.message(self.messages[item], keep, self.settings)
            case "summary", item if self.summaries[item].kind == "record":
                return render.record(self.summaries[item], self.settings)[0]
            case "summary", item:
                return render.summary(self.summaries[item], self.pinned)
            case "note", item:
                return render.note(self.notes[item])
        return render.system(self.settings) if key == SYSTEM else render.tools(self.settings)

    def measure(self, key: Key, keep: int | None = None) -> int:
        (kind, item), guesses = key, self.count.guesses
        if kind != "message" and keep == 0:
            tokens = 0
        elif kind == "summary" and self.summaries[item].kind == "record":
            tokens = render.record_cost(self.summaries[item], self.settings, self.count)
        elif kind == "note" and self.notes[item].kind in DIRECTIVE_KINDS:
            tokens = self.count(render.directive(self.notes[item]), 1)
        elif kind == "note" and self.notes[item].kind != "recall":
            tokens = render.tail_cost(self.notes[item], keep, self.count)
        else:
            tokens = render.cost(self.segment(key, keep), self.count)
        counter = self.count.label if self.count.guesses == guesses else ESTIMATE
        self.measures[key] = Measure(tokens, keep, counter)
        return tokens

    def remeasure(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self.measure(key, self.measures[key].keep if key in self.measures else None)

    @property
    def is_miscounted(self) -> bool:
        """Whether any size comes from another tokenizer than the one at hand."""
        count = self.count
        labels = {measure.counter for measure in self.measures.values()}
        return not count.stands_in and (
            count.tokenizer.name != self.settings.counter
            or not labels <= {count.label, count.confirmed}
        )

    def recount(self) -> None:
        if self.is_miscounted:
            count = self.count
            name, good = count.tokenizer.name, (count.label, count.confirmed)
            self.settings = replace(
                self.settings, counter=name, scale=count.scale, rates=count.rates
            )
            self.remeasure([key for key, m in self.measures.items() if m.counter not in good])

    def tokens(self, kind: str, items: Iterable[int]) -> int:
        return sum(self.measures[kind, item].tokens for item in items)

    def tokens_of(self, messages: Iterable[Message]) -> int:
        return self.tokens("message", (message.id for message in messages))

    def fixed_sizes(self) -> dict[str, int]:
        """What no fold can shrink."""
        sizes = {key: self.measures[key].tokens for key in (SYSTEM, TOOLS) if key in self.measures}
        return {
            "system prompt": sizes.get(SYSTEM, 0),
            "tool schemas": sizes.get(TOOLS, 0),
            "pins": self.tokens("message", self.pinned),
        }

    def content_size(self) -> int:
        return sum(map(_tokens_of, self.measures.values()))

    def framing_size(self) -> int:
        repairs = (item for item in self.turns() if isinstance(item, Segment))
        opening = self.count("", render.REPLY_OPENING_TOKENS)
        if self.shown_directives():
            opening += render.cost(render.directives([]), self.count)
        if self.messages and render.can_edit(self.settings):
            opening += render.gauge_cost(self.count)
        if repeated := self.repeated_request():
            opening += repeated.tokens
        return opening + sum(render.measured(repair, self.count).tokens for repair in repairs)

    def size(self) -> int:
        return self.content_size() + self.framing_size()

    # Order

    def blocks(self) -> list[ordering.Block]:
        return ordering.blocks(m for m in self.messages.values() if m.id not in self.pinned)

    @property
    def records(self) -> list[Summary]:
        return [summary for summary in self.summaries.values() if summary.kind == "record"]

    @property
    def at_work(self) -> bool:
        return bool(self.records) or is_work(self.messages, self.pinned, self.measures)

    def shown_summaries(self) -> list[int]:
        return [item for item in self.summaries if self.measures["summary", item].keep != 0]

    @property
    def abridged(self) -> bool:
        """Whether it is anything but a client's whole history."""
        if self.summaries or self.has_batches or self.settings.short_tools:
            return True
        changed = (
            self.measures["message", item].keep is not None or message.origin == "borrowed"
            for item, message in self.messages.items()
        )
        return bool(self.kept_recall()) or any(changed)

    def directives(self) -> Sequence[Note]:
        """In the order in which they were said, even if an upgrade found one later."""
        return self._sorted_notes().directives

    def shown_directives(self) -> list[int]:
        measures = self.measures
        return [key[1] for key in self._sorted_notes().directive_keys if measures[key].keep is None]

    def kept_recall(self) -> Sequence[int]:
        return self._sorted_notes().recall

    def tail(self) -> Sequence[Note]:
        """The state, and any portion of a batch."""
        return self._sorted_notes().tail

    def _sorted_notes(self) -> _Notes:
        if self._notes.ids != (ids := tuple(self.notes)):  # Sizing asks dozens of times a turn.
            notes = self.notes.values()
            given = sorted((n for n in notes if n.kind in DIRECTIVE_KINDS), key=lambda n: n.message)
            self._notes = _Notes(
                ids,
                given,
                [("note", note.id) for note in given],
                [note.id for note in notes if note.kind == "recall"],
                [note for note in notes if note.kind not in (*DIRECTIVE_KINDS, "recall")],
            )
        return self._notes

    def on_show(self) -> list[Message]:
        """The messages in the window, and those that its summaries quote."""
        quotes = (
            quote for summary in self.summaries.values() for quote in summary.quotes if quote.end
        )
        return [*self.messages.values(), *(quote.message for quote in quotes)]

    def request(self) -> Message | None:
        """The person's message that is being worked on."""
        said = (m for m in reversed(self.messages.values()) if m.author == "person")
        return next((message for message in said if message.origin != "opening"), None)

    def asked(self) -> Message | None:
        """The message that the next reply is to."""
        return self.answering or self.messages.get(self.newest)

    def repeated_request(self) -> Segment | None:
        if self.answering is None:
            return None
        room = self.settings.budget - sum(self.fixed_sizes().values())
        asked = sorted([self.answering, *self.also_answering], key=attrgetter("id"))
        return render.repeated(asked, self.settings, room // 3, self.count)

    def latest_system_message(self) -> Message | None:
        said = (m for m in reversed(self.messages.values()) if m.role in ("system", "developer"))
        return next((message for message in said if message.importance), None)

    def turns(self) -> list[ordering.Item]:
        opened = bool(self.shown_summaries() or self.shown_directives()) or any(
            self.messages[item].role not in ("system", "developer") for item in self.pinned
        )
        request = self.request()
        waiting = request if request and request.id == self.newest else None
        moved = waiting.id if waiting and waiting.id in self.pinned else None
        shape = (tuple(self.messages), self.pinned, opened, moved)
        if self._turns[0] != shape:  # Sizing asks several times a turn, and seldom finds a change.
            pins = [self.messages[item] for item in self.pinned]
            turns = ordering.repaired(self.blocks(), pins, opened=opened, pinned_request=moved)
            self._turns = (shape, list(turns))
        return self._turns[1]

    # Edits

    def placed(self, message: Message) -> Message:
        """A new message, with its id and its links to those before it."""
        flowing = (m for m in reversed(self.messages.values()) if m.id not in self.pinned)
        return message.labelled(
            id=self.next_id("message"),
            call=ordering.caller(flowing, message) if message.role == "tool" else None,
            last_reply=self.last_reply,
        )

    def append(self, message: Message, *, counted: bool = True) -> Message:
        """Take in one that has been placed and labelled. If not `counted`, its size is a guess."""
        self.messages[message.id] = message
        self.newest = self.last_ids["message"] = message.id
        if message.role == "assistant":
            self.last_reply = message.id
        self.new.messages.append(message)
        if counted:
            self.measure(("message", message.id))
        else:
            tokens = len(message.full_text) // tuning.LOOSE_TOKEN  # Low, so that none folds early.
            self.measures["message", message.id] = Measure(tokens, None, "")
        return message

    def deliver(self, batch: Message) -> Message:
        """Log a message that takes no room."""
        batch = replace(batch, id=self.next_id("message"), importance=1, last_reply=self.last_reply)
        self.newest = self.last_ids["message"] = batch.id
        self.has_batches = True
        self.new.messages.append(batch)
        return batch

    def _admit(self, messages: Iterable[Message]) -> list[int]:
        absent = {message.id: message for message in messages if message.id not in self.messages}
        self.messages = dict(sorted((self.messages | absent).items()))
        return list(absent)

    def _remove(self, kind: str, items: Iterable[int]) -> None:
        held: dict[str, dict[int, Any]]
        held = {"message": self.messages, "summary": self.summaries, "note": self.notes}
        for item in items:
            del held[kind][item], self.measures[kind, item]

    def pin(self, block: ordering.Block) -> None:
        self.covered |= set(self._admit(block))
        self._set_pinned({message.id for message in block} - self.pinned, True)

    def unpin(self, block: ordering.Block) -> None:
        self._set_pinned({message.id for message in block} & self.pinned, False)

    def _set_pinned(self, items: set[int], pinned: bool) -> None:
        self.drop_kept_recall()  # The front of the prompt moves, so the cache is lost anyway.
        self.pinned ^= items
        self.new.pins |= dict.fromkeys(items, pinned)
        for item in items:
            self.measure(("message", item))
        self._remove("message", self.covered - self.pinned)
        self.covered &= self.pinned
        self.remeasure(
            ("summary", summary.id)
            for summary in self.summaries.values()
            if any(quote.end and quote.message.id in items for quote in summary.quotes)
        )

    def fold(self, summary: Summary, covered: Covered) -> None:
        self.followed()
        self._remove("message", covered.messages)
        # A result that is pinned alone must not come back without its call.
        alone = {item for item in self.pinned if self.messages[item].call in covered.messages}
        covered = covered._replace(messages=(*covered.messages, *sorted(alone - self.covered)))
        self.covered |= alone
        self._remove("summary", covered.summaries)
        self.summaries[summary.id] = summary
        self.last_ids["summary"] = summary.id
        self.new.folds.append((summary, covered))
        self.measure(("summary", summary.id))

    def unfold(self, item: int, messages: dict[int, Message], older: dict[int, Summary]) -> None:
        """Retire a summary, given the messages and summaries that it covers."""
        self._remove("summary", [item])
        self.new.unfolded.append(item)
        self.covered -= messages.keys()
        self.summaries = dict(sorted((self.summaries | older).items()))
        self.remeasure(("message", item) for item in self._admit(messages.values()))
        self.remeasure(("summary", item) for item in older)

    def rate(self, item: int, importance: int, rater: str) -> None:
        self.new.ratings[item] = (importance, rater)
        if item in self.messages:
            self.messages[item] = replace(self.messages[item], importance=importance)

    def add_note(self, note: Note, keep: int | None = None) -> None:
        self.notes[note.id] = note
        self.last_ids["note"] = note.id
        self.new.notes.append(note)
        self.measure(("note", note.id), keep)

    def retire_note(self, item: int, cause: int | None = None) -> None:
        self.new.retired_notes[item] = cause
        self._remove("note", [item])

    def retire_message(self, item: int, cause: int) -> None:
        self.followed()
        self.new.retired_messages[item] = cause
        self.pinned -= {item}
        self._remove("message", [item])
        self.drop_kept_recall()
        for note in self.directives():
            if note.message == item:
                self.retire_note(note.id, cause)

    def keep_recall(self, after: int, segment: Segment) -> None:
        """Leave part of a turn's tail in the window, after a message."""
        parts = tuple(map(str, segment.parts))
        self.add_note(Note(self.next_id("note"), "recall", after, parts, segment.sources))

    def drop_kept_recall(self) -> None:
        for item in self.kept_recall():
            self.retire_note(item)
