"""The notes that were given to `fold`. They are no messages, so the index does not know them."""

import threading
from collections.abc import Collection

from fanfold.store import Log, Summary, terms


class FoldNotes:
    """One conversation's notes. Each is read once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_to = 0
        self._by_term: dict[str, list[Summary]] = {}

    def matching(self, log: Log, wanted: Collection[str]) -> list[Summary]:
        """Those that use any of these terms: by the rarest first, and then the newest."""
        with self._lock:
            for summary in log.summaries_with_notes(after=self._read_to):
                for term in terms(summary.text or ""):
                    self._by_term.setdefault(term, []).append(summary)
                self._read_to = summary.id
            uses = [self._by_term[term] for term in wanted if term in self._by_term]
        scores: dict[int, float] = {}
        found = {s.id: s for listed in uses for s in listed if s.last_message in log.path}
        for listed in uses:
            for summary in listed:
                scores[summary.id] = scores.get(summary.id, 0) + 1 / len(listed)
        return sorted(found.values(), key=lambda s: (scores[s.id], s.id), reverse=True)
