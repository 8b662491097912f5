"""Whether a client's system prompt and tools leave room for work, and what to change if not."""

from itertools import count

from fanfold.launch.clients import Launcher
from fanfold.models import Profile
from fanfold.models.base import reply_allowance

_LEAST_ROOM = 500
"""Tokens for the task and one short tool result. With less, even the first request fails."""
_GOOD_ROOM = 8000
"""Enough to hold a few files at once."""


def larger_window(client: Launcher, profile: Profile) -> int | None:
    """The window to ask for, where the server lets us choose and its default is cramped."""
    window = min(_good_window(client), profile.largest_window or 0)
    return window if client.fixed_tokens and window > profile.window else None


def shortfall(client: Launcher, profile: Profile, budget: int | None) -> str | None:
    """Why the client cannot work with this model, if it cannot. `budget` is the user's."""
    needed, most = client.fixed_tokens + _LEAST_ROOM, profile.window - profile.reply_tokens
    room = budget or profile.default_budget
    room = min(room, most) if profile.window_known else room
    if not client.fixed_tokens or room >= needed:
        return None
    good, changes = _good_window(client), []
    if not profile.window_known:
        changes.append("give the model's real window with --context-size, as its server tells none")
    elif most < needed and profile.window >= good:
        changes.append("lower --reply-tokens")
    elif most < needed:
        changes.append(f"for a window of {good}, change {profile.window_setting}")
    if (budget or profile.default_budget) < needed and (budget or profile.default_budget < most):
        enough = good - reply_allowance(good)
        changes.append(f"give --budget {min(enough, most) if most >= needed else enough}")
    return (
        f"{client.title}'s system prompt and tools take about {client.fixed_tokens:,} tokens, and "
        f"a prompt may take only {room:,}: {', and '.join(changes)}"
    )


def _good_window(client: Launcher) -> int:
    sizes = (1 << power for power in count(12))
    return next(s for s in sizes if s - reply_allowance(s) >= client.fixed_tokens + _GOOD_ROOM)
