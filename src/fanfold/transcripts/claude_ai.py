"""Claude.ai exports. One reply holds its calls and their results, and may be regenerated."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.message import Json, Message
from fanfold.parts import tool_call
from fanfold.transcripts.blocks import injected, said, time_of, tool_result
from fanfold.transcripts.builder import MessageBuilder, blocks_of, branch, off_branch
from fanfold.transcripts.records import JsonEntry, optional, records, require
from fanfold.transcripts.source import EMPTY, Report, Thread, TranscriptFile, reporting

_ROOT = "00000000-0000-4000-8000-000000000000"
_PARENT = "parent_message_uuid"
_BOOKKEEPING = ("token_budget", "flag", "injected_prompt_block")


def recognises(record: object) -> bool:
    return isinstance(record, dict) and isinstance(record.get("chat_messages"), list)


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    for record in records(source, recognises, report):
        title = record.value.get("name") if isinstance(record.value, dict) else None
        yield Thread(_messages(record, report), str(title) if title else None)


def _messages(record: JsonEntry, report: Report) -> Iterator[Message]:
    builder = MessageBuilder()
    with reporting(report, record.line):
        shown = _last_shown(record.value)
        report(off_branch(len(record.value["chat_messages"]) - len(shown)))
        for number, entry in enumerate(shown, 1):
            with reporting(report, record.line, f"message {number} of the conversation here: "):
                sender, at = require(entry, "sender", str), time_of(entry.get("created_at"))
                # With blocks, `text` only repeats them, with a placeholder for each call.
                blocks = blocks_of(entry.get("content") or entry.get("text"))
                blocks = [b for b in blocks if require(b, "type", str) not in _BOOKKEEPING]
                if sender == "human":
                    builder.add(*_user_turn(entry, blocks, at))
                elif sender == "assistant":
                    _add_reply(builder, str(entry.get("uuid", number)), blocks, at)
                else:
                    raise InvalidInput(f"{sender!r} is not a sender in Claude.ai")
                if not (messages := builder.take(last=True)):
                    report(EMPTY)
                yield from messages


def _last_shown(conversation: Any) -> list[Any]:
    """Older exports name no parents, and all their messages are kept."""
    entries = require(conversation, "chat_messages", list)
    if not entries or not all(isinstance(e, dict) and e.get(_PARENT) for e in entries):
        return entries
    nodes: Json = {_ROOT: {}, **{require(entry, "uuid", str): entry for entry in entries}}
    if any(require(entry, _PARENT, str) not in nodes for entry in entries):
        return entries
    leaf = optional(conversation, "current_leaf_message_uuid", str) or entries[-1]["uuid"]
    return [entry for _, entry in branch(nodes, leaf, _PARENT)[1:]]


def _user_turn(entry: Json, blocks: list[Json], at: datetime | None) -> Iterator[Message]:
    read = set()
    for attachment in optional(entry, "attachments", list):
        name = require(attachment, "file_name", str)
        text = optional(attachment, "extracted_content", str)
        read.add(name)
        yield injected("claude-ai", f"[file: {name}]\n{text}", at)
    # The export has only the names of images and other files.
    names = (require(file, "file_name", str) for file in optional(entry, "files", list))
    listed = [{"type": "text", "text": f"[file: {name}]"} for name in names if name not in read]
    if (message := said("user", [*listed, *blocks], at)).content:
        yield message


def _add_reply(builder: MessageBuilder, uuid: str, blocks: list[Json], at: datetime | None) -> None:
    unanswered: list[str] = []
    for index, block in enumerate(blocks):
        if block["type"] == "tool_use":  # Its id is often null.
            unanswered.append(optional(block, "id", str) or f"{uuid}-{index}")
            call = tool_call(unanswered[-1], require(block, "name", str), block.get("input", {}))
            builder.reply(at).calls.append(call)
        elif block["type"] == "tool_result":
            call_id = optional(block, "tool_use_id", str) or next(reversed(unanswered), "")
            unanswered = [other for other in unanswered if other != call_id]
            builder.add(
                tool_result(
                    call_id,
                    [*map(_found, blocks_of(block.get("content")))],
                    at,
                    is_error=block.get("is_error"),
                )
            )
        else:
            builder.reply(at).add([block])


def _found(block: Any) -> Any:
    match block:
        case {"type": "image"} if "source" not in block:
            return {"type": "text", "text": "[image]"}
        case {"type": "knowledge"}:
            lines = filter(None, map(block.get, ("title", "url", "text")))
            return {"type": "text", "text": "\n".join(map(str, lines))}
    return block
