"""How full the window is, for a model that can edit it. It rides in the tail, after the cache."""

from dataclasses import replace

from fanfold.window import folding, render, tail
from fanfold.window.draft import Draft
from fanfold.window.prompt import Segment
from fanfold.window.shares import shares

_NUDGE_FROM = 0.8  # Of the way to the next fold.


def gauge(draft: Draft, role: str) -> Segment | None:
    if not render.can_edit(draft.settings):
        return None
    size, share, largest = draft.size(), shares(draft), list[int]()
    fixed = draft.settings.budget - share.room
    is_near = size - fixed >= (share.fold_above - fixed) * _NUDGE_FROM
    # In `fill` a nudge would be constant, and beside a batch it would distract.
    if is_near and draft.settings.layout == "steady" and not tail.portion_on_show(draft):
        blocks = sorted(folding.order(draft), key=draft.tokens_of, reverse=True)
        largest = sorted(block[-1].id for block in blocks[: render.MOST_SUGGESTED])
    segment = render.gauge(size * 100 // draft.settings.budget, largest)
    return replace(segment, role=role, tokens=render.gauge_cost(draft.count))
