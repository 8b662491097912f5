"""HTTP to one server. No call is repeated once it has produced output, and no error holds a key."""

import asyncio
import ipaddress
import json
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from copy import copy
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

import anyio
import httpx2
import tenacity

from fanfold import concurrency, limits, retry
from fanfold.errors import InvalidInput, ModelError
from fanfold.formats import encode, well_formed
from fanfold.message import Json
from fanfold.models.base import ModelSettings, Progress
from fanfold.models.failures import Failure, failure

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
# Servers commonly close an idle connection after five, and a call must not race with that.
_SECONDS_IDLE = 3
# Other errors can quote a header, and with it a key.
_SAFE_TO_QUOTE = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ProxyError)
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".ts.net")


class Unreachable(Failure):
    """No connection could be made."""


class Cancelled(ModelError):
    """The caller cancelled the call, or closed the model."""


class _Pool(NamedTuple):
    """The connections of one event loop, and the calls that are using them."""

    client: httpx2.AsyncClient
    lifetime: AsyncGenerator[None, None]
    """Closing this closes the client, and a loop that shuts down closes its generators."""
    calls: set[anyio.CancelScope]


class _Body(httpx2.AsyncByteStream):
    def __init__(self, content: bytes, once_sent: Callable[[], Awaitable[object]]) -> None:
        self._content, self._once_sent = content, once_sent

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._content
        await self._once_sent()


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
        self.how_to_start = "Check that its server is running, and that the address is right"
        self._report = settings.report
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
        self._lock = threading.Lock()
        self._located: dict[str, httpx2.URL] = {}
        self._retries = True
        self.meanwhile: Callable[[], Awaitable[object]] | None = None
        """Runs once a request has been sent, and before any of its answer is read."""
        self.failure: Failure | None = None
        """The latest of one that does not retry, with the status that a client may explain away."""

    def for_caller(self, headers: dict[str, str]) -> "Transport":
        """The same connections with one caller's key. Retrying is left to that caller."""
        twin = copy(self)
        twin.headers, twin._retries = headers, False
        return twin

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

    def close(self, *, wait: float = 0) -> None:
        """Calls that are under way raise Cancelled. They get `wait` seconds to hang up."""
        with self._lock:
            pools = dict(self._pools)
            self._pools.clear()
        for loop, pool in pools.items():
            with suppress(RuntimeError):  # That loop has closed, and the pool with it.
                loop.call_soon_threadsafe(_close, pool)
        deadline = time.monotonic() + wait
        while any(pool.calls for pool in pools.values()) and time.monotonic() < deadline:
            time.sleep(0.01)

    async def send(self, request: httpx2.Request, timeout: float) -> httpx2.Response:
        request.extensions["timeout"] = httpx2.Timeout(timeout, connect=CONNECT_TIMEOUT).as_dict()
        if self.meanwhile:
            request.stream = _Body(request.content, self.meanwhile)
        with self._explained(timeout):
            response = await (await self._pool()).client.send(request, stream=True)
        if self.meanwhile:  # A server may answer before it has read the whole request.
            async with AsyncExitStack() as on_failure:
                on_failure.push_async_callback(response.aclose)
                await self.meanwhile()
                on_failure.pop_all()
        return response

    async def chunks(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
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
                cause = cause.replace("All connection attempts failed", "nothing answers there")
                said = f"cannot reach {self.url}: {cause}. {self.how_to_start}"
                raise Unreachable(said, transient=True) from None
            if isinstance(error, httpx2.TimeoutException):
                # The server may still be working, so a retry could be paid for twice.
                advice = ", or raise --patience" if timeout == self.patience else ""
                raise Failure(
                    f"{self.url} sent nothing for {timeout:g} s: check on it{advice}"
                ) from None
            raise Failure(f"the connection to {self.url} broke: {cause}", transient=True) from None

    def check_for(self, cancelled: threading.Event | None) -> concurrency.Check | None:
        def check() -> None:
            if cancelled and cancelled.is_set():
                raise Cancelled(f"the call to {self.url} was cancelled")

        return check if cancelled else None

    def _fetch(
        self,
        path: str,
        body: Json | None,
        timeout: float,
        again: Callable[[Failure], bool],
        cancelled: threading.Event | None = None,
    ) -> Json:
        async def attempt() -> Json:
            async with self.open(path, body, timeout) as chunks:
                return self.decoded(b"".join([chunk async for chunk in chunks]))

        return concurrency.run(partial(self.retrying, attempt, again), self.check_for(cancelled))

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], again: Callable[[Failure], bool]
    ) -> T:
        """Make a call, and repeat it for as long as `again` allows. `close` cancels it."""

        def worth_it(error: BaseException, tries: int) -> bool:
            if not isinstance(error, Failure):
                return False
            if not self._retries:
                self.failure = error
            if not (self._retries and again(error)):
                return False
            if (error.retry_after or 0) > _LONGEST_PAUSE:
                raise Failure(f"{error} (try again in {error.retry_after:.0f} s)") from None
            most = min(RETRIES, _CONNECT_RETRIES) if isinstance(error, Unreachable) else RETRIES
            return tries <= most

        def announce(error: BaseException, pause: float) -> None:
            if not isinstance(error, Unreachable):
                self._report(Progress(f"{error}; retrying in {pause:.1f} s"))

        policy = retry.policy(
            worth_it, first_pause=FIRST_PAUSE, longest_pause=_LONGEST_PAUSE, on_retry=announce
        )
        calls, self.failure = (await self._pool()).calls, None
        with anyio.CancelScope() as scope:
            calls.add(scope)
            try:
                return await tenacity.AsyncRetrying(**policy)(attempt)
            finally:
                calls.discard(scope)
        raise Cancelled(f"the call to {self.url} was cancelled")

    @asynccontextmanager
    async def open(
        self, path: str, body: Json | None, timeout: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The chunks of a successful answer."""
        method, content = ("GET", None) if body is None else ("POST", encode(body))
        request = httpx2.Request(method, self.locate(path), headers=self.headers, content=content)
        response = await self.send(request, timeout)
        async with aclosing(response), aclosing(self.chunks(response)) as chunks:
            if not response.is_success:
                said = b"".join([chunk async for chunk in chunks])
                raise self._failure(_decode(said), response)
            yield chunks

    async def _pool(self) -> _Pool:
        loop = asyncio.get_running_loop()
        if (pool := self._pools.get(loop)) is None:
            client = self._client()
            pool = _Pool(client, _lifetime(client), set())
            with self._lock:
                for closed in [other for other in self._pools if other.is_closed()]:
                    del self._pools[closed]
                self._pools[loop] = pool
            await anext(pool.lifetime)
        return pool

    def _client(self) -> httpx2.AsyncClient:
        sizes = httpx2.Limits(max_connections=None, keepalive_expiry=_SECONDS_IDLE)
        # A client that is given a transport ignores the proxy variables.
        direct = httpx2.AsyncHTTPTransport(limits=sizes) if self.is_local else None
        try:
            return httpx2.AsyncClient(transport=direct, limits=sizes)
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise ModelError(f"cannot use the proxy or TLS settings: {error}") from None

    def locate(self, path: str) -> httpx2.URL:
        if path not in self._located:
            self._located[path] = self._locate(path)
        return self._located[path]

    def _locate(self, path: str) -> httpx2.URL:
        relative, base = httpx2.URL(path), self._base.path.rstrip("/")
        prefix = base.removesuffix("/v1") if path.startswith("/") else f"{base}/"
        url = self._base.copy_with(path=prefix + relative.path)
        return url.copy_merge_params(relative.params) if relative.query else url

    def decoded(self, data: bytes) -> Json:
        """An answer, or one of its events. One that reports an error raises."""
        payload = _decode(data)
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


async def _lifetime(client: httpx2.AsyncClient) -> AsyncGenerator[None, None]:
    try:
        yield
    finally:
        await client.aclose()


def _close(pool: _Pool) -> None:
    """Once nothing refers to the pool, the loop closes its `lifetime`."""
    for call in pool.calls:
        call.cancel()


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
