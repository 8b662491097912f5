"""HTTP to one server. No call is repeated once it has produced output, and no error holds a key."""

import asyncio
import ipaddress
import itertools
import json
import os
import threading
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, ExitStack, aclosing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar

import httpx2

from fanfold import limits
from fanfold.errors import InvalidInput, ModelError
from fanfold.formats import DONE, read_events, well_formed
from fanfold.message import Json
from fanfold.models.base import ModelSettings, Progress
from fanfold.models.failures import Failure, failure
from fanfold.retry import retrying

T = TypeVar("T")

FIRST_PAUSE, RETRIES = 0.5, 5
"""Seconds before the first retry, unless the server names its own, and how many are made."""
PATIENCE = 3600.0
"""The read timeout, in seconds. A CPU can take many minutes over a long prompt."""

CONNECT_TIMEOUT = 10.0
_CONNECT_RETRIES = 2
_PROBE_TIMEOUT = 10.0
_ASK_TIMEOUT = 120.0
_LONGEST_PAUSE = 120.0
_CHECK_SECONDS = 0.05
# Servers commonly close an idle connection after five, and a call must not race with that.
_SECONDS_IDLE = 3
# Other errors can quote a header, and with it a key.
_SAFE_TO_QUOTE = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ProxyError)
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".ts.net")


_starting = threading.Lock()


class Unreachable(Failure):
    """No connection could be made."""


class Cancelled(ModelError):
    """The caller cancelled the call, or closed the model."""


class Transport:
    """Paths follow `base_url`. One that starts with a slash replaces its final `/v1`."""

    def __init__(
        self, base_url: str, headers: Mapping[str, str], key: str | None, settings: ModelSettings
    ) -> None:
        try:
            url = httpx2.URL(base_url)
        except httpx2.InvalidURL as error:
            raise InvalidInput(f"the base URL cannot be used: {error}") from None
        self.host = url.host
        self.url = str(url.copy_with(userinfo=b"", query=None)).rstrip("/")
        """Without credentials, so fit to be shown."""
        self.is_local = _is_loopback(url.host)
        self._base = url
        self.headers = {"Content-Type": "application/json", "User-Agent": "fanfold", **headers}
        self.key = key
        self.patience = settings.patience or PATIENCE
        self._report = settings.report
        self._client: httpx2.AsyncClient | None = None
        self._closings = 0
        self._lock = threading.Lock()

    def stream(
        self,
        path: str,
        body: Json,
        read: Callable[[Iterator[Json]], Iterator[T]],
        cancelled: threading.Event | None = None,
    ) -> Generator[T, None, None]:
        """POST, and yield what `read` makes of the events. A plain JSON answer is one event."""
        check = self._watch(cancelled)

        def begin() -> tuple[list[T], Iterator[T], ExitStack]:
            with ExitStack() as stack:
                chunks = stack.enter_context(self._open(path, body, self.patience, check))
                items = read(self.events(chunks))
                return [*itertools.islice(items, 1)], items, stack.pop_all()

        first, rest, stack = self._retrying(begin, lambda error: error.transient, check)
        with stack:
            yield from first
            yield from rest

    def ask(
        self,
        path: str,
        body: Json,
        *,
        timeout: float = _ASK_TIMEOUT,
        cancelled: threading.Event | None = None,
    ) -> Json:
        """POST once, and return the answer."""
        return self._fetch(path, body, timeout, lambda error: False, cancelled)

    def probe(
        self, path: str, body: Json | None = None, *, timeout: float = _PROBE_TIMEOUT
    ) -> Json:
        """Try a route that may not exist. Anything but a JSON object counts as an empty one."""
        try:
            return self._fetch(path, body, timeout, _is_starting)
        except ModelError as error:
            if isinstance(error, Cancelled) or _is_starting(error):
                raise
            return {}

    def has_route(self, path: str, incomplete: Json) -> bool | None:
        """POST a body that the route must refuse. None means that the answer does not tell."""
        try:
            self._fetch(path, incomplete, _PROBE_TIMEOUT, _is_starting)
        except Failure as error:
            if _is_starting(error):
                raise
            # llama.cpp reports some missing fields under 500, and LM Studio any path under 200.
            if error.status in (400, 422) or (error.status == 500 and "required" in str(error)):
                return True
            if error.status in (404, 405, 501) or "Unexpected endpoint" in str(error):
                return False
        return None

    def close(self) -> None:
        with self._lock:
            self._closings += 1
            client, self._client = self._client, None
        if client is not None:
            submit(client.aclose()).result()

    # These two run on the loop that `submit` uses. The proxy relays bytes with them.

    async def send(self, request: httpx2.Request, timeout: float) -> httpx2.Response:
        request.extensions["timeout"] = httpx2.Timeout(timeout, connect=CONNECT_TIMEOUT).as_dict()
        with self._explained(timeout):
            return await self._connect().send(request, stream=True)

    async def chunks(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        size = 0
        with self._explained(response.request.extensions["timeout"]["read"]):
            async for chunk in response.aiter_bytes():
                if (size := size + len(chunk)) > limits.REPLY:
                    raise Failure(f"{self.url} sent more than {limits.REPLY:,} bytes in one answer")
                yield chunk

    @contextmanager
    def _explained(self, timeout: float) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            cause = (isinstance(error, _SAFE_TO_QUOTE) and str(error)) or type(error).__name__
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise Unreachable(f"cannot reach {self.url}: {cause}", transient=True) from None
            if isinstance(error, httpx2.TimeoutException):
                # The server may still be working, so a retry could be paid for twice.
                advice = ", or raise --patience" * (timeout == self.patience)
                raise Failure(
                    f"{self.url} sent nothing for {timeout:g} s: check on it{advice}"
                ) from None
            raise Failure(f"the connection to {self.url} broke: {cause}", transient=True) from None

    def _watch(self, cancelled: threading.Event | None) -> Callable[[], None]:
        """A function that raises once the call is cancelled or this transport is closed."""
        closings = self._closings

        def check() -> None:
            if closings != self._closings or (cancelled and cancelled.is_set()):
                raise Cancelled(f"the call to {self.url} was cancelled")

        return check

    def _fetch(
        self,
        path: str,
        body: Json | None,
        timeout: float,
        again: Callable[[Failure], bool],
        cancelled: threading.Event | None = None,
    ) -> Json:
        check = self._watch(cancelled)

        def attempt() -> Json:
            with self._open(path, body, timeout, check) as chunks:
                return self._checked(_decode(b"".join(chunks)))

        return self._retrying(attempt, again, check)

    def _retrying(
        self, attempt: Callable[[], T], again: Callable[[Failure], bool], check: Callable[[], None]
    ) -> T:
        def worth_it(error: BaseException, tries: int) -> bool:
            if not (isinstance(error, Failure) and again(error)):
                return False
            check()
            if (error.retry_after or 0) > _LONGEST_PAUSE:
                raise Failure(f"{error} (try again in {error.retry_after:.0f} s)") from None
            return tries <= min(
                RETRIES, _CONNECT_RETRIES if isinstance(error, Unreachable) else RETRIES
            )

        def announce(error: BaseException, pause: float) -> None:
            if not isinstance(error, Unreachable):
                self._report(Progress(f"{error}; retrying in {pause:.1f} s"))

        def sleep(seconds: float) -> None:
            end = time.monotonic() + seconds
            while (left := end - time.monotonic()) > 0:
                check()
                time.sleep(min(left, _CHECK_SECONDS))

        return retrying(
            worth_it,
            first_pause=FIRST_PAUSE,
            longest_pause=_LONGEST_PAUSE,
            on_retry=announce,
            sleep=sleep,
        )(attempt)

    @contextmanager
    def _open(
        self, path: str, body: Json | None, timeout: float, check: Callable[[], None]
    ) -> Iterator[Iterator[bytes]]:
        method, content = ("GET", None) if body is None else ("POST", encode(body))
        request = httpx2.Request(method, self.locate(path), headers=self.headers, content=content)
        # Filled on the loop, so that a response which arrives as it is cancelled is closed too.
        opened = AsyncExitStack()

        async def begin() -> httpx2.Response:
            return await opened.enter_async_context(aclosing(await self.send(request, timeout)))

        def result(step: Callable[[], Awaitable[T]]) -> T:
            check()
            future = submit(step())
            try:
                while not wait([future], _CHECK_SECONDS).done:
                    check()
                return future.result()
            finally:
                future.cancel()

        try:
            response = result(begin)
            arriving = self.chunks(response)
            chunks = iter(lambda: result(lambda: anext(arriving, None)), None)
            if not response.is_success:
                raise self._failure(_decode(b"".join(chunks)), response)
            yield chunks
        finally:
            submit(opened.aclose())

    def _connect(self) -> httpx2.AsyncClient:
        with self._lock:
            if self._client is None:
                pool = httpx2.Limits(max_connections=None, keepalive_expiry=_SECONDS_IDLE)
                # A client that is given a transport ignores the proxy variables.
                direct = httpx2.AsyncHTTPTransport(limits=pool) if self.is_local else None
                try:
                    self._client = httpx2.AsyncClient(transport=direct, limits=pool)
                except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
                    raise ModelError(f"cannot use the proxy or TLS settings: {error}") from None
            return self._client

    def locate(self, path: str) -> httpx2.URL:
        relative, base = httpx2.URL(path), self._base.path.rstrip("/")
        prefix = base.removesuffix("/v1") if path.startswith("/") else f"{base}/"
        url = self._base.copy_with(path=prefix + relative.path)
        return url.copy_merge_params(relative.params) if relative.query else url

    def events(self, body: Iterable[bytes]) -> Iterator[Json]:
        """Read a response's body. An error event raises."""
        data = itertools.takewhile(DONE.__ne__, (event.data for event in read_events(body)))
        return (self._checked(_decode(payload)) for payload in data if payload)

    def _checked(self, payload: object) -> Json:
        if not isinstance(payload, dict):
            start = self.masked(str(payload))[:200]
            raise Failure(f"{self.url} sent something other than a JSON object: {start!r}")
        if payload.get("error") or payload.get("object") == "error":
            raise self._failure(payload)
        return payload

    def _failure(self, body: object, response: httpx2.Response | None = None) -> ModelError:
        body = _decode(self.masked(body if isinstance(body, str) else json.dumps(body)).encode())
        if response is None:
            return failure(self.url, body)
        error = failure(self.url, body, response.status_code, _retry_after(response.headers))
        if isinstance(error, Failure) and (told := response.headers.get("x-should-retry")):
            error.transient = told == "true"
        return error

    def masked(self, text: str) -> str:
        # A short key is a placeholder such as "x", and masking it would garble the message.
        key = self.key if self.key and len(self.key) >= 6 else None
        return well_formed(text.replace(key, "[key]") if key else text)


def submit(step: Awaitable[T]) -> Future[T]:
    """Run on the loop that does all HTTP. Only there can a silent call be cancelled."""

    async def run() -> T:
        return await step

    with _starting:
        loop = _loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(run(), loop)


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since its thread does not survive a fork."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fanfold-http", daemon=True).start()
    return loop


def encode(body: Json) -> bytes:
    return well_formed(json.dumps(body, ensure_ascii=False)).encode()


def _decode(data: bytes | bytearray) -> Any:
    """The JSON value, or else the text."""
    text = data.decode("utf-8-sig", "replace")
    try:
        value = json.loads(text, strict=False)
        limits.check_nesting(value, "an answer")
    except (ValueError, RecursionError):
        return text
    return value


def _is_starting(error: ModelError) -> bool:
    return isinstance(error, Unreachable) or "Loading model" in str(error)


def _retry_after(headers: httpx2.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def is_public(host: str) -> bool:
    """Whether it may be someone else's machine. A name is not looked up."""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_PRIVATE_NAMES)
