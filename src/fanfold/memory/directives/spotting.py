"""Spotting a standing instruction, and parting it from any task that came with it."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from fanfold.memory import cues
from fanfold.memory.cues import concepts

_LONGEST_WHOLE, _LONGEST_SENTENCE, OPENING = 320, 400, 2000
_BEYOND_DOUBT = 4.0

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
_ONE_OFF = re.compile(
    r"""(?:(?:ok|okay|now|then|next|also|and|please|first|finally|just|can\ you|could\ you)\W+)*
    (?: (?:run|rerun|execute|fix|add|create|implement|migrate|delete|remove|deploy|install|rename
          |refactor|build|update|upgrade|apply|commit(?!\ messages)
          |push|merge|revert|open|find|investigate|debug
          |move|copy|backfill|generate|convert|read|check|look|restart|finish|drop\ table)\b
      | (?:write|make|draft|do|send|set\ up)\ (?:me\ )?(?:a|an|the|this|that)\b
      | (?:keep\ (?:going|working|at\ it)|carry\ on|go\ (?:on|ahead)|continue|proceed)\b )""",
    re.VERBOSE,
)
_RECURRING = re.compile(
    r"""\b(?:always|never|whenever|(?:every|each|any)\ ?time|by\ default|in\ (?:the\ )?future
      | (?:before|after|for|on|with|in|to|of)\ (?:every|each|any|all)\b
      | (?:before|after|when|if)\ (?:you|i|we|\w+ing) | (?:you|we)\ (?:write|make|touch|add|give)
      | your\ (?:answers|replies|responses|code|messages))\b""",
    re.VERBOSE,
)
_OPENS_A_RULE = re.compile(
    r"(?:[,;]|\b(?:and|but)) (?=(?:please )?(?:always|never|whenever|from now on|going forward)\b)"
)
_TURNS_TO_A_TASK = re.compile(
    r"(?:[,;]|,? (?:and|but)) (?:now|for now|today|right now)\b(?! or| and| on)"
)
# Without one of these, `_lasting_part` gives all of a sentence or none of it.
_MAY_BE_CUT = re.compile("always|never|now|today|going forward")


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
        best -= _doubt(own, said, best)
    if lasting != said and not _says_it_lasts(own):
        return None  # Orders beside a task are about that task.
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
    lasting = (s for s in map(_lasting_part, said) if 0 < len(s) <= _LONGEST_WHOLE)
    best, sentence = max(((cues.odds(s).instructs, s) for s in lasting), default=(-math.inf, ""))
    return best - (_doubt(own, said, best) if best >= needed else 0), sentence


@lru_cache(maxsize=1024)  # A message is read when it is logged, and again when it folds.
def _lasting_part(sentence: str) -> str:
    """A sentence less any task in it. Nothing is left of one that limits its own scope."""
    if (used := concepts.of(sentence)) is not None:
        return "" if "once" in used and "onward" not in used else sentence
    lowered = sentence.lower().replace("’", "'")
    if len(lowered) != len(sentence):
        return sentence
    if _ONE_OFF.match(lowered) or _BRIEF_SCOPE.match(lowered):
        if (rule := _OPENS_A_RULE.search(lowered)) and not _BRIEF_SCOPE.match(lowered):
            return _lasting_part(sentence[rule.end() :])
        if not _says_it_lasts(sentence):
            return ""
    elif task := _TURNS_TO_A_TASK.search(lowered):
        sentence, lowered = sentence[: task.start()], lowered[: task.start()]
    return "" if _BRIEF_SCOPE.search(lowered) and not cues.ONWARD.search(lowered) else sentence


def _doubt(own: str, sentences: list[str], best: float) -> float:
    """What the rest of a message takes from the odds of its likeliest sentence."""
    # Each further sentence is another chance to be wrong, and a long text is often a paste.
    doubt = min(3, max(0, len(sentences) - 2)) * 0.5 + (len(own) > 600) * 1.5
    if len(sentences) < 2 or best >= _BEYOND_DOUBT:
        return doubt
    # Small talk shows in the whole message: it greets people by name, and exclaims.
    doubt += max(0.0, best - cues.odds(own[:_LONGEST_WHOLE]).instructs) * 0.3
    return doubt + bool(_GREETS.match(own)) * 1.5 + min(2, own.count("! ")) * 0.5


def _says_it_lasts(text: str) -> bool:
    if (used := concepts.of(text)) is not None:
        return not used.isdisjoint(["onward", "always", "never", "whenever"])
    return bool(cues.ONWARD.search(text.lower()) or _RECURRING.search(text.lower()))
