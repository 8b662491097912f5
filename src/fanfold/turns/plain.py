"""Turns as the library offers them: without the hooks, which are for fanfold's own faces."""

from collections.abc import Callable

from fanfold.models import Delta, Model
from fanfold.turns import turn
from fanfold.turns.paying import DAILY_CAP
from fanfold.window.conversation import Conversation, Said


def ask(
    chat: Conversation,
    message: Said | None,
    model: Model,
    *,
    on_delta: Callable[[Delta], object] | None = None,
    summariser: Model | None = None,
    daily_cap: float = DAILY_CAP,
) -> turn.Reply:
    """Say something, and log the model's reply with its receipt.

    With None for the message, the model answers the log as it stands, as after a tool's result.
    """
    return turn.ask(
        chat, message, model, on_delta=on_delta, summariser=summariser, daily_cap=daily_cap
    )


def resend(
    chat: Conversation,
    reply_id: int,
    model: Model,
    *,
    without: str,
    on_delta: Callable[[Delta], object] | None = None,
    daily_cap: float = DAILY_CAP,
) -> turn.Reply:
    """Send a past reply's prompt again with one segment left out.

    The answer is kept with that reply's receipt, and never enters the window.
    """
    return turn.resend(
        chat, reply_id, model, without=without, on_delta=on_delta, daily_cap=daily_cap
    )
