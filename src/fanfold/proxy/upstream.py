"""The one server that requests go to. Nothing in a request can change its address or its model."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import httpx2
from starlette.requests import HTTPConnection

from fanfold.errors import ModelError
from fanfold.models import Model, Profile
from fanfold.models.anthropic import AnthropicModel
from fanfold.models.embedded import EmbeddedModel
from fanfold.models.failures import Failure
from fanfold.models.remote import RemoteModel
from fanfold.models.transport import CONNECT_TIMEOUT
from fanfold.proxy.delivery import Answer, Headers

Caller = HTTPConnection

OWN_KEY = "fanfold"
"""As a client's key, this asks for the server's. Most clients insist on having one."""

_KEY_HEADERS = ("authorization", "x-api-key")
_OF_ONE_HOP = (
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "proxy-"),
    *("host", "expect", "content-length", "content-encoding", "accept-encoding", "alt-svc"),
    *("cookie", "set-cookie", "origin", "date", "server", "access-control-", "strict-transport-"),
    *("forwarded", "x-forwarded-", "x-real-ip", "x-fanfold-", "location"),
)
# Other errors can quote a header, and with it a key.
_SAFE_TO_QUOTE = (httpx2.NetworkError, httpx2.RemoteProtocolError)
# Servers commonly close an idle connection after five, and a call must not race with that.
_SECONDS_IDLE = 3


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
        self.window: int | None = None
        """The window that the server named when it last refused a prompt."""
        self._token = token
        self._client: httpx2.AsyncClient | None = None

    @property
    def remote(self) -> RemoteModel:
        remote = self.model.client() if isinstance(self.model, EmbeddedModel) else self.model
        if not isinstance(remote, RemoteModel):
            raise ModelError(f"{self.model.name} has no server for the proxy to forward to")
        return remote

    def profile(self, asked: int | None, fixed: int) -> Profile:
        """The model as it is for a request that asks for this long a reply.

        `fixed` is roughly the size of its system prompt and tools. Clients ask for 32,000 tokens
        of any model, so a wish that would crowd out the conversation is met only halfway.
        """
        profile, told = self.model.profile(), self.window
        is_slow = profile.default_budget < profile.window - profile.reply_tokens
        if told:
            window = min(told, self.remote.settings.context_size or told)
            profile = replace(profile, window=window, window_known=True)
        reply = asked or min(profile.reply_tokens, profile.window // 2)
        if not profile.window_known:
            return replace(profile, reply_tokens=reply)
        room = max(profile.window - fixed, profile.window // 8)
        reply = reply if reply <= room * 3 // 4 else room // 2
        budget = min(profile.window - reply, profile.default_budget if is_slow else profile.window)
        return replace(profile, reply_tokens=reply, default_budget=budget)

    @asynccontextmanager
    async def open(
        self, path: str, caller: Caller, content: bytes | None
    ) -> AsyncIterator[httpx2.Response]:
        """Asynchronous, so that a call can be cancelled while the server is still silent."""
        transport = self.remote.transport
        try:
            request = self._request(path, caller, content)
            async with aclosing(await self._connect().send(request, stream=True)) as response:
                yield response
        except httpx2.ReadTimeout:
            raise transport.silence(transport.patience) from None
        except httpx2.HTTPError as error:
            cause = str(error) if isinstance(error, _SAFE_TO_QUOTE) else ""
            raise Failure(
                f"the call to {transport.url} failed: {cause or type(error).__name__}"
            ) from None

    async def chunks(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in response.aiter_bytes():
            self.remote.transport.check_size(size := size + len(chunk))
            yield chunk

    async def whole(self, response: httpx2.Response) -> Answer:
        body = b"".join([chunk async for chunk in self.chunks(response)])
        key = (self.remote.transport.key or "").encode()
        if not response.is_success and key and key in body:
            body = self.remote.transport.masked(body.decode(errors="replace")).encode()
        return Answer(response.status_code, passed_on(response.headers), body)

    async def fetch(self, path: str, caller: Caller, content: bytes | None = None) -> Answer:
        async with self.open(path, caller, content) as response:
            return await self.whole(response)

    def _request(self, path: str, caller: Caller, content: bytes | None) -> httpx2.Request:
        """With the caller's key if there is one, and otherwise the operator's."""
        remote, given = self.remote, httpx2.Headers(caller.headers.raw)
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
        if query := caller.scope["query_string"]:
            url = url.copy_with(
                params=httpx2.QueryParams(query.decode("latin-1")).merge(url.params)
            )
        return httpx2.Request("POST" if content else "GET", url, headers=headers, content=content)

    def _is_for_upstream(self, key: str) -> bool:
        if key == self._token or isinstance(self.model, EmbeddedModel):
            return False
        return key != OWN_KEY or not self.remote.transport.key

    def _connect(self) -> httpx2.AsyncClient:
        if self._client is None:
            self._client = httpx2.AsyncClient(
                timeout=httpx2.Timeout(self.remote.transport.patience, connect=CONNECT_TIMEOUT),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=_SECONDS_IDLE),
                trust_env=not self.remote.transport.is_local,
            )
        return self._client
