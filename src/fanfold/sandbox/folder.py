"""The working folder, as the agent itself opens it: never through a link that leads out of it.

A command may swap a folder for a link at any moment, so a checked path is then walked one name
at a time, with links refused.
"""

import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fanfold.errors import InvalidInput

_DEEPEST_HINT = 10


@dataclass(frozen=True)
class Folder:
    root: Path
    hidden: Sequence[Path] = ()
    read_only: Sequence[Path] = ()

    def find(self, name: str, *, to_write: bool = False) -> Path:
        """Where a name leads, relative to the root, if the model may go there."""
        try:
            path = Path(os.path.realpath(self.root / name))
        except ValueError:
            raise InvalidInput(f"{name!r} is not a possible name for a file") from None
        if not path.is_relative_to(self.root) or name.startswith("~/"):
            raise InvalidInput(f"{name} is outside the working folder. {self.hint(name)}")
        if self._among(path, self.hidden):
            raise InvalidInput(f"{name} is private, and not part of the work")
        if to_write and self._among(path, self.read_only):
            raise InvalidInput(f"{name} is read-only")
        return path.relative_to(self.root)

    def hint(self, name: str) -> str:
        """Small models make up a path, such as /path/to/FILE, around the name that they mean."""
        for start in range(1, len(parts := Path(name).parts[-_DEEPEST_HINT:])):
            meant = Path(*parts[start:])
            is_plain = ".." not in meant.parts and os.path.lexists(self.root / meant)
            if is_plain and not self._among(self.root / meant, self.hidden):
                return f'Did you mean "{meant}"?'
        return 'Give a path relative to the folder: read "." lists it'

    def _among(self, path: Path, places: Sequence[Path]) -> bool:
        inside = [path, *(up for up in path.parents if up.is_relative_to(self.root))]
        for place in places:
            for step in inside:
                # By identity too, for hard links and for disks that ignore case.
                with suppress(OSError):
                    if step != self.root and (step == place or step.samefile(place)):
                        return True
        return False

    @contextmanager
    def directory(self, path: Path, *, create: bool = False) -> Iterator[int]:
        opened = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in path.parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=opened)
                inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened)
                os.close(opened)
                opened = inner
            yield opened
        finally:
            os.close(opened)

    def reading(self, path: Path) -> BinaryIO:
        with self.directory(path.parent) as parent:
            # Opening a named pipe would otherwise wait for ever.
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            opened = os.open(path.name or ".", flags, dir_fd=parent)
        if not stat.S_ISREG(os.fstat(opened).st_mode):
            os.close(opened)
            raise InvalidInput(f"{path} is not a regular file")
        return os.fdopen(opened, "rb")

    @contextmanager
    def replacing(self, path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
        """Write a file whole or not at all. It keeps its mode unless one is given."""
        with self.directory(path.parent, create=True) as parent:
            with suppress(FileNotFoundError):
                old = os.stat(path.name or ".", dir_fd=parent, follow_symlinks=False)
                if not stat.S_ISREG(old.st_mode):
                    raise InvalidInput(f"{path} is not a regular file")
                mode = stat.S_IMODE(old.st_mode) if mode is None else mode
            window = f".fanfold-{secrets.token_hex(6)}"
            opened = os.open(window, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
            try:
                with os.fdopen(opened, "wb") as file:
                    if mode is not None:
                        os.fchmod(opened, mode)
                    yield file
                os.replace(window, path.name, src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                os.unlink(window, dir_fd=parent)
                raise
