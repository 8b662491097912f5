"""What every model offers. Requests and replies are OpenAI-shaped whatever the wire format."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import anyio

from fanfold import concurrency
from fanfold.errors import InvalidInput, ModelError
from fanfold.formats import CODECS, Completion, Delta, Request
from fanfold.window import ESTIMATE, Tokenizer, estimator

Report = Callable[["Progress"], None]

OLLAMA_CLOUD = "ollama.com"
ROUTES = {name: codec.path for name, codec in CODECS.items()}
"""The wire formats, each with its route under /v1."""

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
class Profile:
    """What a model can take, as it is really loaded."""

    window: int
    """Tokens for the prompt and the reply together."""
    reply_tokens: int
    """The reply allowance."""
    default_budget: int
    """The window less the reply allowance, or less where the model is slow."""
    window_setting: str
    """How a user enlarges this server's window, for error messages."""
    tokenizer: Callable[[str], int] | None = None
    """Counts plain text exactly, where the server allows that."""
    images: bool = True
    wants_thinking: bool = False
    """The thinking behind a tool call must be sent back with it."""
    keeps_recall: bool = False
    """Editing history voids signed thinking or the whole cache, so recall stays until a fold."""
    recall_is_chosen: bool = False
    """A person set `keeps_recall`, so nothing that is learned changes it."""
    refuses_overflow: bool = False
    """Its server is known to refuse a prompt that is too long, and never to cut one silently."""
    reads_ahead: bool = False
    """Its server is known to be free and to keep a cache, so it may be sent a prompt early."""
    window_known: bool = True
    """False where nothing told the window's size, so that `window` is only a cautious guess."""
    largest_window: int | None = None
    """The most that `context_size` can raise the window to, where the server lets it."""


@dataclass(frozen=True)
class Progress:
    """News of a wait. Reports with the same text are steps of one task."""

    text: str
    done: int | None = None
    """Bytes so far. None makes this a notice, such as of a retry, and not a task."""
    total: int | None = None
    """Bytes in all, where that is known."""


class Model(ABC):
    """A chat model. Making one is cheap: nothing is loaded or contacted until it is needed."""

    name: str
    """As `--model` spells it."""

    @property
    def key(self) -> str:
        """Tells this model, as it is served, from any other of the same name."""
        return f"{self.name} {self.profile().window}"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The server's own, or else an estimate that is calibrated for this model alone."""
        exact = self.profile().tokenizer
        return Tokenizer(exact) if exact else estimator(f"{ESTIMATE} {self.name}")

    @abstractmethod
    def profile(self) -> Profile:
        """Ask the server what it has loaded. The answer is remembered."""

    @abstractmethod
    def stream(self, request: Request) -> Generator[Delta | Completion, None, None]:
        """Yield deltas and then one completion, or raise ModelError. Closing it hangs up."""

    async def generate(self, request: Request, on_delta: Callable[[Delta], object]) -> Completion:
        """`stream`, as a coroutine. Cancelling it hangs up."""
        cancelled = threading.Event()

        def give(delta: Delta) -> None:
            if not cancelled.is_set():
                on_delta(delta)

        def read() -> Completion:
            with closing(self.stream(replace(request, cancelled=cancelled))) as items:
                for item in items:
                    if isinstance(item, Completion):
                        return item
                    if cancelled.is_set():
                        break
                    anyio.from_thread.run_sync(give, item)
            raise ModelError(f"{self.name} stopped before finishing its reply")

        try:
            return await concurrency.in_thread(read, abandon=True)
        finally:
            cancelled.set()

    def count(self, request: Request) -> int | None:
        """The server's own count of a whole request, where it offers one."""
        return None

    def wire_format(self, wanted: str, *, recheck: bool = False) -> str | None:
        """The format to relay a client's request in: `wanted` if the server has it, else another.

        None means that only `stream` reaches the model. This may wait on the network. A server is
        assumed to have the format that its spec names, so pass `recheck` after a 404.
        """
        return None

    def worst_case(self, prompt_tokens: int, reply_tokens: int) -> float:
        """The most that a call of this size could cost, in US dollars."""
        return 0.0

    def close(self) -> None:  # noqa: B027
        """Release connections and memory."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


Generate = Callable[[Callable[[Delta], object]], Awaitable[Completion]]


def as_stream(
    generate: Generate, check: concurrency.Check | None = None
) -> Generator[Delta | Completion, None, None]:
    """A call that is a coroutine, for a synchronous caller."""

    async def produce(put: Callable[[Delta | Completion], None]) -> None:
        put(await generate(put))

    yield from concurrency.Background(produce, check)


def reply_allowance(window: int, chosen: int | None = None) -> int:
    """The chosen allowance, or else a quarter of a small window and less of a large one."""
    if chosen is None:
        return max(1, min(window // 4, max(1024, window // 8), 8192))
    if chosen >= window:
        raise InvalidInput(
            f"a reply allowance of {chosen} tokens leaves no room for a prompt in a window of "
            f"{window}: lower --reply-tokens"
        )
    return chosen


@dataclass(frozen=True)
class ModelSettings:
    """The options of `load`, checked once. None means that the model or server decides."""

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
    fold_ahead: bool = True
    patience: float | None = None
    price: tuple[float, float] | None = None
    formats: tuple[str, ...] = ()
    progress: Report | None = None

    def __post_init__(self) -> None:
        if unknown := [name for name in self.formats if name not in ROUTES]:
            raise InvalidInput(f"--formats takes {', '.join(ROUTES)}, not {unknown[0]!r}")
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
