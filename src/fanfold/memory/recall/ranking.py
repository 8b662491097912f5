"""Which messages bear on a request. Pure arithmetic over postings, outlines and text."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from fanfold.memory.recall.query import Query, Weights
from fanfold.message import Message
from fanfold.store import SHAPES, Outline, Postings

Scores = dict[int, float]

# BM25, about a fixed length so that scores do not drift as a conversation grows. Beyond a short
# paragraph, length is charged for later, once a long message has lent to its neighbours.
_SATURATION, _LENGTH_EFFECT, _USUAL_TERMS, _PARAGRAPH = 1.2, 0.8, 20, 80
_BY_SHAPE = [
    count * (_SATURATION + 1) / (count + _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * size))
    for count, size in ((count, min(length, _PARAGRAPH) / _USUAL_TERMS) for count, length in SHAPES)
]
_RARITY_POWER = 1.3

# An answer often shares no word with the question, but stands near a message that does.
_NEIGHBOURS = {0: 1.0, 1: 0.6, 2: 0.55, -1: 0.35, -2: 0.25}
_TOPIC_REACH = 8

# How much each kind of evidence counts, beside 1 for the best match of the request's own words.
TOPIC, RELATED_WORDS, ON_THE_DAY, MEANING = 0.3, 0.4, 0.2, 0.22
_EVERYTHING = 0.2

_NAMED_SPEAKER, _TELLS_WHEN, _ANSWERS_WHEN, _NAMES_SOMETHING = 1.8, 1.25, 1.5, 1.4
_SHORT, _LONG = 160, 600  # Characters.
_EACH_FURTHER_LONG = 0.6
_TIME = re.compile(
    r"\b(?:yesterday|today|tomorrow|tonight|ago|recently|just|last|next|since|\d{4}|weekend"
    r"|this (?:morning|summer|winter)|[a-z]{3,6}day|years?|months?|weeks?)\b",
    re.IGNORECASE,
)
_NAME = re.compile(r'(?<=[a-z,] )[A-Z][a-z]{2}|"')


def rarity(frequency: int, total: int) -> float:
    return float(
        math.log(1 + (max(0, total - frequency) + 0.5) / (frequency + 0.5)) ** _RARITY_POWER
    )


def by_rarity(weights: Weights, postings: Mapping[str, Postings], total: int) -> Weights:
    return {
        term: weights[term] * rarity(postings[term].frequency, total) for term in sorted(postings)
    }


def matches(weights: Weights, postings: Mapping[str, Postings]) -> Scores:
    scores: Scores = defaultdict(float)
    for term, weight in weights.items():
        for message, shape in postings[term].shapes.items():
            scores[message] += weight * _BY_SHAPE[shape]
    return scores


def best(scores: Scores, most: int) -> list[int]:
    """Highest first, and newest first among equals."""
    least = sorted(scores.values())[-most] if len(scores) > most > 0 else -math.inf
    newest_first = sorted((item for item, score in scores.items() if score >= least), reverse=True)
    return sorted(newest_first, key=scores.__getitem__, reverse=True)[:most]


def with_neighbours(
    weights: Weights, postings: Mapping[str, Postings], hits: Iterable[int]
) -> Scores:
    """Score each message for the words that it or its neighbours use, each word once."""
    scores: Scores = defaultdict(float)
    lenders = set(hits)
    for term, weight in weights.items():
        shapes, nearest = postings[term].shapes, defaultdict[int, float](float)
        for hit in lenders & shapes.keys():
            for offset, share in _NEIGHBOURS.items():
                if (lent := share * _BY_SHAPE[shapes[hit]]) > nearest[hit + offset]:
                    nearest[hit + offset] = lent
        for message, strength in nearest.items():
            scores[message] += weight * strength
    return scores


def topic(scores: Scores, hits: Iterable[int]) -> Scores:
    """How much the stretch of talk around each message is about the request."""
    around: Scores = defaultdict(float)
    for hit in hits:
        for distance in range(1, _TOPIC_REACH + 1):
            lent = scores[hit] * (1 - distance / (_TOPIC_REACH + 1))
            around[hit - distance] += lent
            around[hit + distance] += lent
    return around


def blend(into: Scores, scores: Scores, weight: float) -> None:
    """Add scores, scaled so that their best is worth `weight`."""
    if top := max(scores.values(), default=0):
        scale = weight / top
        into |= {item: into.get(item, 0.0) + score * scale for item, score in scores.items()}


def by_outline(score: float, outline: Outline, query: Query, named: Container[str]) -> float:
    """Weigh who said it, when, and what it would cost to show."""
    score = (score + _EVERYTHING) * (1 + query.days.get(outline.at.date(), 0))
    if outline.name in named:
        score *= _NAMED_SPEAKER
    if outline.importance == 0:
        score /= 2
    if query.about_a_reply and outline.role == "assistant":
        return score * _NAMED_SPEAKER
    size = max(outline.size, _SHORT / 2)
    return float(score * (size / _SHORT) ** -0.2 * max(1.0, size / _LONG) ** -0.4)


def by_text(score: float, message: Message, query: Query, speakers: Iterable[str]) -> float:
    """A message that tells of an event or names something is likelier to be asked about."""
    text = message.text[:_LONG]
    if _TIME.search(text):
        score *= _TELLS_WHEN * (_ANSWERS_WHEN if query.asks_when else 1)
    if set(_NAME.findall(text)) - {name[:3] for name in speakers}:
        score *= _NAMES_SOMETHING
    return score


def in_order(scores: Scores, messages: Mapping[int, Message]) -> list[Message]:
    """Best first, with each further long message worth less, or a few would take all the room."""
    scores, discount = dict(scores), 1.0
    for item in best(scores, len(scores)):
        if len(messages[item].full_text) > _LONG * 2:
            scores[item] *= discount
            discount *= _EACH_FURTHER_LONG
    return [messages[item] for item in best(scores, len(scores))]
