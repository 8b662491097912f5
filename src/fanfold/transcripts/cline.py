"""Cline's and Roo Code's `api_conversation_history.json`.

Nearly all of a user's turn is the client's: results of calls that the model wrote as text, and a
description of the editor. A person's words are in tags, and count only where the client puts them.
"""

import re
from collections.abc import Iterator
from datetime import datetime

from fanfold import tags
from fanfold.errors import InvalidInput
from fanfold.formats import as_blocks
from fanfold.message import Message
from fanfold.transcripts.blocks import ReplyBlocks, injected, said, time_of, tool_result
from fanfold.transcripts.records import records, require
from fanfold.transcripts.source import (
    EMPTY,
    OWN_SUMMARY,
    Report,
    Thread,
    TranscriptFile,
    reporting,
)

_PERSONS_TAGS = ("task", "user_message", "feedback", "answer")
_RESULT = re.compile(r"\[(\w+)[^\n]{0,2000}\] Result:\s*")
_ASKING = ("ask_followup_question", "attempt_completion", "plan_mode_respond")
_QUOTES_THE_PERSON = ("The user ", "[TASK RESUMPTION]")


def recognises(record: object) -> bool:
    match record:
        case {"role": "user", "content": [{"text": str(first)}, *_, {"text": str(last)}]}:
            is_ours = isinstance(record, dict) and "at" in record  # An export of a proxied chat.
            opens = first.startswith(("<task>", "<user_message>"))
            return opens and last.startswith("<environment_details>") and not is_ours
    return False


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    yield Thread(_messages(source, report))


def _messages(source: TranscriptFile, report: Report) -> Iterator[Message]:
    tools: dict[str, str] = {}
    for line, entry in records(source, _is_message, report):
        with reporting(report, line):
            role, at = require(entry, "role", str), time_of(entry.get("ts"))
            if entry.get("isSummary"):
                report(OWN_SUMMARY)
                continue
            if role == "assistant":
                reply = ReplyBlocks(at)
                reply.add(entry.get("content"))
                tools |= {call["id"]: call["function"]["name"] for call in reply.calls}
                messages = reply.messages()
            elif role == "user":
                messages = _user_turn(as_blocks(entry.get("content")), tools, at)
            else:
                raise InvalidInput(f"{role!r} is not a role in Cline")
            if not messages:
                report(EMPTY)
            yield from messages


def _is_message(record: object) -> bool:
    return isinstance(record, dict) and record.keys() >= {"role", "content"}


def _user_turn(blocks: list[object], tools: dict[str, str], at: datetime | None) -> list[Message]:
    """Results, then all else that the client added, then what the person said."""
    results: list[Message] = []
    added: list[object] = []
    words: list[str] = []
    tool = None
    for block in blocks:
        match block:
            case {"type": "tool_result", "tool_use_id": str(call_id), **rest}:
                results.append(
                    tool_result(call_id, rest.get("content"), at, is_error=rest.get("is_error"))
                )
                words += _persons_words(results[-1].text, tools.get(call_id, ""))
            case {"type": "text", "text": str(text)}:
                header = _RESULT.match(text)
                tool = header[1] if header else tool
                found = _persons_words(text[header.end() if header else 0 :], tool)
                words += found
                if not found or tags.without(text, _PERSONS_TAGS).strip():
                    added.append(block)
            case _:
                added.append(block)
    results += [injected("cline", added, at)] if added else []
    return results + ([said("user", "\n\n".join(words), at)] if words else [])


def _persons_words(text: str, tool: str | None) -> list[str]:
    """`tool` is the one whose result the text is. A file's text can hold the same tags."""
    first = next(tags.elements(text, _PERSONS_TAGS), None)
    if first is None or first.name not in _PERSONS_TAGS:
        return []
    lead = text[: first.start].strip()
    if tool is None:
        is_theirs = not lead or lead.startswith(_QUOTES_THE_PERSON)
    else:
        is_feedback = lead.startswith("The user ") and "\n" not in lead and tool != "read_file"
        is_theirs = tool in _ASKING or is_feedback
    return [first.text.strip()] if is_theirs else []
