"""How large an input may be. Each limit is far above real use, and docs/limits.md states it."""

import json
from typing import Any

from fanfold.errors import InvalidInput

MESSAGE = 32_000_000
"""Characters, with images and every other field."""
REQUEST = 128_000_000
"""Bytes of a request to the proxy."""
REPLY = 256_000_000
"""Bytes of one answer from a model's server."""
DOCUMENT = 512_000_000
"""Bytes of a transcript that must be held at once: a line, or a file that is one JSON value."""
FILE = 16_000_000_000
"""Bytes of a transcript."""
SETTINGS = 1_000_000
"""Bytes of a settings file."""
NESTING = 100
"""Levels of JSON. Python can read ten times as many, but cannot then copy or compare them."""


def check_nesting(value: object, what: str) -> None:
    level: list[Any] = [value] if isinstance(value, dict | list | tuple) else []
    for _ in range(NESTING):
        inner = (v for held in level for v in (held.values() if isinstance(held, dict) else held))
        if not (level := [item for item in inner if isinstance(item, dict | list | tuple)]):
            return
    raise too_deep(what)


def too_deep(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is nested more than {NESTING} levels deep")


def loads(text: str) -> Any:
    """`json.loads`, with a ValueError for what is nested too deeply."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep("the JSON") from None
    check_nesting(value, "the JSON")
    return value
