"""What a visitor can do, and the replies that follow. A refused reply never costs the message."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fanfold import turns
from fanfold.conversation import Conversation, Edit, View, budget_setting
from fanfold.errors import InvalidInput, ModelError, Refused
from fanfold.message import Message
from fanfold.models import Completion, Delta
from fanfold.room import visitors
from fanfold.room.bot import Attention
from fanfold.room.visitors import Visitor
from fanfold.store import Notice, Task, rooms, signals, tasks
from fanfold.store import rooms as rules

_NO_MODEL = "no model is connected to this room, so mentions go unanswered"
_log = logging.getLogger(__name__)


class Room:
    def __init__(self, chat: Conversation, attention: Attention) -> None:
        self.chat = chat
        self.attention = attention
        self.voice = attention.voice
        self.limits = attention.limits
        self.writing: dict[int, str] = {}
        """By task, the text so far of what this process is streaming."""
        self.overheard: dict[int, str] = {}
        """The same as the store last had it, from whichever process."""

    def own(self, task: Task) -> str | None:
        return self.writing.get(task.seq) if task.kind in tasks.SPEAKING else None

    @property
    def budget_range(self) -> tuple[int, int]:
        most = self.limits.max_budget or self.voice.largest_budget
        if self.voice.profile:
            most = min(most, self.voice.largest_budget)
        return min(self.limits.min_budget, most), most

    def say(self, visitor: Visitor, name: object, text: object) -> tuple[int, Notice | None]:
        """Post a message. Gives its id and, for a mention that must wait or go without, why."""
        speaker = visitors.checked_name(name, self.voice.name)
        said = Message("user", visitors.checked_text(text, self.limits), speaker, trusted=False)
        mentioned = visitors.mentions(said.text, self.voice.name)
        with self._act(visitor, "append", "posting") as edit:
            message = edit.append(said)
            notice = self._promise_reply(edit, visitor, message.id) if mentioned else None
            if notice:
                rooms.notify(edit.commit, notice)
            self.attention.hear(edit, message, rate_only=mentioned)
        return message.id, notice

    def pin(self, visitor: Visitor, message: int) -> None:
        with self._act(visitor, "pin") as edit:
            if message not in edit.window.pinned:
                edit.pin(message)
                visitor.hold_pin(edit.commit, self.limits, message)

    def unpin(self, visitor: Visitor, message: int) -> None:
        """Anyone may, or the pins of those who have left would fill their share for good."""
        with self._act(visitor, "unpin") as edit:
            edit.unpin(message)

    def set_budget(self, visitor: Visitor, tokens: int) -> None:
        setting, (least, most) = budget_setting(tokens), self.budget_range
        with self._act(visitor, "budget") as edit:
            if not least <= tokens <= most:
                raise Refused("budget_range", f"the budget runs from {least:,} to {most:,} tokens")
            edit.configure(**setting)

    def ask_without(self, visitor: Visitor, reply: int, segment: object) -> None:
        """Have a reply's prompt sent again with one segment left out."""
        if not isinstance(segment, str):
            raise InvalidInput('"without" must be the id of a segment, such as "m12"')
        prompt = self.chat.receipt(reply).prompt.without(segment)
        with self._act(visitor, "ask again") as edit:
            commit = edit.commit
            if self.voice.model is None:
                raise Refused("no_model", _NO_MODEL)
            visitor.spend_mention(commit, self.limits)
            reservation = self.voice.reserve(commit, "alternative", prompt.tokens)
            tasks.add(commit, "alternative", reply, segment, reservation)
            commit.require(rules.ALTERNATIVE_ONCE, of_message=reply)
            commit.require(rules.ALTERNATIVES, of_message=reply, most=self.limits.alternatives)

    def _promise_reply(self, edit: Edit, visitor: Visitor, message: int) -> Notice | None:
        commit, state = edit.commit, self.voice.state
        if state == "absent":
            return Notice(message, "no_model", _NO_MODEL)
        try:
            with signals.attempt(commit.connection):
                visitor.spend_mention(commit, self.limits)
                reservation = self.voice.reserve(commit, "reply", edit.window.settings.budget)
        except Refused as refusal:
            return Notice.of(refusal, message)
        tasks.add(commit, "reply", message, reservation=reservation)
        if state in ("loading", "downloading"):
            return Notice(message, "waiting", f"the model is still {state}, and will answer after")
        return None

    @contextmanager
    def _act(self, visitor: Visitor, action: str, doing: str = "changing things") -> Iterator[Edit]:
        """A visitor's commit. If it is refused, another records that for the inspector."""
        try:
            with self.chat.edit(action) as edit:
                visitor.keep_pace(edit.commit, self.limits, doing)
                yield edit
        except Refused as refusal:
            if refusal.rule != visitors.PACE:  # Or a flood would still fill the log.
                with self.chat.edit(action) as edit:
                    visitor.keep_pace(edit.commit, self.limits, doing)
                    rooms.notify(edit.commit, Notice.of(refusal))
            raise


def speak(room: Room, task: Task, changed: Callable[[], None]) -> None:
    def stream(delta: Delta) -> None:
        room.writing[task.seq] += delta.text
        changed()

    def keep_promise(edit: Edit, completion: Completion) -> None:
        tasks.finish(edit.commit, task)
        if task.kind == "reply":
            rooms.answer(edit.commit, completion.message.id, task.message)
            room.attention.hear(edit, completion.message, rate_only=True)

    chat, voice, model = room.chat, room.voice, room.voice.wake()
    options = turns.CallOptions(voice.daily_cap, task, stream, summariser=voice.summariser)
    room.writing[task.seq], before = "", chat.settings().budget
    try:
        if task.without:
            reply = turns.alternative(
                chat, model, task.message, task.without, options, keep_promise
            )
        else:
            view = View(answering=task.message)
            reply = turns.turn(chat, model, view, options, on_commit=keep_promise)
    finally:
        del room.writing[task.seq]
    for notice in reply.notices:
        warn(room, notice)
    if (budget := reply.prompt.budget) < before and not task.without and reply.notices:
        text = f"the model refused a longer prompt, so for now the budget is {budget} tokens"
        with room.chat.edit("notice") as edit:
            rooms.notify(edit.commit, Notice(task.message, "budget_lowered", text))


def warn(room: Room, notice: str) -> None:
    where = {"details": {"conversation": room.chat.id}}
    _log.warning("%s: %s", room.chat.name, ModelError(notice), extra=where)
