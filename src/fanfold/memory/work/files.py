"""A file's current text, as far as reads and edits tell it. Each line is held once.

Lines are placed by their content, since an edit moves the numbers. In doubt a line is forgotten.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import Literal, NamedTuple


class Effect(NamedTuple):
    """What a step did to one file, or showed of it.

    read, saw    showed all of it; showed a part
    same         said only that it is as it was when last read
    wrote        replaced all of it
    edited       replaced `old` with `text`
    tried        may have replaced `old`
    changed      changed it in a way that the step does not spell out
    touched      may have changed it. With no path, may have changed any file
    """

    kind: Literal["read", "saw", "same", "wrote", "edited", "tried", "changed", "touched"]
    path: str
    text: str = ""
    old: str = ""
    numbered: bool = False
    """Each line of `text` may begin with its number."""


CHANGES = ("wrote", "edited", "changed")

_SURELY_NUMBERED = r" {0,9}\d{1,9}→|\d{5}\| ?| {1,5}\d{1,9}(?:\t|$)"
_NUMBER = re.compile(rf"{_SURELY_NUMBERED}|\d{{1,9}}(?:\t|: ?| \| ?)")
_SURE_NUMBER = re.compile(_SURELY_NUMBERED)
_PAGING = r"<ff:note>lines \d|\.\.\. \(\d+ more lines|\[Showing lines|\[\d+ more lines"
_PAGED = re.compile(rf"\n(?:{_PAGING})[^\n]*+\s*+\Z")
_WRAPPING = re.compile(
    r"(?s)(?<!\n)\n*+(?:<system-reminder>.*|<environment_details>.*"
    rf"|(?<=\n)(?:<ff:note>|{_PAGING})[^\n]*+\s*+\Z)"
)
_CUT = re.compile(
    r"(?i)^\W*(?:\d+ )?(?:\w+ ){0,3}(?:truncated|omitted|clipped)\b.{0,120}$|^<ff:note>"
)
_SHORTEST_ANCHOR, _MOST_ALIKE = 10, 8


class FileLine(NamedTuple):
    text: str
    step: int
    """The result that last showed or wrote it."""
    among: int
    """How many lines that step showed. A line of a short read is likelier to be needed."""

    @property
    def plain(self) -> str:
        """Some tools drop the spaces at the end of a line."""
        return self.text.rstrip()


Text = list[FileLine | None]
"""None stands where lines are unknown."""


def text_after(
    effects: Iterable[tuple[int, Effect]], before: Iterable[FileLine | None] = (None,)
) -> Text:
    """Replay a file's effects, each with the id of its step's result."""
    text = list(before)
    for step, effect in effects:
        if effect.kind in ("changed", "touched"):
            text = [None]
        elif effect.kind == "wrote":
            text = [*_lines(effect.text, step)]
        elif effect.kind in ("edited", "tried"):
            text = _edited(text, effect, step)
        elif effect.kind != "same":
            parts = list(_shown(effect))
            if effect.kind == "read" and len(parts) == 1 and not _PAGED.search(effect.text):
                text = [*_lines(parts.pop(), step)]
            elif effect.kind == "read":
                text = [None]
            for part in parts:
                text = _with_part(text, _lines(part, step))
    return text


def has_numbers(result: str) -> bool:
    return any(map(_SURE_NUMBER.match, result[:2000].split("\n")))


def _lines(text: str, step: int) -> list[FileLine]:
    lines = text.removesuffix("\n").split("\n")
    return [FileLine(line, step, len(lines)) for line in lines]


def _shown(effect: Effect) -> Iterable[str]:
    """Each unbroken stretch of the file in a result, without what the tool put around it."""
    lines = _WRAPPING.sub("", effect.text).split("\n")
    pattern = _NUMBER if effect.numbered else _SURE_NUMBER
    numbers = [pattern.match(line) for line in lines]
    is_numbered = sum(map(bool, numbers)) * 3 > len(lines)
    stretch: list[str] = []
    last = None
    for line, number in zip(lines, numbers, strict=True):
        is_text = bool(number) if is_numbered else not _CUT.search(line)
        place = int(number[0].strip(" →|:\t")) if number and is_numbered else None
        if stretch and (not is_text or (place and last and place != last + 1)):
            yield "\n".join(stretch)
            stretch = []
        if is_text:
            stretch.append(line[number.end() :] if number and is_numbered else line)
        last = place
    if stretch:
        yield "\n".join(stretch)


def _with_part(text: Text, part: list[FileLine]) -> Text:
    """Put a newly seen stretch in place of whatever it overlaps, or else at the end."""
    places = defaultdict(list)
    for index, line in enumerate(part):
        if len(line.text.strip()) >= _SHORTEST_ANCHOR:
            places[line.plain].append(index)

    def apart(lines: list[FileLine]) -> Text:
        """Among fragments, two like lines may be one, and an edit would miss the other."""
        is_doubtful = None in text
        return [
            None if is_doubtful and x.plain in places and _is_telling([x]) else x for x in lines
        ]

    merged: Text = [*part]
    others: Text = []
    position = None
    for is_known, run in groupby(text, bool):
        if not is_known:
            continue
        stretch = [line for line in run if line]
        if (overlap := _overlap(stretch, part, places)) is None:
            others += [*apart(stretch), None]
            continue
        start, stop, agrees = overlap
        head, tail = apart(stretch[:start]), apart(stretch[stop:])
        if head and not agrees:
            head.append(None)
        if tail and not agrees:
            tail.insert(0, None)
        merged = [*head, *merged, *tail]
        position = len(others) if position is None else position
    if None not in text:  # All of the file was known, so it has changed if this is not in it.
        return [None, *part, None] if position is None else merged
    position = len(others) if position is None else position
    return _tidy([None, *others[:position], *merged, None, *others[position:]])


def _overlap(
    stretch: list[FileLine], part: list[FileLine], places: dict[str, list[int]]
) -> tuple[int, int, bool] | None:
    """Which lines of a known stretch the part shows again, and whether they still read the same."""
    found = [(at, places[line.plain]) for at, line in enumerate(stretch) if line.plain in places]
    shifts = Counter(at - index for at, indices in found for index in indices[:_MOST_ALIKE])
    for shift, _ in shifts.most_common(_MOST_ALIKE):
        start, stop = max(0, shift), min(len(stretch), shift + len(part))
        if all(stretch[at].plain == part[at - shift].plain for at in range(start, stop)) and (
            stop - start == len(part) or _is_telling(stretch[start:stop])
        ):
            return start, stop, True
    # Someone else has edited it, if lines that stand only once still say that it is the same place.
    uses = Counter(line.plain for line in stretch)
    sure = [(at, i[0]) for at, i in found if len(i) == 1 and uses[stretch[at].plain] == 1]
    if _is_telling([stretch[at] for at, _ in sure]):
        start = max(0, sure[0][0] - sure[0][1])
        stop = min(len(stretch), sure[-1][0] + len(part) - sure[-1][1])
        telling = sum(len(line.text.strip()) >= _SHORTEST_ANCHOR for line in stretch[start:stop])
        if start < stop and sum(start <= at < stop for at, _ in found) * 2 >= telling:
            return start, stop, False
    return None


def _is_telling(lines: list[FileLine]) -> bool:
    """Any two stretches may both have a `return None`."""
    return sum(map(len, {line.text.strip() for line in lines})) >= 2 * _SHORTEST_ANCHOR


def _edited(text: Text, effect: Effect, step: int) -> Text:
    old = effect.old
    if not old:  # An insertion, at a place that nothing tells.
        return [None, *_lines(effect.text, step), None]
    pattern = re.compile(f"(?<!\0){re.escape(old)}")  # The line break after a gap is not known.
    if not pattern.search(_joined(text)):
        text = _with_part(text, _lines(old, step))
    whole = _joined(text)
    spans = [match.span() for match in pattern.finditer(whole)]
    for start, stop in reversed(spans):  # More than one, if it replaced all.
        first, last = whole.count("\n", 0, start), whole.count("\n", 0, stop)
        last -= not any(text[last : last + 1])  # It ends with a line break, and then the unknown.
        held = "".join(f"{line.text}\n" for line in text[first : last + 1] if line)
        head, _, tail = held.rpartition(old)
        written = head + effect.text + tail
        new: Text = [line._replace(among=1) for line in _lines(written, step) if written]
        text = [*text[:first], *(new if effect.kind == "edited" else [None]), *text[last + 1 :]]
    return _tidy(text) if spans else [None]


def _joined(text: Text) -> str:
    return "\n".join("\0" if line is None else line.text for line in text) + "\n"


def _tidy(text: Text) -> Text:
    return [line for before, line in pairwise([FileLine("", 0, 0), *text]) if line or before]
