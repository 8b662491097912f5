"""Asking a model for a script, and finding the script in its reply.

The wording is the same for every grammar. All that is particular comes from the task and samples.
"""

import ast
import json
import re
import textwrap
from contextlib import suppress

from fanfold.streams.checks import Idle
from fanfold.streams.reduction import Plan
from fanfold.streams.samples import Samples, said_of
from fanfold.streams.script import Fault, clipped

_LONGEST_EXAMPLE, _MOST_REPEATS = 120, 2
_DEFAULT_TASK = "Keep the running totals or current values that these lines describe."

# IGNORED is left for a fault to explain. Told of it at the start, a small model lists every kind.
_REQUEST = """\
Here is a line of each kind from a stream, split into fields:
{samples}

Task: {task}{examples}

Complete this Python script for the task. Store only what the task asks for, and numbers as \
numbers. Write code only.
```python
{outline}
```"""
_REPAIR = """

This attempt failed:
```python
{script}
```
The fault: {fault}

Write only the parts that must change, each function whole. Code only."""
_AFRESH = """

Avoid the fault of an earlier attempt: {fault}"""
# Shown its script, a small model copies it. And asked without it, it does not excuse its own bug.
_IS_IDLE = """\
A rule for keeping totals says: "{said}".
Which code handles a {kind!r} line, such as {line!r}?
A) skip the line
B) update or delete a total
Answer A or B."""

_CHOICE = re.compile(r"^\W*([AB])\W*(?:$|\n)|\b([AB])\)")
_FENCED = re.compile(r"```[^\n`]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_RUNS_ON = re.compile(r"\ndef selftest.*?\n```\n\s*[^`\s]", re.DOTALL)
_ASSERTION = re.compile(r"\bassert .*")
_CODE = re.compile(r"^(?:def |import |from \S+ import |[A-Z_]+(?::.*)? ?=)", re.MULTILINE)


def request(plan: Plan, samples: Samples, fault: Fault | None = None) -> str:
    """A repair begins as the first request did, so that a server need not reread that part."""
    text = _REQUEST.format(
        task=plan.task or _DEFAULT_TASK,
        examples="".join(
            f"\nThe lines {lines!r} must give the state {json.dumps(state)}."
            for lines, state in plan.examples
        ),
        samples=samples,
        outline=samples.outline(plan.task),
    )
    ending = _REPAIR if plan.script else _AFRESH
    return text + (ending.format(script=plan.script.strip(), fault=fault) if fault else "")


def question_about(idle: Idle, task: str) -> str | None:
    """Whether the task means a kind of line to change nothing. None if it does not name it."""
    said = said_of(idle.kind, task)
    line = clipped(idle.line or "", _LONGEST_EXAMPLE)
    return _IS_IDLE.format(said=said, kind=idle.kind, line=line) if said else None


def has_chosen(reply: str) -> bool:
    return bool(re.search(r"\b[AB]\)", reply)) and not _CODE.search(reply)


def parts_chosen(reply: str, idle: Idle) -> str | None:
    """The code that follows from an answer to that question, if any does."""
    if _CODE.search(reply):
        return script_in(reply)
    choice = _CHOICE.search(reply)
    return idle.declaration if choice and "A" in choice.groups() else None


def script_in(reply: str) -> str:
    """The code in a reply's fences, or else the reply less any talk before and after the code."""
    blocks = [textwrap.dedent(block) for block in _FENCED.findall(reply)]
    blocks = [block for block in blocks if _CODE.search(block)]
    if whole := [block for block in blocks if _is_python(block)]:
        return "\n".join(whole)
    text = blocks[0] if blocks else reply
    lines = text[
        start.start() if (start := _CODE.search(text)) and not _is_python(text) else 0 :
    ].split("\n")
    while lines:
        if _is_python(code := "\n".join(lines)):
            return code
        if lines.pop().startswith((" ", "\t")):  # Broken code must be reported, not trimmed away.
            break
    return text


def runs_on(reply: str) -> bool:
    """Whether a reply has given its script and gone on to talk, or its self-test goes round."""
    tests = reply.partition("\ndef selftest")[2].rstrip(" ")
    *earlier, last = tests.splitlines() or [""]
    goes_round = tests.endswith("\n") and "apply(" in last and earlier.count(last) >= _MOST_REPEATS
    return "def apply" in reply and (goes_round or _RUNS_ON.search(reply) is not None)


def mended(script: str, parts: str) -> str:
    """A script with these top-level parts in place of its own of the same names."""
    if not (_is_python(script) and _is_python(parts)):
        return parts
    old, new = _parts(script), _parts(parts)
    return (
        parts if {"apply", "selftest"} <= new.keys() else "\n\n".join((old | new).values()) + "\n"
    )


def only_retested(script: str, mended: str) -> bool:
    """Whether a repair left the code as it was, and changed or dropped an assertion instead."""
    if not (_is_python(script) and _is_python(mended)):
        return False
    old, new = _parts(script), _parts(mended)
    asserted, kept = (set(_ASSERTION.findall(parts.pop("selftest", ""))) for parts in (old, new))
    return old == new and not asserted <= kept


def _parts(script: str) -> dict[str, str]:
    found, lines, start = {}, script.split("\n"), 0
    for node in ast.parse(script).body:
        text = "\n".join(lines[start : node.end_lineno]).strip("\n")
        name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else None
        found[getattr(node, "name", name) or text], start = text, node.end_lineno or 0
    return found


def _is_python(text: str) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return bool(ast.parse(text).body)
    return False
