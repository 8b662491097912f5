"""One request to a model: reserve its worst case, send it, and settle however it ends."""

import json
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, Self

from fanfold import concurrency, tuning
from fanfold.conversation import Conversation
from fanfold.errors import InvalidInput, ModelError
from fanfold.message import Message
from fanfold.models import Completion, Delta, Model, Request, Usage
from fanfold.models.base import Generate, as_stream
from fanfold.models.failures import Failure, Rejection
from fanfold.store import Commit, Reservation, Task, spending, tasks
from fanfold.text import markup
from fanfold.window import Prompt

DAILY_CAP = 5.0
"""US dollars a day, across all of a store's conversations, unless the caller says otherwise."""


@dataclass(frozen=True)
class CallOptions:
    """How a call is made, beside what is sent."""

    daily_cap: float = DAILY_CAP
    task: Task | None = None
    """The promise that the call keeps, with whatever was set aside for it."""
    on_delta: Callable[[Delta], object] | None = None
    thinking: bool | None = None
    expects_call: bool = False
    """Prefill the start of a tool call, for a model that would only describe one."""
    prefill: str = ""
    reply_tokens: int | None = None
    """The longest reply that a client asked for."""
    stop_when: Callable[[str], bool] | None = None
    """Given the reply so far, says whether a synchronous call should end there."""
    check: concurrency.Check | None = None
    """Called often while a thread waits for a model. What it raises cancels the call."""
    summariser: Model | None = None
    on_prompt: Callable[[Prompt], object] | None = None
    """Given each prompt of a turn or an alternative, just before it is sent."""

    def __post_init__(self) -> None:
        if not self.daily_cap >= 0:
            raise InvalidInput(
                f"the daily cap is an amount of dollars, 0 or more, not {self.daily_cap!r}"
            )


class Outgoing(NamedTuple):
    """A request that is ready to go."""

    model: str
    generate: Generate
    worst_case: float
    """In US dollars."""
    stream: Callable[[], Generator[Delta | Completion, None, None]] | None = None
    """The same call for a synchronous caller, where that needs no event loop."""
    so_far: Callable[[], Completion] | None = None
    """What had come when it was cancelled, for a call that gives no deltas."""

    @classmethod
    def of(cls, model: Model, request: Request, tokens: int) -> Self:
        """`tokens` is the size of the request."""
        worst = _worst_case(model, tokens, request.max_tokens)
        return cls(
            model.name, partial(model.generate, request), worst, partial(model.stream, request)
        )


def _worst_case(model: Model, tokens: int, reply_tokens: int | None = None) -> float:
    longest = reply_tokens or model.profile().reply_tokens
    return model.worst_case(int(tokens * tuning.COST_MARGIN), longest)


def set_aside(
    commit: Commit, model: Model, purpose: str, tokens: int, cap: float
) -> Reservation | None:
    """Reserve for a call that this commit promises as a task."""
    if not (worst := _worst_case(model, tokens)):
        return None
    return spending.reserve(commit.connection, commit.conversation, commit.now, purpose, worst, cap)


class Call:
    """`reserve`, then `receive` in either way, then `settle`."""

    completion: Completion

    def __init__(
        self, chat: Conversation, outgoing: Outgoing, purpose: str, options: CallOptions
    ) -> None:
        self._chat, self._outgoing, self._purpose, self._options = chat, outgoing, purpose, options
        self._reservation: Reservation | None = None
        self._unescaper = markup.Unescaper()
        self._text = ""
        self._has_begun = False
        self.cost = 0.0
        self.is_settled = False

    @property
    def is_paid(self) -> bool:
        task = self._options.task
        return bool(self._outgoing.worst_case or (task and task.reservation))

    def reserve(self, commit: Commit | None = None) -> None:
        """Hold its worst case against the daily cap, in this commit or else alone."""
        if not self.is_paid:
            return
        chat, task, cap = self._chat, self._options.task, self._options.daily_cap
        with nullcontext(commit.connection) if commit else chat.database.writing() as connection:
            if task:  # In the same transaction, so that nobody can take its place.
                tasks.begin_call(connection, task)
            self._reservation = spending.reserve(
                connection,
                chat.id,
                datetime.now(UTC),
                self._purpose,
                self._outgoing.worst_case,
                cap,
            )
            if task:
                tasks.charge_to(connection, task, self._reservation)

    def receive(self) -> Completion:
        outgoing, check = self._outgoing, self._options.check
        # A paid call that is cut off costs its whole reservation, so it is left to finish.
        stop_when = None if outgoing.worst_case else self._options.stop_when
        stream = (
            outgoing.stream()
            if outgoing.stream and not check
            else as_stream(outgoing.generate, check)
        )
        with self._reported(), closing(stream):
            for item in stream:
                if isinstance(item, Completion):
                    return self._complete(item)
                self._take(item)
                if check:
                    check()
                if stop_when and stop_when(self._text):
                    return self._complete(_cut_off(self._text, "stop"))
            raise ModelError(f"{outgoing.model} stopped before finishing its reply")

    async def receive_async(self) -> Completion:
        with self._reported():
            return self._complete(await self._outgoing.generate(self._take))

    def interrupted(self) -> Completion | None:
        """What had come when it was stopped, which is kept since someone has read that much."""
        if self._outgoing.so_far:
            self._complete(self._outgoing.so_far())
        else:
            self.completion = _cut_off(self._text, "interrupted")
        return self.completion if self.completion.message.full_text.strip() else None

    def settle(self, commit: Commit | None = None) -> None:
        """Record the cost in this commit, or else alone. Only the first to be committed counts."""
        if self._reservation:
            database = self._chat.database
            with nullcontext(commit.connection) if commit else database.writing() as connection:
                spending.settle(connection, self._reservation, self.cost)
        self.is_settled = True

    def _take(self, delta: Delta) -> None:
        self._has_begun, self.cost = True, self._outgoing.worst_case  # From now on it is billed.
        delta = Delta(self._unescaper.feed(delta.text), delta.thinking)
        self._text += delta.text
        if self._options.on_delta:
            self._options.on_delta(delta)

    def _complete(self, completion: Completion) -> Completion:
        reported = completion.usage.cost
        self.cost = self._outgoing.worst_case if reported is None else reported
        self.completion = replace(completion, message=_unescaped(completion.message))
        return self.completion

    @contextmanager
    def _reported(self) -> Iterator[None]:
        started, outcome, usage = time.monotonic(), "failed", Usage()
        try:
            yield
            outcome, usage = "finished", self.completion.usage
        except Rejection as error:
            if self._has_begun:  # It is too late to try another prompt.
                raise Failure(str(error), status=error.status, transient=error.transient) from None
            raise
        finally:
            self._chat.database.report(
                "call",
                conversation=self._chat.id,
                purpose=self._purpose,
                outcome=outcome,
                seconds=round(time.monotonic() - started, 4),
                **vars(usage),
            )


@contextmanager
def call(
    chat: Conversation, outgoing: Outgoing, purpose: str, options: CallOptions
) -> Iterator[Call]:
    """Make a call at this conversation's expense. The block may settle it in a commit of its own.

    After Ctrl-C the block still runs if some text had come.
    """
    made = Call(chat, outgoing, purpose, options)
    made.reserve()
    try:
        try:
            made.receive()
        except KeyboardInterrupt:
            if made.interrupted():
                yield made
            raise
        yield made
    except BaseException:
        made.settle()  # The block's commit may have been undone.
        raise
    if not made.is_settled:
        made.settle()


def _cut_off(text: str, finish: str) -> Completion:
    return Completion(Message("assistant", text), finish, Usage())


def _unescaped(reply: Message) -> Message:
    """Without the escapes that the model copied from its prompt. Thinking may be signed."""
    if not markup.is_escaped(reply.full_text):
        return reply
    written = json.dumps([reply.content, reply.fields.get("tool_calls")], ensure_ascii=False)
    content, calls = json.loads(markup.unescape(written))
    for made in calls or ():
        made["function"]["arguments"] = markup.unescape(made["function"]["arguments"])
    return Message.parse(
        reply.as_openai() | {"content": content} | ({"tool_calls": calls} if calls else {})
    )
