"""Messages from formats that log a reply in pieces: thoughts, text, calls and their results."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.formats import as_blocks
from fanfold.message import Json, Message
from fanfold.parts import tool_call
from fanfold.transcripts.blocks import ReplyBlocks, tool_result
from fanfold.transcripts.records import optional, require
from fanfold.transcripts.source import Skipped


class MessageBuilder:
    """A reply ends at its first result, or when someone else speaks."""

    def __init__(self) -> None:
        self._finished: list[Message] = []
        self._reply: ReplyBlocks | None = None

    def reply(self, at: datetime | None) -> ReplyBlocks:
        """The reply that is under way, or a new one."""
        self._reply = self._reply or ReplyBlocks(at)
        return self._reply

    def add(self, *messages: Message) -> None:
        self._finished += [*(self._reply.messages() if self._reply else ()), *messages]
        self._reply = None

    def take(self, *, last: bool = False) -> list[Message]:
        """The messages that have been finished since this was last called."""
        if last:
            self.add()
        finished, self._finished = self._finished, []
        return finished

    def add_item(self, item: Json, at: datetime | None) -> None:
        """One of the Responses API's output items, or a tool's result."""
        kind = require(item, "type", str)
        call_id = str(item.get("call_id") or item.get("id") or "")
        if kind == "message":
            if (role := item.get("role", "assistant")) != "assistant":
                raise InvalidInput(f"{role!r} is not the role of a reply")
            self.reply(at).add(blocks_of(item.get("content")))
        elif kind == "reasoning":
            parts = optional(item, "content", list) or optional(item, "summary", list)
            self.reply(at).thoughts += [require(part, "text", str) for part in parts]
        elif kind.endswith("_output") and "call_id" in item:
            self.add(tool_result(call_id, blocks_of(item.get("output", _details(item))), at))
        elif kind.endswith("_call") and "call_id" in item:
            arguments = item.get("arguments", _details(item))
            name = optional(item, "name", str) or kind.removesuffix("_call")
            self.reply(at).calls.append(tool_call(call_id, name, arguments))
        else:  # Such as a search that the server ran.
            self.reply(at).add([{"type": kind, **_details(item)}])


def blocks_of(content: object) -> list[Any]:
    """Content of any shape as blocks that `formats` can read."""
    if not isinstance(content, str | list):
        content = "" if content is None else json.dumps(content, ensure_ascii=False)
    return [
        image(block["image_url"])
        if isinstance(block, dict) and isinstance(block.get("image_url"), str)
        else block
        for block in as_blocks(content)
    ]


def image(url: str) -> Json:
    """Any other address means something only to the program that wrote it."""
    if url.startswith(("data:", "https://", "http://")):
        return {"type": "image", "source": {"url": url}}
    return {"type": "text", "text": f"[image: {url}]"}


def branch(nodes: Mapping[str, Any], leaf: str, parent_field: str) -> list[tuple[str, Json]]:
    """In a tree of edits and regenerations, the ids and nodes from the root to this leaf."""
    path: dict[str, Json] = {}
    while leaf and leaf not in path:
        path[leaf] = require(nodes, leaf, dict)
        leaf = optional(path[leaf], parent_field, str)
    return list(reversed(path.items()))


def off_branch(count: int) -> Skipped:
    return Skipped("from edited or regenerated branches", count)


def newest_leaf(nodes: Mapping[str, Any], parent_field: str) -> str:
    parents = {optional(require(nodes, key, dict), parent_field, str) for key in nodes}
    return next((key for key in reversed(list(nodes)) if key not in parents), "")


def _details(item: Json) -> Json:
    framing = ("type", "id", "call_id", "name", "status", "internal_", "encrypted_")
    return {key: value for key, value in item.items() if not key.startswith(framing)}
