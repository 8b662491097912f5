"""Pi sessions. In a session that branches, the conversation is the path to the last entry."""

from collections.abc import Iterator
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.formats import as_blocks
from fanfold.message import Message
from fanfold.transcripts.blocks import ReplyBlocks, injected, said, time_of, tool_result
from fanfold.transcripts.records import optional, records, require
from fanfold.transcripts.source import (
    EMPTY,
    OWN_SUMMARY,
    Report,
    Skipped,
    Thread,
    TranscriptFile,
    ignore,
    reporting,
)

_SUMMARIES = ("compaction", "branch_summary", "compactionSummary", "branchSummary")
_OTHER_ENTRIES = ("custom", "custom_message", "model_change", "thinking_level_change", "label")
_FIELDS_OF_TALK = {"content", "text", "output", "parts", "payload", "data"}


def recognises(record: object) -> bool:
    match record:
        case {"type": "session", "id": _} | {"type": "message", "message": {"role": _}}:
            return True
        case {"type": str(kind), "id": _, "parentId": _}:
            return kind in (*_SUMMARIES, *_OTHER_ENTRIES)
    return False


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    yield Thread(_messages(source, report))


def _messages(source: TranscriptFile, report: Report) -> Iterator[Message]:
    abandoned = _abandoned(source)
    for index, (line, entry) in enumerate(records(source, recognises, report)):
        with reporting(report, line):
            outcome = Skipped("from abandoned branches") if index in abandoned else _convert(entry)
            if isinstance(outcome, Skipped):
                report(outcome)
            elif outcome:
                yield from outcome
            else:
                report(EMPTY)


def _abandoned(source: TranscriptFile) -> set[int]:
    """The indexes of the entries that are off the path. A linear session has none."""
    indexes: dict[str, int] = {}
    forks: list[tuple[int, int]] = []
    header = -1
    for index, (_, entry) in enumerate(records(source, recognises, ignore)):
        match entry:
            case {"type": "session"}:
                header = index
            case {"id": str(entry_id), "parentId": parent_id}:
                # Where damage took the parent, the entry before is the best stand-in.
                parent = header if parent_id is None else indexes.get(str(parent_id), index - 1)
                if parent != index - 1:
                    forks.append((parent, index))
                indexes[entry_id] = index
    abandoned: set[int] = set()
    for parent, child in reversed(forks):
        if child not in abandoned:
            abandoned.update(range(parent + 1, child))
    return abandoned


def _convert(entry: Any) -> list[Message] | Skipped:
    kind = require(entry, "type", str)
    if kind == "custom_message":
        return [injected("pi", entry.get("content"), time_of(entry.get("timestamp")))]
    if kind != "message" and "message" not in entry:
        if kind in _SUMMARIES:
            return OWN_SUMMARY
        if kind not in _OTHER_ENTRIES and entry.keys() & _FIELDS_OF_TALK:
            raise InvalidInput(f"{kind!r} is not a type of entry in Pi")
        return Skipped(f"of type {kind}")
    message = require(entry, "message", dict)
    content = message.get("content")
    at = time_of(entry.get("timestamp", message.get("timestamp")))
    match role := require(message, "role", str):
        case "user" | "system":
            if any(
                b.get("type") == "tool_result" for b in as_blocks(content) if isinstance(b, dict)
            ):
                raise InvalidInput("Pi does not put a tool's result in a user's turn")
            return [said(role, content, at)]
        case "assistant":
            reply = ReplyBlocks(at)
            reply.add(content)
            return reply.messages()
        case "toolResult":
            return [
                tool_result(
                    require(message, "toolCallId", str),
                    content,
                    at,
                    is_error=message.get("isError"),
                )
            ]
        case "bashExecution" if not message.get("excludeFromContext"):
            command, output = require(message, "command", str), optional(message, "output", str)
            return [injected("pi", f"$ {command}\n{output}", at)]
        case "custom" | "hookMessage":
            return [injected("pi", content, at)]
        case "bashExecution":
            return Skipped("of commands that were kept from the model")
        case _ if role in _SUMMARIES:
            return OWN_SUMMARY
    raise InvalidInput(f"{role!r} is not a role in Pi")
