"""Folds that someone asks for by name. They obey the same rules as any other, and can be undone."""

from collections.abc import Collection
from dataclasses import replace

from fanfold.conversation import loading
from fanfold.conversation.edit import Edit
from fanfold.errors import InvalidInput, NotFound, Refused
from fanfold.store import Covered
from fanfold.window import Window, folding, render, settle_directives, shares


def fold(window: Window, ids: Collection[int], note: str, author: str) -> list[int]:
    """Put a note in place of these messages. Gives all that went: calls take their results."""
    taken = _cover(window, ids, note, author)
    window.drop_kept_recall()  # The front of the prompt moves, so the cache is lost anyway.
    return taken


def set_aside(window: Window, first: int, note: str, author: str) -> list[int]:
    """Take back the model's turns from this message up to its latest call, which holds the note.

    Unlike a rewind of the log, this leaves them to recall and can be undone. Their summary waits
    for the next fold, so that the prompt before them stays as the server has cached it.
    """
    _check(window, [first])
    first = window.messages[first].call or first
    turns = [m for m in window.messages.values() if m.id >= first]
    for message in turns:
        if message.role == "user":
            raise Refused("own_turns", f"#{message.id} is not your own turn: start after it")
    latest = turns[-1].call or turns[-1].id
    taken = _cover(window, [m.id for m in turns if (m.call or m.id) != latest], note, author)
    window.measure(("summary", window.last_ids["summary"]), keep=0)
    for item in window.kept_recall():
        if window.notes[item].message in taken:
            window.retire_note(item)
    return taken


def _check(window: Window, ids: Collection[int]) -> None:
    if not ids:
        raise InvalidInput("name at least one earlier message")
    reading, request = {item for note in window.tail() for item in note.sources}, window.request()
    for item in ids:
        if item in reading:
            raise Refused("unread_batch", f"#{item} is a batch, and stays until it is applied")
        if item not in window.messages:
            raise NotFound(f"#{item} is not in the window")
        if item in window.pinned:
            raise Refused("pinned", f"#{item} is pinned")
        if item == window.newest or (request and item == request.id):
            raise Refused("request", f"#{item} is still being worked on")


def _cover(window: Window, ids: Collection[int], note: str, author: str) -> list[int]:
    _check(window, ids)
    if not isinstance(note, str) or not note.strip():
        raise InvalidInput("give a note that says what is worth keeping")
    named = (block for block in window.blocks() if any(message.id in ids for message in block))
    messages = sorted((m for block in named for m in block), key=lambda message: message.id)
    taken = [message.id for message in messages]
    _check(window, taken)
    # Its quotes are not shown, but compete for room when a later fold merges it.
    share = shares(window)
    extract = window.summarise(window, messages, (), share.summaries // 2)
    summary = replace(extract, text=note.strip(), author=author)
    tokens = render.cost(render.summary(summary), window.count)
    if tokens > (most := share.room // 6):
        raise Refused("note_share", f"the note takes {tokens} tokens, and there is room for {most}")
    window.fold(summary, Covered(tuple(taken), ()))
    settle_directives(window)
    return taken


def unfold(edit: Edit, message_id: int) -> list[int]:
    """Bring a message back with whatever was folded along with it, if there is room for that."""
    window, log = edit.window, edit.commit
    before = set(window.messages)
    if log.message(message_id).id in before - window.covered:
        raise InvalidInput(f"#{message_id} is not folded")
    while message_id not in window.messages.keys() - window.covered:
        holder = loading.summary_over(log, window, message_id)
        window.drop_kept_recall()
        window.unfold(holder, *loading.covered_by(log, holder))
        settle_directives(window)
        if window.size() > shares(window).fold_above:
            folding.shorten_oversized(window)
        if (excess := window.size() - shares(window).fold_above) > 0:
            raise Refused(
                "budget",
                f"unfolding #{message_id} needs at least {excess} more tokens: "
                "fold something first, or pin it alone",
            )
    return sorted(window.messages.keys() - before)
