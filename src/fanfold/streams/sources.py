"""Where batches come from. Each is whole lines, though a file's last line may lack its end.

A source keeps no place of its own between runs: it resumes from the cursor logged with its last
batch.
"""

import codecs
import gzip
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fanfold.errors import FanfoldError, InvalidInput
from fanfold.message import Json
from fanfold.text.encoding import encoding_of, undecodable

Notify = Callable[[str], object]

_BATCH = 16 << 10
_FETCH = 16 * _BATCH
_LONGEST_LINE = 64 << 20
_PAUSE = 0.2
_UNLIKELY_REPEAT = 200
_PACKED = (
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
    b"BZh91AY",
    b"%PDF-",
    b"\x7fELF",
)
_ROTATED = r"[._-]\d[\d._T-]*"


class Chunk(NamedTuple):
    text: str
    cursor: Json


class Source(ABC):
    follows = False
    """It waits for more at its end, and so never ends."""
    once = True
    """What it has yielded cannot be read again."""
    ended = False
    holding = False
    """It has read part of a line that it has not yet yielded."""
    size: int | None = None
    """In bytes, where that is known."""
    offset = 0
    name = "the input"
    undecoded: Json | None = None
    """What it read and could not decode, if that cannot be read again. The next run gets it."""

    def __init__(self, notify: Notify, encoding: str | None = None) -> None:
        self._notify, self._given = notify, encoding and encoding_of(b"", encoding)
        self._encoding, self._newline = "", "\n"
        self._lines = 0

    def resume(self, cursor: Json) -> None:  # noqa: B027
        """Go on from the last batch that was logged."""

    @abstractmethod
    def fetch(self) -> list[Chunk]:
        """The next batches. With none to give, it pauses briefly unless it has ended."""

    def close(self) -> None:  # noqa: B027
        pass

    def _cut(self, data: bytes, last: bool) -> list[tuple[bytes, str]]:
        """Batches of whole lines, and if this is the `last` of the data, whatever is left."""
        encoding, newline = (self._encoding, self._newline) if self._encoding else self._form(data)
        pieces, lines = [], self._lines
        while data and (size := _whole_lines(data, newline.encode(encoding)) or len(data) * last):
            decoder = codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(data[:size], final=self.once)
            except UnicodeDecodeError as error:
                lines += data[: error.start].decode(encoding).count(newline)
                raise undecodable(self.name, lines + 1, encoding) from None
            if decoder.getstate()[0]:
                self._notify(
                    f"line {lines + 1:,} of {self.name} stops inside a character, so it is left "
                    "for the next run. If the file is complete, give its --encoding"
                )
                break
            # A byte-order mark can open any line of files that were joined together.
            text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
            text = text.replace("\r\n", "\n").replace(newline, "\n").removesuffix("\r")
            pieces.append((data[:size], text))
            data, lines = data[size:], lines + text.count("\n")
        if len(data) > _LONGEST_LINE:
            raise InvalidInput(f"a line is longer than {_LONGEST_LINE >> 20} MB: is this text?")
        if pieces:
            self._encoding, self._newline, self._lines = encoding, newline, lines
        return pieces

    def _keep(self, data: bytes, place: Json) -> None:
        if not data.startswith(_PACKED) and len(data) <= _LONGEST_LINE:
            self.undecoded = place | {"data": data.decode("latin-1")}

    def _form(self, head: bytes) -> tuple[str, str]:
        """The encoding, with its byte order since later batches have no mark, and the line end."""
        if head.startswith(_PACKED):
            raise InvalidInput(
                "the input is compressed or binary: pipe it in as text, with - for FILE"
            )
        encoding = encoding_of(head, self._given).removesuffix("-sig")
        if encoding in ("utf-16", "utf-32"):
            encoding += "-be" if head.startswith((codecs.BOM_UTF16_BE, b"\0")) else "-le"
        has_returns = "\r".encode(encoding) in head[:-1] and "\n".encode(encoding) not in head
        return encoding, "\r" if has_returns else "\n"


def _whole_lines(data: bytes, ending: bytes) -> int:
    """How many bytes of whole lines: about a batch, or one longer line, or none."""
    at = data.rfind(ending, 0, _BATCH)
    while at > 0 and at % len(ending):
        at = data.rfind(ending, 0, at + len(ending) - 1)
    if at < 0:
        at = data.find(ending)
        while at > 0 and at % len(ending):
            at = data.find(ending, at + 1)
    return 0 if at < 0 else at + len(ending)


class File(Source):
    """Resumes only if every byte that was read before is still the same."""

    once = False

    def __init__(
        self,
        path: Path,
        notify: Notify,
        encoding: str | None = None,
        *,
        follow: bool = False,
        append: bool = False,
    ) -> None:
        super().__init__(notify, encoding)
        self._path, self.follows, self._append = path, follow, append
        self.name, self._file = str(path), _opened(path)
        self._aside: Path | None = None
        """The rotated file that is being read, if it is one."""
        self._checksum = 0
        self._last_read = b""
        self._unended = False

    def resume(self, cursor: Json) -> None:
        if "offset" not in cursor:
            if not self._append:
                raise self._unknown("earlier input came from elsewhere")
        elif (
            self._append and not self.follows and cursor.get("file") not in (None, self._identity())
        ):
            if cursor["file"][1] == self._identity()[1] and self._begins_with(self._file, cursor):
                raise InvalidInput(
                    f"{self._path} may be the file read before, renamed. Leave out --append to go "
                    "on where that stopped, or append a copy of it to count all of it"
                )
        elif self._take_up(self._file, cursor) or self._take_up_rotated(cursor):
            if self._append:
                self._notify(f"the first {self.offset:,} bytes of {self._path} were counted before")
        elif not self._append:
            raise self._unknown(
                f"it does not begin with the {cursor['offset']:,} bytes read before"
            )

    def _unknown(self, reason: str) -> InvalidInput:
        return InvalidInput(
            f"{self._path} has changed or is another file: {reason}. Use a new name to start "
            "afresh, or --append to count all of it on top of what is there"
        )

    def _identity(self) -> list[int]:
        return [zlib.crc32(bytes(self._path.resolve())), os.fstat(self._file.fileno()).st_ino]

    def _begins_with(self, file: BinaryIO, cursor: Json) -> bool:
        checksum, left = 0, cursor["offset"]
        while left and (data := file.read(min(left, 1 << 20))):
            checksum, left = zlib.crc32(data, checksum), left - len(data)
        return not left and checksum == cursor["checksum"]

    def _take_up(self, file: BinaryIO, cursor: Json) -> bool:
        if not self._begins_with(file, cursor):
            return False
        self._file, self._checksum, self.offset = file, cursor["checksum"], cursor["offset"]
        self._last_read = os.pread(
            file.fileno(), min(_BATCH, self.offset), max(0, self.offset - _BATCH)
        )
        self._encoding, self._newline = cursor["encoding"], cursor["newline"]
        if self._given and not self._given.startswith(("utf-16", "utf-32")):
            self._encoding = self._given.removesuffix("-sig")
        self._unended, self._lines = cursor["unended"], cursor.get("lines", 0)
        return True

    def _take_up_rotated(self, cursor: Json) -> bool:
        """A followed log that was renamed or copied aside is finished before the newer ones."""
        aside = sorted(self._path.parent.iterdir()) if self.follows else []
        current = self._file
        for path in aside:
            if path.name.startswith(self._path.stem) and path != self._path and path.is_file():
                if self._take_up(file := _opened(path, unpack=True), cursor):
                    current.close()
                    self._aside = path
                    self._notify(f"the log was rotated: finishing {path} first")
                    return True
                file.close()
        return False

    def _next_rotated(self) -> Path | None:
        """The oldest rotated log that is newer than the file just finished."""
        name, stem, suffix = map(re.escape, (self._path.name, self._path.stem, self._path.suffix))
        pattern = re.compile(rf"(?:{name}{_ROTATED}|{stem}{_ROTATED}{suffix})(?:\.\w+)?")
        found = {p: p.stat() for p in self._path.parent.iterdir() if pattern.fullmatch(p.name)}
        finished = os.fstat(self._file.fileno())
        own = next((p for p in found if os.path.samestat(found[p], finished)), self._aside)

        def age(path: Path | None, status: os.stat_result) -> tuple[int, int]:
            """Where times tie, the higher number is the older log and the later date the newer."""
            digits = re.sub(r"\D", "", path.name.removeprefix(self._path.stem)) if path else ""
            return status.st_mtime_ns, int(digits or 0) * (1 if len(digits) > 5 else -1)

        newer = [p for p in found if p != own and age(p, found[p]) > age(own, finished)]
        return min(newer, key=lambda path: age(path, found[path]), default=None)

    def fetch(self) -> list[Chunk]:
        replaced = self.follows and self._is_replaced()  # Asked first, so its last lines are read.
        if self._is_truncated():
            if not self.follows:
                raise InvalidInput(f"{self._path} was rewritten while it was being read")
            if not self._take_up_rotated(self._cursor()):
                self._notify(f"{self._path} was truncated: lines added just before may be missed")
                self._start_over()
            return []
        self.size, wanted, pieces = os.fstat(self._file.fileno()).st_size, _FETCH, []
        while True:
            data = os.pread(self._file.fileno(), wanted, self.offset)
            at_end = len(data) < wanted
            pieces = self._cut(data, last=at_end and (replaced or not self.follows))
            if pieces or at_end:
                break
            wanted *= 2
        deliveries = [self._delivery(*piece) for piece in pieces]
        self.ended = at_end and not self.follows
        if at_end and replaced and not pieces:  # So that a failure here cannot lose any.
            self._start_over(self._next_rotated())
        elif not pieces and self.follows:
            time.sleep(_PAUSE)
        return deliveries

    def _delivery(self, data: bytes, text: str) -> Chunk:
        continues = self._unended
        self.offset, self._checksum = self.offset + len(data), zlib.crc32(data, self._checksum)
        self._last_read, self._unended = data[-_BATCH:], not text.endswith("\n")
        return Chunk(text, self._cursor() | {"continues": continues})

    def _cursor(self) -> Json:
        place = {"offset": self.offset, "checksum": self._checksum, "unended": self._unended}
        form = {"encoding": self._encoding or "utf-8", "newline": self._newline}
        return place | form | {"lines": self._lines, "file": self._identity()}

    def _is_replaced(self) -> bool:
        try:
            now = self._path.stat()
        except OSError:
            return False
        if os.path.samestat(now, os.fstat(self._file.fileno())):
            return False
        # Until a newer file is written to, the writer may still hold the old one.
        return now.st_size > 0 or self._next_rotated() is not None

    def _is_truncated(self) -> bool:
        size = len(self._last_read)
        return os.pread(self._file.fileno(), size, self.offset - size) != self._last_read

    def _start_over(self, aside: Path | None = None) -> None:
        file = _opened(aside or self._path, unpack=bool(aside))
        if aside:
            self._notify(f"the log was rotated again: reading {aside} next")
        self._file.close()
        self._file, self._aside, self._encoding, self._lines = file, aside, "", 0
        self.offset, self._checksum, self._last_read, self._unended = 0, 0, b"", False

    def close(self) -> None:
        self._file.close()


def _opened(path: Path, unpack: bool = False) -> BinaryIO:
    try:
        if not (unpack and path.suffix == ".gz"):
            return path.open("rb")
        plain, status = tempfile.TemporaryFile(), path.stat()  # noqa: SIM115
        with gzip.open(path) as packed:
            shutil.copyfileobj(packed, plain)
        plain.seek(0)
        os.utime(plain.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        return plain
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None


class Pipe(Source):
    """Standard input, or any other file that can be read only once."""

    def __init__(self, file: BinaryIO | Path, notify: Notify, encoding: str | None = None) -> None:
        super().__init__(notify, encoding)
        self._file, self._held = _opened(file) if isinstance(file, Path) else file, b""
        self._head, self._checksum = b"", 0

    def resume(self, cursor: Json) -> None:
        if not self.undecoded:
            self._notify("a pipe cannot be resumed, so all of this one counts as further lines")

    def fetch(self) -> list[Chunk]:
        if self.undecoded:
            self._take_up(self.undecoded)
        parts, size = [self._held], 0
        deadline = time.monotonic() + _PAUSE
        while size < max(_FETCH, len(self._held)) and not self.ended:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._file], [], [], left)[0]:
                break
            parts.append(os.read(self._file.fileno(), _FETCH))
            size, self.ended = size + len(parts[-1]), not parts[-1]
            self._count(parts[-1])
        pieces = self._cut_or_keep(data := b"".join(parts))
        self._held, self.holding = data[sum(len(piece) for piece, _ in pieces) :], not self.ended
        return [Chunk(_ended(text), {}) for _, text in pieces]

    def _count(self, data: bytes) -> None:
        self._head += data[: _UNLIKELY_REPEAT - len(self._head)]
        self.offset, self._checksum = self.offset + len(data), zlib.crc32(data, self._checksum)

    def _cut_or_keep(self, data: bytes) -> list[tuple[bytes, str]]:
        try:
            pieces = self._cut(data, last=self.ended)
        except InvalidInput:
            read = {"offset": self.offset, "checksum": self._checksum, "lines": self._lines}
            self._keep(data, read | {"head": zlib.crc32(self._head)})
            raise
        self.undecoded = None
        return pieces

    def _take_up(self, kept: Json) -> None:
        """If the last run's input is piped in again, the part that it read is passed over."""

        def read_to(offset: int) -> None:
            while self.offset < offset and (
                data := os.read(self._file.fileno(), min(_FETCH, offset - self.offset))
            ):
                self._count(data)

        self._held, self._lines = kept["data"].encode("latin-1"), kept.get("lines", 0)
        self._cut(self._held, last=False)  # Nothing more is read if that still cannot be decoded.
        read_to(min(kept.get("offset", 0), _UNLIKELY_REPEAT))
        self._lines = kept.get("lines", 0)
        if zlib.crc32(self._head) != kept.get("head"):
            ending = self._newline.encode(self._encoding or "utf-8")
            self._held = self._held.removesuffix(ending) + ending + self._head
            return
        read_to(kept["offset"])
        if self._checksum != kept["checksum"]:
            raise InvalidInput(
                "this input begins as the last did, and then differs: use a new name"
            )
        self._notify(f"the first {self.offset:,} bytes were read by the last run, and count once")


class CommandSource(Source):
    """Each run prints the next batch, and one that prints nothing is the end.

    `run` gives a run's output and exit status.
    """

    def __init__(
        self,
        run: Callable[[], tuple[bytes, int]],
        notify: Notify,
        encoding: str | None = None,
        *,
        follow: bool = False,
    ) -> None:
        super().__init__(notify, encoding)
        self._run, self.follows = run, follow
        self._previous, self._status = b"", 0

    def fetch(self) -> list[Chunk]:
        data = self.undecoded["data"].encode("latin-1") if self.undecoded else b""
        if not (
            data or self._status
        ):  # What a failing run printed is logged before its failure is raised.
            data, self._status = self._run()
        if self._status and not data:
            raise FanfoldError(f"the command failed, with exit status {self._status}")
        if data == self._previous and len(data) > _UNLIKELY_REPEAT:
            raise InvalidInput(
                "the command printed the same batch twice, and the second was not counted. If it "
                "prints everything in one run, pipe it in, with - for FILE"
            )
        self._previous, self.offset = data, self.offset + len(data)
        if not data and self.follows:
            time.sleep(5 * _PAUSE)
        self.ended = not data and not self.follows
        try:
            text = "".join(text for _, text in self._cut(data, last=True))
        except InvalidInput:
            self._keep(data, {})
            raise
        self.undecoded = None
        return [Chunk(_ended(text), {})] if text else []


def shell(command: str) -> Callable[[], tuple[bytes, int]]:
    """A command that the user typed, so it runs as they would run it."""

    def run() -> tuple[bytes, int]:
        done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        return done.stdout, done.returncode

    return run


def _ended(text: str) -> str:
    return text if text.endswith("\n") else text + "\n"
