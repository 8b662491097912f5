"""What synchronous callers ask of a model: a turn, or a past prompt again."""

from dataclasses import replace

from fanfold.conversation import PURGED_REPLY, Conversation, View, receipts
from fanfold.message import Message
from fanfold.models import Model
from fanfold.turns.calls import CallOptions, Outgoing, call
from fanfold.turns.replies import PURGED, OnCommit, Reply, Turn, request_for


def say(chat: Conversation, message: Message) -> None:
    """Log a request before its turn, so that no failure after that can lose it."""
    with chat.log() as log:
        window = chat.window(log)
        newest = window.messages.get(window.newest)
    # Asking again what is still unanswered is a retry, not a second message.
    if not (newest and newest.as_openai() == message.as_openai()):
        chat.count_ahead(View((message,)))
        chat.append(message)


def turn(
    chat: Conversation,
    model: Model,
    view: View,
    options: CallOptions,
    on_commit: OnCommit | None = None,
) -> Reply:
    return Turn(chat, model, view, options, on_commit=on_commit).take()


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
    outgoing = Outgoing.of(
        model, request_for(chat, prompt, chat.settings(), options), prompt.tokens
    )
    if options.on_prompt:
        options.on_prompt(prompt)
    notices: tuple[str, ...] = ()
    with call(chat, outgoing, "alternative", options) as outcome, chat.edit("alternative") as edit:
        completion = outcome.completion
        if edit.commit.purged_since(prompt.seq):
            completion, notices = replace(completion, message=PURGED_REPLY), (PURGED,)
        said = completion.message
        if completion.finish not in ("stop", "tool_calls"):
            said = replace(said, fields=said.fields | {"finish": completion.finish})
        other = receipts.Alternative(without, said, model.name)
        receipts.record_alternative(edit.commit, reply_id, other)
        if on_commit:
            on_commit(edit, completion)
        outcome.settle(edit.commit)
    return Reply(completion.message, prompt, completion.finish, completion.usage, notices)
