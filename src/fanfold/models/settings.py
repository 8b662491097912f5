"""The options of `load`, checked once. None always means that the model or server decides."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fanfold.errors import InvalidInput
from fanfold.models.base import Progress

Report = Callable[[Progress], None]

_RANGES = {
    "reply_tokens": (1, math.inf),
    "temperature": (0, math.inf),
    "top_p": (0, 1),
    "context_size": (128, 2**31 - 1),
    "threads": (1, 512),
    "gpu_layers": (-1, 2**31 - 1),
    "patience": (0.01, 86400),
}


@dataclass(frozen=True)
class Settings:
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    reply_tokens: int | None = None
    thinking: bool | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    context_size: int | None = None
    threads: int | None = None
    gpu_layers: int | None = None
    keep_recall: bool | None = None
    patience: float | None = None
    price: tuple[float, float] | None = None
    progress: Report | None = None

    def __post_init__(self) -> None:
        if self.price and not (len(self.price) == 2 and all(0 <= p < math.inf for p in self.price)):
            raise InvalidInput("--price is two amounts: dollars a million tokens in, and out")
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (math.isfinite(value) and least <= value <= most):
                allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
                raise InvalidInput(f"--{name.replace('_', '-')} must be {allowed}, not {value}")

    def report(self, progress: Progress) -> None:
        if self.progress is not None:
            self.progress(progress)
