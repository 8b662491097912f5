"""What programs use: a store, turns in its conversations, and the pieces of a turn."""

from fanfold.library.asking import ask, ask_async, resend, stream
from fanfold.library.history import record, sync
from fanfold.library.store import Store, open
from fanfold.library.tools import Tools

__all__ = ["Store", "Tools", "ask", "ask_async", "open", "record", "resend", "stream", "sync"]

SUBMODULES = ("history", "threads")
