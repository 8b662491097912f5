"""The one path to a model. No transaction is open while a model is at work."""

from fanfold.turns.calibration import Allowance, adapt, allowance_for
from fanfold.turns.calls import DAILY_CAP, CallOptions, Outcome, Outgoing, call, set_aside, wake
from fanfold.turns.replies import (
    CUT_OFF,
    PURGED,
    EmptyReply,
    Reply,
    Send,
    Sending,
    alternative,
    dry_run,
    say,
    side_call,
    turn,
)

__all__ = [
    "CUT_OFF",
    "DAILY_CAP",
    "PURGED",
    "Allowance",
    "CallOptions",
    "EmptyReply",
    "Outcome",
    "Outgoing",
    "Reply",
    "Send",
    "Sending",
    "adapt",
    "allowance_for",
    "alternative",
    "call",
    "dry_run",
    "say",
    "set_aside",
    "side_call",
    "turn",
    "wake",
]
