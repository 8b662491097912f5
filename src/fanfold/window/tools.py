"""Tools' definitions, whole and in short, in the shape of any wire format."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

from fanfold.message import Json
from fanfold.parts import flat_name

_SCHEMA_FIELDS = ("parameters", "input_schema")
_ANNOTATIONS = frozenset(
    "description title examples example default $schema $comment deprecated".split()  # noqa: SIM905
)
_BY_NAME = ("properties", "$defs", "definitions", "patternProperties")
_LITERAL = ("enum", "const")
_SENTENCE_END = re.compile(r"(?<!\be\.g)(?<!\bi\.e)[.!?](?=\s)|。|\n\s*(?:\n|[-*#]|\d\.)")
_LONGEST_SENTENCE = 160


def functions(tools: Iterable[Json]) -> Iterator[tuple[str, Json]]:
    """By the name that the log knows it by, each tool that has a schema for its arguments."""
    for tool in tools:
        for namespace, function in _members(tool):
            if isinstance(function.get("name"), str) and isinstance(schema_of(function), dict):
                yield flat_name(function["name"], namespace), function


def schema_of(function: Json) -> Any:
    return next((function[field] for field in _SCHEMA_FIELDS if field in function), None)


def shortened(tools: Iterable[Json], names: Container[str]) -> list[Json]:
    """The same list, with the tools of these names in short."""

    def member(function: Any, namespace: str | None = None) -> Any:
        is_named = (
            isinstance(function, dict) and flat_name(function.get("name"), namespace) in names
        )
        return in_short(function) if is_named else function

    def tool(given: Json) -> Json:
        if isinstance(given.get("tools"), list):
            return given | {"tools": [member(each, given.get("name")) for each in given["tools"]]}
        return (
            given | {"function": member(given["function"])}
            if "function" in given
            else member(given)
        )

    return [tool(given) for given in tools]


def in_short(function: Json) -> Json:
    """Its name, its first sentence and its bare parameters."""
    short = function | {key: _bare(function[key]) for key in _SCHEMA_FIELDS if key in function}
    short.pop("input_examples", None)
    if isinstance(description := function.get("description"), str):
        short["description"] = _first_sentence(description.strip())
    return short


def _members(tool: Json) -> list[tuple[str | None, Json]]:
    if isinstance(tool.get("tools"), list):
        return [(tool.get("name"), each) for each in tool["tools"] if isinstance(each, dict)]
    function = tool.get("function", tool)
    return [(None, function)] if isinstance(function, dict) else []


def _first_sentence(text: str) -> str:
    end = _SENTENCE_END.search(text)
    sentence = " ".join(text[: end.start() + (end[0][0] != "\n") if end else None].split())
    if len(sentence) <= _LONGEST_SENTENCE:
        return sentence
    return f"{sentence[:_LONGEST_SENTENCE].rsplit(' ', 1)[0]}…"


def _bare(schema: Any) -> Any:
    """It takes just the same arguments, since a server may hold the model to it."""
    if isinstance(schema, list):
        return [_bare(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    bare = {}
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            bare[key] = {name: _bare(each) for name, each in value.items()}
        elif key not in _ANNOTATIONS:
            bare[key] = value if key in _LITERAL else _bare(value)
    return bare
