"""Spotting a standing instruction, and parting it from any task that came with it."""

import re
from typing import NamedTuple

from fanfold.memory import cues

_LONGEST_WHOLE, _LONGEST_SENTENCE, OPENING = 320, 400, 2000
_BEYOND_DOUBT = 4.0

# Said outright, whatever else the sentence holds.
_OUTRIGHT = re.compile(
    r"from now on|going forward,|henceforth|standing (?:rule|instruction)|从现在开始|以后都|今後は"
    r"|à partir de maintenant|désormais|a partir de ahora|de ahora en adelante|ab (?:jetzt|sofort)"
)
_REPORTED = re.compile(r"\b(?:he|she|they|who) (?:said|says|told|announced|decided|swore)\b")
# These say as much to an assistant. Between friends they are only encouragement.
_LASTING = re.compile(
    r"(?:^|please |, |: )(?:always|never) (?!\w+(?:ed|ing)\b|give up|great)"
    r"|(?:house|ground|new|one|general) rule|(?:bear|keep) (?:that |this |it )?in mind"
    r"|\bi(?:'m| am) (?:a )?(?:allergic|vegan|vegetarian|diabetic)|\bi(?:'d)? (?:prefer|rather)\b"
)
_PLEASANTRY = re.compile(r"never ?mind|never (?:been|had|heard)|always (?:happy|glad|here|good)")
# Steering the work in hand sounds much like instructing, but holds only for this step.
_OF_THE_MOMENT = re.compile(
    r"^(?:ok|okay|alright|now|read|look|check|try|fix)\b|\b(?:still|currently|right now|for now)\b"
    r"|\b(?:doesn't|does not|didn't|did not) (?:work|seem|look)|\.(?:png|jpg)\b"
)
_GREETS = re.compile(r"(?:(?:[\w']+,? ){0,3}[\w']+, |(?:Hey|Hi|Hello|Thanks) )[A-Z][a-z]+[,.!]")


_BRIEF_SCOPE = re.compile(
    r"""\b(?:for\ (?:now|the\ moment|today|tonight|the\ time\ being) | this\ (?:once|time)
      | for\ this\ one | (?:just|only)\ once | one.(?:off|time) | right\ now
      | (?:today|tonight)\ only
      | (?:for|in|during|on|with)\ (?:just\ )?(?:this|that|the\ next|your\ next|the\ current)
        \ (?:\w+\ ){0,2}(?:task|step|question|reply|answer|response|message|turn|run|fix|change
           |edit|commit|pr|bug|test|migration|refactor|file|function|window|email|minutes?|hours?)\b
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
      | (?:write|make|window|do|send|set\ up)\ (?:me\ )?(?:a|an|the|this|that)\b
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


class Instruction(NamedTuple):
    text: str
    """Word for word: the sentences that instruct, and in a short message those that say why."""
    odds: float


def spot(own: str, needed: float) -> Instruction | None:
    """`own` is the author's own words."""
    said = [own[start:end].strip() for start, end in cues.sentences(own)]
    lasting = [s for s in map(_lasting_part, said) if 0 < len(s) <= _LONGEST_SENTENCE]
    odds = {s: _odds(s) for s in lasting}
    best = max(odds.values(), default=-9.0)
    if best >= needed:
        best -= _doubt(own, said, best)
    if lasting != said and not (_OUTRIGHT.search(own.lower()) or _RECURRING.search(own.lower())):
        return None  # Orders beside a task are about that task.
    if best < needed:
        return None
    if lasting == said and len(own) <= _LONGEST_WHOLE:
        # A closing question has been answered by the time that the directive is shown.
        asks = len(said) > 1 and said[-1].endswith("?") and odds[said[-1]] < max(odds.values())
        return Instruction(own.strip().removesuffix(said[-1] * asks).strip(), best)
    return Instruction(" … ".join(s for s in odds if odds[s] >= max(needed, min(best, 1.0))), best)


def _lasting_part(sentence: str) -> str:
    """A sentence less any task in it. Nothing is left of one that limits its own scope."""
    lowered = sentence.lower().replace("’", "'")
    if len(lowered) != len(sentence):
        return sentence
    if _ONE_OFF.match(lowered) or _BRIEF_SCOPE.match(lowered):
        if (rule := _OPENS_A_RULE.search(lowered)) and not _BRIEF_SCOPE.match(lowered):
            return _lasting_part(sentence[rule.end() :])
        if not (_RECURRING.search(lowered) or _OUTRIGHT.search(lowered)):
            return ""
    elif task := _TURNS_TO_A_TASK.search(lowered):
        sentence, lowered = sentence[: task.start()], lowered[: task.start()]
    return "" if _BRIEF_SCOPE.search(lowered) and not _OUTRIGHT.search(lowered) else sentence


def _doubt(own: str, sentences: list[str], best: float) -> float:
    """What the rest of a message takes from the odds of its likeliest sentence."""
    # Each further sentence is another chance to be wrong, and a long text is often a paste.
    doubt = min(3, max(0, len(sentences) - 2)) * 0.5 + (len(own) > 600) * 1.5
    if len(sentences) < 2 or best >= _BEYOND_DOUBT:
        return doubt
    # Small talk shows in the whole message: it greets people by name, and exclaims.
    doubt += max(0.0, best - cues.odds(own[:_LONGEST_WHOLE]).instructs) * 0.3
    return doubt + bool(_GREETS.match(own)) * 1.5 + min(2, own.count("! ")) * 0.5


def _odds(sentence: str) -> float:
    odds, lowered = cues.odds(sentence).instructs, sentence.lower()
    if _OUTRIGHT.search(lowered) and not _REPORTED.search(lowered):
        return max(odds, 0) + 4
    if _PLEASANTRY.match(lowered):
        return min(odds, -2.0)
    if _LASTING.search(lowered):
        return max(odds, 1.0)
    return odds - 2.5 * bool(_OF_THE_MOMENT.search(lowered))
