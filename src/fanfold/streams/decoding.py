"""From a source's bytes to whole lines of text, each ending in a line feed."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass

from fanfold.errors import InvalidInput

Notify = Callable[[str], object]

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_PACKED = (
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
    b"BZh91AY",
    b"%PDF-",
    b"\x7fELF",
)


@dataclass
class Decoder:
    encoding: str
    newline: str
    notify: Notify
    _warned: bool = False

    @classmethod
    def guess(cls, head: bytes, given: str | None, notify: Notify) -> "Decoder":
        if head.startswith(_PACKED):
            raise InvalidInput(
                "the input is compressed or binary: pipe it in as text, with - for FILE"
            )
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
        if not encoding and given not in (None, "utf-16", "utf-32", "utf-8-sig"):
            encoding = given
        if not encoding:
            even, odd = head[:400:2].count(0), head[1:400:2].count(0)
            wide = abs(even - odd) * 4 > len(head[:400])
            encoding = ("utf-16-be" if even > odd else "utf-16-le") if wide else "utf-8"
        text = head.decode(encoding, "replace")
        return cls(encoding, "\r" if "\n" not in text and "\r" in text[:-1] else "\n", notify)

    def whole(self, data: bytes, within: int) -> int:
        """How many bytes of whole lines: about `within`, or one longer line, or none."""
        ending = self.newline.encode(self.encoding)
        at = data.rfind(ending, 0, within)
        while at > 0 and at % len(ending):
            at = data.rfind(ending, 0, at + len(ending) - 1)
        if at < 0:
            at = data.find(ending)
            while at > 0 and at % len(ending):
                at = data.find(ending, at + 1)
        return 0 if at < 0 else at + len(ending)

    def text(self, data: bytes) -> str:
        try:
            text = data.decode(self.encoding)
        except UnicodeDecodeError:
            text = self._damaged(data)
        # A byte-order mark can open any line of files that were joined together.
        text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
        text = text.replace("\r\n", "\n").replace(self.newline, "\n")
        return text.removesuffix("\r")

    def _damaged(self, data: bytes) -> str:
        is_utf8 = self.encoding == "utf-8"
        if not self._warned:
            self._warned = True
            done = "read as Windows-1252" if is_utf8 else "marked with U+FFFD"
            self.notify(f"some lines are not {self.encoding}, and were {done}; see --encoding")
        if not is_utf8:
            return data.decode(self.encoding, "replace")
        return "".join(map(_line, data.splitlines(keepends=True)))


def _line(data: bytes) -> str:
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        # Unlike replacement, this keeps different names different.
        return "".join(bytes([b]).decode("cp1252", "ignore") or chr(b) for b in data)


def checked(encoding: str | None) -> str | None:
    try:
        "\n".encode(encoding or "utf-8")
        return encoding and codecs.lookup(encoding).name
    except LookupError:
        raise InvalidInput(f"{encoding!r} is not a text encoding that Python knows") from None
