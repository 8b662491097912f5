"""An exchange as a response of the server's, which a slow model must not let time out.

The status line is held back until the model's server has taken the request, or for as long as the
client will wait, so that an error keeps its own. After that the connection is kept alive.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fanfold.formats import Codec, event_of
from fanfold.proxy.delivery import JSON_TYPE, STREAM_HEADERS, Delivery, HttpAnswer, Piece, explained

STREAM_SILENCE = 3.0
"""Seconds between keep-alives in a stream."""
BODY_SILENCE = 45.0
"""The same for a plain body, just within the minute that gateways commonly allow."""

_LONGEST_HOLD = 240.0  # Claude Code, Codex and Node's fetch all give up after 300 s.
_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout")
_GATEWAY_HEADERS = ("forwarded", "via", "x-forwarded-for")

_log = logging.getLogger("fanfold.proxy")


def _hold(headers: Mapping[str, str], streams: bool) -> float:
    """The seconds for which this client will surely wait for a status line."""
    timeout = math.inf if _is_codex(headers) else math.nan
    with suppress(StopIteration, ValueError):
        timeout = float(next(filter(None, map(headers.get, _TIMEOUT_HEADERS))))
    usual = BODY_SILENCE / 2 if streams else BODY_SILENCE
    if not timeout > 0:
        return usual
    return min(timeout / 2, usual if any(map(headers.get, _GATEWAY_HEADERS)) else _LONGEST_HOLD)


def _is_codex(headers: Mapping[str, str]) -> bool:
    return headers.get("originator", "").startswith("codex") or "x-codex-window-id" in headers


class KeptAlive(Response):
    def __init__(
        self,
        codec: Codec,
        headers: Mapping[str, str],
        work: Callable[[Delivery], Awaitable[object]],
    ) -> None:
        super().__init__()
        self._pieces: asyncio.Queue[Piece | None] = asyncio.Queue()
        self._delivery = Delivery(codec, self._pieces.put_nowait)
        self._client_headers = headers
        # Codex's idle timer ignores comments, and the SDKs' stream helpers refuse this event.
        self._event = (
            event_of({"type": "keepalive"}).raw if _is_codex(headers) else codec.keep_alive
        )
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._attend)
            tasks.start_soon(_cancel_on_hang_up, receive, tasks.cancel_scope)
            await self._send(send)
            tasks.cancel_scope.cancel()

    async def _attend(self) -> None:
        delivery = self._delivery
        try:
            await delivery.attend(partial(self._work, delivery))
        except Exception as error:
            _log.exception("the proxy failed")
            if not delivery.answered:
                delivery.start(explained(delivery.codec, error))
        self._pieces.put_nowait(None)

    async def _send(self, send: Send) -> None:
        delivery, headers = self._delivery, self._client_headers
        # Whether it streams is not known yet, and a plain body may be held for longer.
        silence = _hold(headers, streams=True)
        further = _hold(headers, streams=False) - silence
        while True:
            try:
                async with asyncio.timeout(silence):
                    piece = await self._pieces.get()
            except TimeoutError:
                if further and not delivery.streams:
                    silence, further = further, 0
                elif delivery.streams:
                    delivery.send(HttpAnswer(200, STREAM_HEADERS, self._event))
                else:
                    delivery.send(HttpAnswer(200, [JSON_TYPE], b" "))
                continue
            if piece is None:
                break
            further = 0
            silence = STREAM_SILENCE if delivery.streams else BODY_SILENCE
            if isinstance(piece, HttpAnswer):
                await send(
                    {
                        "type": "http.response.start",
                        "status": piece.status,
                        "headers": piece.headers,
                    }
                )
                piece = piece.body
            if piece:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        if delivery.has_status:
            await send({"type": "http.response.body", "body": b""})


async def _cancel_on_hang_up(receive: Receive, scope: anyio.CancelScope) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
