"""Recall: originals from outside the window that the current turn needs, word for word.

`query` says what the turn is about, `gathering` finds candidates, `ranking` scores them, `steps`
pairs calls with their results, `corrections` pairs values with whatever later changed them, and
`packing` fits them into the room.
"""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from fanfold.memory.recall import corrections, gathering, steps
from fanfold.memory.recall.fold_notes import FoldNotes
from fanfold.memory.recall.packing import Packer
from fanfold.memory.recall.query import query_of
from fanfold.memory.recall.semantic import Meanings, embedder
from fanfold.memory.recall.shelf import Shelf
from fanfold.store import LiveIds, Reading, batches
from fanfold.window import Segment, Window, shares

_LINE_TOKENS = 40  # A typical line, for judging how many candidates to look at.
_MOST_LINES, _MOST_LINES_AT_WORK = 250, 40
_TOOL_STEP_SHARE = 8
_LEAST_TOOL_STEP = 300
_MOST_NOTES = 3
_PAGE, _FEWEST_LINE_TOKENS = 50, 4


class Recaller:
    """Recalls for one conversation, and remembers what the next turn will need again."""

    def __init__(self) -> None:
        self._shelf = Shelf()
        self._meanings = Meanings()
        self._notes = FoldNotes()

    def recall(self, reading: Reading, window: Window, role: str) -> Segment | None:
        """What to add to the last turn, in the room that the window leaves."""
        if not window.abridged:
            return None
        fills, share = window.settings.layout == "fill", shares(window).recall
        if role == "tool" and not fills:  # Steps come thick and fast, and each rereads its recall.
            share = min(share, max(_LEAST_TOOL_STEP, share // _TOOL_STEP_SHARE))
        room = min(share, window.settings.budget - window.size())

        query = query_of(window)
        lines = min(room // _LINE_TOKENS + 8, _MOST_LINES_AT_WORK if query.at_work else _MOST_LINES)
        if window.settings.semantic:
            embedder()  # It may have to be downloaded.
        with reading() as log:
            ranked, weights = gathering.gather(
                window, log, query, lines, self._shelf, self._meanings
            )
            step_of = steps.around(ranked, log, self._shelf)
            latest = corrections.Candidates(log, self._shelf, window.newest, ranked, weights)
            notes, path = self._notes.matching(log, query.weights), log.path
        packer = Packer(window, weights, room, role)
        shown = window.shown_summaries()
        for note in [note for note in notes if note.id not in shown][:_MOST_NOTES]:
            packer.add_note(note)
        changes = {message.id: latest.of(message) for message in latest.leading}
        for item, likeliest in changes.items():
            packer.add(*likeliest[:1], *step_of[item])
        for later in latest.of_the_window(window):
            packer.add(later)
        reserved = packer.left // 3  # Less likely changes must not crowd out the other hits.
        for later in chain(*zip_longest(*changes.values())):
            if later and packer.left > reserved:
                packer.add(later)
        # Work builds on its latest steps, so older matches leave half the room to those.
        spared = room // 2 if fills and query.at_work else 0
        for message in ranked:
            if not packer.full and packer.left > spared and message.id not in changes:
                packer.add(*latest.of(message), *step_of[message.id])
        if fills:
            packer.forget_misses()
            for step in islice(
                self._latest_steps(window, path, reading), room // _FEWEST_LINE_TOKENS
            ):
                if packer.full:
                    break
                packer.add(*latest.of(step[0]), *step)
        return packer.segment()

    def _latest_steps(
        self, window: Window, path: LiveIds, reading: Reading
    ) -> Iterator[steps.Step]:
        """What the window does not hold, newest first. A batch returns only when asked about."""
        older = (item for item in path.before(window.newest) if item not in window.messages)
        while page := list(islice(older, _PAGE)):
            with reading() as log:
                if window.has_batches and not (page := batches.other_messages(log, page)):
                    return
                said = [m for m in self._shelf.messages(log, page).values() if not m.tool_calls]
                found = steps.around(said, log, self._shelf)
            yield from reversed(found.values())
