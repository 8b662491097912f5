"""From a fitted draft to a prompt:

    system, tools | pins | summaries | messages in log order | recall
    <------------- the same bytes between folds ----------->

Recall comes last because it changes with every request, and a change costs the server a reread of
everything after it.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from fanfold.message import Message
from fanfold.store.log import Log
from fanfold.store.records import Key
from fanfold.window import render
from fanfold.window.draft import SYSTEM, TOOLS, Draft
from fanfold.window.prompt import Prompt, Segment
from fanfold.window.recall import recall
from fanfold.window.sequence import Item, Result


def build(draft: Draft, log: Log) -> Prompt:
    segments = list(_window(draft))
    if segments:
        if recalled := recall(draft, log, _role_after(segments[-1])):
            segments.append(recalled)
        opening = draft.count("", render.REPLY_OPENING_TOKENS)
        segments[0] = replace(segments[0], tokens=segments[0].tokens + opening)
    abridged = bool(draft.summaries) or any(m.keep is not None for m in draft.measures.values())
    return Prompt(tuple(segments), draft.settings.budget, draft.count.estimates, abridged)


def _role_after(segment: Segment) -> str:
    # Some templates refuse a user turn straight after a result, so there it joins the result.
    return "tool" if segment.role == "tool" else "user"


def _window(draft: Draft) -> Iterator[Segment]:
    def segment(key: Key) -> Segment:
        tokens, keep, _ = draft.measures[key]
        return replace(draft.segment(key, keep), tokens=tokens)

    pins = [segment(("message", item)) for item in sorted(draft.pinned)]
    yield from (segment(key) for key in (SYSTEM, TOOLS) if key in draft.measures)
    yield from sorted(pins, key=lambda pin: pin.role != "system")
    yield from (segment(("summary", item)) for item in draft.shown_summaries())

    def turn(item: Item) -> Segment:
        if isinstance(item, Result):
            return render.result(segment(("message", item.message.id)), item.call)
        if isinstance(item, Message):
            return segment(("message", item.id))
        return replace(item, tokens=render.cost(item, draft.count))

    turns = [turn(item) for item in draft.turns()]
    due: list[int] = []
    for shown, following in zip_longest(turns, turns[1:]):
        yield shown
        due += (note.id for note in draft.notes.values() if note.message in shown.sources)
        if following is None or following.role != "tool":  # Never between a call and its results.
            yield from (replace(segment(("note", item)), role=_role_after(shown)) for item in due)
            due.clear()
