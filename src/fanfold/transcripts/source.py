"""A file, or each file of an export, as numbered lines that can be read more than once."""

import codecs
import os
import re
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.message import Message
from fanfold.text.encoding import encoding_of, undecodable

UNDECODED = re.compile("\udcff")
"""Stands in a line for bytes that its encoding does not allow."""

_EXPORTED = re.compile(r"conversations(?:-(\d+))?\.json")
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 200
_SAMPLE_END = 500


@dataclass(frozen=True)
class Problem:
    """A part of a file that could not be read as it stands."""

    line: int
    cause: str
    is_damage: bool = True
    """Otherwise it is intact, but not of the format or not in the encoding."""
    file: str | None = None
    """Which of an export's files it is in."""

    def __str__(self) -> str:
        where = f"line {self.line} of {self.file}" if self.file else f"line {self.line}"
        return f"{where}: {self.cause}"


class Skipped(NamedTuple):
    """Records that were understood, and are no part of the conversation."""

    reason: str
    """What they are, to follow a number: "from rewound turns"."""
    records: int = 1


EMPTY = Skipped("with nothing in them")
OWN_SUMMARY = Skipped("of the program's own summaries")

Report = Callable[[Problem | Skipped], None]
"""Each record that a reader makes no message of goes here."""


class Thread(NamedTuple):
    messages: Iterable[Message]
    title: str | None = None


class TranscriptFile:
    """A file or a pipe. Each call of `lines` starts again from the top."""

    def __init__(self, file: IO[bytes], path: PurePath, encoding: str | None) -> None:
        self.path = path
        self.name = _name(path)
        self.progress = 0.0
        """The share of the file that the latest pass has read."""
        self.line = 0
        """The line that it has reached."""
        self.is_cut = False
        """Whether that line has no line end."""
        self._file = file
        weakref.finalize(self, file.close)
        self.size = file.seek(0, os.SEEK_END)
        file.seek(0)
        head = file.read(_SAMPLE_BYTES)
        if head.startswith(_COMPRESSED):
            raise InvalidInput(f"{self.name} is compressed: unpack it first")
        # A crash can leave a block of zeros, which says nothing about the encoding.
        self.encoding = encoding_of(b"" if head.startswith(bytes(4)) else head, encoding)
        codecs.register_error(__name__, _mark_undecoded)

    @property
    def undecodable(self) -> str:
        """The cause to report for a line that holds `UNDECODED`."""
        encoding = self.encoding.removesuffix("-sig").upper()
        return f"not valid {encoding}: name the file's encoding with --encoding, such as cp1252"

    def lines(self) -> Iterator[tuple[int, str]]:
        """Every line with its number. Only CR and LF end a line, since JSON may hold U+2028."""
        descriptor = self._file.fileno()
        with open(descriptor, encoding=self.encoding, errors=__name__, closefd=False) as text:
            text.seek(0)
            self.progress, self.line = 0.0, 0
            try:
                for number, line in enumerate(text, 1):
                    self.line, self.is_cut = number, not line.endswith("\n")
                    if number % 64 == 0:
                        self.progress = min(1.0, os.lseek(descriptor, 0, os.SEEK_CUR) / self.size)
                    # Files that were joined end to end have a byte-order mark at each seam.
                    yield number, line.removesuffix("\n").lstrip("\ufeff")
            except UnicodeError:  # Such as UTF-16 with no byte-order mark.
                raise undecodable(self.name, self.line + 1, self.encoding) from None

    def text(self) -> str:
        """All the lines as one. They are joined in steps, as each by itself costs 50 bytes more."""
        lines = (line for _, line in self.lines())
        return "\n".join(map("\n".join, iter(lambda: list(islice(lines, _SAMPLE_LINES)), [])))

    def sample(self) -> list[str]:
        """The first lines that are not blank, stripped, and if long without their middles."""
        stripped = filter(None, (line.strip() for _, line in self.lines()))
        ends = (
            line[:_SAMPLE_END] + line[max(_SAMPLE_END, len(line) - _SAMPLE_END) :]
            for line in stripped
        )
        return list(islice(ends, _SAMPLE_LINES))


@contextmanager
def reporting(report: Report, line: int, within: str = "") -> Iterator[None]:
    """Report bad input as a problem with `line`, and carry on after the block."""
    try:
        yield
    except InvalidInput as error:
        report(Problem(line, f"{within}{error}", is_damage=False))


def ignore(problem: Problem | Skipped) -> None:
    """The report for a look ahead, whose problems the real pass will meet again."""


def open_files(path: Path, encoding: str | None) -> list[TranscriptFile]:
    """One file, or the conversations of an export, zipped or unpacked."""
    name = _name(path)
    try:
        if path.is_dir():
            found = [file for pattern in ("*.json", "*/*.json") for file in path.glob(pattern)]
            files = [path / file for file in _exported([f.relative_to(path) for f in found], name)]
            return [TranscriptFile(_open(file, str(file)), file, encoding) for file in files]
        file = _open(path, name)
        file.seek(0)
        if file.read(4) != b"PK\x03\x04":
            return [TranscriptFile(file, path, encoding)]
        with file, zipfile.ZipFile(file) as archive:
            members = {PurePath(member): member for member in archive.namelist()}
            return [
                TranscriptFile(_spool(archive.open(members[member]), name), member, encoding)
                for member in _exported(list(members), name)
            ]
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InvalidInput(f"cannot unzip {name}, which may be incomplete: {error}") from None


def _name(path: PurePath) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _exported(paths: list[PurePath], name: str) -> list[PurePath]:
    numbers = {p: int(found[1] or -1) for p in paths if (found := _EXPORTED.fullmatch(p.name))}
    if not numbers:
        raise InvalidInput(
            f"{name} holds no conversations.json or conversations-000.json, as an export from "
            "ChatGPT or Claude.ai would: name one transcript file"
        )
    depth = min(len(path.parts) for path in numbers)  # Any deeper is a file that was uploaded.
    return sorted(
        (p for p in numbers if len(p.parts) == depth), key=lambda p: (p.parent, numbers[p])
    )


def _open(path: Path, name: str) -> IO[bytes]:
    if str(path) == "-":
        return _spool(sys.stdin.buffer, name)
    if not path.is_file():
        with path.open("rb") as pipe:
            return _spool(pipe, name)
    _check_size(size := path.stat().st_size, name)
    if size > limits.DOCUMENT and not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            deque(_checked_blocks(file, name), maxlen=0)
    return path.open("rb")


def _spool(pipe: IO[bytes], name: str) -> IO[bytes]:
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.TemporaryFile())
        copy.writelines(_checked_blocks(pipe, name))
        stack.pop_all()
    return copy


def _checked_blocks(file: IO[bytes], name: str) -> Iterator[bytes]:
    """Find a line that is too long without ever holding it."""
    size = line_start = 0
    while block := file.read(_SAMPLE_BYTES):
        if (end := max(block.rfind(b"\n"), block.rfind(b"\r"))) >= 0:
            line_start = size + end + 1
        _check_size(size := size + len(block), name)
        if size - line_start > limits.DOCUMENT:
            raise too_much_at_once(f"a line of {name}")
        yield block


def _check_size(size: int, name: str) -> None:
    if size > limits.FILE:
        raise InvalidInput(f"{name} has more than {limits.FILE:,} bytes: import it in parts")


def too_much_at_once(what: str) -> InvalidInput:
    return InvalidInput(
        f"{what} has more than {limits.DOCUMENT:,} bytes, too many to hold in memory: "
        "give each message or conversation a line of its own"
    )


def _mark_undecoded(error: UnicodeError) -> tuple[str, int]:
    """Marks the place for the readers to report. "surrogateescape" gives up on UTF-16."""
    assert isinstance(error, UnicodeDecodeError)
    return "\udcff", error.end
