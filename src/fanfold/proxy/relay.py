"""Between a turn and a client: the prompt goes out as a request, and the answer comes back.

`Passthrough` and `Translation` reach the model in different ways. Either then has an answer in the
client's format, which passes the reply filter and the splicer on its way to the delivery. An event
that neither of them changes goes on byte for byte.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fanfold import tuning
from fanfold.formats import DONE, Codec, History, ServerEvent, event_of, number
from fanfold.message import THINKING_FIELDS, Json, Message
from fanfold.models import Completion, Delta, Model, Request, Usage
from fanfold.models.remote import RemoteModel
from fanfold.proxy.delivery import Delivery, Headers, HttpAnswer
from fanfold.proxy.reply_filter import ReplyFilter
from fanfold.proxy.splicing import Splicer
from fanfold.proxy.upstream import Caller, Upstream
from fanfold.turns import Allowance, Outgoing, Prepared, Sending
from fanfold.window import Segment, tools

_MISSING = (404, 405, 501)
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class Relay(ABC):
    codec: Codec
    """The format in which tools are counted and offered."""
    _model: Model

    def __init__(
        self, upstream: Upstream, history: History, caller: Caller, delivery: Delivery
    ) -> None:
        self.overflow: HttpAnswer | None = None
        """The server's last "too long", for the client if nothing smaller will do."""
        self.rejection: HttpAnswer | None = None
        """The same for its first refusal that gave no known reason."""
        self.splicer = Splicer(history.codec)
        self.is_strict = False
        """Whether the client's own request must be put as the strictest templates need it."""
        self.own_tools: tuple[Json, ...] = ()
        """Offered after the client's."""
        self.forbids_calls = False
        """The model has had all its hidden rounds, so that it must now answer."""
        self.only_reads = False
        """The prompt is sent only to be cached, so the reply may have one token."""
        self._short_tools: tuple[str, ...] = ()
        self._upstream = upstream
        self._history = history
        self._caller = caller
        self._delivery = delivery
        self._tokens = self._longest = 0

    @property
    @abstractmethod
    def schemas(self) -> tuple[Json, ...]:
        """What takes room in the prompt beside its messages."""

    @abstractmethod
    async def counted(self) -> HttpAnswer | None:
        """The server's answer to a request to count what was loaded, if it can count."""

    @abstractmethod
    def _prepare(self, turns: Request | None, cap: int | None) -> Callable[[], Sequence[Json]]:
        """Make the request from these turns, or the client's own. Gives a way to its messages.

        `cap` is the longest reply, if that is less than the client asked for.
        """

    @abstractmethod
    async def _complete(self) -> Completion:
        """Send what was loaded, and pass on the answer."""

    @abstractmethod
    def _so_far(self) -> Completion:
        """What has come of the reply. One that broke off is empty, with its cost so far."""

    def overlap(self, write: Callable[[], Awaitable[object]]) -> bool:
        """Have this run as soon as the request has gone, if that can be arranged."""
        if not isinstance(self._model, RemoteModel) or self._caller.send:
            return False
        self._model.transport.meanwhile = write
        return True

    def load(self, prepared: Prepared, *, unchanged: bool) -> Sending:
        """Make ready to send a prompt, or else the history that it shows, unchanged."""
        prompt, window, allowed = prepared
        history, turns = self._history, None
        if unchanged:
            added = ("repair", "recall", *(segment.kind for segment in prompt.tail))
            segments = tuple(s for s in prompt.segments if s.kind not in added)
            prompt = replace(prompt, segments=segments)
        else:
            varies = bool(prompt.tail) and not window.settings.keeps_recall
            segments = tuple(map(self._for_this_caller, prompt.segments))
            prompt = replace(prompt, segments=segments)
            said = [turn.message for turn in prompt.turns if turn.message["role"] != "system"]
            options = {"tool_choice": "none"} if self.forbids_calls else {}
            turns = Request(said, self.own_tools, stable=len(said) - varies, options=options)
        self._short_tools = window.settings.short_tools
        self._filter, self._ending = ReplyFilter(prompt, window, unchanged=unchanged), False
        cap = 1 if self.only_reads else self._lowered_cap(prompt.tokens, allowed)
        self._tokens, self._longest = prompt.tokens, cap or history.reply_cap or allowed.reply
        messages = self._prepare(turns, cap)
        replies = number(history.body.get("n")) or 1
        worst = self._model.worst_case(
            int(prompt.tokens * tuning.COST_MARGIN), self._longest * replies
        )
        return Sending(
            Outgoing(self._upstream.model.name, self._generate, worst, so_far=self._cut_short),
            lambda: replace(prompt, relayed=tuple(messages())),
            None if unchanged else prompt,
        )

    def _offered(self, given: Sequence[Json]) -> Sequence[Json]:
        return tools.shortened(given, self._short_tools) if self._short_tools else given

    def _for_this_caller(self, segment: Segment) -> Segment:
        # The system prompt goes as the client wrote it, so a pin cannot join it.
        if segment.role == "system" and segment.kind not in ("system", "tools"):
            return replace(segment, role="user")
        if segment.fields.keys().isdisjoint(THINKING_FIELDS):
            return segment
        # Without an id, logged reasoning may have been about another caller's system prompt.
        history, fields = self._history, segment.fields
        thinking = {name: fields[name] for name in THINKING_FIELDS if name in fields}
        is_theirs = history.is_named or history.previous_id or self._is_of_this_exchange(segment)
        if not (is_theirs or history.has_thinking(thinking)):
            fields = {name: value for name, value in fields.items() if name not in thinking}
            return replace(segment, fields=fields, bound_to=None)
        return segment

    def _is_of_this_exchange(self, segment: Segment) -> bool:
        return not self.splicer.rounds.keys().isdisjoint(segment.sources)

    def _lowered_cap(self, prompt_tokens: int, allowed: Allowance) -> int | None:
        """A reply can have only what the prompt leaves of the window."""
        left = (allowed.window or 0) - prompt_tokens
        if not allowed.window or (self._history.reply_cap or 0) <= max(0, left):
            return None
        return max(allowed.reply, left - prompt_tokens // 4)  # The size is an estimate.

    async def _generate(self, on_delta: Callable[[Delta], object]) -> Completion:
        return self._as_logged(await self._complete())

    def _cut_short(self) -> Completion:
        return self._as_logged(self._so_far())

    def _as_logged(self, completion: Completion) -> Completion:
        reply, begun = self.splicer.as_logged(completion.message), self._history.prefill
        if begun and reply.text and not reply.text.startswith(begun):  # Some servers repeat it.
            reply = replace(reply, content=begun + reply.text)
        return replace(completion, message=reply)

    def _send_events(self, events: Sequence[ServerEvent], headers: Headers) -> list[ServerEvent]:
        """Pass on part of a stream. Gives it back as filtered, for the log."""
        events = [_with_data(event, self._edited(event.data, self._filter)) for event in events]
        now, delivery = b"", self._delivery
        for event in events:
            data = self._edited(event.data, self.splicer)
            if data is None or (data == DONE and self.splicer.continues):
                continue
            self._ending |= self._history.codec.is_last(event)
            if self._ending:
                delivery.end_with(_with_data(event, data).raw)
            else:
                now += _with_data(event, data).raw
        if delivery.answered:
            delivery.write(now)
        else:
            delivery.start(HttpAnswer(200, headers, now))
        return events

    def _send_whole(self, answer: HttpAnswer) -> bytes:
        if answer.status >= 300:
            self._delivery.start(answer)
            return answer.body
        body = self._edited(answer.body, self._filter) or answer.body
        spliced = self._edited(body, self.splicer)
        if not self.splicer.continues:
            self._delivery.start(answer._replace(body=spliced or body))
        return body

    def _edited(self, data: bytes, editor: ReplyFilter | Splicer) -> bytes | None:
        """The same object if nothing changed, or None if the event is to be dropped."""
        if not editor.is_needed:
            return data
        try:
            event = self._history.codec.event(json.loads(data))
            if not editor.edit(event):
                return None
            return data if event.payload == json.loads(data) else json.dumps(event.payload).encode()
        except _MALFORMED:
            return data


def _with_data(event: ServerEvent, data: bytes | None) -> ServerEvent:
    return event if data is None or data is event.data else event_of(json.loads(data))


def broken_off(cost: float | None = None) -> Completion:
    return Completion(Message("assistant", ""), "interrupted", Usage(cost=cost))


def lacks_route(status: int | None) -> bool:
    return status in _MISSING


class WrongFormat(Exception):
    """The server does not have the route that was tried, so the request must start again."""
