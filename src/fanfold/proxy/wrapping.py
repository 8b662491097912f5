"""The proxy inside an SDK's client, with no server.

A request leaves the SDK through our transport, is answered by the same `Exchange` as at the proxy,
and goes on through the client's own HTTP client, with its key, proxies, timeouts and hooks.
"""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

import anyio
import httpx2

from fanfold import models
from fanfold.concurrency import Background, in_thread, streamed
from fanfold.conversation import Conversation
from fanfold.errors import InvalidInput
from fanfold.formats import ANTHROPIC, CODECS, Codec, split
from fanfold.models import Model, prices
from fanfold.models.http import Unreachable
from fanfold.models.openai import OpenAIModel
from fanfold.models.remote import RemoteModel, Server
from fanfold.proxy.delivery import Delivery, HttpAnswer, Piece
from fanfold.proxy.exchange import Exchange
from fanfold.proxy.live import Proxy
from fanfold.proxy.upstream import Caller, passed_on
from fanfold.turns import CallOptions

Client = TypeVar("Client")
Http = httpx2.Client | httpx2.AsyncClient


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
        if not (codec := _codec_of(request)):
            response: httpx2.Response = self.http.send(request, stream=True)
            return response
        request.read()
        body = _SdkBody(Background(partial(self._answer, codec, request)))
        try:
            return body.response()
        except BaseException:
            body.close()
            raise

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not (codec := _codec_of(request)):
            response: httpx2.Response = await self.http.send(request, stream=True)
            return response
        await request.aread()
        return await _AsyncSdkBody(streamed(partial(self._answer, codec, request))).response()

    def close(self) -> None:
        self.http.close()

    async def aclose(self) -> None:
        await self.http.aclose()

    async def _answer(
        self, codec: Codec, request: httpx2.Request, put: Callable[[Piece], None]
    ) -> None:
        """The SDK gets its own connection errors as they are."""

        async def work() -> None:
            model = await in_thread(partial(self._model, codec, request.content), abandon=True)
            proxy = Proxy(self.chat, model, summariser=self.summariser, daily_cap=self.daily_cap)
            caller = Caller(request.headers, send=partial(self._send, request))
            await Exchange(proxy, request.content, caller, delivery).complete()

        delivery = Delivery(codec, put)
        await delivery.attend(work)

    def _model(self, codec: Codec, raw: bytes) -> Model:
        kind = "anthropic" if codec is ANTHROPIC else "openai"
        name = split(raw, codec.field).fields.get("model")
        return _model(f"{kind}:{name}", self.url, self.key, self.price)

    async def _send(self, original: httpx2.Request, content: bytes) -> httpx2.Response:
        headers = [pair for pair in original.headers.raw if pair[0].lower() != b"content-length"]
        request = httpx2.Request(
            "POST", original.url, headers=headers, content=content, extensions=original.extensions
        )
        if isinstance(self.http, httpx2.AsyncClient):
            return await self.http.send(request, stream=True)
        pieces = streamed(partial(_read_in_thread, self.http, request))
        return await _AsyncSdkBody(pieces).response(request)


def _codec_of(request: httpx2.Request) -> Codec | None:
    path = request.url.path
    # OpenAI's Assistants have routes that end in /messages too.
    endings = {f"/v1/{c.path}" if c is ANTHROPIC else f"/{c.path}": c for c in CODECS.values()}
    found = (codec for ending, codec in endings.items() if path.endswith(ending))
    return next(found, None) if request.method == "POST" else None


async def _read_in_thread(
    http: httpx2.Client, request: httpx2.Request, put: Callable[[Piece], None]
) -> None:
    """A sync client's answer. Once cancelled, it hangs up at the next chunk."""

    def read() -> None:
        with closing(http.send(request, stream=True)) as response:
            anyio.from_thread.run_sync(
                put, HttpAnswer(response.status_code, passed_on(response.headers), b"")
            )
            for chunk in response.iter_bytes():
                anyio.from_thread.check_cancelled()
                anyio.from_thread.run_sync(put, chunk)

    await in_thread(read, abandon=True)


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


class _SdkBody(httpx2.SyncByteStream):
    """It ends only once the reply is logged."""

    def __init__(self, work: Background[Piece]) -> None:
        self._work, self._pieces = work, iter(work)

    def response(self) -> httpx2.Response:
        self._head = next(piece for piece in self._pieces if isinstance(piece, HttpAnswer))
        return httpx2.Response(self._head.status, headers=self._head.headers, stream=self)

    def __iter__(self) -> Iterator[bytes]:
        yield self._head.body
        yield from (piece for piece in self._pieces if isinstance(piece, bytes))

    def close(self) -> None:
        self._work.close()


class _AsyncSdkBody(httpx2.AsyncByteStream):
    def __init__(self, pieces: AsyncGenerator[Piece, None]) -> None:
        self._pieces = pieces

    async def response(self, request: httpx2.Request | None = None) -> httpx2.Response:
        while not isinstance(head := await anext(self._pieces), HttpAnswer):
            pass
        self._head = head
        return httpx2.Response(head.status, headers=head.headers, stream=self, request=request)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._head.body
        async for piece in self._pieces:
            if isinstance(piece, bytes):
                yield piece

    async def aclose(self) -> None:
        await self._pieces.aclose()
