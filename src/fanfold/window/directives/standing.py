"""A draft's directives: taking them from new messages, and choosing which are shown."""

import math
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from fanfold.message import Message
from fanfold.store.records import Note
from fanfold.window import cues, render
from fanfold.window.directives import lifting, spotting

if TYPE_CHECKING:
    from fanfold.window.draft import Draft

_SHARE = 0.3
_DOUBTFUL_SHARE = 0.1
_MOST_KEPT = 100
_RECENT = 8
_MOST_CHARACTERS_A_TOKEN = 6
# Log-odds. Missing a directive costs more than keeping a remark, so the bar is below even.
_NEEDED, _CLEAR, _CERTAIN = -1.25, 0.5, 3.0
# In the middle of tool work, nearly every order is about the work in hand.
_NEEDED_AT_WORK, _CLEAR_AT_WORK = 0.5, 1.5
# People talking to each other give advice and encouragement all day, and mean none of it for us.
_NEEDED_AMONG_PEOPLE = 2.0


def read(draft: "Draft", message: Message) -> Message:
    """Take a new message's directive, and end those that it lifts or replaces."""
    if message.role != "user" or not message.trusted:
        return message
    found = spotting.spot(message.text, _needed(draft, message))
    if not found and not lifting.may_lift(message.text):
        return message
    standing = {note.id: note.parts[0] for note in draft.directives()}
    if standing and (ended := lifting.ended(message.text, standing, directs=bool(found))):
        for item in ended:
            remove(draft, item, cause=message.id)
        message = replace(message, revises=cues.CORRECTS)
        if found and lifting.only_lifts(found.text):
            found = None  # "You can use emoji again" asks for nothing.
    if not found:
        return message
    margin = min(found.odds, _CERTAIN) - (_CLEAR_AT_WORK if _at_work(draft) else _CLEAR)
    if margin < 0:  # Doubtful ones have little room, so the short go first.
        margin -= len(found.text) / 100
    weight = math.floor(margin * 10)
    note = Note(draft.next_id("note"), "directive", message.id, (found.text,), (), weight)
    draft.add_note(note, keep=0)
    for surplus in _by_claim(draft)[_MOST_KEPT:]:
        draft.retire_note(surplus.id)
    return replace(message, directs=weight >= 0)


def _needed(draft: "Draft", message: Message) -> float:
    previous = draft.messages.get(draft.newest)
    if not (message.name and previous and previous.role == "user" and previous.name):
        return _NEEDED_AT_WORK if _at_work(draft) else _NEEDED
    if previous.name != message.name and previous.name in message.text:
        return math.inf  # It speaks to that person.
    return _NEEDED_AMONG_PEOPLE + len(message.text) / 100


def _at_work(draft: "Draft") -> bool:
    return any(m.tool_calls for m in islice(reversed(draft.messages.values()), _RECENT))


def remove(draft: "Draft", item: int, cause: int | None = None) -> None:
    """Retire a directive. If a message caused that, rewinding past the message undoes it."""
    source = draft.notes[item].message
    draft.retire_note(item, cause)
    if source in draft.messages:  # It should not linger in its own turn either.
        draft.rate(source, 0, "lifted")


def settle(draft: "Draft") -> None:
    """Show each directive whose own message is folded or cut, as far as their share goes."""
    if not draft.notes:
        return
    room = draft.settings.budget - sum(draft.fixed_sizes().values())
    left = room * _SHARE - render.cost(render.directives([]), draft.count)
    for note in _by_claim(draft):
        if note.weight < 0:
            left = min(left, room * _DOUBTFUL_SHARE)
        key, source = ("note", note.id), draft.measures.get(("message", note.message))
        said_in_place = source is not None and source.keep is None
        if not said_in_place and len(note.parts[0]) < left * _MOST_CHARACTERS_A_TOKEN:
            tokens = draft.measures[key].tokens or draft.measure(key)
            if tokens <= left:
                left -= tokens
                continue
        if draft.measures[key].keep is None:
            draft.measure(key, keep=0)


def _by_claim(draft: "Draft") -> list[Note]:
    """The clearest first, and the newest among equals."""
    return sorted(draft.directives(), key=lambda n: (n.weight, n.id), reverse=True)
