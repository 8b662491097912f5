"""One model call: reserve, prompt, stream, record the reply with its receipt, settle.

No transaction is open while a model is at work.
"""

from fanfold.turns.paying import DAILY_CAP
from fanfold.turns.turn import CUT_OFF, Hooks, Reply, ask, resend

__all__ = ["CUT_OFF", "DAILY_CAP", "Hooks", "Reply", "ask", "resend"]
