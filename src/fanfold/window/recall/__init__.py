"""Recall: originals from outside the window that the current turn needs, word for word.

`query` says what the turn is about, `gathering` finds candidates, `ranking` scores them,
`corrections` pairs each with whatever later changed it, and `packing` fits them into the room.
"""

from itertools import chain, islice

from fanfold.store.log import Log
from fanfold.window.draft import Draft
from fanfold.window.prompt import Segment
from fanfold.window.recall import corrections, gathering
from fanfold.window.recall.packing import Packer
from fanfold.window.recall.query import query_of
from fanfold.window.recall.semantic import Meanings
from fanfold.window.shares import shares

_LINE_TOKENS = 40  # A typical line, for judging how many candidates to look at.
_TOOL_STEP_SHARE = 8
_LEAST_TOOL_STEP = 300


def recall(
    draft: Draft, log: Log, role: str, meanings: Meanings, revisions: corrections.Revisions
) -> Segment | None:
    """What to add to the last turn, in the room that the window leaves."""
    if not draft.abridged:
        return None
    fills, share = draft.settings.layout == "fill", shares(draft).recall
    if role == "tool" and not fills:  # Steps come thick and fast, and each rereads its recall.
        share = min(share, max(_LEAST_TOOL_STEP, share // _TOOL_STEP_SHARE))
    room = min(share, draft.settings.budget - draft.size())

    query = query_of(draft)
    ranked, weights = gathering.gather(draft, log, query, room // _LINE_TOKENS + 8, meanings)
    packer = Packer(draft, weights, room, role)
    latest = corrections.Candidates(revisions.latest(log, draft.newest), ranked)
    leading = [(m, latest.of(m, rank)) for rank, m in enumerate(ranked[: corrections.LEADING])]
    for message, changes in leading:
        packer.add(message, changes[:1])
    packer.add_each(later for _, changes in leading for later in changes)
    packer.add_each(latest.of_the_window(draft))
    for message in ranked[corrections.LEADING :]:
        if not packer.full:
            packer.add(message, latest.of(message))
    if fills:  # Spare room goes to whatever was said most recently.
        older = (item for item in log.path.before(draft.newest) if item not in draft.messages)
        pages = iter(lambda: list(islice(older, 20)), [])
        for message in chain.from_iterable(reversed(log.messages(p).values()) for p in pages):
            if packer.full:
                break
            packer.add(message, latest.of(message))
    return packer.segment()
