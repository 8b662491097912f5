"""The `read`, `write` and `edit` tools. Bytes that an edit does not name stay as they were."""

import codecs
import hashlib
import heapq
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from fanfold.agent.kit import Tool
from fanfold.agent.tools import markers
from fanfold.errors import InvalidInput
from fanfold.sandbox import Folder, Sandbox
from fanfold.text.encoding import decode, encoding_of
from fanfold.text.markup import notice, unescape, valid

_WORD = re.compile(r"""[^\s"'`;&|<>()$=]{1,255}""")
_SHOWS_FILES = re.compile(r"\s*(?:cat|nl|head|tail|sed -n)\b[^>;&]*$")
_MOST_WORDS = 50
PAGE_CHARACTERS = 2000
_LARGEST_BYTES = 16 << 20
_STRAY_BYTES = 64
_UNDECODED = re.compile("[\udc80-\udcff]")
_CANDIDATES, _LONGEST_HINT = 100, 1500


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
            return hashlib.sha256(file.read(_LARGEST_BYTES + 1)).digest()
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
            Tool(
                "read",
                "Read a file, or limit lines from line offset.",
                {"path": str, "offset": int, "limit": int},
                self.read,
                optional=("offset", "limit"),
            ),
            Tool("write", "Write a whole file.", {"path": str, "content": str}, self.write),
            Tool(
                "edit",
                "Replace exact text in a file.",
                {"path": str, "old": str, "new": str},
                self.edit,
            ),
        ]

    def read(self, path: str, offset: int = 1, limit: int = 0) -> str:
        if offset < 0 or limit < 0:
            raise InvalidInput("`offset` and `limit` cannot be negative. The first line is 1")
        if not os.path.lexists(self.folder.root / self.folder.find(path)):
            raise InvalidInput(f"{path}: No such file. {self.folder.hint(path)}")
        if not (text := self._contents(path)):
            return "[the file is empty]"
        lines, first = text.removesuffix("\n").split("\n"), max(offset, 1)
        if first > len(lines):
            raise InvalidInput(f"there is no line {first}: {path} has {len(lines)}")
        room, wanted = self._page_characters, lines[first - 1 :][: limit or None]
        ends = accumulate(len(line) + 1 for line in wanted[:room])
        count = sum(end <= room + 1 for end in ends) or 1
        shown, last = "\n".join(wanted[:count]), first + count - 1
        notes = [f"read offset {last + 1} for more"] * (last < len(lines))
        if len(shown) > room:
            notes.append(f"only the first {room} of its {len(shown)} characters: use cut -c")
        if stray := _UNDECODED.search(shown):
            line = first + shown.count("\n", 0, stray.start())
            notes.append(f"line {line} is not UTF-8, and \ufffd stands for such bytes")
        if first == 1 and not notes:
            return valid(text)
        place = "; ".join([f"lines {first}-{last} of {len(lines)}", *notes])
        return f"{valid(shown[:room])}\n{notice(place)}"

    def text(self, path: str) -> str:
        """A whole file, for fanfold's own use. Every byte of it must be text."""
        with _explained(path):
            data = self._bytes(found := self.folder.find(path))
        self._seen.note(found, data)
        return decode(data, path, option=False)

    def _contents(self, path: str) -> str:
        """A whole file, or the names in a folder."""
        with _explained(path):
            found = self.folder.find(path)
            if not (self.folder.root / found).is_dir():
                text, encoding = self._load(found)
                self._seen.note(found, text.encode(encoding, "surrogateescape"))
                return text.removeprefix("\ufeff")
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
            if content.count("\ufffd") > before.count("\ufffd") and _UNDECODED.search(before):
                raise InvalidInput(
                    f"nothing was written: \ufffd stands for bytes of {path} that are not UTF-8. "
                    "Use edit, which keeps them"
                )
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

    def _bytes(self, path: Path) -> bytes:
        with self.folder.reading(path) as file:
            data = file.read(_LARGEST_BYTES + 1)
        if len(data) > _LARGEST_BYTES:
            raise InvalidInput(f"{path} is over {_LARGEST_BYTES >> 20} MB: use grep, head or sed")
        return data

    def _load(self, path: Path) -> tuple[str, str]:
        """The text, with its byte-order mark, and the codec that gives the same bytes back."""
        data = self._bytes(path)
        encoding = encoding_of(data).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            is_little = data.startswith(codecs.BOM_UTF16_LE)
            encoding += "-le" if is_little else "-be"
        with suppress(UnicodeError):
            text = data.decode(encoding, "surrogateescape")
            if "\0" not in text[:8192] and not (encoding == "utf-8" and is_binary(data)):
                return text, encoding
        raise InvalidInput(f"{path} is not UTF-8 text ({len(data)} bytes): try od or iconv")


def _crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _check_match(path: str, text: str, old: str) -> None:
    if not old:
        raise InvalidInput("`old` is empty: give the text to replace, or use write")
    if old not in text:
        raise InvalidInput(f"`old` is not in {path}; it must match exactly. {_nearest(text, old)}")
    if text.index(old) != text.rindex(old):
        first, last = (text.count("\n", 0, at) + 1 for at in (text.index(old), text.rindex(old)))
        raise InvalidInput(
            f"`old` is in {path} more than once, first at line {first} and last at line {last}: "
            "include more of the lines around it"
        )


def _nearest(text: str, old: str) -> str:
    """The run of lines, as many as `old` has, that shares the most trigrams with it."""
    lines, size = text.split("\n"), old.strip("\n").count("\n") + 1
    wanted = Counter(_trigrams(old))
    distinct = set(wanted)
    shared = [0, *accumulate(len(distinct.intersection(_trigrams(line))) for line in lines)]

    def likeness(start: int) -> float:
        found = Counter(_trigrams("".join(lines[start : start + size])))
        # What else the lines hold counts for little, since `old` may be part of a line.
        return (found & wanted).total() / (wanted.total() + (found - wanted).total() / 10 or 1)

    size = min(size, len(lines))
    starts = range(len(lines) - size + 1)
    start = max(
        heapq.nlargest(_CANDIDATES, starts, key=lambda at: shared[at + size] - shared[at]),
        key=likeness,
    )
    if likeness(start) < 0.3:
        return "Nothing there is like it: read the file again"
    place = f"line {start + 1}" if size == 1 else f"lines {start + 1}-{start + size}"
    nearest = valid("\n".join(lines[start : start + size])).replace("\r", "")
    cut = f"\n{notice('cut short: read these lines')}" * (len(nearest) > _LONGEST_HINT)
    return f"The nearest text, at {place}, is:\n{nearest[:_LONGEST_HINT]}{cut}"


def _trigrams(text: str) -> list[str]:
    """Without white space, which is what a model most often gets wrong."""
    bare = "".join(text.split())
    return [bare[at : at + 3] for at in range(len(bare) - 2)]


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
