"""Codex rollout files. The conversation is their response items; events only repeat those."""

import re
from collections.abc import Iterator
from datetime import datetime

from fanfold.formats import injected, said, time_of
from fanfold.message import Json, Message
from fanfold.transcripts.builder import MessageBuilder, blocks_of
from fanfold.transcripts.records import records, require
from fanfold.transcripts.source import OnProblem, Thread, TranscriptFile, ignore, reporting

_INJECTED = re.compile(
    r"""\s*(?:\#\ AGENTS\.md\ instructions
        | <(?:environment_context|user_instructions|user_shell_command|user_action|turn_aborted
            |subagent_notification|skill|hook_prompt|\w+_context|/?image)\b)""",
    re.VERBOSE,
)
_BOOKKEEPING = ("ghost_snapshot", "compaction", "additional_tools", "other")


def recognises(record: object) -> bool:
    match record:
        case {"type": "session_meta" | "response_item" | "event_msg", "payload": dict()}:
            return True
        case {"record_type": "state"} | {"id": _, "timestamp": _, "instructions": _}:
            return True  # The first versions wrote these, and then bare items.
    return False


def conversations(source: TranscriptFile, report: OnProblem) -> Iterator[Thread]:
    yield Thread(_messages(source, report))


def _messages(source: TranscriptFile, report: OnProblem) -> Iterator[Message]:
    builder, undone = MessageBuilder(), _undone(source)
    for line, item, at in _items(source, report):
        if item["type"].startswith(_BOOKKEEPING) or any(line in lines for lines in undone):
            continue
        with reporting(report, line):
            if item.get("role") == "user":
                builder.add(*_user_turn(item, at))
            elif item.get("role") not in ("developer", "system"):  # Those are Codex's own prompt.
                builder.add_item(item, at)
        yield from builder.take()
    yield from builder.take(last=True)


def _items(
    source: TranscriptFile, report: OnProblem
) -> Iterator[tuple[int, Json, datetime | None]]:
    for line, entry in records(source, recognises, report):
        with reporting(report, line):
            match entry:
                case {"type": "response_item"} | {"payload": {"type": "thread_rolled_back"}}:
                    item = require(entry, "payload", dict)
                    require(item, "type", str)
                    yield line, item, time_of(entry.get("timestamp"))
                case {"payload": _} | {"record_type": _} | {"instructions": _}:
                    pass
                case _:
                    require(entry, "type", str)
                    yield line, entry, None


def _undone(source: TranscriptFile) -> list[range]:
    """The lines of the turns that the user took back."""
    requests: list[int] = []
    undone: list[range] = []
    for line, item, _ in _items(source, ignore):
        with reporting(ignore, line):
            match item:
                case {"role": "user"} if any(m.trusted for m in _user_turn(item, None)):
                    requests.append(line)
                case {"type": "thread_rolled_back", "num_turns": int(turns)}:
                    kept = max(0, len(requests) - turns)
                    undone.append(range(next(iter(requests[kept:]), line), line + 1))
                    del requests[kept:]
    return undone


def _user_turn(item: Json, at: datetime | None) -> list[Message]:
    """What Codex put in the user's turn, and then what the user typed."""
    blocks = blocks_of(item.get("content"))
    added = [b for b in blocks if isinstance(b, dict) and _INJECTED.match(str(b.get("text")))]
    typed = [block for block in blocks if block not in added]
    return [
        *([injected("codex", added, at)] if added else []),
        *([said("user", typed, at)] if typed else []),
    ]
