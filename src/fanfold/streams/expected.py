"""Expected values for a few real lines, from calls that see the task and never a reducer.

A small model slips often at this, so it is asked in up to three ways, which fail in different
places. The model only has to say what to add, and code does the sum.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fanfold.streams.asking import Ask
from fanfold.streams.checks import difference
from fanfold.streams.fields import Record
from fanfold.streams.operations import OPERATIONS
from fanfold.streams.sampler import Sampler

Result = dict[str, Any]
Working = tuple[str, str, Callable[[str], Result | None]]
"""A request, its prefill, and what reads the reply."""

_STEPS = """\
{lines}

Task: {task}{key}
Say what each line does to the result, in a few words and then as one call: {calls} or skip(). \
For example:
Line 9 {example}"""
_TEST = """\
Complete this unit test. Write sums as expressions, such as 2 + 3.
```python
lines = {lines!r}
# solve: {task}
# It returns a flat dict{keys}.
assert solve(lines) == ...
```"""
_ASSERTION = "```python\nassert solve(lines) == {"

_LINE = re.compile(r"(?m)^[^\w\n]*Line \d+")
_CALL = re.compile(r"""\b(count|add|subtract|set|max|min|delete|skip)\(((?:"[^"]*"|[^"()])*)\)""")
_OBJECT = re.compile(r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}")
_DEEPEST = 3
_SIGNS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_UNREADABLE = (ValueError, TypeError, LookupError, SyntaxError, RecursionError, OverflowError)


def workings(view: Sampler, records: Sequence[Record], ask: Ask) -> Iterator[Result]:
    """Each costs a call. A log's lines are shown as they were written before they are as fields."""
    calls = ", ".join(f"{name}({OPERATIONS[name].arguments})" for name in view.operations)
    # A small model copies the example's operation, and unless it is begun, the line itself.
    example = OPERATIONS[view.operations[0]].example
    opening = "Line 1" if view.has_cases else f"Line 1 {re.split(' 4| Ely', example)[0]}"
    key = f" The key is the {view.key}." * bool(view.key and not view.has_cases)

    def steps(show: Callable[[Record], str]) -> Working:
        lines = "\n".join(f"Line {n}: {show(record)}" for n, record in enumerate(records, 1))
        request = _STEPS.format(task=view.task, key=key, lines=lines, calls=calls, example=example)
        return request, opening, partial(_stepped, len(records))

    keys = f", with each {view.key} as a key" * bool(view.key)
    request = _TEST.format(task=view.task, lines=[*map(view.line, records)], keys=keys)
    ways = [steps(view.line), steps(view.labelled)] if view.layout.log else [steps(view.line)]
    # A test is quickest, but fails where lines do different things.
    ways.insert(view.has_cases, (request, _ASSERTION, _object))
    for request, prefill, read in ways:
        if (result := read(ask(request, prefill, partial(_is_whole, read)))) is not None:
            yield result


def fits(got: Any, expected: Any) -> bool:
    """Whether a result is the one that was worked out, however the model spelled that."""
    got, expected = _plain(got), _plain(expected)
    if not isinstance(got, dict):
        return not difference(expected, got)
    lone = next(iter(expected.values())) if len(expected) == 1 else None
    return not difference(got, expected) or (isinstance(lone, dict) and not difference(got, lone))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(k).strip("[]<>\"'/ ").casefold(): _plain(v) for k, v in value.items()}
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _is_whole(read: Callable[[str], Result | None], reply: str) -> bool:
    is_looping = reply.count("{") - reply.count("}") > _DEEPEST
    return is_looping or read(reply) is not None


def _stepped(count: int, reply: str) -> Result | None:
    """What the calls in a reply make of an empty state, if there is one for each line."""
    calls = [call.groups() for said in _LINE.split(reply) if (call := _CALL.search(said))]
    if len(calls) < count:
        return None
    state: Result = {}
    try:
        for name, arguments in calls[:count]:
            if name != "skip":
                key, value, *_ = _value(f"[{arguments}, None]")
                state[key] = OPERATIONS[name].change(state.get(key), _plain(value))
    except _UNREADABLE:
        return None
    return {key: value for key, value in state.items() if value is not None}


def _object(reply: str) -> Result | None:
    start = max(0, reply.find("```"))
    with suppress(*_UNREADABLE):
        if found := _OBJECT.match(reply, reply.index("{", start)):
            return dict(_value(found[0]))
    return None


def _value(source: str) -> Any:
    """A Python or JSON literal, in which numbers may be summed and a bare word is text."""

    def of(node: ast.expr | None) -> Any:
        match node:
            case ast.Dict(keys, values):
                return {of(key): of(value) for key, value in zip(keys, values, strict=True)}
            case ast.List(members):
                return [*map(of, members)]
            case ast.BinOp(left, sign, right):
                return _SIGNS[type(sign)](float(of(left)), float(of(right)))
            case ast.Name(word):
                return {"null": None, "true": True, "false": False}.get(word, word)
        return ast.literal_eval(node or "")

    return of(ast.parse(source, mode="eval").body)
