"""One response, written on the event loop while a thread works on it.

The status line is held back until the model's server has taken the request, or for as long as the
client will wait, so that an error keeps its own. After that the connection is kept alive, and an
error can only follow in the body.
"""

import asyncio
import json
import logging
import math
import threading
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fanfold.errors import (
    ContextOverflow,
    FanfoldError,
    InvalidInput,
    ModelError,
    NotFound,
    Refused,
)
from fanfold.formats import Wire, event_of
from fanfold.models.failures import Failure
from fanfold.models.http import submit

T = TypeVar("T")
Headers = list[tuple[bytes, bytes]]

STREAM_SILENCE = 3.0
"""Seconds between keep-alives in a stream."""
BODY_SILENCE = 45.0
"""The same for a plain body, just within the minute that gateways commonly allow."""
JSON_TYPE = (b"content-type", b"application/json")
STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]

_LONGEST_HOLD = 240.0  # Claude Code, Codex and Node's fetch all give up after 300 s.
_RULE_STATUSES = {"daily_cap": 429, "operator": 401}
_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout")
_GATEWAY_HEADERS = ("forwarded", "via", "x-forwarded-for")

_log = logging.getLogger("fanfold.proxy")


class HttpAnswer(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class HungUp(Exception):
    """The client has hung up."""


def refusal(wire: Wire, status: int, code: str, message: str) -> HttpAnswer:
    headers = [JSON_TYPE]
    if code == "daily_cap":  # The SDKs would otherwise try again, and the cap lasts all day.
        headers.append((b"x-should-retry", b"false"))
    return HttpAnswer(status, headers, json.dumps(wire.error(status, code, message)).encode())


def explained(wire: Wire, error: Exception) -> HttpAnswer:
    match error:
        case Refused():
            status, code = _RULE_STATUSES.get(error.rule, 400), error.rule
        case InvalidInput():
            status, code = 400, "invalid"
        case NotFound():
            status, code = 404, "not_found"
        case ContextOverflow():
            status, code = 400, "context_length_exceeded"
        case Failure(status=int(status)) if 400 <= status < 600:
            answer = refusal(wire, status, "upstream", str(error))
            if error.retry_after is not None:
                answer.headers.append(
                    (b"retry-after", b"%d" % math.ceil(min(error.retry_after, 1e9)))
                )
            return answer
        case ModelError():
            status, code = 502, "upstream"
        case FanfoldError():
            status, code = 503, "unavailable"
        case _:
            return refusal(wire, 500, "internal", "fanfold failed: the server's log has the cause")
    return refusal(wire, status, code, str(error))


def _hold(headers: Mapping[str, str], streams: bool) -> float:
    """The seconds for which this client will surely wait for a status line."""
    timeout = math.inf if _is_codex(headers) else math.nan
    with suppress(StopIteration, ValueError):
        timeout = float(next(filter(None, map(headers.get, _TIMEOUT_HEADERS))))
    usual = BODY_SILENCE / 2 if streams else BODY_SILENCE
    if not timeout > 0:
        return usual
    return min(timeout / 2, usual if any(map(headers.get, _GATEWAY_HEADERS)) else _LONGEST_HOLD)


def _is_codex(headers: Mapping[str, str]) -> bool:
    return headers.get("originator", "").startswith("codex") or "x-codex-window-id" in headers


class Delivery(Response):
    def __init__(
        self,
        wire: Wire,
        streams: bool,
        headers: Mapping[str, str],
        work: Callable[["Delivery"], None],
    ) -> None:
        super().__init__()
        self.labels: dict[str, str] = {}
        """Our own headers, for whenever the status line goes."""
        self.answered = False
        """Whether the answer has begun. Each hidden round begins it anew."""
        self.hung_up = threading.Event()
        self._wire = wire
        self._hold = _hold(headers, streams)
        # Codex's idle timer ignores comments, and the SDKs' stream helpers refuse this event.
        self._keep_alive = (
            event_of({"type": "keepalive"}).raw if _is_codex(headers) else wire.keep_alive
        )
        self._streams = streams
        self._work = work
        self._queue: asyncio.Queue[HttpAnswer | bytes | None] = asyncio.Queue()
        self._ending = b""
        self._call: Future[Any] | None = None

    # For the working thread, and what it runs.

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        """Run a call to the upstream. A hang-up cancels it."""
        if self.hung_up.is_set():
            call.close()
            raise HungUp
        self._call = future = submit(call)
        if self.hung_up.is_set():
            future.cancel()
        try:
            return future.result()
        except CancelledError:
            raise HungUp from None

    def start(self, answer: HttpAnswer) -> None:
        self.answered = True
        self._put(answer)

    def accept(self) -> None:
        """The server has taken the request, so there is no status left to wait for."""
        self._put(b"")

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
            self.hung_up.set()
            if self._call:
                self._call.cancel()

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._queue.put_nowait(None)

    async def _send(self, send: Send) -> None:
        started, silence = False, self._hold
        while (item := await self._next(started, silence)) is not None:
            silence = STREAM_SILENCE if self._streams else BODY_SILENCE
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

    async def _next(self, started: bool, silence: float) -> HttpAnswer | bytes | None:
        try:
            async with asyncio.timeout(silence):
                item = await self._queue.get()
        except TimeoutError:
            filler = self._keep_alive if self._streams else b" "
            headers = STREAM_HEADERS if self._streams else [JSON_TYPE]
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
