"""Claude Code transcripts. Only what the user typed is trusted, and a reply is one message.

Claude Code writes a line for each block of a reply, and the results of its first calls can come
before its last call. So results wait until the reply is whole.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.formats import as_blocks
from fanfold.message import Json, Message
from fanfold.transcripts.blocks import ReplyBlocks, injected, said, time_of, tool_result
from fanfold.transcripts.records import records, require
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

_HOLDS_TALK = re.compile("tool|result|call|message|response")
_FIELDS_OF_TALK = {"uuid", "message", "content", "text", "input", "output", "result", "payload"}
_INJECTED = re.compile(
    r"""^[ \t]*(?:
        <(system-reminder|task-notification|user-prompt-submit-hook|ide_\w+
          |(?:local-command|command|bash)-[\w-]+)>(?:(?!^[ \t]*<\1>).)*?</\1>\s*
        | \[Request\ interrupted\ by\ user[^\]\n]*\]\s*
    )+""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


def recognises(record: object) -> bool:
    match record:
        case {"type": "user" | "assistant", "message": {"content": _}}:
            return True
        case {"type": str(), "sessionId": _} | {"type": "summary", "leafUuid": _}:
            return True
    return False


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    yield Thread(_messages(source, report))


def _messages(source: TranscriptFile, report: Report) -> Iterator[Message]:
    reply, reply_id = ReplyBlocks(None), None
    results: list[Message] = []
    for line, entry in _main_thread(source, report):
        with reporting(report, line):
            message, at = require(entry, "message", dict), time_of(entry.get("timestamp"))
            if entry["type"] == "assistant":
                if reply_id is None or message.get("id") != reply_id:
                    yield from reply.messages() + results
                    reply, reply_id, results = ReplyBlocks(at), message.get("id"), []
                reply.add(message.get("content"))
                continue
            answers, words = _user_turn(message.get("content"), at, _is_by_agent(entry))
            results += answers
            if not (answers or words):
                report(EMPTY)
            if words:
                yield from reply.messages() + results + words
                reply, reply_id, results = ReplyBlocks(None), None, []
    yield from reply.messages() + results


def _main_thread(source: TranscriptFile, report: Report) -> Iterator[tuple[int, Json]]:
    # A subagent's own file is all sidechain, and there the sidechain is the conversation.
    subagent = all(_is_sidechain(entry) for _, entry in _turns(source, ignore))
    rewinds = _rewinds(source)
    resume_at = 0
    for line, entry in _turns(source, report):
        resume_at = max(resume_at, rewinds.get(line, 0))
        if line < resume_at:
            report(Skipped("from rewound turns"))
        elif _is_sidechain(entry) != subagent:
            report(Skipped("of subagents' own turns"))
        else:
            yield line, entry


def _turns(source: TranscriptFile, report: Report) -> Iterator[tuple[int, Json]]:
    """What was said, once each. Claude Code writes some lines again after it compacts."""
    seen: set[object] = set()
    for line, entry in records(source, recognises, report):
        with reporting(report, line):
            turn = _as_turn(entry)
            if isinstance(turn, Skipped):
                report(turn)
            elif (key := _identity(turn)) in seen:
                report(Skipped("that repeat an earlier line"))
            else:
                seen.add(key or line)
                yield line, turn


def _as_turn(entry: Json) -> Json | Skipped:
    kind = require(entry, "type", str)
    match entry:
        case {"isMeta": True}:
            return Skipped("marked as meta")
        case {"isCompactSummary": True} | {"type": "summary"}:
            return OWN_SUMMARY
        case {"message": {"model": "<synthetic>"}}:
            return Skipped("of errors and notices in the model's voice")
        case {"type": "user" | "assistant"}:
            return entry
        case {"attachment": {"type": "queued_command", "prompt": prompt} as queued}:
            return {**entry, **queued, "type": "user", "message": {"content": prompt}}
    # Each version adds notes about the session, such as `tools-used`, and copies of its requests.
    is_note = kind.startswith("api-") or (
        "sessionId" in entry and not entry.keys() & _FIELDS_OF_TALK
    )
    if not is_note and ("message" in entry or _HOLDS_TALK.search(kind)):
        raise InvalidInput(f"{kind!r} is not a type of message in Claude Code")
    return Skipped(f"of type {kind}")


def _identity(turn: Json) -> object:
    """A line that is written again keeps its id, though some of its fields may have changed."""
    return turn["uuid"] if isinstance(turn.get("uuid"), str) else None


def _rewinds(source: TranscriptFile) -> dict[int, int]:
    """From the line of each request that the user took back, to the line of its replacement.

    Two typed requests with one parent show a rewind, unless the session ends by going on from the
    first. Following parents alone would lose results, because parallel calls fork the chain too.
    """
    first_children: dict[str, tuple[int, str]] = {}
    replaced: dict[tuple[int, str], int] = {}
    last = None
    for line, entry in _turns(source, ignore):
        last = last if _is_sidechain(entry) else _identity(entry)
        match entry:
            case {"type": "user", "parentUuid": str(parent), "uuid": str(uuid)} if _is_typed(entry):
                if (first := first_children.setdefault(parent, (line, uuid))) != (line, uuid):
                    replaced[first] = line
    alive = _ancestors(source, last) if replaced else set()
    return {line: later for (line, uuid), later in replaced.items() if uuid not in alive}


def _ancestors(source: TranscriptFile, uuid: object) -> set[object]:
    parents: dict[object, object] = {}
    for _, entry in records(source, recognises, ignore):
        match entry:
            case {"uuid": str(child), "parentUuid": str(parent)} | {
                "uuid": str(child),
                "logicalParentUuid": str(parent),
            }:
                parents.setdefault(child, parent)
    found: set[object] = set()
    while uuid and uuid not in found:
        found.add(uuid)
        uuid = parents.get(uuid)
    return found


def _is_typed(entry: Json) -> bool:
    """As against a result, a notice or a local command, any number of which may share a parent."""
    with suppress(InvalidInput):
        content = require(entry, "message", dict).get("content")
        results, words = _user_turn(content, None, _is_by_agent(entry))
        return not results and any(message.trusted for message in words)
    return False


def _is_sidechain(entry: Json) -> bool:
    return bool(entry.get("isSidechain"))


def _is_by_agent(entry: Json) -> bool:
    match entry:
        case {"origin": {"kind": kind}} if kind != "human":
            return True
    return _is_sidechain(entry)


def _user_turn(
    content: object, at: datetime | None, by_agent: bool
) -> tuple[list[Message], list[Message]]:
    """The tool results in a user's turn, and its words, with the harness's set apart."""
    results: list[Message] = []
    words: list[Message] = []
    typed: list[Any] = []
    for block in as_blocks(content):
        match block:
            case {"type": "tool_result"}:
                call_id = require(block, "tool_use_id", str)
                results.append(
                    tool_result(call_id, block.get("content"), at, is_error=block.get("is_error"))
                )
            case {"type": "text", "text": str(text)} if _INJECTED.search(text):
                notices = "\n".join(found[0].strip() for found in _INJECTED.finditer(text))
                words.append(injected("claude-code", notices, at))
                if rest := _INJECTED.sub("", text).strip():
                    typed += as_blocks(rest)
            case _:
                typed.append(block)
    if typed:
        words.append(injected("claude-code", typed, at) if by_agent else said("user", typed, at))
    return results, words
