"""A reducer's source, and its plan. It is read here, and run only in the sandbox, within limits."""

import ast
import json
import os
import re
import select
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import FanfoldError
from fanfold.message import Json
from fanfold.sandbox import Process, Sandbox
from fanfold.streams.fields import Schema

_QUOTED = 300
_SPARE_SECONDS, _SECONDS_A_LINE = 20, 0.01


class Fault(FanfoldError):
    """A script failed a check, so nothing was changed."""

    def __init__(self, problem: str, line: str | None = None, number: int | None = None) -> None:
        place = f"line {number:,}" if number else "the line"
        super().__init__(problem if line is None else f"{problem}\n  {place}: {clipped(line)}")
        self.problem, self.line = problem, line


class Example(NamedTuple):
    lines: str
    state: Json
    """What those lines must make of an empty state."""


@dataclass(frozen=True)
class Plan:
    """What a person, or the model, has asked of a stream. It is kept for the next run."""

    script: str = ""
    task: str = ""
    examples: tuple[Example, ...] = ()
    kind: str | None = None
    """The field that holds the operation, if a person named it."""
    header: bool | None = None
    """Whether the first line names the columns, if a person said."""
    by_model: bool = False
    """Only then may the model replace the script unasked."""
    second: str = ""
    """Another script, or a query, that must give the same result on every batch."""
    uses_all: bool = False
    """It was accepted because it left out no record, so it may leave out none later."""
    layout: Schema | None = None
    """The fields that the model was shown."""

    @classmethod
    def restored(cls, saved: Json) -> "Plan":
        examples = tuple(Example(*pair) for pair in saved["examples"])
        layout = saved.get("layout") and Schema.restored(saved["layout"])
        return replace(cls(**saved), examples=examples, layout=layout)


def clipped(line: str, most: int = _QUOTED) -> str:
    return line if len(line) <= most else line[:most] + "…"


@dataclass(frozen=True)
class Runs:
    """Where scripts run, and their limits."""

    sandbox: Sandbox
    seconds: float = 10
    """For the self-test, and for each line."""
    memory: int = 1 << 30

    def __call__(self, job: str, script: str, **details: Any) -> Json:
        """The answer of `runner.py`, which holds a `failure` if the script failed."""
        request = {"job": job, "script": script, "seconds": self.seconds, **details}
        allowed = (
            self.seconds
            + _SPARE_SECONDS
            + _SECONDS_A_LINE * len(details.get("lines") or details.get("rows", ()))
        )
        command = [sys.executable, "-Ic", _runner()]
        with closing(self.sandbox.start(command, memory=self.memory, errors=False)) as process:
            said = _exchange(process, json.dumps(request).encode(), time.monotonic() + allowed)
        if said is None:
            return {"failure": f"ran out of time, after {allowed:.0f} seconds"}
        try:
            return dict(json.loads(said))
        except (ValueError, TypeError):
            return {"failure": "ended without finishing: it exited, crashed or ran out of memory"}


@cache
def _runner() -> str:
    return Path(__file__).with_name("runner.py").read_text("utf-8")


def _exchange(process: Process, request: bytes, deadline: float) -> bytes | None:
    with suppress(BrokenPipeError):  # The runner reads it all before any of the script runs.
        unsent = memoryview(request)
        while unsent:
            unsent = unsent[os.write(process.stdin.fileno(), unsent) :]
    process.stdin.close()
    said = bytearray()
    while not said.endswith(b"\n"):
        left = deadline - time.monotonic()
        if left <= 0 or not select.select([process.stdout], [], [], left)[0]:
            return None
        if not (more := os.read(process.stdout.fileno(), 1 << 20)):
            break
        said += more
    return bytes(said)


def parsed(script: str) -> ast.Module:
    try:
        return ast.parse(script)
    except SyntaxError as error:
        code = f": `{clipped(error.text.strip())}`" if error.text else ""
        problem = f"{error.msg}, on its line {error.lineno}{code}"
        raise Fault(f"the script is not valid Python: {problem}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Fault(f"the script is not valid Python: {error}") from None


def is_query(source: str) -> bool:
    return bool(re.match(r"(?i)\s*(?:select|with)\s", source))


def takes_rows(script: str) -> bool:
    """Whether it has `update(state, row)`, and not `apply(state, line)`."""
    tree = parsed(script)
    return bool(_definitions(tree, "update")) and not _definitions(tree, "apply")


def words_tested(tree: ast.Module) -> set[str]:
    """The words, in lower case, of the strings that `apply` could compare a line with."""
    words = set()
    for node in _reached(tree, "apply"):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value.lower()
            words |= {text.strip(), *re.findall(r"\w+", re.sub(r"\\.|\(\?p<\w+>", " ", text))}
    return words


def asserts_something(tree: ast.Module) -> bool:
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        or (isinstance(node, ast.Attribute) and node.attr.startswith("assert"))
        for node in _reached(tree, "selftest", without="apply")
    )


def _reached(tree: ast.Module, name: str, without: str = "") -> Iterator[ast.AST]:
    """The code of a top-level name and of those that it uses, less docstrings and error texts."""
    seen, todo = {name, without}, _definitions(tree, name)
    while todo:
        yield (node := todo.pop())
        if isinstance(node, ast.Name) and node.id not in seen:
            seen.add(node.id)
            todo += _definitions(tree, node.id)
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not is_docstring and not isinstance(node, ast.Raise):
            todo += ast.iter_child_nodes(node)


def _definitions(tree: ast.Module, name: str) -> list[ast.AST]:
    def defines(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            return any(getattr(n, "id", None) == name for t in targets for n in ast.walk(t))
        return getattr(statement, "name", None) == name

    return [statement for statement in tree.body if defines(statement)]
