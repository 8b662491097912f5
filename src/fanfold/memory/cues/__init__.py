"""Telling from its wording whether a sentence instructs, or revises something said before.

Each judgment is a logistic regression over words and pairs of words, so it takes microseconds and
needs no model. It knows English only. `benchmarks/fit_cues.py` makes `weights.tsv`.
"""

import re
from bisect import bisect
from functools import cache, lru_cache
from importlib.resources import files
from itertools import pairwise, repeat
from typing import NamedTuple

from fanfold.memory.cues.classes import CLASS_OF
from fanfold.message import Message
from fanfold.store import stem

CORRECTS = 3
"""From this level up, a message more likely than not revises an earlier one."""

_LEVELS = (-3.5, -1.5, 0.0, 1.5)  # Log-odds.
_SAMPLE, _BRIEF = 600, 120
_VALUE = re.compile(r"\d|[a-z] [A-Z][a-z]")
_ANNOUNCED = re.compile(
    r"change of plan|scratch that|correction[:,]|i meant\b|my mistake|i misspoke"
    r"|更正|改成|改到|改为|说错"
)
_TOKEN = re.compile(r"[^\W\d_]+(?:'[a-z]+)?|\d[\d.,:]*\d|\d|[,;:?!\"$€£%]")
_SENTENCE = re.compile(r"\S(?:[^.!?\n]++|[.!?]++(?=\S))*+[.!?]*")
_BEFORE_A_CLAUSE = frozenset(["^", ",", ";", ":", "so", "and", "but", "please", "pls", "just"])


Feature = str | tuple[str, ...]


class Odds(NamedTuple):
    """Log-odds, so 0 is even."""

    instructs: float
    revises: float


def features(sentence: str) -> set[Feature]:
    tokens = map(_token, _TOKEN.findall(sentence.replace("’", "'").lower()))
    words, kinds = zip(("^", "^"), *tokens, ("$", "$"), strict=True)
    # A verb at the head of a clause is an order, wherever in the sentence the clause stands.
    heads = [(">", word) for before, word in pairwise(words) if before in _BEFORE_A_CLAUSE]
    return {*words, *kinds, *pairwise(words), *pairwise(kinds), *heads}


@lru_cache(maxsize=20_000)
def _token(token: str) -> tuple[str, str]:
    """A word as the weights know it, and its class if it has one."""
    token = "0" if token[0].isdigit() else token.replace("'", "")
    if len(token) > 4 and token.endswith("ed"):
        return token, CLASS_OF.get(token, "<past>")
    word = token if len(token) < 5 else stem(token)
    return word, CLASS_OF.get(token, word)


def strength(found: set[Feature]) -> float:
    """What each feature counts for, so that a long sentence gains nothing by its length."""
    return float((25 / len(found)) ** 0.5)


@cache
def _weights() -> dict[Feature, complex]:
    """Both weights of a feature in one number, so that one sum gives both judgments."""
    lines = files(__name__).joinpath("weights.tsv").read_text("utf-8").splitlines()
    rows = (line.split("\t") for line in lines)
    return {
        tuple(name.split()) if " " in name else name: complex(float(first), float(second))
        for name, first, second in rows
    }


@lru_cache(maxsize=64)
def odds(sentence: str) -> Odds:
    weights, found = _weights(), features(sentence)
    total = weights[""] + sum(map(weights.get, found, repeat(0j))) * strength(found)
    return Odds(total.real, total.imag)


def sentences(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _SENTENCE.finditer(text)]


def revises(message: Message) -> int:
    if message.role not in ("user", "assistant") or message.tool_calls:
        return 0
    # A long reply tells of many changes, but it announces a real correction at its start.
    text = message.text[: _SAMPLE if message.role == "user" else _SAMPLE // 5]
    best = max((odds(text[start:end]).revises for start, end in sentences(text)), default=-9)
    if _ANNOUNCED.search(text.lower()):
        return len(_LEVELS)
    # Each further sentence is another chance to be wrong, and a model seldom corrects the user.
    level = bisect(_LEVELS, best - max(0, len(text) - 80) / 70 - (message.role != "user") * 1.5)
    # Most talk reaches the lowest level, so there it takes a brief message with a value in it.
    return level if level > 1 or (len(text) < _BRIEF and _VALUE.search(text)) else 0
