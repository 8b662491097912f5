"""The state: one live note, last in every prompt. A revision that is refused changes nothing.

The model's own text must fit its share, since the model rewrites it from what it is shown. A
reducer's object is kept exactly at any size, and shown as far as it fits.
"""

import json
import re
from dataclasses import dataclass

from fanfold.errors import Refused
from fanfold.message import Json
from fanfold.store.records import Note
from fanfold.window import tail
from fanfold.window.draft import Draft
from fanfold.window.markup import valid

Value = str | Json

_MARKER = re.compile("</?\u200b?ff:")


@dataclass(frozen=True)
class State:
    value: Value
    memo: Json
    """What its keeper saved with it. The model is never shown this."""
    tokens: int
    whole: bool
    """Whether the prompt has room for all of it."""


share = tail.state_share


def current(draft: Draft) -> State | None:
    if (note := _live(draft)) is None:
        return None
    text, memo = note.parts
    tokens, keep, _ = draft.measures["note", note.id]
    value = text if note.kind == "state" else json.loads(text)
    return State(value, json.loads(memo), tokens, whole=keep is None)


def save(draft: Draft, value: Value, memo: Json | None = None, *, lasting: bool = False) -> None:
    """Log a revision. A rewind past the newest message undoes it, unless it is `lasting`."""
    old = _live(draft)
    kind, text = ("state", _checked(value)) if isinstance(value, str) else ("reduced", _json(value))
    parts = (text, old.parts[1] if old and memo is None else _json(memo or {}))
    anchor = 0 if lasting else draft.newest
    if old and (old.kind, old.parts) == (kind, parts) and old.message <= anchor:
        return
    note = Note(draft.next_id("note"), kind, anchor, parts, ())
    is_new_text = kind == "state" and not (old and old.parts[0] == text)
    if is_new_text and (tokens := tail.cost(draft, note, None)) > share(draft):
        raise Refused(
            "state_share",
            f"the state would take {tokens} tokens, and its share of the budget is {share(draft)}: "
            "make it shorter. The last state stays",
        )
    if old:
        draft.retire_note(old.id, anchor or None)
    draft.add_note(note)
    tail.settle(draft)


def retire_superseded(draft: Draft) -> None:
    """A rewind can revive a revision that a lasting one has since replaced."""
    for note in [note for note in draft.tail() if note.kind in tail.STATES][:-1]:
        draft.retire_note(note.id)


def _live(draft: Draft) -> Note | None:
    return next((note for note in draft.tail() if note.kind in tail.STATES), None)


def _malformed(fault: str) -> Refused:
    return Refused("state_form", f"the state {fault}. The last state stays")


def _checked(text: str) -> str:
    if valid(text) != text:
        raise _malformed("must be text, but holds NUL or bytes that are not UTF-8")
    if _MARKER.search(text):
        raise _malformed("copies an ff: marker from the prompt; leave those out")
    if re.match(r'\s*\{\s*"', text):
        try:
            json.loads(text)
        except (ValueError, RecursionError) as error:
            raise _malformed(f"begins as JSON but is not valid: {error}") from None
    return text.strip()


def _json(value: object) -> str:
    if not isinstance(value, dict):
        raise _malformed(f"must be text or a JSON object, not {type(value).__name__}")
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise _malformed(f"must hold only JSON values: {error}") from None
