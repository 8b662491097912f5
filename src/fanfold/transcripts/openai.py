"""OpenAI messages, which are also our own format: reading what `dumps` wrote gives it back."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from fanfold.message import Message
from fanfold.transcripts.records import Record, records
from fanfold.transcripts.source import Conversation, Report, Source, reporting

_TITLE_FIELDS = ("title", "name", "instance_id", "id")
# UTF-8 cannot hold surrogates, and some readers take the others for line ends.
_UNSAFE = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


def dumps(message: Message) -> str:
    """One line of JSON, without its line end, that can always be encoded as UTF-8."""
    record = message.as_openai()
    if message.at is not None:
        record["at"] = message.at.isoformat()
    if message.role == "user" and not message.trusted:
        # Without this, an export and an import would let a stranger give standing instructions.
        record["trusted"] = False
    line = json.dumps(record, ensure_ascii=False)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def recognises(record: object) -> bool:
    return any(isinstance(item, dict) and "role" in item for item in _run(record) or [record])


def conversations(source: Source, report: Report) -> Iterator[Conversation]:
    """Each run is a conversation, and so is each stretch of bare messages."""
    found = records(source, recognises, report)
    for bare, group in groupby(found, key=lambda record: _run(record.value) is None):
        if bare:
            yield Conversation(_bare_messages(group, report))
        else:
            for record in group:
                yield Conversation(_run_messages(record, report), _title(record.value))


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


def _bare_messages(group: Iterable[Record], report: Report) -> Iterator[Message]:
    for line, value in group:
        with reporting(report, line):
            yield _message(value)


def _run_messages(run: Record, report: Report) -> Iterator[Message]:
    for number, value in enumerate(_run(run.value) or (), 1):
        with reporting(report, run.line, f"message {number} of the run that starts here: "):
            yield _message(value)


def _message(value: Any) -> Message:
    match value:
        case {"role": "user", "trusted": False}:
            del value["trusted"]
            return replace(Message.parse(value), trusted=False)
    return Message.parse(value)
