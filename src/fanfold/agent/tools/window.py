"""The model's hold on its own window. Each act is one ordinary commit, and another undoes it."""

import re

from fanfold.agent.kit import CommitTool
from fanfold.conversation import Edit, manual_folds
from fanfold.errors import InvalidInput, Refused
from fanfold.window import Window, render

_AUTHOR = "model"
_PIN_SHARE = 3  # The rest of the pins' half is kept for what people ask.
_IDS = re.compile(r"(\d{1,9})(?:\s*(?:-|to|\.\.)\s*#?(\d{1,9}))?")


def _edit_window(edit: Edit, action: str, ids: str = "", note: str = "") -> str:
    window, action = edit.window, action.strip().lower()
    before, named = window.size(), _named(window, ids, pinned=action == "unpin")
    if action not in ("fold", "rewind", "unfold", "pin", "unpin"):
        raise InvalidInput("the actions are fold, rewind, unfold, pin and unpin")
    if not named:
        raise InvalidInput('give `ids` of messages in the window, such as "12 15-18"')
    if action in ("fold", "rewind"):
        taken = (
            manual_folds.fold(window, named, note, _AUTHOR)
            if action == "fold"
            else manual_folds.set_aside(window, min(named), note, _AUTHOR)
        )
        window.rate(window.last_reply, 4, "agent")  # So that later summaries quote its note.
        return (
            f"{len(taken)} messages from #{taken[0]} to #{taken[-1]} are out of the window, which "
            f"frees {max(0, before - window.size())} tokens. To undo: unfold {taken[0]}."
        )
    if action == "unfold":
        back = manual_folds.unfold(edit, min(named))
        return f"{len(back)} messages are back in the window."
    for item in named:
        (_pin if action == "pin" else _unpin)(edit, item)
    return f"{action.title()}ned {' '.join(f'#{item}' for item in sorted(named))}."


def _named(window: Window, ids: str, pinned: bool) -> set[int]:
    """A range stands for the window's pinned or unpinned messages in it, or else for its start."""
    named = set()
    for first, last in _IDS.findall(ids):
        span = range(int(first), int(last or first) + 1)
        held = {i for i in window.messages if i in span and (i in window.pinned) == pinned}
        named |= held or {span.start}
    return named


def _pin(edit: Edit, item: int) -> None:
    edit.pin(item)
    window = edit.window
    tokens, most = window.fixed_sizes()["pins"], window.settings.budget // _PIN_SHARE
    if tokens > most:
        raise Refused("pin_share", f"pins would take {tokens} tokens, and may take {most}")


def _unpin(edit: Edit, item: int) -> None:
    if edit.commit.message(item).role not in ("assistant", "tool"):
        raise Refused("own_turns", f"#{item} is not your own turn, so its pin stays")
    edit.unpin(item)


EDIT_WINDOW = CommitTool(
    render.EDIT_TOOL,
    'action: fold (ids such as "3 7-9" become your note), rewind (drop your turns from id on, '
    "with a note), unfold, pin or unpin.",
    {"action": str, "ids": str, "note": str},
    _edit_window,
    optional=("note",),
    any_json=("ids",),
)
