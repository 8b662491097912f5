"""The wire formats of chat requests, and a client's request read as a history."""

from fanfold.formats.anthropic import reply_of, translate
from fanfold.formats.blocks import (
    ReplyBlocks,
    as_blocks,
    injected,
    said,
    time_of,
    tool_call,
    tool_result,
)
from fanfold.formats.history import REPLY_CAPS, Entry, History, chains, link, without_reminders
from fanfold.formats.request import Request, cache_points, mark_cache, number, well_formed
from fanfold.formats.wire import ANTHROPIC, OPENAI, Wire

__all__ = [
    "ANTHROPIC",
    "OPENAI",
    "REPLY_CAPS",
    "Entry",
    "History",
    "ReplyBlocks",
    "Request",
    "Wire",
    "as_blocks",
    "cache_points",
    "chains",
    "injected",
    "link",
    "mark_cache",
    "number",
    "reply_of",
    "said",
    "time_of",
    "tool_call",
    "tool_result",
    "translate",
    "well_formed",
    "without_reminders",
]
