"""Spotting a standing instruction in the author's own words, never in what they pasted."""

import re
from typing import NamedTuple

from fanfold.window import cues

_LONGEST_WHOLE, _LONGEST_SENTENCE, OPENING = 320, 400, 2000
_BEYOND_DOUBT = 4.0

_NOT_THE_AUTHORS = re.compile(
    r"""
      ```.*?(?:```|\Z) | \"{3}.*?(?:\"{3}|\Z) | <(?P<tag>[\w-]+)[^<>\n]*>.*?(?:</(?P=tag)>|\Z)
    | ^(?:>|[ ]{4}|\t)[^\n]*                                      # a quoted or indented line
    | ["“][^"“”]{40,}["”] | (?<!\w)'[^\n]{40,}?'(?!\w)            # a long quotation
    | (?<=[,:][ ])["“][^"“”]+[.!?]["”]                            # direct speech
    | ^(?:-{3,}|(?:from|subject|dear)\b:?[ ]\S[^\n]{0,60}\n).*    # a letter
    | (?P<lead>\b(?:this|these|following|below|here|pasted?|pasting|forward(?:ed|ing)|says|said
                   |wrote|reads|got|sent|translate|proofread|summari[sz]e|rewrite|review)\b
        (?![^\n:]{0,80}\b(?:rules?|preferences?|remember|mind|chat|conversation|on|deal|thing)\b)
        [^\n:.!]{0,80})(?::\s|[?.]?\n\n).*                        # whatever a lead-in introduces
    """,
    re.IGNORECASE | re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_MAY_HOLD_A_PASTE = re.compile(r"""[\n`"“<>:]|(?<!\w)'""")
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


class Found(NamedTuple):
    text: str
    """Word for word: a short message whole, or else the sentences that instruct."""
    odds: float


def own_words(text: str) -> str:
    """The text with anything pasted or quoted blanked out, so that offsets still hold."""
    text = text[:OPENING]
    if not _MAY_HOLD_A_PASTE.search(text):
        return text
    return _NOT_THE_AUTHORS.sub(
        lambda match: (match["lead"] or "").ljust(len(match[0]), "\n"), text
    )


def spot(text: str, needed: float) -> Found | None:
    own = own_words(text)
    said = [own[start:end] for start, end in cues.sentences(own)]
    odds = {s: _odds(s) for s in said if len(s) <= _LONGEST_SENTENCE}
    best = max(odds.values(), default=-9.0)
    if best >= needed:
        best -= _doubt(own, said, best)
    if best < needed:
        return None
    if own == text and len(text) <= _LONGEST_WHOLE:  # The reason is often in another sentence.
        return Found(text.strip(), best)
    return Found(" … ".join(s for s in odds if odds[s] >= max(needed, min(best, 1.0))), best)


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
