"""The state and the batch on show, which stand last in a prompt and are never folded.

Changing either costs the server a reread of the tail alone. The model's own text must fit its
share, since the model rewrites it from what it is shown. A reducer's object is kept exactly at any
size, and shown as far as it fits. A revision that is refused changes nothing.
"""

import json
import re
from dataclasses import dataclass, replace

from fanfold import tuning
from fanfold.errors import Refused
from fanfold.message import Json
from fanfold.store import BATCH, Note, NoteKind
from fanfold.text.markup import valid
from fanfold.window import entries, render
from fanfold.window.prompt import Segment
from fanfold.window.window import Window

Value = str | Json
unpacked = entries.unpacked

_MARKER = re.compile("</?\u200b?ff:")
STATES = ("state", "reduced")
"""The kinds of note that hold a state: the model's text, and a reducer's object as JSON."""

_SHORTEST_PORTION = 16  # Characters. However small the room, reading goes on.


@dataclass(frozen=True)
class SavedState:
    value: Value
    memo: Json
    """What its keeper saved with it. The model is never shown this."""
    tokens: int
    whole: bool
    """Whether the prompt has room for all of it."""


def current(window: Window) -> SavedState | None:
    if (note := _live(window)) is None:
        return None
    text, memo = entries.unpacked(note.parts)
    tokens, keep, _ = window.measures["note", note.id]
    value = text if note.kind == "state" else json.loads(text)
    return SavedState(value, json.loads(memo), tokens, whole=keep is None)


def save(window: Window, value: Value, memo: Json | None = None, *, lasting: bool = False) -> None:
    """Log a revision. A rewind past the newest message undoes it, unless it is `lasting`."""
    old = _live(window)
    kind: NoteKind
    kind, text = ("state", _checked(value)) if isinstance(value, str) else ("reduced", _json(value))
    old_text, old_memo = entries.unpacked(old.parts) if old else (None, "{}")
    parts = entries.packed(text, old_memo if memo is None else _json(memo))
    anchor = 0 if lasting else window.newest
    if old and (old.kind, old.parts) == (kind, parts) and old.message <= anchor:
        return
    note = Note(window.next_id("note"), kind, anchor, parts, ())
    is_new_text = kind == "state" and text != old_text
    if is_new_text and (tokens := render.tail_cost(note, None, window.count)) > state_share(window):
        raise Refused(
            "state_share",
            f"the state would take {tokens} tokens, and its share of the budget is "
            f"{state_share(window)}: make it shorter. The last state stays",
        )
    if old:
        window.retire_note(old.id, anchor or None)
    window.add_note(note)
    settle(window)


def retire_superseded(window: Window) -> None:
    """A rewind can revive a revision that a lasting one has since replaced."""
    for note in [note for note in window.tail() if note.kind in STATES][:-1]:
        window.retire_note(note.id)


def _live(window: Window) -> Note | None:
    return next((note for note in window.tail() if note.kind in STATES), None)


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


def _room(window: Window) -> int:
    return max(0, window.settings.budget - sum(window.fixed_sizes().values()))


def state_share(window: Window) -> int:
    return int(_room(window) * tuning.STATE_SHARE)


def batch_share(window: Window) -> int:
    return int(_room(window) * tuning.BATCH_SHARE)


def portion_on_show(window: Window) -> Note | None:
    return next((note for note in window.tail() if note.kind == BATCH), None)


def settle(window: Window) -> None:
    """Bring the state and the portion within their shares."""
    for note in window.tail():
        key = ("note", note.id)
        tokens, keep, _ = window.measures[key]
        if note.kind == BATCH:
            if tokens > batch_share(window):
                window.measure(key, portion(window, replace(note, parts=(note.parts[0][:keep],))))
        elif keep is not None or tokens > state_share(window):
            notice = render.cost(render.state(entries.omission(10**6, 10**6, True)), window.count)
            share = max(state_share(window), notice)
            if keep != share and (tokens if keep is None else window.measure(key)) > share:
                window.measure(key, share)


def portion(window: Window, note: Note) -> int:
    """How many characters of a batch fit its share: whole lines, unless even one is too long."""
    text, share = note.parts[0], batch_share(window)
    label = render.tail_cost(note, 0, window.count)

    def at_a_break(limit: int) -> int:
        if limit >= len(text):
            return len(text)
        limit = max(limit, _SHORTEST_PORTION)
        return text.rfind("\n", 0, limit) + 1 or text.rfind(" ", 0, limit) + 1 or limit

    keep = at_a_break(share * tuning.LONGEST_TOKEN)
    while (
        keep > _SHORTEST_PORTION and (tokens := render.tail_cost(note, keep, window.count)) > share
    ):
        keep = at_a_break(min(keep - 1, keep * max(0, share - label) // max(1, tokens - label)))
    return min(keep, len(text))


def least(window: Window) -> int:
    """What the tail takes after `squeeze`."""
    return sum(
        render.tail_cost(n, _SHORTEST_PORTION, window.count)
        for n in window.tail()
        if n.kind == BATCH
    )


def squeeze(window: Window) -> None:
    """The last resort, for a budget with almost no room. The log still has all of both."""
    for note in window.tail():
        window.measure(("note", note.id), _SHORTEST_PORTION if note.kind == BATCH else 0)


def segment(window: Window, note: Note, role: str) -> Segment | None:
    tokens, keep, _ = window.measures["note", note.id]
    if not tokens:
        return None
    if note.kind == BATCH:
        shown = render.batch(note, keep)
    elif keep is None:
        shown = render.state(entries.text(note))
    else:
        request = window.request()
        room = tokens - render.cost(render.state(""), window.count)
        shown = render.state(
            entries.selection(note, request.text if request else "", room, window.count)
        )
    return replace(shown, role=role, tokens=tokens)
