"""What prompts hold: where their room goes, and which of them showed a given text."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from fanfold.conversation import receipts, timeline
from fanfold.errors import InvalidInput
from fanfold.memory import search
from fanfold.memory.work import Call, Step, reading
from fanfold.message import Json, Message
from fanfold.store import Log, normalise
from fanfold.text import markup
from fanfold.text.excerpts import one_line
from fanfold.window import Segment, breakdown, estimate

_WIDTH, _MOST_SAID = 100, 5
_FOLDERS = re.compile(r"(?<![^ ])/(?:[^/ ]+/){2,30}(?=[^/ ]+/[^/ ]+$)")


def room(segments: Sequence[Segment]) -> list[Json]:
    """Totals by kind. The record's parts share its tokens by an estimate of each."""
    parts = Counter[str]()
    for segment in segments:
        if breakdown.kind_of(segment) == "record":
            if "part sizes" not in segment.memo:
                found = reading.parts_of(segment.text)
                segment.memo["part sizes"] = [(title, estimate(text)) for title, text in found]
            sizes = segment.memo["part sizes"]
            for title, size in sizes:
                parts[title] += size * segment.tokens // sum(size for _, size in sizes)
    within = [{"name": _short(name), "tokens": tokens} for name, tokens in parts.most_common()]
    return [
        {"kind": kind, "name": name, "tokens": tokens, "parts": within if kind == "record" else []}
        for kind, name, tokens in breakdown.by_kind(segments)
    ]


def _short(text: str) -> str:
    """The end of a long path is what tells it from the others."""
    return _FOLDERS.sub("…/", text)


def labels(segments: Sequence[Segment]) -> dict[str, str]:
    """For each call and result, the tool with its path or its command."""
    found, calls = {}, dict[str, str]()
    for segment in segments:
        if made := segment.fields.get("tool_calls"):
            calls = {call["id"]: _label(call["function"]) for call in made}
            found[segment.id] = ", ".join(calls.values())
        elif label := calls.get(segment.fields.get("tool_call_id", "")):
            found[segment.id] = label
    return found


def _label(function: Json) -> str:
    step = Step(Call(0, None, function["name"], function["arguments"]), None)
    others = (value for value in step.arguments.values() if isinstance(value, str))
    about = step.command or _short(step.path) or next(others, "")
    return one_line(f"{function['name']} {about[: 2 * _WIDTH]}", _WIDTH)


def sightings(log: Log, query: str) -> Json:
    """The replies in stretches, each with the places in their prompts that held the text."""
    if not (wanted := _plain(query)):
        raise InvalidInput("give some text or a path to look for")
    replies = timeline.replies(log)
    looked = receipts.examined(log, replies, lambda segment: list(_places(segment, wanted)))
    places = (list(dict.fromkeys(p for found in prompt for p in found)) for prompt in looked)
    stretches = []
    for kinds, run in groupby(zip(replies, places, strict=True), key=lambda pair: _kinds(pair[1])):
        members = list(run)
        messages = {item for _, found in members for _, item in found if item}
        stretches.append(
            {
                "first": members[0][0],
                "last": members[-1][0],
                "replies": len(members),
                "places": kinds,
                "messages": sorted(messages)[-_MOST_SAID:],
            }
        )
    hits = search.search(log, query, 200)
    said = sorted(hit.id for hit in hits if wanted in _plain(hit.message.plain_text))
    return {"stretches": stretches, "logged_in": said[:_MOST_SAID]}


def _kinds(places: list[tuple[str, int]]) -> list[str]:
    return sorted({name for name, _ in places})


def _places(segment: Segment, wanted: str) -> Iterator[tuple[str, int]]:
    """Each with its message, if it is one."""
    if breakdown.kind_of(segment) == "record":
        parts = reading.parts_of(segment.text)
        yield from ((f"work record: {p.title}", 0) for p in parts if wanted in _plain(p.text))
        return
    said = Message(segment.role, segment.text, fields=segment.fields)
    if wanted in _plain(said.plain_text):
        name = breakdown.NAMES[breakdown.kind_of(segment)]
        yield name, segment.sources[0] if segment.kind in ("message", "pin") else 0


def _plain(text: str) -> str:
    return " ".join(normalise(markup.unescape(text)).split())
