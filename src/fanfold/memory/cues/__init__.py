"""Telling from its wording whether a sentence instructs, asks for one thing, or revises another.

Each judgment is one logistic regression, so it takes microseconds and needs no model. The features
are words, pairs of words and set phrases in English, and `concepts` in other languages.
`benchmarks/fit_cues.py` makes `weights.tsv`.
"""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib.resources import files
from itertools import chain, combinations, pairwise, repeat
from typing import NamedTuple

from fanfold.memory.cues import concepts
from fanfold.memory.cues.classes import CLASS_OF
from fanfold.message import Message
from fanfold.store import stem

CORRECTS = 3
"""From this level up, a message more likely than not revises an earlier one."""

_LEVELS = (-3.5, -1.5, 0.0, 1.5)  # Log-odds.
_SAMPLE, _BRIEF = 600, 120
_VALUE = re.compile(r"\d|[a-z] [A-Z][a-z]")
ONWARD = re.compile(
    r"from (?:now|here|today) on|going forward|henceforth|standing (?:rule|instruction)"
    r"|for the rest of (?:this|our|the) (?:chat|conversation|session|project)"
)
_PHRASES = {
    "onward": ONWARD,
    "reported": re.compile(r"\b(?:he|she|they|who) (?:said|says|told|announced|decided|swore)\b"),
    "lasting": re.compile(
        r"(?:^|please |, |: )(?:always|never) (?!\w+(?:ed|ing)\b|give up|great|mind|been|had|heard"
        r"|happy|glad|here|good)|(?:house|ground|new|one|general) rule"
        r"|(?:bear|keep) (?:that |this |it )?in mind"
        r"|\bi(?:'m| am) (?:a )?(?:allergic|vegan|vegetarian|diabetic)"
        r"|\bi(?:'d)? (?:prefer|rather)\b"
    ),
    "pleasantry": re.compile(
        r"^(?:never ?mind|never (?:been|had|heard)|always (?:happy|glad|here))"
    ),
    # Steering the work in hand sounds much like instructing, but holds only for this step.
    "momentary": re.compile(
        r"^(?:ok|okay|alright|now|read|look|check|try|fix)\b"
        r"|\b(?:still|currently|right now|for now)\b"
        r"|\b(?:doesn't|does not|didn't|did not) (?:work|seem|look)|\.(?:png|jpg)\b"
    ),
    "announced": re.compile(
        r"change of plan|scratch that|correction[:,]|i meant\b|my mistake|i misspoke"
    ),
}
# Nearly every sentence fails this, which is quicker than trying each phrase.
_IN_A_PHRASE = frozenset(
    """from forward henceforth standing rest said says told announced decided swore always never
    nevermind rule mind allergic vegan vegetarian diabetic prefer rather ok okay alright now read
    look check try fix still currently work seem png jpg plan scratch correction meant mistake
    misspoke""".split()  # noqa: SIM905
)
_WHOLE_FEATURE = 3.0  # A phrase or a concept says more than a word, so it is regularised less.
# A key or a hash is one value, and not dozens of unknown words.
_TOKEN = re.compile(r"[^\W\d_]+(?:'[a-z]+|\d\w{6,})?|\d[\d.,:]*\d|\d|[,;:?!\"$€£%]")
_SENTENCE = re.compile(r"\S(?:[^.!?\n。！？।]++|[.!?]++(?=\S))*+[.!?。！？।]*")
_BEFORE_A_CLAUSE = frozenset(["^", ",", ";", ":", "so", "and", "but", "please", "pls", "just"])


Feature = str | tuple[str, ...]


class Odds(NamedTuple):
    """Log-odds, so 0 is even."""

    instructs: float
    revises: float


def features(sentence: str) -> list[tuple[set[Feature], float]]:
    """In groups, each with the value that all its features have."""
    if (used := concepts.of(sentence)) is not None:
        named = sorted(f"~{name}" for name in used or ["nothing"])
        return [({"~", *named}, _WHOLE_FEATURE), ({*combinations(named, 2)}, 1.0)]
    lowered = sentence.replace("’", "'").lower()
    read = chain.from_iterable(map(_tokens_in, lowered.split()))
    tokens, words, kinds = zip("^^^", *read, "$$$", strict=True)
    # A verb at the head of a clause is an order, wherever in the sentence the clause stands.
    heads = [(">", word) for before, word in pairwise(words) if before in _BEFORE_A_CLAUSE]
    found: set[Feature] = {*words, *kinds, *pairwise(words), *pairwise(kinds), *heads}
    groups = [(found, (25 / len(found)) ** 0.5)]  # A long sentence gains nothing by its length.
    if not _IN_A_PHRASE.isdisjoint(tokens):
        phrases = (name for name, phrase in _PHRASES.items() if phrase.search(lowered))
        groups.append(({f"={name}" for name in phrases}, _WHOLE_FEATURE))
    return groups


@lru_cache(maxsize=20_000)
def _tokens_in(unspaced: str) -> tuple[tuple[str, str, str], ...]:
    return tuple((token, *_word_and_class(token)) for token in _TOKEN.findall(unspaced))


def _word_and_class(token: str) -> tuple[str, str]:
    """A word as the weights know it, and its class if it has one."""
    token = "0" if any(map(str.isdigit, token)) else token.replace("'", "")
    if len(token) > 4 and token.endswith("ed"):
        return token, CLASS_OF.get(token, "<past>")
    word = token if len(token) < 5 else stem(token)
    return word, CLASS_OF.get(token, word)


def _rows() -> Iterator[tuple[Feature, Iterable[float]]]:
    for line in files(__name__).joinpath("weights.tsv").read_text("utf-8").splitlines():
        name, *weights = line.split("\t")
        yield tuple(name.split()) if " " in name else name, map(float, weights)


@cache
def _weights() -> tuple[dict[Feature, complex], dict[Feature, float]]:
    """Those of `odds`, two in one number so that one sum gives both, and those of `requests`."""
    of_odds, of_requests = {}, {}
    for name, (instructs, revises, asks) in _rows():
        of_odds[name] = complex(instructs, revises)
        if asks:
            of_requests[name] = asks
    return of_odds, of_requests


@lru_cache(maxsize=1024)
def requests(sentence: str) -> float:
    """The log-odds that it asks for one thing, now. Only a likely rule's neighbours are asked."""
    _, weights = _weights()
    groups = features(sentence)
    return weights[""] + sum(sum(map(weights.get, found, repeat(0))) * v for found, v in groups)


@lru_cache(maxsize=1024)
def odds(sentence: str) -> Odds:
    weights, _ = _weights()
    total = weights[""]
    for found, value in features(sentence):
        total += sum(map(weights.get, found, repeat(0j))) * value
    return Odds(total.real, total.imag)


def sentences(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _SENTENCE.finditer(text)]


def revises(message: Message) -> int:
    if message.role not in ("user", "assistant") or message.tool_calls:
        return 0
    # A long reply tells of many changes, but it announces a real correction at its start.
    text = message.text[: _SAMPLE if message.role == "user" else _SAMPLE // 5]
    best = max((odds(text[start:end]).revises for start, end in sentences(text)), default=-9)
    # Each further sentence is another chance to be wrong, and a model seldom corrects the user.
    level = bisect(_LEVELS, best - max(0, len(text) - 80) / 70 - (message.role != "user") * 1.5)
    # Most talk reaches the lowest level, so there it takes a brief message with a value in it.
    return level if level > 1 or (len(text) < _BRIEF and _VALUE.search(text)) else 0
