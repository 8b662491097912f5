"""Folds that someone asks for by name. They obey the same rules as any other, and can be undone."""

from collections.abc import Collection
from dataclasses import replace

from fanfold.errors import InvalidInput, NotFound, Refused
from fanfold.store.records import Covered
from fanfold.window import loading, render, shorten, summaries
from fanfold.window.directives import standing
from fanfold.window.draft import Draft
from fanfold.window.edit import Edit
from fanfold.window.shares import shares


def fold(draft: Draft, ids: Collection[int], note: str, author: str) -> list[int]:
    """Put a note in place of these messages. Gives all that went: calls take their results."""
    taken = _cover(draft, ids, note, author)
    draft.drop_kept_recall()  # The front of the prompt moves, so the cache is lost anyway.
    return taken


def set_aside(draft: Draft, first: int, note: str, author: str) -> list[int]:
    """Take back the model's turns from this message up to its latest call, which holds the note.

    Unlike a rewind of the log, this leaves them to recall and can be undone. Their summary waits
    for the next fold, so that the prompt before them stays as the server has cached it.
    """
    _check(draft, [first])
    first = draft.messages[first].call or first
    turns = [m for m in draft.messages.values() if m.id >= first]
    for message in turns:
        if message.role == "user":
            raise Refused("own_turns", f"#{message.id} is not your own turn: start after it")
    latest = turns[-1].call or turns[-1].id
    taken = _cover(draft, [m.id for m in turns if (m.call or m.id) != latest], note, author)
    draft.measure(("summary", draft.last_ids["summary"]), keep=0)
    for item in draft.kept_recall():
        if draft.notes[item].message in taken:
            draft.retire_note(item)
    return taken


def _check(draft: Draft, ids: Collection[int]) -> None:
    if not ids:
        raise InvalidInput("name at least one earlier message")
    reading, request = {item for note in draft.tail() for item in note.sources}, draft.request()
    for item in ids:
        if item in reading:
            raise Refused("unread_batch", f"#{item} is a batch, and stays until it is applied")
        if item not in draft.messages:
            raise NotFound(f"#{item} is not in the window")
        if item in draft.pinned:
            raise Refused("pinned", f"#{item} is pinned")
        if item == draft.newest or (request and item == request.id):
            raise Refused("request", f"#{item} is still being worked on")


def _cover(draft: Draft, ids: Collection[int], note: str, author: str) -> list[int]:
    _check(draft, ids)
    if not isinstance(note, str) or not note.strip():
        raise InvalidInput("give a note that says what is worth keeping")
    named = (block for block in draft.blocks() if any(message.id in ids for message in block))
    messages = sorted((m for block in named for m in block), key=lambda message: message.id)
    taken = [message.id for message in messages]
    _check(draft, taken)
    # Its quotes are not shown, but compete for room when a later fold merges it.
    share = shares(draft)
    extract = summaries.extract(draft, messages, (), share.summaries // 2)
    summary = replace(extract, text=note.strip(), author=author)
    tokens = render.cost(render.summary(summary), draft.count)
    if tokens > (most := share.room // 6):
        raise Refused("note_share", f"the note takes {tokens} tokens, and there is room for {most}")
    draft.fold(summary, Covered(tuple(taken), ()))
    standing.settle(draft)
    return taken


def unfold(edit: Edit, message_id: int) -> list[int]:
    """Bring a message back with whatever was folded along with it, if there is room for that."""
    draft, log = edit.draft, edit.commit
    before = set(draft.messages)
    if log.message(message_id).id in before - draft.covered:
        raise InvalidInput(f"#{message_id} is not folded")
    while message_id not in draft.messages.keys() - draft.covered:
        holder = loading.summary_over(log, draft, message_id)
        draft.drop_kept_recall()
        draft.unfold(holder, *loading.covered_by(log, holder))
        standing.settle(draft)
        if draft.size() > shares(draft).fold_above:
            shorten.oversized(draft)
        if (excess := draft.size() - shares(draft).fold_above) > 0:
            raise Refused(
                "budget",
                f"unfolding #{message_id} needs at least {excess} more tokens: "
                "fold something first, or pin it alone",
            )
    return sorted(draft.messages.keys() - before)
