"""One request to a model: reserve its worst case, send it, and settle however it ends."""

import json
import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, Self, TypeVar

from fanfold import tuning
from fanfold.conversation import Conversation
from fanfold.errors import InvalidInput, ModelError
from fanfold.message import Message
from fanfold.models import Completion, Delta, Model, Request, Usage
from fanfold.models.failures import Failure, Rejection
from fanfold.store import Commit, Reservation, Task, spending, tasks
from fanfold.text import markup
from fanfold.window import Prompt

T = TypeVar("T")

DAILY_CAP = 5.0
"""US dollars a day, across all of a store's conversations, unless the caller says otherwise."""
_CHECK_SECONDS = 0.05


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
    """Given the reply so far, says whether to end it there."""
    check: Callable[[], object] | None = None
    """Called often, even while the server is silent. What it raises cancels the call."""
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
    stream: Callable[[threading.Event], Generator[Delta | Completion, None, None]]
    """Sends it, and hangs up once the event is set."""
    worst_case: float
    """In US dollars."""

    @classmethod
    def of(cls, model: Model, request: Request, tokens: int) -> Self:
        """`tokens` is the size of the request."""

        def stream(cancelled: threading.Event) -> Generator[Delta | Completion, None, None]:
            return model.stream(replace(request, cancelled=cancelled))

        return cls(model.name, stream, _worst_case(model, tokens, request.max_tokens))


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


class Outcome:
    """What a call gave, and what it cost."""

    completion: Completion

    def __init__(
        self, chat: Conversation, purpose: str, worst: float, options: CallOptions
    ) -> None:
        self.cost = 0.0
        self.text = ""
        """What has streamed so far."""
        self.settled = False
        self._database, self._reservation, task = chat.database, None, options.task
        if worst or (task and task.reservation):
            with self._database.writing() as connection:
                if task:  # In the same transaction, so that nobody can take its place.
                    tasks.begin_call(connection, task)
                self._reservation = spending.reserve(
                    connection, chat.id, datetime.now(UTC), purpose, worst, options.daily_cap
                )
                if task:
                    tasks.charge_to(connection, task, self._reservation)

    def settle(self, commit: Commit | None = None) -> None:
        """Record the cost in this commit, or else alone. Only the first to be committed counts."""
        if self._reservation:
            with nullcontext(commit.connection) if commit else self._database.writing() as open_:
                spending.settle(open_, self._reservation, self.cost)
        self.settled = True


@contextmanager
def call(
    chat: Conversation, outgoing: Outgoing, purpose: str, options: CallOptions
) -> Iterator[Outcome]:
    """Make a call at this conversation's expense. The block may settle it in a commit of its own.

    After Ctrl-C the block still runs if some text had come, since someone has read that much.
    """
    outcome = Outcome(chat, purpose, outgoing.worst_case, options)
    try:
        started, result, usage = time.monotonic(), "failed", Usage()
        try:
            outcome.completion = _receive(outgoing, options, outcome)
            result, usage = "finished", outcome.completion.usage
        except KeyboardInterrupt:
            if outcome.text.strip():
                outcome.completion = _cut_off(outcome.text, "interrupted")
                yield outcome
            raise
        finally:
            seconds = round(time.monotonic() - started, 4)
            chat.database.report(
                "call",
                conversation=chat.id,
                purpose=purpose,
                outcome=result,
                seconds=seconds,
                **vars(usage),
            )
        yield outcome
    except BaseException:
        outcome.settle()  # The block's commit may have been undone.
        raise
    if not outcome.settled:
        outcome.settle()


def _receive(outgoing: Outgoing, options: CallOptions, outcome: Outcome) -> Completion:
    unescaper, cancelled, has_begun = markup.Unescaper(), threading.Event(), False
    # A paid call that is cut off costs its whole reservation, so it is left to finish.
    stop_when = None if outgoing.worst_case else options.stop_when
    try:
        with closing(_watched(partial(outgoing.stream, cancelled), options.check)) as events:
            for event in events:
                has_begun, outcome.cost = True, outgoing.worst_case  # From now on it is billed.
                if isinstance(event, Completion):
                    outcome.cost = outcome.cost if event.usage.cost is None else event.usage.cost
                    return replace(event, message=_unescaped(event.message))
                event = replace(event, text=unescaper.feed(event.text))
                outcome.text += event.text
                if options.on_delta:
                    options.on_delta(event)
                if options.check:
                    options.check()
                if stop_when and stop_when(outcome.text):
                    return _cut_off(outcome.text, "stop")
    except BaseException as error:
        cancelled.set()
        if has_begun and isinstance(error, Rejection):  # It is too late to try another prompt.
            raise Failure(str(error), status=error.status, transient=error.transient) from None
        raise
    raise ModelError(f"{outgoing.model} stopped before finishing its reply")


def wake(model: Model, check: Callable[[], object] | None) -> None:
    """Fetch and load a model, or reach its server. That can take minutes, so `check` is heeded."""
    heeding(check, model.profile)


def heeding(check: Callable[[], object] | None, act: Callable[[], T]) -> T:
    (result,) = _watched(lambda: [act()], check)
    return result


def _watched(
    produce: Callable[[], Iterable[T]], check: Callable[[], object] | None
) -> Generator[T, None, None]:
    """Produce in a thread, so that `check` can end the wait for a model that is silent."""
    if check is None:
        yield from produce()
        return
    items: queue.SimpleQueue[tuple[T] | BaseException | None] = queue.SimpleQueue()
    abandoned = threading.Event()

    def relay() -> None:
        try:
            for item in produce():
                if abandoned.is_set():
                    break  # Dropping the stream hangs up.
                items.put((item,))
            items.put(None)
        except BaseException as error:
            items.put(error)

    check()
    threading.Thread(target=relay, daemon=True).start()
    try:
        while True:
            try:
                item = items.get(timeout=_CHECK_SECONDS)
            except queue.Empty:
                check()
                continue
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            yield item[0]
    finally:
        abandoned.set()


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
