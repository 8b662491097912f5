"""What the current turn is about, and how much it needs of the past."""

import re
from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum
from functools import lru_cache

from fanfold.memory import cues, tuning
from fanfold.store import terms
from fanfold.store.words import labels_in
from fanfold.text import dates, markup
from fanfold.window import Window

Weights = dict[str, float]

_FLAGS = re.IGNORECASE | re.VERBOSE
_ASKS = re.compile(
    r"""[?？؟]\W*$ | [か吗呢]。?$
    | ^(?:(?:so|and|ok|okay|hey|also|please|now)\W+)*
      (?: (?:what|when|where|which|who|whose|why|how)(?:'s|s)?\b(?!.*!)
        | (?:did|do|does|is|are|was|were|have|has|can|could)\ (?:i|we|my|our|you)\b
        | (?:tell|give|show|list|name|recap|summari[sz]e|describe|explain|find|write|draft|suggest
            |recommend|plan|compare|count)\b )""",
    _FLAGS,
)
_ABOUT_A_REPLY = re.compile(
    r"""\byou(?:'d|'ve|\ had|\ have|\ once|\ earlier)?\ (?:said|told|gave|wrote|mentioned|suggested
        |recommended|listed|provided|described|explained|proposed|showed|created)\b
    | \bdid\ you\ (?:say|tell|give|write|mention|suggest|recommend|list|propose|call)\b
    | \byour\ (?:earlier|previous|answer|reply|list|suggestion|recommendation)
    | \b(?:previous|earlier|last)\ (?:chat|conversation|discussion)""",
    _FLAGS,
)
_LOOKS_BACK = re.compile(
    r"""\bremind\ me\b | \b(?:you|to)\ (?:remember|recall)\b.{0,300}\?
    | \b(?:did|had|was|were|have)\ (?:i|we)\b | \b(?:was|were)\ \w+\ (?:before|originally)\b
    | \b(?:i|we)(?:'ve|\ have|\ had)?\ (?:told\ you|mentioned|discussed|agreed|talked\ about)
    | \bwhat\ (?:i|we)\ (?:said|wrote|asked|chose)\b""",
    _FLAGS,
)
_FIRST_PERSON = re.compile(r"\b(?:i|my|mine|we|our)\b", _FLAGS)
_SECOND_PERSON = re.compile(
    r"(?<!can\ )(?<!could\ )(?<!would\ )(?<!-)\b(?:you|your|yours|ya|u|ur)\b", _FLAGS
)
_POINTS_NEARBY = re.compile(
    r"\b(?:it|this|these|those|them|they|above|instead|next|should|just)\b|\bthat\W*$", _FLAGS
)
_TAG = re.compile(
    r"""^(?!what|when|where|which|who|why|how)
    .*\b(?:right|huh|eh|(?:you|ya)\ know|n't\ (?:it|they))\?""",
    _FLAGS,
)
_ASKS_WHEN = re.compile(r"\b(?:when|how\ long|what\ (?:day|date|month|year))\b", _FLAGS)
_ADDRESSED = re.compile(r"^\W*\w+[,:]|(?:,|\b(?:hey|hi|hello|thanks))\ \w+\W*$|@\w+", _FLAGS)


class Need(IntEnum):
    PASSING = 0
    """A remark, or a question for the other party. The past may add colour."""
    LIKELY = 1
    """A request, whose answer may be in the past or in the last exchange."""
    PLAIN = 2
    """A question about what someone said or did."""


@dataclass(frozen=True)
class Query:
    text: str = ""
    weights: Weights = field(default_factory=dict)
    need: Need = Need.PASSING
    days: dict[date, float] = field(default_factory=dict)
    """When the answer was probably said, if the request names a time."""
    speakers: frozenset[str] = frozenset()
    """The names of those who have spoken lately."""
    asks_when: bool = False
    about_a_reply: bool = False
    """It asks what the assistant said, so long replies are what is wanted."""
    asker: str | None = None
    """The speaker, if they ask about themselves."""
    follows_up: bool = False
    """It may well be about the last reply, which should then stay nearly whole."""


def weights_of(text: str) -> Weights:
    found = [*terms(_ends(text), query=True), *labels_in(_ends(text))]
    if len(found) > tuning.MOST_TERMS:
        found = found[: tuning.MOST_TERMS // 2] + found[-tuning.MOST_TERMS // 2 :]
    return dict.fromkeys(found, 1.0)


@lru_cache(maxsize=256)
def terms_of_names(names: frozenset[str]) -> frozenset[str]:
    return frozenset(term for name in names for term in terms(name))


def _ends(text: str) -> str:
    """In a long text, what is wanted is nearly always at the start or the end."""
    sample = tuning.REQUEST_SAMPLE
    return text if len(text) <= 2 * sample else f"{text[:sample]} {text[-sample:]}"


def query_of(window: Window) -> Query:
    asked = window.asked()
    if asked is None or asked.role == "assistant" or asked.importance == 0:
        return Query()
    text = _ends(asked.full_text).replace("’", "'")
    weights = weights_of(text)
    said = (m for m in window.on_show() if m.role in ("user", "assistant"))
    speakers = frozenset(message.name for message in said if message.name)
    reply = window.messages.get(window.last_reply)
    # Where replies are pages long, most of what the person writes is a request.
    task_from = 0 if reply and len(reply.text) > tuning.LONG else tuning.CLEAR_TASK
    need = _need(text, terms_of_names(speakers), task_from)
    if len(weights) < 2 and (before := window.messages.get(asked.id - 1)):
        context = weights_of(before.text)  # "And when was that?" says little by itself.
        weights = {term: min(0.2, 0.6 / len(context)) for term in context} | weights
    today = markup.day_of(asked)
    history = [day for s in window.summaries.values() for day in (s.first_day, s.last_day)]
    years = range(min(history or [today]).year, max(history or [today]).year + 1)[-3:]
    about_a_reply = bool(_ABOUT_A_REPLY.search(text))
    return Query(
        text,
        weights,
        need,
        dates.days_meant(text, today, years),
        speakers,
        asks_when=bool(_ASKS_WHEN.search(text)),
        about_a_reply=about_a_reply,
        asker=asked.speaker if _FIRST_PERSON.search(text) and not about_a_reply else None,
        follows_up=need is not Need.PLAIN and _follows_up(window, text, weights),
    )


def _follows_up(window: Window, text: str, weights: Weights) -> bool:
    points_nearby = bool(_POINTS_NEARBY.search(text))
    if len(text) > tuning.SHORT * 2 or (points_nearby and len(weights) < tuning.SELF_CONTAINED):
        return True
    reply = window.messages.get(window.last_reply)
    if reply is None or len(reply.text) <= tuning.LONG:
        return False
    if _FIRST_PERSON.search(text) and not points_nearby:
        return False
    if "terms" not in reply.memo:
        reply.memo["terms"] = terms(reply.text).keys()
    return len(weights.keys() & reply.memo["terms"]) * 2 >= len(weights)


@lru_cache(maxsize=8)  # A turn asks twice.
def _need(text: str, names: frozenset[str], task_from: float) -> Need:
    """Too much room costs a turn some time, and too little costs it the answer."""
    said = [text[start:end] for start, end in cues.sentences(text)]
    asking = [s for s in said if _ASKS.search(s) and not _TAG.search(s)]
    if not (asking or names) and len(text) <= tuning.SHORT:  # People seldom give each other tasks.
        asking = [s for s in said if cues.requests(s) > task_from]
    if not (asked := terms(" ".join(asking) or text)):
        return Need.PASSING
    is_brief = bool(asking) and len(text) <= tuning.SHORT * 2 and "!" not in text
    if is_brief and not _SECOND_PERSON.search(text):
        about = (term for s in said for term in terms(_ADDRESSED.sub("", s)))
        if not names.isdisjoint(about):
            return Need.PLAIN
    points_nearby = bool(_POINTS_NEARBY.search(" ".join(asking)))
    if _ABOUT_A_REPLY.search(text) or _LOOKS_BACK.search(text):
        return Need.PLAIN if asking and not points_nearby else Need.LIKELY
    if points_nearby and len(asked) < 3:
        return Need.PASSING
    for sentence in asking:
        if _FIRST_PERSON.search(sentence) or (is_brief and not _SECOND_PERSON.search(sentence)):
            return Need.LIKELY
    return Need.PASSING
