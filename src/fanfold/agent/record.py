"""The agent's own record: each call that it made, and how that ended.

It is kept as events that point into the log, so neither a fold nor a restart loses any of it.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fanfold.agent import journal, replies
from fanfold.agent.journal import Phase
from fanfold.agent.kit import Result
from fanfold.conversation import Edit
from fanfold.message import Message, ToolCall
from fanfold.store import Log, batches, events
from fanfold.window import Window, ordering, shares

OUTCOME_BITS = 31
_LATEST, _FAILURES, _STATUSES = 5, 3, 4
_RECENT, _RECORDS = 8, 3
_ARGUMENT_WIDTH, _CALL_WIDTH, _OUTCOME_WIDTH = 80, 200, 140
_DURATION = re.compile(r"\d+(?:\.\d+)? ?(?:m?s|sec(?:ond)?s?)\b|\b\d\d:\d\d:\d\d\b|0x[0-9a-f]{8,}")
_JOB = re.compile(r'(?:\[job|as job|"job":) \d+')
_SETBACKS = (Phase.STUCK, Phase.REPEATING, Phase.IDLE, Phase.LIMITED, Phase.FAILED)


class Outcome(NamedTuple):
    message: int
    call: str
    ending: str

    def __str__(self) -> str:
        # Quoted, so that a tool's words cannot pass for the harness's.
        return f"#{self.message} {self.call} gave {json.dumps(self.ending, ensure_ascii=False)}"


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
    if call.name == "finish":  # The same claim in other words is no new attempt.
        arguments = ""
    outcome = _JOB.sub("", _DURATION.sub("", result.text[:4000] + result.text[-4000:]))
    return _hash(_JOB.sub("", f"{call.name} {arguments}")) << OUTCOME_BITS | _hash(outcome)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4]) >> 1


def add(edit: Edit, call: ToolCall, result: Result, warning: str = "") -> Message:
    text = f"{result.text}\n[{warning}]" if warning else result.text
    logged = edit.append(Message("tool", text, fields={"tool_call_id": call.given_id}))
    journal.add_attempt(edit.commit, logged.id, fingerprint(call, result))
    if result.failed:
        events.add(edit.commit, "failure", message=logged.id)
    return logged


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
    latest = [a.result for a in journal.latest_attempts(log, _LATEST * 2) if a.result][-_LATEST:]
    failures = [event.message or 0 for event in events.latest(log, "failure", _FAILURES)]
    if not latest:
        return ""
    lines = [f"Your record, after {journal.steps_taken(log)} steps. Answer questions from it."]
    for state, reason, _ in map(journal.transition, events.latest(log, "status", _STATUSES)):
        if state in _SETBACKS and reason:
            lines[1:] = [f"You halted, {state}: {shortened(reason, 2 * _OUTCOME_WIDTH)}"]
    left = shares(window).room // 5 - window.count("\n".join(lines))
    described = {one.message: str(one) for one in outcomes(log, {*latest, *failures})}
    chosen: set[int] = set()
    for item in (*failures[-1:], *latest[::-1], *failures[::-1]):
        if item in described and item not in chosen:
            left -= window.count(described[item])
            chosen |= {item} if left >= 0 or not chosen else set()
    return "\n".join([*lines, *(described[item] for item in sorted(chosen))])


def trend(log: Log, window: Window, tokens: int) -> str:
    """The best score and the latest, each with what was tried, as far as they fit."""
    records, recent = journal.scores(log, _RECORDS, "best score"), journal.scores(log, _RECENT)
    by_worth = list(dict.fromkeys([*records[-1:], *recent[::-1], *records[::-1]]))
    replied = log.messages({score.reply for score in by_worth if score.reply})
    lines: dict[journal.Score, str] = {}
    for score in by_worth:
        mark = " (best)" * (score in records[-1:])
        line = f"step {score.step}: {score}{mark}, {tried(replied.get(score.reply or 0))}"
        tokens -= window.count(line)
        if tokens >= 0 or len(lines) < 2:
            lines[score] = line
    ordered = sorted(lines, key=lambda score: (score.step, score.checkpoint or ()))
    return "\n".join(["Scores so far, and what was tried:", *map(lines.__getitem__, ordered)])


def failures(log: Log, most: int) -> list[Outcome]:
    return sorted(outcomes(log, (e.message or 0 for e in events.latest(log, "failure", most))))


def outcomes(log: Log, results: Iterable[int]) -> Iterator[Outcome]:
    for result in log.messages(results).values():
        if result.call:
            caller = log.message(result.call)
            for call, its_result in ordering.pairs([caller, *log.results(caller)]):
                if its_result and its_result.id == result.id:
                    yield Outcome(result.id, describe(call), ending(result.text))


def describe(call: ToolCall) -> str:
    """Each argument is cut by itself, so that an edit's new text shows however long the old is."""
    values = (replies.arguments_of(call) or {"": call.arguments}).values()
    shown = (json.dumps(shortened(str(v), _ARGUMENT_WIDTH), ensure_ascii=False) for v in values)
    return f"{call.name}({shortened(', '.join(shown), _CALL_WIDTH)})"


def tried(reply: Message | None) -> str:
    """What a step set out to do, in the model's words if it gave any, and its calls."""
    if reply is None:
        return "the folder as it was found"
    words = shortened(reply.text, _ARGUMENT_WIDTH)
    return " ".join(filter(None, [words, *map(describe, reply.tool_calls[:2])]))


def brief_report(text: str, width: int) -> str:
    """A report's last line says what checked it, so that is never the part that is cut."""
    report, _, verdict = text.rpartition("\n")
    return f"{shortened(report, width)} {shortened(verdict, width)}".strip()


def shortened(text: str, width: int) -> str:
    """On one line, and cut between words, so that `purge` finds no half of a secret."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else f"{line[:width].rpartition(' ')[0]} …"


def ending(text: str) -> str:
    """A command's verdict is usually in its last lines."""
    line = " ".join(text[-_OUTCOME_WIDTH * 4 :].split())
    return line if len(line) <= _OUTCOME_WIDTH else f"… {line[-_OUTCOME_WIDTH:].partition(' ')[2]}"
