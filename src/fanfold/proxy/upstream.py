"""The one server that requests go to. Nothing in a request can change its address or its model."""

import hmac
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from typing import NamedTuple

import httpx2

from fanfold.errors import ModelError, Refused
from fanfold.models import Model
from fanfold.models.anthropic import AnthropicModel
from fanfold.models.embedded import EmbeddedModel
from fanfold.models.http import Transport
from fanfold.models.openai import OpenAIModel
from fanfold.models.remote import RemoteModel
from fanfold.models.responses import ResponsesModel
from fanfold.proxy.delivery import Headers, HttpAnswer

OWN_KEY = "fanfold"
"""As a client's key, this asks for the server's. Most clients insist on having one."""

_KEY_HEADERS = ("authorization", "x-api-key")
_OF_ONE_HOP = (
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "proxy-"),
    *("host", "expect", "content-length", "content-encoding", "accept-encoding", "alt-svc"),
    *("cookie", "set-cookie", "origin", "date", "server", "access-control-", "strict-transport-"),
    *("forwarded", "x-forwarded-", "x-real-ip", "x-fanfold-", "location"),
)
_CLIENTS: dict[str, type[RemoteModel]] = {
    "openai": OpenAIModel,
    "anthropic": AnthropicModel,
    "responses": ResponsesModel,
}
_ANTHROPIC_VERSION = "2023-06-01"


class Caller(NamedTuple):
    """Whom a request came from."""

    headers: Mapping[str, str]
    raw_headers: Sequence[tuple[bytes, bytes]] = ()
    query: str = ""
    site: str | None = None
    """The address at which it reached our server, if it did."""
    send: Callable[[bytes], Awaitable[httpx2.Response]] | None = None
    """Its own way to the model's server, which takes its format."""


def keys_in(caller: Caller) -> dict[str, str]:
    """By header, the keys that a caller gave."""
    given = {name: caller.headers.get(name, "").strip().rpartition(" ")[2] for name in _KEY_HEADERS}
    return {name: key for name, key in given.items() if key and key != "Bearer"}


def passed_on(headers: httpx2.Headers) -> Headers:
    return [
        (name.lower(), value)
        for name, value in headers.raw
        if not name.lower().decode("latin-1").startswith(_OF_ONE_HOP)
    ]


class Upstream:
    def __init__(self, model: Model, token: str | None) -> None:
        self.model = model
        self._token = token

    @property
    def has_server(self) -> bool:
        return isinstance(self.model, EmbeddedModel | RemoteModel)

    @property
    def model_id(self) -> str:
        """The model's name as its server knows it."""
        return self.remote.model if self.has_server else self.model.name

    @property
    def is_anthropic(self) -> bool:
        """Whether it is Anthropic or a gateway to it, as against a server that has its format."""
        return (
            self.has_server
            and self.remote.codec.name == "anthropic"
            and not self.remote.server.is_strict
        )

    def has_token(self, caller: Caller) -> bool:
        given = (*keys_in(caller).values(), caller.headers.get("x-fanfold-token", ""))
        given += tuple(httpx2.QueryParams(caller.query).get_list("token"))
        token = (self._token or "").encode()
        return not token or any(hmac.compare_digest(key.encode(), token) for key in given)

    def check_payer(self, caller: Caller) -> None:
        """Any account can reach a local port, so only the token spends the operator's money."""
        if not self.has_server or not self.remote.transport.key or self.has_token(caller):
            return
        has_own_key = any(map(self._is_for_upstream, keys_in(caller).values()))
        if not has_own_key and self.model.worst_case(1, 1):
            raise Refused(
                "operator",
                f"{self.model.name} costs money: give the operator's token as the API key, from "
                "the link that `fanfold serve` printed, or give a key of your own",
            )

    def route(
        self, wanted: str, caller: Caller, *, recheck: bool = False
    ) -> tuple[str | None, bool]:
        """The format to reach the model in, and whether a request can go through as it is."""
        if caller.send:
            return wanted, True
        # A strict server only converts its other formats to this one, and loses things on the way.
        if self.has_server and self.remote.server.is_strict and not self.remote.settings.formats:
            chosen = self.model.wire_format("openai", recheck=recheck)
            return chosen, chosen == wanted == "openai"
        chosen = self.model.wire_format(wanted, recheck=recheck)
        return chosen, chosen == wanted

    def client(self, wire_format: str | None, caller: Caller) -> Model:
        """The model in one of its server's formats, or with None its own, as this caller."""
        if not self.has_server:
            return self.model
        remote = self.remote
        twin = remote.speaking(_CLIENTS[wire_format]) if wire_format else copy(remote)
        headers = {name.lower(): value for name, value in remote.transport.headers.items()}
        key = next(filter(self._is_for_upstream, keys_in(caller).values()), None)
        twin.has_key |= key not in (None, OWN_KEY)
        if key := key or remote.transport.key:
            as_bearer = wire_format != "anthropic" or "authorization" in headers
            given = {"authorization": f"Bearer {key}"} if as_bearer else {}
            given |= {"x-api-key": key} if wire_format == "anthropic" else {}
            headers.pop("x-api-key", None)
            headers.update(given)
        if wire_format == "anthropic":
            headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
        twin.transport = remote.transport.for_caller(headers)
        return twin

    @property
    def remote(self) -> RemoteModel:
        remote = self.model.client() if isinstance(self.model, EmbeddedModel) else self.model
        if not isinstance(remote, RemoteModel):
            raise ModelError(f"{self.model.name} has no server for the proxy to forward to")
        return remote

    async def send(
        self, path: str, caller: Caller, content: bytes | None, transport: Transport
    ) -> httpx2.Response:
        if caller.send and content:
            return await caller.send(content)
        return await transport.send(self._request(path, caller, content), transport.patience)

    async def whole(self, response: httpx2.Response) -> HttpAnswer:
        body = b"".join([chunk async for chunk in self.remote.transport.chunks(response)])
        key = (self.remote.transport.key or "").encode()
        if not response.is_success and key and key in body:
            body = self.remote.transport.masked(body.decode(errors="replace")).encode()
        return HttpAnswer(response.status_code, passed_on(response.headers), body)

    async def fetch(self, path: str, caller: Caller, content: bytes | None = None) -> HttpAnswer:
        async with aclosing(
            await self.send(path, caller, content, self.remote.transport)
        ) as response:
            return await self.whole(response)

    def _request(self, path: str, caller: Caller, content: bytes | None) -> httpx2.Request:
        """With the caller's key if there is one, and otherwise the operator's."""
        remote, given = self.remote, httpx2.Headers(list(caller.raw_headers))
        headers = httpx2.Headers(remote.transport.headers)
        theirs = [name for name, key in keys_in(caller).items() if self._is_for_upstream(key)]
        for name in _KEY_HEADERS:
            if name not in theirs:
                given.pop(name, None)
            if theirs:
                headers.pop(name, None)
        headers.update(passed_on(given))
        headers["content-type"] = "application/json"

        url = remote.transport.locate(f"/v1/{path}" if isinstance(remote, AnthropicModel) else path)
        if caller.query:
            asked = httpx2.QueryParams(caller.query).remove("token")
            url = url.copy_with(params=asked.merge(url.params))
        return httpx2.Request("POST" if content else "GET", url, headers=headers, content=content)

    def _is_for_upstream(self, key: str) -> bool:
        if key == self._token or isinstance(self.model, EmbeddedModel):
            return False
        return key != OWN_KEY or not self.remote.transport.key
