"""What a step does to files, and reading that from the formats in which edits are written."""

import posixpath
import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

EVERY_FILE = ""

_SEARCH, _DIVIDER = re.compile(r"[<-]{3,} SEARCH"), re.compile(r"={3,}")
_REPLACE, _FENCE = re.compile(r"[>+]{3,} REPLACE"), re.compile(r"```\w*")
_LINE_HINT = re.compile(r"\A:start_line:\d+\n-{3,}\n")
_PATCHED = re.compile(
    r"(?ms)^\*\*\* (Add|Update|Delete) File: ([^\n]+)\n?"
    r"(.*?)(?=^\*\*\* (?:\w+ File|End Patch)|\Z)"
)
_HUNK = re.compile(r"(?m)^(?:@@ ?(.*)|\*\*\* End of File)\n")


class Effect(Struct, frozen=True):
    """
    wrote      replaced all of the file with `new`
    edited     replaced `old` with `new`
    changed    changed it in a way that the step does not spell out
    removed    removed it
    tried      set out to change it, or just `old` in it, and nothing shows whether it did
    touched    named it, or writes to many, and is not known only to read it
    formatted  ran a task of the project's whose name says that it formats files
    """

    kind: Literal["wrote", "edited", "changed", "removed", "tried", "touched", "formatted"]
    path: str
    """A file or a folder, or EVERY_FILE."""
    new: str = ""
    old: str = ""
    everywhere: bool = False
    """It replaced every occurrence."""
    after: str | None = None
    """For a patch's hunk, the line that it follows, or "". A hunk is made of whole lines."""

    def doubted(self) -> "Effect":
        return (
            self if self.kind in ("touched", "formatted") else replace(self, kind="tried", new="")
        )

    def within(self, folder: str) -> "Effect":
        return replace(self, path=joined(folder, self.path)) if self.path else self


def joined(folder: str, path: str) -> str:
    path = path.strip()
    return posixpath.normpath(posixpath.join("" if path[:1] == "~" else folder, path))


def of_patch(patch: str) -> Iterator[Effect]:
    """Codex's format."""
    for action, path, body in _PATCHED.findall(patch):
        path = joined("", path)
        if action == "Add":
            yield Effect("wrote", path, re.sub(r"(?m)^\+", "", body))
        elif action == "Delete":
            yield Effect("removed", path)
        elif moved := re.match(r"\*\*\* Move to: (.+)", body):
            yield from (Effect("removed", path), Effect("changed", joined("", moved[1])))
        else:
            pieces = ["", *_HUNK.split(body)]
            for anchor, hunk in zip(pieces[::2], pieces[1::2], strict=True):
                if hunk.strip():
                    lines = hunk.removesuffix("\n").split("\n")
                    old, new = ("\n".join(x[1:] for x in lines if x[:1] != sign) for sign in "+-")
                    kind: Literal["edited", "changed"] = "edited" if old.strip() else "changed"
                    yield Effect(kind, path, new, old, after=(anchor or "").strip())


def of_blocks(text: str, path: str) -> Iterator[Effect]:
    """SEARCH and REPLACE blocks. Aider names the file above each, and Cline in an argument."""
    lines, named = text.split("\n"), path
    search = divider = None
    for index, line in enumerate(lines):
        if search is None:
            search = index if _SEARCH.fullmatch(line) else None
        elif divider is None:
            divider = index if _DIVIDER.fullmatch(line) else None
        elif _REPLACE.match(line):
            if named := path or _file_above(lines, search) or named:
                old = _LINE_HINT.sub("", "\n".join(lines[search + 1 : divider]))
                new = "\n".join(lines[divider + 1 : index])
                yield Effect("edited" if old.strip() else "changed", named, new, old, after="")
            search = divider = None


def _file_above(lines: list[str], block: int) -> str:
    above = lines[max(0, block - 2) : block]
    if above and _FENCE.fullmatch(above[-1]):
        above.pop()
    name = above[-1] if above else ""
    return name if name.split() == [name] and not name.startswith("```") else ""
