"""Showing part of a long text. What is shown is exact, and each gap says what it hides."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fanfold.errors import InvalidInput, NotFound
from fanfold.text.markup import escape, notice

READ_TOOL, RECALL_TOOL = "read_message", "fanfold_recall"
"""The agent's and the proxy's. A gap names one only in conversations that offer it."""

Span = tuple[int, int]
_PASSAGE = 240


def gap(text: str, keep: int) -> Span:
    """What to leave out so that about `keep` characters remain, in whole lines if possible."""
    start, end = keep * 2 // 3, len(text) - keep // 3
    start = text.rfind("\n", start // 4, start) + 1 or start
    after = text.find("\n", end - 1) + 1
    ends_a_line = text[start - 1 : start] == "\n"
    return start, after or (len(text) if ends_a_line else end)


def excerpt(text: str, keep: int, message: int, *, tool: str | None) -> str:
    if len(text) <= keep:
        return escape(text)
    start, end = gap(text, keep)
    if "\n" in text and text[start - 1 : start] in ("", "\n"):
        first, last = text.count("\n", 0, start) + 1, text.count("\n", 0, end - 1) + 1
        hidden = f"lines {first}-{last}"
    else:
        hidden = f"characters {start + 1}-{end}"
    marker = notice(f"{hidden} of #{message} unread" + (f"; call {tool} for them" if tool else ""))
    head, tail = escape(text[:start]).removesuffix("\n"), escape(text[end:])
    return "\n".join(filter(None, [head, marker, tail]))


class Page(NamedTuple):
    text: str
    number: int
    pages: int
    first_line: int


def page(text: str, number: int, size: int) -> Page:
    """Pages end on whole lines where they can, and join up to the whole text."""
    if size < 1:
        raise InvalidInput(f"a page must hold at least one character, not {size}")
    starts = [0]
    while (end := starts[-1] + size) < len(text):
        starts.append(text.rfind("\n", starts[-1], end) + 1 or end)
    if not 1 <= number <= len(starts):
        raise NotFound(f"there is no page {number}: the message has {len(starts)}")
    start, end = [*starts, len(text)][number - 1 : number + 1]
    return Page(text[start:end], number, len(starts), text.count("\n", 0, start) + 1)


def best_passages(
    text: str, weights: Mapping[str, float], characters: int, within: Span | None = None
) -> list[Span]:
    """The stretches where the weightiest search terms meet, about `characters` in all."""
    low, high = within or (0, len(text))
    # A stem is the start of its word, but for the "y" that Porter's algorithm turns into "i".
    stems = {term.removesuffix("i") or term: weight for term, weight in weights.items()}
    if not stems:
        return []
    longest_first = sorted(stems, key=len, reverse=True)
    # Ignoring case is several times slower than lowering it, which nearly always keeps offsets.
    lowered = text.lower()
    searched, flags = (lowered, re.NOFLAG) if len(lowered) == len(text) else (text, re.IGNORECASE)
    whole = (rf"{s}(?<!\d{s})(?!\d)" if s.isdecimal() else re.escape(s) for s in longest_first)
    pattern = re.compile("|".join(whole), flags)
    width = max(1, min(_PASSAGE, characters))
    met: dict[int, dict[str, int]] = defaultdict(dict)
    for match in pattern.finditer(searched, low, high):
        met[match.start() // width].setdefault(match[0].lower(), match.start())

    def weight(stem: str) -> float:
        return stems.get(stem, 0)

    spans: list[Span] = []
    for found in sorted(met.values(), key=lambda found: -sum(map(weight, found))):
        if len(spans) >= characters // width:
            break
        centre = found[max(found, key=weight)]
        if not any(start <= centre < end for start, end in spans):
            spans.append(_around(text, centre, width, low, high))
    return joined(spans)


def _around(text: str, centre: int, width: int, low: int, high: int) -> Span:
    """A span about the centre that ends on whole lines or sentences, or at least whole words."""
    start, end = max(low, centre - width * 2 // 5), min(high, centre + width * 3 // 5 + 1)
    for mark in ("\n", ". ", " "):
        if start > low and (found := text.find(mark, start, centre)) >= 0:
            start = found + len(mark)
            break
    for mark in ("\n", ". ", " "):
        if end < high and (found := text.rfind(mark, centre + 1, end)) >= 0:
            end = found + len(mark.strip())
            break
    return start, end


def ending(text: str, characters: int) -> Span:
    """The last so many characters, in whole lines if possible."""
    start = max(0, len(text) - characters)
    return text.find("\n", start, len(text) - characters // 2) + 1 or start, len(text)


def joined(spans: Iterable[Span], apart: int = 2) -> list[Span]:
    """In order, and with those that are less than so many characters apart made one."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start - merged[-1][1] < apart:
            start, earlier_stop = merged.pop()
            stop = max(stop, earlier_stop)
        merged.append((start, stop))
    return merged


def one_line(text: str, width: int) -> str:
    """On one line, and cut between words, so that `purge` finds no half of a secret."""
    line = " ".join(text[: width * 4].split())
    is_whole = len(line) <= width and len(text) <= width * 4
    return line if is_whole else f"{line[:width].rpartition(' ')[0]} …"
