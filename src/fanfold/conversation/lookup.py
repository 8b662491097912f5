"""The `fanfold_recall` tool, with which a model fetches what its prompt has left out."""

import re
from collections.abc import Mapping
from typing import Any

from fanfold.conversation.conversation import Conversation
from fanfold.errors import NotFound
from fanfold.memory import work
from fanfold.message import Json, Message
from fanfold.text import markup
from fanfold.text.excerpts import RECALL_TOOL

SCHEMA: Json = {
    "name": RECALL_TOOL,
    "description": "Fetch earlier parts of this conversation that are no longer shown. Give "
    '`query` to search, or a message\'s `id` and optionally its `lines`, such as "40-90".',
    "parameters": {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "id": {"type": "integer"},
            "lines": {"type": "string"},
        },
    },
}
SPENT = "Not run: this step has had all its lookups. Go on with what you have, or use another tool."
_MOST_HITS = 8


def look_up(chat: Conversation, arguments: Mapping[str, Any], characters: int) -> str:
    """The tool's result, of about that length at most. A bad call gets advice, not an error."""
    query, item = arguments.get("query"), re.search(r"\d{1,9}", str(arguments.get("id") or ""))
    if item:
        try:
            return _lines(chat, int(item[0]), str(arguments.get("lines") or ""), characters)
        except NotFound as error:
            return f"Error: {error}"
    if isinstance(query, str) and query.strip():
        return search(chat, query, characters, RECALL_TOOL)
    return "Error: give `query`, or `id`."


def search(chat: Conversation, query: str, characters: int, tool: str) -> str:
    """A line for each hit. Calls of `tool` are left out, or a search would find itself."""

    def is_a_search(message: Message) -> bool:
        calls = (chat.message(message.call) if message.call else message).tool_calls
        return bool(calls) and all(call.name == tool for call in calls)

    with chat.log() as log:
        is_outdated = work.outdated_in(chat.window(log))
    lines: list[str] = []
    for hit in chat.search(query, limit=_MOST_HITS * 4):
        if len(lines) < _MOST_HITS and not is_a_search(hit.message):
            answers = f" (result of #{hit.message.call})" if hit.message.call else ""
            if hit.message.call and is_outdated((chat.message(hit.message.call), hit.message)):
                answers += " (outdated: the file may have changed since)"
            snippet = " ".join(hit.snippet.split())
            lines.append(f"#{hit.id} {markup.speaker(hit.message)}{answers}: {snippet}")
    while len(lines) > 1 and sum(map(len, lines)) > characters:
        lines.pop()
    return "\n".join(lines) or "No matches."


def _lines(chat: Conversation, item: int, span: str, characters: int) -> str:
    with chat.log() as log:
        if item not in log.path:  # What a client has taken back is not the model's to read.
            raise NotFound(f"there is no message {item} in this conversation")
        lines = log.message(item).full_text.split("\n")
    first, last, *_ = [*map(int, re.findall(r"\d{1,9}", span)[:2]), 0, 0]
    first = max(1, first)
    if first > len(lines):
        raise NotFound(f"message {item} has {len(lines)} lines")
    text = "\n".join(lines[first - 1 : last or None])
    if len(text) > characters:
        text = text[: max(0, text.rfind("\n", 0, characters)) or characters]
    shown = f"lines {first}-{first + text.count(chr(10))} of {len(lines)}"
    return f"#{item} as it was then, {shown}:\n{text}"
