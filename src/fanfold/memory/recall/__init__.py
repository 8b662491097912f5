"""Recall: originals from outside the window that the current turn needs, word for word.

`query` says what the turn is about, `room` how much of the prompt it gets, `gathering` finds
candidates, `ranking` scores them, `steps` pairs calls with their results, `corrections` pairs
values with whatever later changed them, and `packing` fits them into the room.
"""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from fanfold.memory import tuning
from fanfold.memory.recall import corrections, room, steps
from fanfold.memory.recall.cache import MessageCache
from fanfold.memory.recall.fold_notes import FoldNotes
from fanfold.memory.recall.gathering import Search
from fanfold.memory.recall.meaning import Vocabulary
from fanfold.memory.recall.packing import Packer
from fanfold.memory.recall.query import Need, Query, Weights, query_of
from fanfold.memory.recall.semantic import Meanings, embedder
from fanfold.message import Message
from fanfold.store import BATCH, LiveIds, Log, Reading, batches
from fanfold.window import Segment, Window

_PAGE, _FEWEST_LINE_TOKENS = 50, 4


class Recaller:
    """Recalls for one conversation, and remembers what the next turn will need again."""

    def __init__(self) -> None:
        self._cache = MessageCache()
        self._vocabulary = Vocabulary()
        self._meanings = Meanings()
        self._notes = FoldNotes()

    def make_room(self, reading: Reading, window: Window) -> Window:
        """The window to show on this turn, which is smaller for a question about the past."""
        if not window.summaries or any(note.kind == BATCH for note in window.tail()):
            return window
        if room.holds_its_place(window):
            return window
        query = query_of(window)
        narrow = room.narrowed(window, query)
        if narrow is not window and query.need is Need.LIKELY:
            with reading() as log:
                uses = log.frequencies(query.weights).values()
            # The request itself counts as a use, unless this is a preview of it.
            if max(uses, default=0) <= (not window.new.messages):
                return window  # It is about something new.
        return narrow

    def recall(self, reading: Reading, window: Window, role: str) -> Segment | None:
        """What to add to the last turn, in the room that the window leaves."""
        if not window.abridged or role == "tool":
            return None
        query, fills = query_of(window), window.settings.layout == "fill"
        tokens = room.tokens(window, query.need)
        if tokens < tuning.SHORTEST_LINE:
            return None
        if window.settings.semantic:
            embedder()  # It may have to be downloaded.
        with reading() as log:
            ranked, weights = self._search(window, log, query, tokens)
            step_of = steps.around(ranked, log, self._cache)
            latest = corrections.Candidates(log, self._cache, window.newest, ranked, weights)
            notes, path = self._notes.matching(log, query.weights), log.path
        packer = Packer(window, weights, tokens, role)
        shown = window.shown_summaries()
        for note in [note for note in notes if note.id not in shown][: tuning.MOST_NOTES]:
            packer.add_note(note)
        changes = {message.id: latest.of(message) for message in latest.leading}
        for item, likeliest in changes.items():
            packer.add(*step_of[item], corrections=likeliest[:1])
        for later in latest.of_the_window(window):
            packer.add(later)
        reserved = packer.left // 3  # Less likely changes must not crowd out the other hits.
        for later in chain(*zip_longest(*changes.values())):
            if later and packer.left > reserved:
                packer.add(later)
        for message in ranked:
            if not packer.full and message.id not in changes:
                packer.add(*step_of[message.id], corrections=latest.of(message))
        # What was set aside for this turn, or in `fill` was folded, has the room that is left.
        if fills or window.set_aside:
            packer.forget_misses()
            newest = self._latest_steps(window, path, reading)
            for step in islice(newest, tokens // _FEWEST_LINE_TOKENS):
                if packer.full:
                    break
                packer.add(*step, corrections=latest.of(step[0]))
        return packer.segment()

    def _search(
        self, window: Window, log: Log, query: Query, tokens: int
    ) -> tuple[list[Message], Weights]:
        if not query.weights and not query.days:
            return [], {}
        lines = min(tokens // tuning.LINE_TOKENS + 8, tuning.MOST_LINES)
        search = Search(window, log, self._cache, query, lines)
        thorough = query.need > Need.PASSING or window.settings.layout == "fill"
        if thorough:
            search.add_related_words()
            search.add_similar_words(self._vocabulary)
        if window.settings.semantic:
            search.add_semantic(self._meanings)
        return search.ranked(thorough=thorough), search.weights

    def _latest_steps(
        self, window: Window, path: LiveIds, reading: Reading
    ) -> Iterator[steps.Group]:
        """What the window does not hold, newest first. A batch returns only when asked about."""
        older = (item for item in path.before(window.newest) if item not in window.messages)
        while page := list(islice(older, _PAGE)):
            with reading() as log:
                if window.has_batches and not (page := batches.other_messages(log, page)):
                    return
                page = [o.id for o in log.outlines(page).values() if o.size <= tuning.HUGE_MESSAGE]
                said = [m for m in self._cache.messages(log, page).values() if not m.tool_calls]
                found = steps.around(said, log, self._cache)
            yield from reversed(found.values())
