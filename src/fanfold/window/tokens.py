"""Counting tokens: exactly where there is a tokenizer, and cautiously where there is not."""

import hashlib
import math
import operator
import re
import time
import zlib
from collections.abc import Callable
from functools import lru_cache

from fanfold import tuning
from fanfold.errors import InvalidInput, ModelError
from fanfold.store import Settings
from fanfold.window import rates

ESTIMATE = "estimate"

_CONSONANT, _VOWEL = "[b-df-hj-np-tv-xz]", "[aeiouy]"
_LIKELY_TOKEN = re.compile(
    rf"""
      [A-Z]?{_CONSONANT}{{0,2}}(?:{_VOWEL}{{1,2}}{_CONSONANT}{{0,2}}){{1,2}}(?:e?[sd]?\b)?
    | [A-Z]{{2}} | [A-Za-z][a-z]?  # not pronounceable
    | [\x00-\x7f]                  # punctuation, and digits, which some tokenizers split
    """,
    re.VERBOSE,
)
# Signs of words that a vocabulary trained on English will break into small pieces.
_UNFAMILIAR = re.compile(r"[jqxz]|aa|ii|uu|sch|k[^eis\W]|[bcdfgkmpvw]{2}")
_LONG_WORD = re.compile(r"[A-Za-z]{10,}")
_HEX_OR_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])(?=[A-Za-z+/]*\d)[A-Za-z0-9+/]{16,}")

_PROBES = (
    "The quick brown fox, having jumped, reconsidered its circumstances.",
    '{"id": 4417902, "path": "/usr/lib/x86_64"}\n\t\t  return 0xDEADBEEF;',
    "今天天气很好 привет 🎉 naïve " * 7,
)
_REMEMBERED, _LONGEST_REMEMBERED_WORD = 16_384, 200
_REMEMBERED_WORDS = 60_000
_SECONDS_DOWN = 30


def estimate(text: str) -> int:
    """A count that common tokenizers seldom exceed, for prose, code, data or any script."""
    return math.ceil(sum(map(_words.__getitem__, text.split(" "))) * 1.03)


class _Words(dict[str, float]):
    def __missing__(self, word: str) -> float:
        tokens = _word(word)
        if len(word) <= _LONGEST_REMEMBERED_WORD:
            if len(self) >= _REMEMBERED_WORDS:
                self.clear()
            self[word] = tokens
        return tokens


_words = _Words()


def _word(word: str) -> float:
    """The tokens in a run of anything but spaces, with the space before it."""
    if not word:
        return 0.25  # Indentation.
    plain = _HEX_OR_BASE64.sub("", word)
    tokens = (len(word) - len(plain)) * 0.9 + word[0].isdigit()
    tokens += len(_LIKELY_TOKEN.findall(plain)) + len(_UNFAMILIAR.findall(plain)) * 0.8
    tokens += sum(len(long) - 9 for long in _LONG_WORD.findall(plain)) * 0.5
    if not word.isascii():
        # A small vocabulary spends a token on each byte of Chinese, and about one on a letter.
        wide = len(word) - len(word.encode("ascii", "ignore"))
        tokens += (len(word.encode("utf-8", "surrogatepass")) - len(word)) * 1.65 - wide * 0.45
    return tokens


class Tokenizer:
    """A counting function, with a name that tells whether stored counts came from it.

    One that asks a server says so with a true attribute `remote`.
    """

    def __init__(self, count: Callable[[str], int], name: str | None = None) -> None:
        self._count = count
        self.is_remote = getattr(count, "remote", False)
        self._known: dict[int, int] = {}
        self._known_before: dict[int, int] = {}
        self._down_until = 0.0
        # Functions have no lasting identity, so one is known by its answers.
        self.name = name or hashlib.sha256(str([*map(self, _PROBES)]).encode()).hexdigest()[:8]
        self.is_estimate = self.name.startswith(ESTIMATE)

    def __call__(self, text: str) -> int:
        if (count := self._remembered(text)) is None:
            count = self._checked(text)
            self._remember(text, count)
        return count

    def exact(self, text: str, *, wait: bool) -> int | None:
        """None if that needs a server, which may not be waited for or has lately failed."""
        if (count := self._known.get(hash(text))) is not None:
            return count
        if self.is_remote and (not wait or time.monotonic() < self._down_until):
            return self._remembered(text)
        try:
            return self(text)
        except ModelError:
            self._down_until = time.monotonic() + _SECONDS_DOWN
            return None

    def _remembered(self, text: str) -> int | None:
        count = self._known.get(hash(text))
        if count is None and (count := self._known_before.get(hash(text))) is not None:
            self._remember(text, count)
        return count

    def _remember(self, text: str, count: int) -> None:
        """In two generations, which needs no lock and is several times quicker than an LRU."""
        if len(self._known) >= _REMEMBERED:
            self._known, self._known_before = {}, self._known
        self._known[hash(text)] = count

    def _checked(self, text: str) -> int:
        count = self._count(text)
        try:
            return max(0, operator.index(count))
        except TypeError:
            kind = type(count).__name__
            raise InvalidInput(f"a tokenizer must return a count of tokens, not {kind}") from None


@lru_cache(maxsize=16)
def estimator(name: str = ESTIMATE) -> Tokenizer:
    return Tokenizer(estimate, name)


class Counter:
    """Counts for one conversation, with the correction that its server's own counts called for.

    Unless it `waits`, it never asks a server, and estimates what that has not yet counted.
    """

    def __init__(
        self, settings: Settings, tokenizer: Tokenizer | None, waits: bool = False
    ) -> None:
        counted_by_estimate = settings.counter.startswith(ESTIMATE)
        self.stands_in = tokenizer is None and not counted_by_estimate
        """The window's tokenizer is not at hand, so its counts stay and new text is estimated."""
        self.tokenizer = tokenizer or estimator(ESTIMATE if self.stands_in else settings.counter)
        is_its_own = self.tokenizer.name == settings.counter
        self.scale = settings.scale if is_its_own else 1.0
        self.rates = settings.rates if is_its_own and counted_by_estimate else ()
        self.label = _label(self.tokenizer.name, self.scale, self.rates)
        self.confirmed = f"{self.tokenizer.name} confirmed"
        """The label of a size that comes from the server's count of a whole prompt."""
        self.waits = waits
        self.guesses = 0
        """How many texts were estimated for want of the server's count."""
        self._budget = settings.budget

    @property
    def estimates(self) -> bool:
        return self.tokenizer.is_estimate or self.guesses > 0

    def __call__(self, text: str, extra: int = 0) -> int:
        """`extra` is what a chat template may add."""
        if self.rates:
            return math.ceil(rates.tokens(self.rates, rates.tally(text, extra)))
        return math.ceil((self._count(text) + extra) * self.scale)

    def _count(self, text: str) -> int:
        # Of a huge text, it is enough to know that it cannot fit.
        sample = self._budget * tuning.LONGEST_TOKEN
        if sample < len(text) and (count := self._tokens(text[:sample])) > self._budget:
            return count * len(text) // sample
        return self._tokens(text) if text else 0

    def _tokens(self, text: str) -> int:
        if (count := self.tokenizer.exact(text, wait=self.waits)) is not None:
            return count
        self.guesses += 1
        return estimator()(text)


@lru_cache(maxsize=64)
def _label(name: str, scale: float, by_kind: rates.Rates) -> str:
    if by_kind:
        return f"{name} {zlib.crc32(repr(by_kind).encode()):08x}"
    return name if scale == 1 else f"{name}*{scale}"
