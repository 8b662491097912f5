"""The few real lines on which a reducer is put to the test.

They show its key, value and operation, each kind of line that it uses, and whatever it skips for
no reason that the task gives.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from fanfold.streams.checks import RowReducer, difference, opening
from fanfold.streams.fields import UNPARSED, Record
from fanfold.streams.reducer import Fault
from fanfold.streams.sampler import Sampler

_PAIRED, _TRIED = 50, 6


class CaseChooser:
    def __init__(self, view: Sampler, reducer: RowReducer) -> None:
        self._view, self._reducer = view, reducer
        self._stories: dict[str, list[Record]] = defaultdict(list)
        """By key, the records that used it."""
        self._skipped: list[Record] = []
        for record, effect in zip(view.records, reducer.effects(view.records), strict=True):
            if effect.key is not None:
                self._stories[effect.key].append(record)
            elif record.kind != UNPARSED and not effect.lacked:
                self._skipped.append(record)
        self._used = [record for story in self._stories.values() for record in story]
        words = [view.task_words(record) for record in self._used]
        self._common_words = frozenset.intersection(*words) if words else frozenset()
        """The words of the task that every used record has."""

    def chosen(self, dissenters: Sequence[RowReducer]) -> list[Record]:
        """In the stream's order. They tell the reducer from each of those that disagree with it."""
        view, chosen = self._view, self._repeats()
        # A kind may be wider than the task means: not every failure is a failed password.
        if view.named and view.is_headed:
            chosen += [r for r in self._used if opening(r) not in map(opening, chosen)][:1]
        unexplained = (record for record in self._skipped if not self._is_explained(record))
        chosen += sorted(unexplained, key=lambda r: (-view.bearing(r), view.difficulty(r)))[:1]
        for other in dissenters:
            if not self._parts_from(other, chosen := _in_order(chosen)):
                found = self._first_difference(other)
                if found not in self._skipped or not self._is_explained(found):
                    story = next((s for s in self._stories.values() if found in s), [])
                    chosen += [*story[:1], found]
        return _in_order(chosen)

    def _is_explained(self, skipped: Record) -> bool:
        """Code judges this, since a small model that is shown a line seldom says to skip it."""
        view = self._view
        is_unnamed = view.has_cases and skipped.kind not in view.named
        return is_unnamed or not self._common_words <= view.task_words(skipped)

    def _repeats(self) -> list[Record]:
        """A key that is met twice, and each kind that the task names after another kind."""
        view = self._view
        pairs = [(s[0], later) for s in self._stories.values() for later in s[1:_PAIRED]]
        pairs.sort(key=lambda pair: sum(map(view.difficulty, pair)))
        chosen: list[Record] = []
        for kind in view.named if view.has_cases else ():
            if kind not in {record.kind for record in chosen}:
                fresh = (p for p in pairs if p[0] not in chosen and p[0].kind != p[1].kind == kind)
                chosen += next(fresh, ())
        if not (chosen or pairs):
            return sorted(self._used, key=view.difficulty)[:2]
        return chosen or list(next(self._telling(pairs), pairs[0]))

    def _telling(self, pairs: Sequence[tuple[Record, Record]]) -> Iterator[tuple[Record, Record]]:
        """Those of which both lines leave their mark. Zeros would hide a wrong operation."""
        distinct = (p for p in pairs if self._view.line(p[0]) != self._view.line(p[1]))
        for pair in islice(distinct, _TRIED):
            first = self._reducer.outcome(pair[:1])
            if any(first.values()) and first != self._reducer.outcome(pair):
                yield pair

    def _parts_from(self, other: RowReducer, records: Sequence[Record]) -> bool:
        try:
            return bool(difference(self._reducer.outcome(records), other.outcome(records)))
        except Fault:
            return True

    def _first_difference(self, other: RowReducer) -> Record:
        records = self._view.records
        same, differs = 0, len(records)
        while differs - same > 1:
            middle = min(2 * same + 16, (same + differs) // 2)
            if self._parts_from(other, records[:middle]):
                differs = middle
            else:
                same = middle
        return records[same]


def _in_order(records: Sequence[Record]) -> list[Record]:
    return sorted({record.number: record for record in records}.values())
