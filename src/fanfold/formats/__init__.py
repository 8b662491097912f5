"""One codec for each wire format, and a client's request read as a history."""

from fanfold.formats.anthropic import ANTHROPIC, as_blocks, decode_block, input_of, portable
from fanfold.formats.body import REPLY_CAPS, RecentBodies, encode, split
from fanfold.formats.chat import OPENAI, ChatReader
from fanfold.formats.codec import Codec
from fanfold.formats.history import (
    Earlier,
    Entry,
    History,
    Settled,
    chains,
    link,
    parent_of,
    without_reminders,
)
from fanfold.formats.reply import (
    Completion,
    Counts,
    Delta,
    Event,
    Kind,
    Mention,
    Reader,
    Slot,
    Usage,
    Writer,
)
from fanfold.formats.request import Request, cache_points, mark_cache, number, well_formed
from fanfold.formats.responses import RESPONSES, as_items
from fanfold.formats.sse import DONE, EventSplitter, ServerEvent, event_of, read_events
from fanfold.formats.template import conformed
from fanfold.formats.thinking import split_thinking

CODECS = {codec.name: codec for codec in (OPENAI, RESPONSES, ANTHROPIC)}

__all__ = [
    "ANTHROPIC",
    "CODECS",
    "DONE",
    "OPENAI",
    "REPLY_CAPS",
    "RESPONSES",
    "ChatReader",
    "Codec",
    "Completion",
    "Counts",
    "Delta",
    "Earlier",
    "Entry",
    "Event",
    "EventSplitter",
    "History",
    "Kind",
    "Mention",
    "Reader",
    "RecentBodies",
    "Request",
    "ServerEvent",
    "Settled",
    "Slot",
    "Usage",
    "Writer",
    "as_blocks",
    "as_items",
    "cache_points",
    "chains",
    "conformed",
    "decode_block",
    "encode",
    "event_of",
    "input_of",
    "link",
    "mark_cache",
    "number",
    "parent_of",
    "portable",
    "read_events",
    "split",
    "split_thinking",
    "well_formed",
    "without_reminders",
]
SUBMODULES = ("commands",)
