"""Which version of each file the model has seen, so that it overwrites no other."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fanfold.agent.folder import Folder
from fanfold.errors import InvalidInput

_WORD = re.compile(r"""[^\s"'`;&|<>()$=]{1,255}""")
_SHOWS_FILES = re.compile(r"\s*(?:cat|nl|head|tail|sed -n)\b[^>;&]*$")
_MOST_WORDS = 50
_LARGEST = 16 << 20


class Seen:
    """A file that has not changed `since` the agent began counts as seen."""

    def __init__(self, folder: Folder, since: float, before_change: Callable[[], None]) -> None:
        self.before_change = before_change
        """Called just before any tool can change the folder."""
        self._folder, self._since = folder, since
        self._digests: dict[Path, bytes | None] = {}

    def note(self, path: Path, data: bytes | None = None) -> None:
        self._digests[path] = self._digest(path) if data is None else hashlib.sha256(data).digest()

    def is_current(self, path: Path) -> bool:
        if not (self._folder.root / path).is_file():
            return True
        if path in self._digests:
            return self._digests[path] == self._digest(path)
        return (self._folder.root / path).stat().st_ctime <= self._since

    @contextmanager
    def command(self, command: str) -> Iterator[None]:
        """The model knows what its own command does to the files that it names."""
        named = set()
        for word in _WORD.findall(command)[:_MOST_WORDS]:
            with suppress(InvalidInput, OSError):
                if self.is_current(path := self._folder.find(word)) or _SHOWS_FILES.match(command):
                    named.add(path)
        yield
        for path in named:
            if (digest := self._digest(path)) is not None:
                self._digests[path] = digest

    def _digest(self, path: Path) -> bytes | None:
        with suppress(InvalidInput, OSError), self._folder.reading(path) as file:
            return hashlib.sha256(file.read(_LARGEST + 1)).digest()
        return None
