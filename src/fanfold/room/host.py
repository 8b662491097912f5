"""Keeps the rooms running: wakes the model, watches the store, and does what is owed.

A room's replies are given one at a time, oldest first, across every process on the store.
"""

import logging
import re
import secrets
import threading
import time
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Self

from fanfold import turns
from fanfold.conversation import despite_outage
from fanfold.errors import FanfoldError, InvalidInput, NotFound, Refused, StoreError
from fanfold.library import Store
from fanfold.room.bot import Attention
from fanfold.room.room import Room, speak, warn
from fanfold.store import Database, Notice, Task, changes, events, rooms, tasks

LOBBY = "lobby"
FIRST_BUDGET = 500  # Small, so that a newcomer soon sees a fold.

_SYSTEM = " in a group chat. Answer the last message, briefly and in your own voice."
_PUBLISHED = "published"
_TICK_SECONDS = 0.25
_SHORTEST_ROUND = 0.05  # Seconds. In a busy store, one look then serves for many commits.
_LONGEST_ROUND = 5
_SECONDS_TO_WAKE = 2
_log = logging.getLogger(__name__)
LEASE_SECONDS = 9.0
SHARING_SECONDS = 0.1
"""How often the pages of other processes get more of a reply."""


class Host:
    """Opens the lobby and the other rooms named. No other conversation is ever a room."""

    def __init__(
        self, store: Store, attention: Attention, names: Iterable[str] = (), *, lobby: bool = True
    ) -> None:
        self.store = store
        self.voice = attention.voice
        self.limits = attention.limits
        names = (LOBBY, *names) if lobby else names
        self.rooms = {name: _open(store, name, attention) for name in names}
        self.database = store.database
        self.listeners: list[Callable[[int | None], None]] = []
        """Called from any thread, with a room's conversation when more of a reply has come, and
        with None when anything may have been committed."""
        self._by_id = {room.chat.id: room for room in self.rooms.values()}
        self._leases = Leases(self.database)
        self._running: dict[tasks.Id, Task] = {}
        self._in_touch_until = time.monotonic() + _LONGEST_ROUND
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def room(self, name: str) -> Room:
        if name not in self.rooms:
            raise NotFound(f"there is no room named {name!r}")
        return self.rooms[name]

    @property
    def is_in_touch(self) -> bool:
        """Whether the store has answered lately. Asking never waits for it."""
        return time.monotonic() < self._in_touch_until

    def __enter__(self) -> Self:
        waking = threading.Thread(target=self._wake, daemon=True)
        waking.start()
        waking.join(_SECONDS_TO_WAKE)  # Enough to learn a server's window and price.
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._watcher.join()
        with suppress(StoreError):
            self._leases.release(list(self._running.values()))

    def _changed(self, conversation: int | None) -> None:
        for listener in self.listeners:
            listener(conversation)

    def _wake(self) -> None:
        try:
            if self.voice.model:
                model = self.voice.wake()
                for room in self.rooms.values():  # The page must show what this model would get.
                    turns.adapt(room.chat, model, partial(warn, room))
        except FanfoldError as error:
            _log.error("the model is not ready, and the next mention will try it again: %s", error)

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                with self.database.watch() as wait:
                    while not self._stopping.is_set():
                        started = time.monotonic()
                        self._look()
                        self._stopping.wait(started + _SHORTEST_ROUND - time.monotonic())
                        wait(SHARING_SECONDS if self._running else _TICK_SECONDS)
            except Exception as error:  # Whatever it was, replies must resume once it has passed.
                _log.error("cannot watch the store, and will try again: %s", error)
                self._in_touch_until = 0
                self._leases.observe([])  # The holders could not have beaten either.
                self._stopping.wait(1)

    def _look(self) -> None:
        """Start each task that nobody holds, keep ours, and show what others are writing."""
        with self.database.reading() as connection:
            due = tasks.due(connection, self._by_id)
            purged = self._by_id.keys() - changes.heads(connection, self._by_id).keys()
        for conversation in purged:
            self._reopen(conversation)
        self._changed(None)
        self._leases.observe(due)
        self._overhear(due)
        ours = [task for task in due if task.id in self._running]
        self._leases.renew({task: self._by_id[task.conversation].own(task) for task in ours})
        for task in due:
            if task not in ours and self._leases.take(task):
                self._running[task.id] = task
                threading.Thread(target=self._perform, args=(task,), daemon=True).start()
        self._in_touch_until = time.monotonic() + _LONGEST_ROUND

    def _reopen(self, purged: int) -> None:
        """A room outlives its conversation, and starts again empty."""
        old = self._by_id[purged]
        try:
            check_public(self.store, old.chat.name, ())
        except Refused:  # A private conversation has taken its name meanwhile.
            del self.rooms[old.chat.name], self._by_id[purged]
            return
        room = self.rooms[old.chat.name] = _open(self.store, old.chat.name, old.attention)
        self._by_id[room.chat.id] = room
        del self._by_id[purged]

    def _overhear(self, due: list[Task]) -> None:
        live = {
            task.conversation: {task.seq: task.written or ""}
            for task in due
            if task.kind in tasks.SPEAKING and self._leases.is_live(task)
        }
        for conversation, room in self._by_id.items():
            if room.overheard != (heard := live.get(conversation, {})):
                room.overheard = heard
                self._changed(conversation)

    def _perform(self, task: Task) -> None:
        room = self._by_id[task.conversation]
        try:
            if task.kind in tasks.SPEAKING:
                speak(room, task, partial(self._changed, task.conversation))
            else:
                room.attention.consider(room.chat, task)
        except Exception as error:
            if not self._stopping.is_set():  # One cut off by a shutdown is still owed.
                bug = not isinstance(error, FanfoldError)
                where = {"details": {"conversation": task.conversation}}
                _log.error(
                    "%s #%d: %s", room.chat.name, task.message, error, exc_info=bug, extra=where
                )
                # So is one that the store cut off. It is tried again once its lease has lapsed.
                if not isinstance(error, StoreError):
                    with suppress(NotFound, Refused, StoreError):
                        despite_outage(partial(_give_up, room, task, error))
        finally:
            del self._running[task.id]


def check_name(name: str) -> None:
    """A room's name goes in links, and the model's follows an @."""
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise InvalidInput(f"{name!r} is not a name: use up to 40 letters, digits and hyphens")


def check_public(store: Store, name: str, to_publish: Container[str]) -> None:
    """Anyone can read a room, so a conversation that was never one needs the operator's word."""
    if name in to_publish or name not in store:
        return
    with store.conversation(name).log() as log:
        if not (log.is_empty() or events.last(log, _PUBLISHED)):
            raise Refused(
                "private",
                f"{name!r} is a private conversation, and anyone can read a room. "
                f"To make all its history public, give --publish {name}",
            )


def _open(store: Store, name: str, attention: Attention) -> Room:
    """Make a conversation a room. A budget or system prompt that someone chose for it stays."""
    chat = store.conversation(name)
    with chat.log() as log:
        settings, is_published = log.settings(), events.last(log, _PUBLISHED)
    if not is_published:
        with chat.edit("publish") as edit:
            events.add(edit.commit, _PUBLISHED)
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
        text = f"the {who} failed to answer; the server's log says why"
        notice = Notice(task.message, f"{who}_failed", text)
    if task.kind == "rate":  # Its first rating stands, and it may bear a notice that matters more.
        notice = notice._replace(message=None)
    with room.chat.edit(task.kind) as edit:
        tasks.finish(edit.commit, task)
        rooms.notify(edit.commit, notice)


class Leases:
    """Which process does each task. One whose holder has stopped beating passes to any other.

    Each watcher times silence by its own monotonic clock, so no two machines need agree on the
    time. For use by one thread.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._name = secrets.token_hex(8)
        self._last_beats: dict[tuple[tasks.Id, int], float] = {}
        self._renewed = 0.0

    def observe(self, due: list[Task]) -> None:
        """Note when each beat was first seen. With no tasks, forget them all."""
        now, beats = time.monotonic(), ((task.id, task.beat) for task in due)
        self._last_beats = {beat: self._last_beats.get(beat, now) for beat in beats}

    def is_live(self, task: Task) -> bool:
        return task.holder is not None and self._silence(task) < LEASE_SECONDS

    def take(self, task: Task) -> bool:
        if self.is_live(task):
            return False
        with self._database.writing() as connection:
            return tasks.take(connection, task, self._name)

    def renew(self, running: Mapping[Task, str | None]) -> None:
        """Beat in good time, and sooner for a reply that has grown."""
        wanted = sorted(
            task
            for task, written in running.items()
            if task.holder == self._name
            and (self._silence(task) > LEASE_SECONDS / 3 or (written and written != task.written))
        )
        if wanted and time.monotonic() - self._renewed >= SHARING_SECONDS:
            with self._database.writing() as connection:
                for task in wanted:
                    tasks.beat(connection, task, self._name, running[task])
                changes.wake_watchers(connection)
            self._renewed = time.monotonic()

    def release(self, held: list[Task]) -> None:
        """So that the next process need not wait for these to lapse."""
        for task in held:
            with self._database.writing() as connection:
                tasks.release(connection, task, self._name)

    def _silence(self, task: Task) -> float:
        return time.monotonic() - self._last_beats[task.id, task.beat]
