"""What a visitor can do. Each act is one commit, and a refused reply never costs the message."""

from collections.abc import Iterator
from contextlib import contextmanager

from fanfold.errors import InvalidInput, Refused
from fanfold.message import Message
from fanfold.room import visitors
from fanfold.room.attention import Attention
from fanfold.room.visitors import Visitor
from fanfold.store import limits as rules
from fanfold.store import remarks, signals, tasks
from fanfold.store.remarks import Notice
from fanfold.store.tasks import Task
from fanfold.window.conversation import Conversation, budget_setting, keeper_of
from fanfold.window.edit import Edit

_NO_MODEL = "no model is connected to this room, so mentions go unanswered"


class Room:
    def __init__(self, chat: Conversation, attention: Attention) -> None:
        self.chat = chat
        self.keeper = keeper_of(chat)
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
                remarks.notify(edit.commit, notice)
            self.attention.hear(edit, message, rate_only=mentioned)
        return message.id, notice

    def pin(self, visitor: Visitor, message: int) -> None:
        with self._act(visitor, "pin") as edit:
            if message not in edit.draft.pinned:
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
                reservation = self.voice.reserve(commit, "reply", edit.draft.settings.budget)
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
            with self.keeper.edit(action) as edit:
                visitor.keep_pace(edit.commit, self.limits, doing)
                yield edit
        except Refused as refusal:
            if refusal.rule != visitors.PACE:  # Or a flood would still fill the log.
                with self.keeper.edit(action) as edit:
                    visitor.keep_pace(edit.commit, self.limits, doing)
                    remarks.notify(edit.commit, Notice.of(refusal))
            raise
