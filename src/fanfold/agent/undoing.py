"""An agent's checkpoints: taken around its steps, and undone only while it is not running."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fanfold.agent import copies
from fanfold.agent.checkpoints import BETWEEN_STEPS, Checkpoints, Point, Undone
from fanfold.agent.controls import Controls
from fanfold.agent.sandbox import store_files
from fanfold.errors import FanfoldError, NotFound, Refused
from fanfold.store import events, locks
from fanfold.window.conversation import Conversation, keeper_of

_WAITED_SECONDS = 0.25
_MOST_NAMED = 8


def private_paths(chat: Conversation) -> list[Path]:
    """What neither tools nor checkpoints may see: the store, and what the user has hidden."""
    with keeper_of(chat).log() as log:
        hidden = events.last(log, "hidden")
    named = filter(None, hidden.text.split("\n") if hidden else ())
    location = keeper_of(chat).database.location
    return [*store_files(location), copies.folder_for(location), *map(Path, named)]


def checkpoints_of(chat: Conversation, *, create: bool = False) -> Checkpoints:
    keeper = keeper_of(chat)
    with keeper.log() as log:
        first, latest = events.after(log, "folder", most=1), events.last(log, "folder")
    if latest:
        # The time tells this agent from a namesake in a store that has since been deleted.
        key = copies.digest(os.fsencode(f"{first[0].at} {latest.text}")).hex()[:16]
        file = copies.folder_for(keeper.database.location) / f"{keeper.conversation}-{key}.db"
        if create or file.exists():
            return Checkpoints(file, Path(latest.text), private_paths(chat))
    raise NotFound(f"{chat.name!r} has no checkpoints")


def undo(chat: Conversation, to: Point) -> Undone:
    """The model is told at its next step, or it would believe in work that is gone."""
    keeper, controls = keeper_of(chat), Controls(chat)
    with locks.held(keeper.database, keeper.conversation) as got:
        if not got:
            raise Refused("one_driver", f"{chat.name!r} is running: stop it before you undo")
        steps = controls.status().steps
        with closing(checkpoints_of(chat)) as checkpoints:
            undone = checkpoints.undo(to, steps)
        if undone.changes:
            names = ", ".join(repr(str(change.path)) for change in undone.changes[:_MOST_NAMED])
            controls.say(
                f"I put the folder back as it was after step {to}, which changed {names}"
                f"{' and more' * (len(undone.changes) > _MOST_NAMED)}. "
                "Look at the files again, and carry on from there."
            )
    return undone


class Recorder:
    """A step's hooks. If checkpoints fail, people are told once and the work goes on."""

    def __init__(self, chat: Conversation, notify: Callable[[str], None]) -> None:
        self._chat, self._notify = chat, notify
        self._checkpoints: Checkpoints | None = None
        self._failed = False
        self._recorded = -float("inf")

    def before_step(self, step: int) -> None:
        """What people changed while it waited, or was not running, is not this step's doing."""
        if time.monotonic() > self._recorded + _WAITED_SECONDS:
            self._record(step - 1, BETWEEN_STEPS)

    def after_step(self, step: int) -> None:
        self._record(step, "")

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()

    def _record(self, step: int, note: str) -> None:
        if self._failed:
            return
        try:
            self._checkpoints = self._checkpoints or checkpoints_of(self._chat, create=True)
            self._checkpoints.record(step, note)
        except FanfoldError as error:
            self._failed = True
            self._notify(f"checkpoints are off for the rest of this run: {error}")
        self._recorded = time.monotonic()
