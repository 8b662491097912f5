"""A line's kind is its operation: the value of the one field that says what the line does.

That field is found from the lines themselves, and from the words that a script tests for. Names,
ids and numbers make no kinds.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from fanfold.agent.streams import fields
from fanfold.agent.streams.fields import Fields, Key, has_digit
from fanfold.errors import InvalidInput

HEADER, OTHER, ANY = "(header)", "(other)", "(any)"
COMMENTS = ("#", "//", "--")

_SAMPLE, _MOST_KINDS, _FEW = 600, 60, 12
_COMMENT = re.compile(r"\s*(#(?!\w)|#(?=[A-Z]\w+:)|//|--(?=\s))")
_WRAPPING = " \t\"'[](){}<>:,;."
_WORD = re.compile(r"[^\W\d_]+(?:[ _./:-][^\W\d_]+){0,3}|[^\w\s]{1,2}")
_SENTENCE_END = re.compile(r"[^\W\d]{2}[.!?][\"'”]?(?:\s|$)|[。！？]")
_DATE_WORD = re.compile(
    r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|[ap]m|utc|gmt"
)


@dataclass(frozen=True)
class Kinds:
    """How to tell the kind of a line. With no `key`, all lines are of one kind."""

    format: str = "words"
    key: Key | None = None
    coded: bool = False
    """The operations hold digits, as status codes do."""
    header: str | None = None

    def of(self, line: str) -> str:
        if line == self.header:
            return HEADER
        if comment := _COMMENT.match(line):
            return comment[1]
        if self.key is None:
            return ANY
        value = bare(fields.split(self.format, line).get(self.key, ""))
        if _is_operation(value, self.coded):
            return value
        if line.startswith("#"):
            return "#"
        opening = bare(line[:100].split(maxsplit=1)[0]) if line[:100].strip() else ""
        return opening if opening.isupper() and _is_operation(opening, False) else OTHER

    def __str__(self) -> str:
        if self.key is None:
            return "no field"
        return f"field {self.key + 1 if isinstance(self.key, int) else repr(self.key)}"


def find(
    lines: Sequence[str],
    named: Set[str] | None = None,
    ignored: Set[str] = frozenset(),
    chosen: str | None = None,
) -> Kinds:
    """`named` and `ignored` are a script's words, in lower case. `chosen` is a person's field."""
    sample = _sample(lines)
    header = fields.header_of(sample)
    sample = [line for line in sample if line != header]
    if chosen is not None:
        return replace(_chosen(chosen, sample, header), header=header)
    scored = _candidates(sample, header, None if named is None else named | ignored, ignored)
    return replace(max(scored, key=lambda pair: pair[0], default=(0, Kinds()))[1], header=header)


def is_prose(lines: Sequence[str]) -> bool:
    """Whether these are sentences, which no script could follow."""
    sample = _sample(lines)
    sentences = sum(bool(_SENTENCE_END.search(line[:2000])) for line in sample)
    if sentences * 4 < len(sample) or fields.split("json", sample[0] if sample else "{}"):
        return False
    kinds = find(sample)
    values = {kinds.of(line) for line in sample} - {OTHER, ANY}
    operations = [
        v for v in values if len(v) > 1 and (v.isupper() or (v.islower() and not kinds.key))
    ]
    return kinds.header is None and len(operations) * 2 <= len(values)


def _sample(lines: Sequence[str]) -> list[str]:
    data = [line for line in lines if line.strip() and not _COMMENT.match(line)]
    return data[:: len(data) // _SAMPLE + 1]


def bare(value: str) -> str:
    return value.strip(_WRAPPING) or value.strip()


def _is_operation(value: str, coded: bool) -> bool:
    return 0 < len(value) <= 40 and (coded or _WORD.fullmatch(value) is not None)


def _chosen(chosen: str, sample: Sequence[str], header: str | None) -> Kinds:
    if chosen == "none":
        return Kinds()
    format = fields.format_of(sample)
    columns = {name.strip(): key for key, name in fields.split(format, header or "").items()}
    key = int(chosen) - 1 if chosen.isdecimal() else columns.get(chosen, chosen)
    for tried in (format, "pairs"):
        if not sample or any(key in fields.split(tried, line) for line in sample):
            return Kinds(tried, key, coded=True)
    raise InvalidInput(f"no line has a field {chosen!r}: give --kind a name, or a number from 1")


def _candidates(
    sample: Sequence[str], header: str | None, words: Set[str] | None, ignored: Set[str]
) -> Iterator[tuple[float, Kinds]]:
    """Each field that has few values and some sign of being the operation, with its score."""
    named = words or frozenset()
    for rank, format in enumerate(fields.FORMATS):
        rows = [fields.split(format, line) for line in sample]
        titles = fields.split(format, header or "")
        columns: dict[Key, Counter[str]] = defaultdict(Counter)
        for row in rows:
            for key, value in row.items():
                columns[key][bare(value)] += 1
        makeshift = format in ("tokens", "capitals")
        earlier = 0
        for key, column in columns.items():
            # Numbers make kinds only where a script plainly treats them as such.
            codes = {value.lower() for value in column if has_digit(value)}
            coded = bool(codes & ignored) or (len(codes) > 1 and codes <= named)
            values = [value for value in column if _is_operation(value, coded)]
            if not values or sum(column[value] for value in values) < 0.7 * len(rows):
                continue
            if len(values) > _MOST_KINDS or all(map(_DATE_WORD.fullmatch, values)):
                continue
            lowered = {value.lower() for value in values}
            tested = len(lowered & named) / len(lowered)
            if len(values) > _FEW and tested < 1 / 3:
                continue
            telling = fields.names_an_operation(titles.get(key, str(key)))
            capitals = all(value.isupper() and len(value) > 1 for value in values)
            leads = key == 0 and format != "capitals"
            varies = len(values) > 1
            if not varies and not (
                telling or (leads and tested) or ((capitals or tested) and not makeshift)
            ):
                continue
            shapes = varies and _tells_shape(rows, key)
            if tested or (
                not makeshift and (telling or capitals or shapes or (leads and words is None))
            ):
                score = (4 + 3 * tested if tested else 0) + 2 * bool(lowered & ignored)
                score += 2 * telling + 1.5 * shapes + capitals + leads + 1.25 * (not earlier)
                yield score + 3 * varies - 2.5 * makeshift - rank / 100, Kinds(format, key, coded)
            earlier += varies


def _tells_shape(rows: Sequence[Fields], key: Key) -> bool:
    """Whether the field's value foretells which other fields there are, and which are numbers."""
    by_value: dict[str, Counter[object]] = defaultdict(Counter)
    for row in rows:
        near = [k for k in row if isinstance(k, str) or (isinstance(key, int) and k <= key + 3)]
        by_value[row.get(key, "")][frozenset((k, has_digit(row[k])) for k in near)] += 1
    overall: Counter[object] = sum(by_value.values(), Counter())
    unexplained = len(rows) - max(overall.values())
    left = len(rows) - sum(max(shapes.values()) for shapes in by_value.values())
    return len(by_value) * 4 <= len(rows) and unexplained > 1 and left * 5 <= unexplained
