"""How much of a prompt recall gets. `fill` gives all it can, and `steady` what the turn needs."""

from fanfold import tuning as window_tuning
from fanfold.memory import tuning
from fanfold.memory.recall.query import Need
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


def narrowed(window: Window, need: Need) -> Window:
    """The window for one question, less the messages whose room recall can use better.

    Nothing is folded, so they are back on the next turn, and what stands before them stays cached.
    """
    share = shares(window)
    if need is Need.PASSING or share.recall >= tuning.AMPLE_RECALL:
        return window
    spared, left = 0, share.room * tuning.KEPT_SHARE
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
    narrow = window.without(aside)
    return narrow if narrow.size() < window.size() else window


def holds_its_place(window: Window) -> bool:
    """Signed thinking is bound to the prompt before it, and tool work needs its latest steps."""
    settings = window.settings
    return settings.keeps_recall or settings.layout == "fill" or window.at_work
