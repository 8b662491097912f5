"""Pairing what is shown with whatever later changed it, so that no stale value stands alone.

A correction often shares no word with what it corrects. So besides words, it is tied by coming
soon after, and by giving the same kind of value. Showing one needlessly costs a line, while
missing one gives a wrong answer, so the leading hits get the benefit of the doubt.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from fanfold.memory import cues
from fanfold.memory.recall.query import Weights
from fanfold.memory.recall.shelf import Shelf
from fanfold.message import Message
from fanfold.store import Log, terms
from fanfold.text import dates
from fanfold.window import Window

_LEADING, _CONSIDERED = 4, 16
_LATEST, _FOLLOWING = 64, 32
_SOON_AFTER = 4
_MOST_FOR_THE_BEST = 16
_POSSIBLE, _PROBABLE = 0.6, 3.5
_SAMPLE, _LONGEST_STATEMENT = 600, 120

# Each kind of value shows in certain words, or in how its figures are written.
_KINDS_BY_WORD = {
    term: kind
    for kind, words in {
        "number": "two three four five six seven eight nine ten twelve twenty",
        "time": "noon clock",
        "day": "monday tuesday wednesday thursday friday saturday sunday "
        + " ".join(month for month in dates.MONTHS if month != "May"),
        "money": "dollar euro pound buck quid grand",
        "share": "percent",
    }.items()
    for term in terms(words)
}
_KINDS_BY_FIGURE = {
    "number": re.compile(r"\d"),
    "time": re.compile(r"\d(?::\d\d| ?[apAP]\.?[mM]\b)"),
    "day": re.compile(r"\d(?:st|nd|rd|th| May)\b|May \d"),
    "money": re.compile(r"[$€£¥]|\dk\b"),
    "share": re.compile("%"),
    "decimal": re.compile(r"\d\.\d"),
}
_NAME = re.compile(r" (?<=[a-z,] )[A-Z][a-z]")
_EVERYDAY = frozenset(
    terms(
        """actually back better change day even feel get give go good got great help hey keep know
        like look lot love make much need new next nice one really right said say see sorry sure
        take thank thing think time try turn use want way well work wow yeah"""
    )
)


class _Remark(NamedTuple):
    message: Message
    length: int
    words: frozenset[str]
    kinds: frozenset[str]


def _remark(message: Message) -> _Remark:
    sample = message.text[:_SAMPLE]
    return _Remark(message, len(sample), *_traits(sample))


@lru_cache(maxsize=2048)
def _traits(sample: str) -> tuple[frozenset[str], frozenset[str]]:
    """A text's telling terms, and the kinds of value in it."""
    words = terms(sample, query=True).keys()
    kinds = {_KINDS_BY_WORD[word] for word in words & _KINDS_BY_WORD.keys()}
    if _KINDS_BY_FIGURE["number"].search(sample):
        kinds.update(kind for kind, pattern in _KINDS_BY_FIGURE.items() if pattern.search(sample))
    if _NAME.search(sample):
        kinds.add("name")
    return frozenset(words - _EVERYDAY), frozenset(kinds)


def _tie(later: _Remark, earlier: _Remark) -> float:
    """How likely it is that one message changes the other: 1 is possible, 4 is probable."""
    (new, _, words, kinds), (old, _, old_words, old_kinds) = later, earlier
    # A short message that shares one word is mostly about that word.
    tie = min(3.0, len(words & old_words) * min(1.5, 12 / (len(words) or 1)))
    tie += min(2.0, len(kinds & old_kinds)) - bool(old_kinds - {"name"} and not kinds)
    tie += 2 * (new.id - old.id <= _SOON_AFTER) + new.revises * 0.9
    tie -= (later.length + earlier.length) / 150
    if new.revises < cues.CORRECTS:  # A long message is too dear to show on a mere chance.
        tie -= max(0, later.length - _LONGEST_STATEMENT) / 60
    return tie if new.speaker == old.speaker else tie - 1.5


class Candidates:
    """The latest revisions, those that followed the best hit, and whatever else recall found."""

    def __init__(
        self, log: Log, shelf: Shelf, before: int, found: Sequence[Message], weights: Weights
    ) -> None:
        self._anything = {message.id: _remark(message) for message in found}
        self._ranks = {message.id: rank for rank, message in enumerate(found[:_LEADING])}
        ids = log.revisions(range(before), _LATEST, latest=True)
        if statement := self._answer(found[:_CONSIDERED], weights):
            self._ranks[statement] = 0
            if len(ids) == _LATEST:
                ids += log.revisions(range(statement + 1, ids[-1]), _FOLLOWING, latest=False)
        self._anything |= {item: _remark(m) for item, m in shelf.messages(log, ids).items()}
        self._revisions = [r for r in self._anything.values() if r.message.revises > 1]

    def _answer(self, found: Sequence[Message], weights: Weights) -> int | None:
        """The short statement that has most of the request's words, if it has a good part."""
        shares = {
            message.id: sum(weights.get(word, 0) for word in self._anything[message.id].words)
            for message in found
            if message.role == "user" and len(message.text) <= _LONGEST_STATEMENT
        }
        best = max(shares, key=shares.__getitem__, default=None)
        return best if best and shares[best] * 3 > sum(weights.values()) else None

    @property
    def leading(self) -> list[Message]:
        """The hits that a reader is likeliest to take a value from."""
        return [self._anything[item].message for item in self._ranks]

    def of(self, message: Message) -> list[Message]:
        """What may have changed a message, likeliest first."""
        if message.role not in ("user", "assistant") or message.tool_calls:
            return []
        rank = self._ranks.get(message.id, _LEADING)
        earlier, soon = self._anything.get(message.id) or _remark(message), message.id + _SOON_AFTER
        pool: Iterable[_Remark]
        pool = self._anything.values() if rank < _LEADING else self._revisions
        if rank > 1:  # Only the two best hits are tied to what shares neither word nor moment.
            pool = [
                r for r in pool if r.message.id <= soon or not r.words.isdisjoint(earlier.words)
            ]
        needed = _POSSIBLE + rank * 0.6 if rank < _LEADING else _PROBABLE
        ties = [(_tie(r, earlier), r.message.id) for r in pool if r.message.id > message.id]
        most = _MOST_FOR_THE_BEST // (rank + 1) if rank < _LEADING else 1
        likeliest = sorted(ties, reverse=True)[:most]
        return [self._anything[item].message for tie, item in likeliest if tie >= needed]

    def of_the_window(self, window: Window) -> list[Message]:
        """Corrections that were folded while what they correct was not."""
        folded = {remark.message.id for remark in self._revisions} - window.messages.keys()
        last = max(folded, default=0)
        return [later for m in window.on_show() if m.id < last for later in self.of(m)]
