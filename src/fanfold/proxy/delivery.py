"""One response, written on the event loop while a thread works on it.

The status line is held back for as long as a client will wait, so that an error keeps its own.
After that the connection is kept alive, and an error can only follow in the body.
"""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fanfold.errors import ContextOverflow, FanfoldError, InvalidInput, ModelError, Refused
from fanfold.formats import Wire
from fanfold.models.http import submit

T = TypeVar("T")
Headers = list[tuple[bytes, bytes]]

STREAM_SILENCE = 3.0
"""Seconds between keep-alives in a stream."""
BODY_SILENCE = 45.0
"""The same for a plain body, just within the minute that gateways commonly allow."""

_log = logging.getLogger("fanfold.proxy")


class HttpAnswer(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class HungUp(Exception):
    """The client has hung up."""


def refusal(wire: Wire, status: int, code: str, message: str) -> HttpAnswer:
    headers = [(b"content-type", b"application/json")]
    if status == 429:  # The SDKs would otherwise try again, and the cap lasts all day.
        headers.append((b"x-should-retry", b"false"))
    return HttpAnswer(status, headers, json.dumps(wire.error(status, code, message)).encode())


def explained(wire: Wire, error: Exception) -> HttpAnswer:
    match error:
        case Refused():
            status, code = 429 if error.rule == "daily_cap" else 400, error.rule
        case InvalidInput():
            status, code = 400, "invalid"
        case ContextOverflow():
            status, code = 400, "context_length_exceeded"
        case ModelError():
            status, code = 502, "upstream"
        case FanfoldError():
            status, code = 503, "unavailable"
        case _:
            return refusal(wire, 500, "internal", "fanfold failed: the server's log has the cause")
    return refusal(wire, status, code, str(error))


class Delivery(Response):
    def __init__(self, wire: Wire, streams: bool, work: Callable[["Delivery"], None]) -> None:
        super().__init__()
        self.labels: dict[str, str] = {}
        """Our own headers, for whenever the status line goes."""
        self.answered = False
        self._wire = wire
        self._streams = streams
        self._work = work
        self._queue: asyncio.Queue[HttpAnswer | bytes | None] = asyncio.Queue()
        self._ending = b""
        self._hung_up = False
        self._call: Future[Any] | None = None

    # For the working thread, and what it runs.

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        """Run a call to the upstream. A hang-up cancels it."""
        if self._hung_up:
            call.close()
            raise HungUp
        self._call = future = submit(call)
        if self._hung_up:
            future.cancel()
        try:
            return future.result()
        except CancelledError:
            raise HungUp from None

    def start(self, answer: HttpAnswer) -> None:
        self.answered = True
        self._put(answer)

    def write(self, events: bytes) -> None:
        self._put(events)

    def end_with(self, events: bytes) -> None:
        """Held until the reply is logged, so that the client's next request finds it there."""
        self._ending += events

    async def flush(self) -> None:
        """Wait for what was written to go, which a busy thread would otherwise hold up."""
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._queue.join(), self._loop))

    def _put(self, item: HttpAnswer | bytes | None) -> None:
        with suppress(RuntimeError):  # The server has stopped.
            self._loop.call_soon_threadsafe(self._queue.put_nowait, item)

    def _attend(self) -> None:
        try:
            self._work(self)
        except HungUp:
            pass
        except Exception as error:
            if not isinstance(error, FanfoldError):
                _log.exception("the proxy failed")
            elif self.answered and not isinstance(error, ModelError):
                _log.warning("a reply was passed on but not logged: %s", error)
            if not self.answered:
                self.start(explained(self._wire, error))
        finally:
            self._put(self._ending)
            self._put(None)

    # On the event loop.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._loop = asyncio.get_running_loop()
        # A thread of its own, as a pool would make quick requests wait for slow models.
        threading.Thread(target=self._attend, name="fanfold-proxy", daemon=True).start()
        watcher = asyncio.create_task(self._watch(receive))
        try:
            await self._send(send)
        finally:
            watcher.cancel()
            self._hung_up = True
            if self._call:
                self._call.cancel()

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._queue.put_nowait(None)

    async def _send(self, send: Send) -> None:
        started = False
        while (item := await self._next(started)) is not None:
            if isinstance(item, HttpAnswer) and not started:
                labels = ((name.encode(), value.encode()) for name, value in self.labels.items())
                started, headers = True, [*item.headers, *labels]
                await send(
                    {"type": "http.response.start", "status": item.status, "headers": headers}
                )
                item = item.body
            if body := self._late(item) if isinstance(item, HttpAnswer) else item:
                await send({"type": "http.response.body", "body": body, "more_body": True})
        if started:
            await send({"type": "http.response.body", "body": b""})

    async def _next(self, started: bool) -> HttpAnswer | bytes | None:
        try:
            async with asyncio.timeout(STREAM_SILENCE if self._streams else BODY_SILENCE):
                item = await self._queue.get()
        except TimeoutError:
            kind = b"text/event-stream" if self._streams else b"application/json"
            filler = self._wire.keep_alive if self._streams else b" "
            headers = [(b"content-type", kind), (b"x-accel-buffering", b"no")]
            return filler if started else HttpAnswer(200, headers, filler)
        self._queue.task_done()
        return item

    def _late(self, answer: HttpAnswer) -> bytes:
        """An answer whose status can no longer be sent."""
        if answer.status < 300:
            return answer.body
        said = answer.body.decode(errors="replace")
        try:
            error = json.loads(said)
        except ValueError:
            error = None
        if not isinstance(error, dict) or "error" not in error:
            error = self._wire.error(answer.status, "upstream", f"HTTP {answer.status}: {said}")
        return self._wire.error_event(error) if self._streams else json.dumps(error).encode()
