"""Open WebUI exports. A chat is a tree, and is the path to the message last shown.

Newer versions keep a reply as Responses items. Older ones write its thinking and its calls into
its text, as <details> elements.
"""

import html
import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from fanfold import limits
from fanfold.errors import InvalidInput
from fanfold.message import Json, Message
from fanfold.parts import tool_call
from fanfold.transcripts.blocks import injected, said, time_of, tool_result
from fanfold.transcripts.builder import (
    MessageBuilder,
    blocks_of,
    branch,
    image,
    newest_leaf,
    off_branch,
)
from fanfold.transcripts.records import JsonEntry, optional, records, require
from fanfold.transcripts.source import EMPTY, Report, Thread, TranscriptFile, reporting

_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls)"((?: [\w-]+="[^"]*")*)>\s*+'
    r"(?:<summary>[^<]*</summary>)?((?:(?!<details type=).)*?)</details>",
    re.DOTALL,
)


def recognises(record: object) -> bool:
    match _chat(record):
        case {"history": {"messages": dict()}}:
            return True
    return False


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    for record in records(source, recognises, report):
        title = _chat(record.value).get("title")
        yield Thread(_messages(record, report), str(title) if title else None)


def _chat(record: object) -> Json:
    match record:
        case {"chat": dict(chat)} | dict(chat):
            return chat
    return {}


def _messages(record: JsonEntry, report: Report) -> Iterator[Message]:
    chat, builder = _chat(record.value), MessageBuilder()
    with reporting(report, record.line):
        history = require(chat, "history", dict)
        nodes = require(history, "messages", dict)
        leaf = optional(history, "currentId", str)
        path = branch(nodes, leaf if leaf in nodes else newest_leaf(nodes, "parentId"), "parentId")
        report(off_branch(len(nodes) - len(path)))
        if path and (system := optional(chat, "params", dict).get("system") or chat.get("system")):
            yield said("system", system, time_of(path[0][1].get("timestamp")))
        for node_id, node in path:
            with reporting(report, record.line, f"message {node_id} of the chat here: "):
                role, at = require(node, "role", str), time_of(node.get("timestamp"))
                if role in ("user", "system"):
                    builder.add(*_turn(role, node, at))
                elif role != "assistant":
                    raise InvalidInput(f"{role!r} is not a role in Open WebUI")
                elif items := optional(node, "output", list):
                    for item in items:
                        builder.add_item(item, at)
                else:
                    _add_text(builder, optional(node, "content", str), at)
                if not (messages := builder.take(last=True)):
                    report(EMPTY)
                yield from messages


def _turn(role: str, node: Json, at: datetime | None) -> Iterator[Message]:
    blocks = blocks_of(node.get("content"))
    for file in optional(node, "files", list):
        match file:
            case {"type": "image", "url": str(url)}:
                blocks = [*blocks, image(url)]
            case {"file": {"data": {"content": str(text)}}} if text:
                yield injected("open-webui", f"[file: {file.get('name')}]\n{text}", at)
            case {"name": name}:
                blocks = [*blocks, *blocks_of(f"[file: {name}]")]
    if (message := said(role, blocks, at)).content:
        yield message


def _add_text(builder: MessageBuilder, text: str, at: datetime | None) -> None:
    end = 0
    for details in _DETAILS.finditer(text):
        builder.reply(at).add(text[end : details.start()].strip())
        end, (kind, written, body) = details.end(), details.groups()
        if kind == "reasoning":
            builder.reply(at).thoughts.append(re.sub(r"(?m)^> ?", "", html.unescape(body)).strip())
            continue
        fields = dict(re.findall(r' ([\w-]+)="([^"]*)"', written))
        call_id, name = fields.get("id") or f"call_{end}", fields.get("name") or "tool"
        builder.reply(at).calls.append(
            tool_call(call_id, name, _value(fields.get("arguments", "{}")))
        )
        if fields.get("done") != "false":
            builder.add(tool_result(call_id, _value(fields.get("result", body.strip())), at))
    builder.reply(at).add(text[end:].strip() if end else text)


def _value(escaped: str) -> str:
    """It was written as JSON and then as HTML, even if it was text or JSON already."""
    text = html.unescape(escaped)
    try:
        value: Any = limits.loads(text)
    except ValueError:
        return text
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
