"""Where the work stands. Each message updates it once, and it is saved at folds."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from fanfold.memory.work import printed, repetition, runs, shell, steps, todos
from fanfold.memory.work.effects import EVERY_FILE, Effect, joined
from fanfold.memory.work.files import Text
from fanfold.memory.work.outcomes import Outcome
from fanfold.memory.work.printed import Printed
from fanfold.memory.work.results import Output
from fanfold.memory.work.runs import Run
from fanfold.memory.work.steps import Call, Shown, Step
from fanfold.memory.work.todos import Task, TodoList
from fanfold.message import Message
from fanfold.text.markup import valid

T = TypeVar("T")

ChangeKind = Literal["changed", "removed", "may have changed", "refused"]
EventKind = Literal["read", "read in part", "wrote", "edited"]

VERSION = 1
"""Raise it when a state would be worked out differently. Saved ones are then made afresh."""

# These bound a step's cost and a fold's, however long the run.
_MOST_FILES, _MOST_LINES, _MOST_EVENTS, _MOST_CHANGES = 100, 15_000, 12, 1500
_MOST_TOOLS = 20

_CHANGED_ON_DISK = re.compile(r"Note: (\S+) (?:changed on disk|was modified)")
_JOB_NOTICE = re.compile(r"\s*<task-notification>\s*<task-id>(\w+)<")


class Event(NamedTuple):
    step: int
    call: int
    kind: EventKind
    lines: int


class File(Struct, frozen=True):
    text: Text = Text()
    events: tuple[Event, ...] = ()
    """The latest, and any that a known line comes from."""
    edits: int = 0
    reads: int = 0
    lost: int = 0
    """The last step that may have changed it in an unknown way."""

    @property
    def used(self) -> int:
        return self.events[-1].step if self.events else 0


class Change(NamedTuple):
    kind: ChangeKind
    step: int
    since: int
    """The step from which it has been of this kind."""


class WorkState(Struct):
    """Windows share one, so it is never changed: `advanced` makes the next."""

    version: int = VERSION
    through: int = 0
    """The last message that it has taken in."""
    steps: int = 0
    waiting: tuple[Call, ...] = ()
    """The latest reply's calls that have no result yet."""
    files: dict[str, File] = field(default_factory=dict)
    """As in each table here, the latest is last."""
    printed: dict[str, Printed] = field(default_factory=dict)
    changes: dict[str, Change] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)
    jobs: dict[str, Run] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)
    todos: TodoList | None = None
    tools: dict[str, int] = field(default_factory=dict)
    touched: dict[str, int] = field(default_factory=dict)
    """By the last part of its path, the last step that may have changed a file or a folder."""
    all_touched: int = 0
    """The last that may have changed any file."""
    formatted: int = 0
    """The last that may have formatted any. Their text is kept, and shown with that doubt."""
    attempts: tuple[int, ...] = ()
    """The fingerprints of the latest steps since a person spoke."""
    repeated: tuple[int, str] = (0, "")
    """The last step that repeated earlier ones, and how."""

    def advanced(self, messages: Iterable[Message], keep: Sequence[str]) -> "WorkState":
        state, update = replace(self), None
        for message in messages:
            if state.waiting or message.author != "person":
                calls = steps.calls_in(message) if message.role == "assistant" else ()
                if state.waiting or (state.steps and message.author == "client"):
                    update = update or _Update(state, keep)
                    update.hear(message)
                if message.role == "assistant":
                    state.waiting = calls
                    state.tools = _with_calls(state.tools, message)
            if state.attempts and message.author == "person":
                state.attempts = ()
            state.through = message.id
        return state

    def forgetting(self, through: int) -> "WorkState":
        """For when some steps could not be read. All that they may have outdated is dropped."""
        return WorkState(through=through, steps=self.steps + 1, all_touched=through)

    def encoded(self) -> bytes | None:
        return msgspec.msgpack.encode(self) if self.steps else None

    @classmethod
    def decoded(cls, saved: bytes) -> "WorkState | None":
        try:
            state = msgspec.msgpack.decode(saved, type=cls)
        except msgspec.MsgspecError:
            return None
        return state if state.version == VERSION else None

    @property
    def changed(self) -> list[str]:
        """The files that surely were changed or removed."""
        return [path for path, (kind, *_) in self.changes.items() if kind in ("changed", "removed")]

    def may_have_changed(self, path: str, since: int) -> bool:
        steps = (self.touched.get(name, 0) for name in path.split("/"))
        return max(self.all_touched, self.formatted, *steps) > since


def _with_calls(tools: dict[str, int], reply: Message) -> dict[str, int]:
    called = {valid(call.name): reply.id for call in reply.tool_calls}
    earlier = [pair for pair in tools.items() if pair[0] not in called]
    return dict(earlier[-_MOST_TOOLS:]) | called


def is_kept(path: str, keep: Sequence[str]) -> bool:
    return any(fnmatch(path, pattern) or fnmatch(path, f"*/{pattern}") for pattern in keep)


class _Update:
    """Changes a state that nothing else has seen yet."""

    def __init__(self, state: WorkState, keep: Sequence[str]) -> None:
        self.state, self._keep = state, keep
        for table in ("files", "printed", "changes", "runs", "jobs", "tasks", "touched"):
            setattr(state, table, getattr(state, table).copy())

    def hear(self, message: Message) -> None:
        state = self.state
        if call := next((call for call in state.waiting if _answers(call, message)), None):
            state.waiting = tuple(other for other in state.waiting if other is not call)
            self._take(steps.step_of(call, message))
        elif message.author == "client":
            self._notice(message.text, message.id)
        elif message.author != "tool":
            # A block of code that nothing answered was only talk. Aider is silent when edits apply.
            for call in state.waiting:
                if call.given_id != steps.AS_TEXT or call.tool == "edit":
                    self._take(Step(call, None))

    def _notice(self, text: str, item: int) -> None:
        for path in _CHANGED_ON_DISK.findall(valid(text)):
            self._forget(Effect("touched", joined("", path)), item)
        if (named := _JOB_NOTICE.match(text)) and (output := runs.end_in_notice(text)):
            self._end_job(named[1], item, output)

    def _take(self, step: Step) -> None:
        state = self.state
        state.steps += 1
        for effect in step.effects:
            self._apply(step, effect)
        if step.failed and not step.effects and not step.only_looks:
            for path in filter(None, step.aims):
                if path not in state.changes:
                    kind: ChangeKind = "may have changed" if state.all_touched else "refused"
                    self._note(path, Change(kind, step.id, step.id))
        if step.shown and step.shown.parts:
            self._show(step, step.shown)
        elif step.kind in ("command", "script", "search", "job", "other") and step.result:
            printed.add(state.printed, step)
        for aside in step.output.asides:
            self._notice(aside, step.id)
        if not step.failed:
            state.todos = todos.list_in(step) or state.todos
            todos.update(state.tasks, step)
        self._run(step)
        self._attempt(step)

    def _attempt(self, step: Step) -> None:
        state, call = self.state, step.call
        may_wait = step.kind == "read" or repetition.may_be_waiting(step.command)
        if not step.result or step.kind == "job" or (may_wait and state.jobs):
            return
        this = repetition.fingerprint(call.tool, call.written, step.result.text)
        state.attempts = (*state.attempts[-repetition.REMEMBERED :], this)
        if found := repetition.find(state.attempts, step.command):
            state.repeated = step.id, found.what

    # Files

    def _apply(self, step: Step, effect: Effect) -> None:
        state = self.state
        if effect.kind == "formatted":
            state.formatted = step.id
            return
        if effect.path != EVERY_FILE and (text := effect.old or effect.new):
            effect = replace(effect, path=self._one_name(effect.path, text))
        path, file = effect.path, state.files.get(effect.path, File())
        self._forget(effect, step.id)
        if effect.kind == "wrote":
            text_now = Text.written(effect.new, step.id)
            self._hold(path, replace(file, text=text_now, edits=file.edits + 1), step, "wrote")
        elif effect.old and effect.kind in ("edited", "tried"):
            text_now = file.text.after_edit(effect, step.id)
            self._hold(path, replace(file, text=text_now, edits=file.edits + 1), step, "edited")
        if effect.kind != "touched":
            self._change(effect, step.id)

    def _change(self, effect: Effect, step: int) -> None:
        changes, path = self.state.changes, effect.path
        before = changes.get(path)
        change = Change("removed" if effect.kind == "removed" else "changed", step, step)
        if effect.kind == "tried" and not (before and before.kind == "changed"):
            change = Change("may have changed", step, step)
        if before and before.kind == change.kind:
            change = change._replace(since=before.since)
        if effect.kind == "removed":
            for other in [other for other in changes if _may_overlap(path, other)]:
                is_inside = other.startswith(f"{path}/")
                changes[other] = change if is_inside else Change("may have changed", step, step)
        self._note(path, change)

    def _note(self, path: str, change: Change) -> None:
        _put(self.state.changes, path, change, _MOST_CHANGES)

    def _forget(self, effect: Effect, step: int) -> None:
        """Drop whatever text an effect may have outdated."""
        state, path = self.state, effect.path
        name = posixpath.basename(path)
        if path in (EVERY_FILE, ".", ".."):
            path, state.all_touched = EVERY_FILE, step
        elif dropped := _put(state.touched, name, step, _MOST_CHANGES):
            state.all_touched = max(state.all_touched, dropped)
        for other, file in state.files.items():
            is_spelled_out = other == path and effect.old and effect.kind in ("edited", "tried")
            if name in other and not is_spelled_out and (not path or _may_overlap(path, other)):
                state.files[other] = replace(file, text=Text(), lost=step)
        if effect.kind != "removed" and not effect.old:
            self._doubt_removals(path, step)
        printed.forget(state.printed, replace(effect, path=path))

    def _doubt_removals(self, path: str, step: int) -> None:
        """What was removed may be back, and what a call failed to change may now have changed."""
        changes = self.state.changes
        for other in [
            other for other, change in changes.items() if change.kind in ("removed", "refused")
        ]:
            if not path or _may_overlap(path, other) or _may_overlap(other, path):
                changes[other] = Change("may have changed", step, step)

    def _show(self, step: Step, shown: Shown) -> None:
        path = self._one_name(shown.path, "\n".join(shown.parts[0].lines))
        file = self.state.files.get(path, File())
        text = file.text.after_showing(shown.parts, step.id, is_whole=shown.is_whole)
        if step.kind == "edit":
            self.state.files[path] = replace(file, text=text)
        else:
            file = replace(file, text=text, reads=file.reads + 1)
            self._hold(path, file, step, "read" if shown.is_whole else "read in part")

    def _one_name(self, path: str, text: str) -> str:
        """A relative path and a longer one are one file if they have the same text."""
        files = self.state.files
        if path in files:
            return path
        alike = [o for o in files if o.endswith(f"/{path}") or path.endswith(f"/{o}")]
        if len(alike) != 1 or not files[alike[0]].text.holds(text):
            return path
        if "/" not in (alike[0][0], path[0]):
            return path
        if len(alike[0]) > len(path):
            return alike[0]
        files[path] = files.pop(alike[0])
        if alike[0] in self.state.changes:
            self.state.changes[path] = self.state.changes.pop(alike[0])
        return path

    def _hold(
        self,
        path: str,
        file: File,
        step: Step,
        kind: EventKind,
    ) -> None:
        files, stretches = self.state.files, file.text.stretches
        lines = sum(stretch.seen.count(step.id) for stretch in stretches)
        events = [e for e in file.events if e.step != step.id]
        events.append(Event(step.id, step.call.message, kind, lines))
        if len(events) > _MOST_EVENTS:
            needed = {item for stretch in stretches for item in stretch.seen}
            events[:-_MOST_EVENTS] = (e for e in events[:-_MOST_EVENTS] if e.step in needed)
        is_new = files.pop(path, None) is None
        files[path] = replace(file, events=tuple(events))
        if is_new or kind != "edited":
            self._trim_files()

    def _trim_files(self) -> None:
        files, left = self.state.files, _MOST_LINES
        for rank, (path, file) in enumerate(reversed(list(files.items()))):
            if (left <= 0 or rank >= _MOST_FILES) and not is_kept(path, self._keep):
                del files[path]
            for stretch in file.text.stretches:
                left -= len(stretch.lines)

    # Commands

    def _run(self, step: Step) -> None:
        state, output = self.state, step.output
        named = [job for job in map(str, step.arguments.values()) if job in state.jobs]
        if step.kind == "job" and named:
            if ending := runs.end_in(step):
                self._end_job(named[0], step.id, ending)
        elif output.job and step.kind != "job":
            runs.start(state.jobs, step)
        elif step.kind in ("write", "edit", "remove") or (step.command and step.line.is_patch):
            run = runs.run_of(step)
            if step.ending.outcome is Outcome.SUCCEEDED:
                state.runs.pop(run.key, None)  # An edit that failed has been made after all.
            else:
                runs.add(state.runs, run)
        elif step.kind in ("command", "script", "agent", "other") and not step.only_looks:
            runs.add(state.runs, runs.run_of(step))

    def _end_job(self, name: str, item: int, output: Output) -> None:
        if job := self.state.jobs.pop(name, None):
            runs.add(self.state.runs, runs.ended(job, item, output))
            for effect, _ in shell.parse(job.what, job.folder).effects if job.is_command else ():
                if effect.kind == "formatted":
                    self.state.formatted = item
                else:
                    self._forget(Effect("touched", effect.path), item)


def _answers(call: Call, message: Message) -> bool:
    if call.given_id == steps.AS_TEXT:
        return steps.answers_text(call, message)
    return message.call == call.message and message.tool_call_id == call.given_id


def _put(table: dict[str, T], key: str, value: T, most: int) -> T | None:
    """Make it the latest. Gives the oldest, if that had to go."""
    table.pop(key, None)
    table[key] = value
    return table.pop(next(iter(table))) if len(table) > most else None


def _may_overlap(path: str, other: str) -> bool:
    """Whether `other` may be that file, or lie in that folder. One file may go by several paths."""
    path, other = (re.sub(r"^(?:\.\./|~/)+", "", each) for each in (path, other))
    return (
        f"/{path.strip('/')}/" in f"/{other}/"
        or path.endswith(f"/{other}")
        or (
            path.startswith("/")
            and not other.startswith("/")
            and "." not in posixpath.basename(path)
            and f"/{posixpath.basename(path)}/" in f"/{other}"
        )
    )
