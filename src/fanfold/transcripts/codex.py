"""Codex rollout files. The conversation is their response items; events only repeat those.

A fork's file may only refer to its earlier turns, which are then read from its parent's.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from fanfold.errors import InvalidInput
from fanfold.message import Json, Message
from fanfold.transcripts.blocks import injected, said, time_of
from fanfold.transcripts.builder import MessageBuilder, blocks_of
from fanfold.transcripts.records import records, require
from fanfold.transcripts.source import (
    OWN_SUMMARY,
    Problem,
    Report,
    Skipped,
    Thread,
    TranscriptFile,
    ignore,
    open_files,
    reporting,
)

_INJECTED = re.compile(
    r"""\s*(?:\#\ AGENTS\.md\ instructions
        | <(?:environment_context|user_instructions|user_shell_command|user_action|turn_aborted
            |subagent_notification|skill|hook_prompt|\w+_context|/?image)\b)""",
    re.VERBOSE,
)
_BOOKKEEPING = ("ghost_snapshot", "compaction", "additional_tools", "other")
_THREAD_ID = re.compile(r"[\w-]{1,100}")
_MOST_FORKS = 100


class _Item(NamedTuple):
    line: int
    value: Json
    at: datetime | None


def recognises(record: object) -> bool:
    match record:
        case {"type": "session_meta" | "response_item" | "event_msg", "payload": dict()}:
            return True
        case {"record_type": "state"} | {"id": _, "timestamp": _, "instructions": _}:
            return True  # The first versions wrote these, and then bare items.
    return False


def conversations(source: TranscriptFile, report: Report) -> Iterator[Thread]:
    yield Thread(_messages(source, report))


def _messages(source: TranscriptFile, report: Report) -> Iterator[Message]:
    builder, undone = MessageBuilder(), _undone(source)
    for place, (line, item, at) in enumerate(_items(source, report)):
        with reporting(report, line):
            if any(place in places for places in undone):
                report(Skipped("from turns that were rolled back"))
            elif item["type"].startswith(_BOOKKEEPING):
                report(Skipped(f"of type {item['type']}"))
            elif item.get("role") in ("developer", "system"):
                report(Skipped("of Codex's own instructions"))
            elif item.get("role") == "user":
                builder.add(*_user_turn(item, at))
            else:
                builder.add_item(item, at)
        yield from builder.take()
    yield from builder.take(last=True)


def _items(
    source: TranscriptFile, report: Report, end: int | None = None, forks: int = 0
) -> Iterator[_Item]:
    """`end` is the ordinal at which a fork left this file."""
    for line, entry in records(source, recognises, report):
        with reporting(report, line):
            match entry:
                case {"ordinal": int(ordinal)} if end is not None and ordinal >= end:
                    return
                case {"type": "response_item"} | {"payload": {"type": "thread_rolled_back"}}:
                    item = require(entry, "payload", dict)
                    require(item, "type", str)
                    yield _Item(line, item, time_of(entry.get("timestamp")))
                case {"type": "session_meta", "payload": {"history_base": dict(base)}}:
                    parent = _parent(source, require(base, "thread_id", str), forks)
                    fork = require(base, "end_ordinal_exclusive", int)
                    yield from _items(parent, partial(_in_file, report, parent), fork, forks + 1)
                case {"type": "compacted"}:
                    report(OWN_SUMMARY)
                case {"payload": _} | {"record_type": _} | {"instructions": _}:
                    report(Skipped(f"of type {entry.get('type') or 'state'}"))
                case _:
                    require(entry, "type", str)
                    yield _Item(line, entry, None)


def _parent(fork: TranscriptFile, thread: str, forks: int) -> TranscriptFile:
    """Beside it, or anywhere among the sessions of the same Codex home."""
    path = Path(fork.path).resolve()
    homes = [folder.parent for folder in path.parents[:4] if folder.name.endswith("sessions")]
    name = f"rollout-*{thread}.jsonl"
    if _THREAD_ID.fullmatch(thread) and forks < _MOST_FORKS:
        elsewhere = (found for home in homes for found in home.glob(f"*sessions/**/{name}"))
        for found in chain(path.parent.glob(name), elsewhere):
            if found != path:
                return open_files(found, None)[0]
    raise InvalidInput(
        f"this session is a fork, and its earlier turns are in the file of session {thread}, "
        "which is missing: put that file beside this one"
    )


def _in_file(report: Report, parent: TranscriptFile, news: Problem | Skipped) -> None:
    if isinstance(news, Problem):
        news = replace(news, file=news.file or parent.path.name)
    report(news)


def _undone(source: TranscriptFile) -> list[range]:
    """The places, among the items, of the turns that the user took back."""
    requests: list[int] = []
    undone: list[range] = []
    for place, (line, item, _) in enumerate(_items(source, ignore)):
        with reporting(ignore, line):
            match item:
                case {"role": "user"} if any(m.trusted for m in _user_turn(item, None)):
                    requests.append(place)
                case {"type": "thread_rolled_back", "num_turns": int(turns)}:
                    kept = max(0, len(requests) - turns)
                    undone.append(range(next(iter(requests[kept:]), place), place + 1))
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
