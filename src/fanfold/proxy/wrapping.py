"""The proxy inside an SDK's client, with no server.

A request leaves the SDK through our transport, is answered by the same `Exchange` as at the proxy,
and goes on through the client's own HTTP client, with its key, proxies, timeouts and hooks.
"""

import asyncio
import contextvars
import json
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import httpx2

from fanfold import models
from fanfold.conversation import Conversation, Match
from fanfold.errors import FanfoldError, InvalidInput, ModelError
from fanfold.formats import ANTHROPIC, OPENAI, RESPONSES, History, Wire
from fanfold.library.history import OwnHistory, locate
from fanfold.library.threads import Worker
from fanfold.models import Model, prices
from fanfold.models.http import Unreachable
from fanfold.models.openai import OpenAIModel
from fanfold.models.remote import RemoteModel, Server
from fanfold.proxy.delivery import Delivery, HttpAnswer, HungUp, explained
from fanfold.proxy.exchange import Exchange
from fanfold.proxy.upstream import Caller, Proxy, Upstream, passed_on
from fanfold.turns import CallOptions

T = TypeVar("T")
Client = TypeVar("Client")
Http = httpx2.Client | httpx2.AsyncClient
Piece = httpx2.Response | bytes

_ROUTES = {"/chat/completions": OPENAI, "/responses": RESPONSES, "/v1/messages": ANTHROPIC}
_SIZES = ("x-fanfold-prompt-tokens", "x-fanfold-budget", "x-fanfold-tokens-saved")
_log = logging.getLogger("fanfold.proxy")


def wrap(
    client: Client,
    chat: Conversation,
    *,
    summariser: Model | None = None,
    daily_cap: float = math.inf,
    price: tuple[float, float] | None = None,
) -> Client:
    """A copy of an `openai` or `anthropic` client whose requests are turns in this conversation."""
    sdk: Any = client
    http = getattr(client, "_client", None)
    if not isinstance(http, Http) or not hasattr(client, "with_options"):
        raise InvalidInput(
            f"wrap takes a client from a current openai or anthropic package, not {client!r}"
        )
    if any(cloud in type(client).__name__ for cloud in ("Bedrock", "Vertex")):
        raise InvalidInput(f"{type(client).__name__} cannot be wrapped: use sync and record")
    if not isinstance(chat, Conversation):
        raise InvalidInput(f"wrap needs a conversation from store.conversation(), not {chat!r}")
    CallOptions(daily_cap)  # Checks it.
    if isinstance(earlier := getattr(http, "_transport", None), _Interceptor):
        http = earlier.http  # Or a turn would be logged in both conversations.
    # With no key at all, `load` would send one from the environment to this client's server.
    key = sdk.api_key if isinstance(sdk.api_key, str) and sdk.api_key else "none"
    transport = _Interceptor(http, chat, str(sdk.base_url), key, summariser, daily_cap, price)
    kind = httpx2.Client if isinstance(http, httpx2.Client) else httpx2.AsyncClient
    outer = kind(
        transport=transport,
        headers=http.headers,
        params=http.params,
        cookies=http.cookies,
        timeout=http.timeout,
        trust_env=False,
    )
    wrapped: Client = sdk.with_options(http_client=outer)
    return wrapped


@dataclass(frozen=True, repr=False)
class _Interceptor(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    http: Any
    """The client's own, sync or async."""
    chat: Conversation
    url: str
    key: str
    summariser: Model | None
    daily_cap: float
    price: tuple[float, float] | None

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (wire := _wire_of(request)):
            response: httpx2.Response = self.http.send(request, stream=True)
            return response
        request.read()
        worker = Worker[Piece](lambda w: self._answer(wire, request, w), on_loop=False)
        try:
            return _with_body(worker.get(), worker)
        except BaseException:
            worker.stop()
            raise

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (wire := _wire_of(request)):
            response: httpx2.Response = await self.http.send(request, stream=True)
            return response
        await request.aread()
        worker = Worker[Piece](lambda w: self._answer(wire, request, w), on_loop=True)
        try:
            return _with_body(await worker.get_async(), worker)
        except BaseException:
            await worker.stop_async()
            raise

    def close(self) -> None:
        self.http.close()

    async def aclose(self) -> None:
        await self.http.aclose()

    def _answer(self, wire: Wire, request: httpx2.Request, worker: Worker[Piece]) -> None:
        def work(delivery: Delivery) -> None:
            asked = OwnHistory(self.chat, wire, body, request.content)
            kind = "anthropic" if wire is ANTHROPIC else "openai"
            model = _model(f"{kind}:{body.get('model')}", self.url, self.key, self.price)
            upstream = _ClientsUpstream(model, self.http, request, worker.loop)
            headers = [(name.lower(), value) for name, value in request.headers.raw]
            caller = Caller({"type": "http", "headers": headers, "path": "/", "query_string": b""})
            Exchange(_ChatsProxy(self, upstream), asked, caller, delivery).complete()

        body = json.loads(request.content)
        _SdkDelivery(wire, bool(body.get("stream")), request.headers, work).deliver(worker)


def _wire_of(request: httpx2.Request) -> Wire | None:
    found = (wire for ending, wire in _ROUTES.items() if request.url.path.endswith(ending))
    return next(found, None) if request.method == "POST" else None


class _Unexamined(OpenAIModel):
    def _examine(self) -> Server:
        return Server("compatible", price=prices.look_up(self.model, self.transport.url))


@lru_cache(maxsize=64)
def _model(spec: str, url: str, key: str, price: tuple[float, float] | None) -> Model:
    """It gives the window, the tokenizer and the price. No request for a reply goes through it."""
    model = models.load(spec, base_url=url, api_key=key, price=price)
    assert isinstance(model, RemoteModel)
    try:
        model.profile()
    except Unreachable:  # The client may have a way there that we lack, such as its own proxy.
        return _Unexamined(model.kind, model.model, model.transport, model.settings)
    return model


class _ChatsProxy(Proxy):
    """Every request belongs to the one conversation, whose budget is its own."""

    def __init__(self, given: _Interceptor, upstream: Upstream) -> None:
        chat, budget = given.chat, given.chat.settings().chosen_budget
        super().__init__(
            chat,
            upstream.model,
            budget=budget,
            summariser=given.summariser,
            daily_cap=given.daily_cap,
        )
        self._chat, self.upstream = chat, upstream

    def conversation(self, name: str, **settings: Any) -> Conversation:
        return self._chat

    def match(self, history: History) -> Match:
        return locate(self._chat, history)


class _ClientsUpstream(Upstream):
    def __init__(
        self,
        model: Model,
        http: Any,
        request: httpx2.Request,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        super().__init__(model, None)
        self._http, self._original, self._loop = http, request, loop
        self._context = contextvars.copy_context()  # For the client's hooks and tracing.

    def route(self, wanted: str, *, recheck: bool = False) -> tuple[str | None, bool]:
        return wanted, True

    async def send(self, path: str, caller: Caller, content: bytes | None) -> httpx2.Response:
        original = self._original
        headers = [pair for pair in original.headers.raw if pair[0].lower() != b"content-length"]
        request = httpx2.Request(
            "POST", original.url, headers=headers, content=content, extensions=original.extensions
        )
        context = self._context
        body = _AsyncBody(self._loop, context) if self._loop else _BlockingBody(context)
        sent = await body.open(self._http, request)
        return httpx2.Response(
            sent.status_code, headers=passed_on(sent.headers), stream=body, request=request
        )


class _AsyncBody(httpx2.AsyncByteStream):
    """An async client's answer. Its I/O must run on the caller's event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, context: contextvars.Context) -> None:
        self._loop, self._context = loop, context

    async def open(self, http: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
        self._response = await self._run(http.send(request, stream=True))
        return self._response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async def step() -> bytes | None:
            return await anext(chunks, None)

        chunks = self._response.aiter_bytes()
        while (chunk := await self._run(step())) is not None:
            yield chunk

    async def aclose(self) -> None:
        await self._run(self._response.aclose())

    def _run(self, step: Coroutine[Any, Any, T]) -> Awaitable[T]:
        started = self._context.copy().run(asyncio.run_coroutine_threadsafe, step, self._loop)
        return asyncio.wrap_future(started)


class _BlockingBody(httpx2.AsyncByteStream):
    """A sync client's answer, read on a thread. That hangs up at the first chunk after a close."""

    def __init__(self, context: contextvars.Context) -> None:
        self._context = context

    async def open(self, http: httpx2.Client, request: httpx2.Request) -> httpx2.Response:
        def read(worker: Worker[Piece]) -> None:
            with closing(http.send(request, stream=True)) as response:
                worker.put(response)
                for chunk in response.iter_bytes():
                    worker.check()
                    worker.put(chunk)

        self._worker = self._context.copy().run(Worker[Piece], read, on_loop=True)
        try:
            response = await self._worker.get_async()
        except BaseException:
            self._worker.abandon()
            raise
        assert isinstance(response, httpx2.Response)
        return response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(chunk := await self._worker.get_async(), bytes):
            yield chunk

    async def aclose(self) -> None:
        self._worker.abandon()


class _SdkDelivery(Delivery):
    """No keep-alives are needed, and the SDK gets its own connection errors as they are."""

    def deliver(self, worker: Worker[Piece]) -> None:
        self._worker, self._has_head = worker, False
        worker.on_stop(self._hang_up)
        try:
            self._work(self)
        except HungUp:
            pass
        except FanfoldError as error:
            if not self.answered:
                self.start(explained(self._wire, error))
            elif not isinstance(error, ModelError):
                _log.warning("a reply was passed on but not logged: %s", error)
        self._put(self._ending)

    def _hang_up(self) -> None:
        self.hung_up.set()
        if self._call:
            self._call.cancel()

    async def flush(self) -> None:
        pass

    def _put(self, item: HttpAnswer | bytes | None) -> None:
        if isinstance(item, HttpAnswer) and not self._has_head:
            sizes = [(n.encode(), self.labels[n].encode()) for n in _SIZES if n in self.labels]
            self._worker.put(httpx2.Response(item.status, headers=[*item.headers, *sizes]))
            self._has_head, item = True, item.body
        if body := self._late(item) if isinstance(item, HttpAnswer) else item:
            self._worker.put(body)


class _SdkBody(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """It ends only once the reply is logged."""

    def __init__(self, worker: Worker[Piece]) -> None:
        self._worker = worker

    def __iter__(self) -> Iterator[bytes]:
        while isinstance(piece := self._worker.get(), bytes):
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(piece := await self._worker.get_async(), bytes):
            yield piece

    def close(self) -> None:
        self._worker.stop()

    async def aclose(self) -> None:
        await self._worker.stop_async()


def _with_body(head: Piece | None, worker: Worker[Piece]) -> httpx2.Response:
    assert isinstance(head, httpx2.Response)
    return httpx2.Response(head.status_code, headers=head.headers, stream=_SdkBody(worker))
