"""How each layout divides the room that the fixed parts, directives, state and batch leave."""

from typing import NamedTuple

from fanfold import tuning
from fanfold.store import Note
from fanfold.window import render
from fanfold.window.window import Window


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


def shares(window: Window, *, at_work: bool = False) -> Shares:
    budget, fixed = window.settings.budget, sum(window.fixed_sizes().values())
    fixed += window.tokens("note", window.shown_directives())
    fixed += window.tokens("note", (note.id for note in window.tail()))
    room = max(0, budget - fixed)
    if at_work or window.records:
        return _at_work(window, fixed, room)
    if window.settings.layout == "steady":
        recall = min(int(room * tuning.STEADY_RECALL_SHARE), tuning.MOST_STEADY_RECALL)
        kept, spared = room - recall, room
        summaries = int(room * tuning.STEADY_SUMMARY_SHARE)
        if window.settings.budget < tuning.SMALL_BUDGET:
            summaries = min(summaries, max(summaries // 2, tuning.LEAST_SUMMARY))
    else:
        recall = room
        kept, spared = int(room * tuning.FILL_KEPT_SHARE), int(room * tuning.FILL_SPARED_SHARE)
        summaries = int(room * tuning.FILL_SUMMARY_SHARE)
    return Shares(
        room=room,
        # Until something is folded there is nothing to recall, so no room is held for it.
        fold_above=fixed + kept if window.summaries or window.has_batches else budget,
        fold_to=fixed + int(kept * tuning.FOLD_TO),
        spare_to=fixed + spared,
        summaries=min(summaries, tuning.MOST_SUMMARY),
        recall=recall,
        tool_output=int(room * tuning.TOOL_OUTPUT_SHARE),
    )


def _at_work(window: Window, fixed: int, room: int) -> Shares:
    fills, budget = window.settings.layout == "fill", window.settings.budget
    held = max(int(room * tuning.WORK_RECALL_SHARE), min(tuning.LEAST_WORK_RECALL, room // 8))
    if window.asked() is not window.request():  # Between steps there is no recall.
        held = 0
    return Shares(
        room=room,
        fold_above=budget - held if window.summaries or window.has_batches else budget,
        fold_to=fixed + int(room * (tuning.FILL_WORK_FOLD_TO if fills else tuning.WORK_FOLD_TO)),
        spare_to=budget,
        summaries=min(int(room * tuning.STEADY_SUMMARY_SHARE), tuning.MOST_SUMMARY),
        recall=min(int(room * tuning.STEADY_RECALL_SHARE), tuning.MOST_STEADY_RECALL),
        tool_output=int(room * tuning.WORK_OUTPUT_SHARE),
    )


def is_near_fold(window: Window, share_of_the_way: float) -> bool:
    """Never in `fill`, which folds at nearly every turn."""
    share = shares(window)
    fixed = window.settings.budget - share.room
    is_near = window.size() - fixed >= (share.fold_above - fixed) * share_of_the_way
    return is_near and window.settings.layout == "steady"


def settle_directives(window: Window) -> None:
    """Show each directive whose own message is folded or cut, as far as their share goes."""
    if not (notes := window.directives()):
        return
    room = window.settings.budget - sum(window.fixed_sizes().values())
    left = room * tuning.DIRECTIVE_SHARE - render.cost(render.directives([]), window.count)
    measures = window.measures
    in_place = {item for item in window.messages if measures["message", item].keep is None}
    # A directive that is still in its own turn would come after what was said of it later.
    in_place -= {item for note in notes if note.message not in in_place for item in note.sources}
    # A record that shows the whole message says more, and says it in its place in the story.
    told = {quote.message.id for record in window.records for quote in record.quotes if quote.end}
    in_place |= {note.message for note in notes if note.weight < 0} & told
    for_doubtful = room * tuning.DOUBTFUL_DIRECTIVE_SHARE
    for note in sorted(notes, key=_claim, reverse=True):
        if note.weight < 0 and left > for_doubtful:
            left = for_doubtful
        key = ("note", note.id)
        if note.message not in in_place and len(note.parts[0]) < left * tuning.LOOSE_TOKEN:
            tokens = measures[key].tokens or window.measure(key)
            if tokens <= left:
                left -= tokens
                continue
        if measures[key].keep is None:
            window.measure(key, keep=0)


def _claim(note: Note) -> tuple[int, bool, int]:
    """Clear directives, then follow-ups, then doubtful directives. The newest among equals."""
    return note.weight, note.kind == "directive", note.message
