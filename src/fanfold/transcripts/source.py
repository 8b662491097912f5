"""A file as numbered lines, the same whatever its encoding and line ends, and readable twice."""

import codecs
import os
import re
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.message import Message

UNDECODED = re.compile("[\udc00-\udcff]")
"""Stands in a line for a byte that its encoding does not allow. The low half is that byte."""

_WIDTHS = {"UTF-8": 1, "UTF-16-LE": 2, "UTF-16-BE": 2, "UTF-32-LE": 4, "UTF-32-BE": 4}
_ASCII_RUN = re.compile("[ -~]{4}")
_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 200
_SAMPLE_END = 500


@dataclass(frozen=True)
class Problem:
    """A part of a file that could not be read as it stands."""

    line: int
    cause: str
    is_damage: bool = True
    """Otherwise it is intact, but not of the format."""

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


OnProblem = Callable[[Problem], None]


class Thread(NamedTuple):
    messages: Iterable[Message]
    title: str | None = None


class TranscriptFile:
    """A file or a pipe. Each call of `lines` starts again from the top."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = "standard input" if str(path) == "-" else str(path)
        self.progress = 0.0
        """The share of the file that the latest pass has read."""
        self.line = 0
        """The line that it has reached."""
        if path.is_dir():
            raise InvalidInput(f"{path} is a folder: name one transcript file inside it")
        try:
            self._file = _open(path, self.name)
        except OSError as error:
            raise InvalidInput(f"cannot read {self.name}: {error.strerror}") from None
        weakref.finalize(self, self._file.close)
        self.size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        self.head = self._file.read(_SAMPLE_BYTES)
        self.encoding = _encoding(self.head)
        codecs.register_error(__name__, _mark_undecoded)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Every line with its number. Only CR and LF end a line, since JSON may hold U+2028."""
        descriptor = self._file.fileno()
        with open(descriptor, encoding=self.encoding, errors=__name__, closefd=False) as text:
            text.seek(0)
            self.progress = 0.0
            for number, line in enumerate(text, 1):
                self.line = number
                if number % 64 == 0:
                    self.progress = min(1.0, os.lseek(descriptor, 0, os.SEEK_CUR) / self.size)
                # Files that were joined end to end have a byte-order mark at each seam.
                yield number, line.removesuffix("\n").lstrip("\ufeff")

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
def reporting(report: OnProblem, line: int, within: str = "") -> Iterator[None]:
    """Report bad input as a problem with `line`, and carry on after the block."""
    try:
        yield
    except InvalidInput as error:
        report(Problem(line, f"{within}{error}", is_damage=False))


def ignore(problem: Problem) -> None:
    """The report for a look ahead, whose problems the real pass will meet again."""


def _open(path: Path, name: str) -> BinaryIO:
    if str(path) == "-":
        return _spool(sys.stdin.buffer, name)
    if not path.is_file():
        with path.open("rb") as pipe:
            return _spool(pipe, name)
    _check_size(size := path.stat().st_size, name)
    if size > limits.DOCUMENT:
        with path.open("rb") as file:
            deque(_checked_blocks(file, name), maxlen=0)
    return path.open("rb")


def _spool(pipe: BinaryIO, name: str) -> BinaryIO:
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.TemporaryFile())
        copy.writelines(_checked_blocks(pipe, name))
        stack.pop_all()
    return copy


def _checked_blocks(file: BinaryIO, name: str) -> Iterator[bytes]:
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


def _encoding(head: bytes) -> str:
    """The encoding in which ASCII shows soonest, as every format opens with some.

    This needs no byte-order mark, and is not misled by damage that looks like one.
    """

    def first_ascii(encoding: str) -> int:
        run = _ASCII_RUN.search(head.decode(encoding, "replace"))
        return run.start() * _WIDTHS[encoding] if run else len(head)

    return min(_WIDTHS, key=first_ascii)


def _mark_undecoded(error: UnicodeError) -> tuple[str, int]:
    """Like "surrogateescape", which gives up on UTF-16 and UTF-32."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end
