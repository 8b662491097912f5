"""Where batches come from. Each is whole lines, though a file's last line may lack its end.

A source keeps no place of its own between runs: it resumes from the cursor logged with its last
batch.
"""

import os
import select
import subprocess
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fanfold.errors import FanfoldError, InvalidInput
from fanfold.message import Json
from fanfold.streams import decoding
from fanfold.streams.decoding import Decoder, Notify

_BATCH = 16 << 10
_FETCH = 16 * _BATCH
_LONGEST_LINE = 64 << 20
_PAUSE = 0.2
_UNLIKELY_REPEAT = 200


class Chunk(NamedTuple):
    text: str
    cursor: Json


class Source(ABC):
    once = True
    """What it has yielded cannot be read again."""
    ended = False
    holding = False
    """It has read part of a line that it has not yet yielded."""
    size: int | None = None
    """In bytes, where that is known."""
    offset = 0

    def __init__(self, notify: Notify, encoding: str | None = None) -> None:
        self._notify, self._encoding = notify, decoding.checked(encoding)
        self._decoder: Decoder | None = None

    def resume(self, cursor: Json) -> None:  # noqa: B027
        """Go on from the last batch that was logged."""

    @abstractmethod
    def fetch(self) -> list[Chunk]:
        """The next batches. With none to give, it pauses briefly unless it has ended."""

    def close(self) -> None:  # noqa: B027
        pass

    def _cut(self, data: bytes, last: bool) -> list[tuple[bytes, str]]:
        """Batches of whole lines, and if this is the `last` of the data, whatever is left."""
        decoder = self._decoder or Decoder.guess(data, self._encoding, self._notify)
        pieces = []
        while data and (size := decoder.whole(data, _BATCH) or len(data) * last):
            pieces.append((data[:size], decoder.text(data[:size])))
            data, self._decoder = data[size:], decoder
        if len(data) > _LONGEST_LINE:
            raise InvalidInput(f"a line is longer than {_LONGEST_LINE >> 20} MB: is this text?")
        return pieces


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
        self._path, self._follow, self._append = path, follow, append
        self._file = _opened(path)
        self._checksum = 0
        self._last_read = b""
        self._unended = False

    def resume(self, cursor: Json) -> None:
        if "offset" not in cursor:
            if not self._append:
                raise self._unknown("earlier input came from elsewhere")
        elif not self._take_up(self._file, cursor) and not self._take_up_rotated(cursor):
            if not self._append:
                raise self._unknown(
                    f"it does not begin with the {cursor['offset']:,} bytes read before"
                )
        else:
            self._decoder = Decoder(cursor["encoding"], cursor["newline"], self._notify)

    def _unknown(self, reason: str) -> InvalidInput:
        return InvalidInput(
            f"{self._path} has changed or is another file: {reason}. Use a new name to start "
            "afresh, or --append to count all of it on top of what is there"
        )

    def _take_up(self, file: BinaryIO, cursor: Json) -> bool:
        checksum, left, data = 0, cursor["offset"], b""
        while left and (data := file.read(min(left, 1 << 20))):
            checksum, left = zlib.crc32(data, checksum), left - len(data)
        if left or checksum != cursor["checksum"]:
            return False
        self._file, self._checksum, self.offset = file, checksum, cursor["offset"]
        self._last_read, self._unended = data[-_BATCH:], cursor["unended"]
        return True

    def _take_up_rotated(self, cursor: Json) -> bool:
        """A followed log that was renamed or copied aside is finished before the new one."""
        aside = sorted(self._path.parent.iterdir()) if self._follow else []
        current = self._file
        for path in aside:
            if path.name.startswith(self._path.stem) and path != self._path and path.is_file():
                if self._take_up(file := _opened(path), cursor):
                    current.close()
                    self._notify(f"the log was rotated: finishing {path} first")
                    return True
                file.close()
        return False

    def fetch(self) -> list[Chunk]:
        replaced = self._follow and self._is_replaced()  # Asked first, so its last lines are read.
        if self._is_truncated():
            if not self._follow:
                raise InvalidInput(f"{self._path} was rewritten while it was being read")
            if not self._take_up_rotated(self._cursor()):
                self._notify(f"{self._path} was truncated: lines added just before may be missed")
                self._start_over()
            return []
        self.size, wanted, pieces = os.fstat(self._file.fileno()).st_size, _FETCH, []
        while True:
            data = os.pread(self._file.fileno(), wanted, self.offset)
            at_end = len(data) < wanted
            pieces = self._cut(data, last=at_end and (replaced or not self._follow))
            if pieces or at_end:
                break
            wanted *= 2
        deliveries = [self._delivery(*piece) for piece in pieces]
        self.ended = at_end and not self._follow
        if at_end and replaced:
            self._start_over()
        elif not pieces and self._follow:
            time.sleep(_PAUSE)
        return deliveries

    def _delivery(self, data: bytes, text: str) -> Chunk:
        continues = self._unended
        self.offset, self._checksum = self.offset + len(data), zlib.crc32(data, self._checksum)
        self._last_read, self._unended = data[-_BATCH:], not text.endswith("\n")
        return Chunk(text, self._cursor() | {"continues": continues})

    def _cursor(self) -> Json:
        decoder = self._decoder or Decoder("utf-8", "\n", self._notify)
        place = {"offset": self.offset, "checksum": self._checksum, "unended": self._unended}
        return place | {"encoding": decoder.encoding, "newline": decoder.newline}

    def _is_replaced(self) -> bool:
        try:
            now = self._path.stat()
        except OSError:
            return False
        # Until the new file is written to, the writer may still hold the old one.
        return now.st_size > 0 and not os.path.samestat(now, os.fstat(self._file.fileno()))

    def _is_truncated(self) -> bool:
        size = len(self._last_read)
        return os.pread(self._file.fileno(), size, self.offset - size) != self._last_read

    def _start_over(self) -> None:
        self._file.close()
        self._file, self._decoder = _opened(self._path), None
        self.offset, self._checksum, self._last_read, self._unended = 0, 0, b"", False

    def close(self) -> None:
        self._file.close()


def _opened(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None


class Pipe(Source):
    """Standard input, or any other file that can be read only once."""

    def __init__(self, file: BinaryIO | Path, notify: Notify, encoding: str | None = None) -> None:
        super().__init__(notify, encoding)
        self._file, self._held = _opened(file) if isinstance(file, Path) else file, b""

    def resume(self, cursor: Json) -> None:
        self._notify("a pipe cannot be resumed, so all of this one counts as further lines")

    def fetch(self) -> list[Chunk]:
        parts, size = [self._held], 0
        deadline = time.monotonic() + _PAUSE
        while size < max(_FETCH, len(self._held)) and not self.ended:
            left = deadline - time.monotonic()
            if left <= 0 or not select.select([self._file], [], [], left)[0]:
                break
            parts.append(os.read(self._file.fileno(), _FETCH))
            size, self.ended = size + len(parts[-1]), not parts[-1]
        pieces = self._cut(data := b"".join(parts), last=self.ended)
        self._held = data[sum(len(piece) for piece, _ in pieces) :]
        self.offset, self.holding = self.offset + size, not self.ended
        return [Chunk(_ended(text), {}) for _, text in pieces]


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
        self._run, self._follow = run, follow
        self._previous, self._status = b"", 0

    def fetch(self) -> list[Chunk]:
        data = b""
        if not self._status:  # What a failing run printed is logged before its failure is raised.
            data, self._status = self._run()
        if self._status and not data:
            raise FanfoldError(f"the command failed, with exit status {self._status}")
        if data == self._previous and len(data) > _UNLIKELY_REPEAT:
            raise InvalidInput(
                "the command printed the same batch twice, and the second was not counted. If it "
                "prints everything in one run, pipe it in, with - for FILE"
            )
        self._previous, self.offset = data, self.offset + len(data)
        if not data and self._follow:
            time.sleep(5 * _PAUSE)
        self.ended = not data and not self._follow
        text = "".join(text for _, text in self._cut(data, last=True))
        return [Chunk(_ended(text), {})] if text else []


def shell(command: str) -> Callable[[], tuple[bytes, int]]:
    """A command that the user typed, so it runs as they would run it."""

    def run() -> tuple[bytes, int]:
        done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        return done.stdout, done.returncode

    return run


def _ended(text: str) -> str:
    return text if text.endswith("\n") else text + "\n"
