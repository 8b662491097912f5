"""Messages as steps: each call with its result, what it did to files, and how it ended.

Clients that have the model write its calls as text (Cline, Aider, shell-only agents) are read the
same way.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fanfold import tags
from fanfold.memory.work import effects, outcomes, results, shell
from fanfold.memory.work.effects import EVERY_FILE, Effect, joined
from fanfold.memory.work.outcomes import Ending, Outcome
from fanfold.memory.work.results import Output, Part
from fanfold.memory.work.tools import Kind, argument, is_todo_list, kind_of
from fanfold.message import Json, Message
from fanfold.text.markup import valid
from fanfold.window import ordering

_UNCHANGED = re.compile(
    r"(?i)unchanged|same as|not (?:been )?(?:changed|modified)"
    r"|already (?:been )?read|no changes? since"
)
_NO_TEXT = re.compile(
    r"\[the (?:file|folder) is empty|.{0,200}\n<type>directory|.{0,30}files and dir"
)
_LEFT_ALONE = re.compile(r"(?m)^\d+ files? left unchanged\.?$|^Checked .* No fixes applied\.$")
"""Black, Ruff and Biome say so."""
_SHELL_FENCE = re.compile(r"```\w{0,20}(?:bash|sh)\w{0,20}\n")
_STRING = r'("(?:[^"\\]|\\.)*+")'
_SCRIPTED = re.compile(rf"""tools\.apply_patch\(\s*{_STRING}|\bcmd"?:\s*{_STRING}""")
_LONGEST_STUB = 400

AS_TEXT = "\0"
"""The id of a call that a reply has written in its text."""


class Call(NamedTuple):
    message: int
    given_id: str | None
    tool: str
    written: str
    """Its arguments, as JSON."""


class Shown(NamedTuple):
    """What a result shows of one file."""

    path: str
    parts: list[Part]
    is_whole: bool


@dataclass(frozen=True)
class Step:
    call: Call
    result: Message | None

    @property
    def id(self) -> int:
        return self.result.id if self.result else self.call.message

    @cached_property
    def arguments(self) -> Json:
        try:
            values = json.loads(self.call.written, strict=False)
            if "\\ud" in self.call.written.lower():
                values = json.loads(valid(json.dumps(values, ensure_ascii=False)))
        except (ValueError, RecursionError):
            return {}
        return values if isinstance(values, dict) else {}

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.call.tool, self.arguments)

    @cached_property
    def path(self) -> str:
        path = argument(self.arguments, "path")
        return joined("", path) if isinstance(path, str) and path.strip() else ""

    @cached_property
    def command(self) -> str:
        given = argument(self.arguments, "command") if self.kind == "command" else None
        if isinstance(given, list):  # Such as ["bash", "-lc", "make"].
            given = given[-1] if given[1:2] in (["-lc"], ["-c"]) else " ".join(map(str, given))
        return str(given or "").strip()

    @property
    def folder(self) -> str:
        given = argument(self.arguments, "folder")
        return joined("", given) if isinstance(given, str) and given not in ("", ".") else ""

    @cached_property
    def line(self) -> shell.Line:
        return shell.parse(self.command, self.folder)

    @cached_property
    def output(self) -> Output:
        if self.result is None:
            return Output()
        output = results.unwrapped(self.result.text, is_file=self.kind == "read")
        if isinstance(flag := self.result.fields.get("is_error"), bool):
            output = output._replace(is_error=flag or output.is_error or False)
        is_started = argument(self.arguments, "background") is True and output.status is None
        if is_started and not (output.job or output.is_error):
            output = output._replace(job=f"#{self.id}")
        return output

    @cached_property
    def ending(self) -> Ending:
        if self.result is None:
            return Ending(Outcome.UNKNOWN)
        if self.command and not self.line.is_patch:
            return outcomes.of_command(self.output, self.line)
        changes = self.kind in ("write", "edit", "remove", "command")
        return outcomes.of_call(self.output, changes=changes)

    @property
    def failed(self) -> bool:
        return self.ending.outcome is Outcome.FAILED

    @property
    def tests_passed(self) -> bool | None:
        """None unless it ran tests to their end, and showed how they went."""
        outcome = self.ending.outcome
        if self.command and self.line.runs_tests and outcome is not Outcome.UNKNOWN:
            return None if self.ending.is_refused else outcome is Outcome.SUCCEEDED
        return None if self.output.job else outcomes.of_tests(self.output)

    @property
    def only_looks(self) -> bool:
        return self.kind in ("read", "search") or bool(self.command and self.line.only_looks)

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """What it surely did, and what it may have done."""
        if self.only_looks or not (meant := list(self._meant())) or self.ending.is_refused:
            return ()
        is_one_guess = len(meant) == 1 and meant[0][0].kind in ("touched", "formatted")
        if is_one_guess and _LEFT_ALONE.search(self.output.text):
            return ()
        if self.ending.outcome is Outcome.SUCCEEDED:
            return tuple(effect if is_proved else effect.doubted() for effect, is_proved in meant)
        # A patch is applied whole or not at all, but some clients keep the first of several edits.
        is_patch = "*** Begin Patch" in self.call.written and self.kind != "script"
        is_atomic = is_patch or (self.kind in ("write", "edit", "remove") and len(meant) == 1)
        if self.failed and is_atomic:
            return ()
        return tuple(effect.doubted() for effect, _ in meant)

    @property
    def aims(self) -> list[str]:
        """The files that it set out to change."""
        return [
            effect.path
            for effect, _ in self._meant()
            if effect.kind not in ("touched", "formatted")
        ]

    def _meant(self) -> Iterator[tuple[Effect, bool]]:
        if self.command:
            yield from self.line.effects
        elif self.kind == "script":
            yield from self._scripted()
        elif self.kind in ("write", "edit", "remove", "command"):
            for effect in list(self._edits()) or [Effect("touched", EVERY_FILE)]:
                yield effect, True
        elif self.kind == "other":
            named = (v for v in self.arguments.values() if isinstance(v, str) and len(v) < 300)
            gives_text = any("\n" in str(value) for value in self.arguments.values())
            for path in sorted({self.path, *filter(shell.PATH.fullmatch, named)} - {""}):
                yield Effect("tried" if gives_text else "touched", joined("", path)), False

    def _edits(self) -> Iterator[Effect]:
        given, path = self.arguments, self.path
        patch, content = argument(given, "patch"), argument(given, "content")
        patch = patch if isinstance(patch, str) else ""
        if self.kind == "write" and path and isinstance(content, str):
            yield Effect("wrote", path, content)
        elif found := [*effects.of_patch(patch), *effects.of_blocks(patch, path)]:
            yield from found
        elif path and self.kind == "remove":
            yield Effect("removed", path)
        elif path:
            edits = given.get("edits")
            for edit in edits if isinstance(edits, list) and edits else [given]:
                old, new = argument(edit, "old"), argument(edit, "new")
                if isinstance(old, str) and old.strip() and isinstance(new, str | None):
                    times = argument(edit, "everywhere")
                    everywhere = times is True or (isinstance(times, int) and times > 1)
                    yield Effect("edited", path, new or "", old, everywhere)
                else:
                    yield Effect("changed", path)

    def _scripted(self) -> Iterator[tuple[Effect, bool]]:
        """Codex's `exec` is JavaScript. A patch that fails throws, and a command does not."""
        code = str(argument(self.arguments, "patch"))
        found = _SCRIPTED.findall(code)
        is_straight = not re.search(
            r"\b(?:try|if|for|catch|allSettled)\b", re.sub(_STRING, "", code)
        )
        for patch, command in found:
            try:
                text = valid(json.loads(patch or command, strict=False))
            except ValueError:
                yield Effect("touched", EVERY_FILE), False
                continue
            if patch:
                yield from ((effect, is_straight) for effect in effects.of_patch(text))
            else:
                yield from ((effect, False) for effect, _ in shell.parse(text).effects)
        if len(found) < code.count("tools.apply_patch") + code.count("tools.exec_command"):
            yield Effect("touched", EVERY_FILE), False

    @property
    def says_unchanged(self) -> bool:
        """A client may answer a second read by pointing to the first."""
        text = self.output.text
        is_stub = self.kind == "read" and len(text) < _LONGEST_STUB and "\n" not in text.strip()
        return is_stub and bool(_UNCHANGED.search(text)) and not results.is_numbered(text)

    @cached_property
    def shown(self) -> Shown | None:
        text = self.output.text
        if not text.strip() or (self.result and self.result.attachments):
            return None
        if self.kind == "read" and self.path:
            is_text = not (self.failed or self.says_unchanged or _NO_TEXT.match(text))
            return self._read() if is_text else None
        if self.command and (view := self.line.view):
            return self._viewed(view)
        if self.kind == "edit" and self.path and not self.failed and results.is_numbered(text):
            return Shown(self.path, results.file_text(text, 0, ())[0], is_whole=False)
        return None

    def _read(self) -> Shown:
        given, text, tool = self.arguments, self.output.text, self.call.tool.lower()
        numberings = {
            results.TAB: tool == "read" and "file_path" in given,
            results.COLON: "<content>\n" in text[:400],
            results.SPACED_BAR: text.startswith(("File: ", "1 | ")),
            results.BAR: bool(self.result and self.result.text.startswith("{") and text[0] != "{"),
            results.DOT: tool == "view" and "path" in given,
        }
        first = argument(given, "first")
        first = first[0] if isinstance(first, list) and first else first
        is_part = argument(given, "range") is not None
        if "offset" in given and "path" not in given:  # Some count it from 0, and some from 1.
            first = 0
        first = max(0, first) if isinstance(first, int) else int(first is None)
        possible = tuple(numbering for numbering, may_be in numberings.items() if may_be)
        parts, has_more = results.file_text(text, first, possible)
        is_whole = not (is_part or has_more) and [part.first for part in parts] == [1]
        return Shown(self.path, parts, is_whole)

    def _viewed(self, view: shell.View) -> Shown | None:
        output = self.output
        is_error = re.match(r"(?:\w+: .*: |\W*[Ee]rror\b).*\s*\Z", output.text[:1000])
        if output.status or output.is_error or output.job or is_error or self.ending.is_refused:
            return None
        parts, has_more = results.file_text(
            output.text, view.first, (results.TAB,) * view.is_numbered
        )
        # Some clients drop the empty lines that output begins with.
        is_exact = output.status == 0 or view.first == 1 or view.is_numbered
        if parts and not is_exact and len(parts[0].lines) != view.most:
            parts[0] = parts[0]._replace(first=0)
        return Shown(view.path, parts, view.most is None and len(parts) == 1 and not has_more)

    @property
    def todos(self) -> Any:
        """The to-do list that it sets, if any. Cline sends one along with any call."""
        given = argument(self.arguments, "todos")
        if self.kind != "todos":
            return given if self.kind != "agent" else None  # That list is the subagent's.
        if {self.arguments.get(key) for key in ("command", "action")} & {"view", "read"}:
            return None
        if given is None:
            given = next(filter(is_todo_list, self.arguments.values()), None)
        return (
            self.arguments.get("plan") or self.arguments.get("content") if given is None else given
        )


def calls_in(reply: Message) -> tuple[Call, ...]:
    if reply.tool_calls:
        return tuple(
            Call(
                reply.id,
                call.given_id and valid(call.given_id),
                valid(call.name),
                valid(call.arguments),
            )
            for call in reply.tool_calls
            if not call.is_held
        )
    written = written_call(reply.text)
    return (Call(reply.id, AS_TEXT, written[0], valid(json.dumps(written[1]))),) if written else ()


def written_call(text: str) -> tuple[str, Json, int] | None:
    """The tool and the arguments of what may be a call in a reply's text, and where it begins."""
    if text.rstrip().endswith(">") and (tagged := _tagged_call(text)):
        arguments = {e.name: e.text.removeprefix("\n") for e in tags.elements(tagged.text)}
        return tagged.name, arguments, tagged.start
    if " SEARCH\n" in text and any(effects.of_blocks(text, "")):
        return "edit", {"diff": text}, text.rfind("\n\n", 0, text.index(" SEARCH\n")) + 1
    if "```" in text and (opening := _SHELL_FENCE.search(text)):
        command, closed, _ = text[opening.end() :].partition("\n```")
        return ("bash", {"command": command}, opening.start()) if closed else None
    return None


def _tagged_call(text: str) -> tags.Element | None:
    """An element that ends the text, and holds its arguments as elements."""
    body, _, closing = text.rstrip().rpartition("</")
    name = closing.removesuffix(">")
    if not name.isidentifier():
        return None
    opening = re.compile(rf"<{name}>\s*(?=<\w+>)").search(body, body.rfind("</thinking>") + 1)
    return opening and tags.Element(name, body[opening.end() :], opening.start(), len(text))


def step_of(call: Call, result: Message) -> Step:
    """What a step has worked out is kept with its result."""
    step: Step | None = result.memo.get("step")
    if step is None or step.call != call:
        step = result.memo["step"] = Step(call, result)
    return step


def answers_text(call: Call, message: Message) -> bool:
    """Whether a user's turn is the result of a call that was written as text."""
    is_aider = call.written.startswith('{"diff"') and message.author == "client"
    is_next = message.role == "user" and message.last_reply == call.message
    return is_next and (message.author == "tool" or is_aider)


def steps_in(messages: Iterable[Message]) -> Iterator[Step]:
    """Those whose call and result are both among these messages, in order."""
    blocks = ordering.blocks(messages)
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        head = block[0]
        if head.tool_calls:
            results = (result for call, result in ordering.pairs(block) if not call.is_held)
            for call, result in zip(calls_in(head), results, strict=True):
                if result:
                    yield step_of(call, result)
        elif head.role == "assistant" and following and following[0].author != "person":
            for call in calls_in(head):
                if answers_text(call, following[0]):
                    yield step_of(call, following[0])


def is_command(block: list[Message]) -> bool:
    """Whether a block only runs commands, and shows no file."""
    steps = list(steps_in(block))
    return bool(steps) and all(step.command and not step.only_looks for step in steps)
