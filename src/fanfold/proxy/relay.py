"""Between a turn and a client: the prompt goes out as a request, and the answer comes back.

`Passthrough` and `Translation` reach the model in different ways. Either then has an answer in the
client's format, which passes the reply filter and the splicer on its way to the delivery.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from fanfold import tuning
from fanfold.formats import DONE, History, ServerEvent, Wire, number
from fanfold.message import THINKING_FIELDS, Json, Message
from fanfold.models import Completion, Delta, Request, Usage
from fanfold.proxy.delivery import Delivery, Headers, HttpAnswer
from fanfold.proxy.reply_filter import ReplyFilter
from fanfold.proxy.splicing import SPLICERS
from fanfold.proxy.upstream import Caller, Upstream
from fanfold.turns import Allowance, Outgoing, Sending
from fanfold.window import Prompt, Segment, Window

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_MISSING = (404, 405, 501)


class Relay(ABC):
    wire: Wire
    """The format in which tools are counted and offered."""

    def __init__(
        self, upstream: Upstream, history: History, caller: Caller, delivery: Delivery
    ) -> None:
        self.overflow: HttpAnswer | None = None
        """The server's last "too long", for the client if nothing smaller will do."""
        self.rejection: HttpAnswer | None = None
        """The same for its first refusal that gave no known reason."""
        self.splicer = SPLICERS[history.wire.name]()
        self.is_strict = False
        """Whether the client's own request must be put as the strictest templates need it."""
        self.own_tools: tuple[Json, ...] = ()
        """Offered after the client's."""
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
    def counted(self) -> HttpAnswer | None:
        """The server's answer to a request to count what was loaded, if it can count."""

    @abstractmethod
    def _prepare(self, turns: Request | None, cap: int | None) -> tuple[Sequence[Json], float]:
        """Make the request from these turns, or the client's own. Gives its messages and its cost
        at worst. `cap` is the longest reply, if that is less than the client asked for.
        """

    @abstractmethod
    def _complete(self) -> Completion:
        """Send what was loaded. A reply that breaks off comes back empty, with its cost so far."""

    def load(
        self, prompt: Prompt, window: Window, allowed: Allowance, *, unchanged: bool
    ) -> Sending:
        """Make ready to send a prompt, or else the history that it shows, unchanged."""
        history, turns = self._history, None
        if unchanged:
            added = ("repair", "recall", *(segment.kind for segment in prompt.tail))
            segments = tuple(s for s in prompt.segments if s.kind not in added)
            prompt = replace(prompt, segments=segments)
        else:
            varies = bool(prompt.tail) and not window.settings.keeps_recall
            segments = tuple(_within_steps([*map(self._for_this_caller, prompt.segments)], window))
            prompt = replace(prompt, segments=segments)
            said = [message for message in prompt.messages if message["role"] != "system"]
            turns = Request(said, self.own_tools, stable=len(said) - varies)
        self._filter, self._ending = ReplyFilter(prompt, window, unchanged=unchanged), False
        cap = self._lowered_cap(prompt.tokens, allowed)
        self._tokens, self._longest = prompt.tokens, cap or history.reply_cap or allowed.reply
        messages, worst = self._prepare(turns, cap)
        return Sending(
            Outgoing(self._upstream.model.name, self._stream, worst),
            replace(prompt, relayed=tuple(messages)),
            lambda: None if unchanged else prompt.checksum,
        )

    def _for_this_caller(self, segment: Segment) -> Segment:
        # The system prompt goes as the client wrote it, so a pin cannot join it.
        if segment.role == "system" and segment.kind not in ("system", "tools"):
            return replace(segment, role="user")
        # Without an id, logged reasoning may have been about another caller's system prompt.
        history, fields = self._history, segment.fields
        thinking = {name: fields[name] for name in THINKING_FIELDS if name in fields}
        is_theirs = history.is_named or history.previous_id or self._is_of_this_exchange(segment)
        if thinking and not (is_theirs or history.has_thinking(thinking)):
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
        return max(allowed.reply, left - prompt_tokens)  # The size is an estimate.

    def _worst_tokens(self) -> tuple[int, int]:
        replies = number(self._history.body.get("n")) or 1
        return int(self._tokens * tuning.COST_MARGIN), self._longest * replies

    def _stream(self, cancelled: threading.Event) -> Generator[Delta | Completion, None, None]:
        completion, begun = self._complete(), self._history.prefill
        text = completion.message.text
        if begun and text and not text.startswith(begun):  # Some servers repeat a prefill.
            whole = replace(completion.message, content=begun + text)
            completion = replace(completion, message=whole)
        yield completion

    def _send_events(self, events: Sequence[ServerEvent], headers: Headers) -> list[ServerEvent]:
        """Pass on part of a stream. Gives it back as filtered, for the log."""
        events, now, delivery = [self._filter.event(event) for event in events], b"", self._delivery
        for event in self.splicer.events(events):
            self._ending |= is_last(event)
            if self._ending:
                delivery.end_with(event.raw)
            else:
                now += event.raw
        if delivery.answered:
            delivery.write(now)
        else:
            delivery.start(HttpAnswer(200, headers, now))
        return events

    def _send_whole(self, answer: HttpAnswer) -> bytes:
        body = self._filter.body(answer.body)
        spliced = self.splicer.body(body) if answer.status < 300 else body
        if answer.status >= 300 or not self.splicer.continues:
            self._delivery.start(answer._replace(body=spliced))
        return body


def is_last(event: ServerEvent) -> bool:
    return event.data == DONE or event.name in _LAST_EVENTS


def broken_off(cost: float | None = None) -> Completion:
    return Completion(Message("assistant", ""), "interrupted", Usage(cost=cost))


def lacks_route(status: int | None) -> bool:
    return status in _MISSING


class WrongFormat(Exception):
    """The server does not have the route that was tried, so the request must start again."""


def _within_steps(segments: list[Segment], window: Window) -> Iterator[Segment]:
    """A harness's system message in the middle of a tool loop joins the step. No turn has ended."""
    nudges = {f"m{m.id}" for m in window.messages.values() if m.role == "system"}
    joining = False
    for index, segment in enumerate(segments):
        joining &= segment.role == "user"
        if segment.role == "assistant" and segment.id.removeprefix("before-") in nudges:
            run = takewhile(lambda later: later.role == "user", segments[index + 1 :])
            joining = all(later.id in nudges for later in run if later.kind == "message")
            if joining:
                continue
        yield replace(segment, role="tool") if joining else segment
