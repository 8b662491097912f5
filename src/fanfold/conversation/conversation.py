"""A conversation: a log, and a window that is kept in step with it.

Each method is one commit or one consistent read. Every write goes through `edit`: take the lock,
change the window, fit it, and save the difference. The last window is remembered with its commit
number, so a turn reloads nothing unless another writer came between.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from fanfold.conversation import branching, loading, manual_folds, receipts
from fanfold.conversation.edit import Edit, previewed
from fanfold.conversation.incoming import Said
from fanfold.conversation.inputs import budget_setting, in_batches, parse, parse_all
from fanfold.conversation.matching import LastRequest
from fanfold.conversation.receipts import Receipt
from fanfold.conversation.view import View, WriteConflict
from fanfold.errors import Disconnected, FanfoldError, InvalidInput, NotFound, Refused
from fanfold.formats import Settled
from fanfold.memory import Hit, Meanings, Recaller, search
from fanfold.memory.directives import standing
from fanfold.message import Message, Time
from fanfold.store import (
    Change,
    Database,
    Key,
    Layout,
    Log,
    Measure,
    Notice,
    Settings,
    Summary,
    changes,
    rooms,
    schema,
)
from fanfold.text import excerpts
from fanfold.text.excerpts import Page
from fanfold.text.markup import valid
from fanfold.window import Assembler, Counter, Prompt, Segment, Tokenizer, Window, folding, state

T = TypeVar("T")

_FOLDED_FINELY = 1000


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

    def __init__(
        self, database: Database, id: int, name: str, tokenizer: Tokenizer | None = None
    ) -> None:
        """With the id 0 it is empty and stored nowhere, for a prompt that belongs to no log."""
        self.name = name
        self.database = database
        self.id = id
        self.tokenizer = tokenizer
        self.tokenizer_is_chosen = tokenizer is not None
        """If the caller supplied the tokenizer, a model's own does not replace it."""
        self.purges = 0
        """Rises whenever a purge is noticed. Text that was read before then must not be kept."""
        self.last_request = LastRequest()
        self.last_prompt: Prompt | None = None
        """The latest that a model answered, which its server should have cached."""
        self._caches = Assembler(), Recaller()
        self._failures: set[str] = set()
        self._remembered: tuple[int, Window, dict[Key, Measure]] | None = None

    def __repr__(self) -> str:
        return f"<Conversation {self.name!r}>"

    def append(self, message: Said, at: Time | None = None, *, trusted: bool = True) -> Message:
        """Log a message. If it does not fit, the fold that makes room commits with it."""
        # Anthropic's format holds several results in one message. Each is logged by itself.
        said = [m if trusted else replace(m, trusted=False) for m in parse_all([message], at)]
        return self.commit("append", lambda edit: [edit.append(m) for m in said][-1])

    def extend(self, messages: Iterable[Said]) -> int:
        """Log many messages, in batches, and say how many. Those before a bad one are kept.

        One with no time is left undated, since it may have been said long ago.
        """
        if isinstance(messages, str | Mapping):
            raise InvalidInput("extend takes many messages; use append for one")
        count = 0
        for batch, more_follow in in_batches(messages):
            fine = 0 if more_follow else _FOLDED_FINELY
            self.commit("append", partial(Edit.extend, messages=batch, fine=fine))
            count += len(batch)
        return count

    def pin(self, message_id: int) -> None:
        """Keep a message in every prompt, word for word, even if it has been folded."""
        with self.edit("pin") as edit:
            edit.pin(message_id)

    def unpin(self, message_id: int) -> None:
        with self.edit("unpin") as edit:
            edit.unpin(message_id)

    def fold(self, message_ids: Iterable[int], note: str) -> None:
        """Put a note of your own in place of these messages. Recall still reaches them."""
        with self.edit("fold") as edit:
            manual_folds.fold(edit.window, set(message_ids), note, "user")

    def unfold(self, message_id: int) -> None:
        """Undo the fold that took a message, if the budget has room for what returns."""
        with self.edit("unfold") as edit:
            manual_folds.unfold(edit, message_id)

    def rate(self, message_id: int, importance: int, *, by: str = "user") -> None:
        """Set a message's importance, from 0 to 4. The least important fold first."""
        if not isinstance(importance, int) or not 0 <= importance <= 4:
            raise InvalidInput(f"importance is a whole number from 0 to 4, not {importance!r}")
        with self.edit("rate") as edit:
            edit.window.rate(edit.commit.message(message_id).id, importance, valid(by))

    def directives(self) -> list[Directive]:
        """The standing instructions in force, oldest first."""
        with self.log() as log:
            window = self.window(log)
        shown = window.shown_directives()
        return [
            Directive(
                n.message, n.parts[0], n.id in shown or n.message in window.messages, n.weight < 0
            )
            for n in window.directives()
            if n.kind == "directive"
        ]

    def remove_directive(self, message_id: int) -> None:
        """Stop repeating the instruction that a message gave. The message stays in the log."""
        with self.edit("directive") as edit:
            given = [note.id for note in edit.window.directives() if note.message == message_id]
            if not given:
                raise NotFound(f"message {message_id} gave no directive that is still in force")
            standing.remove(edit.window, *given)

    def state(self) -> str | dict[str, Any] | None:
        """The latest state, exactly, however little of it the prompt has room for."""
        with self.log() as log:
            found = state.current(self.window(log))
        return found.value if found else None

    def set_state(self, value: str | dict[str, Any]) -> None:
        """Show this last in every prompt. Text must fit its share; an object may be any size."""
        with self.edit("state") as edit:
            state.save(edit.window, value)

    def set_budget(self, tokens: int) -> None:
        """Lowering the budget folds. Raising it unfolds, newest summary first."""
        self.configure(**budget_setting(tokens))

    def rewind(self, message_id: int) -> None:
        """Go back to just after a message, or with 0 to the start. What followed stays logged."""
        with self.edit("rewind") as edit:
            edit.rewind(message_id)

    def branch(self, name: str, message_id: int | None = None) -> "Conversation":
        """A new conversation that shares this one's history up to a message, or all of it."""
        created = branching.branch(self.database, self.id, name, message_id, self.tokenizer)
        branch = Conversation(self.database, created, name, self.tokenizer)
        branch.tokenizer_is_chosen = self.tokenizer_is_chosen
        return branch

    def prompt(self, message: Said | None = None) -> Prompt:
        """What the model would get now, or if `message` were said next. Writes nothing."""
        coming = () if message is None else (parse(message),)
        return self.build(self.preview(View(coming, {"wire_format": None})))

    def receipt(self, message_id: int) -> Receipt:
        """The prompt behind a reply, byte for byte."""
        with self.log() as log:
            receipt = receipts.rebuild(log, message_id)
            return replace(receipt, prompt=receipt.prompt.as_of(log.head))

    def next_to_fold(self) -> list[int]:
        """The ids of the messages that the next fold would take, first to go first."""
        with self.log() as log:
            return folding.next_to_fold(self.window(log))

    def message(self, message_id: int) -> Message:
        with self.log() as log:
            return log.message(message_id)

    def read(self, message_id: int, page: int = 1, *, size: int = 4000) -> Page:
        """One page of a long message, of at most `size` characters."""
        return excerpts.page(self.message(message_id).full_text, page, size)

    def messages(
        self, *, after: int = 0, limit: int | None = None, abandoned: bool = False
    ) -> list[Message]:
        """The log's messages in order. With `abandoned`, those that were rewound away as well."""
        with self.log() as log:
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
        with self.log() as log:
            log.check_exists()
            return search.search(log, query, max(0, limit))

    def status(self) -> Status:
        with self.log() as log:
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
        with self.database.watch() as wake:
            quiet_since = time.monotonic()
            while True:
                with self.log() as log:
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

    # For fanfold's own upper layers. Programs should use only the methods above.

    def log(self) -> AbstractContextManager[Log]:
        return self.database.log(self.id)

    @contextmanager
    def edit(self, action: str, fitted: Window | None = None) -> Iterator[Edit]:
        """It starts from the stored window, or from a preview of the latest commit."""
        with self.database.commit(self.id, action) as commit:
            window, saved = self._stored(commit)
            edit = Edit(commit, window, saved)
            if fitted and fitted.seq != commit.head:
                raise WriteConflict
            if fitted:
                edit.window = fitted.copy()
                edit.window.answering, edit.window.also_answering = None, ()
                edit.window.count = Counter(fitted.settings, self.tokenizer)
            edit.window.recount()
            yield edit
            saved = edit.save()
        self._remembered = (commit.seq, edit.window, saved)
        for act in edit.afterwards:
            act()
        if edit.window.settings.semantic:
            with suppress(FanfoldError):  # The commit stands, and the next one will try again.
                Meanings.catch_up(self.database, self.id)

    def commit(self, action: str, change: Callable[[Edit], T], fitted: Window | None = None) -> T:
        """An edit that is made again if a restart of the database undoes it."""

        def attempt() -> T:
            with self.edit(action, fitted) as edit:
                return change(edit)

        return despite_outage(attempt)

    def window(self, log: Log) -> Window:
        """The window as it stands, counted with this tokenizer. The caller may change it."""
        window, _ = self._stored(log)
        window.recount()
        return window

    def settings(self) -> Settings:
        with self.log() as log:
            return self._stored(log)[0].settings

    def configure(self, **changes: Any) -> None:
        """Commit new settings, or a new tokenizer's counts, unless nothing would change."""
        with self.log() as log:
            window, _ = self._stored(log)
        is_lowered = window.settings.budget < changes.get("chosen_budget", 0)
        if (
            is_lowered
            or window.is_miscounted
            or replace(window.settings, **changes) != window.settings
        ):
            with self.edit("configure") as edit:
                edit.configure(**changes)

    def preview(self, view: View | None = None) -> Window:
        """The window as it would be for a view. This writes nothing."""
        view = view or View()
        with self.log() as log:
            window = self.read_for(log, view)
        return self.fitted(window, view)

    def read_for(self, log: Log, view: View) -> Window:
        """The stored window, for `fitted`."""
        window, _ = self._stored(log)
        if view.latest not in (None, window.newest) or view.seq not in (None, window.seq):
            raise WriteConflict
        if view.also_answering or view.answering not in (None, window.newest):
            window.answering = log.message(view.answering or 0)
            window.also_answering = tuple(log.messages(view.also_answering).values())
        return window

    def fitted(self, window: Window, view: View) -> Window:
        """Only this asks the model's server for counts, outside any transaction."""
        window.count = Counter(window.settings, self.tokenizer, waits=True)
        return previewed(window, view, self._covered_by)

    def is_unsaved(self, window: Window) -> bool:
        """Whether a preview differs from the window that it was made from."""
        if not self._remembered or self._remembered[0] != window.seq:
            return True
        stored = self._remembered[1]
        return window.settings != stored.settings or window.measures != stored.measures

    def last_seen(self) -> Window | None:
        """The window at the last commit that this process saw. It must not be changed."""
        return self._remembered[1] if self._remembered else None

    def settled_as(self, key: bytes) -> Settled | None:
        last = self.last_request
        return last.settled if last.key == key else None

    def count_ahead(self, view: View) -> None:
        """Have the server count what a commit will need, so that it need not estimate."""
        if self.tokenizer and self.tokenizer.is_remote:
            with suppress(Refused):
                self.preview(view)

    def build(self, window: Window, view: View | None = None) -> Prompt:
        """The prompt of a preview."""
        view = view or View()
        # One from before a purge must leave nothing behind for later prompts.
        is_stale = window.purges != self.purges
        assembler, recaller = (Assembler(), Recaller()) if is_stale else self._caches

        def recall(window: Window, role: str) -> Segment | None:
            # Between the steps of tool work the prompt only grows, and the record holds the past.
            if window.records and window.asked() is not window.request() and not window.answering:
                return None
            return window.attempt(
                "recall", lambda: recaller.recall(self.log, window, role), lambda: None
            )

        if view.sets_aside and (view.kinds is None or "recall" in view.kinds):
            whole = window
            window = whole.attempt(
                "recall", lambda: recaller.make_room(self.log, whole), whole.copy
            )
        return assembler.build(window, recall, view.kinds)

    def show_failures(self, reply: int) -> list[str]:
        """What has failed since this was last asked. The pages show it beside that reply."""
        failures = sorted(self._failures)
        self._failures.difference_update(failures)
        if failures:
            with self.edit("notice") as edit:
                notice = Notice(
                    reply if reply in edit.commit.path else None, "plain", "; ".join(failures)
                )
                rooms.notify(edit.commit, notice)
        return failures

    def _covered_by(self, summary: int) -> tuple[dict[int, Message], dict[int, Summary]]:
        with self.log() as log:
            return loading.covered_by(log, summary)

    def _stored(self, log: Log) -> tuple[Window, dict[Key, Measure]]:
        if not self.id:
            return loading.empty(Settings(), Counter(Settings(), self.tokenizer)), {}
        remembered = self._remembered
        if remembered is None or remembered[0] != log.head:
            if remembered and log.purged_since(remembered[0]):
                self.purges, self._caches = self.purges + 1, (Assembler(), Recaller())
                self.last_request, self.last_prompt = LastRequest(), None
            settings, rows = log.settings(), log.window_rows()
            saved = loading.measures(rows)
            window = loading.window(log, rows, settings, Counter(settings, self.tokenizer), saved)
            remembered = self._remembered = (log.head, window, saved)
        window = remembered[1].copy()
        window.seq, window.purges, window.failures = remembered[0], self.purges, self._failures
        window.count = Counter(window.settings, self.tokenizer)
        return window, remembered[2]


def open_conversation(
    database: Database, name: str, tokenizer: Tokenizer | None, settings: dict[str, Any]
) -> Conversation:
    """Create or resume one. A setting that is left out stays as it was."""
    while (found := database.find(name)) is None:
        branching.create(database, name, tokenizer, settings)
    chat = Conversation(database, found, name, tokenizer)
    if settings or tokenizer:
        if settings.get("chosen_budget") == chat.settings().chosen_budget:
            settings.pop("budget", None)  # The next turn sets it, within the model's window.
        chat.configure(**settings)
    return chat


def despite_outage(act: Callable[[], T]) -> T:
    """An act that a restart of the database undid is done again, so it must be one commit."""
    try:
        return act()
    except Disconnected:
        return act()
