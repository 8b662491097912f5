"""A visitor is a signed cookie and an address. The store keeps only a keyed hash of the address."""

import hmac
import secrets
from ipaddress import IPv6Address, ip_network

from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from fanfold.room.visitors import Visitor
from fanfold.store import keys
from fanfold.store.database import Database

_YEAR = 365 * 86400


class Visits:
    def __init__(self, database: Database) -> None:
        with database.writing() as connection:
            self._signing = keys.key_for(connection, "cookies")
            self._hashing = keys.key_for(connection, "addresses").encode()

    def middleware(self) -> list[Middleware]:
        cookies = Middleware(SessionMiddleware, self._signing, "fanfold", max_age=_YEAR)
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
