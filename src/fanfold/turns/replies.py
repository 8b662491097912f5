"""Taking a turn: fit the window, build the prompt, call, and record the reply with its receipt.

`Turn` is all of that but the call, so the same steps serve a thread and an event loop. It makes at
most one write before the model is called, and one after.
"""

import asyncio
import hashlib
import math
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

from fanfold import concurrency, tuning
from fanfold.conversation import Conversation, Edit, View, WriteConflict
from fanfold.errors import ContextOverflow, InvalidInput, ModelError, Refused
from fanfold.message import Message
from fanfold.models import Completion, Model, Request, Usage
from fanfold.models.failures import Rejection
from fanfold.store import Calibration, Settings, calibrations
from fanfold.turns import caching, calibration
from fanfold.turns.backoff import Backoff, backoffs
from fanfold.turns.calibration import Allowance
from fanfold.turns.calls import Call, CallOptions, Outgoing
from fanfold.turns.counts import Lesson
from fanfold.turns.summariser import summarise_new_folds
from fanfold.window import Prompt, Window

CUT_OFF = "the reply was cut off at its allowance; --reply-tokens raises that"
PURGED = "a purge ran during this reply, which could repeat the text, so it was not kept: ask again"


@dataclass(frozen=True)
class Reply:
    message: Message
    prompt: Prompt
    """Exactly what the model was sent."""
    finish: str
    """`stop`, `tool_calls`, `length` or `content_filter`."""
    usage: Usage
    notices: tuple[str, ...] = ()
    """Anything that a person should know, such as a lowered budget or a rejected summary."""

    @property
    def id(self) -> int:
        return self.message.id

    @property
    def text(self) -> str:
        return self.message.text


class EmptyReply(ModelError):
    """The model finished without a word or a call."""


class Prepared(NamedTuple):
    prompt: Prompt
    window: Window
    allowed: Allowance


class Sending(NamedTuple):
    outgoing: Outgoing
    prompt: Callable[[], Prompt]
    """Gives it as it was sent, for the receipt. That need not hold up the call."""
    signed_after: Prompt | None
    """The only prompt after which the reply's signed thinking is valid."""
    can_overlap: bool = False
    """Its caller will run `Turn.begin` once the request has gone, before releasing any reply."""


Send = Callable[[Prepared], Sending]
"""Turns a prompt into a request. The proxy brings its own, which keeps its client's format."""
OnCommit = Callable[[Edit, Completion], object]
"""Adds to the commit that takes a reply. If it raises, the reply is not logged."""


class Turn:
    """Have the model answer the log, with the view's messages and settings saved to it."""

    purpose = "reply"

    def __init__(
        self,
        chat: Conversation,
        model: Model,
        view: View,
        options: CallOptions,
        send: Send | None = None,
        on_commit: OnCommit | None = None,
        on_begin: Callable[[Edit], object] | None = None,
    ) -> None:
        """`on_begin` adds to the commit that logs the view's messages."""
        self._chat, self._model, self._view, self._options = chat, model, view, options
        self._send = send or self._through_model
        self._on_commit, self._on_begin = on_commit, on_begin
        self._notices: list[str] = []
        self._learned = Calibration()
        self._prepared: Prepared | None = None
        self._call: Call | None = None
        self._unsaved: Window | None = None
        self._seq = 0
        """The latest commit at which the prompt's text was known to be unpurged."""
        self._first_budget = self._overflows = 0
        self._backoff = Backoff()
        self._rejected: tuple[Rejection, Iterator[Backoff]] | None = None

    def take(self) -> Reply:
        concurrency.cancellable(self._model.profile, self._options.check)  # It may have to load.
        while True:
            try:
                return self.finish(self.prepare().receive())
            except BaseException as error:
                if not self.recover(error):
                    raise

    async def take_async(self, prepared: Call | None = None) -> Reply:
        while True:
            try:
                made, prepared = prepared or await concurrency.in_thread(self.prepare), None
                completion = await made.receive_async()
                return await concurrency.without_fail(partial(self.finish, completion))
            except BaseException as error:
                if not await concurrency.without_fail(partial(self.recover, error)):
                    raise

    def fit(self) -> Prepared:
        """What is to be sent. Saving it is left to `begin` only if the view has new messages."""
        chat, model, view = self._chat, self._model, self._view
        calibration.count_with(chat, model)
        key = model.key
        with chat.log() as log:
            stored = chat.read_for(log, view)
            self._learned = calibrations.read(log.connection, key)
        if not (stored.newest or view.coming or self.purpose != "reply"):
            raise InvalidInput("there is nothing to reply to: the conversation is empty")
        before, asked = stored.settings, self._options.reply_tokens
        self._first_budget = self._first_budget or before.budget
        allowed, settings = calibration.fitted(
            chat, model, before, self._learned, view.settings, asked
        )
        with calibration.blaming_the_window(model, allowed):
            window = self._window(stored, replace(view, settings=settings))
        if window is None:
            return self.fit()
        if notice := calibration.lowering(model, allowed, before, self._learned.limits):
            self._notices.append(notice)
        self._seq = window.seq
        self._prepared = Prepared(chat.build(window, view), window, allowed)
        return self._prepared

    def _window(self, stored: Window, view: View) -> Window | None:
        """None if another writer came between, so that it must be read again."""
        chat, options = self._chat, self._options
        window = chat.fitted(stored, view)
        self._unsaved = window if view.coming or chat.is_unsaved(window) else None
        if view.coming and not options.summariser:
            return window
        if not (self._unsaved or options.summariser or any(self._backoff)):
            return window
        try:
            self.begin()
        except WriteConflict:
            if view.coming:
                raise
            return None
        if options.summariser:
            summarise_new_folds(chat, options, self._notices.append)
        return chat.preview(self._backoff.view(replace(self._view, settings={})))

    def prepare(self, prepared: Prepared | None = None) -> Call:
        """A call that is ready to be received."""
        prepared = prepared or self.fit()
        if self._options.on_prompt:
            self._options.on_prompt(prepared.prompt)
        self._sending = self._send(prepared)
        made = Call(self._chat, self._sending.outgoing, self.purpose, self._options)
        if made.is_paid or not self._sending.can_overlap:
            self.begin(made)
        self._call = made
        return made

    @property
    def has_begun(self) -> bool:
        return self._unsaved is None

    def begin(self, made: Call | None = None) -> None:
        """The write before the call: the window that the prompt shows, and the reservation."""
        window, self._unsaved = self._unsaved, None
        if window is None:
            if made:
                made.reserve()
            return

        def change(edit: Edit) -> int:
            if self._on_begin and self._view.coming:
                self._on_begin(edit)
            if made:
                made.reserve(edit.commit)
            return edit.commit.seq

        action = "append" if self._view.coming else "fit"
        self._seq = self._chat.commit(action, change, window)
        latest = None if self._view.latest is None else window.newest
        self._view = replace(self._view, coming=(), latest=latest, seq=None)

    def finish(self, completion: Completion) -> Reply:
        """The write after the call: the reply, its receipt, its cost, and what the count taught."""
        chat, model = self._chat, self._model
        if not completion.message.full_text.strip():
            said = f"{model.name} gave an empty reply"
            if completion.finish == "length":
                said += ": its allowance ran out before any words, so raise --reply-tokens"
            raise EmptyReply(said)
        chat.count_ahead(View((completion.message,)))
        reply = self._record(completion)
        self._call, notices = None, self._notices
        if self._backoff.budget:
            calibration.keep_limit(chat, model, self._backoff.budget)
        notices += self._backoff.notices(model.name)
        notices += chat.show_failures(reply.id)
        return replace(reply, notices=(*notices, *reply.notices))

    def _record(self, completion: Completion) -> Reply:
        """On a branch, if another writer has added to the log."""
        made, model, view, sending = self._call, self._model, self._view, self._sending
        assert made
        prompt, usage = sending.prompt().as_of(self._seq), completion.usage
        lesson = self._lesson(prompt, usage.prompt_tokens, is_refused=False)
        misses = self._cache_misses(prompt, usage)

        def commit(edit: Edit) -> Reply:
            if view.latest not in (None, edit.window.newest):
                raise WriteConflict
            notices = [PURGED] if edit.commit.purged_since(prompt.seq) else []
            notices += [CUT_OFF] if completion.finish == "length" else []
            if any(self._backoff):
                self._backoff.keep(edit)
            connection = edit.commit.connection
            if lesson:
                notices += lesson.take(edit)
            if misses != self._learned.tail_misses:
                calibrations.write(connection, model.key, tail_misses=misses)
            if self._learned.limits.turns_left > 0:
                calibrations.count_turn(connection, model.key)
            told = asdict(usage) | {"finish": completion.finish}
            logged = edit.add_reply(
                completion.message, prompt, model.name, told, sending.signed_after
            )
            if self._on_commit:
                self._on_commit(edit, replace(completion, message=logged))
            made.settle(edit.commit)
            return Reply(logged, prompt, completion.finish, usage, tuple(notices))

        target = self._chat
        while True:
            try:
                return target.commit("reply", commit)
            except WriteConflict:
                stem = re.sub(r"-[0-9a-f]{10}$", "", self._chat.name)[:180]
                target = target.branch(f"{stem}-{secrets.token_hex(5)}", view.latest)

    def _lesson(self, prompt: Prompt, counted: int | None, *, is_refused: bool) -> Lesson | None:
        assert self._prepared
        _, shown, allowed = self._prepared
        # A server that runs tools of its own adds up several prompts.
        is_of_one_prompt = is_refused or (counted or 0) <= (allowed.window or math.inf)
        if counted and prompt.tokens and is_of_one_prompt:
            return Lesson(self._model, self._learned, shown, prompt, counted)
        return None

    def _cache_misses(self, prompt: Prompt, usage: Usage) -> int:
        """Only a free server is judged. A vendor's cache misses now and then for no reason."""
        chat, misses = self._chat, self._learned.tail_misses
        last, chat.last_prompt = chat.last_prompt, prompt
        if not (last and usage.prompt_tokens) or usage.cached_tokens is None or usage.cost:
            return misses
        return caching.misses_after(misses, last, prompt, usage.prompt_tokens, usage.cached_tokens)

    def recover(self, error: BaseException) -> bool:
        """Wind up the attempt that raised this, and say whether to prepare another."""
        made = self._call
        try:
            is_interrupted = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
            if made and is_interrupted and (so_far := made.interrupted()):
                self.finish(so_far)
        finally:
            self._call = None
            if made:
                made.settle()
        cannot_fit = isinstance(error, Refused) and error.rule != "daily_cap" and not made
        if self._rejected and (cannot_fit or isinstance(error, Rejection | ContextOverflow)):
            return self._try_plainer(*self._rejected)
        if self._prepared and isinstance(error, Rejection):
            return self._try_plainer(error, backoffs(error, *self._prepared[:2]))
        if self._prepared and isinstance(error, ContextOverflow):
            self._overflows += 1
            if self._overflows < tuning.OVERFLOW_ATTEMPTS:
                return self._try_smaller(error, self._prepared)
        if self._overflows and (cannot_fit or isinstance(error, ContextOverflow)):
            self._give_up()
        return False

    def _try_plainer(self, rejection: Rejection, remaining: Iterator[Backoff]) -> bool:
        if (backoff := next(remaining, None)) is None:
            raise rejection from None
        self._backoff, self._rejected = backoff, (rejection, remaining)
        return True

    def _try_smaller(self, overflow: ContextOverflow, refused: Prepared) -> bool:
        chat, (prompt, _, allowed) = self._chat, refused
        lesson = self._lesson(prompt, overflow.prompt_tokens, is_refused=True)
        is_recounted = False
        try:
            if lesson and lesson.counted > prompt.budget:
                with chat.database.writing() as connection:
                    lesson.save(connection)
                self.begin()
                # Sizes are kept with the conversation, so one that is stored nowhere only shrinks.
                if chat.id:
                    chat.commit("configure", lesson.resize)
                    is_recounted = self._overflows <= tuning.MOST_RECOUNTS
        except Refused:
            self._give_up()
            raise
        first = self._overflows == 1
        calibration.back_off(
            chat, self._model, prompt, overflow, allowed, is_recounted=is_recounted, first=first
        )
        return True

    def _give_up(self) -> None:
        calibration.forget_limits(self._chat, self._model)
        if self._chat.id:
            self._chat.configure(budget=self._first_budget)

    def _through_model(self, prepared: Prepared) -> Sending:
        model, prompt, options = self._model, prepared.prompt, self._options
        request = request_for(self._chat, prompt, prepared.window.settings, options)
        if prompt.tokens > prompt.budget // 3:
            counted = concurrency.cancellable(partial(model.count, request), options.check)
            if counted and counted > prompt.budget:
                raise ContextOverflow(
                    f"{model.name} counts {counted} tokens in a prompt whose budget is "
                    f"{prompt.budget}",
                    prompt_tokens=counted,
                )
        return Sending(Outgoing.of(model, request, prompt.tokens), lambda: prompt, prompt)


class SideCall(Turn):
    """A turn that is fitted and paid for like any other, but of which nothing is logged."""

    purpose = "side call"

    def _window(self, stored: Window, view: View) -> Window:
        return self._chat.fitted(stored, self._backoff.view(view))

    def finish(self, completion: Completion) -> Reply:
        assert self._call
        self._call.settle()
        self._call = None
        return Reply(
            completion.message, self._sending.prompt(), completion.finish, completion.usage
        )


def request_for(
    chat: Conversation, prompt: Prompt, settings: Settings, options: CallOptions
) -> Request:
    varies = bool(prompt.tail) and not settings.keeps_recall
    session = f"{chat.database.location} {chat.id}".encode(errors="replace")
    return Request(
        prompt.messages,
        prompt.tools,
        thinking=options.thinking,
        stable=len(prompt.messages) - varies,
        session=hashlib.sha256(session).hexdigest()[:32],
        expects_call=options.expects_call,
        prefill=options.prefill,
    )
