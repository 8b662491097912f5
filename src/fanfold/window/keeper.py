"""Keeps one conversation's window in step with its log.

Every write goes through `edit`: take the lock, change a draft, fit it, and save the difference.
The last draft is remembered with its commit number, so a turn reloads nothing unless another
writer came between.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from fanfold.errors import Disconnected, FanfoldError, InvalidInput, Refused
from fanfold.message import Message
from fanfold.store import batches, schema
from fanfold.store.database import Database
from fanfold.store.log import Log
from fanfold.store.records import Key, Measure, Settings, Summary
from fanfold.window import folding, layout, loading
from fanfold.window.draft import Draft
from fanfold.window.edit import Edit, reconfigured
from fanfold.window.prompt import Prompt
from fanfold.window.recall.semantic import Meanings
from fanfold.window.tokens import Counter, Tokenizer

T = TypeVar("T")


class Keeper:
    def __init__(
        self, database: Database, conversation: int, tokenizer: Tokenizer | None, chosen: bool
    ) -> None:
        self.database = database
        self.conversation = conversation
        self.tokenizer = tokenizer
        self.tokenizer_is_chosen = chosen
        """If the caller supplied the tokenizer, a model's own does not replace it."""
        self.purges = 0
        """Rises whenever a purge is noticed. Text that was read before then must not be kept."""
        self._layout = layout.Layout()
        self._remembered: tuple[int, Draft, dict[Key, Measure]] | None = None

    @classmethod
    def open(
        cls, database: Database, name: str, tokenizer: Tokenizer | None, changes: dict[str, Any]
    ) -> "Keeper":
        """Create or resume a conversation. One whose settings are refused is not created."""
        if (conversation := database.find(name)) is None:
            with database.create(name) as commit:
                if commit:
                    edit = Edit(commit, Draft(Settings(), Counter(Settings(), tokenizer)), {})
                    cls._recount(edit.draft)
                    edit.configure(**changes)
                    edit.save()
            return cls.open(database, name, tokenizer, changes)
        keeper = cls(database, conversation, tokenizer, chosen=tokenizer is not None)
        if changes or tokenizer:
            if changes.get("chosen_budget") == keeper.settings().chosen_budget:
                changes.pop("budget", None)  # The next turn sets it, within the model's window.
            keeper.configure(**changes)
        return keeper

    @contextmanager
    def log(self) -> Iterator[Log]:
        with self.database.log(self.conversation) as log:
            yield log

    @contextmanager
    def edit(self, action: str) -> Iterator[Edit]:
        with self.database.commit(self.conversation, action) as commit:
            draft, saved = self._stored(commit)
            edit = Edit(commit, draft, saved)
            self._recount(draft)
            yield edit
            saved = edit.save()
        self._remembered = (commit.seq, edit.draft, saved)
        if edit.draft.settings.semantic:
            with suppress(FanfoldError):  # The commit stands, and the next one will try again.
                Meanings.catch_up(self.database, self.conversation)

    def despite_outage(self, act: Callable[[], T]) -> T:
        """An act that a restart of the database undid is done again, so it must be one commit."""
        try:
            return act()
        except Disconnected:
            return act()

    def append(self, message: Message) -> Message:
        def commit() -> Message:
            with self.edit("append") as edit:
                return edit.append(message)

        return self.despite_outage(commit)

    def extend(self, messages: Sequence[Message], *, more_follow: bool = False) -> None:
        def commit() -> None:
            with self.edit("append") as edit:
                edit.extend(messages, more_follow=more_follow)

        self.despite_outage(commit)

    def draft(self, log: Log) -> Draft:
        """The window as it stands, counted with this tokenizer. The caller may change it."""
        draft, _ = self._stored(log)
        self._recount(draft)
        return draft

    def configure(self, **changes: Any) -> None:
        """Commit new settings, or a new tokenizer's counts, unless nothing would change."""
        with self.log() as log:
            draft, _ = self._stored(log)
        is_lowered = "chosen_budget" in changes and draft.settings.budget < changes["chosen_budget"]
        if is_lowered or _miscounted(draft) or replace(draft.settings, **changes) != draft.settings:
            with self.edit("configure") as edit:
                edit.configure(**changes)

    def settings(self) -> Settings:
        with self.log() as log:
            return self._stored(log)[0].settings

    def branch(self, name: str, at: int | None) -> "Keeper":
        """Inherit the whole log by reference, and then rewind to the message."""
        with self.log() as log:
            settings, seq, rows = log.settings(), log.head, log.window()
            at = log.path.newest if at is None else at and log.message(at).id
            if at and at not in log.path:
                seq, rows = log.abandoned_in(at) - 1, []
            elif batches.delivered(log) and (following := next(log.path.after(at), None)):
                # No rewind undoes a release, so the state of that time needs a fork at that time.
                said = {m.id: m.seq for m in log.facts(schema.messages, "id", [at, following])}
                seq, rows = max(said.get(at, 0), said[following] - 1), []
        with self.database.create(name, fork=(self.conversation, seq)) as commit:
            if commit is None:
                raise InvalidInput(f"there is already a conversation named {name!r}")
            for row in rows or commit.recomputed_window():
                commit.touch((row.kind, row.item))
            commit.flush()
            count = Counter(settings, self.tokenizer)
            edit = Edit(commit, Draft(settings, count, measures=loading.measures(rows)), {})
            edit.rewind(at)
            self._recount(edit.draft)
            edit.save()
        return Keeper(self.database, commit.conversation, self.tokenizer, self.tokenizer_is_chosen)

    def preview(self, *coming: Message, **changes: Any) -> Draft:
        """The window now, or after more messages or a change of settings. This writes nothing.

        It alone asks the model's server for counts, between transactions. Commits reuse those.
        """
        with self.log() as log:
            draft, _ = self._stored(log)
        draft.count = Counter(draft.settings, self.tokenizer, waits=True)
        self._recount(draft)
        if changes:
            draft = reconfigured(draft, self._covered_by, changes)
        for message in coming:
            draft.append(replace(message, at=message.at or datetime.now().astimezone()))
        folding.fit(draft)
        return draft

    def rehearse(self, *coming: Message, **changes: Any) -> None:
        """Have the server count what a commit will need, so that it need not estimate."""
        if self.tokenizer and self.tokenizer.is_remote:
            with suppress(Refused):
                self.preview(*coming, **changes)

    def prompt(self, *coming: Message, **changes: Any) -> Prompt:
        return self.build(self.preview(*coming, **changes))

    def build(self, draft: Draft) -> Prompt:
        """The prompt of a preview."""
        # One from before a purge must leave nothing behind for later prompts.
        builder = self._layout if draft.purges == self.purges else layout.Layout()
        return builder.build(draft, self.log)

    def _covered_by(self, summary: int) -> tuple[dict[int, Message], dict[int, Summary]]:
        with self.log() as log:
            return loading.covered_by(log, summary)

    def _stored(self, log: Log) -> tuple[Draft, dict[Key, Measure]]:
        remembered = self._remembered
        if remembered is None or remembered[0] != log.head:
            if remembered and log.purged_since(remembered[0]):
                self.purges, self._layout = self.purges + 1, layout.Layout()
            settings, rows = log.settings(), log.window()
            saved = loading.measures(rows)
            draft = loading.draft(log, rows, settings, Counter(settings, self.tokenizer), saved)
            remembered = self._remembered = (log.head, draft, saved)
        draft = remembered[1].copy()
        draft.purges = self.purges
        draft.count = Counter(draft.settings, self.tokenizer)
        return draft, remembered[2]

    @staticmethod
    def _recount(draft: Draft) -> None:
        if _miscounted(draft):
            count = draft.count
            draft.settings = replace(
                draft.settings, counter=count.tokenizer.name, scale=count.scale
            )
            draft.remeasure([k for k, m in draft.measures.items() if m.counter != count.label])


def _miscounted(draft: Draft) -> bool:
    count = draft.count
    return not count.stands_in and (
        count.tokenizer.name != draft.settings.counter
        or any(measure.counter != count.label for measure in draft.measures.values())
    )
