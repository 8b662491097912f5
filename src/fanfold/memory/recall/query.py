"""What the current turn is about."""

import re
from dataclasses import dataclass, field
from datetime import date

from fanfold.memory import labels
from fanfold.store import terms
from fanfold.text import dates, markup
from fanfold.window import Window

Weights = dict[str, float]

_MOST_TERMS = 40
_SAMPLE, _RESULT_SAMPLE = 1500, 250
_ASKS_WHEN = re.compile(r"\b(?:when|how long|what (?:day|date|month|year))\b", re.IGNORECASE)
_ABOUT_A_REPLY = re.compile(
    r"\byou(?:'d|'ve| had| have| once| earlier)? (?:\w+ed|said|told|gave|wrote|made|sent)\b"
    r"|\bdid you\b|\byour (?:earlier|previous|last|answer|reply|list|suggestion|recommendation)"
    r"|\b(?:previous|earlier|last) (?:chat|conversation)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Query:
    text: str = ""
    weights: Weights = field(default_factory=dict)
    days: dict[date, float] = field(default_factory=dict)
    """When the answer was probably said, if the request names a time."""
    asks_when: bool = False
    about_a_reply: bool = False
    """It asks what the assistant said, so long replies are what is wanted."""
    at_work: bool = False
    """It comes from a step in a tool loop."""


def weights_of(text: str, weight: float = 1.0) -> Weights:
    found = list(terms(_ends(text), query=True))
    if len(found) > _MOST_TERMS:
        found = found[: _MOST_TERMS // 2] + found[-_MOST_TERMS // 2 :]
    return dict.fromkeys(found, weight)


def _ends(text: str, sample: int = _SAMPLE) -> str:
    """In a long text, what is wanted is nearly always at the start or the end."""
    return text if len(text) <= 2 * sample else f"{text[:sample]} {text[-sample:]}"


def query_of(window: Window) -> Query:
    """The request, or in a tool loop the latest step with the request behind it."""
    newest, request = window.asked(), window.request()
    if newest is None or (newest.role == "assistant" and not newest.tool_calls):
        return Query()
    if newest.call:
        step = window.messages[newest.call].full_text
        outcome = _ends(newest.text, _RESULT_SAMPLE)
        weights = weights_of(request.text if request else "", 0.5)
        weights |= weights_of(outcome, 0.9 if labels.failed(newest) else 0.4)
        return Query(_ends(step), weights | weights_of(step), at_work=True)
    if newest.importance == 0:
        return Query()

    text = _ends(newest.full_text)
    weights = weights_of(text)
    if len(weights) < 2 and (before := window.messages.get(newest.id - 1)):
        context = weights_of(before.text)  # "And when was that?" says little by itself.
        weights = {term: min(0.2, 0.6 / len(context)) for term in context} | weights
    today = markup.day_of(newest)
    history = [day for s in window.summaries.values() for day in (s.first_day, s.last_day)]
    years = range(min(history or [today]).year, max(history or [today]).year + 1)[-3:]
    return Query(
        text,
        weights,
        dates.days_meant(text, today, years),
        asks_when=bool(_ASKS_WHEN.search(text)),
        about_a_reply=bool(_ABOUT_A_REPLY.search(text)),
    )
