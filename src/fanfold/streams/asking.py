"""A stream's calls to the model. Each is an ordinary turn, logged with its receipt and counted.

Where no reducer will do, the model reads a portion at a time and rewrites the state. A portion is
released only with a state that was accepted, so a refusal loses nothing.
"""

import re
from collections.abc import Callable, Set

from fanfold import turns
from fanfold.conversation import Conversation, View, batches
from fanfold.errors import Refused
from fanfold.message import Message
from fanfold.models import Delta, Model
from fanfold.store import events
from fanfold.streams.sources import Notify
from fanfold.window import state

Ask = Callable[[str, str, Callable[[str], bool]], str]
"""Takes a request, a prefill, and a test of whether the reply so far is enough. Gives the reply."""

_READ = "read"
_STANDING = {"system", "pin", "directive"}
_DEFAULT_TASK = "Keep the facts and figures that matter."
_REQUEST = """\
You are reading a long text, one batch at a time. Your state is all that you will remember of it.
Task: {task}
Update the state from the batch below, keeping whatever in it still holds. Reply with the whole \
new state and nothing else, in at most {words} words."""
_TRIES = 3
_LEAST_FOR_DRAFTS = 1024
_TOKENS_A_WORD = 2
_WRAPPED = re.compile(
    r"\s*(?:```\w*|<ff:state>)\n(.*?)(?<!\s)\s*+(?:```|</ff:state>)\s*", re.DOTALL
)


class Asker:
    """`load` is called when a model is first needed, which with a good script is never."""

    def __init__(
        self,
        chat: Conversation,
        load: Callable[[], Model],
        notify: Notify,
        daily_cap: float = turns.DAILY_CAP,
    ) -> None:
        self._chat = chat
        self._load, self._notify, self._cap = load, notify, daily_cap
        self._model: Model | None = None
        self._thinks = False
        """Some servers refuse to be told of thinking, so it is turned off only once it is seen."""

    def ready(self) -> Model:
        """The model, with the window fitted to it."""
        self._model = self._model or self._load()
        turns.adapt(self._chat, self._model, self._notify)
        return self._model

    def ask(
        self,
        request: str,
        showing: Set[str] = frozenset(),
        *,
        routine: bool = False,
        prefill: str = "",
        enough: Callable[[str], bool] | None = None,
    ) -> turns.Reply:
        """The model sees the request and these kinds of segment, and none of the earlier turns.

        A `routine` call gets no thinking. A reply may be ended once it is `enough`.
        """
        # Untrusted, since lines of the stream that it quotes must not become directives.
        model = self.ready()
        turns.say(self._chat, Message("user", request, trusted=False))
        thinking = False if routine and self._thinks else None
        options = turns.CallOptions(
            self._cap, None, self._hear, thinking, prefill=prefill, stop_when=enough
        )
        reply = turns.turn(self._chat, model, View(kinds=_STANDING | showing), options)
        with self._chat.edit(_READ) as edit:
            before = events.last(edit.commit, _READ)
            total = (reply.usage.prompt_tokens or reply.prompt.tokens) + (
                (before and before.number) or 0
            )
            events.add(edit.commit, _READ, number=total)
        for notice in reply.notices:
            self._notify(notice)
        return reply

    def complete(self, request: str, prefill: str, enough: Callable[[str], bool]) -> str:
        """An `Ask`. Without a prefill the embedded model talks first."""
        model = self.ready()
        if (profile := model.profile()).window < _LEAST_FOR_DRAFTS:
            raise Refused(
                "budget",
                f"drafting a reducer needs a window of {_LEAST_FOR_DRAFTS} tokens, and "
                f"{model.name} has {profile.window}: change {profile.window_setting}",
            )
        return self.ask(request, prefill=prefill, enough=enough).text

    def _hear(self, delta: Delta) -> None:
        self._thinks |= bool(delta.thinking)


def tokens_read(chat: Conversation) -> int:
    """The size of every prompt that the stream has sent, in this run or an earlier one."""
    with chat.log() as log:
        last = events.last(log, _READ)
    return (last.number or 0) if last else 0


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
