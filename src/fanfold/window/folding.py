"""What to fold, and what to bring back. After `fit`, a draft is within its budget.

Nothing here takes a pin or the request being worked on, or parts a call from its results.
"""

from collections.abc import Callable, Iterator

from fanfold.errors import Refused
from fanfold.message import Message
from fanfold.store.records import Covered, Summary
from fanfold.window import render, shorten, summaries, tail
from fanfold.window.directives import standing
from fanfold.window.draft import Draft
from fanfold.window.markup import notice
from fanfold.window.sequence import Block
from fanfold.window.shares import shares

SPARED = 4
_MOST_SUMMARIES = 4
# A deep cut is made in steps, so that a budget raised part of the way gets part of it back.
_DEEPEST_STEP = 0.55
_SMALLEST_EXCERPT = notice("characters 1-1000000 of #1000000 unread; ask about them to recall them")

Uncover = Callable[[int], tuple[dict[int, Message], dict[int, Summary]]]
"""Loads what a summary covers."""


def fit(draft: Draft, deepest_step: float = _DEEPEST_STEP) -> None:
    tail.settle(draft)
    standing.settle(draft)
    if draft.size() <= shares(draft).fold_above:
        return
    shorten.oversized(draft)
    standing.settle(draft)
    if draft.size() <= shares(draft).fold_above:
        return
    share, budget = shares(draft), draft.settings.budget
    while (size := draft.size()) > share.fold_to:
        target = int(size * deepest_step)
        target = target if target > share.fold_to * 1.25 else share.fold_to
        taken = _enough(draft, order(draft), size - target)
        # Each fold costs the server its cache, so a small one waits while the prompt still fits.
        slight = (
            _tokens(draft, taken) + draft.tokens("note", draft.kept_recall())
            < (share.fold_to - (budget - share.room)) // 4
        )
        if not taken or (slight and size <= budget):
            break
        _fold(draft, taken)
        if target == share.fold_to and draft.size() <= shares(draft).fold_above:
            break
    if draft.size() > budget:
        draft.drop_kept_recall()
    while (excess := draft.size() - share.spare_to) > 0:
        if not (taken := _enough(draft, order(draft, spare=0), excess)):
            break
        _fold(draft, taken)
    if draft.size() > budget:
        _squeeze(draft)


def order(draft: Draft, spare: int = SPARED) -> list[Block]:
    """What may fold: old tool output, then the least important, oldest first among ties."""
    blocks = draft.blocks()
    request = draft.request()
    safe = {draft.newest, request.id if request else 0, *list(draft.messages)[::-1][:spare]}
    share = shares(draft)
    recent = share.fold_to // 3
    if (latest := draft.latest_system_message()) and draft.tokens_of([latest]) <= share.room // 8:
        safe.add(latest.id)

    def ranked() -> Iterator[tuple[int, int, int]]:
        age = 0
        for index in reversed(range(len(blocks))):
            block = blocks[index]
            age += draft.tokens_of(block)
            if not any(message.id in safe for message in block):
                is_tool_work = block[0].tool_calls or block[0].role in ("tool", "function")
                # The latest tool output is what the work in hand depends on, so it goes last.
                tier = 1 if not is_tool_work else 0 if age > recent else 2
                yield tier, max(message.importance for message in block), index

    return [blocks[index] for _, _, index in sorted(ranked())]


def next_to_fold(draft: Draft) -> list[int]:
    """The ids of the messages that the next fold would take, in the order it would take them."""
    share = shares(draft)
    taken = _enough(draft, order(draft), share.fold_above - share.fold_to)
    return [message.id for block in taken for message in block]


def _tokens(draft: Draft, blocks: list[Block]) -> int:
    return sum(map(draft.tokens_of, blocks))


def _enough(draft: Draft, blocks: list[Block], excess: int) -> list[Block]:
    """The first blocks that would free this much, allowing for the summary that replaces them."""
    needed = excess + min(excess // 3, shares(draft).summaries // 3)
    needed -= draft.tokens("note", draft.kept_recall())
    for index, block in enumerate(blocks):
        if (needed := needed - draft.tokens_of(block)) <= 0:
            return blocks[: index + 1]
    return blocks


def _fold(draft: Draft, blocks: list[Block]) -> None:
    draft.drop_kept_recall()
    for item in draft.summaries.keys() - draft.shown_summaries():
        draft.measure(("summary", item))
    share, shown = shares(draft).summaries, draft.tokens("summary", draft.summaries)
    # Even a small fold gets room for a quote: what is left out now, no later merge brings back.
    allowance = min(max(_tokens(draft, blocks) // 3, share // 2), share * 3 // 5)
    older: list[Summary] = []
    if shown + max(allowance, share // 4) > share or len(draft.summaries) >= _MOST_SUMMARIES:
        # A small share has no room for several labels, so there one summary has it all.
        merged = share * 3 // 5 if share > 500 else share
        older, allowance = list(draft.summaries.values()), min(shown + allowance, merged)
    messages = sorted((m for block in blocks for m in block), key=lambda message: message.id)
    covered = Covered(tuple(m.id for m in messages), tuple(s.id for s in older))
    draft.fold(summaries.extract(draft, messages, older, allowance), covered)
    standing.settle(draft)


def _squeeze(draft: Draft) -> None:
    """Only the request and the newest block are left, and they do not fit. Give up the least."""
    request = draft.request()

    def shorten_to_fit(messages: list[Message], at_least: int) -> None:
        excess = draft.size() - draft.settings.budget
        shorten.together(draft, messages, max(at_least, draft.tokens_of(messages) - excess))

    def hide_summaries() -> None:
        for item in draft.summaries:
            draft.measure(("summary", item), keep=0)

    def hide_directives() -> None:
        for item in draft.shown_directives():
            draft.measure(("note", item), keep=0)

    def unpinned(*, with_request: bool) -> list[Message]:
        return [m for block in draft.blocks() for m in block if with_request or m is not request]

    def fold_all_but_request() -> None:
        if rest := [block for block in draft.blocks() if block[0] is not request]:
            _fold(draft, rest)
            hide_summaries()
            hide_directives()

    remedies: tuple[Callable[[], None], ...] = (
        lambda: shorten_to_fit(unpinned(with_request=False), shares(draft).room // 4),
        hide_summaries,
        lambda: shorten_to_fit(unpinned(with_request=True), 0),
        hide_directives,
        fold_all_but_request,
        lambda: shorten_to_fit(unpinned(with_request=True), 0),
        lambda: tail.squeeze(draft),
    )
    for remedy in remedies:
        remedy()
        if draft.size() <= draft.settings.budget:
            return
    raise _cannot_fit(draft, draft.size() - sum(draft.fixed_sizes().values()))


def check_room(draft: Draft) -> None:
    """Refuse fixed parts that would leave no room for even an excerpt of a request."""
    least = draft.count(_SMALLEST_EXCERPT, render.TURN_TOKENS + render.REPLY_OPENING_TOKENS)
    least += tail.least(draft)
    if draft.settings.budget - sum(draft.fixed_sizes().values()) < least:
        raise _cannot_fit(draft, least)


def _cannot_fit(draft: Draft, request: int) -> Refused:
    sizes, budget = draft.fixed_sizes() | {"room for a request": request}, draft.settings.budget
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


def unfold(draft: Draft, uncover: Uncover) -> Draft:
    """Retire summaries, newest first, as far as the budget allows."""
    shorten.restore(draft)
    tail.settle(draft)
    best = whole = draft
    while whole.summaries:
        whole = whole.copy()
        newest = max(whole.summaries)
        whole.unfold(newest, *uncover(newest))
        standing.settle(whole)
        trial = whole.copy()
        if trial.size() > shares(trial).fold_above:
            shorten.oversized(trial)
        if trial.size() <= shares(trial).fold_above:
            best = (
                trial if len(trial.messages) > len(best.messages) or not trial.summaries else best
            )
        # The last summary takes the room held for recall with it, so a later step may yet fit.
        elif trial.tokens("message", trial.messages) > trial.settings.budget:
            break
    return best
