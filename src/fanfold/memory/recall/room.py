"""How much of a prompt recall gets. `fill` gives all it can, and `steady` what the turn needs."""

from fanfold import tuning as window_tuning
from fanfold.memory import tuning
from fanfold.memory.recall.query import Need, Query
from fanfold.window import Window, folding, shares


def tokens(window: Window, need: Need) -> int:
    share, free = shares(window), window.settings.budget - window.size()
    if window.settings.layout == "fill":
        return min(free, share.recall)
    if need is Need.PASSING:
        # Beside a work record, which already holds the past, it would only spoil the cache.
        ample = 0 if window.records else int(share.room * tuning.PASSING_RECALL_SHARE)
        return min(free, share.recall, max(tuning.PASSING_RECALL, ample))
    # Recall that stays in the window, or stands beside work, must not push the rest out.
    return min(free, share.recall if holds_its_place(window) else window_tuning.MOST_STEADY_RECALL)


def narrowed(window: Window, query: Query) -> Window:
    """The window for one question, less what takes room that recall can use better.

    Nothing is folded, so it is back on the next turn, and what stands before it stays cached.
    """
    if query.need is Need.PASSING and "?" not in query.text:
        return window
    share, budget = shares(window), window.settings.budget
    is_cramped = query.need > Need.PASSING and share.recall < tuning.AMPLE_RECALL
    narrow = _without_older(window, query.need) if is_cramped else window
    least = min(share.recall, tuning.PASSING_RECALL) if query.need is Need.PASSING else share.recall
    if is_cramped and not query.follows_up:
        least = int(share.room * tuning.QUESTION_SHARE)
    if (short := least - (budget - narrow.size())) > 0:
        narrow = _with_passages(narrow, short)
    return narrow if narrow is not window and narrow.size() < window.size() else window


def _without_older(window: Window, need: Need) -> Window:
    spared, left = 0, shares(window).room * tuning.KEPT_SHARE
    for message in reversed(window.messages.values()):
        if (left := left - window.tokens_of([message])) < 0:
            break
        spared += 1
    if need is Need.LIKELY:
        spared = max(spared, 3)  # The request, and the exchange that it may be about.
    short = window_tuning.MOST_STEADY_RECALL - (window.settings.budget - window.size())
    # A directive would have to move to the front, which would void the cache.
    directing, aside = {note.message for note in window.directives()}, list[int]()
    for block in folding.order(window, spared):
        if short > 0 and block[0].id not in directing:
            aside += (message.id for message in block)
            short -= window.tokens_of(block)
    return window.without(aside)


def _with_passages(window: Window, short: int) -> Window:
    """Long replies give way. Recall then brings back those of their passages that are wanted."""
    replies = [m for block in window.blocks() for m in block if m.role == "assistant"]
    long = [m for m in replies if not m.tool_calls and len(m.text) > tuning.LONG]
    narrow = window.without(())
    least = len(long) * tuning.LEAST_OF_A_REPLY
    folding.shorten_together(narrow, long, max(least, narrow.tokens_of(long) - short))
    narrow.set_aside = window.set_aside
    return narrow


def holds_its_place(window: Window) -> bool:
    """Signed thinking is bound to the prompt before it, and tool work needs its latest steps."""
    settings = window.settings
    return settings.keeps_recall or settings.layout == "fill" or window.at_work
