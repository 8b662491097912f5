"""Only the client may use its proxy. Any account on the machine can reach a loopback port."""

import hmac
import secrets

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

_TOKEN_HEADER = "x-fanfold-token"
_KEY_HEADERS = ("authorization", "x-api-key", _TOKEN_HEADER)


class ClientKey:
    """A secret for one launch. It opens /v1 as the operator's token would, and nothing else.

    `stands_for` replaces it in a request. Keys scope conversations, and those outlive a launch.
    """

    def __init__(self, token: str, stands_for: str) -> None:
        self.secret = f"fanfold-{secrets.token_hex(24)}"
        self._token, self._stands_for = token, stands_for

    def around(self, app: ASGIApp) -> ASGIApp:
        async def admitted(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http" and scope["path"].startswith("/v1/"):
                self._exchange(MutableHeaders(scope=scope))
            await app(scope, receive, send)

        return admitted

    def _exchange(self, headers: MutableHeaders) -> None:
        given = {name: headers[name].strip() for name in _KEY_HEADERS if name in headers}
        holders = [name for name, value in given.items() if self._is_secret(value)]
        for name in holders:
            headers[name] = given[name].replace(self.secret, self._stands_for)
        if holders:
            headers[_TOKEN_HEADER] = self._token

    def _is_secret(self, value: str) -> bool:
        return hmac.compare_digest(value.rpartition(" ")[2].encode(), self.secret.encode())
