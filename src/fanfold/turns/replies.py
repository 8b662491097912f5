"""Taking a turn: fit the window, build the prompt, call, and record the reply with its receipt."""

import hashlib
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

from fanfold import tuning
from fanfold.conversation import PURGED_REPLY, Conversation, Edit, Overtaken, View, receipts
from fanfold.errors import ContextOverflow, InvalidInput, ModelError, Refused
from fanfold.message import Message
from fanfold.models import Completion, Model, Request, Usage
from fanfold.models.failures import Rejection
from fanfold.turns import calibration
from fanfold.turns.backoff import Backoff, backoffs
from fanfold.turns.calibration import Allowance
from fanfold.turns.calls import CallOptions, Outcome, Outgoing, call, heeding, wake
from fanfold.turns.summariser import summarise_new_folds
from fanfold.window import Prompt, Window, folding, render

T = TypeVar("T")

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
    prompt: Prompt
    """As it will be sent, for the receipt."""
    bound_to: Callable[[], str | None]
    """Gives the checksum of the prompt that the reply's signed thinking is valid after."""


Send = Callable[[Prompt, Window, Allowance], Sending]
"""Turns a prompt into a request. The proxy brings its own, which keeps its client's format."""
OnCommit = Callable[[Edit, Completion], object]
"""Adds to the commit that takes a reply. If it raises, the reply is not logged."""


def say(chat: Conversation, message: Message) -> None:
    """Log a request before its turn, so that no failure after that can lose it."""
    with chat.log() as log:
        newest = log.message(log.path.newest) if log.path.newest else None
    # Asking again what is still unanswered is a retry, not a second message.
    if not (newest and newest.as_openai() == message.as_openai()):
        chat.rehearse(View((message,)))
        chat.append(message)


def turn(
    chat: Conversation,
    model: Model,
    view: View,
    options: CallOptions,
    send: Send | None = None,
    on_commit: OnCommit | None = None,
) -> Reply:
    """Have the model answer the log as it stands. The view's settings are saved."""
    with chat.log() as log:
        if not log.path.newest:
            raise InvalidInput("there is nothing to reply to: the conversation is empty")
    notices: list[str] = []
    settings, view = view.settings, replace(view, settings={})
    send = send or partial(_through_model, chat, model, options)
    wake(model, options.check)

    def prepare(backoff: Backoff) -> Prepared:
        allowed = calibration.adapt(chat, model, notices.append, settings, options.reply_tokens)
        if (window := chat.preview(view)).new.folds and view.answering:
            chat.commit("fold", partial(_make_room, window.answering))
            window = chat.preview(view)
        if options.summariser and summarise_new_folds(chat, options, notices.append):
            window = chat.preview(view)
        if any(backoff):
            window = chat.preview(backoff.view(view))
        return Prepared(chat.build(window, view.kinds), window, allowed)

    def answer(prepared: Prepared, backoff: Backoff) -> Reply:
        if options.on_prompt:
            options.on_prompt(prepared.prompt)
        sending = send(*prepared)
        with call(chat, sending.outgoing, "reply", options) as outcome:
            completion = outcome.completion
            if not completion.message.full_text.strip():
                spent = completion.finish == "length"
                cause = ": its allowance ran out before any words, so raise --reply-tokens" * spent
                raise EmptyReply(f"{model.name} gave an empty reply{cause}")
            chat.rehearse(View((completion.message,)))
            reply = _record(chat, view, sending, outcome, backoff, on_commit)
        if backoff.budget:
            calibration.keep_limit(chat, model, backoff.budget)
        notices.extend(backoff.notices(model.name))
        return reply

    reply = _until_it_fits(chat, model, prepare, answer)
    calibration.count_turn(chat, model)
    notices += chat.show_failures(reply.id)
    return replace(reply, notices=(*notices, *reply.notices, *_review(chat, model, reply)))


def dry_run(chat: Conversation, model: Model, view: View, options: CallOptions) -> Prepared:
    """What a turn would send. Nothing is written."""
    allowed, settings = calibration.fitted(chat, model, view.settings, options.reply_tokens)
    window = chat.preview(replace(view, settings=settings))
    return Prepared(chat.build(window, view.kinds), window, allowed)


def side_call(
    chat: Conversation, model: Model, view: View, options: CallOptions, send: Send
) -> Completion:
    """A turn that is fitted and paid for like any other, but of which nothing is logged."""

    def prepare(backoff: Backoff) -> Prepared:
        return dry_run(chat, model, backoff.view(view), options)

    def answer(prepared: Prepared, backoff: Backoff) -> Completion:
        with call(chat, send(*prepared).outgoing, "side call", options) as outcome:
            return outcome.completion

    return _until_it_fits(chat, model, prepare, answer)


def alternative(
    chat: Conversation,
    model: Model,
    reply_id: int,
    without: str,
    options: CallOptions,
    on_commit: OnCommit | None = None,
) -> Reply:
    """Send a past reply's prompt again less one segment, and keep the answer with its receipt."""
    prompt = chat.receipt(reply_id).prompt.without(without)
    outgoing = Outgoing.of(model, _request(chat, prompt, options), prompt.tokens)
    if options.on_prompt:
        options.on_prompt(prompt)
    notices: tuple[str, ...] = ()
    with call(chat, outgoing, "alternative", options) as outcome, chat.edit("alternative") as edit:
        completion = outcome.completion
        if edit.commit.purged_since(prompt.seq):
            completion, notices = replace(completion, message=PURGED_REPLY), (PURGED,)
        other = receipts.Alternative(without, completion.message, model.name)
        receipts.record_alternative(edit.commit, reply_id, other)
        if on_commit:
            on_commit(edit, completion)
        outcome.settle(edit.commit)
    return Reply(completion.message, prompt, completion.finish, completion.usage, notices)


def _until_it_fits(
    chat: Conversation,
    model: Model,
    prepare: Callable[[Backoff], Prepared],
    answer: Callable[[Prepared, Backoff], T],
) -> T:
    """Answer, with a smaller prompt each time that the server says it is too long."""
    budget, overflows = chat.settings().budget, 0
    try:
        while True:
            prompt, window, allowed = prepared = prepare(Backoff())
            try:
                return answer(prepared, Backoff())
            except Rejection as rejection:
                for backoff in backoffs(rejection, prompt, window):
                    try:
                        plainer = prepare(backoff)
                    except Refused:  # What must be in the prompt does not fit.
                        continue
                    with suppress(Rejection, ContextOverflow):
                        return answer(plainer, backoff)
                raise
            except ContextOverflow as overflow:
                if (overflows := overflows + 1) == tuning.OVERFLOW_ATTEMPTS:
                    raise
                calibration.retreat(chat, model, prompt, overflow, allowed, first=overflows == 1)
    except (ContextOverflow, Refused) as error:
        if overflows and getattr(error, "rule", None) != "daily_cap":
            calibration.forget_retreats(chat, model)
            if chat.id:
                chat.configure(budget=budget)
        raise


def _make_room(answering: Message | None, edit: Edit) -> None:
    """Commit the fold that a repeated request needs, so that its receipt names real summaries."""
    edit.window.answering = answering
    folding.fit(edit.window)
    edit.window.answering = None


def _request(chat: Conversation, prompt: Prompt, options: CallOptions) -> Request:
    varies = bool(prompt.tail) and not chat.settings().keeps_recall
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


def _through_model(
    chat: Conversation,
    model: Model,
    options: CallOptions,
    prompt: Prompt,
    window: Window,
    allowed: Allowance,
) -> Sending:
    request = _request(chat, prompt, options)
    is_large = prompt.tokens > prompt.budget // 3
    counted = heeding(options.check, partial(model.count, request)) if is_large else None
    if counted and counted > prompt.budget:
        raise ContextOverflow(
            f"{model.name} counts {counted} tokens in a prompt whose budget is {prompt.budget}",
            prompt_tokens=counted,
        )
    return Sending(Outgoing.of(model, request, prompt.tokens), prompt, lambda: prompt.checksum)


def _record(
    chat: Conversation,
    view: View,
    sending: Sending,
    outcome: Outcome,
    backoff: Backoff,
    on_commit: OnCommit | None,
) -> Reply:
    """The reply, its receipt and its cost go in together: on a branch, if it was overtaken."""
    completion, prompt, target = outcome.completion, sending.prompt, chat
    message = completion.message
    if render.is_signed(message):
        message = replace(message, bound_to=sending.bound_to())

    def commit(edit: Edit) -> Reply:
        if view.latest not in (None, edit.window.newest):
            raise Overtaken
        if any(backoff):
            backoff.keep(edit)
        usage = asdict(completion.usage) | {"finish": completion.finish}
        logged = edit.add_reply(message, prompt, sending.outgoing.model, usage)
        if on_commit:
            on_commit(edit, replace(completion, message=logged))
        outcome.settle(edit.commit)
        notices = (PURGED,) if edit.commit.purged_since(prompt.seq) else ()
        return Reply(logged, prompt, completion.finish, completion.usage, notices)

    while True:
        try:
            return target.commit("reply", commit)
        except Overtaken:
            stem = re.sub(r"-[0-9a-f]{10}$", "", chat.name)[:180]
            target = target.branch(f"{stem}-{secrets.token_hex(5)}", view.latest)


def _review(chat: Conversation, model: Model, reply: Reply) -> list[str]:
    """Learn from what the server reported, and say if it looks wrong."""
    notices = []
    if reply.finish == "length":
        notices.append(CUT_OFF)
    counted = reply.usage.prompt_tokens
    if counted and calibration.looks_trimmed(reply.prompt, counted):
        notices.append(
            f"{model.name} read only {counted} tokens of a prompt of about {reply.prompt.tokens}, "
            "so its server may be dropping text silently. Lower --budget, or enlarge its window: "
            f"{model.profile().window_setting}"
        )
    elif counted:
        try:
            calibration.correct(chat, model, reply.prompt, counted)
        except Refused as refusal:
            notices.append(f"by the server's own count, {refusal}")
    return notices
