"""Which messages bear on a request. Pure arithmetic over postings and outlines."""

import math
from collections import defaultdict
from collections.abc import Mapping

from fanfold.store.index import SHAPES, Postings
from fanfold.store.records import Outline
from fanfold.store.terms import terms

Weights = dict[str, float]
Scores = dict[int, float]

_MOST_TERMS = 40
_SAMPLE = 1500

# BM25, about a fixed length so that a conversation's score does not drift as it grows.
_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS = 1.2, 0.3, 20
_BY_SHAPE = [
    count
    * (_SATURATION + 1)
    / (count + _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * length / _USUAL_TERMS))
    for count, length in SHAPES
]

# An answer often shares no word with the question, but sits next to a message that does.
SPREAD = {1: 0.55, -1: 0.35, 2: 0.3, -2: 0.25}
_SHORT = 500  # Characters. A long message is a topic of its own, and lends nothing.
_NAMED_SPEAKER = 1.8


def weights_of(text: str, weight: float = 1.0) -> Weights:
    """A text's terms. In a long one, what is wanted is nearly always at the start or the end."""
    if len(text) <= 2 * _SAMPLE:
        found = list(terms(text, query=True))
    else:
        found = list(terms(f"{text[:_SAMPLE]} {text[-_SAMPLE:]}", query=True))
    if len(found) > _MOST_TERMS:
        found = found[: _MOST_TERMS // 2] + found[-_MOST_TERMS // 2 :]
    return dict.fromkeys(found, weight)


def by_rarity(weights: Weights, postings: Mapping[str, Postings], total: int) -> Weights:
    return {
        term: weights[term] * math.log(1 + (max(0, total - frequency) + 0.5) / (frequency + 0.5))
        for term, (frequency, _) in sorted(postings.items())
    }


def matches(weights: Weights, postings: Mapping[str, Postings]) -> Scores:
    scores: Scores = defaultdict(float)
    for term, weight in weights.items():
        for message, shape in postings[term].shapes.items():
            scores[message] += weight * _BY_SHAPE[shape]
    return dict(scores)


def best(scores: Scores, most: int) -> list[int]:
    """Highest first, and newest first among equals."""
    return sorted(scores, key=lambda message: (scores[message], message), reverse=True)[:most]


def in_context(scores: Scores, outlines: Mapping[int, Outline], asked: Weights) -> Scores:
    """Rescore the outlined messages by their neighbours, their speakers and their length."""
    named = {
        name for name in {o.name for o in outlines.values()} if name and terms(name).keys() & asked
    }
    rescored: Scores = {}
    for message, outline in outlines.items():
        score = scores.get(message, 0.0)
        for offset, share in SPREAD.items():
            lender = outlines.get(message - offset)
            if lender and lender.size <= _SHORT and outline.size <= _SHORT * 2:
                score += share * scores.get(lender.id, 0.0)
        if outline.name in named:
            score *= _NAMED_SPEAKER
        if outline.importance == 0:
            score /= 2
        if score:
            rescored[message] = score / max(1.0, outline.size / _SHORT) ** 0.25
    return rescored
