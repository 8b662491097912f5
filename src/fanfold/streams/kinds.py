"""Kinds of line for a script that parses lines itself: the value of the field with the operation.

That field is found from the lines themselves, and from the words that a script tests for. Names,
ids and numbers make no kinds.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from fanfold.errors import InvalidInput
from fanfold.streams import fields
from fanfold.streams.fields import ANY, HEADER, OTHER, FieldKey, Fields, has_digit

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
    key: FieldKey | None = None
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
        return f"field {self.key + 1 if isinstance(self.key, int) else repr(self.key)}"


def find(
    lines: Sequence[str],
    named: Set[str] | None = None,
    ignored: Set[str] = frozenset(),
    chosen: str | None = None,
    has_header: bool | None = None,
) -> Kinds:
    """`named` and `ignored` are a script's words, in lower case. `chosen` is a person's field."""
    sample = _sample(lines)
    header = fields.header_of(sample, fields.format_of(sample), has_header)
    sample = [line for line in sample if line != header]
    if chosen is not None:
        return replace(_chosen(chosen, sample, header), header=header)
    best, found = 0.0, Kinds()
    for format in fields.FORMATS:
        for column in _columns(format, sample, header, (named or set()) | ignored, ignored):
            if (score := _score(column, named, ignored)) > best:
                best, found = score, column.kinds
    return replace(found, header=header)


def is_prose(lines: Sequence[str]) -> bool:
    """Whether these are sentences, which no script could follow."""
    sample = _sample(lines)
    sentences = sum(bool(_SENTENCE_END.search(line[:2000])) for line in sample)
    if sentences * 4 < len(sample) or fields.split("json", sample[0] if sample else "{}"):
        return False
    numbered = sum(any(map(has_digit, line[:200].split()[:4])) for line in sample)
    if numbered >= 0.8 * len(sample):  # Records, although they end as sentences do.
        return False
    try:
        kinds = find(sample)
    except InvalidInput:  # A table, with or without a header.
        return False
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


class _Column(NamedTuple):
    """A field with few enough values to be the operation."""

    kinds: Kinds
    values: frozenset[str]
    title: str
    is_first: bool
    """No field before it has a few different values."""
    rows: Sequence[Fields]


def _columns(
    format: str, sample: Sequence[str], header: str | None, named: Set[str], ignored: Set[str]
) -> Iterator[_Column]:
    rows, titles = (
        [fields.split(format, line) for line in sample],
        fields.split(format, header or ""),
    )
    counted: dict[FieldKey, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for key, value in row.items():
            counted[key][bare(value)] += 1
    is_first = True
    for key, counts in counted.items():
        # Numbers make kinds only where a script plainly treats them as such.
        codes = {value.lower() for value in counts if has_digit(value)}
        coded = bool(codes & ignored) or (len(codes) > 1 and codes <= named)
        values = frozenset(value for value in counts if _is_operation(value, coded))
        most = _MOST_KINDS if _share(values, named) >= 1 / 3 else _FEW
        is_usual = sum(counts[value] for value in values) >= 0.7 * len(rows)
        if is_usual and len(values) <= most and not all(map(_DATE_WORD.fullmatch, values)):
            yield _Column(
                Kinds(format, key, coded), values, titles.get(key, str(key)), is_first, rows
            )
            is_first &= len(values) == 1


def _score(column: _Column, named: Set[str] | None, ignored: Set[str]) -> float:
    """How much a field looks like the operation. Few values alone, as names have, score nothing."""
    format, key, values = column.kinds.format, column.kinds.key, column.values
    tested, varies = _share(values, (named or set()) | ignored), len(values) > 1
    telling = fields.names_an_operation(column.title)
    capitals = all(value.isupper() and len(value) > 1 for value in values)
    leads = key == 0 and format != "capitals"
    shapes = varies and key is not None and _tells_shape(column.rows, key)
    if makeshift := format in ("tokens", "capitals") or key == fields.FIRST_KEY:
        plausible = tested and (varies or leads)
    else:
        plausible = tested or telling or capitals or shapes or (varies and leads and named is None)
    if not plausible:
        return 0
    by_script = 4 * bool(tested) + 3 * tested + 2 * bool(_share(values, ignored))
    by_looks = 3 * varies + 2 * telling + 1.5 * shapes + 1.25 * column.is_first + capitals + leads
    return by_script + by_looks - 2.5 * makeshift


def _share(values: Set[str], words: Set[str]) -> float:
    return sum(value.lower() in words for value in values) / max(1, len(values))


def _tells_shape(rows: Sequence[Fields], key: FieldKey) -> bool:
    """Whether the field's value foretells which other fields there are, and which are numbers."""
    by_value: dict[str, Counter[object]] = defaultdict(Counter)
    for row in rows:
        near = [k for k in row if isinstance(k, str) or (isinstance(key, int) and k <= key + 3)]
        by_value[row.get(key, "")][frozenset((k, has_digit(row[k])) for k in near)] += 1
    overall: Counter[object] = sum(by_value.values(), Counter())
    unexplained = len(rows) - max(overall.values())
    left = len(rows) - sum(max(shapes.values()) for shapes in by_value.values())
    return len(by_value) * 4 <= len(rows) and unexplained > 1 and left * 5 <= unexplained
