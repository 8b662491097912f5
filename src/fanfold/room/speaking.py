"""Giving a reply or an alternative that is owed, by way of an ordinary turn."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from fanfold import turns
from fanfold.errors import ModelError
from fanfold.models import Delta
from fanfold.room.room import Room
from fanfold.store import remarks, schema, tasks
from fanfold.store.remarks import Notice
from fanfold.store.tasks import Task
from fanfold.window.edit import Edit
from fanfold.window.keeper import Keeper
from fanfold.window.prompt import Prompt

_log = logging.getLogger(__name__)


class _Owed(turns.Hooks):
    """A turn that was promised in an earlier commit, and may have queued since."""

    task: Task

    def __init__(self, room: Room, task: Task) -> None:
        self._room = room
        self.task = task

    def prompt(self, keeper: Keeper) -> Prompt:
        """It ends with the message that earned it, said again if others have spoken since."""
        asked, prompt = self.task.message, keeper.prompt()
        if [s.id for s in prompt.segments if s.kind == "message"][-1:] == [f"m{asked}"]:
            return prompt
        prompt = keeper.prompt(self._room.chat.message(asked))
        again = [segment for segment in prompt.segments if segment.kind == "message"][-1]
        cue = replace(again, id="request", kind="repair", sources=(asked,))
        return replace(prompt, segments=tuple(cue if s is again else s for s in prompt.segments))

    @contextmanager
    def recording(self, keeper: Keeper) -> Iterator[Edit]:
        with keeper.edit(self.task.kind) as edit:
            tasks.finish(edit.commit, self.task)
            yield edit
            if self.task.kind == "reply":
                reply = edit.draft.messages[edit.draft.newest]
                edit.commit.add(schema.answers, message=reply.id, asked=self.task.message)
                self._room.attention.hear(edit, reply, rate_only=True)


def speak(room: Room, task: Task, changed: Callable[[], None]) -> None:
    def stream(delta: Delta) -> None:
        room.writing[task.seq] += delta.text
        changed()

    voice, model = room.voice, room.voice.wake()
    turn = (
        partial(turns.resend, room.chat, task.message, model, without=task.without)
        if task.without
        else partial(turns.ask, room.chat, None, model, summariser=voice.summariser)
    )
    room.writing[task.seq], before = "", room.keeper.settings().budget
    try:
        reply = turn(on_delta=stream, daily_cap=voice.daily_cap, hooks=_Owed(room, task))
    finally:
        del room.writing[task.seq]
    for notice in reply.notices:
        warn(room, notice)
    if (budget := reply.prompt.budget) < before and not task.without and reply.notices:
        text = f"the model refused a longer prompt, so for now the budget is {budget} tokens"
        with room.keeper.edit("notice") as edit:
            remarks.notify(edit.commit, Notice(task.message, "budget_lowered", text))


def warn(room: Room, notice: str) -> None:
    where = {"details": {"conversation": room.keeper.conversation}}
    _log.warning("%s: %s", room.chat.name, ModelError(notice), extra=where)
