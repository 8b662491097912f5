"""Server-sent events, read as servers really write them. Each keeps the bytes that it came in."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fanfold.message import Json

DONE = b"[DONE]"
_BOM = b"\xef\xbb\xbf"


class ServerEvent(NamedTuple):
    raw: bytes
    """Joined in order, these give back the stream."""
    name: str = ""
    data: bytes = b""
    """Empty for a comment."""


class EventSplitter:
    """Cuts a stream into events, however its chunks fall. A line of bare JSON is an event too."""

    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._lines: list[bytes] = []
        self._name = ""
        self._data: list[bytes] = []
        self._is_document = False

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        # Split as bytes: text is also split at U+2028, which JSON strings may hold.
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0], self._unended = b"".join([*self._unended, lines[0]]), []
        self._unended.append(rest)
        return [event for line in lines for event in self._read(line + b"\n")]

    def end(self) -> list[ServerEvent]:
        """What is left. A body that was no event stream comes whole, as one event's data."""
        events = list(self._read(b"".join(self._unended)))
        return [event for event in (*events, self._take()) if event.raw]

    def _read(self, line: bytes) -> Iterator[ServerEvent]:
        text = line.strip().removeprefix(_BOM)
        field, _, value = text.partition(b":")
        may_begin = field in (b"data", b"event", b"error") and not self._is_document
        if may_begin and _is_object(b"".join(self._data)):  # Some servers leave out the blank line.
            yield self._take()
        self._lines.append(line)
        if self._is_document or text.startswith((b"{", b"[", b"<")):
            self._data.append(line)
            if not self._is_document and _is_object(text):
                yield self._take()
            else:
                self._is_document = True
        elif not text:
            yield self._take()
        elif field == b"event":
            self._name = value.strip().decode(errors="replace")
        elif field == b"data":
            self._data.append(value)
        elif field == b"error":  # Older llama.cpp.
            error = (
                value if _is_object(value) else json.dumps(value.decode(errors="replace")).encode()
            )
            self._data.append(b'{"error": %b}' % error)

    def _take(self) -> ServerEvent:
        event = ServerEvent(b"".join(self._lines), self._name, b"".join(self._data).strip())
        self._lines, self._name, self._data = [], "", []
        return event


def read_events(chunks: Iterable[bytes]) -> Iterator[ServerEvent]:
    splitter = EventSplitter()
    for chunk in chunks:
        yield from splitter.feed(chunk)
    yield from splitter.end()


def event_of(payload: Json) -> ServerEvent:
    """Named after its `type`, if it has one."""
    name, data = payload.get("type") or "", json.dumps(payload).encode()
    head = f"event: {name}\n" if name else ""
    return ServerEvent(head.encode() + b"data: " + data + b"\n\n", name, data)


def _is_object(data: bytes) -> bool:
    if not data.rstrip().endswith(b"}"):
        return False
    try:
        return isinstance(json.loads(data.decode("utf-8-sig", "replace"), strict=False), dict)
    except (ValueError, RecursionError):
        return False
