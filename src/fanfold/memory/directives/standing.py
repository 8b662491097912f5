"""A window's directives: taking them from new messages, and removing one on request."""

import math
from dataclasses import replace
from itertools import islice

from fanfold.memory import cues
from fanfold.memory.directives import authorship, follow_ups, spotting
from fanfold.message import Message
from fanfold.store import Note
from fanfold.window import Window

_MOST_KEPT = 100
_RECENT = 8
# Log-odds. Missing a directive costs more than keeping a remark, so the bar is below even.
_NEEDED, _CLEAR, _CERTAIN = -1.25, 0.5, 3.0
# In the middle of tool work, nearly every order is about the work in hand.
_NEEDED_AT_WORK, _CLEAR_AT_WORK = 0.5, 1.5
# People talking to each other give advice and encouragement all day, and mean none of it for us.
_NEEDED_AMONG_PEOPLE = 2.0


def read(window: Window, message: Message) -> Message:
    """Keep a new message's directive, or what it says of earlier ones. It never removes one."""
    if message.role != "user" or not message.trusted:
        return message
    own = authorship.own_words(message, window.messages.get(window.newest))[: spotting.OPENING]
    found = spotting.spot(own, _needed(window, message))
    if not found and not follow_ups.may_lift(own):
        return message
    standing = {note.id: note for note in window.directives() if note.kind == "directive"}
    texts = {item: note.parts[0] for item, note in standing.items()}
    earlier = [standing[item] for item in follow_ups.concerned(own, texts, directs=bool(found))]
    sources = tuple(note.message for note in earlier)
    if earlier:
        message = replace(message, revises=cues.CORRECTS)
        if not found or follow_ups.only_lifts(found.text):
            parts = (follow_ups.statement(own),)
            window.add_note(
                Note(window.next_id("note"), "follow-up", message.id, parts, sources), 0
            )
            for surplus in [n for n in window.directives() if n.kind == "follow-up"][:-_MOST_KEPT]:
                window.retire_note(surplus.id, message.id)
            return message
    if not found:
        return message
    margin = min(found.odds, _CERTAIN) - (_CLEAR_AT_WORK if _at_work(window) else _CLEAR)
    if margin < 0:  # Doubtful ones have little room, so the short go first.
        margin -= len(found.text) / 100
    repeated = [note for note in standing.values() if note.parts == (found.text,)]
    weight = max([math.floor(margin * 10), *(note.weight for note in (*earlier, *repeated))])
    outranked = sum(note.weight >= weight for note in standing.values()) >= _MOST_KEPT
    if outranked and found.odds < _CERTAIN and not (earlier or repeated):
        return message  # It would never be shown, and each note adds to a turn's cost.
    for note in repeated:  # The same words stay in force, in their new place in the order.
        window.retire_note(note.id, message.id)
    note = Note(window.next_id("note"), "directive", message.id, (found.text,), sources, weight)
    window.add_note(note, keep=0)
    return replace(message, directs=weight >= 0)


def _needed(window: Window, message: Message) -> float:
    previous = window.messages.get(window.newest)
    if not (message.name and previous and previous.role == "user" and previous.name):
        return _NEEDED_AT_WORK if _at_work(window) else _NEEDED
    if previous.name != message.name and previous.name in message.text:
        return math.inf  # It speaks to that person.
    return _NEEDED_AMONG_PEOPLE + len(message.text) / 100


def _at_work(window: Window) -> bool:
    return any(m.tool_calls for m in islice(reversed(window.messages.values()), _RECENT))


def remove(window: Window, item: int) -> None:
    """Retire a directive because a person asked for that, with what was said only of it."""
    source = window.notes[item].message
    window.retire_note(item)
    in_force = {note.message for note in window.directives()}
    for note in window.directives():
        if note.kind == "follow-up" and in_force.isdisjoint(note.sources):
            window.retire_note(note.id)
    if source in window.messages:  # It should not linger in its own turn either.
        window.rate(source, 0, "lifted")
