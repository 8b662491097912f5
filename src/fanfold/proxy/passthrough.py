"""Sending a request upstream in its client's format. The answer reaches the client byte for byte.

The engine reads the same bytes afterwards, so nothing that it makes of them can hold up or spoil
the stream. The only answers that are kept back are refusals that another prompt might cure.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

import httpx2

from fanfold import concurrency
from fanfold.errors import ContextOverflow, ModelError
from fanfold.formats import (
    OPENAI,
    REPLY_CAPS,
    EventSplitter,
    History,
    ServerEvent,
    encode,
    number,
    read_events,
)
from fanfold.message import Json
from fanfold.models import Completion, Delta, Request
from fanfold.models.anthropic import LEAST_THINKING
from fanfold.models.failures import Failure, Rejection, failure
from fanfold.models.prices import Tokens
from fanfold.models.remote import RemoteModel
from fanfold.proxy.delivery import Delivery, HttpAnswer, explained
from fanfold.proxy.relay import Relay, WrongFormat, broken_off, lacks_route
from fanfold.proxy.upstream import Caller, Upstream, passed_on
from fanfold.text.markers import CopiedMarker
from fanfold.window import estimate

_SECONDS_TO_CLOSE = 0.5
_NO_TRIMMING = {"id": "context-compression", "enabled": False}


class StrictTemplate(Exception):
    """The server rejected a request whose order of turns some chat templates refuse."""


class Passthrough(Relay):
    def __init__(
        self, upstream: Upstream, history: History, caller: Caller, delivery: Delivery
    ) -> None:
        super().__init__(upstream, history, caller, delivery)
        self.codec = history.codec
        remote = upstream.client(self.codec.name, caller)
        assert isinstance(remote, RemoteModel)
        self._model = self._remote = remote
        self._content = history.raw
        self._received: list[bytes] = []
        self._is_sent = False
        self.is_strict = remote.server.is_strict or upstream.remote.proved_strict

    @property
    def schemas(self) -> tuple[Json, ...]:
        return self._history.schemas

    def _prepare(self, turns: Request | None, cap: int | None) -> Callable[[], Sequence[Json]]:
        history, body, codec = self._history, self._history.body, self.codec
        self._received, self._is_sent = [], False
        if turns:
            body = codec.rewritten(body, turns, cached=history.marks_cache)
            body |= codec.encode_options(turns.options)
            if self._short_tools:
                body["tools"] = self._offered(body["tools"])
            if self.is_strict:
                body = codec.with_one_system_turn(body)
        if codec is OPENAI:
            body = self._remote.adjusted(body)
        changes = {"model": self._remote.model, **self._caps(cap), **self._no_trimming()}
        if turns:
            self._content = encode(body | changes)
            return partial(codec.everything, body)
        is_the_same = body is history.body and not history.is_edited
        as_received = is_the_same and all(body.get(k) == v for k, v in changes.items())
        whole = body | changes | {codec.field: history.whole()}
        self._content = history.raw if as_received else encode(whole)
        return history.everything

    def _caps(self, cap: int | None) -> Json:
        body = self._history.body
        caps: Json = {name: cap for name in REPLY_CAPS if cap and body.get(name)}
        if self.only_reads:  # Thinking stays as it is, since a template may show it at the start.
            return caps | {self.codec.reply_cap: cap}
        if self._remote.server.kind == "ollama" and body.get("max_completion_tokens"):
            caps["max_tokens"] = self._longest  # It ignores the newer name.
        thinking = body.get("thinking")
        if (
            cap
            and isinstance(thinking, dict)
            and (number(thinking.get("budget_tokens")) or 0) >= cap
        ):
            smaller = thinking | {"budget_tokens": max(LEAST_THINKING, cap // 2)}
            caps["thinking"] = smaller if cap > LEAST_THINKING else {"type": "disabled"}
        return caps

    def _no_trimming(self) -> Json:
        """Otherwise OpenRouter silently drops the middle of a prompt that is too long."""
        plugins = self._history.body.get("plugins") or []
        is_settled = not isinstance(plugins, list) or str(_NO_TRIMMING["id"]) in str(plugins)
        if self._remote.server.kind != "openrouter" or is_settled:
            return {}
        return {"plugins": [*plugins, _NO_TRIMMING]}

    async def counted(self) -> HttpAnswer | None:
        path = f"{self.codec.path}/count_tokens"
        answer = await self._upstream.fetch(path, self._caller, self._content)
        return None if lacks_route(answer.status) else answer

    def _may_be_strict(self) -> bool:
        """Whether the server's template could be why it rejected the request."""
        is_vendor = self._remote.server.kind == "openrouter" or self._remote.server.formats
        return not (self.is_strict or is_vendor or self._history.suits_templates)

    async def _complete(self) -> Completion:
        self._is_sent = True
        if missing := await self._call():
            route = partial(self._upstream.route, self.codec.name, self._caller, recheck=True)
            if not (await concurrency.in_thread(route))[1]:
                raise WrongFormat
            self._delivery.start(missing)
            raise self._refused()
        return await concurrency.in_thread(self._so_far)  # A long stream takes a while to read.

    def _so_far(self) -> Completion:
        if not self._is_sent:
            return broken_off(0.0)
        try:
            answer = self._remote.answer()
            answer.add(read_events(self._received))
            completion = answer.completion()
            written = completion.message.full_text + str(completion.message.thinking)
            tokens = estimate(written) if completion.usage.cost is None else 0
        except ModelError:
            completion = broken_off()
            # Without a stream, there is no telling how much the server had written.
            arrived = sum(map(len, self._received)) // 3
            tokens = min(self._longest, arrived) if self._history.streams else self._longest
        if completion.usage.cost is None:
            cost = self._remote.price.cost(Tokens(self._tokens, tokens))
            completion = replace(completion, usage=replace(completion.usage, cost=cost))
        return completion

    def _refused(self) -> ModelError:
        return ModelError(f"{self._remote.name} refused the request")

    async def _call(self) -> HttpAnswer | None:
        """Pass on the server's answer, or give it back if the route may be missing."""
        upstream, delivery = self._upstream, self._delivery
        try:
            sent = await upstream.send(
                self.codec.path, self._caller, self._content, self._remote.transport
            )
            async with aclosing(sent):
                is_json = "json" in sent.headers.get("content-type", "")
                if sent.is_success and self._history.streams and not is_json:
                    delivery.write(b"")
                    await self._pass_events(sent)
                elif lacks_route((answer := await upstream.whole(sent)).status):
                    return answer
                else:
                    self._check_fit(answer)
                    self._received.append(self._send_whole(answer))
        except (Failure, CopiedMarker) as error:
            if not (delivery.answered or isinstance(error, CopiedMarker)):
                raise  # It never began, so it costs nothing.
            delivery.start(explained(self.codec, error))
            return None
        if not sent.is_success:
            raise self._refused()
        return None

    async def _pass_events(self, response: httpx2.Response) -> None:
        """Events go on whole, so that a keep-alive can never land inside one."""
        splitter, held = EventSplitter(), list[ServerEvent]()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as closing:
                async for chunk in self._remote.transport.chunks(response):
                    held += splitter.feed(chunk)
                    # The first event may yet say that the prompt is too long.
                    has_begun = not all(map(self.codec.is_preamble, held))
                    if has_begun or (held and self._delivery.answered):
                        if any(map(self.codec.is_last, held)):
                            # Reading on to the end lets the connection be used again.
                            closing.reschedule(
                                asyncio.get_running_loop().time() + _SECONDS_TO_CLOSE
                            )
                        self._pass(response, held)
                        held = []
        self._pass(response, held + splitter.end())

    def _pass(self, response: httpx2.Response, events: list[ServerEvent]) -> None:
        headers = [] if self._delivery.answered else passed_on(response.headers)
        if not self._delivery.answered:
            self._check_fit(HttpAnswer(200, headers, b"".join(event.raw for event in events)))
        self._received += (event.raw for event in self._send_events(events, headers))

    def _check_fit(self, answer: HttpAnswer) -> None:
        """Raise if another prompt might be taken. Some servers refuse under HTTP 200."""
        transport = self._remote.transport
        try:
            if answer.status >= 300:
                raise failure(transport.url, answer.body.decode(errors="replace"), answer.status)
            if b"error" in answer.body:
                self._remote.answer(_begun).add(read_events([answer.body]))
        except ContextOverflow:
            self.overflow = answer
            raise
        except Rejection as rejection:
            if not (rejection.transient or self.splicer.rounds) and self._may_be_strict():
                raise StrictTemplate from None
            self.rejection = self.rejection or answer
            raise
        except ModelError:
            pass


def _begun(delta: Delta) -> None:
    raise ModelError("the reply has begun, so no other prompt can be tried")
