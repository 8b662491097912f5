"""The working folder's history. An undo is one more change, so it can itself be undone.

Nothing is overwritten or removed unless a copy of it is kept. Git is neither used nor touched.
"""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import filterfalse, groupby
from pathlib import Path
from typing import NamedTuple, Self

from fanfold.agent import copies
from fanfold.agent.folder import Folder
from fanfold.errors import InvalidInput, NotFound

LARGEST_FILE = 16 << 20
MOST_BYTES_A_STEP = 256 << 20
MOST_FILES = 200_000
BETWEEN_STEPS = "changed between steps"
_SKIPPED = {b".git", b".hg", b".jj", b".svn", b"__pycache__", b"node_modules"}
_MARKS_OF_A_CACHE = {b"CACHEDIR.TAG", b"pyvenv.cfg"}


class Point(NamedTuple):
    """The end of a step, or with a `part`, of something that happened before the next one."""

    step: int
    part: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(\d{1,15})(?:\.(\d{1,15}))?", text)):
            raise InvalidInput(f"{text!r} is not a step: give one that `fanfold changes` lists")
        return cls(int(match[1]), int(match[2] or 0))

    def __str__(self) -> str:
        return f"{self.step}.{self.part}" if self.part else str(self.step)


class Version(NamedTuple):
    """A mode of 0 means that there is no such file."""

    mode: int = 0
    size: int = 0
    digest: bytes = b""


class Change(NamedTuple):
    path: Path
    old: Version
    new: Version


class Checkpoint(NamedTuple):
    point: Point
    at: datetime
    note: str
    changes: list[Change]


class Undone(NamedTuple):
    before: Point
    """Undoing to this takes the undo back."""
    changes: list[Change]
    left: dict[Path, str]
    """What could not be put back, and why."""


class Checkpoints:
    def __init__(self, file: Path, root: Path, hidden: Iterable[Path] = ()) -> None:
        self._file, self._folder = file, Folder(root)
        private = (*hidden, file.parent.resolve())
        self._hidden = {bytes(p.relative_to(root)) for p in private if p.is_relative_to(root)}
        with copies.explained(file):
            self._database = copies.connect(file)
        self._known: dict[bytes, tuple[Version, int | None]] | None = None

    def close(self) -> None:
        self._database.close()

    def latest(self) -> Point | None:
        query = "SELECT step, part FROM checkpoints ORDER BY step DESC, part DESC LIMIT 1"
        row = self._database.execute(query).fetchone()
        return row and Point(*row)

    def record(self, step: int, note: str = "") -> list[Change]:
        """Note what has changed. With a `note`, it was not the step that changed it."""
        with copies.explained(self._file), self._database:
            known, self._known = self._files(), None  # Read again if this is rolled back.
            latest, found = self.latest(), self._scan()
            changes = sorted(self._compare(known, found))
            if changes or not latest:
                point = Point(step, 1 if note and latest else 0)
                if latest and point <= latest:
                    point = Point(latest.step, latest.part + 1)
                self._database.execute(
                    "INSERT INTO checkpoints VALUES (?, ?, ?, ?)",
                    (*point, time.time(), note if latest else "the folder as it was found"),
                )
                self._database.executemany(
                    "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    ((*point, bytes(path), *old, *new) for path, old, new in changes if latest),
                )
        self._known = known
        return changes if latest else []

    def history(self, since: Point | None = None) -> Iterator[Checkpoint]:
        query = """SELECT * FROM checkpoints LEFT JOIN changes USING (step, part)
                   WHERE (step, part) > (?, ?) ORDER BY step, part, path"""
        with copies.explained(self._file):
            rows = self._database.execute(query, since or (-1, 0))
            for (step, part, at, note), group in groupby(rows, key=lambda row: row[:4]):
                changes = [
                    Change(Path(os.fsdecode(row[4])), Version(*row[5:8]), Version(*row[8:]))
                    for row in group
                    if row[4] and not self._is_hidden(row[4])
                ]
                yield Checkpoint(Point(step, part), datetime.fromtimestamp(at, UTC), note, changes)

    def net(self, since: Point) -> list[Change]:
        """How the folder, as last recorded, differs from what it was then."""
        changes: dict[Path, Change] = {}
        for checkpoint in self.history(since):
            for change in checkpoint.changes:
                changes[change.path] = changes.get(change.path, change)._replace(new=change.new)
        return sorted(change for change in changes.values() if change.old != change.new)

    def content(self, version: Version) -> bytes | None:
        return copies.fetch(self._database, version.digest) if version.digest else b""

    def undo(self, to: Point, step: int) -> Undone:
        """Put the folder back as it was. `step` is the last that the agent took."""
        self._check(to, step)
        self._database.execute("PRAGMA synchronous = FULL")  # Copies reach the disk first.
        self.record(step, BETWEEN_STEPS)
        before = self.latest() or Point(step)
        changes, left = self.net(to), {}
        for change in changes:
            if change.new.digest and not copies.has(self._database, change.new.digest):
                left[change.path] = "there is no copy of it as it is now"
            elif change.old.digest and not copies.has(self._database, change.old.digest):
                left[change.path] = "it was too large to keep, or its copy was purged"
        for act, order in ((self._clear, changes[::-1]), (self._restore, changes)):
            for change in order:
                try:
                    if change.path not in left:
                        act(change)
                except OSError as error:
                    left[change.path] = str(error.strerror)
                except InvalidInput as error:
                    left[change.path] = str(error)
        return Undone(before, self.record(step, f"undone to step {to}"), left)

    def _check(self, point: Point, last_step: int) -> None:
        if not self._folder.root.is_dir():
            raise NotFound(f"{self._folder.root} is gone: make it again, and it can be filled")
        listed = [
            Point(*row) for row in self._database.execute("SELECT step, part FROM checkpoints")
        ]
        first = min(listed, default=Point(last_step))
        if point not in listed and (point.part or not first.step <= point.step <= last_step):
            raise NotFound(f"there is no step {point}: checkpoints run from {first} to {last_step}")

    def _clear(self, change: Change) -> None:
        path, old, new = change
        if new.mode and not (stat.S_IFMT(old.mode) == stat.S_IFMT(new.mode) != stat.S_IFLNK):
            with self._folder.directory(path.parent) as parent:
                (os.rmdir if stat.S_ISDIR(new.mode) else os.unlink)(path.name, dir_fd=parent)

    def _restore(self, change: Change) -> None:
        path, old, new = change
        data = self.content(old)
        if not old.mode or data is None:
            return
        if stat.S_ISDIR(old.mode):
            with self._folder.directory(path, create=True) as opened:
                os.fchmod(opened, stat.S_IMODE(old.mode))
        elif not new.mode and os.path.lexists(self._folder.root / path):
            raise InvalidInput("there is no copy of it as it is now")
        elif stat.S_ISLNK(old.mode):
            with self._folder.directory(path.parent, create=True) as parent:
                os.symlink(data, path.name, dir_fd=parent)
        else:
            with self._folder.replacing(path, stat.S_IMODE(old.mode)) as file:
                file.write(data)

    def _is_hidden(self, path: bytes) -> bool:
        """A path may have been recorded before it was hidden."""
        return any(path == hidden or path.startswith(hidden + b"/") for hidden in self._hidden)

    def _files(self) -> dict[bytes, tuple[Version, int | None]]:
        if self._known is not None:
            return self._known
        rows = self._database.execute("SELECT * FROM files")
        return {row[0]: (Version(*row[1:4]), row[4]) for row in rows}

    def _scan(self) -> dict[bytes, os.stat_result]:
        found: dict[bytes, os.stat_result] = {}
        root, folders = bytes(self._folder.root) + b"/", [b""]
        while folders:
            prefix = folders.pop()
            try:
                entries = {entry.name: entry for entry in os.scandir(root + prefix)}
            except OSError:
                continue
            if prefix and not _MARKS_OF_A_CACHE.isdisjoint(entries):
                del found[prefix[:-1]]
                continue
            for name, entry in entries.items():
                if name in _SKIPPED or (path := prefix + name) in self._hidden:
                    continue
                try:
                    if entry.is_dir(follow_symlinks=False):
                        found[path] = entry.stat(follow_symlinks=False)
                        folders.append(path + b"/")
                    elif entry.is_symlink() or entry.is_file():
                        found[path] = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
            if len(found) > MOST_FILES:
                raise InvalidInput(f"{self._folder.root} has over {MOST_FILES:,} files")
        return found

    def _compare(
        self, known: dict[bytes, tuple[Version, int | None]], found: dict[bytes, os.stat_result]
    ) -> Iterator[Change]:
        """Bring `known` up to date. Only a file whose inode has changed is read."""
        unknown, allowance = (Version(), None), MOST_BYTES_A_STEP
        for name in filterfalse(self._is_hidden, known.keys() - found.keys()):
            self._database.execute("DELETE FROM files WHERE path = ?", [name])
            yield Change(Path(os.fsdecode(name)), known.pop(name)[0], Version())
        stale = [name for name, s in found.items() if known.get(name, unknown)[1] != _stamp(s)]
        for name in sorted(stale, key=lambda name: found[name].st_size):
            status, path = found[name], Path(os.fsdecode(name))
            # A second write within one tick of the disk's clock would leave the same stamp.
            tick = 0.02 if status.st_ctime_ns % 10**9 else 2
            stamp = _stamp(status) if abs(time.time() - status.st_ctime) > tick else None
            old = known.get(name, unknown)[0]
            new = self._version(path, status, old, min(allowance, LARGEST_FILE))
            allowance -= new.size if new != old else 0
            known[name] = new, stamp
            self._database.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", (name, *new, stamp))
            if new != old:
                yield Change(path, old, new)

    def _version(self, path: Path, status: os.stat_result, old: Version, most: int) -> Version:
        if stat.S_ISDIR(status.st_mode):
            return Version(status.st_mode)
        data = None
        with suppress(OSError, InvalidInput):
            if stat.S_ISLNK(status.st_mode):
                with self._folder.directory(path.parent) as parent:
                    data = os.fsencode(os.readlink(path.name, dir_fd=parent))
            elif status.st_size <= most:
                with self._folder.reading(path) as file:
                    data = file.read(status.st_size)
        if data is None:
            return Version(status.st_mode, status.st_size, b"not kept %d" % status.st_mtime_ns)
        digest = copies.keep(self._database, data, old.digest, old.size)
        return Version(status.st_mode, len(data), digest)


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
