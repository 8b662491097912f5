"""What the window keeps in the last turn: a portion of a batch, and the state.

Each is counted in the window, and none is left behind in history, so changing one costs the server
a reread of the tail alone. One that outgrows its share is shown in part, and never folded.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from fanfold.store.records import Note
from fanfold.window import entries, render
from fanfold.window.markup import harmless
from fanfold.window.prompt import Segment

if TYPE_CHECKING:
    from fanfold.window.draft import Draft

STATES = ("state", "reduced")
"""The kinds of note that hold a state: the model's text, and a reducer's object as JSON."""
BATCH = "batch"

_STATE_SHARE, _BATCH_SHARE = 0.3, 0.45
_MOST_CHARACTERS_A_TOKEN = 8
_SHORTEST_PORTION = 16  # Characters. However small the room, reading goes on.


def _room(draft: "Draft") -> int:
    return max(0, draft.settings.budget - sum(draft.fixed_sizes().values()))


def state_share(draft: "Draft") -> int:
    return int(_room(draft) * _STATE_SHARE)


def batch_share(draft: "Draft") -> int:
    return int(_room(draft) * _BATCH_SHARE)


def portion_on_show(draft: "Draft") -> Note | None:
    return next((note for note in draft.tail() if note.kind == BATCH), None)


def cost(draft: "Draft", note: Note, keep: int | None) -> int:
    """For a batch, `keep` is the characters shown. For a state, it is the tokens set aside."""
    if note.kind == BATCH:
        return render.cost(_batch(note, keep), draft.count)
    if keep is not None:
        return keep
    return render.cost(_state(entries.text(note)), draft.count) if note.parts[0] else 0


def settle(draft: "Draft") -> None:
    """Bring the state and the portion within their shares."""
    for note in draft.tail():
        key = ("note", note.id)
        tokens, keep, _ = draft.measures[key]
        if note.kind == BATCH:
            if tokens > batch_share(draft):
                draft.measure(key, portion(draft, replace(note, parts=(note.parts[0][:keep],))))
        elif keep is not None or tokens > state_share(draft):
            notice = render.cost(_state(entries.omission(10**6, 10**6, True)), draft.count)
            share = max(state_share(draft), notice)
            if keep != share and (tokens if keep is None else draft.measure(key)) > share:
                draft.measure(key, share)


def portion(draft: "Draft", note: Note) -> int:
    """How many characters of a batch fit its share: whole lines, unless even one is too long."""
    text, share = note.parts[0], batch_share(draft)
    label = cost(draft, note, 0)

    def at_a_break(limit: int) -> int:
        if limit >= len(text):
            return len(text)
        limit = max(limit, _SHORTEST_PORTION)
        return text.rfind("\n", 0, limit) + 1 or text.rfind(" ", 0, limit) + 1 or limit

    keep = at_a_break(share * _MOST_CHARACTERS_A_TOKEN)
    while keep > _SHORTEST_PORTION and (tokens := cost(draft, note, keep)) > share:
        keep = at_a_break(min(keep - 1, keep * max(0, share - label) // max(1, tokens - label)))
    return min(keep, len(text))


def least(draft: "Draft") -> int:
    """What the tail takes after `squeeze`."""
    return sum(cost(draft, n, _SHORTEST_PORTION) for n in draft.tail() if n.kind == BATCH)


def squeeze(draft: "Draft") -> None:
    """The last resort, for a budget with almost no room. The log still has all of both."""
    for note in draft.tail():
        draft.measure(("note", note.id), _SHORTEST_PORTION if note.kind == BATCH else 0)


def segment(draft: "Draft", note: Note, role: str) -> Segment | None:
    tokens, keep, _ = draft.measures["note", note.id]
    if not tokens:
        return None
    if note.kind == BATCH:
        shown = _batch(note, keep)
    elif keep is None:
        shown = _state(entries.text(note))
    else:
        request = draft.request()
        room = tokens - render.cost(_state(""), draft.count)
        shown = _state(entries.selection(note, request.text if request else "", room, draft.count))
    return replace(shown, role=role, tokens=tokens)


def _state(text: str) -> Segment:
    return Segment("state", "state", 0, "tool", ("<ff:state>\n", text, "\n</ff:state>"))


def _batch(note: Note, keep: int | None) -> Segment:
    """Its id is its span, so that a receipt says just how far the model has read."""
    text, start = note.parts[0][:keep], note.start or 0
    parts = (f"<ff:batch #{note.message}>\n", harmless(text).removesuffix("\n"), "\n</ff:batch>")
    return Segment(f"b{start}-{start + len(text)}", BATCH, 0, "tool", parts, note.sources)
