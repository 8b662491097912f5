"""Cutting oversized messages down to excerpts. Only the prompt is cut; the log keeps them whole."""

from collections.abc import Iterable

from fanfold.message import Message
from fanfold.window.draft import Draft
from fanfold.window.shares import shares

_MOST_CHARACTERS_A_TOKEN = 6


def oversized(draft: Draft) -> None:
    """Cap each call with its results, and any other message that could not fit even alone."""
    share = shares(draft)
    alone = share.room - draft.framing_size()
    for block in draft.blocks():
        tokens = draft.tokens_of(block)
        if block[0].tool_calls or block[0].role in ("tool", "function"):
            if tokens > share.tool_output:
                together(draft, block, share.tool_output)
        elif tokens > alone:
            together(draft, block, share.room // 2)


def together(draft: Draft, messages: Iterable[Message], allowance: int) -> None:
    """Fit messages under one cap. Small ones stay whole, and the rest share evenly."""
    smallest_first = sorted(messages, key=lambda message: draft.tokens_of([message]))
    for index, message in enumerate(smallest_first):
        _cut(draft, message, allowance // (len(smallest_first) - index))
        allowance -= draft.tokens_of([message])


def _cut(draft: Draft, message: Message, allowance: int) -> None:
    key = ("message", message.id)
    before = draft.measures[key]
    if before.tokens <= allowance:
        return
    floor = draft.measure(key, 0)
    if floor >= before.tokens:  # Its markers alone would cost more than it does.
        draft.measures[key] = before
        return
    whole = len(message.full_text) * (1 + len(message.tool_calls))
    keep = max(0, min(whole, (allowance - floor) * _MOST_CHARACTERS_A_TOKEN))
    while (tokens := draft.measure(key, keep)) > allowance and keep:
        keep = int(keep * min(0.95, (allowance - floor) / (tokens - floor)))


def restore(draft: Draft) -> None:
    """Show everything whole again, so that it can be fitted afresh."""
    for key, measure in list(draft.measures.items()):
        if measure.keep is not None:
            draft.measure(key)
