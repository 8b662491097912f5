"""An LLM conversation of any length inside a small context window.

The names here and in `fanfold.models` are the public interface. They load on first use, so that
the command line can start without a database library.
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
    from fanfold.message import Message
    from fanfold.store.records import Change
    from fanfold.turns import Reply
    from fanfold.turns.plain import ask, resend
    from fanfold.window.conversation import Conversation, Directive, Status
    from fanfold.window.library import Store, open
    from fanfold.window.prompt import Prompt, Segment
    from fanfold.window.purge import Purge
    from fanfold.window.receipts import Receipt
    from fanfold.window.search import Hit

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
    "ask",
    "open",
    "resend",
]

_HOMES = {
    "message": ("Message",),
    "store.records": ("Change",),
    "turns": ("Reply",),
    "turns.plain": ("ask", "resend"),
    "window.conversation": ("Conversation", "Directive", "Status"),
    "window.library": ("Store", "open"),
    "window.prompt": ("Prompt", "Segment"),
    "window.purge": ("Purge",),
    "window.receipts": ("Receipt",),
    "window.search": ("Hit",),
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
