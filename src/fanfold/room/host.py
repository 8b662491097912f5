"""Keeps the rooms running: wakes the model, watches the store, and does what is owed.

A room's replies are given one at a time, oldest first, across every process on the store.
"""

import logging
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Self

from fanfold.errors import FanfoldError, InvalidInput, NotFound, Refused, StoreError
from fanfold.room.attention import Attention
from fanfold.room.room import Room
from fanfold.room.speaking import speak
from fanfold.store import remarks, spending, tasks
from fanfold.store.log import Log
from fanfold.store.remarks import Notice
from fanfold.store.tasks import Task
from fanfold.turns import sizing
from fanfold.window.conversation import keeper_of
from fanfold.window.library import Store

LOBBY = "lobby"
FIRST_BUDGET = 500  # Small, so that a newcomer soon sees a fold.
LEASE = timedelta(seconds=9)

_SYSTEM = " in a group chat. Answer the last message, briefly and in your own voice."
_AT_ONCE = {tasks.SPEAKING: 1, tasks.LISTENING: 4}
_TICK_SECONDS = 0.25
_SECONDS_TO_WAKE = 2
_log = logging.getLogger(__name__)


class Host:
    """Opens the lobby and the other rooms named. No other conversation is ever a room."""

    def __init__(self, store: Store, attention: Attention, names: Iterable[str] = ()) -> None:
        self.store = store
        self.voice = attention.voice
        self.limits = attention.limits
        self.rooms = {name: _open(store, name, attention) for name in (LOBBY, *names)}
        self.database = self.rooms[LOBBY].keeper.database
        self.listeners: list[Callable[[], None]] = []
        """Called from any thread, whenever something may have changed."""
        self._running: set[tuple[Room, tuple[int, str]]] = set()
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def room(self, name: str) -> Room:
        if name not in self.rooms:
            raise NotFound(f"there is no room named {name!r}")
        return self.rooms[name]

    def __enter__(self) -> Self:
        waking = threading.Thread(target=self._wake, daemon=True)
        waking.start()
        waking.join(_SECONDS_TO_WAKE)  # Enough to learn a server's window and price.
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._watcher.join()
        with suppress(StoreError):  # So that the next process need not wait for these to lapse.
            for room, task in self._due():
                if (room, task.id) in self._running:
                    self._lease(room, task, datetime.now(UTC))

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()

    def _wake(self) -> None:
        try:
            if self.voice.model:
                model = self.voice.wake()
                for room in self.rooms.values():  # The page must show what this model would get.
                    sizing.adapt(room.keeper, model, _log.warning)
        except FanfoldError as error:
            _log.error("the model is not ready, and the next mention will try it again: %s", error)

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                with self.database.watch() as wait:
                    while not self._stopping.is_set():
                        self._changed()
                        self._dispatch()
                        wait(_TICK_SECONDS)
            except Exception as error:  # Whatever it was, replies must resume once it has passed.
                _log.error("cannot watch the store, and will try again: %s", error)
                self._stopping.wait(1)

    def _due(self) -> list[tuple[Room, Task]]:
        due: list[tuple[Room, Task]] = []
        for room in self.rooms.values():
            with room.keeper.log() as log:
                for lane, most in _AT_ONCE.items():
                    due += ((room, task) for task in tasks.oldest(log, lane, most))
        return due

    def _dispatch(self) -> None:
        """Start each task that nobody holds, and renew our own leases in good time."""
        for room, task in self._due():
            now, ours = datetime.now(UTC), (room, task.id) in self._running
            wanted = task.lease - now < (LEASE * 2 / 3 if ours else timedelta())
            if wanted and self._lease(room, task, now + LEASE) and not ours:
                self._running.add((room, task.id))
                threading.Thread(target=self._perform, args=(room, task), daemon=True).start()

    def _lease(self, room: Room, task: Task, until: datetime) -> bool:
        with self.database.writing() as connection:
            return tasks.lease(Log(connection, room.keeper.conversation), task, until)

    def _perform(self, room: Room, task: Task) -> None:
        try:
            if task.kind in tasks.SPEAKING:
                speak(room, task, self._changed)
            else:
                room.attention.consider(room.keeper, task)
        except Exception as error:
            if not self._stopping.is_set():  # One cut off by a shutdown is still owed.
                bug = not isinstance(error, FanfoldError)
                _log.error("%s #%d: %s", room.chat.name, task.message, error, exc_info=bug)
                with suppress(Refused, StoreError):
                    room.keeper.despite_outage(partial(_give_up, room, task, error))
        finally:
            self._running.discard((room, task.id))


def check_name(name: str) -> None:
    """A room's name goes in links, and the model's follows an @."""
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise InvalidInput(f"{name!r} is not a name: use up to 40 letters, digits and hyphens")


def _open(store: Store, name: str, attention: Attention) -> Room:
    """Make a conversation a room. A budget or system prompt that someone chose for it stays."""
    settings = keeper_of(store.conversation(name)).settings()
    stock = not settings.system or settings.system.endswith(_SYSTEM)
    chat = store.conversation(
        name,
        budget=None if settings.chosen_budget else FIRST_BUDGET,
        system=f"You are {attention.voice.name}, an assistant{_SYSTEM}" if stock else None,
    )
    return Room(chat, attention)


def _give_up(room: Room, task: Task, error: Exception) -> None:
    if isinstance(error, Refused):
        notice = Notice.of(error, task.message)
    else:  # The cause can name private hosts and paths, so it is for the operator alone.
        who = "model" if task.kind in tasks.SPEAKING else "judge"
        text = f"the {who} failed to answer; the server's terminal says why"
        notice = Notice(task.message, f"{who}_failed", text)
    if task.kind == "rate":  # Its first rating stands, and it may bear a notice that matters more.
        notice = notice._replace(message=None)
    with room.keeper.edit(task.kind) as edit:
        tasks.finish(edit.commit, task)
        remarks.notify(edit.commit, notice)
        if task.reservation:
            spending.settle(edit.commit.connection, task.reservation, 0)
