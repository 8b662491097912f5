"""ChatGPT exports. A conversation is a tree, and is the path to the node last shown."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.formats import ReplyBlocks, injected, time_of, tool_call, tool_result
from fanfold.message import Json, Message
from fanfold.transcripts.builder import branch, newest_leaf
from fanfold.transcripts.records import Record, optional, records, require
from fanfold.transcripts.source import OnProblem, Thread, TranscriptFile, reporting

# Private-use marks, each a kind and its fields, that the web page draws as links and widgets.
_MARK = re.compile("\ue200(\\w+)((?:\ue202[^\ue200\ue201]*)?)\ue201|[\ue203\ue204\ue206]")
_DECORATIONS = ("cite", "navlist", "image_group")
_SOURCE_ID = re.compile(r"turn\d+\w+")
_TEXT_FIELDS = ("user_profile", "user_instructions", "title", "url", "text", "result")


def recognises(record: object) -> bool:
    return isinstance(record, dict) and isinstance(record.get("mapping"), dict)


def conversations(source: TranscriptFile, report: OnProblem) -> Iterator[Thread]:
    for record in records(source, recognises, report):
        title = record.value.get("title") if isinstance(record.value, dict) else None
        yield Thread(_messages(record, report), str(title) if title else None)


def _messages(record: Record, report: OnProblem) -> list[Message]:
    thread = _Thread()
    with reporting(report, record.line):
        for node_id, node in _path(record.value):
            with reporting(report, record.line, f"node {node_id} of the conversation here: "):
                if message := optional(node, "message", dict):
                    when = message.get("create_time") or record.value.get("create_time")
                    thread.add(node_id, message, time_of(when))
    return thread.messages


def _path(conversation: Any) -> list[tuple[str, Json]]:
    mapping = require(conversation, "mapping", dict)
    leaf = optional(conversation, "current_node", str) or newest_leaf(mapping, "parent")
    return branch(mapping, leaf, "parent")


class _Thread:
    """Nodes in, messages out, with thinking joined to its reply and output to its call."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._thoughts: list[str] = []

    def add(self, node_id: str, message: Json, at: datetime | None) -> None:
        author, content = require(message, "author", dict), require(message, "content", dict)
        role, kind = require(author, "role", str), content.get("content_type")
        text = _text(content)
        if kind == "thoughts":
            thoughts = optional(content, "thoughts", list)
            self._thoughts += [require(thought, "content", str) for thought in thoughts]
        elif role == "tool" and "finished_text" in optional(message, "metadata", dict):
            self._thoughts.append(text)  # The first reasoning models logged thinking as a tool's.
        elif role == "tool":
            self._add_output(optional(author, "name", str) or "tool", text, at)
        elif not text.strip():
            return
        elif role == "assistant":
            self._add_reply(node_id, optional(message, "recipient", str), text, at)
        elif role == "system" or kind == "user_editable_context":
            self.messages.append(Message("system", text, at=at))
        elif role == "user":
            self.messages.append(Message("user", text, at=at))
        else:
            raise InvalidInput(f"{role!r} is not a role in ChatGPT")

    def _add_reply(self, node_id: str, recipient: str, text: str, at: datetime | None) -> None:
        reply = ReplyBlocks(at, thoughts=self._thoughts)
        if recipient in ("", "all"):
            reply.add(_MARK.sub(_as_read, text))
        else:
            reply.calls.append(tool_call(node_id, _identifier(recipient), _arguments(text)))
        self.messages += reply.messages()
        self._thoughts = []

    def _add_output(self, tool: str, text: str, at: datetime | None) -> None:
        last = self.messages[-1] if self.messages else None
        if last and last.tool_calls:
            self.messages.append(tool_result(last.tool_calls[0].id, text, at))
        elif last and last.role == "tool":
            self.messages[-1] = replace(last, content="\n".join(filter(None, [last.text, text])))
        elif text.strip():
            # Output that nothing called for, such as the text of an uploaded file.
            self.messages.append(injected(_identifier(tool), text, at))


def _as_read(mark: re.Match[str]) -> str:
    """The words that a reader saw in place of a mark. One of an unknown kind keeps its fields."""
    if not mark[1] or mark[1].endswith(_DECORATIONS):
        return ""
    fields = [field for field in mark[2].split("\ue202")[1:] if not _SOURCE_ID.fullmatch(field)]
    if mark[1].endswith("entity") and fields:
        with suppress(ValueError):
            match limits.loads(fields[0]):
                case [_, str(name), *_] | [str(name)]:
                    return name
    if mark[1] == "url" and len(fields) == 2:
        return f"[{fields[0]}]({fields[1]})"
    return " ".join(fields)


def _text(content: Json) -> str:
    pieces = [content.get(key) for key in _TEXT_FIELDS] + optional(content, "parts", list)
    return "\n".join(_piece(piece) for piece in pieces if piece)


def _piece(piece: object) -> str:
    match piece:
        case str(text) | {"text": str(text)}:
            return text
        case {"content_type": "image_asset_pointer", "asset_pointer": str(pointer)}:
            return f"[image: {pointer}]"
        case {"content_type": str()}:
            return json.dumps(piece, ensure_ascii=False)
    raise InvalidInput("each part must be text or an object with a content_type")


def _arguments(text: str) -> object:
    """Some tools are sent a JSON object, and the others bare code."""
    try:
        return text if isinstance(limits.loads(text), dict) else {"input": text}
    except ValueError:
        return {"input": text}


def _identifier(tool: str) -> str:
    """Servers refuse the dot in a name such as `dalle.text2im`."""
    return re.sub(r"[^\w-]", "_", tool)
