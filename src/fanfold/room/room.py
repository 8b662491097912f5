"""What a visitor can do, and the replies that follow. A refused reply never costs the message."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fanfold import turns
from fanfold.conversation import Conversation, Edit, View, budget_setting
from fanfold.errors import ContextOverflow, InvalidInput, ModelError, Refused
from fanfold.message import Message
from fanfold.models import Completion, Delta
from fanfold.room import visitors
from fanfold.room.bot import Attention
from fanfold.room.visitors import Visitor
from fanfold.store import Log, Notice, Task, rooms, signals, tasks
from fanfold.window import Prompt

_NO_MODEL = "no model is connected to this room, so mentions go unanswered"
RETRYABLE = ("model_failed", "mention_tank", "address_tank", "daily_cap")
"""The notices after which a visitor may ask for the reply again."""
# The first token waits for the whole prompt to be read, which on a CPU takes minutes.
_FIRST_TOKEN_TIMEOUTS, _TOKENS_A_TIMEOUT = (2, 10), 750
_log = logging.getLogger(__name__)


class _AlreadyPosted(Exception):
    """Abandons the commit of a post that a request with the same key has stored meanwhile."""


class ReplyTimeout(ModelError):
    """The model sent nothing for longer than a room will wait."""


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
        self.sent: tuple[int, Prompt, int] | None = None
        """While this process streams a reply: what it answers, its prompt, and `chat.purges`."""

    def own(self, task: Task) -> str | None:
        return self.writing.get(task.seq) if task.kind in tasks.SPEAKING else None

    def view(self, answering: int | None) -> View:
        """Visitors watch the window, so no message in it is ever left out of a prompt."""
        with self.chat.log() as log:
            held = self.attention.waiting(log) if answering else []
        return View(answering=answering, also_answering=held, sets_aside=False)

    @property
    def budget_range(self) -> tuple[int, int]:
        most = self.limits.max_budget or self.voice.largest_budget
        if self.voice.profile:
            most = min(most, self.voice.largest_budget)
        return min(self.limits.min_budget, most), most

    def say(
        self, visitor: Visitor, name: object, text: object, key: object = None
    ) -> tuple[int, Notice | None]:
        """Post a message. Gives its id and, for a mention that must wait or go without, why.

        A post with the key of an earlier one changes nothing, and gives that one's id.
        """
        speaker, key = visitors.checked_name(name, self.voice.name), visitors.checked_key(key)
        said = Message("user", visitors.checked_text(text, self.limits), speaker, trusted=False)
        mentioned = visitors.mentions(said.text, self.voice.name)
        if key:
            with self.chat.log() as log:
                if earlier := rooms.posted(log, key):
                    return _repeated(log, earlier, said)
        try:
            with self._act(visitor, "append", "posting") as edit:
                if key and rooms.posted(edit.commit, key):
                    raise _AlreadyPosted
                message = edit.append(said)
                if key:
                    rooms.record_post(edit.commit, key, message.id)
                notice = self._promise_reply(edit, visitor, message.id) if mentioned else None
                if notice:
                    rooms.notify(edit.commit, notice)
                self.attention.hear(edit, message, rate_only=mentioned)
        except _AlreadyPosted:
            return self.say(visitor, name, text, key)
        return message.id, notice

    def retry(self, visitor: Visitor, message: int) -> None:
        """Ask again for a reply that failed or was refused. It costs this visitor a mention."""
        with self._act(visitor, "retry") as edit:
            commit = edit.commit
            is_request = commit.message(message).role == "user" and message in commit.path
            failure = rooms.notices(commit, "message", [message]).get(message)
            if not (is_request and failure and failure.cause in RETRYABLE):
                raise Refused("retry", f"message {message} has no failed reply to retry")
            if not (notice := self._promise_reply(edit, visitor, message)):
                rooms.withdraw_notice(commit, message)
            elif notice.cause == "waiting":
                rooms.notify(commit, notice)
            else:
                raise Refused(notice.cause, notice.text, notice.lifts)

    def give_up(self, task: Task, error: Exception) -> None:
        """Close a task that failed, say why, and refund whoever asked for it."""
        who = "model" if task.kind in tasks.SPEAKING else "judge"
        if isinstance(error, Refused):
            notice = Notice.of(error, task.message)
        elif isinstance(error, ReplyTimeout):
            notice = Notice(task.message, "model_failed", str(error))
        else:  # The cause can name private hosts and paths, so it is for the operator alone.
            text = f"the {who} failed to answer; the server's log says why"
            notice = Notice(task.message, f"{who}_failed", text)
        if task.kind == "rate":  # Its first rating stands, and it may bear a weightier notice.
            notice = notice._replace(message=None)
        with self.chat.edit(task.kind) as edit:
            if task.kind in tasks.SPEAKING:  # Tanks are locked before the day's spending is.
                if sponsor := Visitor.sponsor_of(edit.commit, task):
                    sponsor.refund_mention(edit.commit, self.limits)
                else:
                    self.attention.refund(edit.commit)
            tasks.finish(edit.commit, task)
            rooms.notify(edit.commit, notice)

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
            visitor.sponsor(commit)
            if rooms.notices(commit, "message", [reply]):
                rooms.withdraw_notice(commit, reply)
            commit.require(rooms.ALTERNATIVE_ONCE, of_message=reply)
            commit.require(rooms.ALTERNATIVES, of_message=reply, most=self.limits.alternatives)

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
        visitor.sponsor(commit)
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


def _repeated(log: Log, earlier: int, said: Message) -> tuple[int, Notice | None]:
    stored = log.message(earlier)
    if (stored.name, stored.text) != (said.name, said.text):
        raise Refused("key", "that key belongs to another message: give each post its own")
    notice = rooms.notices(log, "message", [earlier]).get(earlier)
    return earlier, notice if notice and notice.cause in (*RETRYABLE[1:], "no_model") else None


class _Watchdog:
    """Ends a call to a model that has gone quiet, so that the room can move on."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._allow(_FIRST_TOKEN_TIMEOUTS[1])  # A summariser may run before the prompt is known.

    def await_first_token(self, prompt: Prompt) -> None:
        least, most = _FIRST_TOKEN_TIMEOUTS
        self._allow(min(most, least + prompt.tokens / _TOKENS_A_TIMEOUT))

    def await_next_token(self) -> None:
        self._allow(1)

    def check(self) -> None:
        if time.monotonic() - self._since > self._seconds:
            raise ReplyTimeout(f"the model sent nothing for {self._seconds:.3g} seconds")

    def _allow(self, timeouts: float) -> None:
        self._since, self._seconds = time.monotonic(), self._timeout * timeouts


def speak(room: Room, task: Task, changed: Callable[[], None]) -> None:
    def begin(prompt: Prompt) -> None:
        watchdog.await_first_token(prompt)
        room.sent = None if task.without else (task.message, prompt, purges)

    def stream(delta: Delta) -> None:
        if delta.text or delta.thinking:
            watchdog.await_next_token()
        room.writing[task.seq] += delta.text
        changed()

    def keep_promise(edit: Edit, completion: Completion) -> None:
        tasks.finish(edit.commit, task)
        if task.kind == "reply":
            rooms.answer(edit.commit, completion.message.id, task.message)
            if view.also_answering:
                rooms.cover(edit.commit, completion.message.id, view.also_answering)
                rooms.notify(
                    edit.commit, rooms.answered_notice(task.message, completion.message.id)
                )
            room.attention.hear(edit, completion.message, rate_only=True)

    chat, voice, model = room.chat, room.voice, room.voice.wake()
    watchdog = _Watchdog(room.limits.reply_timeout)
    options = turns.CallOptions(
        voice.daily_cap,
        task,
        stream,
        check=watchdog.check,
        summariser=voice.summariser,
        on_prompt=begin,
    )
    room.writing[task.seq], before, purges = "", chat.settings().budget, chat.purges
    try:
        if task.without:
            reply = turns.alternative(
                chat, model, task.message, task.without, options, keep_promise
            )
        else:
            view = room.view(task.message)
            reply = turns.turn(chat, model, view, options, on_commit=keep_promise)
        voice.is_failing = False
    except ModelError as error:
        voice.is_failing = not isinstance(error, ContextOverflow | turns.EmptyReply)
        raise
    finally:
        room.sent = None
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
