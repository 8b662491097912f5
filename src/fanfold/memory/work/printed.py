"""Output that is not known to be the text of one file: searches, diffs and compound commands."""

import posixpath
import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fanfold.memory.work import shell
from fanfold.memory.work.effects import Effect
from fanfold.memory.work.outcomes import Outcome
from fanfold.memory.work.steps import Step
from fanfold.parts import strings_in

OutputKind = Literal["listing", "search", "diff", "command", "other", "written"]

# These bound a step's cost and a fold's, however long the run.
_MOST, _MOST_LINES, _LONGEST, _WIDEST_LINE, _LONGEST_LABEL = 120, 8000, 1000, 400, 2000
_SHORTEST = 6
_LAST_CHECK = "the last check"


class Printed(Struct, frozen=True):
    step: int
    call: int
    kind: OutputKind
    label: str
    lines: tuple[str | None, ...]
    """None stands for a line that an edit has replaced since."""
    names: frozenset[str]
    """Of the files that it may show."""


def add(table: dict[str, Printed], step: Step) -> None:
    label, text = step.command or f"{step.call.tool}({step.call.written})", step.output.text
    label, names = label[:_LONGEST_LABEL], frozenset[str]()
    key = f"{step.folder} {label}"
    if step.command and step.line.is_check:
        table.pop(key := _LAST_CHECK, None)  # An earlier one's errors would read as still open.
        if step.ending.outcome is Outcome.SUCCEEDED:
            return
    if step.command and not step.only_looks and text.count("\n") < _SHORTEST:
        return  # Its line among the commands tells as much.
    if step.only_looks or step.kind == "other":
        named = shell.PATH.findall(f"{label}\n{_paths_in(text)}")
        names = frozenset(part for path in named for part in path.split("/"))
    if step.kind == "other":  # It may be an editor.
        given = "\n".join(each for each in strings_in(step.arguments) if each.count("\n") > 1)
        _put(table, f"{step.id} written", step, "written", step.call.tool, given, names)
    _put(table, key, step, _kind_of(step), label, text, names)


def _kind_of(step: Step) -> OutputKind:
    text = step.output.text
    if "\n@@ -" in text[:2000]:
        return "diff"
    if step.only_looks:
        return "search" if step.kind == "search" or re.search(r"\d[:-]", text[:300]) else "listing"
    return "other" if step.kind == "other" else "command"


def _put(
    table: dict[str, Printed],
    key: str,
    step: Step,
    kind: OutputKind,
    label: str,
    text: str,
    names: frozenset[str],
) -> None:
    table.pop(key, None)
    if text.strip():
        lines = text.strip("\n").split("\n", _LONGEST)[:_LONGEST]
        held = tuple(line if len(line) <= _WIDEST_LINE else None for line in lines)
        table[key] = Printed(step.id, step.call.message, kind, label, held, names)
    while len(table) > _MOST or sum(len(each.lines) for each in table.values()) > _MOST_LINES:
        del table[next(iter(table))]


def forget(table: dict[str, Printed], effect: Effect) -> None:
    """Drop the lines that an edit replaces, or all output that shows a file changed otherwise."""
    replaced, name = _replaced_lines(effect), posixpath.basename(effect.path)
    for key, printed in list(table.items()):
        if replaced:
            table[key] = _without(printed, replaced)
        elif name and effect.kind in ("touched", "tried") and printed.kind in ("other", "written"):
            continue  # With tools that are not known, each call would void the one before.
        elif not effect.old and printed.names and (not name or name in printed.names):
            del table[key]


def _replaced_lines(effect: Effect) -> set[str]:
    staying = {line.strip() for line in effect.new.split("\n")}
    return {text for line in effect.old.split("\n") if len(text := line.strip()) > 8} - staying


def _without(printed: Printed, replaced: set[str]) -> Printed:
    whole = "\n".join(filter(None, printed.lines))
    if not (found := [text for text in replaced if text in whole]):
        return printed
    lines = (
        None if line and any(text in line for text in found) else line for line in printed.lines
    )
    return replace(printed, lines=tuple(lines))


def _paths_in(output: str) -> str:
    """Where a search or a diff names its files."""
    return "\n".join(
        set(re.findall(r"(?m)^(?:\+\+\+ b/)?[\w@~./-]{3,300}(?=[:-]\d|$)", output[:40_000]))
    )
