"""A conversation turn by turn: a chart's points, and one past window beside the one before it."""

from bisect import bisect_left, bisect_right

from fanfold.conversation import receipts, timeline
from fanfold.message import Json
from fanfold.store import Log
from fanfold.web import contents, views
from fanfold.window import Segment, breakdown

POINTS = 240
_PREVIEW = 160
_PLACES = {"shown": ("message", "pin"), "pinned": ("pin",), "recalled": ("recall",)}


def chart(log: Log, around: int | None) -> Json:
    """Every turn if they fit. Otherwise an even sample, or the turns nearest to one reply."""
    replies, folds = timeline.replies(log), timeline.folds(log)
    count = len(replies)
    if around or count <= POINTS:
        first = max(0, min(bisect_right(replies, around or 0) - POINTS // 2, count - POINTS))
        places = list(range(first, min(count, first + POINTS)))
    else:
        places = [n * (count - 1) // (POINTS - 1) for n in range(POINTS)]
    # The turn before the first point is read too, as the place from which its folds count.
    lead_in = [places[0] - 1] if places and places[0] else []
    turns = ((replies[n - 1] if n else None, replies[n]) for n in lead_in + places)
    sizes = timeline.sizes(log, turns)
    # A fold in a reply's own commit came after its prompt, so it counts for the next turn.
    folded = [0] * (not lead_in) + [bisect_right(folds, size.seq - 1) for size in sizes]
    early = timeline.folded_ahead(log)
    ahead = [0] * (not lead_in) + [bisect_left(early, size.reply) for size in sizes]
    points = [
        size._asdict()
        | {"turn": place + 1, "folds": folded[n + 1] - folded[n], "ahead": ahead[n + 1] > ahead[n]}
        for n, (place, size) in enumerate(zip(places, sizes[len(lead_in) :], strict=True))
    ]
    return {"turns": count, "points": points}


def turn(log: Log, reply: int) -> Json:
    found = receipts.rebuild(log, reply)
    previous, following = timeline.neighbours(log, reply)
    before = receipts.rebuild(log, previous).prompt.segments if previous else ()
    old, new = ({s.id: s for s in segments} for segments in (before, found.prompt.segments))
    labels = contents.labels(before) | contents.labels(found.prompt.segments)

    def change(segment: Segment) -> str | None:
        if not previous or segment.id not in old:
            return "came" if previous else None
        was = old[segment.id]
        return None if (was.parts, was.fields) == (segment.parts, segment.fields) else "changed"

    def outline(segment: Segment) -> Json:
        about = {"preview": views.preview(segment.text, _PREVIEW), "label": labels.get(segment.id)}
        if breakdown.kind_of(segment) == "record":
            about["author"] = "record"
        return views.segment(segment, with_text=False) | about

    (size,) = timeline.sizes(log, [(previous, reply)])
    return size._asdict() | {
        "previous": previous,
        "next": following,
        "ahead": previous in timeline.folded_ahead(log),
        "model": views.model_name(found.model),
        "estimated": found.prompt.estimated,
        "segments": [outline(segment) | {"change": change(segment)} for segment in new.values()],
        "room": contents.room(found.prompt.segments),
        **{name: sorted(views.sources_of(found.prompt, kinds)) for name, kinds in _PLACES.items()},
        "went": [outline(segment) for segment in old.values() if segment.id not in new],
    }
