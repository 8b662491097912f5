"""The agent's own record: each call that it made, and how that ended.

It is kept as events that point into the log, so neither a fold nor a restart loses any of it.
"""

import hashlib
import json
import re
from collections.abc import Iterable

from fanfold.agent.controls import Phase, steps_taken
from fanfold.agent.kit import Result
from fanfold.conversation import Edit
from fanfold.message import Message, ToolCall
from fanfold.store import Commit, Log, batches, events
from fanfold.window import Window, ordering, shares

OUTCOME_BITS = 31
_LATEST, _FAILURES, _STATUSES = 5, 3, 4
_CALL_WIDTH, _OUTCOME_WIDTH = 100, 140
_DURATION = re.compile(r"\d+(?:\.\d+)? ?(?:m?s|sec(?:ond)?s?)\b|\b\d\d:\d\d:\d\d\b|0x[0-9a-f]{8,}")
_JOB = re.compile(r'(?:\[job|as job|"job":) \d+')
_SETBACKS = (Phase.STUCK, Phase.REPEATING, Phase.IDLE, Phase.LIMITED, Phase.FAILED)


def remark(edit: Edit, text: str) -> Message:
    """A word from the harness. It matters only now, so it is first to fold and is never quoted."""
    message = edit.append(Message("system", text))
    edit.window.rate(message.id, 0, "agent")
    return message


def fingerprint(call: ToolCall, result: Result) -> int:
    """The call in the high bits, and its outcome in the low. Timings and job numbers aside."""
    try:
        arguments = json.dumps(json.loads(call.arguments), sort_keys=True)
    except (ValueError, RecursionError):
        arguments = call.arguments
    outcome = _JOB.sub("", _DURATION.sub("", result.text[:4000] + result.text[-4000:]))
    return _hash(_JOB.sub("", f"{call.name} {arguments}")) << OUTCOME_BITS | _hash(outcome)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4]) >> 1


def add(edit: Edit, call: ToolCall, result: Result, warning: str = "") -> None:
    text = f"{result.text}\n[{warning}]" if warning else result.text
    logged = edit.append(Message("tool", text, fields={"tool_call_id": call.given_id}))
    events.add(edit.commit, "attempt", message=logged.id, number=fingerprint(call, result))
    if result.failed:
        events.add(edit.commit, "failure", message=logged.id)


def start_afresh(commit: Commit) -> None:
    """After a person has stepped in, earlier attempts no longer count as repetition."""
    events.add(commit, "attempt")


def unanswered(log: Log) -> tuple[ToolCall, ...]:
    """The calls in the latest reply that have no result. Results are logged in order."""
    newest = log.message(log.path.newest) if log.path.newest else None
    if newest is None or not (newest.role == "assistant" or newest.last_reply):
        return ()
    reply = newest if newest.role == "assistant" else log.message(newest.last_reply)
    later = log.outlines(batches.other_messages(log, list(log.path.after(reply.id)))).values()
    return reply.tool_calls[sum(outline.role == "tool" for outline in later) :]


def account(log: Log, window: Window) -> str:
    """Where things stand, for the model to answer from. No search finds "what is going on?"."""
    latest = [e.message for e in events.latest(log, "attempt", _LATEST * 2) if e.message][-_LATEST:]
    failures = [event.message or 0 for event in events.latest(log, "failure", _FAILURES)]
    if not latest:
        return ""
    lines = [f"Your record, after {steps_taken(log)} steps. Answer questions from it."]
    for status in events.latest(log, "status", _STATUSES):
        if status.number in _SETBACKS and status.text:
            state = Phase(status.number or 0)
            lines[1:] = [f"You halted, {state}: {shortened(status.text, 2 * _OUTCOME_WIDTH)}"]
    left = shares(window).room // 5 - window.count("\n".join(lines))
    described = dict(_described(log, {*latest, *failures}))
    chosen: set[int] = set()
    for item in (*failures[-1:], *latest[::-1], *failures[::-1]):
        if item in described and item not in chosen:
            left -= window.count(described[item])
            chosen |= {item} if left >= 0 or not chosen else set()
    return "\n".join([*lines, *(described[item] for item in sorted(chosen))])


def _described(log: Log, ids: Iterable[int]) -> Iterable[tuple[int, str]]:
    for result in log.messages(ids).values():
        if result.call:
            caller = log.message(result.call)
            for call, its_result in ordering.pairs([caller, *log.results(caller)]):
                if its_result and its_result.id == result.id:
                    # Quoted, so that a tool's words cannot pass for the harness's.
                    outcome = json.dumps(_ends(result.text), ensure_ascii=False)
                    yield result.id, f"#{result.id} {describe(call)} gave {outcome}"


def describe(call: ToolCall) -> str:
    return f"{call.name}({shortened(call.arguments, _CALL_WIDTH)})"


def shortened(text: str, width: int) -> str:
    """On one line, and cut between words, so that `purge` finds no half of a secret."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else f"{line[:width].rpartition(' ')[0]} …"


def _ends(text: str) -> str:
    """A command's verdict is usually in its last lines."""
    line = " ".join(text[-_OUTCOME_WIDTH * 4 :].split())
    return line if len(line) <= _OUTCOME_WIDTH else f"… {line[-_OUTCOME_WIDTH:].partition(' ')[2]}"
