"""How large an input may be, and what a room allows. docs/limits.md states each limit."""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from fanfold.errors import InvalidInput

MESSAGE = 32_000_000
"""Characters, with images and every other field."""
REQUEST = 128_000_000
"""Bytes of a request to the proxy."""
REPLY = 256_000_000
"""Bytes of one answer from a model's server."""
DOCUMENT = 512_000_000
"""Bytes of a transcript that must be held at once: a line, or a file that is one JSON value."""
FILE = 16_000_000_000
"""Bytes of a transcript."""
SETTINGS = 1_000_000
"""Bytes of a settings file."""
NESTING = 100
"""Levels of JSON. Python can read ten times as many, but cannot then copy or compare them."""


def check_nesting(value: object, what: str) -> None:
    level: list[Any] = [value] if isinstance(value, dict | list | tuple) else []
    for _ in range(NESTING):
        inner = (v for held in level for v in (held.values() if isinstance(held, dict) else held))
        if not (level := [item for item in inner if isinstance(item, dict | list | tuple)]):
            return
    raise too_deep(what)


def too_deep(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is nested more than {NESTING} levels deep")


def loads(text: str) -> Any:
    """`json.loads`, with a ValueError for what is nested too deeply."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep("the JSON") from None
    check_nesting(value, "the JSON")
    return value


def _setting(default: float | None, help: str, least: float = 1, most: float = 10**6) -> Any:
    return field(default=default, metadata={"help": help, "range": (least, most)})


@dataclass(frozen=True)
class RoomLimits:
    """Each field is also an option of `fanfold serve`."""

    min_budget: int = _setting(200, "Lowest budget that a visitor may set.")
    max_budget: int | None = _setting(
        None, "Highest budget that a visitor may set. [default: the model's limit]", most=10**9
    )
    pins: int = _setting(3, "Pins that one visitor may hold.", least=0)
    mentions: int = _setting(10, "Mentions that a visitor may make in a burst.")
    mention_seconds: float = _setting(60.0, "Seconds to regain one mention.", 0.001, 86400)
    visitors_per_address: int = _setting(3, "One address gets this many visitors' allowances.")
    unprompted: int = _setting(20, "Replies an hour to messages with no mention, per room.")
    cooldown: float = _setting(20.0, "Seconds from any reply to the next unprompted one.", least=0)
    addressed: float = _setting(0.7, "Threshold for 'this is addressed to the model'.", 0, 1)
    welcome: float = _setting(0.5, "Threshold for 'a reply would be welcome'.", 0, 1)
    alternatives: int = _setting(3, "Alternatives allowed for one reply.", least=0)
    reply_timeout: float = _setting(
        30.0,
        "Timeout in seconds between the tokens of a room's reply. The first token gets 2 to 10 "
        "times as long, by the prompt's size.",
        least=0.01,
    )
    message_size: int = _setting(4000, "Longest message, in characters.")
    post_burst: int = _setting(100, "Messages that one address may post in a burst.")
    post_rate: float = _setting(1.0, "Messages a second from one address after that.", least=0.01)

    def __post_init__(self) -> None:
        for limit in fields(self):
            value, (least, most) = getattr(self, limit.name), limit.metadata["range"]
            if value is not None and not least <= value <= most:
                option = limit.name.replace("_", "-")
                raise InvalidInput(f"--{option} must be from {least:,} to {most:,}, not {value}")
        if self.max_budget and self.max_budget < self.min_budget:
            raise InvalidInput(f"--max-budget is below --min-budget, which is {self.min_budget}")
