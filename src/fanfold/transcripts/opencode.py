"""OpenCode sessions, as `opencode export` writes them. One part holds a call and its result."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

from fanfold.errors import InvalidInput
from fanfold.message import Json, Message
from fanfold.parts import tool_call
from fanfold.transcripts.blocks import ReplyBlocks, injected, said, time_of, tool_result
from fanfold.transcripts.builder import blocks_of, image
from fanfold.transcripts.records import JsonEntry, optional, records, require
from fanfold.transcripts.source import (
    EMPTY,
    OWN_SUMMARY,
    Report,
    Skipped,
    Thread,
    TranscriptFile,
    reporting,
)

_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch", "agent", "retry", "compaction")


def recognises(record: object) -> bool:
    match record:
        case {"info": {"id": _}, "messages": list()} | {"info": {"role": _}, "parts": list()}:
            return True
    return False


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    """A damaged session comes apart into bare messages."""
    found = records(source, recognises, report)
    for is_whole, group in groupby(found, key=lambda record: _info(record) is not None):
        if not is_whole:
            yield Thread(_messages(list(group), None, report))
            continue
        for record in group:
            info = _info(record) or {}
            entries = [JsonEntry(record.line, entry) for entry in record.value["messages"]]
            undone = (
                info["revert"].get("messageID") if isinstance(info.get("revert"), dict) else None
            )
            yield Thread(_messages(entries, undone, report), str(info.get("title") or "") or None)


def _info(record: JsonEntry) -> Json | None:
    match record.value:
        case {"info": dict(info), "messages": list()}:
            return info
    return None


def _messages(entries: list[JsonEntry], undone: object, report: Report) -> Iterator[Message]:
    """`undone` is the first message that /undo took back."""
    for number, (line, entry) in enumerate(entries, 1):
        with reporting(report, line, f"message {number} of the session: "):
            info, parts = require(entry, "info", dict), require(entry, "parts", list)
            if undone and info.get("id") == undone:
                report(Skipped("from undone turns", len(entries) - number + 1))
                return
            at = time_of(optional(info, "time", dict).get("created"))
            parts = [part for part in parts if require(part, "type", str) not in _BOOKKEEPING]
            if (role := require(info, "role", str)) not in ("user", "assistant"):
                raise InvalidInput(f"{role!r} is not a role in OpenCode")
            if info.get("summary") is True:
                report(OWN_SUMMARY)
            elif messages := list(_user_turn(parts, at) if role == "user" else _reply(parts, at)):
                yield from messages
            else:
                report(EMPTY)


def _user_turn(parts: list[Json], at: datetime | None) -> Iterator[Message]:
    """OpenCode adds the text of attached files as synthetic parts."""
    if added := [part for part in parts if part.get("synthetic")]:
        yield injected("opencode", [_block(part) for part in added], at)
    if typed := [part for part in parts if not part.get("synthetic")]:
        yield said("user", [_block(part) for part in typed], at)


def _reply(parts: list[Json], at: datetime | None) -> list[Message]:
    reply, results = ReplyBlocks(at), []
    for part in parts:
        if part["type"] == "reasoning":
            reply.thoughts.append(require(part, "text", str))
        elif part["type"] == "tool":
            call_id, state = require(part, "callID", str), require(part, "state", dict)
            reply.calls.append(
                tool_call(call_id, require(part, "tool", str), state.get("input", {}))
            )
            if (output := state.get("output", state.get("error"))) is not None:
                files = map(_block, optional(state, "attachments", list))
                results.append(
                    tool_result(
                        call_id,
                        [*blocks_of(output), *files],
                        at,
                        is_error=state.get("status") == "error",
                    )
                )
        else:
            reply.add([_block(part)])
    return reply.messages() + results


def _block(part: Any) -> Any:
    match part:
        case {"type": "file", "mime": str(media), "url": str(url)} if media.startswith("image/"):
            return image(url)
        case {"type": "file", "mime": media, "url": str(url)} if ";base64," in url:
            data = url.partition(";base64,")[2]
            source = {"type": "base64", "media_type": media, "data": data}
            return {"type": "document", "source": source}
        case {"type": "file"}:
            return {"type": "text", "text": f"[file: {part.get('filename') or part.get('url')}]"}
    return part
