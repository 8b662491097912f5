"""The `read`, `write` and `edit` tools. Bytes that an edit does not name stay as they were."""

import codecs
import difflib
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fanfold.agent.kit import Tool
from fanfold.agent.tools import markers
from fanfold.errors import InvalidInput, NotFound
from fanfold.sandbox import Folder, Sandbox
from fanfold.text import excerpts
from fanfold.text.markup import notice, unescape, valid

_WORD = re.compile(r"""[^\s"'`;&|<>()$=]{1,255}""")
_SHOWS_FILES = re.compile(r"\s*(?:cat|nl|head|tail|sed -n)\b[^>;&]*$")
_MOST_WORDS = 50
_LARGEST = 16 << 20
PAGE_CHARACTERS = 2000
_LARGEST_BYTES = 16 << 20
_STRAY_BYTES = 64
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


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


class Files:
    def __init__(
        self, sandbox: Sandbox, page_characters: int = PAGE_CHARACTERS, seen: Seen | None = None
    ) -> None:
        self._sandbox, self._page_characters = sandbox, page_characters
        self._seen = seen or Seen(self.folder, time.time(), lambda: None)

    @property
    def folder(self) -> Folder:
        return self._sandbox.files()

    def tools(self) -> list[Tool]:
        return [
            Tool("read", "Read a file.", {"path": str, "page": int}, self.read, ("page",)),
            Tool("write", "Write a whole file.", {"path": str, "content": str}, self.write),
            Tool(
                "edit",
                "Replace exact text in a file.",
                {"path": str, "old": str, "new": str},
                self.edit,
            ),
        ]

    def read(self, path: str, page: int = 1) -> str:
        text = self.text(path)
        try:
            shown = excerpts.page(text, page or 1, self._page_characters)
        except NotFound:
            pages = excerpts.page(text, 1, self._page_characters).pages
            raise NotFound(f"there is no page {page}: {path} has {pages}") from None
        if shown.pages == 1:
            return text or "[the file is empty]"
        lines = shown.text.removesuffix("\n")
        last = shown.first_line + lines.count("\n")
        place = f"lines {shown.first_line}-{last}, page {shown.number} of {shown.pages}"
        more = f"; read page {shown.number + 1} for more" if shown.number < shown.pages else ""
        return f"{lines}\n{notice(place + more)}"

    def text(self, path: str) -> str:
        """A whole file, or the names in a folder."""
        with _explained(path):
            found = self.folder.find(path)
            if not (self.folder.root / found).is_dir():
                text, encoding = self._load(found)
                self._seen.note(found, text.encode(encoding, "surrogateescape"))
                return valid(text).removeprefix("\ufeff")
            with self.folder.directory(found) as opened, os.scandir(opened) as entries:
                names = sorted(entry.name + "/" * entry.is_dir() for entry in entries)
            return valid("\n".join(names)) or "[the folder is empty]"

    def write(self, path: str, content: str) -> str:
        self._seen.before_change()
        with _explained(path):
            found, before = self.folder.find(path, to_write=True), ""
            with suppress(FileNotFoundError, InvalidInput):
                before = self._load(found)[0]
            markers.refuse_copies(content, before)
            if not self._seen.is_current(found):
                raise InvalidInput(
                    f"nothing was written: {path} has changed since you last saw it. Read it first"
                )
            data = unescape(content).encode()
            with self.folder.replacing(found) as file:
                file.write(data)
            self._seen.note(found, data)
        return f"Wrote {len(data)} bytes to {path}."

    def edit(self, path: str, old: str, new: str) -> str:
        self._seen.before_change()
        with _explained(path):
            found = self.folder.find(path, to_write=True)
            was_current = self._seen.is_current(found)
            text, encoding = self._load(found)
            if old not in text:
                old = unescape(old)
            if text.count("\r\n") * 2 > text.count("\n") and _crlf(old) in text:
                old, new = _crlf(old), _crlf(new)
            _check_match(path, text, old)
            if old == new:
                raise InvalidInput("`old` and `new` are the same, so nothing changed")
            markers.refuse_copies(new, old)
            data = text.replace(old, unescape(new)).encode(encoding, "surrogateescape")
            with self.folder.replacing(found) as file:
                file.write(data)
            if was_current:
                self._seen.note(found, data)
        line = text.count("\n", 0, text.index(old)) + 1
        return f"Edited {path} at line {line}."

    def _load(self, path: Path) -> tuple[str, str]:
        with self.folder.reading(path) as file:
            data = file.read(_LARGEST_BYTES + 1)
        if len(data) > _LARGEST_BYTES:
            raise InvalidInput(f"{path} is over {_LARGEST_BYTES >> 20} MB: use grep, head or sed")
        if encoding := _UTF16.get(data[:2]):
            with suppress(UnicodeError):
                return data.decode(encoding), encoding
        if b"\0" in data[:8192] or is_binary(data):
            raise InvalidInput(f"{path} is not UTF-8 text ({len(data)} bytes): try od or iconv")
        return data.decode(errors="surrogateescape"), "utf-8"


def _crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _check_match(path: str, text: str, old: str) -> None:
    if not old:
        raise InvalidInput("`old` is empty: give the text to replace, or use write")
    if old not in text:
        wanted = old.strip().partition("\n")[0][:200]
        lines = [line[:200] for line in text.splitlines()[:5000]]
        nearest = difflib.get_close_matches(wanted, lines, n=1)
        hint = f"The nearest line is:\n{valid(nearest[0])}" if nearest else "Read the file again"
        raise InvalidInput(f"`old` is not in {path}; it must match exactly. {hint}")
    if text.index(old) != text.rindex(old):
        raise InvalidInput(
            f"`old` is in {path} more than once: include more of the lines around it"
        )


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput("the text holds half of a character, so nothing was written") from None


def is_binary(data: bytes) -> bool:
    """Mostly not text. A few stray bytes are better shown as escapes."""
    sample = data[:8192].decode(errors="replace")
    return sample.count("\ufffd") + sample.count("\0") > max(_STRAY_BYTES, len(sample) // 4)
