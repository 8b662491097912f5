"""Which message ids are still part of a conversation, after its rewinds."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice


class Path:
    def __init__(self, last: int, rewinds: Iterable[tuple[int, int]] = ()) -> None:
        """Take the ids from 1 to `last`, less those in (kept, through] for each rewind."""
        self._runs: list[range] = []
        start = 1
        for kept, through in [*sorted(rewinds), (last, last)]:
            if start <= kept:
                self._runs.append(range(start, kept + 1))
            start = max(start, through + 1)
        self._ends = [run[-1] for run in self._runs]

    def _run_at(self, message: int) -> int:
        return bisect_left(self._ends, message)

    def __contains__(self, message: int) -> bool:
        index = self._run_at(message)
        return index < len(self._runs) and message in self._runs[index]

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    @property
    def newest(self) -> int:
        return self._runs[-1][-1] if self._runs else 0

    def latest(self, most: int) -> list[int]:
        return list(islice(self.before(self.newest + 1), most))

    def after(self, message: int) -> Iterator[int]:
        for index in range(self._run_at(message + 1), len(self._runs)):
            run = self._runs[index]
            yield from range(max(run.start, message + 1), run.stop)

    def before(self, message: int) -> Iterator[int]:
        """Newest first."""
        for index in range(min(self._run_at(message), len(self._runs) - 1), -1, -1):
            run = self._runs[index]
            yield from reversed(range(run.start, min(run.stop, message)))
