"""A file as numbered lines, the same whatever its encoding and line ends, and readable twice."""

import codecs
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fanfold.errors import InvalidInput
from fanfold.message import Message

UNDECODED = re.compile("[\udc00-\udcff]")
"""Stands in a line for a byte that its encoding does not allow. The low half is that byte."""

_WIDTHS = {"UTF-8": 1, "UTF-16-LE": 2, "UTF-16-BE": 2, "UTF-32-LE": 4, "UTF-32-BE": 4}
_ASCII_RUN = re.compile("[ -~]{4}")
_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 200


@dataclass(frozen=True)
class Problem:
    """A part of a file that could not be read as it stands."""

    line: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


Report = Callable[[Problem], None]


class Conversation(NamedTuple):
    messages: Iterable[Message]
    title: str | None = None


class Source:
    """A file or a pipe. Each call of `lines` starts again from the top."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = "standard input" if str(path) == "-" else str(path)
        self.progress = 0.0
        """The share of the file that the latest pass has read."""
        if path.is_dir():
            raise InvalidInput(f"{path} is a folder: name one transcript file inside it")
        try:
            self._file = _open(path)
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
                if number % 64 == 0:
                    self.progress = min(1.0, os.lseek(descriptor, 0, os.SEEK_CUR) / self.size)
                # Files that were joined end to end have a byte-order mark at each seam.
                yield number, line.removesuffix("\n").lstrip("\ufeff")

    def sample(self) -> list[str]:
        """The first lines that are not blank, stripped."""
        stripped = (line.strip() for _, line in self.lines())
        return list(islice(filter(None, stripped), _SAMPLE_LINES))


@contextmanager
def reporting(report: Report, line: int, within: str = "") -> Iterator[None]:
    """Report bad input as a problem with `line`, and carry on after the block."""
    try:
        yield
    except InvalidInput as error:
        report(Problem(line, f"{within}{error}"))


def ignore(problem: Problem) -> None:
    """The report for a look ahead, whose problems the real pass will meet again."""


def _open(path: Path) -> BinaryIO:
    if str(path) == "-":
        return _spool(sys.stdin.buffer)
    if path.is_file():
        return path.open("rb")
    with path.open("rb") as pipe:
        return _spool(pipe)


def _spool(pipe: BinaryIO) -> BinaryIO:
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(pipe, copy)
    return copy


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
