"""Logging a call's result, and putting the work record into words for the model and for people."""

import json
from dataclasses import replace
from typing import NamedTuple

from fanfold.agent import journal, replies
from fanfold.agent.journal import Phase
from fanfold.agent.kit import Result
from fanfold.conversation import Edit
from fanfold.memory.work import Step, WorkState, repetition, state_of, steps_in
from fanfold.message import Message, ToolCall
from fanfold.store import Log, batches, events
from fanfold.text.excerpts import one_line
from fanfold.window import Window, shares

_LATEST, _FAILURES, _FILES, _STATUSES = 5, 3, 10, 4
_RECENT, _RECORDS, _LOOKED_BACK = 8, 3, 100
_ARGUMENT_WIDTH, _CALL_WIDTH, _OUTCOME_WIDTH = 80, 200, 140
_SETBACKS = (Phase.STUCK, Phase.REPEATING, Phase.IDLE, Phase.LIMITED, Phase.FAILED)


class CallResult(NamedTuple):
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
    # The same claim in other words is no new attempt.
    arguments = "" if call.name == "finish" else call.arguments
    return repetition.fingerprint(call.name, arguments, result.text)


def as_message(call: ToolCall, result: Result) -> Message:
    fields = {"tool_call_id": call.given_id, "is_error": result.failed}
    return Message("tool", result.text, fields=fields)


def add(edit: Edit, call: ToolCall, result: Result, warning: str = "") -> Message:
    text = f"{result.text}\n[{warning}]" if warning else result.text
    logged = edit.append(as_message(call, replace(result, text=text)))
    journal.add_attempt(edit.commit, logged.id, fingerprint(call, result))
    return logged


def unanswered(log: Log) -> tuple[ToolCall, ...]:
    """The calls in the latest reply that have no result. Results are logged in order."""
    newest = log.message(log.path.newest) if log.path.newest else None
    if newest is None or not (newest.role == "assistant" or newest.last_reply):
        return ()
    reply = newest if newest.role == "assistant" else log.message(newest.last_reply)
    later = log.outlines(batches.other_messages(log, list(log.path.after(reply.id)))).values()
    return reply.tool_calls[sum(outline.role == "tool" for outline in later) :]


def account(log: Log, window: Window, tokens: float | None = None) -> str:
    """Where things stand, for the model to answer from. No search finds "what is going on?"."""
    work, recent = state_of(window), batches.other_messages(log, log.path.latest(_LOOKED_BACK))
    steps = list(steps_in(log.messages(recent).values()))[-_LATEST:]
    latest, failed = [_outcome(step) for step in steps], failures(log, work)
    if not work.steps:
        return ""
    lines = [f"Your record, after {journal.steps_taken(log)} steps. Answer questions from it."]
    for state, reason, _ in map(journal.transition, events.latest(log, "status", _STATUSES)):
        if state in _SETBACKS and reason:
            lines[1:] = [f"You halted, {state}: {one_line(reason, 2 * _OUTCOME_WIDTH)}"]
    if changed := work.changed[::-1]:
        names = one_line(", ".join(map(json.dumps, changed[:_FILES])), 2 * _OUTCOME_WIDTH)
        lines.append(f"Files changed ({len(changed)}), latest first: {names}")
    if best := journal.best_score(log):
        lines.append(
            f"Score: {journal.scores(log, 1)[0]}. The best was {best}, at step {best.step}"
        )
    left = (tokens or shares(window).room // 5) - window.count("\n".join(lines))
    chosen: dict[int, str] = {}
    for outcome in (*failed[-1:], *latest[::-1], *failed[::-1]):
        if outcome.message not in chosen:
            left -= window.count(str(outcome))
            if left >= 0 or not chosen:
                chosen[outcome.message] = str(outcome)
    return "\n".join([*lines, *(chosen[item] for item in sorted(chosen))])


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


def failures(log: Log, work: WorkState) -> list[CallResult]:
    """The latest calls that failed, and have not succeeded since."""
    # Each claim to be done is worded differently, but a later one supersedes it all the same.
    claims = [run for run in work.runs.values() if run.tool == "finish"][:-1]
    failed = [run for run in work.runs.values() if run.is_open_failure and run not in claims]
    found = []
    for run in failed[-_FAILURES:]:
        calls = log.message(run.call).tool_calls
        call = next((call for call in calls if call.given_id == run.given_id), None)
        told = one_line(" | ".join(run.ending.lines), 2 * _OUTCOME_WIDTH)
        told = told or ending(log.message(run.step).text)
        found.append(CallResult(run.step, describe(call) if call else run.tool, told))
    return found


def _outcome(step: Step) -> CallResult:
    call = describe(ToolCall("", step.call.tool, step.call.written, None))
    return CallResult(step.id, call, ending(step.result.text if step.result else ""))


def describe(call: ToolCall) -> str:
    """Each argument is cut by itself, so that an edit's new text shows however long the old is."""
    values = (replies.arguments_of(call) or {"": call.arguments}).values()
    shown = (json.dumps(one_line(str(v), _ARGUMENT_WIDTH), ensure_ascii=False) for v in values)
    return f"{call.name}({one_line(', '.join(shown), _CALL_WIDTH)})"


def tried(reply: Message | None) -> str:
    """What a step set out to do, in the model's words if it gave any, and its calls."""
    if reply is None:
        return "the folder as it was found"
    words = one_line(reply.text, _ARGUMENT_WIDTH)
    return " ".join(filter(None, [words, *map(describe, reply.tool_calls[:2])]))


def brief_report(text: str, width: int) -> str:
    """A report's last line says what checked it, so that is never the part that is cut."""
    report, _, verdict = text.rpartition("\n")
    return f"{one_line(report, width)} {one_line(verdict, width)}".strip()


def ending(text: str) -> str:
    """A command's verdict is usually in its last lines."""
    line = " ".join(text[-_OUTCOME_WIDTH * 4 :].split())
    return line if len(line) <= _OUTCOME_WIDTH else f"… {line[-_OUTCOME_WIDTH:].partition(' ')[2]}"
