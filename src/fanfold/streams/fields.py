"""The common ways in which a line divides into fields. None of them knows what a field means."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

FieldKey = int | str
Fields = dict[FieldKey, str]

DELIMITERS = (",", "\t", ";", "|")
FORMATS = ("json", *DELIMITERS, "pairs", "words", "tokens", "capitals")
"""The most particular first."""
FIRST_KEY = ""
"""Stands for the name of a JSON object's first key, which some logs use as the operation."""

_LOOKED_AT = 4000
_PAIR = re.compile(r"""(?<![\w.-])([\w.-]+)=("[^"]*"|'[^']*'|[^\s,;&|]*)""")
_TOKEN = re.compile(r"^[^\w\s\[({<\"']|\w+")
_CAPITALS = re.compile(r"\b[A-Z][A-Z_]+\b")
_DIGIT = re.compile(r"\d")
_OPERATION_NAME = re.compile(
    r"(?:^|[\W_])(?:op|operation|action|event|kind|type|cmd|command|verb|method|status|level)$"
)
_COLUMN_NAME = re.compile(r"[^\W\d][\w ()/%#$€£.-]{0,60}|[#%]?")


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
    """The format that a script would best split these lines by."""
    for format in ("json", *DELIMITERS):
        rows = [row for line in lines if (row := split(format, line))]
        if not rows or len(rows) < 0.9 * len(lines):
            continue
        # One comma among many spaces is a timestamp's or a sentence's.
        words = sum(len(cell.split()) for row in rows for cell in list(row.values())[:2])
        if format in ("json", "\t") or words <= 4 * len(rows):
            return format
    return "words"


def header_of(lines: Sequence[str]) -> str | None:
    """The first line, if it names the columns of the rest."""
    format = format_of(lines)
    if not lines or format == "json":
        return None
    names, *rows = (split(format, line) for line in lines)
    widths = {len(row) for row in rows}
    if (
        len(names) < 2
        or (format == "words" and widths != {len(names)})
        or len(names) < min(widths, default=0)
    ):
        return None
    others = [row for row in rows if row != names]
    signs = []
    for key, name in names.items():
        column = [row[key] for row in others if row.get(key)]
        # A word in capitals above others in capitals is one more operation.
        alike = name.isupper() and not lines[0].isupper() and all(map(_CAPITALS.fullmatch, column))
        if not _COLUMN_NAME.fullmatch(name.strip()) or name in column or alike:
            return None
        heads_numbers = (
            bool(column and name) and not has_digit(name) and all(map(has_digit, column))
        )
        signs.append(heads_numbers or (format != "words" and names_an_operation(name)))
    return lines[0] if any(signs) else None


def names_an_operation(name: str) -> bool:
    return _OPERATION_NAME.search(name.strip().lower()) is not None
