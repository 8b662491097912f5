"""Masking an export. Keys are known by their shape, so one of no known shape gets through."""

import re
from collections.abc import Iterator
from dataclasses import replace

from fanfold.message import Message
from fanfold.text import masks
from fanfold.text.excerpts import Span

_NAMED = r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[ _-]?key)"
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"  # In arguments, a new line is written out.
_QUOTE = r"""(?:\\{0,8}["'`])"""
_SHAPES = [
    re.compile(shape, re.VERBOSE)
    for shape in (
        rf"""{_START}(
            [sr]k[-_][\w-]{{20,}} | gh[pousr]_\w{{30,}} | github_pat_\w{{40,}} | glpat-[\w-]{{20,}}
          | xox[a-z]-[\w-]{{10,}} | (?:AKIA|ASIA)[A-Z0-9]{{16}} | AIza[\w-]{{35}}
          | (?:hf|npm|gsk)_\w{{30,}} | (?:pypi|xai)-[\w-]{{40,}}
          | eyJ[\w-]{{8,2000}}+\.eyJ[\w-]{{8,}}+\.[\w-]*
        )""",
        r"-----BEGIN[ A-Z]{0,20}PRIVATE[ ]KEY[ A-Z]{0,6}-----((?:[^\"-]|-(?!----))+)",
        r"(?i:authorization)[\\\"': =]{1,12}(?i:bearer|basic|token)[ ]([\w.~+/=-]{8,})",
        r"Bearer[ ]([\w.~+/=-]{20,})",
        r"://[^\s:/@]{0,200}:([^\s/@\"]{1,200})@",
        rf"""(?i:{_NAMED}){_QUOTE}?[ ]?[:=][ ]?{_QUOTE}([^\n"'`\\]{{4,200}}){_QUOTE}""",
        rf"""(?i:{_NAMED})(?:=|:[ ]?|[ ]is[ ])((?=[^\s"'`\\]{{0,200}}\d)[^\s"'`\\,;&()<>]{{6,}})""",
        r"""(?:PASSWORD|SECRET|TOKEN|_KEY)=([^\s"'`\\$]{4,})""",
    )
]


def masked(message: Message) -> Message:
    """A copy without what looks like a key or a password. The log keeps the real values."""
    content, fields = masks.in_json((message.content, message.fields), _keys)
    return replace(message, content=content, fields=fields)


def _keys(text: str) -> Iterator[Span]:
    return (match.span(1) for shape in _SHAPES for match in shape.finditer(text))
