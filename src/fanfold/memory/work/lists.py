"""The record's lists: tasks, jobs, files and commands. Each line says only what a step showed."""

from collections.abc import Container, Iterable, Iterator

from fanfold.memory.work import passages, story
from fanfold.memory.work.outcomes import Outcome
from fanfold.memory.work.runs import Run
from fanfold.memory.work.state import WorkState
from fanfold.text import markup
from fanfold.text.excerpts import one_line
from fanfold.text.markup import GAP, escape

_COMMAND_WIDTH, _OUTPUT_WIDTH = 140, 100

Key = tuple[str, object]
"""A section, and a place in it."""
Claims = Iterator[tuple[Key, Iterable[str]]]
"""Each with the forms that it may take, the longest first."""


class Lists:
    """Of the steps after `since` and up to `last`, but for those that are `staying` on show."""

    def __init__(
        self, state: WorkState, since: int, last: int, staying: set[int], front: str
    ) -> None:
        self._state, self._since, self._last = state, since, last
        self._staying, self._front = staying, front

    def is_new(self, item: int) -> bool:
        """Whether a message is folded, and later than what the records before this one cover."""
        return self._since < item <= self._last and item not in self._staying

    def is_folded(self, item: int) -> bool:
        return item <= self._last and item not in self._staying

    def todos(self) -> Claims:
        todos, tasks = self._state.todos, self._state.tasks
        if todos and self.is_new(todos.call):
            forms = (story.abridged(todos.text or "(empty)", size) for size in (None, 4000, 1000))
            yield ("todos", 0), (markup.said(f"#{todos.call}", form) + "\n" for form in forms)
        if any(self.is_new(task.step) for task in tasks.values()):
            shown = [(n, task) for n, task in tasks.items() if self.is_folded(task.step)]
            for place, (name, task) in sorted(
                enumerate(shown, 1), key=lambda p: p[1][1].status == "completed"
            ):
                line = f"Task {name} [{task.status}] {task.subject}"
                more = (
                    f": {task.description}"
                    if task.description and task.status != "completed"
                    else ""
                )
                yield (
                    ("todos", place),
                    (f"{_one_line(text, 600)}\n" for text in (line + more, line)),
                )

    def jobs(self) -> Claims:
        for name, job in reversed(self._state.jobs.items()):
            if self.is_new(job.step):
                known_as = "" if name.startswith("#") else f", with the id {escape(name)}"
                yield ("jobs", job.step), [f"#{job.step} {_what(job)}{known_as}\n"]

    def changed(self) -> list[tuple[str, str]]:
        """The latest first. A file that is also known by a longer path is named only by that."""
        changes = self._state.changes
        found = [
            (path, change.kind)
            for path, change in reversed(changes.items())
            if self.is_folded(change.since) and change.step > self._since
        ]
        longer: dict[tuple[str, str], list[str]] = {}
        for path, kind in found:
            if path.startswith("/"):
                longer.setdefault((path.rpartition("/")[2], kind), []).append(path)
        return [
            (path, kind)
            for path, kind in found
            if not any(
                o.endswith(f"/{path}") for o in longer.get((path.rpartition("/")[2], kind), ())
            )
        ]

    def changes(self, *, by_name: bool) -> Claims:
        for path, kind in self.changed():
            folder, _, name = path.rpartition("/")
            is_short = by_name and len(folder) > 3
            yield (kind, path), [f"{passages.label(f'…/{name}' if is_short else path)}\n"]

    def read(self) -> Claims:
        for path, file in reversed(self._state.files.items()):
            is_listed = f"\n{passages.label(path)}\n" in self._front
            if path not in self._state.changes and self.is_new(file.used) and not is_listed:
                yield ("read", path), [f"{passages.label(path)}\n"]

    def _ended(self, told: Container[int] = ()) -> list[Run]:
        """The latest first."""
        found = []
        for run in reversed(self._state.runs.values()):
            last = run.mended_by[0] if run.mended_by else run.step
            if self.is_new(last) and (run.is_open_failure or run.step not in told):
                found.append(run)
        return found

    def failures(self) -> Claims:
        # An open failure is what the work turns on.
        failing = [run for run in self._ended() if run.is_open_failure]
        for run in [*[run for run in failing if run.check][:2], *failing[:1]]:
            yield ("runs", run.step), (self._line(run, in_full=full) for full in (True, False))

    def runs(self, told: Container[int]) -> Claims:
        """Without the steps that the story has `told`."""
        ended = self._ended(told)
        last_check = [run for run in ended if run.check][:1]
        # A check can be run again at no risk, and a one-off command cannot.
        ended.sort(key=lambda run: (run not in last_check, bool(run.check) or not run.is_command))
        for run in ended:
            yield ("runs", run.step), [self._line(run, in_full=False)]

    def _line(self, run: Run, *, in_full: bool) -> str:
        changes = (c for c in self._state.changes.values() if c.kind != "refused")
        is_old = bool(run.check) and any(run.step < c.step <= self._last for c in changes)
        return run_line(run, in_full=in_full, is_old=is_old)


def run_line(run: Run, *, in_full: bool, is_old: bool = False) -> str:
    """What was run and how it ended. `is_old` says that files have been changed since."""
    outcome, lines = run.ending.outcome, run.ending.lines
    if not in_full:
        lines = run.ending.faults[:1] or lines[-1:]
    if not run.has_result:
        how = "has no result, so its outcome is unknown"
    elif run.ending.is_refused:
        how = "was refused, and did not run"
    elif run.mended_by:
        later = _one_line(run.mended_by[1], _COMMAND_WIDTH)
        how, lines = f"failed; later `{later}` succeeded in #{run.mended_by[0]}", ()
    elif outcome is Outcome.FAILED:
        how = f"failed, with the same error as in #{run.failed_in}" if run.failed_in else "failed"
    elif outcome is Outcome.SUCCEEDED:
        how = "succeeded"
    else:
        how = "gave no status" if lines else "gave no status and no output"
    how += ", before later edits" if is_old and not run.mended_by else ""
    told = "".join(f"  > {line if in_full else one_line(line, _OUTPUT_WIDTH)}\n" for line in lines)
    return f"#{run.step} {_what(run)} {how}\n{escape(told)}"


def _what(run: Run) -> str:
    folder = run.folder.strip().rpartition("/")[2]
    where = f"in …/{passages.label(folder)}: " if folder else ""
    return f"{where}`{_one_line(run.what, _COMMAND_WIDTH)}`"


def _one_line(text: str, width: int) -> str:
    """Escaped, and with the marker if it is cut, since the model may copy it."""
    line = one_line(text, width)
    is_cut = line.endswith(" …")
    return f"{escape(line.removesuffix('…'))}{GAP}" if is_cut else escape(line)
