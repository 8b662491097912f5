"""One commit's worth of changes to a window: made on a window, fitted, then saved as facts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from fanfold.conversation import loading, receipts
from fanfold.conversation.view import View
from fanfold.errors import InvalidInput, NotFound
from fanfold.memory import admit, work
from fanfold.message import Json, Message
from fanfold.store import Commit, Key, Measure, Settings, batches, calibrations, snapshots
from fanfold.text.masks import REMOVED
from fanfold.window import (
    FRAMING,
    SYSTEM,
    TOOLS,
    Block,
    Counter,
    NewFacts,
    Prompt,
    Window,
    folding,
    render,
    shares,
    state,
    toolbox,
)

FITTED_ONE_BY_ONE = 50
"""A preview of up to this many messages folds just as appending them would."""
_COARSE_STEP = 200
_LEAST_ROOM = 100
_OF_APPEARANCE = {"tools", "images", "result_images", "wants_thinking", "wire_format"}
_OF_COUNTING = {"scale", "rates"}

PURGED_REPLY = Message("assistant", REMOVED)
"""Logged for a reply to a prompt from before a purge. It could repeat the text in any form."""


class Edit:
    """A commit under way, and the window as it will be afterwards."""

    def __init__(self, commit: Commit, window: Window, saved: dict[Key, Measure]) -> None:
        self.commit = commit
        self.window = window
        self._saved = saved
        self._saved_settings: Settings | None = window.settings if saved else None
        self.delivered: tuple[int, int] | None = None
        """The number and the end of the last batch that this commit has logged."""
        self.afterwards: list[Callable[[], object]] = []
        """What to do once the commit stands."""

    def append(self, message: Message) -> Message:
        return append(self.window, message, self.commit.now)

    def add_reply(
        self, reply: Message, prompt: Prompt, model: str, usage: Json, signed_after: Prompt | None
    ) -> Message:
        """Log what a model said to a prompt, with that prompt as its receipt."""
        if signed_after and render.is_signed(reply):
            reply = replace(reply, bound_to=signed_after.checksum)
        shown = [segment.sources[0] for segment in prompt.segments if segment.kind == "message"]
        if self.commit.purged_since(prompt.seq):
            reply = PURGED_REPLY
        elif self.window.settings.keeps_recall and shown:
            for segment in prompt.tail:
                self.window.keep_recall(shown[-1], segment)
        logged = self.append(reply)
        receipts.record(self.commit, logged.id, prompt, model, usage)
        return logged

    def extend(self, messages: Sequence[Message], fine: int) -> list[Message]:
        """All but the last `fine` fold in large steps. Small ones would only be merged again."""
        window, now, logged = self.window, self.commit.now, []
        coarse = max(0, len(messages) - fine)
        for start in range(0, coarse, _COARSE_STEP):
            step = messages[start : min(start + _COARSE_STEP, coarse)]
            logged += [_take(window, message, now, counted=False) for message in step]
            folding.fit_roughly(window)
        if coarse:  # Nearly all have folded by now, and only the rest need their true sizes.
            window.remeasure([key for key, size in window.measures.items() if not size.counter])
            folding.fit_roughly(window)
        for message in messages[coarse:]:
            logged.append(self.append(message))
        return logged

    def pin(self, message_id: int) -> None:
        self.window.pin(self._pinned_with(message_id))
        folding.check_room(self.window)

    def try_pin(self, message: Message) -> bool:
        """Pin a message, which may not be saved yet, if the pins' share allows."""
        window = self.window
        window.pin([message])
        sizes, budget = window.fixed_sizes(), window.settings.budget
        if sizes["pins"] * 2 <= budget and sum(sizes.values()) + _LEAST_ROOM <= budget:
            return True
        window.unpin([message])
        return False

    def unpin(self, message_id: int) -> None:
        self.window.unpin(self._pinned_with(message_id))

    def _pinned_with(self, message_id: int) -> Block:
        """A call goes with its results, but one result of several can go alone."""
        log = self.commit
        message = log.message(message_id)
        if message.id not in log.path:
            raise NotFound(f"message {message_id} was rewound away")
        head = log.message(message.call) if message.call else message
        if message.call and len(head.tool_calls) > 1 and head.id not in self.window.pinned:
            return [message]
        return [head, *log.results(head)]

    def replace_message(self, old: int, new: int) -> None:
        """Abandon a message that a later one stands in for. A rewind past that one undoes this."""
        window = self.window
        while old not in window.messages.keys() - window.covered:
            holder = loading.summary_over(self.commit, window, old)
            window.unfold(holder, *loading.covered_by(self.commit, holder))
        window.retire_message(old, new)

    def configure(self, **changes: Any) -> None:
        if "chosen_budget" in changes:  # A person's setting outranks any guess at the window.
            calibrations.drop_limits(self.commit.connection)
        self.window = reconfigured(self.window, partial(loading.covered_by, self.commit), changes)

    def rewind(self, kept: int) -> None:
        commit = self.commit
        if kept and commit.message(kept).id not in commit.path:
            raise InvalidInput(
                f"message {kept} was rewound away; in Python, branch at it to get it back"
            )
        if kept != commit.path.newest:
            commit.rewind(kept)
        commit.flush()
        known, count = self.window.measures, self.window.count
        self.window = window = loading.window(
            commit, commit.window_rows(), self.window.settings, count, known
        )
        window.remeasure(("summary", item) for item in window.summaries)  # Their pins may be gone.
        state.retire_superseded(window)
        # What was the newest message and the request at that point must be on show again.
        needed = {*batches.other_messages(commit, [kept]), commit.latest_request()} - {0}
        while window.summaries and not needed <= window.messages.keys():
            newest = max(window.summaries)
            window.unfold(newest, *loading.covered_by(commit, newest))
        self._saved = loading.measures(commit.window_rows())

    def hand_over_messages(self) -> None:
        for message in self.window.new.messages:
            self.commit.append(message)
        self.window.new.messages.clear()

    def save(self) -> dict[Key, Measure]:
        """Fit the window and hand its new facts to the commit. Gives the measures as now stored."""
        commit, window = self.commit, self.window
        _fit(window)
        if window.settings != self._saved_settings:
            commit.configure(window.settings)
        self.hand_over_messages()
        for item in window.new.unfolded:
            commit.unfold(item)
        for summary, covered in window.new.folds:
            commit.fold(summary, covered)
        for item, pinned in window.new.pins.items():
            commit.pin(item, pinned)
        for note in window.new.notes:
            commit.note(note)
        for item, cause in window.new.retired_notes.items():
            commit.retire_note(item, cause)
        for item, cause in window.new.retired_messages.items():
            commit.retire_message(item, cause)
        for item, rating in window.new.ratings.items():
            commit.rate(item, *rating)
        window.new = NewFacts()
        if any(summary.last_message > window.work_saved for summary in window.summaries.values()):
            followed = window.followed()
            if body := followed.encoded():
                snapshots.save(commit, followed.through, body)
            window.work_saved = followed.through

        absent = Measure(0, None, "")
        framing = Measure(window.framing_size(), None, "")
        measures = {SYSTEM: absent, TOOLS: absent, FRAMING: framing} | window.measures
        for key, measure in measures.items():
            if self._saved.get(key) != measure:
                commit.measure(key, measure)
        return measures


def previewed(window: Window, view: View, uncover: folding.Uncover) -> Window:
    """The window with all that a view would change, fitted."""
    window.recount()
    if any(getattr(window.settings, name) != value for name, value in view.settings.items()):
        window = reconfigured(window, uncover, view.settings)
    now = datetime.now().astimezone()
    for message in view.coming:
        if len(view.coming) <= FITTED_ONE_BY_ONE:
            append(window, message, now)
        else:
            admit(window, message.labelled(at=message.at or now))
    if view.budget:
        window = reconfigured(window, uncover, {"budget": view.budget})
    folding.hide_images(window, view.without_images)
    _fit(window, early=view.folds_early)
    return window


def append(window: Window, message: Message, now: datetime) -> Message:
    """For a commit and a preview alike."""
    message = _take(window, message, now)
    window.attempt("the work record", partial(work.remind, window, message), lambda: None)
    if window.content_size() > shares(window).fold_above:
        _fit(window)
    return message


def _fit(window: Window, *, early: bool = False) -> None:
    folds = len(window.new.folds)
    folding.fit(window, early=early)
    if len(window.new.folds) > folds:
        window.attempt("the work record", partial(work.remind_again, window), lambda: None)


def _take(window: Window, message: Message, now: datetime, *, counted: bool = True) -> Message:
    opens_the_log = not window.newest
    message = message if message.at else message.labelled(at=now)
    message = admit(window, message, counted=counted or opens_the_log)
    is_system_prompt = opens_the_log and message.role in ("system", "developer")
    if is_system_prompt and window.tokens_of([message]) * 2 <= shares(window).room:
        window.pin([message])
    return message


def reconfigured(window: Window, uncover: folding.Uncover, changes: Mapping[str, Any]) -> Window:
    """The window under new settings, with whatever a larger budget brings back."""
    before = window.settings
    after = replace(before, **changes)
    if not after.shortens_tools:
        after = replace(after, short_tools=())
    changed = {name for name, value in vars(after).items() if value != getattr(before, name)}
    if changed & _OF_APPEARANCE:
        _unconfirm_changed(window, after)
    count, window.settings = window.count, after
    window.count = Counter(after, None if count.stands_in else count.tokenizer, count.waits)
    for key, names in ((SYSTEM, {"system"}), (TOOLS, {"tools", "short_tools"})):
        if changed & names:
            window.measures.pop(key, None)
    if changed & (_OF_APPEARANCE | _OF_COUNTING):
        window.remeasure([k for k, m in window.measures.items() if m.counter != count.confirmed])
    window.remeasure([key for key in window.contents() if key not in window.measures])
    if changed - _OF_COUNTING - {"chosen_budget", "wire_format"}:
        window.drop_kept_recall()
    if "tools" in changed and after.short_tools:
        toolbox.settle(window)
    folding.check_room(window)
    if after.budget > before.budget or "layout" in changed:
        return folding.unfold(window, uncover)
    return window


def _unconfirm_changed(window: Window, settings: Settings) -> None:
    """The server's count still holds for a message that looks the same under these settings."""
    for (kind, item), measure in window.measures.items():
        if measure.counter != window.count.confirmed or kind in (SYSTEM[0], TOOLS[0], "note"):
            continue
        is_the_same = kind == "message" and item not in window.pinned
        if is_the_same:
            shown = partial(render.message, window.messages[item], measure.keep)
            is_the_same = shown(window.settings) == shown(settings)
        if not is_the_same:
            window.measures[kind, item] = measure._replace(counter="")
