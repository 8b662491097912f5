"""A log and its window, kept in step: edits, batches, receipts and resent histories."""

from fanfold.conversation.conversation import (
    Conversation,
    Directive,
    Status,
    despite_outage,
    open_conversation,
)
from fanfold.conversation.edit import Edit
from fanfold.conversation.inputs import Said, budget_setting, checked_settings, checked_tools, parse
from fanfold.conversation.matching import Match
from fanfold.conversation.rebuilding import repair, upgrade
from fanfold.conversation.receipts import Receipt
from fanfold.conversation.sync import Seat, new_name
from fanfold.conversation.view import Overtaken, View

__all__ = [
    "Conversation",
    "Directive",
    "Edit",
    "Match",
    "Overtaken",
    "Receipt",
    "Said",
    "Seat",
    "Status",
    "View",
    "budget_setting",
    "checked_settings",
    "checked_tools",
    "despite_outage",
    "new_name",
    "open_conversation",
    "parse",
    "repair",
    "upgrade",
]

SUBMODULES = ("batches", "loading", "lookup", "manual_folds", "matching", "receipts")
