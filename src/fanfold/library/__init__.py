"""What programs use: a store, turns in its conversations, and ways into an existing program."""

from fanfold.library.store import Store, ask, open, resend

__all__ = ["Store", "ask", "open", "resend"]
