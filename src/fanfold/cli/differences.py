"""Checkpoints in the terminal."""

import difflib
import re
import stat
from collections.abc import Iterable

from fanfold.agent.checkpoints import (
    Change,
    Checkpoint,
    Checkpoints,
    Point,
    Undone,
    Version,
    outline,
)
from fanfold.cli.terminal import counted, one_line, say, warn, write, write_json
from fanfold.errors import FanfoldError

_NO_NEWLINE = "\n\\ No newline at end of file\n"


def show_history(checkpoints: Iterable[Checkpoint], *, as_json: bool) -> None:
    if as_json:
        write_json(
            [
                {
                    "step": str(point),
                    "at": at.isoformat(),
                    "note": note,
                    "changes": [
                        {"path": str(c.path), "change": _verb(c)} for c in outline(changes)
                    ],
                }
                for point, at, note, changes in checkpoints
            ]
        )
        return
    for point, at, note, changes in checkpoints:
        write(f"step {point}  {at.astimezone():%Y-%m-%d %H:%M:%S}  {note}".rstrip() + "\n")
        _list(changes)


def show_diff(checkpoints: Checkpoints, since: Point) -> None:
    def lines(version: Version) -> list[str] | None:
        data = checkpoints.content(version)
        if data is None or b"\0" in data or stat.S_ISLNK(version.mode):
            return None
        try:
            return re.findall(r"[^\n]*\n|[^\n]+", data.decode())
        except UnicodeError:
            return None

    for change in outline(checkpoints.net(since)):
        old, new, name = lines(change.old), lines(change.new), one_line(str(change.path))
        if old is None or new is None or old == new:
            write(f"# {_verb(change)} {name}\n")
            continue
        before = f"a/{name}" if change.old.mode else "/dev/null"
        after = f"b/{name}" if change.new.mode else "/dev/null"
        diff = difflib.unified_diff(old, new, before, after)
        write("".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in diff))


def show_undone(undone: Undone) -> None:
    _list(undone.changes)
    if undone.changes:
        say(f"To take this back, undo --to {undone.before}.")
    elif not undone.left:
        say("The folder is already as it was then.")
    for path, why in undone.left.items():
        warn(f"Left {one_line(str(path))}: {why}.")
    if undone.left:
        raise FanfoldError(f"{counted(len(undone.left), 'path')} could not be put back")


def _list(changes: Iterable[Change]) -> None:
    for change in outline(changes):
        slash = "/" * stat.S_ISDIR(change.new.mode or change.old.mode)
        write(f"  {_verb(change):8} {one_line(str(change.path))}{slash}\n")


def _verb(change: Change) -> str:
    return "removed" if not change.new.mode else "changed" if change.old.mode else "added"
