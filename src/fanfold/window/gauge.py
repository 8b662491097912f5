"""How full the window is, for a model that can edit it. It rides in the tail, after the cache."""

from dataclasses import replace

from fanfold.window import folding, render
from fanfold.window.draft import Draft
from fanfold.window.prompt import Segment
from fanfold.window.shares import shares

_NUDGE_FROM = 0.8  # Of the size that sets off a fold.


def gauge(draft: Draft, role: str) -> Segment | None:
    if not render.can_edit(draft.settings):
        return None
    size, largest = draft.size(), list[int]()
    # `fill` folds at nearly every step, so there a nudge would be constant.
    if draft.settings.layout == "steady" and size >= shares(draft).fold_above * _NUDGE_FROM:
        blocks = sorted(folding.order(draft), key=draft.tokens_of, reverse=True)
        largest = sorted(block[-1].id for block in blocks[: render.MOST_SUGGESTED])
    segment = render.gauge(size * 100 // draft.settings.budget, largest)
    return replace(segment, role=role, tokens=render.gauge_cost(draft.count))
