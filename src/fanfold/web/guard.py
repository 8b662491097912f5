"""Who may ask for what. A route is the operator's alone unless it is listed as public.

The Host check stops a stranger's name from being pointed at this server, and the Origin check
stops a stranger's page from posting to it.
"""

import hmac
import re
import secrets
from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import FileResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanfold.errors import InvalidInput
from fanfold.room import Visitor
from fanfold.store import Database, keys
from fanfold.web.responses import STATIC, failure

_PUBLIC = re.compile(
    r"/|/health|/(?:static|rooms|conversations|api/rooms|api/operator)(?:/.*)?", re.S
)
_FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache, private",
}
_YEAR = 365 * 86400


@dataclass(frozen=True)
class Access:
    names: tuple[str, ...] = ()
    """The server's public names. Addresses and `localhost` need no listing."""
    token: str = field(default="", repr=False)
    """The operator's."""
    is_local: bool = False
    """Only this machine can reach the server, and its programs may use /v1 without the token."""

    @classmethod
    def of(cls, database: Database, host: str, names: tuple[str, ...], token: str | None) -> Self:
        """Unless one is given, the token is the store's own, which only its owner can read."""
        if token and not (token.isascii() and token.isprintable()):
            raise InvalidInput("the operator's token must be printable ASCII, to fit in a header")
        is_local = _is_loopback(host) and not (names or token)
        with database.writing() as connection:
            token = token or keys.key_for(connection, "operator")
        return cls(tuple(_hostname(name) for name in (*names, host)), token, is_local)

    def admits(self, request: HTTPConnection) -> bool:
        path = request.scope["path"]
        # What a reverse proxy passes on did not start on this machine.
        is_local = self.is_local and not any(name in request.headers for name in _FORWARDED)
        is_open = _PUBLIC.fullmatch(path) or (is_local and path.startswith("/v1/"))
        return bool(is_open) or self.is_operator(request)

    def serves(self, host: str) -> bool:
        name = _hostname(host)
        if not name or name in ("localhost", *self.names):
            return bool(name)
        try:
            return ip_address(name).is_loopback or not self.is_local
        except ValueError:
            return False

    def accepts(self, token: str) -> bool:
        given = token.encode(errors="replace")
        return bool(self.token) and hmac.compare_digest(given, self.token.encode())

    def is_operator(self, request: HTTPConnection) -> bool:
        headers = request.headers
        if request.session.get(self._proof(request)):
            return True
        bearer = headers.get("authorization", "").partition(" ")[2]
        # The last leaves the other two free for a key that the proxy is to pass upstream.
        given = (bearer, headers.get("x-api-key", ""), headers.get("x-fanfold-token", ""))
        return any(map(self.accepts, (*given, request.query_params.get("token", ""))))

    def sign_in(self, request: HTTPConnection, token: str) -> bool:
        """Trade the token for a cookie, since a page's event stream cannot send a header."""
        if accepted := self.accepts(token):
            request.session[self._proof(request)] = True
        return accepted

    def sign_out(self, request: HTTPConnection) -> None:
        request.session.pop(self._proof(request), None)

    def _proof(self, request: HTTPConnection) -> str:
        """Void once the token changes. Servers of one store may each have their own."""
        visitor = request.session["visitor"]
        return hmac.digest(self.token.encode(), visitor.encode(), "sha256").hex()


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        if not self._access.serves(host := request.headers.get("host", "")):
            return failure(403, "host", f"this server is not {host!r}: --allow-host adds a name")
        if not _same_origin(request.headers):
            return failure(403, "origin", "another site's pages may not use this server")
        if not self._access.admits(request):
            if "text/html" in request.headers.get("accept", ""):  # A person followed a link.
                return FileResponse(STATIC / "index.html", 401)
            return failure(
                401,
                "operator",
                "this needs the operator's token, from the link that fanfold printed",
            )
        return None


def _same_origin(headers: Headers) -> bool:
    origin, host = headers.get("origin"), headers["host"].lower()
    return origin is None or origin.lower() in (f"http://{host}", f"https://{host}")


def _hostname(host: str) -> str:
    try:
        return urlsplit(host if "://" in host else f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Visits:
    """A visitor is a signed cookie and an address. The store keeps only a keyed hash of that."""

    def __init__(self, database: Database) -> None:
        with database.writing() as connection:
            self._signing = keys.key_for(connection, "cookies")
            self._hashing = keys.key_for(connection, "addresses").encode()

    def middleware(self) -> list[Middleware]:
        # Browsers share cookies between a host's ports, so each store's has a name of its own.
        name = f"fanfold-{hmac.digest(self._hashing, b'cookie name', 'sha256')[:4].hex()}"
        cookies = Middleware(SessionMiddleware, self._signing, name, max_age=_YEAR)
        return [cookies, Middleware(_naming_newcomers)]

    def visitor(self, request: HTTPConnection) -> Visitor:
        address = _household(request.client.host if request.client else "")
        hashed = hmac.digest(self._hashing, address.encode(), "sha256")
        return Visitor(request.session["visitor"], hashed[:12].hex())


def _naming_newcomers(app: ASGIApp) -> ASGIApp:
    async def named(scope: Scope, receive: Receive, send: Send) -> None:
        if "session" in scope and "visitor" not in scope["session"]:
            scope["session"]["visitor"] = secrets.token_hex(12)
        await app(scope, receive, send)

    return named


def _household(address: str) -> str:
    """One IPv6 subscriber has a whole /64 to choose from."""
    try:
        return str(IPv6Address(address).ipv4_mapped or ip_network((address, 64), strict=False))
    except ValueError:
        return address
