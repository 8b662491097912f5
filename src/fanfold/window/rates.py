"""What each kind of text costs in one model's tokens, learned from its server's counts.

A text is tallied by kind, and its size is the sum of each tally times a rate. A Kalman filter moves
the rates towards each count, and most of all those that it is least sure of. So a first page of
numbers or of Chinese teaches their rates and leaves the others alone.
"""

import string
from array import array
from collections.abc import Sequence
from itertools import chain
from operator import mul
from typing import NamedTuple

Rates = tuple[float, ...]

# The rate to start from, and how far real tokenizers stray from it. Down to the template's, they
# are as in the large vocabularies of recent models. The rest differ most, so they start high.
_KINDS = {
    "ASCII characters": (0.09, 0.05),
    "words": (0.55, 0.25),
    "capitals after a small letter": (0.6, 0.2),
    "capitals": (0.15, 0.08),
    "clusters of consonants": (0.5, 0.3),
    "long words": (0.5, 0.3),
    "punctuation": (0.25, 0.12),
    "runs of punctuation": (0.2, 0.3),
    "tokens that a template may add": (0.8, 0.2),
    "digits": (0.9, 0.5),
    "numbers": (0.4, 0.6),
    "numbers after a space": (0.5, 0.6),
    "letters after a digit": (0.5, 0.3),
    "line breaks and tabs": (0.6, 0.3),
    "pairs of spaces": (0.3, 0.7),
    "accented, Greek, Cyrillic and Arabic letters": (1.2, 0.5),
    "Indic and South-East Asian letters": (2.0, 1.0),
    "symbols": (1.5, 0.8),
    "East Asian characters": (2.2, 1.0),
    "emoji": (3.0, 0.8),
}
_SCATTER = 0.07
"""How far one text's count strays from what the best rates give."""
_MOST_SURPRISE = 3
"""In standard deviations. A count that is further off may be of something else."""
_NOTABLE = 0.1
"""Of a rate's first doubt. Less is not worth a change of settings."""
_DRIFT = 0.002
"""The share of its first doubt that a rate regains with each count, so that it can still move."""


def _table(classes: dict[str, bytes]) -> bytes:
    found = {byte: ord(name) for name, members in classes.items() for byte in members}
    return bytes(found.get(byte, ord("-")) for byte in range(256))


_LOWER, _UPPER = string.ascii_lowercase.encode(), string.ascii_uppercase.encode()
_LETTERS = _table({"a": _LOWER + _UPPER})
_CONSONANTS = _table({"c": b"bcdfghjklmnpqrstvwxz"})
_DIGITS = _table({"0": string.digits.encode()})
_PUNCTUATION = _table({".": string.punctuation.encode()})
_CLASSES = _table(
    {"a": _LOWER, "A": _UPPER, "0": string.digits.encode(), " ": b" ", "n": bytes(range(32))}
)
# By the first byte of a character in UTF-8.
_SCRIPTS = _table(
    {
        "1": bytes(range(0xC0, 0xE0)),
        "2": b"\xe0\xe1",
        "3": b"\xe2",
        "4": bytes(range(0xE3, 0xF0)),
        "5": bytes(range(0xF0, 0x100)),
    }
)


def tally(text: str, template_tokens: int = 0) -> tuple[int, ...]:
    """In the order of `_KINDS`."""
    data = b"\n" + text.encode("utf-8", "surrogatepass")
    classes, letters = data.translate(_CLASSES), data.translate(_LETTERS)
    digits, punctuation = data.translate(_DIGITS), data.translate(_PUNCTUATION)
    scripts = b"" if text.isascii() else data.translate(_SCRIPTS)
    by_script = [scripts.count(script) for script in b"12345"]
    return (
        len(text) - sum(by_script),
        letters.count(b"-a"),
        classes.count(b"aA"),
        classes.count(b"A"),
        data.translate(_CONSONANTS).count(b"cccc"),
        letters.count(b"a" * 11),
        punctuation.count(b"."),
        punctuation.count(b"-."),
        template_tokens,
        digits.count(b"0"),
        digits.count(b"-0"),
        classes.count(b" 0"),
        classes.count(b"0a") + classes.count(b"0A"),
        classes.count(b"n") - 1,
        classes.count(b"  "),
        *by_script,
    )


def tokens(rates: Sequence[float], tallies: Sequence[float]) -> float:
    return float(sum(map(mul, rates, tallies)))


class Belief(NamedTuple):
    """The rates, and the covariance of their errors."""

    rates: Rates
    covariance: tuple[Rates, ...]

    def after(self, tallies: Sequence[int], counted: int, doubt: float) -> "Belief":
        """Learn that such a text had this many tokens, give or take `doubt`."""
        pulls = [tokens(row, tallies) for row in self.covariance]
        expected = tokens(self.rates, tallies)
        variance = tokens(pulls, tallies) + (expected * _SCATTER) ** 2 + doubt**2
        variance = max(variance, ((counted - expected) / _MOST_SURPRISE) ** 2)
        step = (counted - expected) / variance
        moved = (rate + pull * step for rate, pull in zip(self.rates, pulls, strict=True))
        rates = tuple(max(0.0, rate) for rate in moved)
        covariance = []
        for index, (row, pull) in enumerate(zip(self.covariance, pulls, strict=True)):
            narrowed = [
                old - pull * other / variance for old, other in zip(row, pulls, strict=True)
            ]
            narrowed[index] += _DRIFT * _FIRST.covariance[index][index]
            covariance.append(tuple(narrowed))
        return Belief(rates, tuple(covariance))

    def packed(self) -> bytes:
        return array("f", chain(self.rates, *self.covariance)).tobytes()

    @classmethod
    def unpacked(cls, packed: bytes | None) -> "Belief":
        size, numbers = len(_KINDS), tuple(array("f", packed or b""))
        if len(numbers) != size * (size + 1):
            return _FIRST
        rates, *covariance = (numbers[i : i + size] for i in range(0, len(numbers), size))
        return cls(rates, tuple(covariance))


_FIRST = Belief(
    tuple(rate for rate, _ in _KINDS.values()),
    tuple(
        tuple(spread**2 * (kind == other) for other in _KINDS)
        for kind, (_, spread) in _KINDS.items()
    ),
)


def to_count_by(belief: Belief, margin: float, in_use: Rates) -> Rates:
    """The belief's rates with a margin, or those in use if they are much the same."""
    wanted = tuple(round(rate * margin, 3) for rate in belief.rates)
    moves = zip(wanted, in_use, _KINDS.values(), strict=False)
    is_near = all(abs(new - old) <= spread * _NOTABLE for new, old, (_, spread) in moves)
    return in_use if is_near and len(in_use) == len(wanted) else wanted
