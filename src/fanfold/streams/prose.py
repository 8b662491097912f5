"""Where no script will do: the model reads a portion at a time, and rewrites the state.

A portion is released only with a state that was accepted, so a refusal loses nothing.
"""

import re

from fanfold.conversation import Conversation, batches
from fanfold.errors import Refused
from fanfold.streams.asking import Asker
from fanfold.window import state

_DEFAULT_TASK = "Keep the facts and figures that matter."
_REQUEST = """\
You are reading a long text, one batch at a time. Your state is all that you will remember of it.
Task: {task}
Update the state from the batch below, keeping whatever in it still holds. Reply with the whole \
new state and nothing else, in at most {words} words."""
_TRIES = 3
_TOKENS_A_WORD = 2
_WRAPPED = re.compile(r"\s*(?:```\w*|<ff:state>)\n(.*?)\s*(?:```|</ff:state>)\s*", re.DOTALL)


def read_portion(chat: Conversation, asker: Asker, task: str) -> None:
    asker.ready()
    with chat.edit("show") as edit:
        if not batches.show(edit):
            return
        share = state.state_share(edit.window)
    request = _REQUEST.format(task=task or _DEFAULT_TASK, words=share // _TOKENS_A_WORD)
    complaint = ""
    for _ in range(_TRIES):
        reply = asker.ask(request + complaint, {"batch", "state"}, routine=True)
        text = wrapped[1] if (wrapped := _WRAPPED.fullmatch(reply.text)) else reply.text
        try:
            if reply.finish == "length":
                raise Refused("state_share", "the state was cut off at the reply allowance")
            if not text.strip():
                raise Refused("state_form", "the state was empty")
            with chat.edit("release") as edit:
                batches.release(edit, batches.seen(reply.prompt) or range(0), text, {"task": task})
            return
        except Refused as error:
            if error.rule not in ("state_share", "state_form"):
                raise
            refusal, complaint = error, f"\nYour last reply was refused: {error}."
    if refusal.rule == "state_form":
        raise refusal
    raise Refused(
        "state_share",
        f"the state has outgrown its share of the budget, {share:,} tokens, and the model could "
        "not shorten it. Nothing is lost: go on with a larger --budget or --reply-tokens, or a "
        "narrower --task",
    )


def is_waiting(chat: Conversation) -> bool:
    with chat.log() as log:
        return bool(batches.waiting(log, 1))
