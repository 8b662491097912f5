"""One client's connection. None can hold a place, or memory, without making a request."""

import asyncio
import json
import sys
from contextlib import suppress

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

MOST_CONNECTIONS = 10_000
HEAD_BYTES = 128_000
HEAD_SECONDS = 30.0

_OWN_FILES = 200
_SPARE = 100
"""Places beyond the limit, in which to say no, or to answer a health check."""


def most_connections() -> int:
    """Take as many open files as the system allows. A proxied request needs two."""
    if sys.platform == "win32":
        return MOST_CONNECTIONS
    import resource

    wanted = MOST_CONNECTIONS * 2 + _SPARE + _OWN_FILES
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (wanted if n == resource.RLIM_INFINITY else min(n, wanted) for n in limits)
    with suppress(OSError, ValueError):
        if soft < hard:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, limits[1]))
            soft = hard
    return max(1, (soft - _SPARE - _OWN_FILES) // 2)


class Connection(HttpToolsProtocol):
    most = MOST_CONNECTIONS
    _head_bytes = 0
    _deadline: asyncio.TimerHandle | None = None
    """Set for as long as a request's head is awaited."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._is_surplus = len(self.connections) > self.most
        if len(self.connections) > self.most + _SPARE:
            self._refuse_for_room()
        else:
            self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        waiting = self._deadline
        super().data_received(data)
        # A head that began in this very piece may follow a body, which does not count.
        if waiting and waiting is self._deadline:
            self._head_bytes += len(data)
            if self._head_bytes > HEAD_BYTES:
                self._refuse_head()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if self._deadline is None:
            self._await_head()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        if len(self.url) + sum(len(name) + len(value) for name, value in self.headers) > HEAD_BYTES:
            self._refuse_head()
        elif self._is_surplus and len(self.connections) > self.most and self.url != b"/health":
            self._refuse_for_room()
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self.transport.is_closing():
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.transport.is_closing():
            super().on_message_complete()

    def _await_head(self) -> None:
        late = f"the request's headers did not arrive within {HEAD_SECONDS:g} seconds"
        self._head_bytes = 0
        self._deadline = self.loop.call_later(HEAD_SECONDS, self._refuse, 408, "timeout", late)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None

    def _refuse_head(self) -> None:
        self._refuse(
            431, "headers", f"a request's address and headers may have {HEAD_BYTES:,} bytes"
        )

    def _refuse_for_room(self) -> None:
        self._refuse(503, "connections", f"this server takes {self.most:,} connections at once")

    def _refuse(self, status: int, rule: str, message: str) -> None:
        self._stop_waiting()
        if self.transport.is_closing():
            return
        body = json.dumps({"error": {"rule": rule, "message": message}}).encode()
        head = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
        self.transport.write(STATUS_LINE[status] + head % len(body) + body)
        self.transport.close()
