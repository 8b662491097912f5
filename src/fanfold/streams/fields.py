"""Records as named, typed fields: CSV, JSON Lines, `key=value` pairs and free-text logs.

Code does all the parsing, so a model only has to choose among fields.
"""

import csv
import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple
from unicodedata import normalize

from fanfold.errors import InvalidInput
from fanfold.message import Json
from fanfold.streams import templates
from fanfold.streams.templates import Templates

FieldKey = int | str
Fields = dict[FieldKey, str]
Row = dict[str, str | int | float]

DELIMITERS = (",", "\t", ";", "|")
FORMATS = ("json", *DELIMITERS, "pairs", "words", "tokens", "capitals")
"""The most particular first."""
FIRST_KEY = ""
"""Stands for the name of a JSON object's first key, which some logs use as the operation."""

HEADER, OTHER, ANY, UNPARSED = "(header)", "(other)", "(any)", "(unparsed)"
"""The kinds of line that are not the value of a field."""

_LOOKED_AT, _MINED, _MOST_FIELDS, _MOST_KINDS, _MOST_TITLES = 4000, 6000, 500, 60, 5
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)=("[^"]*"|'[^']*'|[^\s,;&|]*)""")
_TOKEN = re.compile(r"^[^\w\s\[({<\"']|\w+")
_CAPITALS = re.compile(r"\b[A-Z][A-Z_]+\b")
_DIGIT = re.compile(r"\d")
_OPERATION_NAME = re.compile(
    r"(?:^|[\W_])(?:op|operation|action|event|kind|type|cmd|command|verb|method|status|level)$"
)
_COLUMN_NAME = re.compile(r"[^\W\d][\w ()/%#$€£.-]{0,60}|[#%]?")
_ONLY_PAIRS = re.compile(r"""(?:[\w.-]+=(?:"[^"]*"|[^\s"]*)(?:\s+|$)){2,}""")
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d{0,17})(\.\d*)?|(\.\d+))([eE][-+]?\d\d?)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})")
_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d\d?")
_SPACED = re.compile(r"[-+]?\d{1,3}(?:[\s'’]\d{3})+(?:[.,]\d+)?")
_CURRENCY = re.compile(r"^([-+]?)[$€£]\s?|\s?[$€£]$")
_PARTING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_EACH = re.compile(
    r"(?i)\b(?:each|per|every|by) (?:(?:kind|type|sort) of )?(\w+(?: address| code)?)"
)
_NO_NUMBER = frozenset({"-", "na", "n/a", "nan", "null", "none"})
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ures?|ing|e[ds]|e|s)$")


def split(format: str, line: str) -> Fields:
    """Empty if the line is not in that format."""
    if format == "json":
        return _members(line)
    line = line[:_LOOKED_AT]
    if format == "pairs":
        return {name: value.strip("\"'") for name, value in _PAIR.findall(line)}
    if format == "words":
        cells = line.split()
    elif format == "tokens":
        cells = _TOKEN.findall(line)
    elif format == "capitals":
        cells = _CAPITALS.findall(line)
    elif format not in line:
        return {}
    else:
        cells = next(csv.reader([line.replace("\r", " ")], delimiter=format))
    return dict(enumerate(cells))


def _members(line: str) -> Fields:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    if isinstance(value, list):
        return dict(enumerate(map(str, value)))
    if not isinstance(value, dict) or not value:
        return {}
    return {**{path: str(leaf) for path, leaf in leaves(value)}, FIRST_KEY: next(iter(value))}


def leaves(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of an object, nested ones under dotted names."""
    for name, member in value.items():
        if isinstance(member, dict) and member:
            yield from leaves(member, f"{prefix}{name}.")
        else:
            yield prefix + name, member


def has_digit(text: str) -> bool:
    return _DIGIT.search(text) is not None


def format_of(lines: Sequence[str]) -> str:
    """JSON, a delimiter, or else `words`."""
    possible = []
    for format in ("json", *DELIMITERS):
        records = [text for _, text in joined(format, lines)[0] if text.strip()]
        rows = [row for text in records if (row := split(format, text))]
        if not rows or len(rows) < min(0.9 * len(records), max(2, len(records) - _MOST_TITLES)):
            continue
        # One comma among many spaces is a timestamp's or a sentence's.
        words = sum(len(cell.split()) for row in rows for cell in list(row.values())[:2])
        is_even = len({len(row) for row in rows}) == 1 and len(rows) > 2
        is_titled = is_even and all(map(_COLUMN_NAME.fullmatch, rows[0].values()))
        if format == "json":
            return format
        if format == "\t" or words <= 4 * len(rows) or is_titled:
            possible.append((len(rows), format))
    if not any(map(_PARTING_COMMA.search, lines)):  # Then they may all be decimal commas.
        possible.sort(key=lambda pair: pair[1] == ",")
    return max(possible, key=lambda pair: pair[0], default=(0, "words"))[1]


def is_open(format: str, line: str, was_open: bool = False) -> bool:
    """Whether a line ends inside a quoted cell."""
    if format not in DELIMITERS or '"' not in line:
        return was_open
    cell = rf'(?:"(?:[^"]|"")*+"[^{format}]*+|(?!")[^{format}]*+)'
    return not re.fullmatch(rf"{cell}(?:[{format}]{cell})*+", '"' * was_open + line)


def joined(format: str, lines: Sequence[str]) -> tuple[list[tuple[int, str]], list[str]]:
    """Each whole record with the index of its first line, and the lines of an unfinished one."""
    records, start, quoted = [], 0, False
    for index, line in enumerate(lines):
        if not (quoted := is_open(format, line, quoted)):
            records.append((start, "\n".join(lines[start : index + 1])))
            start = index + 1
    return records, list(lines[start:])


def header_of(
    lines: Sequence[str], format: str, given: bool | None = None, named: Set[str] = frozenset()
) -> str | None:
    """The first line, if it names the columns of the rest. Where it may be either, this raises.

    `given` is what a person said, and `named` has the fields that a script or a task asks for.
    """
    if not lines or format == "json" or given is False:
        return None
    if given:
        return lines[0]
    names, *rows = (split(format, line) for line in lines)
    widths = {len(row) for row in rows}
    if (
        len(names) < 2
        or (format == "words" and widths != {len(names)})
        or len(names) < min(widths, default=0)
    ):
        return None
    others = [row for row in rows if row != names]
    heads_numbers = False
    for key, name in names.items():
        column = [row[key] for row in others if row.get(key)]
        # A word in capitals above others in capitals is one more operation.
        alike = name.isupper() and not lines[0].isupper() and all(map(_CAPITALS.fullmatch, column))
        if not _COLUMN_NAME.fullmatch(name.strip()) or name in column or (alike and column):
            return None
        numbers = [has_digit(cell) for cell in column if cell.lower() not in _NO_NUMBER]
        if name and not has_digit(name) and name.lower() not in _NO_NUMBER:
            heads_numbers |= 2 * sum(numbers) > len(numbers)
    if any(f"column{place}" in named for place in range(1, len(names) + 1)):
        return lines[0] if "column1" in map(_identifier, names.values()) else None
    if heads_numbers or format == "words":
        return lines[0] if heads_numbers else None
    is_asked_for = not named.isdisjoint(map(_identifier, names.values()))
    if is_asked_for or any(map(names_an_operation, names.values())):
        return lines[0]
    raise InvalidInput(
        f"the first line, {lines[0][:80]!r}, may be a record or the names of the columns. "
        "Nothing is lost: run it again with --header or --no-header"
    )


def key_of(task: str) -> str:
    """What a task calls its keys, if it says."""
    return each[1].lower() if (each := _EACH.search(task)) else ""


def names_an_operation(name: str) -> bool:
    return _OPERATION_NAME.search(name.strip().lower()) is not None


class Record(NamedTuple):
    number: int
    """Of its first line."""
    text: str
    kind: str
    row: Row
    """Empty cells are left out."""


@dataclass(frozen=True)
class Schema:
    """How one stream's records divide into fields."""

    format: str = "words"
    headers: Sequence[str] = ()
    """Any titles, and last the line that names the columns."""
    log: Templates | None = None
    names: Sequence[str] = ()
    numeric: Sequence[str] = ()
    kind: str | None = None
    """The field that tells one kind of record from another."""
    known: Sequence[str] = field(default_factory=list)
    """The kinds that the sample had."""

    @classmethod
    def restored(cls, saved: Json) -> "Schema":
        return replace(cls(**saved), log=saved["log"] and Templates(**saved["log"]))

    def record(self, number: int, text: str) -> Record:
        """Raises ValueError for a record that is not in this format."""
        if text in self.headers:
            return Record(number, text, HEADER, {})
        row: Row = {}
        for name, value in self._cells(text).items():
            if name not in self.numeric:
                row[name] = value
            elif value.lower() not in _NO_NUMBER:
                row[name] = value if (parsed := _number(value)) is None else parsed
        kind = str(row.get(self.kind, OTHER)) if self.kind else ANY
        if self.log and (self.log.stamped or self.log.header) and row.keys() == {"message"}:
            kind = UNPARSED
        return Record(number, text, kind, row)

    def records(self, lines: Sequence[str]) -> list[Record]:
        """Those that hold data and can be read."""
        found = []
        for index, text in joined(self.format, lines)[0]:
            with suppress(ValueError):
                found.append(self.record(index + 1, text))
        return [record for record in found if record.row]

    def _cells(self, text: str) -> dict[str, str]:
        cells: Iterable[tuple[str, Any]]
        if self.log:
            cells = self.log.parse(text).items()
        elif self.format == "pairs":
            cells = ((name, value.strip("\"'")) for name, value in _PAIR.findall(text))
        elif not text.strip():
            cells = ()
        elif self.format == "json":
            try:
                value = json.loads(text)
            except (ValueError, RecursionError):
                raise ValueError("is not valid JSON") from None
            members = value if isinstance(value, list) else [value]
            cells = leaves(value) if isinstance(value, dict) else _numbered(members)
        elif self.headers:
            names, values = _split(self.format, self.headers[-1]), _split(self.format, text)
            if any(values[len(names) :]):
                raise ValueError(f"has {len(values)} cells, and the header has {len(names)}")
            cells = zip(_distinct(tuple(names)), values, strict=False)
        else:
            cells = _numbered(_split(self.format, text))
        texts = ((n, v if isinstance(v, str) else json.dumps(v)) for n, v in cells if v is not None)
        return {_identifier(n): normalize("NFC", v.strip()) for n, v in texts if v.strip()}


def layout_of(
    lines: Sequence[str],
    task: str = "",
    chosen: str | None = None,
    header: bool | None = None,
    script: str = "",
) -> Schema:
    """`chosen` is the field that a person named as the kind."""
    named = {key_of(task), *re.findall(r"""["'](\w+)["']""", script)}
    format = format_of(lines[:_MINED])
    texts = [text for _, text in joined(format, lines)[0] if text.strip()]
    sample = texts[:: len(texts) // _MINED + 1]
    layout = Schema(format, _headers(texts[:_MINED], format, header, named))
    if format == "words" and not layout.headers:
        if sample and all(_ONLY_PAIRS.fullmatch(text.strip()) for text in sample):
            layout = Schema("pairs")
        else:  # A sample could miss a rare message, so every distinct opening is added.
            rare = {_DIGIT.sub("", templates.without_time(text))[:50]: text for text in texts}
            sample = [*sample, *list(rare.values())[:_MINED]]
            layout = Schema(log=replace(templates.mine(sample), hourly="hour" in task.lower()))
    columns: dict[str, Counter[str]] = defaultdict(Counter)
    for record in layout.records(sample if layout.log else texts):
        for name, value in record.row.items():
            columns[name][str(value)] += 1
    names = sorted(columns, key=lambda name: -columns[name].total())[:_MOST_FIELDS]
    numeric = [n for n in names if _is_numeric(columns[n]) and not n.endswith("version")]
    numeric = [
        name
        for name in numeric
        if not layout.log or name not in ("date", "time", "hour", "message")
    ]
    kind = _kind_field({n: columns[n] for n in columns if chosen or n not in numeric}, task, chosen)
    known = list(columns[kind]) if kind else []
    names = [name for name in columns if name in names]
    return replace(layout, names=names, numeric=numeric, kind=kind, known=known)


def stems(text: str) -> set[str]:
    """Its words, so reduced that `upgraded` meets `upgrade`."""
    return {_ENDING.sub("", word) for word in re.findall(r"[^\W_]+", text.lower())}


def mentions(task: str, value: str) -> bool:
    return bool(words := stems(value)) and words <= stems(task) - {"a", "the", "in", "of", "to"}


def _kind_field(columns: dict[str, Counter[str]], task: str, chosen: str | None) -> str | None:
    if chosen == "none":
        return None
    if chosen:
        by_place = {str(place): name for place, name in enumerate(columns, 1)}
        if (name := by_place.get(chosen, _identifier(chosen))) not in columns:
            raise InvalidInput(f"--kind {chosen} is not one of the fields: {', '.join(columns)}")
        return name
    most = max((values.total() for values in columns.values()), default=0)
    merits = {
        name: (sum(mentions(task, value) for value in values), names_an_operation(name))
        for name, values in columns.items()
        if len(values) <= _MOST_KINDS and 2 * values.total() >= most and name != "message"
    }
    return max((n for n in merits if any(merits[n])), key=merits.__getitem__, default=None)


def _headers(
    texts: Sequence[str], format: str, given: bool | None, named: Set[str]
) -> Sequence[str]:
    """A title is a line above the header with no more than one cell filled."""
    filled = [sum(map(bool, split(format, text).values())) for text in texts[:_MOST_TITLES]]
    start = next((n for n, cells in enumerate(filled) if cells > 1 and format != "words"), 0)
    return texts[: start + 1] if header_of(texts[start:], format, given, named) else []


def _split(format: str, text: str) -> list[str]:
    try:
        return text.split() if format == "words" else next(csv.reader([text], delimiter=format))
    except csv.Error as error:
        raise ValueError(f"is not valid CSV ({error})") from None


def _numbered(values: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"column{place}", value) for place, value in enumerate(values, 1))


@lru_cache(maxsize=8)
def _distinct(names: tuple[str, ...]) -> list[str]:
    plain = [_identifier(name) for name in names]
    return [f"{name}_{n + 1}" if name in plain[:n] else name for n, name in enumerate(plain)]


@lru_cache(maxsize=4096)
def _identifier(name: str) -> str:
    """A name that needs no quoting in SQL."""
    name = re.sub(r"\W+", "_", name.lower()).strip("_") or "unnamed"
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute(f"CREATE TABLE t ({name})")
        except sqlite3.Error:
            return f"the_{name}"
    return name


def _number(text: str) -> int | float | None:
    """`1,234` could be either of two numbers, so it is neither."""
    text = _CURRENCY.sub(r"\1", text)
    if _SPACED.fullmatch(text):
        text = re.sub(r"[\s'’]", "", text).replace(",", ".")
    elif _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    if not (match := _NUMBER.fullmatch(text)):
        return None
    return float(text) if any(match.groups()) else int(text)


def _is_numeric(values: Counter[str]) -> bool:
    """Ambiguous numbers count, so that they fail beside the others and are not compared as text."""
    given = [value for value in values if value.lower() not in _NO_NUMBER]
    readings = ((_number(value), _number(value.replace(",", ""))) for value in given)
    return 2 * sum(pair != (None, None) for pair in readings) > len(given)
