"""The window that a client needs, and what to change if its prompt leaves no room for work."""

from itertools import count

from fanfold.launch.clients import Launcher
from fanfold.models import Profile
from fanfold.models.base import reply_allowance

_GOOD_ROOM = 8000
"""Enough to hold a few files at once."""


def larger_window(client: Launcher, profile: Profile) -> int | None:
    """The window to ask for, where the server lets us choose and its default is cramped."""
    window = min(_good_window(client), profile.largest_window or 0)
    return window if client.fixed_tokens and window > profile.window else None


def advice(client: Launcher, profile: Profile, budget: int | None) -> str:
    """What to change, once its prompt has proved too large. `budget` is the user's."""
    most, changes = profile.window - profile.reply_tokens, []
    good, wanted = _good_window(client), budget or profile.default_budget
    needed = client.fixed_tokens + _GOOD_ROOM
    if not profile.window_known:
        changes.append("give the model's real window with --context-size, as its server tells none")
    elif most < needed and profile.window >= good:
        changes.append("lower --reply-tokens")
    elif most < needed or wanted >= most:
        good = max(good, profile.window * 2)
        changes.append(f"get a window of {good} (change {profile.window_setting})")
    if budget or wanted < most:
        changes.append(f"give --budget {good - reply_allowance(good) if changes else most}")
    said = f"To make room, {', and '.join(changes)}"
    return f"{said}. Or give --lean, which gives up {client.lean.gives_up}" if client.lean else said


def _good_window(client: Launcher) -> int:
    sizes = (1 << power for power in count(12))
    return next(s for s in sizes if s - reply_allowance(s) >= client.fixed_tokens + _GOOD_ROOM)
