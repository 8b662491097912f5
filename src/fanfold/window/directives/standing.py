"""A draft's directives: taking them from new messages, and choosing which are shown."""

import math
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from fanfold.message import Message
from fanfold.store.records import Note
from fanfold.window import cues, render
from fanfold.window.directives import authorship, follow_ups, spotting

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
    """Keep a new message's directive, or what it says of earlier ones. It never removes one."""
    if message.role != "user" or not message.trusted:
        return message
    own = authorship.own_words(message, draft.messages.get(draft.newest))[: spotting.OPENING]
    found = spotting.spot(own, _needed(draft, message))
    if not found and not follow_ups.may_lift(own):
        return message
    standing = {note.id: note for note in draft.directives() if note.kind == "directive"}
    texts = {item: note.parts[0] for item, note in standing.items()}
    earlier = [standing[item] for item in follow_ups.concerned(own, texts, directs=bool(found))]
    sources = tuple(note.message for note in earlier)
    if earlier:
        message = replace(message, revises=cues.CORRECTS)
        if not found or follow_ups.only_lifts(found.text):
            parts = (follow_ups.statement(own),)
            draft.add_note(Note(draft.next_id("note"), "follow-up", message.id, parts, sources), 0)
            for surplus in [n for n in draft.directives() if n.kind == "follow-up"][:-_MOST_KEPT]:
                draft.retire_note(surplus.id, message.id)
            return message
    if not found:
        return message
    margin = min(found.odds, _CERTAIN) - (_CLEAR_AT_WORK if _at_work(draft) else _CLEAR)
    if margin < 0:  # Doubtful ones have little room, so the short go first.
        margin -= len(found.text) / 100
    repeated = [note for note in standing.values() if note.parts == (found.text,)]
    weight = max([math.floor(margin * 10), *(note.weight for note in (*earlier, *repeated))])
    outranked = sum(note.weight >= weight for note in standing.values()) >= _MOST_KEPT
    if outranked and found.odds < _CERTAIN and not (earlier or repeated):
        return message  # It would never be shown, and each note adds to a turn's cost.
    for note in repeated:  # The same words stay in force, in their new place in the order.
        draft.retire_note(note.id, message.id)
    note = Note(draft.next_id("note"), "directive", message.id, (found.text,), sources, weight)
    draft.add_note(note, keep=0)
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


def remove(draft: "Draft", item: int) -> None:
    """Retire a directive because a person asked for that, with what was said only of it."""
    source = draft.notes[item].message
    draft.retire_note(item)
    in_force = {note.message for note in draft.directives()}
    for note in draft.directives():
        if note.kind == "follow-up" and in_force.isdisjoint(note.sources):
            draft.retire_note(note.id)
    if source in draft.messages:  # It should not linger in its own turn either.
        draft.rate(source, 0, "lifted")


def settle(draft: "Draft") -> None:
    """Show each directive whose own message is folded or cut, as far as their share goes."""
    if not (notes := draft.directives()):
        return
    room = draft.settings.budget - sum(draft.fixed_sizes().values())
    left = room * _SHARE - render.cost(render.directives([]), draft.count)

    def is_in_place(message: int) -> bool:
        measure = draft.measures.get(("message", message))
        return measure is not None and measure.keep is None

    # A directive that is still in its own turn would come after what was said of it later.
    followed = {item for note in notes if not is_in_place(note.message) for item in note.sources}
    for note in sorted(notes, key=_claim, reverse=True):
        if note.weight < 0:
            left = min(left, room * _DOUBTFUL_SHARE)
        key = ("note", note.id)
        is_wanted = note.message in followed or not is_in_place(note.message)
        if is_wanted and len(note.parts[0]) < left * _MOST_CHARACTERS_A_TOKEN:
            tokens = draft.measures[key].tokens or draft.measure(key)
            if tokens <= left:
                left -= tokens
                continue
        if draft.measures[key].keep is None:
            draft.measure(key, keep=0)


def _claim(note: Note) -> tuple[int, bool, int]:
    """Clear directives, then follow-ups, then doubtful directives. The newest among equals."""
    return note.weight, note.kind == "directive", note.id
