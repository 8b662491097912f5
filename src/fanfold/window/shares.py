"""How each layout divides the room that the fixed parts, directives, state and batch leave."""

from typing import NamedTuple

from fanfold.window.draft import Draft

# Recall is read afresh on every turn, so in `steady` it stops growing with the budget.
_MOST_STEADY_RECALL = 2400
_MOST_SUMMARY = 2000


class Shares(NamedTuple):
    room: int
    fold_above: int
    """The window's size that sets off a fold."""
    fold_to: int
    spare_to: int
    """The newest four messages are spared while the window is within this."""
    summaries: int
    recall: int
    tool_output: int
    """For one message's calls and all their results together."""


def shares(draft: Draft) -> Shares:
    budget, fixed = draft.settings.budget, sum(draft.fixed_sizes().values())
    fixed += draft.tokens("note", draft.shown_directives())
    fixed += draft.tokens("note", (note.id for note in draft.tail()))
    room = max(0, budget - fixed)
    if draft.settings.layout == "steady":
        recall = min(room * 3 // 10, _MOST_STEADY_RECALL)
        kept, spared, summaries = room - recall, room, room // 6
    else:
        recall = room
        kept, spared, summaries = room // 9, room // 4, room // 30
    return Shares(
        room=room,
        # Until something is folded there is nothing to recall, so no room is held for it.
        fold_above=fixed + kept if draft.summaries or draft.has_batches else budget,
        fold_to=fixed + kept * 3 // 5,
        spare_to=fixed + spared,
        summaries=min(summaries, _MOST_SUMMARY),
        recall=recall,
        tool_output=room * 2 // 5,
    )
