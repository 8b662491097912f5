"""The work record as text. What is vital comes first, and the text of files has the rest."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from fanfold import tuning
from fanfold.memory.summaries import extract
from fanfold.memory.work.passages import best_text, path_label, recent_text
from fanfold.memory.work.record import Command, WorkRecord, replayed
from fanfold.message import Message
from fanfold.store import WORK_RECORD, Summary
from fanfold.text import markup
from fanfold.text.excerpts import excerpt, one_line
from fanfold.text.markup import GAP, escape
from fanfold.window import Window, render, shares

_REQUEST_WIDTH, _COMMAND_WIDTH, _OUTPUT_WIDTH = 200, 140, 100
_MOST_FILES_SHOWN = 20
_UNKNOWN = "\ue000"  # Holds the place of a marker in text that is still to be escaped.


def write_record(
    window: Window, messages: Sequence[Message], older: Sequence[Summary], allowance: int, most: int
) -> Summary:
    """Within the allowance, or for rules, the plan and the changed files within `most`."""
    return window.attempt(
        "the work record",
        partial(_record, window, messages, older, allowance, most),
        partial(_without_steps, window, messages, older, min(allowance, shares(window).summaries)),
    )


def _without_steps(
    window: Window, messages: Sequence[Message], older: Sequence[Summary], allowance: int
) -> Summary:
    """Quotes of what was said. No step is carried: a record that missed one would be false."""
    carried = (quote.message for summary in older for quote in summary.quotes if not quote.end)
    requests = [replace(m, importance=4) for m in carried if m.role == "user"]
    said = [replace(m, importance=4) if m.role == "user" else m for m in messages]
    return extract(window, said, _spoken(older), allowance, earlier=requests)


def _spoken(summaries: Sequence[Summary]) -> list[Summary]:
    return [replace(s, quotes=tuple(q for q in s.quotes if q.end)) for s in summaries]


def _record(
    window: Window, messages: Sequence[Message], older: Sequence[Summary], allowance: int, most: int
) -> Summary:
    record = replayed(window, messages, older)
    bare = [replace(summary, quotes=()) for summary in older]
    summary = replace(
        extract(window, messages, bare, 0), quotes=record.carried(), author=WORK_RECORD
    )
    # What stays in the window tells what matters now and what is outdated, but gives no text.
    folded = {message.id for message in messages}
    staying = [message for message in window.messages.values() if message.id not in folded]
    record = replayed(window, window.messages.values(), older)
    while True:
        text = _Writer(window, record, staying, summary.last_message, allowance, most).text()
        summary = replace(summary, text=text)
        excess = render.record_cost(summary, window.settings, window.count) - most
        if excess <= 0 or most <= 0:
            return summary
        allowance, most = min(allowance, most - excess), most - excess


def carrying_steps(
    window: Window, messages: Sequence[Message], older: Sequence[Summary], allowance: int
) -> Summary:
    """An extract that also carries the steps in it, so that a later record misses no edit."""
    spoken = _spoken(older)
    summary = extract(window, messages, spoken, allowance)
    if spoken == list(older) and not any(message.call for message in messages):
        return summary

    def with_steps() -> Summary:
        record = replayed(window, (m for m in messages if m.call or m.tool_calls), older)
        steps = (q for q in record.carried() if q.message.call or q.message.tool_calls)
        return replace(summary, quotes=(*summary.quotes, *steps))

    return window.attempt("the work record", with_steps, lambda: summary)


class _Writer:
    def __init__(
        self,
        window: Window,
        record: WorkRecord,
        staying: list[Message],
        last: int,
        allowance: int,
        most: int,
    ) -> None:
        self._window, self._record, self._last = window, record, last
        self._staying = {message.id for message in staying}
        self._recent = recent_text(staying)
        self._room = shares(window).room
        self._left, self._spare = allowance - 90, most - allowance  # Less the headings.

    def text(self) -> str:
        # In the order of their claims on the room.
        standing, todos, changed = self._standing(), self._todos(), self._changed()
        requests, commands, said = self._requests(), self._commands(), self._said()
        read, files = self._read(), self._files()
        sections = {
            "Files changed:": changed,
            "Files read:": read,
            "Commands and calls, each with how it last ended:": commands,
            "Text of files as last seen, with later edits applied:": files,
            "Your latest to-do list:": todos,
            "Your latest words:": said,
        }
        body = "".join(f"{title}\n{''.join(lines)}" for title, lines in sections.items() if lines)
        front = "".join(
            [*standing, "<ff:requests so far, oldest first>\n", *requests, "</ff:requests>"]
        )
        return f"{front}{render.RECORD_OPENING}of the steps up to #{self._last}>\n{body}</ff:work>"

    def _take(self, lines: Iterable[str], share: float, *, vital: bool = False) -> list[str]:
        """As many as fit in this share of the room. Vital ones may exceed the allowance."""
        left, taken = min(self._room * share, self._left + self._spare * vital), []
        for line in lines:
            if (tokens := self._window.count(line)) > left:
                break
            taken.append(line)
            left, self._left = left - tokens, self._left - tokens
        return taken

    def _fitted(
        self, label: str, text: str, item: int, share: float, *, vital: bool = False
    ) -> list[str]:
        """One text, whole if there is room and otherwise without its middle."""
        keep, room = len(text), min(self._room * share, self._left + self._spare * vital)
        while keep > _REQUEST_WIDTH // 2:
            shown = excerpt(text, keep, item, tool=None).replace(f"\n{_UNKNOWN}", f"\n{GAP}")
            line = markup.said(label, shown) + "\n"
            if (tokens := self._window.count(line)) <= room:
                break
            keep = int(keep * min(0.9, room / tokens))
        else:
            short = _one_line(text.replace(_UNKNOWN, ""), _REQUEST_WIDTH // 2)
            line = markup.said(label, short) + "\n"
        return self._take([line], share, vital=vital)

    def _is_folded(self, item: int) -> bool:
        return item not in self._staying

    def _standing(self) -> list[str]:
        record, before, shown = self._record, self._left, []
        texts = [(held[-1].id, text) for held, text in record.standing.values()]
        for file in filter(record.is_standing, record.files.values()):
            held = [line for line in file.text() if line is None or self._is_folded(line.step)]
            if known := [line for line in held if line]:
                lines = "\n".join(_UNKNOWN if line is None else line.text for line in held)
                texts.append((max(line.step for line in known), f"{file.path}:\n{lines}"))
        for item, text in sorted(texts):
            if self._is_folded(item):
                share = tuning.STANDING_SHARE - (before - self._left) / max(1, self._room)
                shown += self._fitted(f"#{item}", text, item, share, vital=True)
        # Like a system prompt it is always there, so the rest of the record gives up only a part.
        refund = min(self._spare, (before - self._left) // 2)
        self._left, self._spare = self._left + refund, self._spare - refund
        return ["<ff:context that still applies>\n", *shown, "</ff:context>\n"] if shown else []

    def _todos(self) -> list[str]:
        if (step := self._record.todos) is None or not self._is_folded(step.call.id):
            return []
        todos = step.todos
        if not isinstance(todos, str):  # Claude Code repeats each item for its spinner.
            todos = re.sub(
                r', "activeForm": "(?:[^"\\]|\\.)*"', "", json.dumps(todos, ensure_ascii=False)
            )
        return self._fitted(
            f"#{step.call.id} {escape(step.tool)}", todos, step.call.id, 0.5, vital=True
        )

    def _changed(self) -> list[str]:
        changed = [file for file in self._record.changed if self._is_folded(file.first_changed)]
        lines = (f"{path_label(file.path)}\n" for file in reversed(changed))
        shown = sorted(self._take(lines, tuning.CHANGED_FILES_SHARE, vital=True))
        return shown + ["and others, changed earlier\n"] * (len(shown) < len(changed))

    def _read(self) -> list[str]:
        files = sorted(self._record.files.values(), key=lambda file: -file.used)
        read = (
            f"{path_label(f.path)}\n" for f in files if not f.changed and self._is_folded(f.used)
        )
        return sorted(self._take(read, tuning.READ_FILES_SHARE))

    def _requests(self) -> list[str]:
        requests = self._record.requests
        folded = [(message, own) for message, own in requests if self._is_folded(message.id)]
        shown: dict[int, list[str]] = {}
        # The task is usually in the first, or in the longest of the last few: "go on" says little.
        longest = sorted(folded[-3:], key=lambda pair: -len(pair[1]))[:1]
        for message, own in (*longest, *folded[:1]):
            if message.id not in shown:
                label = f"#{message.id} {markup.speaker(message)}"
                shown[message.id] = self._fitted(
                    label, own, message.id, tuning.TASK_SHARE, vital=not shown
                )
        others = [(m, own) for m, own in reversed(folded) if m.id not in shown and m.importance]
        lines = (
            f"#{m.id} {markup.speaker(m)}: {escape(one_line(own, _REQUEST_WIDTH))}\n"
            for m, own in others
        )
        taken = self._take(lines, tuning.REQUESTS_SHARE)
        shown |= {message.id: [line] for (message, _), line in zip(others, taken, strict=False)}
        listed = [line for item in sorted(shown) for line in shown[item]]
        if requests and (current := requests[-1][0].id) < self._last:
            place = (
                "above" if self._is_folded(current) or current in self._window.pinned else "below"
            )
            listed.append(
                f"#{current}, {place}, is under way. The work record tells what is done.\n"
            )
        return listed

    def _commands(self) -> list[str]:
        commands = [c for c in self._record.commands if self._is_folded(c.step.id)]
        failing = [c for c in commands if c.ending.failed and not c.mended_by][-2:]
        shown: dict[int, list[str]] = {}
        # An open failure is what the work turns on, so a line of it may exceed the allowance.
        for command in reversed(failing):
            whole = [] if shown else [self._command(command, in_full=True)]
            shown[command.step.id] = self._take(whole, tuning.COMMANDS_SHARE) or self._take(
                [self._command(command, in_full=False)], tuning.TASK_SHARE, vital=True
            )
        last_check = [c for c in commands if c.is_check][-1:]
        # A check can be run again at no risk, and a one-off command cannot.
        order = sorted(
            (c for c in commands if c.step.id not in shown),
            key=lambda c: (c not in last_check, c.is_check or not c.step.command, -c.step.id),
        )
        lines = (self._command(command, in_full=False) for command in order)
        known = any(command.step.command for command in commands)
        taken = self._take(lines, tuning.COMMANDS_SHARE if known else tuning.UNKNOWN_CALLS_SHARE)
        shown |= {c.step.id: [line] for c, line in zip(order, taken, strict=False)}
        return [line for item in sorted(shown) for line in shown[item]]

    def _command(self, command: Command, *, in_full: bool) -> str:
        edits = (file.changed.id for file in self._record.files.values() if file.changed)
        is_old = command.is_check and any(command.step.id < item <= self._last for item in edits)
        return command_line(command, in_full=in_full, is_old=is_old)

    def _said(self) -> list[str]:
        record, shown = self._record, []
        plan, said = record.plan, record.last_said
        if (
            plan
            and self._is_folded(plan.call.id)
            and not (record.todos and record.todos.id > plan.id)
        ):
            text = max(map(str, plan.arguments.values()), key=len, default="")
            shown += self._fitted(f"#{plan.call.id} plan", text, plan.call.id, tuning.TASK_SHARE)
        if said and self._is_folded(said.id):
            shown += self._fitted(f"#{said.id}", said.text.strip(), said.id, tuning.TASK_SHARE)
        return shown

    def _files(self) -> list[str]:
        if self._left <= 0:
            return []
        record = self._record
        files = [f for f in record.files.values() if f.effects and not record.is_standing(f)]
        files = sorted(files, key=lambda file: file.used)[-_MOST_FILES_SHOWN:]
        about = self._recent + (record.todos.written if record.todos else "")
        return best_text(
            self._window, files, lambda line: self._is_folded(line.step), about, self._left
        )


def command_line(command: Command, *, in_full: bool, is_old: bool = False) -> str:
    """What was run and how it ended. `is_old` says that files have been changed since."""
    step, ending = command.step, command.ending
    lines = ending.lines if in_full else ending.lines[:1] if ending.failed else ending.lines[-1:]
    if step.result is None:
        how = "has no result, and may have run"
    elif command.mended_by:
        how, lines = f"failed, but passed later in #{command.mended_by}", ()
    elif ending.failed:
        how = "failed, and was not run again after later edits" if is_old else "failed"
    else:
        how = "ran"
    what = step.command or f"{step.tool}({step.path or step.written})"
    told = "".join(f"  > {line if in_full else one_line(line, _OUTPUT_WIDTH)}\n" for line in lines)
    return f"#{step.id} `{_one_line(what, _COMMAND_WIDTH)}` {how}\n{escape(told)}"


def _one_line(text: str, width: int) -> str:
    """Escaped, and with the marker if it is cut, since the model may copy it."""
    line = one_line(text, width)
    is_cut = line.endswith(" …")
    return f"{escape(line.removesuffix('…'))}{GAP}" if is_cut else escape(line)
