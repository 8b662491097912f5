"""What to fold, cut short or bring back. After `fit`, a window is within its budget.

Nothing here takes a pin or the request being worked on, or parts a call from its results. Only the
prompt is cut; the log keeps every message whole.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import TypeVar

from fanfold import tuning
from fanfold.errors import Refused
from fanfold.message import Message
from fanfold.store import Covered, Measure, Summary
from fanfold.text.markup import notice
from fanfold.window import render, state, toolbox
from fanfold.window.layouts import Shares, settle_directives, shares
from fanfold.window.ordering import Block
from fanfold.window.window import Window

T = TypeVar("T")

_SMALLEST_EXCERPT = notice("characters 1-1000000 of #1000000 unread; call fanfold_recall for them")

_RECORD_MARGIN = 30  # Tokens, for the repairs that a fold may add.
Uncover = Callable[[int], tuple[dict[int, Message], dict[int, Summary]]]
"""Loads what a summary covers."""


def fit(window: Window, deepest_step: float = tuning.DEEPEST_STEP, *, early: bool = False) -> None:
    """With `early` it folds even if all still fits."""
    state.settle(window)
    records = window.records
    if records and (newest := window.messages.get(window.newest)) and newest.call:
        block = [m for m in window.messages.values() if newest.call in (m.id, m.call)]
        cap = int(shares(window).room * tuning.COMMAND_OUTPUT_SHARE)
        if window.tokens_of([newest]) > cap and _asks(window, window.recorder.is_command, block):
            shorten_together(window, [newest], cap)
    settle_directives(window)
    if any(record.text is None for record in records):
        fold_work(window, [])
    if window.size() <= shares(window).fold_above and not early:
        return
    # The server rereads everything after the tools, so a fold goes with any change to them.
    must_fold = early or (not window.settings.short_tools and toolbox.settle(window))
    if window.at_work:
        _fit_work(window, must_fold=must_fold)
        return
    shorten_oversized(window)
    settle_directives(window)
    if window.size() <= shares(window).fold_above and not must_fold:
        return
    toolbox.settle(window)
    share, budget = shares(window), window.settings.budget
    if early and window.size() <= share.fold_to and (taken := order(window)):
        _fold(window, taken)
    while (size := window.size()) > share.fold_to:
        target = int(size * deepest_step)
        target = target if target > share.fold_to * 1.25 else share.fold_to
        taken = _enough(window, order(window), size - target)
        # Each fold costs the server its cache, so a small one waits while the prompt still fits.
        slight = (
            _tokens(window, taken) + window.tokens("note", window.kept_recall())
            < (share.fold_to - (budget - share.room)) // 4
        )
        if not taken or (slight and size <= budget and not early):
            break
        _fold(window, taken)
        if target == share.fold_to and window.size() <= shares(window).fold_above:
            break
    if window.size() > budget:
        window.drop_kept_recall()
    while (excess := window.size() - share.spare_to) > 0:
        if not (taken := _enough(window, order(window, spare=0), excess)):
            break
        _fold(window, taken)
    if window.size() > budget:
        _squeeze(window)


def fit_roughly(window: Window) -> None:
    """In one large step, for a window that will fold again before any prompt shows it."""
    if not (window.records and (foldable := _oldest_first(window))):
        fit(window, deepest_step=0)
    elif window.size() > shares(window).fold_above:
        window.drop_kept_recall()
        messages, older = [m for block in foldable for m in block], list(window.summaries.values())
        record = window.recorder.write(window, messages, older, 0, 0)
        window.fold(record, Covered(tuple(m.id for m in messages), tuple(s.id for s in older)))


def _asks(window: Window, question: Callable[[T], bool], about: T) -> bool:
    return window.attempt("the work record", lambda: question(about), lambda: False)


def _fit_work(window: Window, *, must_fold: bool) -> None:
    """Tool work folds oldest first and in one large step."""
    share = shares(window, at_work=True)
    newest = window.blocks()[-1:]
    shorten_oversized(window, newest, share)  # Cutting an older block would void the cache too.
    settle_directives(window)
    if must_fold or (window.size() > share.fold_above and not _fold_behind_records(window)):
        toolbox.settle(window)
        if (request := window.request()) and window.measures[
            "message", request.id
        ].keep is not None:
            window.measure(("message", request.id))  # What crowded it out may be about to fold.
        shorten_oversized(window, window.blocks(), shares(window, at_work=True))
        fold_work(window)
    if window.size() > window.settings.budget:
        _squeeze(window)


def _fold_behind_records(window: Window) -> bool:
    """Condense only the steps since the last fold, if that frees enough. The front stays cached."""
    share, records = shares(window), window.records
    is_steady = window.settings.layout == "steady"
    if not (records and is_steady) or share.room < tuning.LEAST_ROOM_FOR_LATER_FOLDS:
        return False
    if len(window.shown_summaries()) != len(records) or len(window.summaries) != len(records):
        return False
    if toolbox.one_is_in_use(window):
        return False
    blocks = [block for block in _oldest_first(window) if block[0].id > records[-1].last_message]
    directing = {note.message for note in window.directives() if note.weight >= 0}
    if not blocks or any(block[0].id in directing for block in blocks):  # Those move to the front.
        return False
    later = [i for i in window.kept_recall() if window.notes[i].message > records[-1].last_message]
    rest = window.size() - _tokens(window, blocks) - window.tokens("note", later)
    most = share.fold_above - share.room * tuning.FREE_AFTER_LATER_FOLD
    if rest > most or not _asks(window, window.recorder.can_follow, window):
        return False
    messages = [message for block in blocks for message in block]
    record = window.recorder.write(window, messages, (), 0, share.fold_above - rest)
    if record.kind != "record" or record.text is None:
        return False
    for item in later:
        window.retire_note(item)
    window.fold(record, Covered(tuple(message.id for message in messages), ()))
    settle_directives(window)
    return window.size() <= share.fold_above


def fold_work(window: Window, blocks: list[Block] | None = None) -> None:
    """Write one record afresh, with these blocks or else all but the latest folded into it."""
    window.drop_kept_recall()
    share, older = shares(window, at_work=True), list(window.summaries.values())
    foldable = _oldest_first(window) if blocks is None else blocks
    rest = window.size() - window.tokens("summary", window.summaries) - _tokens(window, foldable)
    if foldable or older:
        messages = [message for block in foldable for message in block]
        most = max(1, share.fold_above - rest - _RECORD_MARGIN)
        allowance = min(most, share.fold_to - rest)
        record = window.recorder.write(window, messages, older, allowance, most)
        window.fold(record, Covered(tuple(m.id for m in messages), tuple(s.id for s in older)))
        settle_directives(window)


def _oldest_first(window: Window) -> list[Block]:
    """What may fold in tool work. The record holds whatever a client's notice still has to say."""
    request = window.request()
    safe = {window.newest, request.id if request else 0}
    blocks = window.blocks()
    # A client's note may follow the result that the model has yet to read.
    latest = next((b for b in reversed(blocks) if b[0].author != "client"), [])
    return [b for b in blocks if b is not latest and not any(m.id in safe for m in b)]


def order(window: Window, spare: int = tuning.SPARED_MESSAGES) -> list[Block]:
    """What may fold: old tool output, then the least important, oldest first among ties."""
    blocks = window.blocks()
    request = window.request()
    safe = {window.newest, request.id if request else 0, *list(window.messages)[::-1][:spare]}
    share = shares(window)
    recent = share.fold_to // 3
    if (latest := window.latest_system_message()) and window.tokens_of([latest]) <= share.room // 8:
        safe.add(latest.id)

    def ranked() -> Iterator[tuple[int, int, int]]:
        age = 0
        for index in reversed(range(len(blocks))):
            block = blocks[index]
            age += window.tokens_of(block)
            if not any(message.id in safe for message in block):
                is_tool_work = block[0].tool_calls or block[0].role in ("tool", "function")
                # The latest tool output is what the work in hand depends on, so it goes last.
                tier = 1 if not is_tool_work else 0 if age > recent else 2
                yield tier, max(message.importance for message in block), index

    return [blocks[index] for _, _, index in sorted(ranked())]


def next_to_fold(window: Window) -> list[int]:
    """The ids of the messages that the next fold may take, in the order it would take them.

    That fold is set off by a message that has yet to come, which is allowed for at its usual most.
    """
    share = shares(window)
    if window.records:
        taken = _enough(window, _oldest_first(window), share.fold_above - share.fold_to)
        return [message.id for block in taken for message in block]
    latest = [window.tokens_of([m]) for m in list(window.messages.values())[-8:]]
    usual = min(max(tuning.USUAL_MESSAGE, *latest, 0), share.room // 4)
    ahead = window.copy()
    coming = ahead.append(ahead.placed(Message("user", "…", at=datetime.now(UTC))))
    ahead.measures["message", coming.id] = Measure(usual, None, "")
    peak = max(ahead.size(), share.fold_above) + share.summaries
    peak -= window.tokens("summary", window.summaries)
    taken = _enough(ahead, order(ahead), peak - share.fold_to)
    if (excess := peak - _tokens(ahead, taken) - share.spare_to) > 0:
        taken += _enough(ahead, [b for b in order(ahead, spare=0) if b not in taken], excess)
    return [message.id for block in taken for message in block]


def _tokens(window: Window, blocks: list[Block]) -> int:
    return sum(map(window.tokens_of, blocks))


def _enough(window: Window, blocks: list[Block], excess: int) -> list[Block]:
    """The first blocks that would free this much, allowing for the summary that replaces them."""
    needed = excess + min(excess // 3, shares(window).summaries // 3)
    needed -= window.tokens("note", window.kept_recall())
    for index, block in enumerate(blocks):
        if (needed := needed - window.tokens_of(block)) <= 0:
            return blocks[: index + 1]
    return blocks


def _fold(window: Window, blocks: list[Block]) -> None:
    if window.records:
        fold_work(window, blocks)
        return
    window.drop_kept_recall()
    for item in window.summaries.keys() - window.shown_summaries():
        window.measure(("summary", item))
    share, shown = shares(window).summaries, window.tokens("summary", window.summaries)
    # Even a small fold gets room for a quote: what is left out now, no later merge brings back.
    allowance = min(max(_tokens(window, blocks) // 3, share // 2), share * 3 // 5)
    older: list[Summary] = []
    if shown + max(allowance, share // 4) > share or len(window.summaries) >= tuning.MOST_SUMMARIES:
        # A small share has no room for several labels, so there one summary has it all.
        merged = share * 3 // 5 if share > 500 else share
        older, allowance = list(window.summaries.values()), min(shown + allowance, merged)
    messages = sorted((m for block in blocks for m in block), key=lambda message: message.id)
    covered = Covered(tuple(m.id for m in messages), tuple(s.id for s in older))
    summary = window.summarise(window, messages, older, allowance)
    if not summary.quotes and allowance < share <= 500:  # Its label and date took it all.
        summary = window.summarise(window, messages, older, share if older else share - shown)
    window.fold(summary, covered)
    settle_directives(window)


def _squeeze(window: Window) -> None:
    """Only the request and the newest block are left, and they do not fit. Give up the least."""
    request = window.request()

    def shorten_to_fit(messages: list[Message], at_least: int) -> None:
        excess = window.size() - window.settings.budget
        shorten_together(window, messages, max(at_least, window.tokens_of(messages) - excess))

    def hide_summaries() -> None:
        for item in window.summaries:
            window.measure(("summary", item), keep=0)

    def hide_directives() -> None:
        for item in window.shown_directives():
            window.measure(("note", item), keep=0)

    def unpinned(*, with_request: bool) -> list[Message]:
        return [m for block in window.blocks() for m in block if with_request or m is not request]

    def fold_all_but_request() -> None:
        if rest := [block for block in window.blocks() if block[0] is not request]:
            _fold(window, rest)
            hide_summaries()
            hide_directives()

    remedies: tuple[Callable[[], None], ...] = (
        lambda: shorten_to_fit(unpinned(with_request=False), shares(window).room // 4),
        hide_summaries,
        lambda: shorten_to_fit(unpinned(with_request=True), 0),
        hide_directives,
        fold_all_but_request,
        lambda: shorten_to_fit(unpinned(with_request=True), 0),
        lambda: state.squeeze(window),
    )
    for remedy in remedies:
        remedy()
        if window.size() <= window.settings.budget:
            return
    raise _cannot_fit(window, window.size() - sum(window.fixed_sizes().values()))


def check_room(window: Window) -> None:
    """Refuse fixed parts that would leave no room for even an excerpt of a request."""
    least = window.count(_SMALLEST_EXCERPT, render.TURN_TOKENS + render.REPLY_OPENING_TOKENS)
    least += state.least(window)

    def has_room() -> bool:
        return window.settings.budget - sum(window.fixed_sizes().values()) >= least

    if not (has_room() or (toolbox.settle(window) and has_room())):
        raise _cannot_fit(window, least)


def check_fixed_parts(window: Window) -> None:
    """For a window whose sizes have grown, so that its pins may now pass their share too."""
    check_room(window)
    if window.fixed_sizes()["pins"] * 2 > window.settings.budget:
        raise _cannot_fit(window, 0)


def _cannot_fit(window: Window, request: int) -> Refused:
    sizes, budget = window.fixed_sizes() | {"room for a request": request}, window.settings.budget
    if sum(sizes.values()) == request:
        return Refused(
            "budget", f"the budget is {budget}, and a prompt needs at least {request} tokens"
        )
    listed = ", ".join(f"{name} {tokens}" for name, tokens in sizes.items() if tokens)
    return Refused(
        "pin_share" if sizes["pins"] * 2 > budget else "budget",
        f"the fixed parts of the prompt need {sum(sizes.values())} tokens, but the budget is "
        f"{budget}: {listed}. Raise the budget or make one of them smaller",
    )


def unfold(window: Window, uncover: Uncover) -> Window:
    """Retire summaries, newest first, as far as the budget allows."""
    show_whole(window)
    state.settle(window)
    best = whole = window
    while whole.summaries:
        whole = whole.copy()
        newest = max(whole.summaries)
        whole.unfold(newest, *uncover(newest))
        settle_directives(whole)
        trial = whole.copy()
        if trial.size() > shares(trial).fold_above:
            shorten_oversized(trial)
        if _would_stay(trial):
            best = (
                trial if len(trial.messages) > len(best.messages) or not trial.summaries else best
            )
        # The last summary takes the room held for recall with it, so a later step may yet fit.
        elif trial.tokens("message", trial.messages) > trial.settings.budget:
            break
    if best.settings.short_tools and not best.summaries:
        toolbox.offer_in_short(trial := best.copy(), ())
        return trial if trial.size() <= trial.settings.budget else best
    return best


def _would_stay(window: Window) -> bool:
    """Whether `fit` would fold none of it. Spared messages may keep a window past its fold line."""
    if not shares(window).fold_above < window.size() <= window.settings.budget:
        return window.size() <= shares(window).fold_above
    fit(fitted := window.copy())
    return len(fitted.new.folds) == len(window.new.folds)


def shorten_oversized(
    window: Window, blocks: list[Block] | None = None, share: Shares | None = None
) -> None:
    """Cap each call with its results, and any other message that could not fit even alone."""
    share = share or shares(window)
    alone = share.room - window.framing_size()
    for block in window.blocks() if blocks is None else blocks:
        tokens = window.tokens_of(block)
        if block[0].tool_calls or block[0].role in ("tool", "function"):
            if tokens > share.tool_output:
                shorten_together(window, block, share.tool_output)
        elif tokens > alone:
            shorten_together(window, block, share.room // 2)


def shorten_together(window: Window, messages: Iterable[Message], allowance: int) -> None:
    """Fit messages under one cap. Small ones stay whole, and the rest share evenly."""
    smallest_first = sorted(messages, key=lambda message: window.tokens_of([message]))
    for index, message in enumerate(smallest_first):
        _cut(window, message, allowance // (len(smallest_first) - index))
        allowance -= window.tokens_of([message])


def _cut(window: Window, message: Message, allowance: int) -> None:
    key = ("message", message.id)
    before = window.measures[key]
    if before.tokens <= allowance:
        return
    floor = window.measure(key, 0)
    if floor >= before.tokens:  # Its markers alone would cost more than it does.
        window.measures[key] = before
        return
    whole = len(message.full_text) * (1 + len(message.tool_calls))
    keep = max(0, min(whole, (allowance - floor) * tuning.LOOSE_TOKEN))
    while (tokens := window.measure(key, keep)) > allowance and keep:
        keep = int(keep * min(0.95, (allowance - floor) / (tokens - floor)))


def show_whole(window: Window) -> None:
    """Show everything whole again, so that it can be fitted afresh."""
    for key, measure in list(window.measures.items()):
        if measure.keep is not None:
            window.measure(key)


def hide_images(window: Window, messages: Iterable[int]) -> None:
    """A message that is cut shows no image, so each is cut to the whole length of its text."""
    for item in messages:
        if item in window.messages and window.measures["message", item].keep is None:
            window.measure(("message", item), len(window.messages[item].text))
