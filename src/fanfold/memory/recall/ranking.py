"""Which messages bear on a request: matches of words, features, and the one model over them.

A message's score is the weighted sum of its evidence, times a factor for each of its features.
`benchmarks/fit_ranker.py` makes `ranker.json`, which holds those weights and factors.
"""

import json
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from fanfold.memory import tuning
from fanfold.memory.recall.features import TextFeatures
from fanfold.memory.recall.query import Query, Weights
from fanfold.message import Message
from fanfold.store import SHAPES, Outline, Postings

Scores = dict[int, float]
Features = tuple[tuple[str, float], ...]
"""Names and values. Few are distinct, so each is built and weighed once."""


# An answer often shares no word with the question, but stands near a message that does.
_NEIGHBOURS = {
    "words": 0,
    "words 1 before": 1,
    "words 2 before": 2,
    "words 1 after": -1,
    "words 2 after": -2,
}


class Ranker(NamedTuple):
    evidence: dict[str, float]
    factors: dict[str, float]


@cache
def fitted() -> Ranker:
    return Ranker(**json.loads(files(__package__).joinpath("ranker.json").read_text("utf-8")))


def _bm25(count: int, length: int) -> float:
    size = min(length, tuning.PARAGRAPH_TERMS) / tuning.USUAL_TERMS
    norm = 1 - tuning.LENGTH_EFFECT + tuning.LENGTH_EFFECT * size
    return count * (tuning.SATURATION + 1) / (count + tuning.SATURATION * norm)


_BY_SHAPE = [_bm25(*shape) for shape in SHAPES]


def rarity(frequency: int, total: int) -> float:
    idf = math.log(1 + (max(0, total - frequency) + 0.5) / (frequency + 0.5))
    return float(idf**tuning.RARITY_POWER)


def by_rarity(weights: Weights, postings: Mapping[str, Postings], total: int) -> Weights:
    return {
        term: weights[term] * rarity(postings[term].frequency, total)
        for term in sorted(weights.keys() & postings.keys())
    }


def matches(weights: Weights, postings: Mapping[str, Postings]) -> Scores:
    scores: Scores = defaultdict(float)
    for term, weight in weights.items():
        for message, shape in postings[term].shapes.items():
            scores[message] += weight * _BY_SHAPE[shape]
    return scores


def best(scores: Scores, most: int) -> list[int]:
    """Highest first, and newest first among equals."""
    newest_first = sorted(scores, reverse=True)
    return sorted(newest_first, key=scores.__getitem__, reverse=True)[:most]


def with_neighbours(
    weights: Weights, postings: Mapping[str, Postings], hits: Iterable[int]
) -> dict[str, Scores]:
    """Score each message for the words that it or its neighbours use, each word once."""
    found: dict[str, Scores] = {kind: defaultdict(float) for kind in _NEIGHBOURS}
    lenders = set(hits)
    for term, weight in weights.items():
        shapes, reached = postings[term].shapes, set[int]()
        lent = {hit: weight * _BY_SHAPE[shapes[hit]] for hit in lenders & shapes.keys()}
        for kind, offset in _NEIGHBOURS.items():
            scores = found[kind]
            for hit, strength in lent.items():
                if (message := hit + offset) not in reached:
                    reached.add(message)
                    scores[message] += strength
    return found


def topic(scores: Scores, hits: Iterable[int]) -> Scores:
    """How much the stretch of talk around each message is about the request."""
    around: Scores = defaultdict(float)
    shares = [(d, 1 - d / (tuning.TOPIC_REACH + 1)) for d in range(1, tuning.TOPIC_REACH + 1)]
    for hit in hits:
        score = scores[hit]
        for distance, share in shares:
            lent = score * share
            around[hit - distance] += lent
            around[hit + distance] += lent
    return around


def outline_features(outline: Outline, query: Query, named: Container[str]) -> Features:
    """Who said it, when, and how much."""
    is_wanted_reply = query.about_a_reply and outline.role == "assistant"
    # Of a reply that is asked about, the passages that match are worth their room.
    size = min(outline.size, tuning.SHORT) if is_wanted_reply else outline.size
    is_asked_about = is_wanted_reply or (outline.name or outline.role) in named
    on_the_day = query.days.get(outline.at.date(), 0) if query.days else 0
    return _of_outline(on_the_day, is_asked_about, outline.importance == 0, size)


@lru_cache(maxsize=8192)
def _of_outline(on_the_day: float, is_asked_about: bool, is_filler: bool, size: int) -> Features:
    return (
        ("on the day", on_the_day),
        ("by who is asked about", is_asked_about),
        ("filler", is_filler),
        ("twice the size", math.log2((size + tuning.LABEL) / tuning.SHORT)),
        ("twice a long size", math.log2(max(size / tuning.LONG, 1))),
    )


def text_features(said: TextFeatures, query: Query, speakers: frozenset[str]) -> Features:
    """What tells of an event or names something is likelier to be asked about."""
    return (
        ("tells when", said.tells_when),
        ("answers when", said.tells_when and query.asks_when),
        ("names something", not said.names <= speakers),
        ("about the other", said.is_about_you),
        ("tells what happened", said.is_past),
    )


@lru_cache(maxsize=8192)
def factor(features: Features) -> float:
    factors = fitted().factors
    return math.prod([factors[name] ** value for name, value in features if value])


def in_order(scores: Scores, messages: Mapping[int, Message]) -> list[Message]:
    """Best first, with each further long message worth less."""
    scores, discount = dict(scores), 1.0
    for item in best(scores, len(scores)):
        if len(messages[item].full_text) > tuning.LONG * 2:
            scores[item] *= discount
            discount *= tuning.EACH_FURTHER_LONG
    return [messages[item] for item in best(scores, len(scores))]
