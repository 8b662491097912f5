"""The one path to a model. No transaction is open while a model is at work."""

from fanfold.turns.asking import alternative, say, turn
from fanfold.turns.calibration import Allowance, adapt, fitted_for
from fanfold.turns.calls import DAILY_CAP, Call, CallOptions, Outgoing, call, set_aside
from fanfold.turns.replies import (
    CUT_OFF,
    PURGED,
    EmptyReply,
    Prepared,
    Reply,
    Sending,
    SideCall,
    Turn,
)

__all__ = [
    "CUT_OFF",
    "DAILY_CAP",
    "PURGED",
    "Allowance",
    "Call",
    "CallOptions",
    "EmptyReply",
    "Outgoing",
    "Prepared",
    "Reply",
    "Sending",
    "SideCall",
    "Turn",
    "adapt",
    "alternative",
    "call",
    "fitted_for",
    "say",
    "set_aside",
    "turn",
]
SUBMODULES = ("ahead",)
