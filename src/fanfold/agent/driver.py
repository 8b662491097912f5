"""The one process that drives an agent: its lock, its commits, and its ear for orders."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from fanfold.agent import journal
from fanfold.agent.journal import Order, Phase
from fanfold.conversation import Conversation, Edit
from fanfold.errors import Refused
from fanfold.models.failures import Failure
from fanfold.retry import retrying
from fanfold.store import events, locks

T = TypeVar("T")

POLL_SECONDS = 0.05
FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_DOUBTFUL_TRIES = 10


class Halt(Exception):
    """Ends a step early. Not a `FanfoldError`, so nothing on the way up takes it for a failure."""

    def __init__(self, state: Phase, reason: str = "") -> None:
        self.state, self.reason = state, reason


class Driver:
    def __init__(self, chat: Conversation, attended: bool) -> None:
        self.chat = chat
        self.attended = attended
        """Whether a person can be expected to answer."""
        self.deadline = math.inf
        self._stopping = False
        self._mail = 0
        self._order: Order | None = None
        self._listened = -math.inf
        with self.chat.database.commit(self.chat.id, "run") as commit:
            events.add(commit, "run")
        self._run = self._ordered = commit.seq

    @classmethod
    @contextmanager
    def of(cls, chat: Conversation, *, attended: bool = False) -> Iterator["Driver"]:
        with locks.held(chat.database, chat.id) as got:
            if not got:
                raise _taken(chat)
            yield cls(chat, attended)

    # Commits

    def check_lock(self, edit: Edit) -> None:
        """The lock can be lost, as when a database restarts. Then the newer driver wins."""
        if events.after(edit.commit, "run", self._run, most=1):
            raise _taken(self.chat)

    @contextmanager
    def edit(self, action: str) -> Iterator[Edit]:
        with self.chat.edit(action) as edit:
            self.check_lock(edit)
            yield edit

    def commit(self, action: str, change: Callable[[Edit], T]) -> T:
        def checked(edit: Edit) -> T:
            self.check_lock(edit)
            return change(edit)

        return self.chat.commit(action, checked)

    def announce(self, state: Phase, reason: str = "") -> None:
        self.commit("status", lambda edit: journal.announce(edit.commit, state, reason))

    def notify(self, text: str) -> None:
        self.commit("notice", lambda edit: events.add(edit.commit, "notice", text))

    def state(self) -> Phase:
        with self.chat.log() as log:
            return journal.status(log).state

    def remembered(self, name: journal.Setting, given: str | None = None) -> str:
        """A setting that stays as it was unless it is given again."""
        with self.chat.log() as log:
            known = journal.setting(log, name)
        if given is None or given == known:
            return known
        self.commit(name, lambda edit: journal.remember(edit.commit, name, given))
        return given

    # Orders

    def stop(self) -> None:
        """Safe in a signal handler, which must not touch the store."""
        self._stopping = True

    def listen(self, *, now: bool = False) -> None:
        if now or time.monotonic() > self._listened + POLL_SECONDS:
            with self.chat.log() as log:
                said = [e.seq for kind in ("said", "goal") for e in events.latest(log, kind, 1)]
                self._mail = max(said) if max(said, default=0) > journal.heard_up_to(log) else 0
                for seq, order in journal.orders_after(log, self._ordered):
                    self._ordered, self._order = seq, order
                    self._stopping |= order is Order.STOP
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
        return self._order is Order.PAUSE

    def resumed_since(self, seq: int) -> bool:
        self.listen()
        return self._order is Order.RESUME and self._ordered > seq

    def must_end(self) -> bool:
        """Whether a running command is to be killed."""
        return self.stopping() or time.monotonic() > self.deadline

    def heed(self) -> None:
        """Halt, if there is a reason to."""
        if self.stopping():
            raise Halt(Phase.STOPPED)
        if self.paused():
            raise Halt(Phase.PAUSED)
        if self.must_end():
            raise Halt(Phase.LIMITED, "its time is up")

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.heed()
            time.sleep(POLL_SECONDS)

    def approve(self, command: str) -> bool:
        """Ask whoever is there whether a command may run."""
        if not self.attended:
            self.announce(
                Phase.FAILED,
                "a command needs approval, and there is nobody to ask. Run this in a terminal or "
                "with --wait. To do without approval, drop --ask, and install bubblewrap or pass "
                "--yes",
            )
            return False
        self.announce(Phase.ASKING, command)
        answer = None
        while answer is None and not self.must_end():
            time.sleep(POLL_SECONDS)
            with self.chat.log() as log:
                answer = journal.approval(log)
        self.announce(Phase.WORKING)
        return bool(answer)


def _taken(chat: Conversation) -> Refused:
    return Refused("one_driver", f"another process is already running the agent {chat.name!r}")


def retrying_outages(driver: Driver, call: Callable[[], T]) -> T:
    """Make a call, again and again while the server is down, busy or breaking off."""
    waited = False

    def worth_it(error: BaseException, tries: int) -> bool:
        if not isinstance(error, Failure):
            return False
        return error.transient or (error.status is None and tries <= _DOUBTFUL_TRIES)

    def announce(error: BaseException, pause: float) -> None:
        nonlocal waited
        if not waited:
            driver.announce(Phase.WAITING, str(error))
        waited = True

    result = retrying(
        worth_it,
        first_pause=FIRST_PAUSE,
        longest_pause=_LONGEST_PAUSE,
        on_retry=announce,
        sleep=driver.sleep,
    )(call)
    if waited and driver.state() is Phase.WAITING:
        driver.announce(Phase.WORKING)
    return result
