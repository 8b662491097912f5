"""Pairing what is shown with whatever later changed it, so that no stale value stands alone.

A correction often shares no word with what it corrects. So besides words, it is tied by coming
soon after, and by giving the same kind of value. Showing one needlessly costs a line, while
missing one gives a wrong answer, so the leading hits get the benefit of the doubt.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from fanfold.message import Message
from fanfold.store.log import Log
from fanfold.store.terms import terms
from fanfold.window import dates
from fanfold.window.draft import Draft

LEADING = 4
_LATEST = 48
_SOON_AFTER = 4
_MOST_FOR_THE_BEST = 12
_POSSIBLE, _PROBABLE = 0.6, 3.5
_SAMPLE = 600

_KINDS_OF_VALUE = {
    kind: re.compile(pattern)
    for kind, pattern in {
        "number": r"\d|(?i:\b(?:two|three|four|five|six|seven|eight|nine|ten|twelve|twenty)\b)",
        "time": r"\d:\d\d|\d ?[apAP]\.?[mM]\b|\bnoon\b|o'clock",
        "day": r"(?i:\b(?:mon|tues|wednes|thurs|fri|satur|sun)day\b)|\d(?:st|nd|rd|th)\b"
        rf"|\b(?:{'|'.join(dates.MONTHS)})\b",
        "money": r"[$€£¥]|\b(?:dollars?|euros?|pounds?|bucks|quid|grand)\b|\dk\b",
        "share": r"%|\bper ?cent\b",
        "decimal": r"\d\.\d",
        "name": r"(?<=[a-z] )[A-Z][a-z]",
    }.items()
}
_EVERYDAY = frozenset(
    terms(
        """actually back better change day even feel get give go good got great help hey keep know
        like look lot love make much need new next nice one really right said say see sorry sure
        take thank thing think time try turn use want way well work wow yeah"""
    )
)


@lru_cache(maxsize=2048)
def _traits(sample: str) -> tuple[frozenset[str], frozenset[str]]:
    """A text's telling terms, and the kinds of value in it."""
    kinds = (kind for kind, pattern in _KINDS_OF_VALUE.items() if pattern.search(sample))
    return frozenset(terms(sample, query=True).keys() - _EVERYDAY), frozenset(kinds)


def _tie(later: Message, earlier: Message) -> float:
    """How likely it is that one message changes the other: 1 is possible, 4 is probable."""
    words, kinds = _traits(later.text[:_SAMPLE])
    earlier_words, earlier_kinds = _traits(earlier.text[:_SAMPLE])
    # A short message that shares one word is mostly about that word.
    tie = min(3.0, len(words & earlier_words) * min(1.5, 12 / (len(words) or 1)))
    tie += min(2.0, len(kinds & earlier_kinds)) - bool(earlier_kinds and not kinds)
    tie += 2 * (later.id - earlier.id <= _SOON_AFTER) + later.revises * 0.7
    tie -= (len(later.text[:_SAMPLE]) + len(earlier.text[:_SAMPLE])) / 150
    return tie if later.speaker == earlier.speaker else tie - 1.5


class Candidates:
    """The latest messages that sound like a change, and whatever else recall came upon."""

    def __init__(self, log: Log, found: Sequence[Message], before: int) -> None:
        self._revisions = log.messages(log.latest_revisions(before, _LATEST))
        self._revisions |= {message.id: message for message in found if message.revises}
        self._anything = self._revisions | {message.id: message for message in found}

    def of(self, message: Message, rank: int = LEADING) -> list[Message]:
        """What may have changed a message, likeliest first. `rank` is its place among the hits."""
        if message.role not in ("user", "assistant") or message.tool_calls:
            return []
        leads = rank < LEADING
        needed = _POSSIBLE + rank * 0.6 if leads else _PROBABLE
        ties = [
            (tie, later.id)
            for later in (self._anything if leads else self._revisions).values()
            if later.id > message.id and (leads or later.revises > 1)
            if (tie := _tie(later, message)) >= needed
        ]
        most = _MOST_FOR_THE_BEST // (rank + 1) if leads else 1
        return [self._anything[item] for _, item in sorted(ties, reverse=True)[:most]]

    def of_the_window(self, draft: Draft) -> list[Message]:
        """Corrections that were folded while what they correct was not."""
        last = max(self._revisions.keys() - draft.messages.keys(), default=0)
        return [later for m in draft.on_show() if m.id < last for later in self.of(m)]
