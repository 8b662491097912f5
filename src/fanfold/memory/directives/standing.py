"""A window's directives: taking them from new messages, and removing one on request."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fanfold.memory import cues, tuning
from fanfold.memory.directives import authorship, follow_ups, spotting
from fanfold.message import Message
from fanfold.store import Note
from fanfold.window import Window

RECENT = 8
"""How many messages before a new one bear on how it is read."""


def read(window: Window, message: Message) -> Message:
    """Keep a new message's directive, or what it says of earlier ones. It never removes one."""
    if message.role != "user" or not message.trusted:
        return message
    own = authorship.own_words(message, window.messages.get(window.newest))[: spotting.OPENING]
    possible, clear = _bars(window, message)
    found = spotting.spot(own, possible)
    if not found and not follow_ups.may_lift(own):
        return message
    standing = {note.id: note for note in window.directives() if note.kind == "directive"}
    texts = {item: note.parts[0] for item, note in standing.items()}
    directs = bool(found and found.odds >= tuning.REPLACING_DIRECTIVE)
    earlier = [standing[item] for item in follow_ups.concerned(own, texts, directs=directs)]
    sources = tuple(note.message for note in earlier)
    if earlier:
        message = replace(message, revises=cues.CORRECTS)
        if not found or follow_ups.only_lifts(found.text):
            parts = (follow_ups.statement(own),)
            window.add_note(
                Note(window.next_id("note"), "follow-up", message.id, parts, sources), 0
            )
            for surplus in [n for n in window.directives() if n.kind == "follow-up"][
                : -tuning.MOST_DIRECTIVES
            ]:
                window.retire_note(surplus.id, message.id)
            return message
    if not found:
        return message
    margin = min(found.odds, tuning.CERTAIN_DIRECTIVE) - clear
    if margin < 0:  # Doubtful ones have little room, so the short go first.
        margin -= len(found.text) / 200
    repeated = [note for note in standing.values() if note.parts == (found.text,)]
    weight = max([math.floor(margin * 10), *(note.weight for note in (*earlier, *repeated))])
    rivals = [note.weight for note in standing.values() if note.weight >= weight]
    doubtful = sum(rival < 0 for rival in rivals)
    outranked = len(rivals) >= tuning.MOST_DIRECTIVES or doubtful >= tuning.MOST_DOUBTFUL
    is_certain = found.odds >= tuning.CERTAIN_DIRECTIVE or cues.ONWARD.search(found.text.lower())
    if outranked and not (is_certain or earlier or repeated):
        return message  # It would never be shown, and each note adds to a turn's cost.
    for note in repeated:  # The same words stay in force, in their new place in the order.
        window.retire_note(note.id, message.id)
    note = Note(window.next_id("note"), "directive", message.id, (found.text,), sources, weight)
    window.add_note(note, keep=0)
    return replace(message, directs=weight >= 0)


def passed_over(
    window: Window, messages: Sequence[Message]
) -> Iterator[tuple[Message, tuple[int, int], float]]:
    """The sentences that were too unlikely for directives and may yet be rules, with their odds."""
    noted = {note.message for note in window.directives()}
    said = [message for message in messages if message.role == "user"]
    among_people = len({message.name for message in said}) > 1
    for message in said:
        if message.trusted and message.importance and message.id not in noted:
            doubt = _wordiness(message) if among_people else 0
            own = authorship.own_words(message, window.messages.get(message.id - 1))
            needed = tuning.POSSIBLE_DIRECTIVE + doubt if among_people else tuning.QUOTED_IN_CASE
            odds, sentence = spotting.likeliest(own[: spotting.OPENING], needed)
            if odds >= needed and (start := message.text.find(sentence)) >= 0:
                yield message, (start, start + len(sentence)), odds - doubt


def _bars(window: Window, message: Message) -> tuple[float, float]:
    """The odds from which it may be a directive, and from which it clearly is."""
    previous = window.messages.get(window.newest)
    if not (message.name and previous and previous.role == "user" and previous.name):
        if window.at_work:
            return tuning.POSSIBLE_AT_WORK, tuning.CLEAR_AT_WORK
        return tuning.POSSIBLE_DIRECTIVE, tuning.CLEAR_DIRECTIVE
    if previous.name != message.name and previous.name in message.text:
        return math.inf, math.inf  # It speaks to that person.
    return tuning.POSSIBLE_AMONG_PEOPLE + _wordiness(message), tuning.CLEAR_AMONG_PEOPLE


def _wordiness(message: Message) -> float:
    return (len(message.text) / tuning.SHORT) ** 2 * tuning.WORDY_AMONG_PEOPLE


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
