"""Finding `<name>text</name>` in linear time. A pattern searches on from each unclosed tag."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TAG = re.compile(r"<(/?)([\w-]{1,60})>")


class Element(NamedTuple):
    name: str
    text: str
    start: int
    end: int


def elements(text: str, names: tuple[str, ...] = ("",)) -> Iterator[Element]:
    """The outermost whose names begin with one of these. Each ends at its first closing tag."""
    tags = [tag for tag in _TAG.finditer(text) if tag[2].startswith(names)]
    last_closed = {tag[2]: tag.start() for tag in tags if tag[1]}
    opening = None
    for tag in tags:
        if opening is None and not tag[1] and last_closed.get(tag[2], -1) > tag.start():
            opening = tag
        elif opening and tag[1] and tag[2] == opening[2]:
            yield Element(tag[2], text[opening.end() : tag.start()], opening.start(), tag.end())
            opening = None


def without(text: str, names: tuple[str, ...]) -> str:
    kept, position = [], 0
    for element in elements(text, names):
        kept.append(text[position : element.start])
        position = element.end
    return "".join([*kept, text[position:]])
