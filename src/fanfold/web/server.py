"""Listening. The port is taken first, so that a clash is reported before anything starts."""

import socket

import uvicorn
from starlette.types import ASGIApp

from fanfold.errors import InvalidInput
from fanfold.web.connection import Connection, most_connections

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

    class Limited(Connection):
        most = most_connections()

    config = uvicorn.Config(
        app,
        http=Limited,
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
