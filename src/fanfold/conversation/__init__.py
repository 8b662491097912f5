"""A log and its window, kept in step: edits, batches, receipts and resent histories."""

from fanfold.conversation.conversation import (
    Conversation,
    Directive,
    Status,
    despite_outage,
    open_conversation,
)
from fanfold.conversation.cursor import Cursor, new_name
from fanfold.conversation.edit import PURGED_REPLY, Edit
from fanfold.conversation.incoming import Said, as_openai, plain
from fanfold.conversation.inputs import (
    budget_setting,
    checked_settings,
    checked_tools,
    parse,
    parse_all,
)
from fanfold.conversation.matching import LastRequest, Match
from fanfold.conversation.rebuilding import repair, upgrade
from fanfold.conversation.receipts import Receipt
from fanfold.conversation.view import View, WriteConflict

__all__ = [
    "PURGED_REPLY",
    "Conversation",
    "Cursor",
    "Directive",
    "Edit",
    "LastRequest",
    "Match",
    "Receipt",
    "Said",
    "Status",
    "View",
    "WriteConflict",
    "as_openai",
    "budget_setting",
    "checked_settings",
    "checked_tools",
    "despite_outage",
    "new_name",
    "open_conversation",
    "parse",
    "parse_all",
    "plain",
    "repair",
    "upgrade",
]

SUBMODULES = (
    "batches",
    "loading",
    "lookup",
    "manual_folds",
    "matching",
    "project",
    "receipts",
    "timeline",
)
