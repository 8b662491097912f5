"""HTTP to one server. No call is repeated once it has produced output, and no error holds a key."""

import ipaddress
import itertools
import json
import random
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx2

from fanfold import sizes
from fanfold.errors import InvalidInput, ModelError
from fanfold.message import Json
from fanfold.models.base import Progress
from fanfold.models.failures import Failure, failure
from fanfold.models.settings import Settings

T = TypeVar("T")

PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0)
"""Seconds before each retry, unless the server names its own."""
PATIENCE = 3600.0
"""Seconds of silence to bear. A CPU can read a long prompt for many minutes before it answers."""

CONNECT_TIMEOUT = 10.0
_CONNECT_RETRIES = 2
_PROBE_TIMEOUT = 10.0
_ASK_TIMEOUT = 120.0
_LONGEST_PAUSE = 120.0
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".ts.net")


class Unreachable(Failure):
    """No connection could be made."""


class Transport:
    """Paths follow `base_url`. One that starts with a slash replaces its final `/v1`."""

    def __init__(
        self, base_url: str, headers: Mapping[str, str], key: str | None, settings: Settings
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
        self._client: httpx2.Client | None = None
        self._closings = 0
        self._lock = threading.Lock()

    def stream(
        self, path: str, body: Json, read: Callable[[Iterator[Json]], Iterator[T]]
    ) -> Generator[T, None, None]:
        """POST, and yield what `read` makes of the events. A plain JSON answer is one event."""

        def attempt() -> Generator[T, None, None]:
            with self._open(path, body, self.patience) as response:
                yield from read(self.events(self._chunks(response)))

        return self._retrying(attempt, lambda error: error.transient)

    def ask(self, path: str, body: Json, *, timeout: float = _ASK_TIMEOUT) -> Json:
        """POST once, and return the answer."""
        return self._fetch(path, body, timeout, lambda error: False)

    def probe(
        self, path: str, body: Json | None = None, *, timeout: float = _PROBE_TIMEOUT
    ) -> Json:
        """Try a route that may not exist. Anything but a JSON object counts as an empty one."""

        def starting(error: Failure) -> bool:
            return isinstance(error, Unreachable) or "Loading model" in str(error)

        try:
            return self._fetch(path, body, timeout, starting)
        except ModelError as error:
            if isinstance(error, Failure) and starting(error):
                raise
            return {}

    def silence(self, seconds: float) -> Failure:
        advice = ", or raise --patience" * (seconds == self.patience)
        return Failure(f"{self.url} sent nothing for {seconds:g} s: check on it{advice}")

    def close(self) -> None:
        with self._lock:
            self._closings += 1
            if self._client is not None:
                self._client.close()
            self._client = None

    def _fetch(
        self, path: str, body: Json | None, timeout: float, again: Callable[[Failure], bool]
    ) -> Json:
        def attempt() -> Generator[Json, None, None]:
            with self._open(path, body, timeout) as response:
                answer = self._checked(_decode(b"".join(self._chunks(response))))
            yield answer

        return next(self._retrying(attempt, again))

    def _retrying(
        self, attempt: Callable[[], Generator[T, None, None]], again: Callable[[Failure], bool]
    ) -> Generator[T, None, None]:
        closings = self._closings
        for tries in itertools.count():
            started = False
            try:
                with closing(attempt()) as items:
                    for item in items:
                        started = True
                        yield item
                return
            except Failure as error:
                retries = _CONNECT_RETRIES if isinstance(error, Unreachable) else len(PAUSES)
                abandoned = closings != self._closings  # Another thread hung up on this call.
                if started or abandoned or tries >= retries or not again(error):
                    raise
                pause = error.retry_after
                if pause is None:
                    pause = PAUSES[tries] * random.uniform(0.8, 1.2)
                elif pause > _LONGEST_PAUSE:
                    raise Failure(f"{error} (try again in {pause:.0f} s)") from None
                if not isinstance(error, Unreachable):
                    self._report(Progress(f"{error}; retrying in {pause:.1f} s"))
                time.sleep(pause)

    @contextmanager
    def _open(self, path: str, body: Json | None, timeout: float) -> Iterator[httpx2.Response]:
        method, content = ("GET", None) if body is None else ("POST", encode(body))
        limits = httpx2.Timeout(timeout, connect=CONNECT_TIMEOUT)
        try:
            with self._connect().stream(
                method, self.locate(path), content=content, timeout=limits
            ) as response:
                if not response.is_success:
                    raise self._failure(_decode(b"".join(self._chunks(response))), response)
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise Unreachable(f"cannot reach {self.url}: {error}", transient=True) from None
        except httpx2.TimeoutException:
            # The server may still be working, so a retry could be paid for twice.
            raise self.silence(timeout) from None
        except httpx2.HTTPError as error:
            raise Failure(f"the connection to {self.url} broke: {error}", transient=True) from None

    def _chunks(self, response: httpx2.Response) -> Iterator[bytes]:
        size = 0
        for chunk in response.iter_bytes():
            self.check_size(size := size + len(chunk))
            yield chunk

    def check_size(self, received: int) -> None:
        if received > sizes.REPLY:
            raise Failure(f"{self.url} sent more than {sizes.REPLY:,} bytes in one answer")

    def _connect(self) -> httpx2.Client:
        with self._lock:
            if self._client is None:
                # A client that is given a transport ignores the proxy variables.
                direct = httpx2.HTTPTransport() if self.is_local else None
                try:
                    self._client = httpx2.Client(headers=self.headers, transport=direct)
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
        return map(self._checked, _payloads(_lines(body)))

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


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which UTF-8 cannot carry."""
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def encode(body: Json) -> bytes:
    return well_formed(json.dumps(body, ensure_ascii=False)).encode()


def _decode(data: bytes | bytearray) -> Any:
    """The JSON value, or else the text."""
    text = data.decode("utf-8-sig", "replace")
    try:
        value = json.loads(text, strict=False)
        sizes.check_nesting(value, "an answer")
    except (ValueError, RecursionError):
        return text
    return value


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # Split as bytes: `iter_lines` also breaks at U+2028, which JSON strings may hold.
    pending: list[bytes] = []
    for chunk in chunks:
        *lines, rest = chunk.split(b"\n")
        if lines:
            yield from (b"".join([*pending, lines[0]]), *lines[1:])
            pending.clear()
        pending.append(rest)
    yield b"".join(pending)


def _payloads(lines: Iterator[bytes]) -> Iterator[object]:
    """The data of each server-sent event, or the whole body if it is not an event stream."""
    data = bytearray()
    for line in itertools.chain(lines, [b""]):
        name, _, value = line.strip().removeprefix(b"\xef\xbb\xbf").partition(b":")
        if name == b"data":
            if value.strip() == b"[DONE]":
                return
            data += value
            if value.rstrip().endswith(b"}") and isinstance(payload := _decode(data), dict):
                data.clear()
                yield payload
        elif name == b"error":  # Older llama.cpp.
            yield {"error": _decode(value)}
        elif name.startswith((b"{", b"[", b"<")):
            yield _decode(b"\n".join([line, *lines]))
        elif not line.strip() and data.strip():
            yield _decode(data)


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
