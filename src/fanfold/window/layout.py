"""From a fitted draft to a prompt:

    system, tools | pins | directives, summaries | messages in log order | tail
    <------------------- the same bytes between folds ----------------->

The tail is recall or a batch, the gauge, and the state. It comes last because it changes with every
request, and a change costs the server a reread of everything after it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import zip_longest

from fanfold.message import Message
from fanfold.store.log import Reading
from fanfold.store.records import Key, Measure
from fanfold.window import render, tail
from fanfold.window.draft import SYSTEM, TOOLS, Draft
from fanfold.window.gauge import gauge
from fanfold.window.prompt import Prompt, Segment
from fanfold.window.recall import Recaller
from fanfold.window.sequence import Item, Result


class Layout:
    """Builds one conversation's prompts, and remembers what the next one will need again."""

    def __init__(self) -> None:
        self._recaller = Recaller()
        self._rendered: dict[Key, tuple[Measure, Segment]] = {}

    def build(self, draft: Draft, reading: Reading) -> Prompt:
        earlier, rendered = self._rendered, {}

        def segment(key: Key) -> Segment:
            # Whatever changes how an item looks also gives it a new measure.
            measure, known = draft.measures[key], earlier.get(key)
            if known is None or known[0] is not measure:
                known = measure, replace(draft.segment(key, measure.keep), tokens=measure.tokens)
            rendered[key] = known
            return known[1]

        segments = list(_window(draft, segment))
        self._rendered = rendered
        role = _role_after(segments[-1]) if segments else "user"
        notes = {note.kind: tail.segment(draft, note, role) for note in draft.tail()}
        # Beside a batch, lines recalled from earlier ones would be applied a second time.
        last = [notes.pop(tail.BATCH, None)]
        if draft.messages:
            last = [last[0] or self._recaller.recall(draft, reading, role)]
            last.append(gauge(draft, role))
        segments += filter(None, [*last, *notes.values()])
        if segments:
            opening = draft.count("", render.REPLY_OPENING_TOKENS)
            segments[0] = replace(segments[0], tokens=segments[0].tokens + opening)
        return Prompt(tuple(segments), draft.settings.budget, draft.count.estimates, draft.abridged)


def _role_after(segment: Segment) -> str:
    # Some templates refuse a user turn straight after a result, so there it joins the result.
    return "tool" if segment.role == "tool" else "user"


def _window(draft: Draft, segment: Callable[[Key], Segment]) -> Iterator[Segment]:
    pins = [segment(("message", item)) for item in sorted(draft.pinned)]
    yield from (segment(key) for key in (SYSTEM, TOOLS) if key in draft.measures)
    yield from sorted(pins, key=lambda pin: pin.role != "system")
    if standing := draft.shown_directives():
        tokens = render.cost(render.directives([]), draft.count) + draft.tokens("note", standing)
        yield replace(render.directives([draft.notes[item] for item in standing]), tokens=tokens)
    yield from (segment(("summary", item)) for item in draft.shown_summaries())

    def turn(item: Item) -> Segment:
        if isinstance(item, Result):
            return render.result(segment(("message", item.message.id)), item.call)
        if isinstance(item, Message):
            return segment(("message", item.id))
        return replace(item, tokens=render.cost(item, draft.count))

    turns = [turn(item) for item in draft.turns()]
    kept = draft.kept_recall()
    due: list[int] = []
    for shown, following in zip_longest(turns, turns[1:]):
        yield shown
        due += (item for item in kept if draft.notes[item].message in shown.sources)
        if following is None or following.role != "tool":  # Never between a call and its results.
            yield from (replace(segment(("note", item)), role=_role_after(shown)) for item in due)
            due.clear()
