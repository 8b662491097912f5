"""One commit's worth of changes to a window: made on a draft, fitted, then saved as facts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fanfold.errors import InvalidInput, NotFound
from fanfold.message import Message
from fanfold.store import batches, calibrations
from fanfold.store.commit import Commit
from fanfold.store.log import Log
from fanfold.store.records import Key, Measure, Settings
from fanfold.window import folding, loading, state
from fanfold.window.draft import FRAMING, SYSTEM, TOOLS, Draft, NewFacts
from fanfold.window.sequence import Block
from fanfold.window.shares import shares
from fanfold.window.tokens import Counter

_FOLDED_FINELY, _COARSE_STEP = 1000, 200
_LEAST_ROOM = 100


class Edit:
    """A commit under way, and the window as it will be afterwards."""

    def __init__(self, commit: Commit, draft: Draft, saved: dict[Key, Measure]) -> None:
        self.commit = commit
        self.draft = draft
        self._saved = saved
        self._saved_settings: Settings | None = draft.settings if saved else None
        self.delivered: tuple[int, int] | None = None
        """The number and the end of the last batch that this commit has logged."""

    def append(self, message: Message) -> Message:
        message = self._take(message)
        if self.draft.content_size() > shares(self.draft).fold_above:
            folding.fit(self.draft)
        return message

    def extend(self, messages: Sequence[Message], *, more_follow: bool = False) -> None:
        """Far from the end, fold in large steps. Small ones would only be merged again."""
        coarse = len(messages) if more_follow else max(0, len(messages) - _FOLDED_FINELY)
        for start in range(0, coarse, _COARSE_STEP):
            for message in messages[start : min(start + _COARSE_STEP, coarse)]:
                self._take(message)
            folding.fit(self.draft, deepest_step=0)
        for message in messages[coarse:]:
            self.append(message)

    def _take(self, message: Message) -> Message:
        draft = self.draft
        opens_the_log = not draft.newest
        message = draft.append(message if message.at else replace(message, at=self.commit.now))
        is_system_prompt = opens_the_log and message.role in ("system", "developer")
        if is_system_prompt and draft.tokens_of([message]) * 2 <= shares(draft).room:
            draft.pin([message])
        return message

    def pin(self, message_id: int) -> None:
        self.draft.pin(_block(self.commit, message_id))
        folding.check_room(self.draft)

    def try_pin(self, message: Message) -> bool:
        """Pin a message, which may not be saved yet, if the pins' share allows."""
        draft = self.draft
        draft.pin([message])
        sizes, budget = draft.fixed_sizes(), draft.settings.budget
        if sizes["pins"] * 2 <= budget and sum(sizes.values()) + _LEAST_ROOM <= budget:
            return True
        draft.unpin([message])
        return False

    def unpin(self, message_id: int) -> None:
        self.draft.unpin(_block(self.commit, message_id))

    def replace_message(self, old: int, new: int) -> None:
        """Abandon a message that a later one stands in for. A rewind past that one undoes this."""
        draft = self.draft
        while old not in draft.messages.keys() - draft.covered:
            holder = loading.summary_over(self.commit, draft, old)
            draft.unfold(holder, *loading.covered_by(self.commit, holder))
        draft.retire_message(old, new)

    def configure(self, **changes: Any) -> None:
        if "chosen_budget" in changes:  # A person's setting outranks any guess at the window.
            calibrations.drop_limits(self.commit.connection)
        self.draft = reconfigured(self.draft, partial(loading.covered_by, self.commit), changes)

    def rewind(self, kept: int) -> None:
        commit = self.commit
        if kept and commit.message(kept).id not in commit.path:
            raise InvalidInput(
                f"message {kept} was rewound away; in Python, branch at it to get it back"
            )
        if kept != commit.path.newest:
            commit.rewind(kept)
        commit.flush()
        known, count = self.draft.measures, self.draft.count
        self.draft = draft = loading.draft(
            commit, commit.window(), self.draft.settings, count, known
        )
        draft.remeasure(("summary", item) for item in draft.summaries)  # Their pins may be gone.
        state.retire_superseded(draft)
        # What was the newest message and the request at that point must be on show again.
        needed = {*batches.other_messages(commit, [kept]), commit.latest_request()} - {0}
        while draft.summaries and not needed <= draft.messages.keys():
            newest = max(draft.summaries)
            draft.unfold(newest, *loading.covered_by(commit, newest))
        self._saved = loading.measures(commit.window())

    def hand_over_messages(self) -> None:
        for message in self.draft.new.messages:
            self.commit.append(message)
        self.draft.new.messages.clear()

    def save(self) -> dict[Key, Measure]:
        """Fit the window and hand its new facts to the commit. Gives the measures as now stored."""
        commit, draft = self.commit, self.draft
        folding.fit(draft)
        if draft.settings != self._saved_settings:
            commit.configure(draft.settings)
        self.hand_over_messages()
        for item in draft.new.unfolded:
            commit.unfold(item)
        for summary, covered in draft.new.folds:
            commit.fold(summary, covered)
        for item, pinned in draft.new.pins.items():
            commit.pin(item, pinned)
        for note in draft.new.notes:
            commit.note(note)
        for item, cause in draft.new.retired_notes.items():
            commit.retire_note(item, cause)
        for item, cause in draft.new.retired_messages.items():
            commit.retire_message(item, cause)
        for item, rating in draft.new.ratings.items():
            commit.rate(item, *rating)
        draft.new = NewFacts()

        absent = Measure(0, None, "")
        framing = Measure(draft.framing_size(), None, "")
        measures = {SYSTEM: absent, TOOLS: absent, FRAMING: framing} | draft.measures
        for key, measure in measures.items():
            if self._saved.get(key) != measure:
                commit.measure(key, measure)
        return measures


def reconfigured(draft: Draft, uncover: folding.Uncover, changes: Mapping[str, Any]) -> Draft:
    """The draft under new settings, with whatever a larger budget brings back."""
    before = draft.settings
    after = draft.settings = replace(before, **changes)
    count = draft.count
    draft.count = Counter(after, None if count.stands_in else count.tokenizer, count.waits)
    changed = {name for name in changes if getattr(after, name) != getattr(before, name)}
    for key in (SYSTEM, TOOLS):
        if key[0] in changed:
            draft.measures.pop(key, None)
    all_stale = changed & {"tools", "images", "result_images", "wants_thinking", "scale"}
    draft.remeasure([key for key in draft.contents() if all_stale or key not in draft.measures])
    if changed - {"scale", "chosen_budget"}:
        draft.drop_kept_recall()
    folding.check_room(draft)
    if after.budget > before.budget or "layout" in changed:
        return folding.unfold(draft, uncover)
    return draft


def _block(log: Log, message_id: int) -> Block:
    """A message with its call or its results, which are pinned together."""
    message = log.message(message_id)
    if message.id not in log.path:
        raise NotFound(f"message {message_id} was rewound away")
    head = log.message(message.call) if message.call else message
    return [head, *log.results(head)]
