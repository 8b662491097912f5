"""The one server that requests go to. Nothing in a request can change its address or its model."""

import hmac
import threading
from collections.abc import Callable
from contextlib import aclosing
from copy import copy
from typing import Any, TypeVar

import httpx2
from cachetools import LRUCache
from starlette.requests import HTTPConnection

from fanfold import turns
from fanfold.conversation import Conversation, Match, checked_settings, matching, open_conversation
from fanfold.errors import ModelError, Refused
from fanfold.formats import History, RecentHistories
from fanfold.library import Store
from fanfold.models import Model
from fanfold.models.anthropic import AnthropicModel
from fanfold.models.embedded import EmbeddedModel
from fanfold.models.failures import Failure
from fanfold.models.http import Transport
from fanfold.models.openai import OpenAIModel
from fanfold.models.remote import RemoteModel
from fanfold.models.responses import ResponsesModel
from fanfold.proxy.delivery import Headers, HttpAnswer
from fanfold.store import Layout

T = TypeVar("T")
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
_CLIENTS: dict[str, type[RemoteModel]] = {
    "openai": OpenAIModel,
    "anthropic": AnthropicModel,
    "responses": ResponsesModel,
}
_ANTHROPIC_VERSION = "2023-06-01"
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


class CallersTransport(Transport):
    """The shared connections with one caller's key. Retrying is left to that caller."""

    def __init__(self, shared: Transport, headers: dict[str, str]) -> None:
        vars(self).update(vars(shared))
        self.headers, self._shared = headers, shared
        self.failure: Failure | None = None
        """The latest, with the status that the model's client may have explained away."""

    def _connect(self) -> httpx2.AsyncClient:
        return self._shared._connect()

    def _retrying(
        self, attempt: Callable[[], T], again: Callable[[Failure], bool], check: Callable[[], None]
    ) -> T:
        self.failure = None
        try:
            return attempt()
        except Failure as error:
            self.failure = error
            raise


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
            and self.remote.own_format == "anthropic"
            and not self.remote.server.is_strict
        )

    def has_token(self, caller: Caller) -> bool:
        given = (*keys_in(caller).values(), caller.headers.get("x-fanfold-token", ""))
        given += tuple(caller.query_params.getlist("token"))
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

    def route(self, wanted: str, *, recheck: bool = False) -> tuple[str | None, bool]:
        """The format to reach the model in, and whether a request can go through as it is."""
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
        headers = httpx2.Headers(remote.transport.headers)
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
        twin.transport = CallersTransport(remote.transport, dict(headers))
        return twin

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
            asked = httpx2.QueryParams(query.decode("latin-1")).remove("token")
            url = url.copy_with(params=asked.merge(url.params))
        return httpx2.Request("POST" if content else "GET", url, headers=headers, content=content)

    def _is_for_upstream(self, key: str) -> bool:
        if key == self._token or isinstance(self.model, EmbeddedModel):
            return False
        return key != OWN_KEY or not self.remote.transport.key


class Proxy:
    """What all requests share. `token` is the operator's, which never goes upstream."""

    def __init__(
        self,
        store: Store | Conversation,
        model: Model,
        *,
        budget: int | None = None,
        layout: Layout | None = None,
        keep: tuple[str, ...] | None = None,
        summariser: Model | None = None,
        daily_cap: float = turns.DAILY_CAP,
        token: str | None = None,
        most_request_bytes: int | None = None,
    ) -> None:
        self.database = store.database
        self.upstream = Upstream(model, token)
        self.budget = budget
        self.layout = layout
        self.keep = keep
        self.summariser = summariser
        self.daily_cap = daily_cap
        self.most_request_bytes = most_request_bytes
        self.histories = RecentHistories()
        self._recent: LRUCache[str, Conversation] = LRUCache(_MOST_RECENT)
        self._lock = threading.Lock()

    def conversation(self, name: str, **settings: Any) -> Conversation:
        """Create or resume one, under the operator's settings."""
        with self._lock:
            chat = self._recent.get(name)
        if chat is None or self.database.find(name) != chat.id:  # It may have been renamed.
            settings = checked_settings(self.budget, None, self.layout, self.keep) | settings
            chat = open_conversation(self.database, name, self.upstream.model.tokenizer, settings)
            with self._lock:
                self._recent[name] = chat
        return chat

    def match(self, history: History) -> Match:
        """Where in the store a request's history is."""
        with self.database.reading() as connection:
            return matching.match(connection, history)

    def blank(self) -> Conversation:
        """For a history that is in no log, and is not to be."""
        return Conversation(self.database, 0, "", self.upstream.model.tokenizer)
