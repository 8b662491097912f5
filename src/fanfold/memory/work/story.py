"""What cannot be looked up again: what people said, and what the model was told and concluded."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from typing import Literal, NamedTuple

from fanfold import harness, tags
from fanfold.memory import labels
from fanfold.memory.work import shell
from fanfold.memory.work.steps import Step, steps_in, written_call
from fanfold.message import Message
from fanfold.text import markup
from fanfold.text.excerpts import one_line
from fanfold.text.markup import escape, notice
from fanfold.text.masks import REMOVED

Kind = Literal[
    "rules", "guide", "notice", "person", "plan", "report", "remark", "ending", "finding", "result"
]
"""A guide is rules that the model chose to read. An ending is that of a background job."""

_RULES_FILE = re.compile(r"(?:^|/)(?:AGENTS|CLAUDE|GEMINI|SKILL|CONVENTIONS)\.md$|\.clinerules")
_REASON = re.compile(r"(?s)(?:the user said:|with the following feedback:|\] Reason:)\s*(.+)")
_APPROVED = re.compile(r"(?i)\W*(?:the )?user (?:has )?approved|\W*plan approved")
_SENTENCE_END = re.compile(r"[.!?:](?=\s)|[。\uff01\uff1f]|\n")
_SHORTEST_RESULT, _LONGEST_RESULT, _WIDTH = 40, 800, 100
_LEAST_END = 160
"""Characters. A report often ends with the question that the next message answers."""


class Entry(NamedTuple):
    id: int
    kind: Kind
    label: str
    """Escaped."""
    text: str
    messages: tuple[Message, ...]
    """Those that it is read from."""
    topic: str = ""
    """A later entry on the same topic takes its place."""

    def line(self, characters: int | None = None) -> str:
        return markup.said(f"#{self.id} {self.label}", abridged(self.text, characters)) + "\n"


def entries(messages: Iterable[Message], keep: Sequence[str]) -> list[Entry]:
    """In order, and without those that later ones have ended."""
    ordered = sorted(messages, key=lambda message: message.id)
    by_id, found = {message.id: message for message in ordered}, list[Entry]()
    acting = set()
    for step in steps_in(ordered):
        assert step.result
        acting.add(step.call.message)
        for kind, label, text, topic in _in_step(step, keep):
            held = by_id[step.call.message], step.result
            found.append(Entry(step.id, kind, escape(label), text.strip(), held, topic))
    for message in ordered:
        for kind, label, text, topic in _in_message(message, message.id in acting):
            found.append(Entry(message.id, kind, label, text.strip(), (message,), topic))
    found = sorted((e for e in found if e.text and e.text != REMOVED), key=lambda entry: entry.id)
    latest = {entry.topic: entry for entry in found}
    approved = latest["approved plan"].id if "approved plan" in latest else 0
    return [
        entry
        for entry in found
        if (not entry.topic or latest[entry.topic] is entry)
        and not (entry.kind == "notice" and entry.id < approved and "plan" in entry.text.lower())
    ]


_Found = Iterator[tuple[Kind, str, str, str]]


def _in_message(message: Message, is_acting: bool) -> _Found:
    text = message.text
    if message.role == "assistant":
        # Its call may have been written as text, and its result may be gone.
        written = None if message.tool_calls else written_call(text)
        if message.tool_calls or (written and (is_acting or written[0] != "bash")):
            yield "remark", "you", text[: written[2]] if written else text, ""
        else:
            yield "report", "you", text, ""
        return
    if message.author == "tool" or labels.is_remark(message):
        return
    if not message.importance and labels.rate(message):  # Someone has taken it back.
        return
    turn = harness.read(text)
    opens = not message.last_reply or message.origin == "opening"
    if rules := turn.rules or turn.reminders * opens:
        yield "rules", "from the client", rules, rules[:60]
    if message.role != "user":
        if said := harness.said_mid_turn(text) or (turn.words if "<system-" in text else ""):
            yield "person", "user", said, ""
        elif not (rules or _names_a_file(text)):  # What it says of a file is soon outdated.
            yield "notice", markup.speaker(message), text, "notice"
    elif turn.words:
        yield "person", markup.speaker(message), turn.words, ""
    elif text.lstrip().startswith("<task-notification>"):
        yield from _in_notification(text)


def _names_a_file(text: str) -> bool:
    return "plan mode" not in text.lower() and bool(shell.PATH.search(text[:300]))


def _in_notification(text: str) -> _Found:
    inner, _, after = (
        text.strip().removeprefix("<task-notification>").rpartition("</task-notification>")
    )
    parts = {element.name: element.text for element in tags.elements(inner)}
    yield "ending", "from the client", f"{parts.get('summary', '')}\n{after.strip()}", ""
    yield "finding", "from that task", parts.get("result", ""), ""


def _in_step(step: Step, keep: Sequence[str]) -> _Found:
    tool, output, text = step.call.tool, step.output, step.output.text
    # A file could imitate any of these, so the label says where the words were found.
    relayed = f"user, according to the result of {one_line(tool, _WIDTH)}"
    for aside in output.asides:
        if said := harness.said_mid_turn(aside):
            yield "person", relayed, said, ""
    if not step.shown and step.ending.is_refused:
        if reason := _REASON.search(text):
            yield "person", f"{relayed}, refusing it", reason[1], ""
        if step.kind == "plan":
            yield "report", "you, with a plan that was not approved", _longest(step), ""
    elif step.kind == "question":
        asked = step.arguments.get("question")
        yield "person", relayed, f"Asked: {asked}\n{text}" if asked else text, ""
    elif step.kind == "report":
        yield "report", "you", _longest(step), ""
        for element in tags.elements(text, ("feedback", "user_message")):
            yield "person", relayed, element.text, ""
    elif step.kind == "plan":
        is_approved = bool(_APPROVED.match(text))
        plan = text if is_approved and "Plan" in text else f"{_longest(step)}\n\n{text}"
        yield "plan", "your plan, and the answer to it", plan, "approved plan" * is_approved
    elif step.failed or output.job:
        return
    elif step.kind == "mode":
        yield "notice", f"{tool} gave", text, "notice"
    elif step.kind == "skill" or any(fnmatch(tool, pattern) for pattern in keep):
        yield "rules", f"{_call(step)} gave", text, f"{tool} {step.call.written}"
    elif step.shown and _RULES_FILE.search(path := step.shown.path):
        if parts := step.shown.parts:
            lines = "\n".join(line for part in parts for line in part.lines)
            yield "guide", f"{one_line(path, 300)} as read then", lines, f"{path} {parts[0].first}"
    elif step.kind == "agent" or _fetches_a_task(step):
        yield "finding", f"{_call(step)} gave", text, f"{tool} {step.call.written}"
    elif step.kind == "other" and _SHORTEST_RESULT <= len(text) <= _LONGEST_RESULT:
        yield "result", f"{_call(step)} gave", text, f"{tool} {step.call.written}"


def _fetches_a_task(step: Step) -> bool:
    if step.command:
        return step.command.startswith(("gh issue view", "gh pr view", "glab issue view"))
    return step.kind == "other" and bool(re.search("(?i)issue|ticket", step.call.tool))


def _call(step: Step) -> str:
    given = step.arguments.get("description") or step.call.written
    return f"`{one_line(step.command or f'{step.call.tool}({given})', _WIDTH)}`"


def _longest(step: Step) -> str:
    return max(map(str, step.arguments.values()), key=len, default="")


def abridged(text: str, characters: int | None) -> str:
    """Escaped. If it is longer, at least so many characters from its start, and its end."""
    if characters is None or len(text) <= characters * 3 // 2 + _LEAST_END:
        return escape(text)
    leeway = characters // 4
    end = _SENTENCE_END.search(text, characters, characters + leeway)
    head = text[: end.end()] if end else text[: characters + leeway].rpartition(" ")[0]
    head = head or text[:characters]
    last = text[-min(max(leeway, _LEAST_END), 1000) :]
    start = _SENTENCE_END.search(last)
    tail = last[start.end() :].strip() if start else ""
    return f"{escape(head.rstrip())} {notice('omitted')} {escape(tail)}".strip()
