"""A conversation, as programs see it. Each method is one commit or one consistent read."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

from fanfold.errors import InvalidInput, NotFound
from fanfold.message import Message, Time
from fanfold.store import changes, schema
from fanfold.store.records import Change, Layout
from fanfold.window import excerpts, folding, receipts, search, state, tidying
from fanfold.window.directives import standing
from fanfold.window.excerpts import Page
from fanfold.window.keeper import Keeper
from fanfold.window.markup import valid
from fanfold.window.prompt import Prompt
from fanfold.window.receipts import Receipt
from fanfold.window.search import Hit

Said = Mapping[str, Any] | Message | str
"""An OpenAI-shaped message, a logged one, or just the text of a user's."""

_BATCH_MESSAGES = 10_000
_BATCH_CHARACTERS = 2_000_000
_LARGEST_BUDGET = 10**9


@dataclass(frozen=True)
class Status:
    name: str
    messages: int
    folds: int
    tokens: int
    """The window's size, without recall."""
    budget: int
    layout: Layout
    system: str
    commit: int
    """The number of the latest commit."""
    updated: datetime


@dataclass(frozen=True)
class Directive:
    id: int
    """The id of the message that gave it."""
    text: str
    shown: bool
    """False while the directives' share of the budget has no room for it."""
    doubtful: bool
    """It may have been meant only for that moment, and the model is told so."""


class Conversation:
    """Made by `Store.conversation`. Threads and processes can all use one at once."""

    def __init__(self, name: str, keeper: Keeper) -> None:
        self.name = name
        self._keeper = keeper

    def __repr__(self) -> str:
        return f"<Conversation {self.name!r}>"

    def append(self, message: Said, at: Time | None = None, *, trusted: bool = True) -> Message:
        """Log a message. If it does not fit, the fold that makes room commits with it."""
        checked = parse(message, at)
        return self._keeper.append(checked if trusted else replace(checked, trusted=False))

    def extend(self, messages: Iterable[Said]) -> int:
        """Log many messages, in batches, and say how many. Those before a bad one are kept.

        One with no time is left undated, since it may have been said long ago.
        """
        if isinstance(messages, str | Mapping):
            raise InvalidInput("extend takes many messages; use append for one")
        count = 0
        for batch, more_follow in _batches(messages):
            self._keeper.extend(batch, more_follow=more_follow)
            count += len(batch)
        return count

    def pin(self, message_id: int) -> None:
        """Keep a message in every prompt, word for word, even if it has been folded."""
        with self._keeper.edit("pin") as edit:
            edit.pin(message_id)

    def unpin(self, message_id: int) -> None:
        with self._keeper.edit("unpin") as edit:
            edit.unpin(message_id)

    def fold(self, message_ids: Iterable[int], note: str) -> None:
        """Put a note of your own in place of these messages. Recall still reaches them."""
        with self._keeper.edit("fold") as edit:
            tidying.fold(edit.draft, set(message_ids), note, "user")

    def unfold(self, message_id: int) -> None:
        """Undo the fold that took a message, if the budget has room for what returns."""
        with self._keeper.edit("unfold") as edit:
            tidying.unfold(edit, message_id)

    def rate(self, message_id: int, importance: int, *, by: str = "user") -> None:
        """Set a message's importance, from 0 to 4. The least important fold first."""
        if not isinstance(importance, int) or not 0 <= importance <= 4:
            raise InvalidInput(f"importance is a whole number from 0 to 4, not {importance!r}")
        with self._keeper.edit("rate") as edit:
            edit.draft.rate(edit.commit.message(message_id).id, importance, valid(by))

    def directives(self) -> list[Directive]:
        """The standing instructions in force, oldest first."""
        with self._keeper.log() as log:
            draft = self._keeper.draft(log)
        shown = draft.shown_directives()
        return [
            Directive(
                n.message, n.parts[0], n.id in shown or n.message in draft.messages, n.weight < 0
            )
            for n in draft.directives()
            if n.kind == "directive"
        ]

    def remove_directive(self, message_id: int) -> None:
        """Stop repeating the instruction that a message gave. The message stays in the log."""
        with self._keeper.edit("directive") as edit:
            given = [note.id for note in edit.draft.directives() if note.message == message_id]
            if not given:
                raise NotFound(f"message {message_id} gave no directive that is still in force")
            standing.remove(edit.draft, *given)

    def state(self) -> str | dict[str, Any] | None:
        """The latest state, exactly, however little of it the prompt has room for."""
        with self._keeper.log() as log:
            found = state.current(self._keeper.draft(log))
        return found.value if found else None

    def set_state(self, value: str | dict[str, Any]) -> None:
        """Show this last in every prompt. Text must fit its share; an object may be any size."""
        with self._keeper.edit("state") as edit:
            state.save(edit.draft, value)

    def set_budget(self, tokens: int) -> None:
        """Lowering the budget folds. Raising it unfolds, newest summary first."""
        self._keeper.configure(**budget_setting(tokens))

    def rewind(self, message_id: int) -> None:
        """Go back to just after a message, or with 0 to the start. What followed stays logged."""
        with self._keeper.edit("rewind") as edit:
            edit.rewind(message_id)

    def branch(self, name: str, message_id: int | None = None) -> "Conversation":
        """A new conversation that shares this one's history up to a message, or all of it."""
        return Conversation(name, self._keeper.branch(name, message_id))

    def prompt(self, message: Said | None = None) -> Prompt:
        """What the model would get now, or if `message` were said next. Writes nothing."""
        said = () if message is None else (parse(message),)
        return self._keeper.prompt(*said)

    def receipt(self, message_id: int) -> Receipt:
        """The prompt behind a reply, byte for byte."""
        with self._keeper.log() as log:
            return receipts.rebuild(log, message_id)

    def next_to_fold(self) -> list[int]:
        """The ids of the messages that the next fold would take, first to go first."""
        with self._keeper.log() as log:
            return folding.next_to_fold(self._keeper.draft(log))

    def message(self, message_id: int) -> Message:
        with self._keeper.log() as log:
            return log.message(message_id)

    def read(self, message_id: int, page: int = 1, *, size: int = 4000) -> Page:
        """One page of a long message, of at most `size` characters."""
        return excerpts.page(self.message(message_id).full_text, page, size)

    def messages(
        self, *, after: int = 0, limit: int | None = None, abandoned: bool = False
    ) -> list[Message]:
        """The log's messages in order. With `abandoned`, those that were rewound away as well."""
        with self._keeper.log() as log:
            log.check_exists()
            everything = range(after + 1, log.last(schema.messages) + 1)
            ids = everything if abandoned else log.path.after(after)
            return list(log.messages(islice(ids, limit and max(0, limit))).values())

    def __iter__(self) -> Iterator[Message]:
        """The messages in order, read a page at a time."""
        after = 0
        while page := self.messages(after=after, limit=500):
            yield from page
            after = page[-1].id

    def search(self, query: str, limit: int = 20) -> list[Hit]:
        """Find messages, folded or not, best first. A failure raises; no match is an empty list."""
        if not isinstance(query, str):
            raise InvalidInput(f"a search query must be text, not {type(query).__name__}")
        with self._keeper.log() as log:
            log.check_exists()
            return search.search(log, query, max(0, limit))

    def status(self) -> Status:
        with self._keeper.log() as log:
            settings = log.settings()
            (latest,) = changes.read(log.connection, log.conversation, log.head - 1, 1)
            return Status(
                self.name,
                messages=len(log.path),
                folds=log.last(schema.summaries),
                tokens=latest.tokens_after,
                budget=settings.budget,
                layout=settings.layout,
                system=settings.system,
                commit=latest.seq,
                updated=latest.at,
            )

    def changes(self, after: int = 0, *, wait: float | None = 0) -> Iterator[Change]:
        """The net change of each commit after that number, from any process, none missed.

        Once it has caught up it ends after `wait` quiet seconds, or with None never.
        """
        with self._keeper.database.watch() as wake:
            quiet_since = time.monotonic()
            while True:
                with self._keeper.log() as log:
                    log.check_exists()
                    found = changes.read(log.connection, log.conversation, after, 200)
                if found:
                    yield from found
                    after, quiet_since = found[-1].seq, time.monotonic()
                elif wait is None:
                    wake(5)
                elif (left := quiet_since + wait - time.monotonic()) > 0:
                    wake(min(left, 5))
                else:
                    return


def keeper_of(chat: Conversation) -> Keeper:
    """The way in for fanfold's own upper layers."""
    return chat._keeper


def parse(message: Said, at: Time | None = None) -> Message:
    shaped = {"role": "user", "content": message} if isinstance(message, str) else message
    return Message.parse(shaped, at).within_limit()


def budget_setting(tokens: int) -> dict[str, Any]:
    if isinstance(tokens, bool) or not isinstance(tokens, int) or not 0 < tokens <= _LARGEST_BUDGET:
        raise InvalidInput(f"a budget is a whole number of tokens up to a billion, not {tokens!r}")
    return {"budget": tokens, "chosen_budget": tokens}


def _batches(messages: Iterable[Said]) -> Iterator[tuple[list[Message], bool]]:
    """Each batch, and whether more follow."""
    batch: list[Message] = []
    characters = 0
    try:
        for number, message in enumerate(messages, start=1):
            if len(batch) == _BATCH_MESSAGES or characters > _BATCH_CHARACTERS:
                yield batch, True
                batch, characters = [], 0
            try:
                checked = parse(message)
                batch.append(checked if checked.at else replace(checked, dated=False))
            except InvalidInput as error:
                raise InvalidInput(f"message {number}: {error}") from None
            characters += len(batch[-1].full_text)
    except Exception:
        if batch:  # A one-way source cannot deliver these again.
            yield batch, False
        raise
    if batch:
        yield batch, False
