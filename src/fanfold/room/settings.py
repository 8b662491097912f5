"""A room's numbers. Each field is also an option of `fanfold serve`."""

from dataclasses import dataclass, field, fields
from typing import Any

from fanfold.errors import InvalidInput


def _setting(default: float | None, help: str, least: float = 1, most: float = 10**6) -> Any:
    return field(default=default, metadata={"help": help, "range": (least, most)})


@dataclass(frozen=True)
class Limits:
    min_budget: int = _setting(200, "The lowest budget that a visitor may set.")
    max_budget: int | None = _setting(
        None, "The highest. [default: what the model allows]", most=10**9
    )
    pins: int = _setting(3, "Pins that one visitor may hold.", least=0)
    mentions: int = _setting(10, "The size of a visitor's tank of mentions.")
    mention_seconds: float = _setting(60.0, "How long it takes to regain one.", 0.001, 86400)
    visitors_per_address: int = _setting(3, "Visitors' worth of pins and mentions for an address.")
    unprompted: int = _setting(20, "Unprompted replies an hour, for the whole room.")
    cooldown: float = _setting(20.0, "Seconds after the model speaks with none of those.", least=0)
    addressed: float = _setting(0.7, "The least chance that a message is for the model.", 0, 1)
    welcome: float = _setting(0.5, "The least chance that a reply is welcome.", 0, 1)
    alternatives: int = _setting(3, "Alternatives to one reply.", least=0)
    message_size: int = _setting(4000, "Characters in a message.")
    post_burst: int = _setting(100, "Messages that one address may post at once.")
    post_rate: float = _setting(1.0, "Messages a second after that.", least=0.01)

    def __post_init__(self) -> None:
        for limit in fields(self):
            value, (least, most) = getattr(self, limit.name), limit.metadata["range"]
            if value is not None and not least <= value <= most:
                option = limit.name.replace("_", "-")
                raise InvalidInput(f"--{option} must be from {least:,} to {most:,}, not {value}")
        if self.max_budget and self.max_budget < self.min_budget:
            raise InvalidInput(f"--max-budget is below --min-budget, which is {self.min_budget}")
