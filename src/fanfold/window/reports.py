"""A server's count of a whole prompt, shared among the parts that the prompt showed.

A part keeps its share as its size, marked as confirmed. Between folds a prompt only grows, so each
later count tells the size of what is new, and no more than that is ever estimated.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fanfold import tuning
from fanfold.store import Key
from fanfold.window import rates, render
from fanfold.window.prompt import Prompt, Segment
from fanfold.window.window import SYSTEM, TOOLS, Window

_KINDS = {"m": "message", "s": "summary", "w": "summary", "n": "note"}
_NAMED = {"system": SYSTEM, "tools": TOOLS}


class Report(NamedTuple):
    """What a count says of the segments that no earlier one took in."""

    segments: Sequence[Segment]
    expected: int
    counted: int

    @property
    def is_credible(self) -> bool:
        """Not if the server dropped text, or left what it had cached out of its count."""
        # Each run of spaces may be one token, however long it is.
        characters = sum(len(" ".join(segment.text.split())) for segment in self.segments)
        return self.counted * tuning.LOOSE_TOKEN >= max(1, characters)

    def taught(self, belief: rates.Belief) -> rates.Belief:
        texts, extras = zip(*map(render.as_read, self.segments), strict=True)
        # No rate tells what an image costs, or whether a template keeps the model's thinking.
        doubt = sum(s.tokens for s in self.segments if render.has_more_than_text(s))
        tallies = rates.tally("".join(texts), sum(extras))
        return belief.after(tallies, self.counted, doubt + render.REPLY_OPENING_TOKENS)


def report(window: Window, prompt: Prompt, counted: int) -> Report:
    """`window` is the one that the prompt was built from."""
    label = window.count.confirmed
    confirmed = {key for key, measure in window.measures.items() if measure.counter == label}
    new = [segment for segment in prompt.segments if _key(segment) not in confirmed]
    expected = sum(segment.tokens for segment in new)
    known = prompt.tokens - expected
    whole = Report(prompt.segments, prompt.tokens, counted)
    # Less than before, for more text: the earlier counts were of something else.
    if not new or (counted < known * tuning.CONTRADICTED and whole.is_credible):
        return whole
    return Report(new, expected, counted - known)


def confirm(window: Window, shown: Window, found: Report) -> None:
    """Give its share to each item that is still as it was in the window `shown`."""
    for key in dict.fromkeys(map(_key, found.segments)):
        if key and (measure := shown.measures.get(key)) and window.measures.get(key) == measure:
            tokens = math.ceil(measure.tokens * found.counted / found.expected)
            window.measures[key] = measure._replace(tokens=tokens, counter=window.count.confirmed)


def _key(segment: Segment) -> Key | None:
    """None for what is made afresh for each prompt."""
    kind, number = _KINDS.get(segment.id[0]), segment.id[1:]
    return (kind, int(number)) if kind and number.isdigit() else _NAMED.get(segment.id)
