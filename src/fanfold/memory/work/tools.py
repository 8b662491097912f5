"""Messages as steps: each call with its result, and what kind of thing it did.

Known tools are looked up by name, and others go by their arguments' names. Clients that have the
model write its calls as text (Cline, Aider, shell-only agents) are read the same way.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from fanfold.memory.work import shell
from fanfold.memory.work.files import Effect, has_numbers
from fanfold.message import Json, Message, ToolCall
from fanfold.text import tags
from fanfold.window import ordering

Kind = Literal["read", "write", "edit", "search", "command", "todos", "plan", "skill", "other"]

# In lower case, for Claude Code, Codex, OpenCode, Pi, Cline, OpenHands, Gemini CLI and fanfold.
# OpenHands has one tool for files, whose `command` is looked up here in place of its name.
TOOLS: dict[Kind, str] = {
    "read": "read read_file view view_file open_file",
    "write": "write write_file write_to_file create create_file",
    "edit": "edit multiedit edit_file notebookedit apply_patch patch replace replace_in_file "
    "apply_diff str_replace insert undo_edit",
    "search": "grep glob ls find list list_dir list_files list_directory search_files codesearch "
    "list_code_definition_names toolsearch tool_search search_log read_message fanfold_recall "
    "todoread think wait",
    "command": "bash shell shell_command local_shell exec_command execute_command execute_bash "
    "run_shell_command terminal",
    "todos": "todowrite update_plan update_todo_list task_tracker write_todos",
    "plan": "exitplanmode plan_mode_respond",
    "skill": "skill load_skill use_skill activate_skill",
}
ARGUMENTS = {
    "path": "file_path filePath path target_file notebook_path absolute_path filename file",
    "content": "content file_text contents",
    "old": "old_string oldString oldText old_text old_str old search",
    "new": "new_string newString newText new_text new_str new replace",
    "patch": "patch patchText diff input",
    "range": "offset limit view_range start_line end_line line_range lines page",
    "command": "command cmd",
    "todos": "todos task_list task_progress",
    "query": "pattern regex query glob",
}
_KINDS = {name: kind for kind, names in TOOLS.items() for name in names.split()}
_NAMES = {role: names.split() for role, names in ARGUMENTS.items()}

_REFUSED = re.compile(
    r"(?i)\W*(?:observation:\s*)?(?:error\b|tool_use_error|failed|could not|cannot|unable|not run"
    r"|no replacement|no changes|found \d+ (?:matches|occurrences)|invalid|string to replace not"
    r"|the user (?:doesn't|denied|rejected)|the tool execution failed|\w+ verification failed"
    r"|file (?:does not exist|not found|has (?:not )?been (?:read|modified))|oldString|ENOENT"
    r"|permission denied|\d+ SEARCH/REPLACE)"
)
_UNCHANGED = re.compile(
    r"(?i)unchanged|same as|not (?:been )?(?:changed|modified)"
    r"|already (?:been )?read|no changes? since"
)
_LEFT_ALONE = re.compile(r"(?m)^\d+ files? left unchanged\.?$")  # Black and Ruff.
_LONGEST_STUB = 400
_SEARCH, _DIVIDER = re.compile(r"[<-]{3,} SEARCH"), re.compile(r"={3,}")
_REPLACE, _FENCE = re.compile(r"[>+]{3,} REPLACE"), re.compile(r"```\w*")
_PATCHED = re.compile(
    r"(?ms)^\*\*\* (Add|Update|Delete) File: ([^\n]+)\n"
    r"(.*?)(?=^\*\*\* (?:\w+ File|End Patch)|\Z)"
)
_SHELL_FENCE = re.compile(r"```\w{0,20}(?:bash|sh)\w{0,20}\n")
_OBSERVATION = re.compile(r"(?i)\s*(?:<returncode>|observation:|\[\w+(?: for .*)?\] Result:)")


@dataclass(frozen=True)
class Step:
    call: Message
    result: Message | None
    tool: str
    written: str
    """Its arguments, as JSON."""

    @property
    def id(self) -> int:
        return (self.result or self.call).id

    @cached_property
    def arguments(self) -> Json:
        try:
            values = json.loads(self.written, strict=False)
        except (ValueError, RecursionError):
            return {}
        return values if isinstance(values, dict) else {}

    @cached_property
    def output(self) -> str:
        text = self.result.text if self.result and self.result is not self.call else ""
        return re.sub(r"\A\[\w+ for .*\] Result:\n+", "", text) if text[:1] == "[" else text

    @cached_property
    def kind(self) -> Kind:
        given, name = self.arguments, self.tool.lower().rpartition("__")[2]
        action = given.get("command") if self.path else None
        if kind := _KINDS.get(str(action)) or _KINDS.get(name):
            return kind
        has = {role for role in _NAMES if _argument(given, role) is not None}
        if "path" in has and "query" not in has:
            if has & {"old", "patch"} or "edits" in given:
                return "edit"
            if "content" in has:
                return "write"
            if re.search("read|view|open|cat|get|show", name):
                return "read"
        by_argument: tuple[Kind, ...] = ("todos", "command")
        return next((kind for kind in by_argument if kind in has), "other")

    @cached_property
    def path(self) -> str:
        path = _argument(self.arguments, "path")
        return posixpath.normpath(path.strip()) if isinstance(path, str) and path.strip() else ""

    @cached_property
    def command(self) -> str:
        given = _argument(self.arguments, "command") if self.kind == "command" else None
        if isinstance(given, list):  # Such as ["bash", "-lc", "make"].
            given = given[-1] if given[1:2] in (["-lc"], ["-c"]) else " ".join(map(str, given))
        return str(given or "").strip()

    @property
    def todos(self) -> Any:
        """The to-do list that it sets. Cline sends one along with any call."""
        given = _argument(self.arguments, "todos")
        is_set = self.kind == "todos" and self.arguments.get("command") != "view"
        return given if given is not None and self.kind != "todos" else is_set and self.arguments

    @cached_property
    def ending(self) -> shell.Ending:
        return shell.ending(self.output)

    @cached_property
    def refused(self) -> bool:
        """The tool said that it did nothing. A command that ran and failed is not refused."""
        is_long = self.kind in ("read", "skill") and len(self.output) > _LONGEST_STUB
        return not is_long and bool(_REFUSED.match(self.output[:300]))

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        patch = self.command if "*** Begin Patch" in self.command else None
        if self.kind == "command" and not patch:
            parsed = shell.parse(self.command)
            output = shell.bare(self.output) if parsed.shows else ""
            if parsed.shows and output.strip() and not re.search(r"\A\w+: .*: ", output[:200]):
                return tuple(shell.shown_by(parsed.shows, output))
            is_one_guess = [effect.kind for effect in parsed.changes] == ["touched"]
            return () if is_one_guess and _LEFT_ALONE.search(self.output) else parsed.changes
        if self.kind == "read":
            return tuple(self._read()) if self.path and self.output and not self.refused else ()
        if self.kind in ("write", "edit") or patch:
            changes = tuple(self._changes(patch))
            if self.result is None:  # It may have run or not.
                return tuple(c._replace(kind="tried" if c.old else "touched") for c in changes)
            snippet = self.path and has_numbers(self.output)
            seen = [Effect("saw", self.path, self.output)] if snippet else []
            return () if self.refused else (*changes, *seen)
        # An unknown tool may have changed the file that it names.
        return (Effect("touched", self.path),) if self.kind == "other" and self.path else ()

    def _read(self) -> Iterator[Effect]:
        text = self.output
        if len(text) < _LONGEST_STUB and _UNCHANGED.search(text) and not has_numbers(text):
            yield Effect("same", self.path)
        elif "files and directories" not in text[:100] and not (
            self.result and self.result.attachments
        ):
            kind: Any = "read" if _argument(self.arguments, "range") is None else "saw"
            numbered = not self.arguments.keys().isdisjoint(("file_path", "filePath"))
            yield Effect(kind, self.path, text, numbered=numbered)

    def _changes(self, patch: str | None) -> Iterator[Effect]:
        given, path = self.arguments, self.path
        patch = patch or _argument(given, "patch")
        content = _argument(given, "content")
        if self.kind == "write" and path and isinstance(content, str):
            yield Effect("wrote", path, content)
        elif isinstance(patch, str) and (found := [*_patch(patch), *_blocks(patch, path)]):
            yield from found
        elif path:
            edits = given.get("edits")
            for edit in edits if isinstance(edits, list) and edits else [given]:
                old, new = (_argument(edit, role) for role in ("old", "new"))
                if isinstance(old, str) and old and isinstance(new, str | None):
                    yield Effect("edited", path, new or "", old)
                else:
                    yield Effect("changed", path)


def _argument(given: Any, role: str) -> Any:
    names = _NAMES[role] if isinstance(given, dict) else ()
    return next((given[name] for name in names if given.get(name) is not None), None)


def _patch(patch: str) -> Iterator[Effect]:
    """Codex's format."""
    for action, path, body in _PATCHED.findall(patch):
        path = posixpath.normpath(path.strip())
        if action == "Add":
            yield Effect("wrote", path, re.sub(r"(?m)^\+", "", body))
        elif moved := re.match(r"\*\*\* Move to: (.+)", body) or action == "Delete":
            paths = [path, *([] if moved is True else [moved[1]])]
            yield from (Effect("changed", each) for each in paths)
        else:
            for hunk in filter(str.strip, re.split(r"(?m)^(?:@@|\*\*\* End of File).*\n", body)):
                lines = hunk.removesuffix("\n").split("\n")
                old, new = ("\n".join(x[1:] for x in lines if x[:1] != sign) for sign in "+-")
                yield Effect("edited", path, new, old)


def _blocks(text: str, path: str) -> Iterator[Effect]:
    """SEARCH and REPLACE blocks. Aider names the file above each, and Cline in an argument."""
    lines, named = text.split("\n"), path
    search = divider = None
    for index, line in enumerate(lines):
        if search is None:
            search = index if _SEARCH.fullmatch(line) else None
        elif divider is None:
            divider = index if _DIVIDER.fullmatch(line) else None
        elif _REPLACE.match(line):
            if named := path or _file_above(lines, search) or named:
                old, new = (
                    "\n".join(lines[search + 1 : divider]),
                    "\n".join(lines[divider + 1 : index]),
                )
                yield Effect("edited" if old else "changed", named, new, old)
            search = divider = None


def _file_above(lines: list[str], block: int) -> str:
    above = lines[max(0, block - 2) : block]
    if above and _FENCE.fullmatch(above[-1]):
        above.pop()
    name = above[-1] if above else ""
    return name if name.split() == [name] and not name.startswith("```") else ""


def steps_in(messages: Iterable[Message]) -> Iterator[Step]:
    """In order. A call whose result is not among the messages is a step without one."""
    blocks = ordering.blocks(messages)
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        head = block[0]
        if head.tool_calls:
            for call, result in ordering.pairs(block):
                yield _step(head, result, call)
        elif head.role == "assistant":
            answer = following[0] if following and following[0].last_reply == head.id else None
            yield from _written_steps(head, answer if answer and answer.role == "user" else None)


def _step(head: Message, result: Message | None, call: ToolCall) -> Step:
    """A step is replayed at every fold, so what it has worked out is kept with its result."""
    step: Step | None = result.memo.get("step") if result else None
    if step is None or step.call is not head:
        step = Step(head, result, call.name, call.arguments)
        if result:
            result.memo["step"] = step
    return step


def _written_steps(reply: Message, answer: Message | None) -> Iterator[Step]:
    text, observed = reply.text, answer if answer and _OBSERVATION.match(answer.text) else None
    if observed and (tagged := _tagged_call(text.rpartition("</thinking>")[2])):
        arguments = {e.name: e.text.removeprefix("\n") for e in tags.elements(tagged.text)}
        yield Step(reply, observed, tagged.name, json.dumps(arguments))
    elif observed and (command := _fenced_command(text)) is not None:
        yield Step(reply, observed, "bash", json.dumps({"command": command}))
    elif " SEARCH\n" in text and any(_blocks(text, "")):  # Aider speaks up only if one fails.
        result = answer if answer and _REFUSED.match(answer.text) else reply
        yield Step(reply, result, "edit", json.dumps({"diff": text}))


def _tagged_call(text: str) -> tags.Element | None:
    """An element that ends the text, and holds its arguments as elements."""
    body, _, closing = text.rstrip().rpartition("</")
    name = closing.removesuffix(">")
    if not (closing.endswith(">") and name.isidentifier()):
        return None
    opening = re.search(rf"<{name}>\s*(?=<\w+>)", body)
    return opening and tags.Element(name, body[opening.end() :], opening.start(), len(text))


def _fenced_command(text: str) -> str | None:
    if opening := _SHELL_FENCE.search(text):
        command, closed, _ = text[opening.end() :].partition("\n```")
        return command if closed else None
    return None


def is_command(block: list[Message]) -> bool:
    steps = list(steps_in(block))
    return bool(steps) and all(
        s.kind == "command" and not shell.parse(s.command).only_looks for s in steps
    )
