"""Pairing what is shown with whatever later changed it, so that no stale value stands alone.

A correction often shares no word with what it corrects. A logistic regression weighs the other
signs too: `benchmarks/fit_ties.py` makes `ties.json`.
"""

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from operator import mul

from fanfold.memory import cues, tuning
from fanfold.memory.recall.cache import MessageCache
from fanfold.memory.recall.features import TextFeatures, features_of
from fanfold.memory.recall.query import Weights
from fanfold.message import Message
from fanfold.store import Log
from fanfold.window import Window

FEATURES = (
    "any",
    "shared words",
    "same kind of value",
    "no value",
    "same circumstance",
    "closeness",
    "soon after",
    "sounds like a change",
    "length",
    "another speaker",
)


def features(
    later: Message, new: TextFeatures, earlier: Message, old: TextFeatures
) -> tuple[float, ...]:
    return (
        1,
        # A short message that shares one word is mostly about that word.
        min(2, len(new.telling & old.telling) * min(1, 8 / (len(new.telling) or 1))),
        min(2, len(new.kinds & old.kinds)),
        bool(old.kinds - {"name"} and not new.kinds),
        not new.circumstances.isdisjoint(old.circumstances),
        float(new.vector.dot(old.vector)),
        later.id - earlier.id <= tuning.SOON_AFTER,
        later.revises,
        new.wordiness,
        later.speaker != earlier.speaker,
    )


@cache
def _weights() -> list[float]:
    fitted = json.loads(files(__package__).joinpath("ties.json").read_text("utf-8"))
    return [fitted[name] for name in FEATURES]


class Candidates:
    """The latest revisions, those that followed the best hit, and whatever else recall found."""

    def __init__(
        self,
        log: Log,
        cached: MessageCache,
        before: int,
        found: Sequence[Message],
        weights: Weights,
    ) -> None:
        self._ties, self._before = cached.ties(), min(before, log.path.newest + 1)
        self._anything = {message.id: message for message in found}
        self._ranks = {m.id: rank for rank, m in enumerate(found[: tuning.LEADING_HITS])}
        ids = log.revisions(range(before), tuning.LATEST_REVISIONS, latest=True)
        if statement := _answer(found[: tuning.LEADING_HITS * 4], weights):
            self._ranks[statement] = 0
            if len(ids) == tuning.LATEST_REVISIONS:
                following = range(statement + 1, ids[-1])
                ids += log.revisions(following, tuning.FOLLOWING_REVISIONS, latest=False)
        self._anything |= cached.messages(log, ids)
        # What is long and does not sound like a change could never reach the odds that are needed.
        self._possible = [
            (m, features_of(m.text))
            for m in self._anything.values()
            if len(m.text) <= tuning.LONGEST_STATEMENT * (1 + m.revises)
        ]
        self._likely = [
            (m, said)
            for m, said in self._possible
            if m.revises >= cues.CORRECTS
            or (m.revises > 1 and len(m.text) <= tuning.LONGEST_STATEMENT)
        ]

    @property
    def leading(self) -> list[Message]:
        """The hits that a reader is likeliest to take a value from."""
        return [self._anything[item] for item in self._ranks]

    def of(self, message: Message) -> list[Message]:
        """What may have changed a message, likeliest first."""
        if message.role not in ("user", "assistant") or message.tool_calls:
            return []
        lesser = tuning.LEADING_HITS
        rank = self._ranks.get(message.id, lesser)
        said, soon = features_of(message.text), message.id + tuning.SOON_AFTER
        states_a_value = rank < lesser and len(message.text) <= tuning.LONGEST_STATEMENT
        # Only the two best hits are tied to what shares neither word nor moment.
        pool = [
            (later, its_own)
            for later, its_own in (self._possible if states_a_value else self._likely)
            if later.id > message.id
            and (rank < 2 or later.id <= soon or not said.telling.isdisjoint(its_own.telling))
        ]
        if not pool:
            return []
        needed = tuning.POSSIBLE_TIE + (tuning.PROBABLE_TIE - tuning.POSSIBLE_TIE) * rank / lesser
        needed += said.wordiness * tuning.TIE_FOR_WORDINESS
        most = tuning.MOST_CORRECTIONS // (rank + 1) if rank < lesser else 1
        ties = [(self._tie(*pair, message, said), pair[0].id) for pair in pool]
        ties.sort(reverse=True)
        return [self._anything[item] for odds, item in ties[:most] if odds >= needed]

    def _tie(self, later: Message, new: TextFeatures, earlier: Message, old: TextFeatures) -> float:
        """The log-odds that one message changes the other."""
        pair = later.id, earlier.id
        if (odds := self._ties.get(pair)) is None:
            odds = sum(map(mul, _weights(), features(later, new, earlier, old)))
            if earlier.id < self._before:  # A preview's own message has no lasting id.
                self._ties[pair] = odds
        return odds

    def of_the_window(self, window: Window) -> list[Message]:
        """Corrections that were folded while what they correct was not."""
        last = max({message.id for message, _ in self._likely} - window.messages.keys(), default=0)
        older = [message for message in window.on_show() if message.id < last]
        return [later for m in older[-tuning.LATEST_REVISIONS :] for later in self.of(m)]


def _answer(found: Sequence[Message], weights: Weights) -> int | None:
    """The short statement that has most of the request's words, if it has a good part."""
    shares = {
        message.id: sum(
            weights[term] for term in weights if term in features_of(message.text).terms
        )
        for message in found
        if message.role == "user" and len(message.text) <= tuning.LONGEST_STATEMENT
    }
    best = max(shares, key=shares.__getitem__, default=None)
    return best if best and shares[best] * 3 > sum(weights.values()) else None
