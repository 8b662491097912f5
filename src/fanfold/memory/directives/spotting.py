"""Spotting a standing instruction, and parting it from any task that came with it.

`benchmarks/fit_cues.py` makes `context.json`, which weighs a sentence with the rest of its message.
"""

import json
import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from fanfold.memory import cues, tuning
from fanfold.memory.cues import concepts

_LONGEST_WHOLE, _LONGEST_SENTENCE, OPENING = 320, 400, 2000
_MOST_NEIGHBOURS, _SURE = 12, 4.0

_GREETS = re.compile(r"(?:(?:[\w']+,? ){0,3}[\w']+, |(?:Hey|Hi|Hello|Thanks) )[A-Z][a-z]+[,.!]")


_BRIEF_SCOPE = re.compile(
    r"""\b(?:for\ (?:now|the\ moment|today|tonight|the\ time\ being) | this\ (?:once|time)
      | for\ this\ one | (?:just|only)\ once | one.(?:off|time) | right\ now
      | (?:today|tonight)\ only
      | (?:for|in|during|on|with)\ (?:just\ )?(?:this|that|the\ next|your\ next|the\ current)
        \ (?:\w+\ ){0,2}(?:task|step|question|reply|answer|response|message|turn|run|fix|change
           |edit|commit|pr|bug|test|migration|refactor|file|function|draft|email|minutes?|hours?)\b
      | until\ (?!i\ (?:say|tell)|further|told) | while\ (?:i|you|we)(?:'m|'re|\ am|\ are)?\ \w+
      | not\ yet | ^(?:don't|do\ not)\b.*\byet\b )|^(?:today|tonight)\b""",
    re.VERBOSE,
)
_LASTING = re.compile(
    r"""\b(?:always|never|whenever|(?:every|each|any)\ ?time|by\ default|in\ (?:the\ )?future
      | throughout | for\ good | (?:any|all)\ (?:later|future) | general\ (?:thing|point|rule)
      | when\ i\ ask | your\ (?:answers|replies|responses|messages))\b""",
    re.VERBOSE,
)
_OPENS_A_RULE = re.compile(
    r"(?:[,;]|\b(?:and|but)) (?=(?:please )?(?:always|never|whenever|from now on|going forward)\b)"
)
_TURNS_TO_A_TASK = re.compile(
    r"(?:[,;]|,? (?:and|but)) (?:now|for now|today|right now)\b(?! or| and| on)"
)
# Without one of these, `_lasting_part` gives all of a sentence or none of it.
_MAY_BE_CUT = re.compile(r"always|never|now(?<=\bnow)|today|going forward")


class Instruction(NamedTuple):
    text: str
    """Word for word: the sentences that instruct, and in a short message those that say why."""
    odds: float


def spot(own: str, needed: float) -> Instruction | None:
    """`own` is the author's own words."""
    said = [own[start:end].strip() for start, end in cues.sentences(own)]
    is_unlikely = all(len(s) <= _LONGEST_SENTENCE and cues.odds(s).instructs < needed for s in said)
    if is_unlikely and not _MAY_BE_CUT.search(own.lower()):
        return None
    lasting = [s for s in map(_lasting_part, said) if 0 < len(s) <= _LONGEST_SENTENCE]
    odds = {s: cues.odds(s).instructs for s in lasting}
    best = max(odds.values(), default=-9.0)
    if best >= needed:
        best = _in_context(own, said, max(odds, key=odds.__getitem__))
    if _BRIEF_SCOPE.search(own.lower()) and not _says_it_lasts(own):
        return None  # Its orders are all for the moment that it names.
    if best < needed:
        return None
    if lasting == said and len(own) <= _LONGEST_WHOLE:
        # A closing question has been answered by the time that the directive is shown.
        asks = len(said) > 1 and said[-1].endswith("?") and odds[said[-1]] < max(odds.values())
        return Instruction(own.strip().removesuffix(said[-1] if asks else "").strip(), best)
    return Instruction(" … ".join(s for s in odds if odds[s] >= max(needed, min(best, 1.0))), best)


def likeliest(own: str, needed: float) -> tuple[float, str]:
    """The sentence that sounds most like an instruction, whatever stands beside it."""
    said = [own[start:end].strip() for start, end in cues.sentences(own)]
    likely = (s for s in said if len(s) > _LONGEST_WHOLE or cues.odds(s).instructs >= needed)
    lasting = (s for s in map(_lasting_part, likely) if 0 < len(s) <= _LONGEST_WHOLE)
    best, sentence = max(((cues.odds(s).instructs, s) for s in lasting), default=(-math.inf, ""))
    return _in_context(own, said, sentence) if best >= needed else best, sentence


@lru_cache(maxsize=1024)  # A message is read when it is logged, and again when it folds.
def _lasting_part(sentence: str) -> str:
    """A sentence less any task in it. Nothing is left of one that limits its own scope."""
    if (used := concepts.of(sentence)) is not None:
        return "" if "once" in used and "onward" not in used else sentence
    lowered = sentence.lower().replace("’", "'")
    if len(lowered) != len(sentence):
        return sentence
    rule = _OPENS_A_RULE.search(lowered)
    head = sentence[: rule.start()] if rule else sentence
    if _is_task(head) and not _BRIEF_SCOPE.search(head.lower()):
        if rule:
            return _lasting_part(sentence[rule.end() :])
        if not _says_it_lasts(sentence):
            return ""
    elif task := _TURNS_TO_A_TASK.search(lowered):
        sentence, lowered = sentence[: task.start()], lowered[: task.start()]
    return "" if _BRIEF_SCOPE.search(lowered) and not cues.ONWARD.search(lowered) else sentence


def _is_task(text: str) -> bool:
    return cues.requests(text) > max(0, cues.odds(text).instructs) + tuning.CLEAR_TASK


def context_of(own: str, sentences: Sequence[str], best: str) -> dict[str, float]:
    """What the rest of a message says about its likeliest sentence."""
    odds, lasts = cues.odds(best).instructs, _says_it_lasts(best)
    others = [s for s in sentences[:_MOST_NEIGHBOURS] if best not in s]
    asked = max((cues.requests(s[:_LONGEST_SENTENCE]) for s in others), default=-_SURE)
    asked = max(0.0, min(_SURE, asked + 1))
    return {
        "any": 1,
        "its own odds": odds,
        "less as a whole": max(0.0, odds - cues.odds(own[:_LONGEST_WHOLE]).instructs),
        "says that it lasts": lasts,
        "beside a request, and may not last": asked * (not lasts),
        "beside a question, and may not last": not lasts and any("?" in s for s in others),
        "twice the sentences": math.log2(len(sentences)),
        "twice a long text": math.log2(max(1, len(own) / _LONGEST_WHOLE)),
        "greets someone": bool(_GREETS.match(own)),
        "exclaims": min(2, own.count("! ")),
    }


@cache
def _context_weights() -> dict[str, float]:
    return dict(json.loads(files(__package__).joinpath("context.json").read_bytes()))


def _in_context(own: str, sentences: Sequence[str], best: str) -> float:
    """Its odds, which its neighbours can only lower: a wish inside a request is about that."""
    alone = cues.odds(best).instructs
    if len(sentences) < 2:
        return alone
    weights, found = _context_weights(), context_of(own, sentences, best)
    odds = min(alone, sum(weights[name] * value for name, value in found.items()))
    # However much it sounds like a rule, it may be about the answer that is asked for beside it.
    may_be_for_one = found["beside a request, and may not last"] > 1
    return min(odds, tuning.CLEAR_DIRECTIVE - 0.1) if may_be_for_one else odds


def _says_it_lasts(text: str) -> bool:
    if (used := concepts.of(text)) is not None:
        return not used.isdisjoint(["onward", "always", "never", "whenever"])
    return bool(cues.ONWARD.search(text.lower()) or _LASTING.search(text.lower()))
