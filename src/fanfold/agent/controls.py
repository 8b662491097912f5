"""How people reach an agent. The terminal, the page and IRC all use this and nothing else.

Everything goes through the store, so it works from any thread or process, and what is said to an
agent that is not running is there when it next runs.
"""

import threading
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from fanfold.agent import goals, journal
from fanfold.agent.journal import Criteria, Order, Phase
from fanfold.agent.overview import AgentStatus, Overview, overview_of, status_of
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, InvalidInput, Refused
from fanfold.store import Log, events

__all__ = ["NEWS", "Controls", "News", "Phase", "news"]

NEWS = ("said", "control", "step", "answer", "attempt", "score", "undo", "notice", "status")
_AT_ONCE = 200
_WAKE_SECONDS = 0.1
_GATHERING_SECONDS = 0.1  # A step is several commits, and a look after each would slow it.


class News(NamedTuple):
    """
    said     a person's message, by `name`
    control  `name` asked it to pause, resume or stop
    status   it is now in `state`, with the reason as `text`
    notice   something that a person should know
    step     the model's reply in step `number`, with its calls written out, less any answer
    attempt  a call's result
    answer   what the model said to the person `name`
    score    what the score command gave after step `number`
    undo     the folder was put back to the checkpoint `text`
    """

    kind: str
    seq: int
    text: str
    name: str = ""
    state: Phase | None = None
    number: int | None = None
    at: datetime | None = None


class Controls:
    def __init__(self, chat: Conversation) -> None:
        self.name = chat.name
        self._chat = chat

    def set_goal(
        self,
        text: str | None,
        *,
        check: str | None = None,
        score: str | None = None,
        minimize: bool | None = None,
    ) -> None:
        """None keeps what was set before, except that a new goal drops the old one's commands."""
        if text is not None and not text.strip():
            raise InvalidInput("the goal is empty")
        with self._chat.database.commit(self._chat.id, "goal") as commit:
            latest, old = events.last(commit, "goal"), journal.criteria(commit)
            goal = text or (latest.text if latest else "")
            is_new = not latest or latest.text != goal
            kept = Criteria() if is_new else old
            new = Criteria(
                kept.check if check is None else check.strip(),
                kept.score if score is None else score.strip(),
                kept.minimize if minimize is None else minimize,
            )
            if minimize and not new.score:
                raise InvalidInput("--minimize needs --score")
            # Work that was reported done has yet to pass a new check.
            if is_new or (new.check not in ("", old.check) and not goals.is_open(commit)):
                events.add(commit, "goal", goal)
            journal.set_criteria(commit, new)

    def say(self, text: str, name: str = "") -> None:
        """It joins at the next step, with the user's authority: pass on only an owner's words."""
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput("there is nothing to say: the text is empty")
        self._add("said", text, name)

    def pause(self, name: str = "") -> None:
        """A model call is abandoned. A command is left to finish."""
        self._order(Order.PAUSE, name)

    def resume(self, name: str = "") -> None:
        self._order(Order.RESUME, name)

    def stop(self, name: str = "") -> None:
        """A model call is abandoned, a command is killed, and the process ends."""
        self._order(Order.STOP, name)

    def approve(self, asked: int, yes: bool, name: str = "") -> None:
        """Answer the `ASKING` status with this `seq`, so that no yes can reach a later command."""
        with self._chat.database.commit(self._chat.id, "approval") as commit:
            status = journal.status(commit)
            if (status.seq, status.state) != (asked, Phase.ASKING):
                raise Refused("asking", "that command is not waiting for approval")
            journal.add_approval(commit, yes, name)

    def notify(self, text: str) -> None:
        """Tell people something. The model does not see it."""
        self._add("notice", text)

    def status(self) -> AgentStatus:
        return status_of(self._chat)

    def overview(self) -> Overview:
        """The whole account of the work. It only reads, and calls no model."""
        return overview_of(self._chat)

    def notices(self, most: int) -> list[str]:
        """The latest, oldest first."""
        with self._chat.log() as log:
            return [event.text for event in events.latest(log, "notice", most)]

    def head(self) -> int:
        """Where to follow from, to hear only what is yet to happen."""
        with self._chat.log() as log:
            return log.head

    def before_steps(self, count: int) -> int:
        """Where to follow from, to hear the last `count` steps and all after them."""
        with self._chat.log() as log:
            steps = events.latest(log, "step", count + 1)
        return steps[1].seq - 1 if len(steps) > count else 0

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

    def _add(self, kind: str, text: str, name: str = "") -> None:
        with self._chat.database.commit(self._chat.id, kind) as commit:
            events.add(commit, kind, text, author=name)

    def _order(self, order: Order, name: str) -> None:
        with self._chat.database.commit(self._chat.id, "control") as commit:
            journal.add_order(commit, order, name)


def news(log: Log, kinds: Collection[str], after: int, upto: int) -> list[News]:
    found = [e for kind in kinds for e in events.after(log, kind, after, upto - after)]
    found = sorted((e for e in found if e.seq <= upto), key=lambda e: (e.seq, NEWS.index(e.kind)))
    messages = log.messages({event.message for event in found if event.message})
    answers = {event.message for event in found if event.kind == "answer"}

    def told(event: events.Event) -> News:
        text, message = event.text, messages.get(event.message or 0)
        if event.kind == "score":
            text = str(journal.score_of(event))
        elif message:
            text = message.full_text if event.kind == "step" else message.text
            if event.kind == "step" and message.id in answers:
                text = text.removeprefix(message.text).strip()
        state = journal.transition(event).state if event.kind == "status" else None
        step = journal.step_of(event) if event.kind in ("step", "score") else None
        return News(event.kind, event.seq, text, event.author, state, step, event.at)

    return [told(event) for event in found if event.kind != "attempt" or event.message]
