"""The routes under /v1. Every failure leaves in the format of the client that asked."""

import json
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from fanfold import limits
from fanfold.concurrency import in_thread
from fanfold.errors import FanfoldError, InvalidInput
from fanfold.formats import ANTHROPIC, CODECS, OPENAI, Codec
from fanfold.message import Json
from fanfold.proxy.delivery import Delivery, HttpAnswer, explained, refusal
from fanfold.proxy.exchange import Exchange
from fanfold.proxy.keep_alive import KeptAlive
from fanfold.proxy.live import Proxy
from fanfold.proxy.upstream import Caller

Endpoint = Callable[[Request], Awaitable[Response]]

_SERVED = (
    "POST /v1/chat/completions, /v1/responses, /v1/messages and /v1/messages/count_tokens; "
    "GET /v1/models"
)
_ENCODINGS = ("identity", "gzip", "x-gzip", "deflate")
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
# A client that reads these would trim or compact its history to fit them.
_WINDOW_FIELDS = ("context_length", "context_window", "max_model_len", "max_input_tokens", "meta")


def mount(proxy: Proxy | None) -> Mount:
    """With None, each route says that the server has no model."""
    if proxy is None:
        absent = _refusing(503, "no_model", "this server has no model: start it with --model")
        return Mount("/v1", routes=[Route("/{path:path}", absent, methods=_METHODS)])
    unknown = _refusing(404, "not_found", f"fanfold serves only {_SERVED}")
    posts = {f"/{c.path}": _forwarding(proxy, c, Exchange.complete) for c in CODECS.values()}
    posts["/messages/count_tokens"] = _forwarding(proxy, ANTHROPIC, Exchange.count)
    routes = [Route(path, endpoint, methods=["POST"]) for path, endpoint in posts.items()]
    # On this status alone, Codex goes from its WebSocket straight to HTTP.
    no_socket = _refusing(426, "upgrade_required", "fanfold has no WebSocket: POST the request")
    routes.append(Route("/responses", no_socket, methods=["GET"]))
    routes += (Route(path, _listing(proxy)) for path in ("/models", "/models/{model:path}"))
    return Mount("/v1", routes=[*routes, Route("/{path:path}", unknown, methods=_METHODS)])


def _forwarding(proxy: Proxy, codec: Codec, act: Callable[[Exchange], Awaitable[None]]) -> Endpoint:
    async def forward(request: Request) -> Response:
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if encoding not in _ENCODINGS:
            said = f"fanfold cannot read Content-Encoding {encoding}: use gzip, or no compression"
            return _response(refusal(codec, 415, "unsupported_encoding", said))
        try:
            most = proxy.most_request_bytes or limits.REQUEST
            if (raw := await _body_of(request, most)) is not None and encoding != "identity":
                raw = await in_thread(partial(_inflated, raw, encoding, most))
            if raw is None:
                said = (
                    f"a request's body may have {most:,} bytes: restart `fanfold serve` with a "
                    "larger --max-request-mb, or remove old images from the client's history"
                )
                return _response(refusal(codec, 413, "request_too_large", said))
        except ClientDisconnect:
            return Response(status_code=400)
        except FanfoldError as error:
            return _response(explained(codec, error))

        async def work(delivery: Delivery) -> None:
            async with proxy.idle.busy():
                await act(Exchange(proxy, raw, _caller(request), delivery))

        return KeptAlive(codec, request.headers, work)

    return forward


def _caller(request: Request) -> Caller:
    query = request.scope["query_string"].decode("latin-1")
    return Caller(request.headers, request.headers.raw, query, str(request.base_url))


async def _body_of(request: Request, most: int) -> bytes | None:
    """None as soon as it is known to be too large."""
    if int(request.headers.get("content-length", 0)) > most:
        return None
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > most:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


def _inflated(raw: bytes, encoding: str, most: int) -> bytes | None:
    """None if it is too large."""
    try:  # 32 reads either a gzip or a zlib header.
        inflated = zlib.decompressobj(zlib.MAX_WBITS + 32).decompress(raw, most + 1)
    except zlib.error as error:
        raise InvalidInput(f"the request's body is not valid {encoding}: {error}") from None
    return inflated if len(inflated) <= most else None


def _listing(proxy: Proxy) -> Endpoint:
    """Only the operator's model is listed, since every request goes to that one."""

    async def models(request: Request) -> Response:
        codec = _codec_of(request)
        upstream, answer = proxy.upstream, HttpAnswer(200, [], b"")
        try:
            name = await in_thread(lambda: upstream.model_id)
            if upstream.has_server:
                answer = await upstream.fetch("models", _caller(request))
        except FanfoldError as error:
            return _response(explained(codec, error))
        if answer.status in (401, 403):
            return _response(answer)
        entry = codec.model(name)
        with suppress(ValueError, LookupError, TypeError, StopIteration):
            entry |= next(
                listed for listed in json.loads(answer.body)["data"] if listed["id"] == name
            )
        shown: Json = {key: value for key, value in entry.items() if key not in _WINDOW_FIELDS}
        if "model" not in request.path_params:
            ends = {"has_more": False, "first_id": name, "last_id": name}
            shown = {"data": [shown], **(ends if codec is ANTHROPIC else {"object": "list"})}
        return Response(json.dumps(shown), media_type="application/json")

    return models


def _refusing(status: int, code: str, message: str) -> Endpoint:
    async def refuse(request: Request) -> Response:
        return _response(refusal(_codec_of(request), status, code, message))

    return refuse


def _codec_of(request: Request) -> Codec:
    return ANTHROPIC if "anthropic-version" in request.headers else OPENAI


def _response(answer: HttpAnswer) -> Response:
    response = Response(answer.body, answer.status)
    response.raw_headers += answer.headers
    return response
