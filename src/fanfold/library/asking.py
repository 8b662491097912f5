"""Taking a turn, from ordinary or async code."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from inspect import isawaitable

import anyio

from fanfold import concurrency, turns
from fanfold.conversation import Conversation, Edit, Said, View, parse_all
from fanfold.errors import InvalidInput
from fanfold.models import Completion, Delta, Model
from fanfold.text.markers import guard_for
from fanfold.turns import DAILY_CAP, CallOptions, Reply


def ask(
    chat: Conversation,
    message: Said | None,
    model: Model,
    *,
    on_delta: Callable[[Delta], object] | None = None,
    summariser: Model | None = None,
    daily_cap: float = DAILY_CAP,
) -> Reply:
    """Say something, and log the model's reply with its receipt.

    With None for the message, the model answers the log as it stands, as after a tool's result.
    """
    options = CallOptions(daily_cap=daily_cap, on_delta=on_delta, summariser=summariser)
    _say(chat, message, model)
    return turns.turn(chat, model, View(), options, _refuse_markers)


async def ask_async(
    chat: Conversation,
    message: Said | None,
    model: Model,
    *,
    on_delta: Callable[[Delta], object] | None = None,
    summariser: Model | None = None,
    daily_cap: float = DAILY_CAP,
) -> Reply:
    """`ask`, without blocking the event loop. `on_delta` runs on the loop, and may be async."""
    turn = stream(chat, message, model, summariser=summariser, daily_cap=daily_cap)
    async with aclosing(turn):
        while isinstance(item := await anext(turn), Delta):
            if on_delta and isawaitable(result := on_delta(item)):
                await result
    return item


async def stream(
    chat: Conversation,
    message: Said | None,
    model: Model,
    *,
    summariser: Model | None = None,
    daily_cap: float = DAILY_CAP,
) -> AsyncGenerator[Delta | Reply, None]:
    """One turn as its deltas and then its Reply. Cancelling or closing it hangs up on the model."""

    async def produce(put: Callable[[Delta | Reply], None]) -> None:
        check = anyio.from_thread.check_cancelled  # For a summariser, which a thread waits for.
        options = CallOptions(daily_cap, on_delta=put, check=check, summariser=summariser)
        await concurrency.without_fail(partial(_say, chat, message, model))
        await concurrency.in_thread(model.profile, abandon=True)  # It may have to load.
        put(await turns.Turn(chat, model, View(), options, on_commit=_refuse_markers).take_async())

    async with aclosing(concurrency.streamed(produce)) as items:
        async for item in items:
            yield item


def resend(
    chat: Conversation,
    reply_id: int,
    model: Model,
    *,
    without: str,
    on_delta: Callable[[Delta], object] | None = None,
    daily_cap: float = DAILY_CAP,
) -> Reply:
    """Send a past reply's prompt again with one segment left out.

    The answer is kept with that reply's receipt, and never enters the window.
    """
    _check(model)
    options = CallOptions(daily_cap=daily_cap, on_delta=on_delta)
    return turns.alternative(chat, model, reply_id, without, options)


def _say(chat: Conversation, message: Said | None, model: Model) -> None:
    _check(model)
    for said in () if message is None else parse_all([message]):
        turns.say(chat, said)


def _refuse_markers(edit: Edit, completion: Completion) -> None:
    """A call may write a file, where a marker would replace the text that it stands for.

    A reply with no call is let through: a small model echoes markers, and its chat must go on.
    """
    reply, window = completion.message, edit.window
    if reply.tool_calls and window.abridged and "ff:" in reply.full_text:
        guard_for(window.messages.values()).check_reply(reply)


def _check(model: Model) -> None:
    if not isinstance(model, Model):
        raise InvalidInput(f"{model!r} is not a model: make one with fanfold.models.load(...)")
