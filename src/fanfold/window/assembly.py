"""From a fitted window to a prompt:

    system, tools | pins | directives, summaries | messages in log order | tail
    <------------------- the same bytes between folds ----------------->

The tail is recall or a batch, the gauge, and the state. It comes last because it changes with every
request, and a change costs the server a reread of everything after it.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from itertools import zip_longest

from fanfold import tuning
from fanfold.message import Message
from fanfold.store import BATCH, Key, Measure
from fanfold.window import folding, render, state
from fanfold.window.layouts import is_near_fold
from fanfold.window.ordering import Aside, Item, PairedResult
from fanfold.window.prompt import Prompt, Segment
from fanfold.window.window import SYSTEM, TOOLS, Window

Recall = Callable[[Window, str], Segment | None]
"""Gives what to bring back for this turn, in a turn of that role."""


class Assembler:
    """Builds one conversation's prompts, and remembers what the next one will need again."""

    def __init__(self) -> None:
        self._rendered: dict[Key, tuple[Measure, Segment]] = {}

    def build(self, window: Window, recall: Recall, kinds: Set[str] | None = None) -> Prompt:
        """With `kinds`, only those kinds of segment and the newest message."""
        earlier, rendered = self._rendered, {}

        def segment(key: Key) -> Segment:
            # Whatever changes how an item looks also gives it a new measure.
            measure, known = window.measures[key], earlier.get(key)
            if known is None or known[0] is not measure:
                known = measure, replace(window.segment(key, measure.keep), tokens=measure.tokens)
            rendered[key] = known
            return known[1]

        segments = list(_window(window, segment))
        self._rendered = rendered
        segments += filter(None, [window.repeated_request()])
        if kinds is not None:
            newest = f"m{window.newest}"
            segments = [s for s in segments if s.kind in kinds or s.id == newest]
        role = _role_after(segments[-1]) if segments else "user"
        notes = {note.kind: state.segment(window, note, role) for note in window.tail()}
        # Beside a batch, lines recalled from earlier ones would be applied a second time.
        last = [notes.pop(BATCH, None)]
        if window.messages:
            if not last[0] and (kinds is None or "recall" in kinds):
                last = [recall(window, role)]
            last.append(gauge(window, role))
        segments += (
            s for s in (*last, *notes.values()) if s and (kinds is None or s.kind in kinds)
        )
        if segments:
            opening = window.count("", render.REPLY_OPENING_TOKENS)
            first, memo = segments[0], segments[0].memo
            if memo.get("opening", (None,))[0] != opening:
                memo["opening"] = opening, replace(first, tokens=first.tokens + opening)
            segments[0] = memo["opening"][1]
        budget, is_estimate = window.settings.budget, window.count.estimates
        return Prompt(tuple(segments), budget, is_estimate, window.abridged, seq=window.seq)


def _role_after(segment: Segment) -> str:
    # Some templates refuse a user turn straight after a result, so there it joins the result.
    return "tool" if segment.role == "tool" else "user"


def _window(window: Window, segment: Callable[[Key], Segment]) -> Iterator[Segment]:
    pins = [segment(("message", item)) for item in sorted(window.pinned)]
    yield from (segment(key) for key in (SYSTEM, TOOLS) if key in window.measures)
    yield from sorted(pins, key=lambda pin: pin.role != "system")
    if standing := window.shown_directives():
        tokens = render.cost(render.directives([]), window.count) + window.tokens("note", standing)
        yield replace(render.directives([window.notes[item] for item in standing]), tokens=tokens)
    # Each part of a record waits for its place among the messages: after the one that it names.
    waiting: list[tuple[int, Segment]] = []
    for item in window.shown_summaries():
        shown, summary = segment(("summary", item)), window.summaries[item]
        if summary.kind != "record":
            yield shown
            continue
        if "halves" not in shown.memo:
            steps, front = (
                render.record(summary, window.settings)[1],
                render.cost(shown, window.count),
            )
            shown.memo["halves"] = (
                replace(shown, tokens=front),
                replace(steps, tokens=shown.tokens - front),
            )
        story, steps = shown.memo["halves"]
        waiting += [(waiting[-1][0] if waiting else 0, story), (summary.last_message, steps)]

    def turn(item: Item) -> Segment:
        if isinstance(item, PairedResult):
            return render.result(segment(("message", item.message.id)), item.call)
        if isinstance(item, Aside):
            return replace(segment(("message", item.message.id)), role="tool")
        if isinstance(item, Message):
            return segment(("message", item.id))
        return render.measured(item, window.count)

    turns = [turn(item) for item in window.turns()]
    kept = window.kept_recall()
    due: list[int] = []
    for shown, following in zip_longest(turns, turns[1:]):
        if waiting and shown.role != "tool":
            # A repair goes with the message that it stands before.
            place = max(
                (following or shown).sources if shown.kind == "repair" else shown.sources, default=0
            )
            while waiting and waiting[0][0] < max(place, 1):
                yield waiting.pop(0)[1]
        yield shown
        if kept:
            due += (item for item in kept if window.notes[item].message in shown.sources)
        if due and (following is None or following.role != "tool"):  # Not amid a call's results.
            yield from (replace(segment(("note", item)), role=_role_after(shown)) for item in due)
            due.clear()
    yield from (part for _, part in waiting)


def gauge(window: Window, role: str) -> Segment | None:
    """How full the window is, for a model that can edit it."""

    if not render.can_edit(window.settings):
        return None
    largest: list[int] = []
    # Beside a batch, a nudge would distract.
    if is_near_fold(window, tuning.NUDGE_FROM) and not state.portion_on_show(window):
        blocks = sorted(folding.order(window), key=window.tokens_of, reverse=True)
        largest = sorted(block[-1].id for block in blocks[: render.MOST_SUGGESTED])
    segment = render.gauge(window.size() * 100 // window.settings.budget, largest)
    return replace(segment, role=role, tokens=render.gauge_cost(window.count))
