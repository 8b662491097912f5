"""Bytes to text. A byte-order mark or `--encoding` says how; nothing is guessed or replaced."""

import codecs
import json

from fanfold.errors import InvalidInput


def encoding_of(head: bytes, given: str | None = None) -> str:
    """The encoding to read with: UTF-8, -16 or -32 by the first bytes, unless one is given."""
    try:
        "".encode(given or "utf-8")
    except LookupError:
        raise InvalidInput(f"{given!r} is not a text encoding that Python knows") from None
    return codecs.lookup(given or json.detect_encoding(head)).name


def decode(
    data: bytes, name: str, encoding: str | None = None, *, first_line: int = 1, option: bool = True
) -> str:
    """`name` is for the error. `option` says whether the command that reads it has --encoding."""
    encoding = encoding_of(data, encoding)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = first_line + error.object[: error.start].decode(error.encoding).count("\n")
        raise undecodable(name, line, error.encoding, option=option) from None


def undecodable(name: str, line: int, encoding: str, *, option: bool = True) -> InvalidInput:
    remedy = "name its encoding with --encoding, such as cp1252" if option else "save it as UTF-8"
    return InvalidInput(f"line {line} of {name} is not {encoding.upper()}: {remedy}")
