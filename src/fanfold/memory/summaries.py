"""Summaries that need no model: the weightiest sentences, quoted from the originals.

When summaries merge, their quotes compete for the room but are never reworded, so the hundredth
fold garbles nothing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from fanfold import tuning
from fanfold.memory import cues, labels
from fanfold.memory.allocation import Allocation
from fanfold.memory.directives import standing
from fanfold.memory.tuning import QUOTED_IN_CASE
from fanfold.message import Message
from fanfold.store import Quote, Summary
from fanfold.text import markup
from fanfold.window import Window, render

_LONGEST_QUOTE = 200
_SHORTEST_LINE_TOKENS = 12
_SENTENCES_CONSIDERED = 12
_MAY_BE_A_RULE = 100  # From this weight up, which is above that of any other quote.
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|[。\uff01\uff1f]|$)", re.MULTILINE)


def extract(
    window: Window,
    messages: Sequence[Message],
    older: Sequence[Summary],
    allowance: int,
    earlier: Sequence[Message] = (),
) -> Summary:
    """A summary of these messages and older summaries, within the allowance if its label fits.

    `earlier` are messages that the older summaries cover but do not quote, and that it may.
    """
    summary = outline(window, messages, older)
    quoting = partial(_with_quotes, window, summary, messages, older, allowance, earlier)
    return window.attempt("quoting", quoting, lambda: summary)


def outline(window: Window, messages: Sequence[Message], older: Sequence[Summary]) -> Summary:
    """A summary that says nothing yet."""
    days = [markup.day_of(message) for message in messages]
    return Summary(
        id=window.next_id("summary"),
        first_message=min([m.id for m in messages] + [s.first_message for s in older]),
        last_message=max([m.id for m in messages] + [s.last_message for s in older]),
        message_count=len(messages) + sum(s.message_count for s in older),
        first_day=min(days + [s.first_day for s in older]),
        last_day=max(days + [s.last_day for s in older]),
    )


def _with_quotes(
    window: Window,
    summary: Summary,
    messages: Sequence[Message],
    older: Sequence[Summary],
    allowance: int,
    earlier: Sequence[Message],
) -> Summary:
    most = allowance // _SHORTEST_LINE_TOKENS + 1
    unread = {m.id for m in messages if window.measures["message", m.id].keep is not None}
    worthy = [
        m for m in (*earlier, *messages) if (m.importance and not m.directs) or m.id in unread
    ]
    worthy.sort(key=lambda m: (m.id in unread, _worth(m), m.id), reverse=True)
    rules = {
        message.id: Quote(message, *span, _MAY_BE_A_RULE + int((odds - QUOTED_IN_CASE) * 10))
        for message, span, odds in standing.passed_over(window, messages)
        if message.id not in unread
    }
    worthy = [message for message in worthy if message.id not in rules]
    quotes = [q for m in worthy[: most // 2 + 1] if (q := _best_quote(m, unread=m.id in unread))]
    quotes += rules.values()
    quotes += (quote for summary in older for quote in summary.quotes if quote.end)
    # Newest first among equals, so that a value is not kept in place of its correction.
    quotes.sort(key=lambda quote: (quote.weight, quote.message.id), reverse=True)
    # Possible rules may take about half the room, so that facts keep the rest.
    del quotes[most // 4 + 1 : sum(quote.weight >= _MAY_BE_A_RULE for quote in quotes)]
    # That something went unread is known, so no guess may push out the best sign of it.
    if first_unread := next((quote for quote in quotes if quote.unread), None):
        quotes.sort(key=lambda quote: quote is not first_unread)

    def size(chosen: list[Quote]) -> int:
        return render.cost(render.summary(replace(summary, quotes=tuple(chosen))), window.count)

    room, left = Allocation[int](window.count, patience=most * 2), allowance - size([])

    def claims() -> Iterator[tuple[int, list[str]]]:
        headings: set[str] = set()
        for index, quote in enumerate(quotes[: most * 2]):
            if left - room.used < _SHORTEST_LINE_TOKENS:
                return
            if quote.end - quote.start <= (left - room.used) * tuning.LOOSE_TOKEN:
                heading = markup.day_heading(quote.message)
                yield index, [heading * (heading not in headings) + render.quote(quote)]
                headings.update([heading] * (index in room.granted))

    room.grant(claims(), left, left)
    chosen = [quotes[index] for index in room.granted]
    while chosen and size(chosen) > allowance:  # A whole can count as more than its parts.
        chosen.pop()
    return replace(summary, quotes=tuple(sorted(chosen, key=lambda quote: quote.message.id)))


def _best_quote(message: Message, *, unread: bool) -> Quote | None:
    text, by_user = message.full_text, message.role == "user"
    if len(text) <= _LONGEST_QUOTE and "\n" not in text:
        spans = [(0, len(text))] if text.strip() else []
    else:
        sentences = _SENTENCE.finditer(text, 0, _LONGEST_QUOTE * _SENTENCES_CONSIDERED)
        spans = [match.span() for match in islice(sentences, _SENTENCES_CONSIDERED)]
    if not spans:
        return None
    start, end = spans[0]
    if len(spans) > 1:
        start, end = max(
            spans, key=lambda span: labels.rate_text(text[slice(*span)], by_user=by_user)
        )
    if end - start > _LONGEST_QUOTE:
        limit = start + _LONGEST_QUOTE
        end = space if (space := text.rfind(" ", start + 1, limit)) > 0 else limit
    return Quote(message, start, end, _worth(message, unread=unread), unread)


def _worth(message: Message, *, unread: bool = False) -> int:
    """Ranked as in a work record: what a person said cannot be had again, and a reply can."""
    worth = max(message.importance, 3 * unread) * 4
    if message.author != "person":
        return worth
    return worth + (7 if message.revises >= cues.CORRECTS else 5)
