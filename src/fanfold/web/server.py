"""Listening. The port is taken first, so that a clash is reported before anything starts."""

import asyncio
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, cast

import uvicorn
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from fanfold.errors import InvalidInput
from fanfold.web.responses import failure

MOST_CONNECTIONS = 10_000
HEAD_BYTES, HEAD_SECONDS = 128_000, 30.0

_OWN_FILES = 200
_SPARE = 100
"""Connections beyond the limit, on which to explain a refusal or to answer a health check."""
_BACKLOG = 2048
_LAST_PORT = 65535
_SECONDS_TO_FINISH = 2
UNREAD_SECONDS = 60.0
"""A client that takes none of what is sent to it for this long is dropped, on Linux."""


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if not 0 <= port <= _LAST_PORT:
        raise InvalidInput(f"--port must be from 0 to {_LAST_PORT}, not {port}")
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InvalidInput(
            f"cannot listen on {host} port {port}: {error.strerror}. Try another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if unread := getattr(socket, "TCP_USER_TIMEOUT", None):
        listener.setsockopt(socket.IPPROTO_TCP, unread, round(UNREAD_SECONDS * 1000))
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp, trusted_proxy: str | None = None) -> uvicorn.Server:
    """Only a proxy that the operator named may say where a request came from."""
    most = _most_connections()
    config = uvicorn.Config(
        _limited(app, most),
        http=cast(type[asyncio.Protocol], _connection),
        h11_max_incomplete_event_size=HEAD_BYTES,
        limit_concurrency=most + _SPARE + 1,
        log_config=None,  # Its records go wherever ours do.
        log_level="warning",
        backlog=_BACKLOG,
        ws="none",
        server_header=False,
        proxy_headers=trusted_proxy is not None,
        forwarded_allow_ips=trusted_proxy,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)


@contextmanager
def in_background(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    running = server_for(app)
    thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        running.should_exit = True
        for connection in list(running.server_state.connections):  # Event streams never end.
            with suppress(RuntimeError):  # The loop has closed.
                connection.loop.call_soon_threadsafe(connection.transport.close)
        thread.join()


class _HeadTimeout:
    """Hangs up on a client that is slow to send its headers. uvicorn has no setting for that."""

    def __init__(self, hang_up: Callable[[], None]) -> None:
        self._hang_up, self._requests = hang_up, 0
        self._timer = asyncio.get_running_loop().call_later(HEAD_SECONDS, hang_up)

    def __enter__(self) -> None:
        self._requests += 1
        self._timer.cancel()

    def __exit__(self, *exception: object) -> None:
        self._requests -= 1
        if not self._requests:  # The next request can begin before this one has wound up.
            self._timer = asyncio.get_running_loop().call_later(HEAD_SECONDS, self._hang_up)


def _connection(app_state: dict[str, Any], **settings: Any) -> H11Protocol:
    """With h11, since the httptools parser would buffer headers of any size."""
    timeout = _HeadTimeout(lambda: protocol.transport.close())
    protocol = H11Protocol(app_state=app_state | {"head_timeout": timeout}, **settings)
    return protocol


def _limited(app: ASGIApp, most: int) -> ASGIApp:
    """Refuse with a reason, and spare /health, before uvicorn's own blunter limits are reached."""
    active = 0

    def refusal_of(scope: Scope) -> Response | None:
        head = [scope["raw_path"], scope["query_string"], *map(b"".join, scope["headers"])]
        if sum(map(len, head)) > HEAD_BYTES:
            reason = f"a request's URL and headers may have {HEAD_BYTES:,} bytes"
            return failure(431, "headers", reason)
        if active >= most and scope["path"] != "/health":
            return failure(503, "connections", f"this server takes {most:,} requests at once")
        return None

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal active
        if scope["type"] == "http" and (refusal := refusal_of(scope)):
            refusal.headers["connection"] = "close"
            await refusal(scope, receive, send)
            return
        active += (counts := scope["type"] == "http")
        try:
            with scope["state"]["head_timeout"] if counts else nullcontext():
                await app(scope, receive, send)
        finally:
            active -= counts

    return limited


def _most_connections() -> int:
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
