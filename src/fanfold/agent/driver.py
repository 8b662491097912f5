"""The one process that drives an agent: its lock, its commits, and its ear for orders."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fanfold.agent.controls import Order, State, announce, heard_up_to, state_of
from fanfold.errors import Refused
from fanfold.store import events, locks
from fanfold.window.conversation import Conversation, keeper_of
from fanfold.window.edit import Edit

T = TypeVar("T")

POLL_SECONDS = 0.05


class Halt(Exception):
    """Ends a step early. Not a `FanfoldError`, so nothing on the way up takes it for a failure."""

    def __init__(self, state: State, reason: str = "") -> None:
        self.state, self.reason = state, reason


class Driver:
    def __init__(self, chat: Conversation, attended: bool) -> None:
        self.chat, self.keeper = chat, keeper_of(chat)
        self.attended = attended
        """Whether a person can be expected to answer."""
        self.deadline = math.inf
        self._stopping = False
        self._mail = 0
        self._order: events.Event | None = None
        self._listened = -math.inf
        with self.keeper.database.commit(self.keeper.conversation, "run") as commit:
            events.add(commit, "run")
        self._run = commit.seq

    @classmethod
    @contextmanager
    def of(cls, chat: Conversation, *, attended: bool = False) -> Iterator["Driver"]:
        keeper = keeper_of(chat)
        with locks.held(keeper.database, keeper.conversation) as got:
            if not got:
                raise _taken(chat)
            yield cls(chat, attended)

    # Commits

    @contextmanager
    def edit(self, action: str) -> Iterator[Edit]:
        with self.keeper.edit(action) as edit:
            # The lock can be lost, as when a database restarts. Then the newer driver wins.
            if events.after(edit.commit, "run", self._run, most=1):
                raise _taken(self.chat)
            yield edit

    def commit(self, action: str, change: Callable[[Edit], T]) -> T:
        """Make a change, even while the server that counts tokens is down."""

        def attempt() -> T:
            with self.edit(action) as edit:
                return change(edit)

        return self.keeper.despite_outage(attempt)

    def announce(self, state: State, reason: str = "") -> None:
        self.commit("status", lambda edit: announce(edit.commit, state, reason))

    def notify(self, text: str) -> None:
        self.commit("notice", lambda edit: events.add(edit.commit, "notice", text))

    def state(self) -> State:
        with self.keeper.log() as log:
            return state_of(log)

    # Orders

    def stop(self) -> None:
        """Safe in a signal handler, which must not touch the store."""
        self._stopping = True

    def listen(self, *, now: bool = False) -> None:
        if now or time.monotonic() > self._listened + POLL_SECONDS:
            with self.keeper.log() as log:
                said = [e.seq for kind in ("said", "goal") for e in events.latest(log, kind, 1)]
                self._mail = max(said) if max(said, default=0) > heard_up_to(log) else 0
                seen = self._order.seq if self._order else self._run
                for self._order in events.after(log, "control", seen):
                    self._stopping |= self._order.number == Order.STOP
            self._listened = time.monotonic()

    def has_mail(self, since: int = 0) -> bool:
        """Whether a message or a goal that came after that commit waits to be heard."""
        self.listen()
        return self._mail > since

    def stopping(self) -> bool:
        self.listen()
        return self._stopping

    def paused(self) -> bool:
        self.listen()
        return self._order is not None and self._order.number == Order.PAUSE

    def resumed_since(self, seq: int) -> bool:
        self.listen()
        order = self._order
        return order is not None and order.number == Order.RESUME and order.seq > seq

    def must_end(self) -> bool:
        """Whether a running command is to be killed."""
        return self.stopping() or time.monotonic() > self.deadline

    def heed(self) -> None:
        """Halt, if there is a reason to."""
        if self.stopping():
            raise Halt(State.STOPPED)
        if self.paused():
            raise Halt(State.PAUSED)
        if self.must_end():
            raise Halt(State.LIMITED, "its time is up")

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.heed()
            time.sleep(POLL_SECONDS)

    def approve(self, command: str) -> bool:
        """Ask whoever is there whether a command may run without a sandbox."""
        if not self.attended:
            self.announce(
                State.FAILED,
                "there is no sandbox, and nobody to ask before running a command. Install "
                "bubblewrap, run this in a terminal, or pass --yes",
            )
            return False
        self.announce(State.ASKING, command)
        answers: list[events.Event] = []
        while not (answers or self.must_end()):
            time.sleep(POLL_SECONDS)
            with self.keeper.log() as log:
                (asked,) = events.latest(log, "status", 1)
                answers = events.after(log, "approval", asked.seq, 1)
        self.announce(State.WORKING)
        return bool(answers and answers[0].number)


def _taken(chat: Conversation) -> Refused:
    return Refused("one_driver", f"another process is already running the agent {chat.name!r}")
