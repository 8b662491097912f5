"""Folding while a person reads a reply, so that the server rereads the prompt in that time too."""

from contextlib import suppress
from dataclasses import replace

from fanfold import tuning
from fanfold.concurrency import in_thread
from fanfold.conversation import Conversation, Edit, View, WriteConflict
from fanfold.conversation.timeline import FOLDED_AHEAD
from fanfold.errors import FanfoldError
from fanfold.message import Message
from fanfold.models import Model
from fanfold.store import events
from fanfold.turns.calls import CallOptions, Outgoing
from fanfold.turns.replies import Prepared, Reply, Sending, SideCall, request_for
from fanfold.window import is_near_fold

NEXT_TURN = (Message("user", "…"),)
"""Stands in for the person's next message, since templates show a last reply differently."""


def may_follow(model: Model, reply: Reply) -> bool:
    """Whether the turn is now a person's, and the server's time is free."""
    return model.profile().reads_ahead and not (reply.message.tool_calls or reply.usage.cost)


def fold(chat: Conversation, reply: Reply) -> bool:
    """Fold if that is near. Says whether the prompt's front has changed since the reply."""
    window = chat.preview(View(latest=reply.id))
    if is_near_fold(window, tuning.AHEAD_FROM):
        folded = chat.preview(View(latest=reply.id, folds_early=True))
        window = window if is_near_fold(folded, tuning.AHEAD_FROM) else folded
    shown = {segment.sources[0] for segment in reply.prompt.segments if segment.kind == "message"}
    if shown <= window.messages.keys() or window.settings.layout != "steady":
        return False

    def note(edit: Edit) -> None:
        events.add(edit.commit, FOLDED_AHEAD, message=reply.id)
        if (last := chat.last_request).seq == edit.commit.head:
            moved_on = replace(last, seq=edit.commit.seq)
            edit.afterwards.append(lambda: setattr(chat, "last_request", moved_on))

    with chat.log() as log:
        latest = events.last(log, FOLDED_AHEAD)
    if not latest or latest.message != reply.id:
        chat.commit("fold", note, window)
    return True


async def fold_and_send(chat: Conversation, model: Model, reply: Reply) -> None:
    """For a conversation whose prompts go through the model's own client."""

    def send(prepared: Prepared) -> Sending:
        prompt = prepared.prompt
        request = request_for(chat, prompt, prepared.window.settings, CallOptions())
        outgoing = Outgoing.of(model, replace(request, max_tokens=1), prompt.tokens)
        return Sending(outgoing, lambda: prompt, None)

    # Nobody is waiting for this, and the next turn will meet any fault that lasts.
    with suppress(FanfoldError, WriteConflict):
        if may_follow(model, reply) and await in_thread(lambda: fold(chat, reply)):
            view = View(NEXT_TURN, latest=reply.id)
            await ReadAhead(chat, model, view, CallOptions(), send).take_async()


class ReadAhead(SideCall):
    """It is sent once, and nothing is learned from its failure."""

    def recover(self, error: BaseException) -> bool:
        return False
