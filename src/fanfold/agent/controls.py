"""How people reach an agent. The terminal, the page and IRC all use this and nothing else.

Everything goes through the store, so it works from any thread or process, and what is said to an
agent that is not running is there when it next runs.
"""

import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, InvalidInput, Refused
from fanfold.store import Commit, Log, events, locks

NEWS = ("said", "control", "step", "answer", "attempt", "notice", "status")
_AT_ONCE = 200
_WAKE_SECONDS = 0.1
_GATHERING_SECONDS = 0.1  # A step is several commits, and a look after each would slow it.


class Phase(IntEnum):
    """The numbers are stored."""

    WORKING = 1
    WAITING = 2
    """For the model's server."""
    ASKING = 3
    """Whether it may run a command, which is the status's reason."""
    PAUSED = 4
    REPEATING = 5
    """Paused, because it went on repeating itself after a warning."""
    LIMITED = 6
    IDLE = 7
    """The model only talks, and reports neither success nor failure."""
    DONE = 8
    STUCK = 9
    STOPPED = 10
    FAILED = 11

    def __str__(self) -> str:
        return self.name.lower()


class Order(IntEnum):
    PAUSE = 1
    RESUME = 2
    STOP = 3


@dataclass(frozen=True)
class AgentStatus:
    state: Phase
    reason: str
    seq: int
    """The commit that set the state."""
    steps: int
    goal: str
    unheard: int
    """Messages that will join at the next step."""
    running: bool
    """Whether a process drives it. If none does, the state is the last that was recorded."""


class News(NamedTuple):
    """
    said     a person's message, by `name`
    control  `name` asked it to pause, resume or stop
    status   it is now in `state`, with the reason as `text`
    notice   something that a person should know
    step     the model's reply in step `number`, with its calls written out, less any answer
    attempt  a call's result
    answer   what the model said to the person `name`
    """

    kind: str
    seq: int
    text: str
    name: str = ""
    state: Phase | None = None
    number: int | None = None


class Controls:
    def __init__(self, chat: Conversation) -> None:
        self.name = chat.name
        self._chat = chat

    def set_goal(self, text: str) -> None:
        """It replaces the earlier goal at the next step, unless it is the same."""
        if not text.strip():
            raise InvalidInput("the goal is empty")
        with self._chat.log() as log:
            latest = events.last(log, "goal")
        if not latest or latest.text != text:
            self._add("goal", text)

    def say(self, text: str, name: str = "") -> None:
        """It joins at the next step, with the user's authority: pass on only an owner's words."""
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput("there is nothing to say: the text is empty")
        self._add("said", text, name)

    def pause(self, name: str = "") -> None:
        """A model call is abandoned. A command is left to finish."""
        self._add("control", "pause", name, Order.PAUSE)

    def resume(self, name: str = "") -> None:
        self._add("control", "resume", name, Order.RESUME)

    def stop(self, name: str = "") -> None:
        """A model call is abandoned, a command is killed, and the process ends."""
        self._add("control", "stop", name, Order.STOP)

    def approve(self, asked: int, yes: bool, name: str = "") -> None:
        """Answer the `ASKING` status with this `seq`, so that no yes can reach a later command."""
        with self._chat.database.commit(self._chat.id, "approval") as commit:
            status = events.last(commit, "status")
            if not status or (status.seq, status.number) != (asked, Phase.ASKING):
                raise Refused("asking", "that command is not waiting for approval")
            events.add(commit, "approval", number=int(yes), author=name)

    def notify(self, text: str) -> None:
        """Tell people something. The model does not see it."""
        self._add("notice", text)

    def status(self) -> AgentStatus:
        with self._chat.log() as log:
            status, goal = events.last(log, "status"), events.last(log, "goal")
            steps, unheard = steps_taken(log), len(events.after(log, "said", heard_up_to(log)))
        return AgentStatus(
            Phase(status.number or 0) if status else Phase.STOPPED,
            status.text if status else "",
            status.seq if status else 0,
            steps,
            goal.text if goal else "",
            unheard,
            locks.is_held(self._chat.database, self._chat.id),
        )

    def notices(self, most: int) -> list[str]:
        """The latest, oldest first."""
        with self._chat.log() as log:
            return [event.text for event in events.latest(log, "notice", most)]

    def head(self) -> int:
        """Where to follow from, to hear only what is yet to happen."""
        with self._chat.log() as log:
            return log.head

    def follow(
        self, after: int, until: threading.Event, kinds: Collection[str] = NEWS
    ) -> Iterator[News]:
        """All news after that commit, in order. Once `until` is set it catches up and ends."""
        while True:
            try:
                for item in self._following(after, until, kinds):
                    after = item.seq
                    yield item
                return
            except FanfoldError:  # The store is away, which the agent reports.
                if until.wait(1):
                    return

    def _following(
        self, after: int, until: threading.Event, kinds: Collection[str]
    ) -> Iterator[News]:
        with self._chat.database.watch() as wake:
            while True:
                last_round = until.is_set()
                with self._chat.log() as log:
                    head = log.head
                    upto = min(head, after + _AT_ONCE)
                    found = news(log, kinds, after, upto) if upto > after else []
                yield from found
                if (after := upto) == head:
                    if last_round:
                        return
                    until.wait(_GATHERING_SECONDS)
                    wake(_WAKE_SECONDS)

    def _add(self, kind: str, text: str, name: str = "", number: int | None = None) -> None:
        with self._chat.database.commit(self._chat.id, kind) as commit:
            events.add(commit, kind, text, author=name, number=number)


def news(log: Log, kinds: Collection[str], after: int, upto: int) -> list[News]:
    found = [e for kind in kinds for e in events.after(log, kind, after, upto - after)]
    found = sorted((e for e in found if e.seq <= upto), key=lambda e: (e.seq, NEWS.index(e.kind)))
    messages = log.messages({event.message for event in found if event.message})
    answers = {event.message for event in found if event.kind == "answer"}

    def told(event: events.Event) -> News:
        text, message = event.text, messages.get(event.message or 0)
        if message:
            text = message.full_text if event.kind == "step" else message.text
            if event.kind == "step" and message.id in answers:
                text = text.removeprefix(message.text).strip()
        state = Phase(event.number or 0) if event.kind == "status" else None
        return News(event.kind, event.seq, text, event.author, state, event.number)

    return [told(event) for event in found if event.kind != "attempt" or event.message]


def announce(commit: Commit, state: Phase, reason: str = "") -> None:
    events.add(commit, "status", reason, number=state)


def state_of(log: Log) -> Phase:
    status = events.last(log, "status")
    return Phase(status.number or 0) if status else Phase.STOPPED


def steps_taken(log: Log) -> int:
    step = events.last(log, "step")
    return step.number or 0 if step else 0


def heard_up_to(log: Log) -> int:
    """The commit of the last message or goal that has joined the conversation."""
    heard = events.last(log, "heard")
    return heard.number or 0 if heard else 0
