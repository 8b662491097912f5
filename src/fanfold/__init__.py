"""An LLM conversation of any length inside a small context window.

The names here, in `fanfold.models` and in `fanfold.adapters` are the public interface. They load on
first use, so that the command line can start without a database library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fanfold.errors import (
    ContextOverflow,
    FanfoldError,
    InvalidInput,
    ModelError,
    NotFound,
    Refused,
    StoreError,
)

if TYPE_CHECKING:
    from fanfold.conversation import Conversation, Directive, Receipt, Status
    from fanfold.library import Store, Tools, ask, ask_async, open, record, resend, stream, sync
    from fanfold.memory import Hit
    from fanfold.message import Message
    from fanfold.proxy import wrap
    from fanfold.purge import Purge
    from fanfold.store import Change
    from fanfold.turns import Reply
    from fanfold.window import Prompt, Segment

__all__ = [
    "Change",
    "ContextOverflow",
    "Conversation",
    "Directive",
    "FanfoldError",
    "Hit",
    "InvalidInput",
    "Message",
    "ModelError",
    "NotFound",
    "Prompt",
    "Purge",
    "Receipt",
    "Refused",
    "Reply",
    "Segment",
    "Status",
    "Store",
    "StoreError",
    "Tools",
    "ask",
    "ask_async",
    "open",
    "record",
    "resend",
    "stream",
    "sync",
    "wrap",
]

_HOMES = {
    "conversation": ("Conversation", "Directive", "Receipt", "Status"),
    "library": ("Store", "Tools", "ask", "ask_async", "open", "record", "resend", "stream", "sync"),
    "memory": ("Hit",),
    "message": ("Message",),
    "proxy": ("wrap",),
    "purge": ("Purge",),
    "store": ("Change",),
    "turns": ("Reply",),
    "window": ("Prompt", "Segment"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "models":
            return import_module("fanfold.models")
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"fanfold.{module}"), name)
        raise AttributeError(f"module 'fanfold' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "models"]
