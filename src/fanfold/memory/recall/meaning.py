"""Meaning without a model run: WordLlama's static embedding, which comes in its wheel.

A text's vector is the mean of its tokens' vectors, which takes microseconds, so none is stored. A
request is compared with the log's vocabulary, and the nearest words are looked up in the index.
That reaches the whole log, and costs a commit nothing.
"""

import threading
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from importlib.metadata import distribution
from itertools import islice
from typing import TYPE_CHECKING, Any

from fanfold.memory import tuning
from fanfold.store import Log, schema
from fanfold.text.markup import valid

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from tokenizers import Tokenizer

    Vector = NDArray[Any]

_DIMENSIONS = 256


@cache
def _model() -> "tuple[Tokenizer, Vector]":
    """Only its files are used: importing `wordllama` is slow, and configures the root logger."""
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    folder = distribution("wordllama").locate_file("wordllama")
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizers/l2_supercat_tokenizer_config.json")
    weights = load_file(f"{folder}/weights/l2_supercat_{_DIMENSIONS}.safetensors")
    return tokenizer, weights["embedding.weight"]


@lru_cache(maxsize=8192)
def _sum(word: str) -> "Vector":
    tokenizer, table = _model()
    ids = tokenizer.encode(valid(word), add_special_tokens=False).ids
    total: Vector = table[ids].sum(axis=0, dtype="float32")
    return total


def embed(words: Iterable[str]) -> "Vector":
    """Of unit length, or zero if there are no words."""
    import numpy as np

    total: Vector = sum(map(_sum, words), np.zeros(_DIMENSIONS, "float32"))
    return total / (float(total @ total) ** 0.5 or 1)


class Vocabulary:
    """The vectors of one conversation's words, remembered between turns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_to = 0
        self._words: list[str] = []
        self._known: set[str] = set()
        self._vectors: Vector | None = None

    def nearest(self, log: Log, vector: "Vector", but: Collection[str]) -> dict[str, float]:
        """The words closest in meaning, each with its cosine."""
        with self._lock:
            self._catch_up(log)
            if self._vectors is None:
                return {}
            cosines = self._vectors[: len(self._words)] @ vector
        close = (cosines > tuning.LEAST_SIMILARITY).nonzero()[0]
        # Rounded, since the last bits of a product depend on its place in the matrix.
        found = [(round(float(cosines[row]), 3), self._words[row]) for row in close]
        others = ((word, cosine) for cosine, word in sorted(found, reverse=True) if word not in but)
        return dict(islice(others, tuning.SIMILAR_WORDS))

    def _catch_up(self, log: Log) -> None:
        import numpy as np

        if (last := log.last(schema.messages)) <= self._read_to:
            return
        used = log.new_words(self._read_to, tuning.MOST_VOCABULARY - len(self._words))
        for word in (word for word in used if word not in self._known):
            row = len(self._words)
            if self._vectors is None or row == len(self._vectors):
                room = np.zeros((row // 2 + 256, _DIMENSIONS), "float32")
                self._vectors = room if self._vectors is None else np.vstack([self._vectors, room])
            self._vectors[row] = embed([word])
            self._words.append(word)
            self._known.add(word)
        self._read_to = last
