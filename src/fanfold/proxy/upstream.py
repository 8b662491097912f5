"""The one server that requests go to. Nothing in a request can change its address or its model."""

import threading
from contextlib import aclosing
from typing import Any

import httpx2
from cachetools import LRUCache
from starlette.requests import HTTPConnection

from fanfold import turns
from fanfold.conversation import Conversation, checked_settings, open_conversation
from fanfold.errors import ModelError
from fanfold.library import Store
from fanfold.models import Model
from fanfold.models.anthropic import AnthropicModel
from fanfold.models.embedded import EmbeddedModel
from fanfold.models.remote import RemoteModel
from fanfold.proxy.delivery import Headers, HttpAnswer
from fanfold.store import Layout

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
# This many conversations keep their windows in memory between requests.
_MOST_RECENT = 256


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
    def remote(self) -> RemoteModel:
        remote = self.model.client() if isinstance(self.model, EmbeddedModel) else self.model
        if not isinstance(remote, RemoteModel):
            raise ModelError(f"{self.model.name} has no server for the proxy to forward to")
        return remote

    async def send(self, path: str, caller: Caller, content: bytes | None) -> httpx2.Response:
        transport = self.remote.transport
        return await transport.send(self._request(path, caller, content), transport.patience)

    async def whole(self, response: httpx2.Response) -> HttpAnswer:
        body = b"".join([chunk async for chunk in self.remote.transport.chunks(response)])
        key = (self.remote.transport.key or "").encode()
        if not response.is_success and key and key in body:
            body = self.remote.transport.masked(body.decode(errors="replace")).encode()
        return HttpAnswer(response.status_code, passed_on(response.headers), body)

    async def fetch(self, path: str, caller: Caller, content: bytes | None = None) -> HttpAnswer:
        async with aclosing(await self.send(path, caller, content)) as response:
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


class Proxy:
    """What all requests share. `token` is the operator's, which never goes upstream."""

    def __init__(
        self,
        store: Store,
        model: Model,
        *,
        budget: int | None = None,
        layout: Layout | None = None,
        summariser: Model | None = None,
        daily_cap: float = turns.DAILY_CAP,
        token: str | None = None,
    ) -> None:
        self.database = store.database
        self.upstream = Upstream(model, token)
        self.budget = budget
        self.layout = layout
        self.summariser = summariser
        self.daily_cap = daily_cap
        self._recent: LRUCache[str, Conversation] = LRUCache(_MOST_RECENT)
        self._lock = threading.Lock()

    def conversation(self, name: str, **settings: Any) -> Conversation:
        """Create or resume one, under the operator's settings."""
        with self._lock:
            chat = self._recent.get(name)
        if chat is None:
            settings = checked_settings(self.budget, None, self.layout) | settings
            chat = open_conversation(self.database, name, self.upstream.model.tokenizer, settings)
            with self._lock:
                self._recent[name] = chat
        return chat

    def blank(self) -> Conversation:
        """For a history that is in no log, and is not to be."""
        return Conversation(self.database, 0, "", self.upstream.model.tokenizer)
