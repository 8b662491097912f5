"""The wire formats of chat requests, and a client's request read as a history."""

from fanfold.formats.anthropic import ANTHROPIC, input_of, options_as_anthropic, reply_of, translate
from fanfold.formats.blocks import (
    ReplyBlocks,
    as_blocks,
    injected,
    part_of,
    said,
    time_of,
    tool_call,
    tool_result,
)
from fanfold.formats.history import (
    REPLY_CAPS,
    Entry,
    History,
    RecentHistories,
    chains,
    link,
    without_reminders,
)
from fanfold.formats.request import Request, cache_points, mark_cache, number, well_formed
from fanfold.formats.responses import RESPONSES, as_items, options_as_responses, reply_of_items
from fanfold.formats.sse import DONE, EventSplitter, ServerEvent, event_of, read_events
from fanfold.formats.template import conformed
from fanfold.formats.wire import OPENAI, Wire

__all__ = [
    "ANTHROPIC",
    "DONE",
    "OPENAI",
    "REPLY_CAPS",
    "RESPONSES",
    "Entry",
    "EventSplitter",
    "History",
    "RecentHistories",
    "ReplyBlocks",
    "Request",
    "ServerEvent",
    "Wire",
    "as_blocks",
    "as_items",
    "cache_points",
    "chains",
    "conformed",
    "event_of",
    "injected",
    "input_of",
    "link",
    "mark_cache",
    "number",
    "options_as_anthropic",
    "options_as_responses",
    "part_of",
    "read_events",
    "reply_of",
    "reply_of_items",
    "said",
    "time_of",
    "tool_call",
    "tool_result",
    "translate",
    "well_formed",
    "without_reminders",
]
