"""Which directives a later message seems to lift or replace.

That is a guess, so it ends none of them. The later words are shown after the directive instead.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from fanfold.memory import cues
from fanfold.memory.directives.spotting import OPENING
from fanfold.store import terms

_LONGEST = 400
_FLAGS = re.IGNORECASE | re.VERBOSE
_LIFTS = re.compile(
    r"""\b(?:
        (?:forget|ignore|disregard|scratch|scrap|cancel|drop|lift|undo|remove)\ (?:about\ )?
          (?:what\ i|that\b|(?:the|my)\ (?:[\w-]+\ ){0,4}(?:rule|request|instruction|thing|ban))
      | never\ ?mind\ (?:about|the|what) | take\ (?:that|it)\ back | (?:go|switch|going)\ back\ to
      | (?:you\ can|you\ may|feel\ free|(?:is|are|it's)\ (?:fine|ok|okay|allowed))\b
          [^.?!]{0,200}\b(?:again|now|after\ all)\b
      | you\ can\ stop | no\ longer | (?:don't|not|no\ need)\b[^.?!]{0,200}\bany\ ?more
    )""",
    _FLAGS,
)
_SIGNS_OF_LIFTING = re.compile(
    "forget|ignore|disregard|scra|cancel|drop|lift|undo|remove|mind|back|again|now|after all|stop"
    "|longer|more"
)
_ASKS_SOMETHING_NEW = re.compile(
    r"[.;,]\s+(?!thanks|please\W*$)\w|\b(?:back\ to|instead)\b", _FLAGS
)
_THE_LAST_ONE = re.compile(r"\b(?:that|last|previous)\ (?:rule|instruction|request)\b", _FLAGS)
_FORBIDS = re.compile(r"\b(?:no|not|never|stop|quit|avoid|without|skip|hate)\b|n't\b", _FLAGS)

# Matters on which only one choice can stand.
_EXCLUSIVE = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        r"(?:answer|repl|respon|speak|talk|switch)\w{0,9}\ (?:\w+\ ){0,3}(?:in|to)\ (english"
        r"|spanish|french|german|italian|portuguese|japanese|chinese|dutch|russian|korean)",
        r"(?:call\ me|go\ by|address\ me\ as|refer\ to\ me\ as)\ (\w+)",
        r"\b(metric|imperial)\b",
        r"\b(celsius|fahrenheit)\b",
        r"\b(tabs|spaces)\b",
        r"\b(british|american|uk|us)\ (?:spelling|english)",
        r"\bin\ (euros|dollars|pounds|yen|usd|eur|gbp)\b",
    )
]
_WORDING = frozenset(
    terms(
        """actually allowed always answer anymore ask avoid back cancel drop earlier ever every
        fine feel forget forward free future give go ignore include instruction keep let lift like
        longer make mind need never ok okay please prefer reply request response rule said scratch
        stop tell thanks thing time told use want whenever write"""
    )
)


def concerned(own: str, standing: Mapping[int, str], *, directs: bool) -> list[int]:
    """The ids of the directives that these words bear on. `directs` says that they give one."""
    own = own.strip().replace("’", "'")
    if _LIFTS.search(own):
        subject = _subject(own)
        overlaps = {item: len(subject & _subject(old)) for item, old in standing.items()}
        if most := max(overlaps.values(), default=0):
            return [item for item, n in overlaps.items() if n == most and n * 4 >= len(subject)]
        if _THE_LAST_ONE.search(own) and not subject - set(terms("last previous")):
            return list(standing)[-1:]
    return [item for item, old in standing.items() if directs and _replaces(own, old)]


def may_lift(text: str) -> bool:
    """A quick test, which nearly every message fails."""
    return bool(_SIGNS_OF_LIFTING.search(text[:OPENING].lower()))


def statement(own: str) -> str:
    """The sentences that seem to lift a directive."""
    said = (own[start:end] for start, end in cues.sentences(own))
    return (
        " ".join(s for s in said if _LIFTS.search(s.replace("’", "'")))[:_LONGEST] or own[:_LONGEST]
    )


def only_lifts(text: str) -> bool:
    return bool(_LIFTS.search(text)) and not _ASKS_SOMETHING_NEW.search(text)


@lru_cache(maxsize=512)
def _subject(text: str) -> frozenset[str]:
    return frozenset(terms(text, query=True)) - _WORDING


@lru_cache(maxsize=512)
def _stance(text: str) -> tuple[dict[int, str], bool]:
    """Its choice on each exclusive matter that it speaks of, and whether it forbids."""
    found = enumerate(matter.search(text) for matter in _EXCLUSIVE)
    return {n: choice[1].lower() for n, choice in found if choice}, bool(_FORBIDS.search(text))


def _replaces(new: str, old: str) -> bool:
    (choices, forbids), (old_choices, old_forbids) = _stance(new), _stance(old)
    if choices and (matters := choices.keys() & old_choices.keys()):
        return choices[min(matters)] != old_choices[min(matters)]
    return forbids != old_forbids and bool(_subject(old)) and _subject(old) <= _subject(new)
