"""The one way to pay for a call. Every reservation is settled, however the call ends."""

import json
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

from fanfold.errors import InvalidInput, ModelError
from fanfold.message import Message
from fanfold.models import Completion, Delta, Model, Request, Usage
from fanfold.store import spending, tasks
from fanfold.store.commit import Commit
from fanfold.store.signals import Value
from fanfold.store.spending import Reservation
from fanfold.store.tasks import Task
from fanfold.window import markup
from fanfold.window.keeper import Keeper

DAILY_CAP = 5.0
"""US dollars a day, across all of a store's conversations, unless the caller says otherwise."""

# The prompt's size may be only an estimate, and the worst case must not be.
_PROMPT_MARGIN = 1.25


def _worst_case(model: Model, tokens: int) -> float:
    """The most that a reply to a prompt of this size could cost."""
    return model.worst_case(int(tokens * _PROMPT_MARGIN), model.profile().reply_tokens)


def set_aside(
    commit: Commit, model: Model, purpose: str, tokens: int, cap: float
) -> Reservation | None:
    """Reserve for a call that this commit promises as a task."""
    if not (worst := _worst_case(model, tokens)):
        return None
    return spending.reserve(commit.connection, commit.conversation, commit.now, purpose, worst, cap)


class Charge:
    """Reserves the worst case now. On leaving, settles at `cost` unless a commit has done so."""

    def __init__(
        self, keeper: Keeper, purpose: str, worst: float, cap: float, task: Task | None = None
    ) -> None:
        if not cap >= 0:
            raise InvalidInput(f"the daily cap is an amount of dollars, 0 or more, not {cap!r}")
        self.cost = 0.0
        self._database = keeper.database
        self._reservation = None
        self._settled = False
        if worst or (task and task.reservation):
            with self._database.writing() as connection:
                if task:  # In the same transaction, so that nobody can take its place.
                    tasks.begin_call(connection, task)
                self._reservation = spending.reserve(
                    connection, keeper.conversation, datetime.now(UTC), purpose, worst, cap
                )
                if task:
                    tasks.charge_to(connection, task, self._reservation)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure or not self._settled:  # After a failure, that commit may have been undone.
            self.settle()

    def settle(self, commit: Commit | None = None) -> None:
        """Record the cost in this commit, or else alone. Only the first to be committed counts."""
        if self._reservation:
            with nullcontext(commit.connection) if commit else self._database.writing() as open_:
                spending.settle(open_, self._reservation, self.cost)
            self._settled = True


class Call(Charge):
    def __init__(
        self,
        keeper: Keeper,
        model: Model,
        purpose: str,
        tokens: int,
        cap: float,
        task: Task | None = None,
    ) -> None:
        self._worst = _worst_case(model, tokens)
        super().__init__(keeper, purpose, self._worst, cap, task)
        self._model = model
        self._about: dict[str, Value] = {"conversation": keeper.conversation, "purpose": purpose}
        self.text = ""
        """What has streamed so far."""

    def run(
        self, request: Request, on_delta: Callable[[Delta], object] | None = None
    ) -> Completion:
        started, outcome, usage = time.monotonic(), "failed", Usage()
        try:
            completion = self._stream(request, on_delta)
            outcome, usage = "finished", completion.usage
            return completion
        finally:
            seconds = round(time.monotonic() - started, 4)
            self._database.report(
                "call", **self._about, outcome=outcome, seconds=seconds, **vars(usage)
            )

    def _stream(self, request: Request, on_delta: Callable[[Delta], object] | None) -> Completion:
        restorer = markup.Restorer()
        with closing(self._model.stream(request)) as events:
            for event in events:
                self.cost = self._worst  # It has begun, so it is charged even if it is cut off.
                if isinstance(event, Completion):
                    self.cost = self._worst if event.usage.cost is None else event.usage.cost
                    return replace(event, message=_restored(event.message))
                event = replace(event, text=restorer.feed(event.text))
                self.text += event.text
                if on_delta:
                    on_delta(event)
        raise ModelError(f"{self._model.name} stopped before finishing its reply")


def _restored(reply: Message) -> Message:
    """Without the escapes that the model copied from its prompt. Thinking may be signed."""
    if not markup.is_escaped(reply.full_text):
        return reply
    content, calls = json.loads(
        markup.restored(
            json.dumps([reply.content, reply.fields.get("tool_calls")], ensure_ascii=False)
        )
    )
    for call in calls or ():
        call["function"]["arguments"] = markup.restored(call["function"]["arguments"])
    return Message.parse(
        reply.as_openai() | {"content": content} | ({"tool_calls": calls} if calls else {})
    )
