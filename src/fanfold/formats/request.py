"""A request in no particular wire format, and what every format needs to write or read one."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from fanfold.message import Json, is_text


@dataclass(frozen=True)
class Request:
    messages: Sequence[Json]
    tools: Sequence[Json] = ()
    max_tokens: int | None = None
    """The profile's reply allowance unless given."""
    thinking: bool | None = None
    """The model's own setting unless given."""
    stable: int = 0
    """How many leading messages the next request will repeat, for cache breakpoints."""
    session: str | None = None
    """An opaque id that keeps a conversation on one provider's cache."""
    logprobs: bool = False
    """Ask for the likeliest tokens at each step of the reply."""
    expects_call: bool = False
    """The reply should be a tool call. A model that is too small to see that is made to."""
    prefill: str = ""
    """How the reply should begin. Only the embedded model is made to, as servers may refuse."""
    cancelled: threading.Event | None = field(default=None, compare=False, repr=False)
    """Once this is set, the model should hang up, even on a server that is silent."""
    options: Json = field(default_factory=dict)
    """Chat Completions fields that a client set, such as `temperature` and `tool_choice`."""
    effort: str | None = None
    """How hard to think, such as `low` or `high`, for a model that takes levels."""


def cache_points(request: Request) -> list[int]:
    """The messages to cache up to: the system prompt, and the last that will be sent again."""
    system = [0] if request.messages and request.messages[0]["role"] == "system" else []
    stable = min(request.stable, len(request.messages))
    return sorted({*system, stable - 1} - {-1})


def number(value: object) -> int | None:
    """A count from a server, which may have sent anything."""
    return value if type(value) is int and 0 <= value < 2**31 else None


def mark_cache(messages: list[Json], index: int) -> None:
    """Put a cache breakpoint on the last text at or before a message."""
    for message in reversed(messages[: index + 1]):
        content = message.get("content") or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        if parts and is_text(parts[-1]) and parts[-1]["text"].strip():
            parts[-1] = parts[-1] | {"cache_control": {"type": "ephemeral"}}
            message["content"] = parts
            return


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
