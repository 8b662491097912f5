"""Where a prompt's room goes, by kind."""

from collections import Counter
from collections.abc import Iterable

from fanfold.window.prompt import Segment

NAMES = {
    "system": "system prompt",
    "tools": "tools",
    "pin": "pins",
    "directive": "directives",
    "summary": "earlier talk",
    "record": "work record",
    "user": "messages",
    "assistant": "replies",
    "call": "tool calls",
    "tool": "tool results",
    "recall": "recall",
    "state": "state",
    "batch": "stream",
    "other": "other",
}


def kind_of(segment: Segment) -> str:
    if segment.kind == "message":
        return "call" if "tool_calls" in segment.fields else segment.role
    if segment.kind == "summary" and not segment.text.startswith("<ff:history"):
        return "record"  # Its first half.
    return segment.kind if segment.kind in NAMES else "other"


def by_kind(segments: Iterable[Segment]) -> list[tuple[str, str, int]]:
    """Each kind that takes room, with its name and its tokens."""
    totals = Counter[str]()
    for segment in segments:
        totals[kind_of(segment)] += segment.tokens
    return [(kind, name, totals[kind]) for kind, name in NAMES.items() if totals[kind]]
