"""Sending one request upstream in its client's format. The answer reaches the client byte for byte.

The engine reads the same bytes afterwards, so nothing that it makes of them can hold up or spoil
the stream. The one answer that is kept back is "too long", which a smaller prompt can cure.
"""

import asyncio
import json
import re
import threading
from collections.abc import Generator
from contextlib import aclosing, suppress
from dataclasses import replace

import httpx2

from fanfold import tuning
from fanfold.errors import ContextOverflow, ModelError
from fanfold.formats import REPLY_CAPS, History, number
from fanfold.message import THINKING_FIELDS, Json, Message
from fanfold.models import Completion, Delta, Request, Usage
from fanfold.models.anthropic import LEAST_THINKING, AnthropicModel
from fanfold.models.failures import Failure, failure
from fanfold.models.http import encode
from fanfold.models.openai import OpenAIModel
from fanfold.models.prices import Tokens
from fanfold.models.remote import RemoteModel
from fanfold.proxy.delivery import Delivery, HttpAnswer, HungUp, explained
from fanfold.proxy.reply_filter import CopiedMarker, ReplyFilter
from fanfold.proxy.upstream import OWN_KEY, Caller, Upstream, keys_in, passed_on
from fanfold.text.markup import is_escaped
from fanfold.turns import Allowance, Outgoing, Sending
from fanfold.window import Prompt, Segment, Window, estimate

_WHOLE_EVENTS = re.compile(rb"(?s).*\n\r?\n")
_LAST_EVENT = re.compile(rb"(?m)^(?:data: ?\[DONE\]|event: ?message_stop)")
_HAS_DATA = re.compile(rb"(?m)^(?:data|error):")
_SECONDS_TO_CLOSE = 0.5
_CLIENTS: dict[str, type[RemoteModel]] = {"openai": OpenAIModel, "anthropic": AnthropicModel}
"""By wire format, the client that can read its replies."""


class Relay:
    def __init__(
        self, upstream: Upstream, history: History, caller: Caller, delivery: Delivery
    ) -> None:
        self.name = upstream.model.name
        self.overflow: HttpAnswer | None = None
        """The server's last "too long", for the client if nothing smaller will do."""
        self._upstream = upstream
        self._history = history
        self._caller = caller
        self._delivery = delivery
        self._remote = upstream.remote.speaking(_CLIENTS[history.wire.name])
        self._remote.has_key |= any(key != OWN_KEY for key in keys_in(caller).values())
        self._content = history.raw
        self._tokens = self._longest = 0
        self._received: list[bytes] = []

    def load(
        self, prompt: Prompt, window: Window, allowed: Allowance, *, unchanged: bool
    ) -> Sending:
        """Make ready to send a prompt, or else the history that it shows, unchanged."""
        history, wire = self._history, self._history.wire
        changes: Json = {"model": self._remote.model, **self._lowered_caps(prompt.tokens, allowed)}
        if unchanged:
            added = ("repair", "recall", *(segment.kind for segment in prompt.tail))
            segments = tuple(s for s in prompt.segments if s.kind not in added)
            prompt = replace(prompt, segments=segments)
        else:
            prompt = replace(prompt, segments=tuple(map(self._for_this_caller, prompt.segments)))
            turns = [message for message in prompt.messages if message["role"] != "system"]
            varies = bool(prompt.tail) and not window.settings.keeps_recall
            request = Request(turns, stable=len(turns) - varies)
            cached = b'"cache_control"' in history.raw
            changes["messages"] = wire.rebuilt(history.body, request, cached=cached)
        body = history.body | changes
        as_received = unchanged and all(history.body.get(k) == changes[k] for k in changes)
        self._content = history.raw if as_received else encode(body)
        self._tokens, self._longest = prompt.tokens, history.reply_cap or allowed.reply
        ours = "" if unchanged else json.dumps(changes["messages"], ensure_ascii=False)
        has_gaps = "<ff:note>" in ours and b"ff:note>" not in history.raw
        self._filter = ReplyFilter(unescapes=is_escaped(ours), has_gaps=has_gaps)
        replies = number(body.get("n")) or 1
        worst = self._remote.worst_case(
            int(prompt.tokens * tuning.COST_MARGIN), self._longest * replies
        )
        return Sending(
            Outgoing(self.name, self._stream, worst),
            replace(prompt, relayed=tuple(wire.everything(body))),
            lambda: None if unchanged else prompt.checksum,
        )

    def _for_this_caller(self, segment: Segment) -> Segment:
        # The system prompt goes as the client wrote it, so a pin cannot join it.
        if segment.role == "system" and segment.kind not in ("system", "tools"):
            return replace(segment, role="user")
        # Without an id, logged reasoning may have been about another caller's system prompt.
        thinking = {
            name: segment.fields[name] for name in THINKING_FIELDS if name in segment.fields
        }
        if thinking and not (self._history.is_named or self._history.has_thinking(thinking)):
            fields = {name: value for name, value in segment.fields.items() if name not in thinking}
            return replace(segment, fields=fields, bound_to=None)
        return segment

    def _lowered_caps(self, prompt_tokens: int, allowed: Allowance) -> Json:
        """A reply can have only what the prompt leaves of the window."""
        body, left = self._history.body, (allowed.window or 0) - prompt_tokens
        if not allowed.window or (self._history.reply_cap or 0) <= left:
            return {}
        left = max(allowed.reply, left - prompt_tokens)  # The size is an estimate.
        lowered: Json = {name: left for name in REPLY_CAPS if body.get(name)}
        thinking = body.get("thinking")
        if isinstance(thinking, dict) and (number(thinking.get("budget_tokens")) or 0) >= left:
            smaller = thinking | {"budget_tokens": max(LEAST_THINKING, left // 2)}
            lowered["thinking"] = smaller if left > LEAST_THINKING else {"type": "disabled"}
        return lowered

    def counted(self) -> HttpAnswer:
        """The server's answer to a request to count what was loaded."""
        path = f"{self._history.wire.path}/count_tokens"
        return self._delivery.run(self._upstream.fetch(path, self._caller, self._content))

    def _stream(self, cancelled: threading.Event) -> Generator[Delta | Completion, None, None]:
        """Send what was loaded. A reply that breaks off comes back empty, with its cost so far."""
        self._received = []
        try:
            if not self._delivery.run(self._call()):
                raise ModelError(f"{self.name} refused the request")
        except HungUp:
            pass
        try:
            events = self._remote.transport.events(self._received)
            *_, completion = self._remote.parse(events, Request(()))
            assert isinstance(completion, Completion)
            written = completion.message.full_text + str(completion.message.thinking)
            tokens = estimate(written) if completion.usage.cost is None else 0
        except ModelError:
            completion = Completion(Message("assistant", ""), "interrupted", Usage())
            # Without a stream, there is no telling how much the server had written.
            arrived = sum(map(len, self._received)) // 3
            tokens = min(self._longest, arrived) if self._history.streams else self._longest
        if completion.usage.cost is None:
            cost = self._remote.price.cost(Tokens(self._tokens, tokens))
            completion = replace(completion, usage=replace(completion.usage, cost=cost))
        yield completion

    async def _call(self) -> bool:
        """Pass on the server's answer, and say whether it took the request."""
        upstream, delivery = self._upstream, self._delivery
        try:
            sent = await upstream.send(self._history.wire.path, self._caller, self._content)
            async with aclosing(sent):
                is_json = "json" in sent.headers.get("content-type", "")
                if sent.is_success and self._history.streams and not is_json:
                    await self._pass_events(sent)
                else:
                    answer = await upstream.whole(sent)
                    self._begin(answer._replace(body=self._filter.body(answer.body)))
            await delivery.flush()
            return sent.is_success
        except Failure as error:
            if not (delivery.answered or isinstance(error, CopiedMarker)):
                raise  # It never began, so it costs nothing.
            delivery.start(explained(self._history.wire, error))
            return True

    async def _pass_events(self, response: httpx2.Response) -> None:
        """Events go on whole, so that a keep-alive can never land inside one."""
        delivery, pending = self._delivery, b""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as closing:
                async for chunk in self._remote.transport.chunks(response):
                    pending += chunk
                    whole = b"\n" in chunk and _WHOLE_EVENTS.match(pending)
                    if closing.when() or not whole:
                        continue
                    if not (delivery.answered or _HAS_DATA.search(whole[0])):
                        continue  # The first event may yet say that the prompt is too long.
                    end = whole.end()
                    if last := _LAST_EVENT.search(whole[0]):
                        # Reading on to the end lets the connection be used again.
                        closing.reschedule(asyncio.get_running_loop().time() + _SECONDS_TO_CLOSE)
                        end = last.start()
                    self._pass(response, pending[:end])
                    pending = pending[end:]
        if not delivery.answered:
            self._pass(response, pending)
        else:
            self._received.append(pending)
            delivery.end_with(pending)

    def _pass(self, response: httpx2.Response, events: bytes) -> None:
        events = self._filter.events(events)
        if self._delivery.answered:
            self._received.append(events)
            self._delivery.write(events)
        else:
            self._begin(HttpAnswer(response.status_code, passed_on(response.headers), events))

    def _begin(self, answer: HttpAnswer) -> None:
        if overflow := self._overflow_in(answer):
            self.overflow = answer
            raise overflow
        self._received.append(answer.body)
        self._delivery.start(answer)

    def _overflow_in(self, answer: HttpAnswer) -> ContextOverflow | None:
        """Some servers say so under HTTP 200."""
        transport = self._remote.transport
        try:
            if answer.status >= 300:
                raise failure(transport.url, answer.body.decode(errors="replace"), answer.status)
            if b"error" in answer.body:
                next(transport.events([answer.body]), None)
        except ModelError as error:
            return error if isinstance(error, ContextOverflow) else None
        return None
