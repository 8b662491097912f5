"""An agent's checkpoints: taken around its steps, and undone only while it is not running."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from fanfold.agent import journal
from fanfold.agent.driver import Halt
from fanfold.agent.journal import Phase
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, NotFound, Refused
from fanfold.sandbox import (
    BETWEEN_STEPS,
    Checkpoints,
    FileChange,
    Point,
    Sandbox,
    Undone,
    outline,
    store_files,
)
from fanfold.store import checkpoint_files, events, locks

_MOST_NAMED = 40


def private_paths(chat: Conversation) -> list[Path]:
    """What neither tools nor checkpoints may see: the store, and what the user has hidden."""
    with chat.log() as log:
        named = filter(None, journal.setting(log, "hidden").split("\n"))
    location = chat.database.location
    return [*store_files(location), checkpoint_files.folder_for(location), *map(Path, named)]


def checkpoints_of(chat: Conversation, *, create: bool = False) -> Checkpoints:
    with chat.log() as log:
        first, latest = events.after(log, "folder", most=1), events.last(log, "folder")
    if latest:
        # The time tells this agent from a namesake in a store that has since been deleted.
        key = checkpoint_files.digest(os.fsencode(f"{first[0].at} {latest.text}")).hex()[:16]
        file = checkpoint_files.folder_for(chat.database.location) / f"{chat.id}-{key}.db"
        if create or file.exists():
            return Checkpoints(file, Path(latest.text), private_paths(chat))
    raise NotFound(f"{chat.name!r} has no checkpoints")


def best_checkpoint(chat: Conversation) -> Point:
    with chat.log() as log:
        best = journal.best_score(log)
    if not (best and best.checkpoint):
        raise NotFound(f"{chat.name!r} has no best checkpoint: that needs a score, from --score")
    return best.checkpoint


def undo(chat: Conversation, to: Point) -> Undone:
    """The model is told at its next step, or it would believe in work that is gone."""
    with locks.held(chat.database, chat.id) as got:
        if not got:
            raise Refused("one_driver", f"{chat.name!r} is running: stop it before you undo")
        with chat.log() as log:
            steps = journal.steps_taken(log)
        with closing(checkpoints_of(chat)) as checkpoints:
            undone = checkpoints.undo(to, steps)
        if undone.changes:
            names = _listed([change.path for change in outline(undone.changes)])
            told = (
                f"I put the folder back as it was after step {to}, which changed {names}. "
                "Look at the files again, and carry on from there."
            )
            with chat.database.commit(chat.id, "undo") as commit:
                events.add(commit, "said", told)
                journal.add_undo(commit, to)
    return undone


class Checkpointer:
    """Records the folder just before each tool changes it, and after each step.

    What it cannot copy it has the sandbox protect. If it cannot record at all, no tool runs.
    """

    def __init__(self, chat: Conversation, sandbox: Sandbox, notify: Callable[[str], None]) -> None:
        self._chat, self._sandbox, self._notify = chat, sandbox, notify
        self._checkpoints: Checkpoints | None = None
        self._named: set[Path] = set()
        self._step = 1
        self._is_changing = False
        self.jobs_run: Callable[[], bool] = lambda: False

    def before_step(self, step: int) -> None:
        self._step, self._is_changing = step, False
        if self._checkpoints is None:
            self._record(step - 1, BETWEEN_STEPS)
            self._protect()

    def before_change(self) -> None:
        """What people changed while the model thought is not this step's doing."""
        note = f"part of step {self._step}" if self._is_changing else BETWEEN_STEPS
        # A job may be writing a large file of its own, and a new sandbox would end it.
        if self._record(self._step - 1, note) and not (self._is_changing or self.jobs_run()):
            self._protect()
        self._is_changing = True

    def after_step(self, step: int) -> None:
        if self._is_changing:
            self._record(step, "")

    def mark(self, step: int, note: str = BETWEEN_STEPS) -> Point | None:
        """The checkpoint that holds the folder as it is now, after that step."""
        self._record(step, note)
        return self._checkpoints.latest() if self._checkpoints else None

    def restore(self, to: Point, keep: Path) -> str:
        """An undo that the model asks for. It cannot change what is read-only to the model."""
        self.before_change()
        assert self._checkpoints and self._sandbox.folder
        root = self._sandbox.folder
        guarded = [p.relative_to(root) for p in self._sandbox.read_only if p.is_relative_to(root)]
        undone = self._checkpoints.undo(to, self._step - 1, keep=[keep, *guarded])
        if undone.left:
            raise FanfoldError(f"these could not be put back: {_listed(list(undone.left))}")
        return _listed([change.path for change in outline(undone.changes)])

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()

    def _record(self, step: int, note: str) -> list[FileChange]:
        try:
            self._checkpoints = self._checkpoints or checkpoints_of(self._chat, create=True)
            return self._checkpoints.record(step, note)
        except FanfoldError as error:
            advice = "so its changes could not be undone. --no-checkpoints works without"
            raise Halt(Phase.FAILED, f"{error}, {advice}") from None

    def _protect(self) -> None:
        assert self._checkpoints
        if uncopied := [path for path in self._checkpoints.uncopied() if path not in self._named]:
            self._sandbox.protect(uncopied)
            fate = "are read-only to the agent"
            if not self._sandbox.confined:
                fate = "are read-only to the file tools, but with no sandbox not to commands"
            self._notify(f"these have no copy for an undo, so they {fate}: {_listed(uncopied)}")
        if caches := [path for path in self._checkpoints.caches() if path not in self._named]:
            self._notify(f"these are marked as caches, and have no copy: {_listed(caches)}")
        self._named.update(uncopied, caches)


def _listed(paths: Sequence[Path]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" * (len(paths) > _MOST_NAMED)
    return ", ".join(repr(str(path)) for path in paths[:_MOST_NAMED]) + more
