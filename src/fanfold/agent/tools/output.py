"""A command's output, in bounded memory however much there is, and as valid text whatever it is."""

import os
import select
import threading
from typing import IO

from fanfold.window.markup import notice

KEPT_BYTES = 4 << 20
_CHUNK = 1 << 16
_BINARY_SAMPLE = 64


class Output:
    """Drains a pipe, so that its writer never blocks, and keeps the start and the end."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._kept, self._dropped = bytearray(), 0
        self._lock = threading.Lock()
        os.set_blocking(pipe.fileno(), False)
        # A file of its own, since the pipe may be closed while the thread is waiting on it.
        threading.Thread(target=self._drain, args=[os.dup(pipe.fileno())], daemon=True).start()

    def take(self) -> str:
        """What has been written since the last time."""
        for _ in range(16):  # A full pipe, but not all that an endless writer can add.
            if not self._read(self._pipe.fileno()):
                break
        with self._lock:
            kept, dropped = bytes(self._kept), self._dropped
            self._kept, self._dropped = bytearray(), 0
        if is_binary(kept):
            start = kept[:_BINARY_SAMPLE].hex(" ")
            return f"[{len(kept) + dropped} bytes of binary output, starting {start}]"
        if not dropped:
            return _text(kept)
        half = KEPT_BYTES // 2
        gap = notice(f"bytes {half + 1}-{half + dropped} were not kept; send long output to a file")
        return f"{_text(kept[:half])}\n{gap}\n{_text(kept[half:])}"

    def _drain(self, pipe: int) -> None:
        while select.select([pipe], [], []) and self._read(pipe) != b"":
            pass
        os.close(pipe)

    def _read(self, pipe: int) -> bytes | None:
        with self._lock:
            try:
                chunk = os.read(pipe, _CHUNK)
            except BlockingIOError:
                return None
            self._kept += chunk
            if (excess := len(self._kept) - KEPT_BYTES) > 0:
                del self._kept[KEPT_BYTES // 2 : KEPT_BYTES // 2 + excess]
                self._dropped += excess
            return chunk


def is_binary(data: bytes) -> bool:
    """Mostly not text. A few stray bytes are better shown as escapes."""
    sample = data[:8192].decode(errors="replace")
    return sample.count("\ufffd") + sample.count("\0") > max(_BINARY_SAMPLE, len(sample) // 4)


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace").replace("\0", r"\x00")
