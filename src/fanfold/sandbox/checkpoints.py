"""The working folder's history. An undo is one more change, so it can itself be undone.

Nothing is overwritten or removed unless a copy of it is kept. A repository is copied
like any other files, without running git, and an undo removes none of its objects.
"""

import io
import os
import re
import stat
import time
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import filterfalse, groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from fanfold.errors import InvalidInput, NotFound
from fanfold.sandbox.folder import Folder
from fanfold.store import checkpoint_files

LARGEST_FILE = 64 << 20
MOST_BYTES_A_STEP = 1 << 30
MOST_FILES = 200_000
MOST_DEPENDENCY_FILES = 50_000
BETWEEN_STEPS = "changed between steps"
REPOSITORIES = frozenset({".git", ".hg", ".jj", ".svn"})
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"
_FORMAT = 2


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


class FileChange(NamedTuple):
    path: Path
    old: Version
    new: Version


class Checkpoint(NamedTuple):
    point: Point
    at: datetime
    note: str
    changes: list[FileChange]


class Undone(NamedTuple):
    before: Point
    """Undoing to this takes the undo back."""
    changes: list[FileChange]
    left: dict[Path, str]
    """What could not be put back, and why."""


class Checkpoints:
    def __init__(self, file: Path, root: Path, hidden: Iterable[Path] = ()) -> None:
        self._file, self._folder = file, Folder(root)
        private = (*hidden, file.parent.resolve())
        self._hidden = {bytes(p.relative_to(root)) for p in private if p.is_relative_to(root)}
        with checkpoint_files.explained(file):
            self._database = checkpoint_files.connect(file)
        self._is_first_scan = True
        self._left_out: dict[bytes, bool] = {}
        """The folders that are not copied, and whether each declares itself a cache."""
        self._known: dict[bytes, tuple[Version, int | None]] | None = None

    def close(self) -> None:
        self._database.close()

    def latest(self) -> Point | None:
        query = "SELECT step, part FROM checkpoints ORDER BY step DESC, part DESC LIMIT 1"
        row = self._database.execute(query).fetchone()
        return row and Point(*row)

    def record(self, step: int, note: str = "") -> list[FileChange]:
        """Note what has changed. With a `note`, it was not the step that changed it."""
        with checkpoint_files.explained(self._file), self._database:
            known, self._known = self._files(), None  # Read again if this is rolled back.
            latest, (found, adopted) = self.latest(), self._scan(known)
            changes = sorted(c for c in self._compare(known, found) if bytes(c.path) not in adopted)
            self._database.execute(f"PRAGMA user_version = {_FORMAT}")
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
        with checkpoint_files.explained(self._file):
            rows = self._database.execute(query, since or (-1, 0))
            for (step, part, at, note), group in groupby(rows, key=lambda row: row[:4]):
                changes = [
                    FileChange(Path(os.fsdecode(row[4])), Version(*row[5:8]), Version(*row[8:]))
                    for row in group
                    if row[4] and not self._is_hidden(row[4])
                ]
                yield Checkpoint(Point(step, part), datetime.fromtimestamp(at, UTC), note, changes)

    def net(self, since: Point) -> list[FileChange]:
        """How the folder, as last recorded, differs from what it was then."""
        changes: dict[Path, FileChange] = {}
        for checkpoint in self.history(since):
            for change in checkpoint.changes:
                changes[change.path] = changes.get(change.path, change)._replace(new=change.new)
        return sorted(change for change in changes.values() if change.old != change.new)

    def touched(self) -> dict[Path, str]:
        """Each file that the agent's steps left added, changed or removed, the latest last."""
        query = """SELECT path, note, old_mode, old_size, old_digest, mode, size, digest
                   FROM changes JOIN checkpoints USING (step, part) ORDER BY step, part"""
        first: dict[bytes, Version] = {}
        last: dict[bytes, Version] = {}
        with checkpoint_files.explained(self._file):
            for name, note, *versions in self._database.execute(query):
                if note != BETWEEN_STEPS:
                    first.setdefault(name, Version(*versions[:3]))
                    last.pop(name, None)
                if name in first:
                    last[name] = Version(*versions[3:])
        found = {}
        for name in filterfalse(self._is_hidden, last):
            path, old, new = Path(os.fsdecode(name)), first[name], last[name]
            is_folder = stat.S_ISDIR(new.mode or old.mode)
            if old != new and not (is_folder or repository_of(path)):
                found[path] = "added" if not old.mode else "changed" if new.mode else "removed"
        return found

    def content(self, version: Version) -> bytes | None:
        if version.digest and not checkpoint_files.has(self._database, version.digest):
            return None
        return b"".join(
            checkpoint_files.pieces(self._database, version.digest) if version.digest else ()
        )

    def uncopied(self) -> list[Path]:
        """What an undo could not put back, less caches and what the agent's own steps wrote."""
        query = """SELECT path FROM files
                   WHERE digest != x'' AND digest NOT IN (SELECT digest FROM copies)
                   AND (path, digest) NOT IN (
                       SELECT path, digest FROM changes JOIN checkpoints USING (step, part)
                       WHERE note != ?)"""
        with checkpoint_files.explained(self._file):
            names = [name for (name,) in self._database.execute(query, [BETWEEN_STEPS])]
        names += (name for name, is_cache in self._left_out.items() if not is_cache)
        return sorted(Path(os.fsdecode(name)) for name in names if not self._is_hidden(name))

    def caches(self) -> list[Path]:
        return sorted(Path(os.fsdecode(name)) for name, tag in self._left_out.items() if tag)

    def undo(self, to: Point, step: int, keep: Collection[Path] = ()) -> Undone:
        """Put the folder back as it was, but for `keep`. `step` is the last that the agent took."""
        self._check(to, step)
        self._database.execute("PRAGMA synchronous = FULL")  # Copies reach the disk first.
        self.record(step, BETWEEN_STEPS)
        before = self.latest() or Point(step)
        changes = [c for c in self.net(to) if not any(map(c.path.is_relative_to, keep))]
        left = {}
        made = {change.path for change in changes if not change.old.mode}
        # So that a commit made since then can still be had by its id.
        changes = [c for c in changes if c.old.mode or not _is_object(c.path, unless_in=made)]
        for change in changes:
            if change.new.digest and not checkpoint_files.has(self._database, change.new.digest):
                left[change.path] = "there is no copy of it as it is now"
            elif change.old.digest and not checkpoint_files.has(self._database, change.old.digest):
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

    def _clear(self, change: FileChange) -> None:
        path, old, new = change
        if new.mode and not (stat.S_IFMT(old.mode) == stat.S_IFMT(new.mode) != stat.S_IFLNK):
            with self._folder.directory(path.parent) as parent:
                (os.rmdir if stat.S_ISDIR(new.mode) else os.unlink)(path.name, dir_fd=parent)

    def _restore(self, change: FileChange) -> None:
        path, old, new = change
        if not old.mode:
            return
        if stat.S_ISDIR(old.mode):
            with self._folder.directory(path, create=True) as opened:
                os.fchmod(opened, stat.S_IMODE(old.mode))
        elif not new.mode and os.path.lexists(self._folder.root / path):
            raise InvalidInput("there is no copy of it as it is now")
        elif stat.S_ISLNK(old.mode):
            with self._folder.directory(path.parent, create=True) as parent:
                os.symlink(self.content(old) or b"", path.name, dir_fd=parent)
        else:
            with self._folder.replacing(path, stat.S_IMODE(old.mode)) as file:
                file.writelines(checkpoint_files.pieces(self._database, old.digest))

    def _is_hidden(self, path: bytes) -> bool:
        """A path may have been recorded before it was hidden."""
        return any(path == hidden or path.startswith(hidden + b"/") for hidden in self._hidden)

    def _files(self) -> dict[bytes, tuple[Version, int | None]]:
        if self._known is not None:
            return self._known
        rows = self._database.execute("SELECT * FROM files")
        return {row[0]: (Version(*row[1:4]), row[4]) for row in rows}

    def _scan(self, known: Container[bytes]) -> tuple[dict[bytes, os.stat_result], set[bytes]]:
        """All that is to be copied, and what of that was there all along but not yet covered."""
        found: dict[bytes, os.stat_result] = {}
        adopted: set[bytes] = set()
        is_first, self._is_first_scan = self._is_first_scan, False
        dependencies = self._walk(b"", found, known, most=MOST_FILES)
        if len(found) > MOST_FILES:
            raise InvalidInput(f"{self._folder.root} has over {MOST_FILES:,} files")
        for folder in dependencies:
            # Those that the agent installs are its own, and no loss.
            if folder in known or (is_first and folder not in self._left_out):
                inside = {folder: found[folder]}
                self._walk(folder + b"/", inside, known, most=MOST_DEPENDENCY_FILES)
                if len(inside) <= MOST_DEPENDENCY_FILES or folder in known:
                    found |= inside
                    adopted.update(() if folder in known else inside)
                    continue
                self._left_out[folder] = False
            del found[folder]
        if self._database.execute("PRAGMA user_version").fetchone()[0] < _FORMAT:
            # Format 1 left repositories out. An undo must not take them for the agent's work.
            adopted.update(name for name in found if repository_of(Path(os.fsdecode(name))))
        return found, adopted

    def _walk(
        self, top: bytes, found: dict[bytes, os.stat_result], known: Container[bytes], most: int
    ) -> list[bytes]:
        """Add all under a folder to `found`. From the root, stop at dependencies and list those."""
        root, folders, dependencies = bytes(self._folder.root) + b"/", [top], []
        while folders and len(found) <= most:
            prefix = folders.pop()
            try:
                entries = {entry.name: entry for entry in os.scandir(root + prefix)}
            except OSError:
                continue
            if prefix != top:
                folder = prefix[:-1]
                is_dependency = (
                    b"pyvenv.cfg" in entries or folder.rpartition(b"/")[2] == b"node_modules"
                )
                if is_dependency and not top:
                    dependencies.append(folder)
                    continue
                if folder not in known and _is_cache_tag(entries.get(b"CACHEDIR.TAG")):
                    self._left_out[folder] = True
                    del found[folder]
                    continue
            for name, entry in entries.items():
                if name == b"__pycache__" or (path := prefix + name) in self._hidden:
                    continue
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        found[path] = entry.stat(follow_symlinks=False)
                        folders.append(path + b"/")
                    elif entry.is_symlink() or entry.is_file():
                        found[path] = entry.stat(follow_symlinks=False)
        return dependencies

    def _compare(
        self, known: dict[bytes, tuple[Version, int | None]], found: dict[bytes, os.stat_result]
    ) -> Iterator[FileChange]:
        """Bring `known` up to date. Only a file whose inode has changed is read."""
        unknown, allowance = (Version(), None), MOST_BYTES_A_STEP
        for name in filterfalse(self._is_hidden, known.keys() - found.keys()):
            self._database.execute("DELETE FROM files WHERE path = ?", [name])
            yield FileChange(Path(os.fsdecode(name)), known.pop(name)[0], Version())
        stale = [name for name, s in found.items() if known.get(name, unknown)[1] != _stamp(s)]
        for name in sorted(stale, key=lambda name: found[name].st_size):
            status, path = found[name], Path(os.fsdecode(name))
            # A second write within one tick of the disk's clock would leave the same stamp.
            tick = 0.02 if status.st_ctime_ns % 10**9 else 2
            stamp = _stamp(status) if abs(time.time() - status.st_ctime) > tick else None
            old = known.get(name, unknown)[0]
            if repository_of(path):  # History is copied whatever its size.
                new = self._version(path, status, old, status.st_size)
            else:
                new = self._version(path, status, old, min(allowance, LARGEST_FILE))
                allowance -= new.size if new != old else 0
            known[name] = new, stamp
            self._database.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", (name, *new, stamp))
            if new != old:
                yield FileChange(path, old, new)

    def _version(self, path: Path, status: os.stat_result, old: Version, most: int) -> Version:
        if stat.S_ISDIR(status.st_mode):
            return Version(status.st_mode)
        with suppress(OSError, InvalidInput):
            if stat.S_ISLNK(status.st_mode):
                with self._folder.directory(path.parent) as parent:
                    return self._kept(
                        io.BytesIO(os.fsencode(os.readlink(path.name, dir_fd=parent))), status, old
                    )
            if status.st_size <= most:
                with self._folder.reading(path) as file:
                    return self._kept(file, status, old)
        return Version(status.st_mode, status.st_size, b"not kept %d" % status.st_mtime_ns)

    def _kept(self, file: BinaryIO, status: os.stat_result, old: Version) -> Version:
        digest, size = checkpoint_files.keep(self._database, file, old.digest, old.size)
        return Version(status.st_mode, size, digest)


def repository_of(path: Path) -> Path | None:
    """The version control folder that a path is in, or is."""
    depth = next((n for n, name in enumerate(path.parts, 1) if name in REPOSITORIES), 0)
    return Path(*path.parts[:depth]) if depth else None


def outline(changes: Iterable[FileChange]) -> list[FileChange]:
    """For people: a repository's own files count as one change."""
    listed: dict[Path, FileChange] = {}
    folder = Version(stat.S_IFDIR)
    for change in changes:
        repository = repository_of(change.path) or change.path
        whole = change if repository == change.path else FileChange(repository, folder, folder)
        listed.setdefault(repository, whole)
    return list(listed.values())


def _is_object(path: Path, unless_in: Container[Path]) -> bool:
    repository = repository_of(path)
    return repository is not None and repository not in unless_in and "objects" in path.parts


def _is_cache_tag(entry: "os.DirEntry[bytes] | None") -> bool:
    with suppress(OSError):
        if entry and entry.is_file(follow_symlinks=False):
            return Path(os.fsdecode(entry.path)).read_bytes().startswith(_CACHE_TAG)
    return False


def _stamp(status: os.stat_result) -> int:
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
