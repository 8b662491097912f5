"""OpenAI messages, which are also our own format: reading what `dumps` wrote gives it back."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.message import Message, parse_time
from fanfold.transcripts.blocks import ReplyBlocks, said, tool_result
from fanfold.transcripts.records import JsonEntry, records, require
from fanfold.transcripts.source import Report, Thread, TranscriptFile, reporting

_TIME_FIELDS = ("timestamp", "created_at", "createdAt", "create_time", "time", "date", "ts")
_TITLE_FIELDS = ("title", "name", "instance_id", "id")
# UTF-8 cannot hold surrogates, and some readers take the others for line ends.
_UNSAFE = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


def dumps(message: Message) -> str:
    """One line of JSON, without its line end, that can always be encoded as UTF-8."""
    record = message.as_openai()
    if message.at is not None and message.dated:
        record["at"] = message.at.isoformat()
    if message.role == "user" and not message.trusted:
        # Without this, an export and an import would let a stranger give standing instructions.
        record["trusted"] = False
    line = json.dumps(record, ensure_ascii=False)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def recognises(record: object) -> bool:
    return any(isinstance(item, dict) and "role" in item for item in _run(record) or [record])


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    """Each run is a conversation, and so is each stretch of bare messages."""
    found = records(source, recognises, report)
    for bare, group in groupby(found, key=lambda record: _run(record.value) is None):
        if bare:
            yield Thread(_bare_messages(group, report))
        else:
            for record in group:
                yield Thread(_run_messages(record, report), _title(record.value))


def _run(record: object) -> list[Any] | None:
    match record:
        case list(messages):
            return messages
        case {"messages": list(messages), **others} if "role" not in others:
            return messages
    return None


def _title(run: object) -> str | None:
    fields = run if isinstance(run, dict) else {}
    return next((str(fields[key]) for key in _TITLE_FIELDS if fields.get(key)), None)


def _bare_messages(group: Iterable[JsonEntry], report: Report) -> Iterator[Message]:
    for line, value in group:
        with reporting(report, line):
            yield from _messages(value)


def _run_messages(run: JsonEntry, report: Report) -> Iterator[Message]:
    if isinstance(run.value, dict) and run.value.get("system"):
        with reporting(report, run.line):
            yield said("system", run.value["system"], None)
    for number, value in enumerate(_run(run.value) or (), 1):
        with reporting(report, run.line, f"message {number} of the run that starts here: "):
            yield from _messages(value)


def _messages(value: Any) -> list[Message]:
    """One message, or several where Anthropic's format puts results in a user's turn."""
    is_trusted = not (isinstance(value, dict) and value.get("trusted") is False)
    message = Message.parse(
        value if is_trusted else {k: v for k, v in value.items() if k != "trusted"}
    )
    for name in () if message.at else _TIME_FIELDS:
        with suppress(InvalidInput, KeyError):  # It stays among the fields either way.
            message = replace(message, at=message.at or parse_time(message.fields[name]))
    blocks = message.attachments
    if any(block["type"] == "tool_use" for block in blocks):
        reply = ReplyBlocks(message.at)
        reply.add(list(message.content or ()))
        return [replace(m, fields=message.fields | m.fields) for m in reply.messages()]
    if results := [block for block in blocks if block["type"] == "tool_result"]:
        rest = [part for part in message.content or () if part not in results]
        answers = (
            tool_result(
                require(block, "tool_use_id", str),
                block.get("content"),
                message.at,
                is_error=block.get("is_error"),
            )
            for block in results
        )
        return [*answers, *([said(message.role, rest, message.at)] if rest else [])]
    return [replace(message, trusted=is_trusted)]
