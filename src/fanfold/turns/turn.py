"""A whole turn. What was asked is logged first, so no failure after that can lose it."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import partial

from fanfold.errors import ContextOverflow, InvalidInput, ModelError, Refused
from fanfold.message import Message
from fanfold.models import Completion, Delta, Model, Request, Usage
from fanfold.store.tasks import Task
from fanfold.turns import sizing
from fanfold.turns.paying import DAILY_CAP, Call
from fanfold.turns.summariser import summarise_new_folds
from fanfold.window import receipts, render
from fanfold.window.conversation import Conversation, Said, keeper_of, parse
from fanfold.window.edit import Edit
from fanfold.window.keeper import Keeper
from fanfold.window.prompt import Prompt

_ATTEMPTS = 7
CUT_OFF = "the reply was cut off at its allowance; --reply-tokens raises that"
_PURGED = "a purge ran during this reply. If the reply repeats what was purged, purge again"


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


class Hooks:
    """Where a caller can steer a turn."""

    task: Task | None = None
    """The promise that the turn keeps, with whatever was set aside for it."""

    def prompt(self, keeper: Keeper) -> Prompt:
        """What to send. Asked again after an overflow."""
        return keeper.prompt()

    def binding(self, prompt: Prompt) -> str | None:
        """The checksum that the reply's signed thinking is valid after."""
        return prompt.checksum

    def recording(self, keeper: Keeper) -> AbstractContextManager[Edit]:
        """The commit that takes the reply."""
        return keeper.edit("reply")


def ask(
    chat: Conversation,
    message: Said | None,
    model: Model,
    *,
    on_delta: Callable[[Delta], object] | None = None,
    summariser: Model | None = None,
    daily_cap: float = DAILY_CAP,
    hooks: Hooks | None = None,
) -> Reply:
    _check(model)
    keeper, hooks = keeper_of(chat), hooks or Hooks()
    notices: list[str] = []
    _say(keeper, None if message is None else parse(message))
    sizing.adapt(keeper, model, notices.append)
    if summariser:
        summarise_new_folds(keeper, summariser, daily_cap, notices.append)

    attempts_left = _ATTEMPTS
    while True:
        purges, prompt = keeper.purges, hooks.prompt(keeper)
        try:
            reply = _answer(keeper, prompt, model, on_delta, daily_cap, hooks, purges)
            break
        except ContextOverflow as overflow:
            try:
                if not (attempts_left := attempts_left - 1):
                    raise
                sizing.retreat(
                    keeper, model, prompt, overflow, first=attempts_left == _ATTEMPTS - 1
                )
                sizing.adapt(keeper, model, notices.append)
            except (ContextOverflow, Refused):
                sizing.forget_retreats(keeper, model)
                raise
    sizing.count_turn(keeper, model)
    return replace(reply, notices=(*notices, *reply.notices, *_review(keeper, model, reply)))


def resend(
    chat: Conversation,
    reply_id: int,
    model: Model,
    *,
    without: str,
    on_delta: Callable[[Delta], object] | None = None,
    daily_cap: float = DAILY_CAP,
    hooks: Hooks | None = None,
) -> Reply:
    _check(model)
    keeper = keeper_of(chat)
    prompt = chat.receipt(reply_id).prompt.without(without)
    task = hooks.task if hooks else None
    with Call(keeper, model, "alternative", prompt.tokens, daily_cap, task) as call:
        completion = call.run(_request(keeper, prompt), on_delta)
        with hooks.recording(keeper) if hooks else keeper.edit("alternative") as edit:
            alternative = receipts.Alternative(without, completion.message, model.name)
            receipts.record_alternative(edit.commit, reply_id, alternative)
            call.settle(edit.commit)
    return Reply(completion.message, prompt, completion.finish, completion.usage)


def _check(model: Model) -> None:
    if not isinstance(model, Model):
        raise InvalidInput(f"{model!r} is not a model: make one with fanfold.models.load(...)")


def _say(keeper: Keeper, message: Message | None) -> None:
    with keeper.log() as log:
        newest = log.message(log.path.newest) if log.path.newest else None
    if message is None and newest is None:
        raise InvalidInput("there is nothing to reply to: the conversation is empty")
    # Asking again what is still unanswered is a retry, not a second message.
    if message and not (newest and newest.as_openai() == message.as_openai()):
        keeper.rehearse(message)
        keeper.append(message)


def _request(keeper: Keeper, prompt: Prompt) -> Request:
    varies = bool(prompt.tail) and not keeper.settings().keeps_recall
    session = f"{keeper.database.location} {keeper.conversation}".encode(errors="replace")
    return Request(
        prompt.messages,
        prompt.tools,
        stable=len(prompt.messages) - varies,
        session=hashlib.sha256(session).hexdigest()[:32],
    )


def _answer(
    keeper: Keeper,
    prompt: Prompt,
    model: Model,
    on_delta: Callable[[Delta], object] | None,
    cap: float,
    hooks: Hooks,
    purges: int,
) -> Reply:
    request = _request(keeper, prompt)
    counted = model.count(request) if prompt.tokens > prompt.budget // 3 else None
    if counted and counted > prompt.budget:
        raise ContextOverflow(
            f"{model.name} counts {counted} tokens in a prompt whose budget is {prompt.budget}",
            prompt_tokens=counted,
        )
    with Call(keeper, model, "reply", prompt.tokens, cap, hooks.task) as call:
        try:
            completion = call.run(request, on_delta)
        except KeyboardInterrupt:
            if call.text.strip():  # Someone has read this much, so it was said.
                cut = Completion(Message("assistant", call.text), "interrupted", Usage())
                _record(keeper, prompt, model, cut, call, hooks, purges)
            raise
        if not completion.message.full_text.strip():
            spent = completion.finish == "length"
            cause = ": its allowance ran out before any words, so raise --reply-tokens" * spent
            raise ModelError(f"{model.name} gave an empty reply{cause}")
        keeper.rehearse(completion.message)
        record = partial(_record, keeper, prompt, model, completion, call, hooks, purges)
        return keeper.despite_outage(record)  # It is paid for, and must not be lost now.


def _record(
    keeper: Keeper,
    prompt: Prompt,
    model: Model,
    completion: Completion,
    call: Call,
    hooks: Hooks,
    purges: int,
) -> Reply:
    """The reply, its receipt and its cost go in together."""
    message = completion.message
    if render.is_signed(message):
        message = replace(message, bound_to=hooks.binding(prompt))
    with hooks.recording(keeper) as edit:
        shown = [s.sources[0] for s in prompt.segments if s.kind == "message"]
        purged = keeper.purges != purges
        if edit.draft.settings.keeps_recall and shown and not purged:
            for segment in prompt.tail:
                edit.draft.keep_recall(shown[-1], segment)
        message = edit.append(message)
        usage = asdict(completion.usage) | {"finish": completion.finish}
        receipts.record(edit.commit, message.id, prompt, model.name, usage, purged=purged)
        call.settle(edit.commit)
    return Reply(message, prompt, completion.finish, completion.usage, (_PURGED,) * purged)


def _review(keeper: Keeper, model: Model, reply: Reply) -> list[str]:
    """Learn from what the server reported, and say if it looks wrong."""
    notices = []
    if reply.finish == "length":
        notices.append(CUT_OFF)
    counted = reply.usage.prompt_tokens
    if counted and sizing.looks_trimmed(reply.prompt, counted):
        notices.append(
            f"{model.name} read only {counted} tokens of a prompt of about {reply.prompt.tokens}, "
            "so its server may be dropping text silently. Lower --budget, or enlarge its window: "
            f"{model.profile().window_setting}"
        )
    elif counted:
        try:
            sizing.correct(keeper, reply.prompt, counted)
        except Refused as refusal:
            notices.append(f"by the server's own count, {refusal}")
    return notices
