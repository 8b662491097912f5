"""A stream's calls to the model. Each is an ordinary turn, logged with its receipt and counted."""

from collections.abc import Callable, Set
from dataclasses import replace

from fanfold import turns
from fanfold.agent.streams.decoding import Notify
from fanfold.message import Message
from fanfold.models import Model
from fanfold.store import events
from fanfold.turns import sizing
from fanfold.window.conversation import Conversation, keeper_of
from fanfold.window.keeper import Keeper
from fanfold.window.prompt import Prompt

_READ = "read"
_STANDING = {"system", "pin", "directive"}


class Asker:
    """`load` is called when a model is first needed, which with a good script is never."""

    def __init__(
        self,
        chat: Conversation,
        load: Callable[[], Model],
        notify: Notify,
        daily_cap: float = turns.DAILY_CAP,
    ) -> None:
        self._chat, self._keeper = chat, keeper_of(chat)
        self._load, self._notify, self._cap = load, notify, daily_cap
        self._model: Model | None = None

    def ready(self) -> Model:
        """The model, with the window fitted to it."""
        self._model = self._model or self._load()
        sizing.adapt(self._keeper, self._model, self._notify)
        return self._model

    def ask(self, request: str, showing: Set[str] = frozenset()) -> turns.Reply:
        """The model sees the request and these kinds of segment, and none of the earlier turns."""
        # Untrusted, since lines of the stream that it quotes must not become directives.
        message = Message("user", request, trusted=False)
        model, hooks = self.ready(), _Alone(showing)
        reply = turns.ask(self._chat, message, model, daily_cap=self._cap, hooks=hooks)
        with self._keeper.edit(_READ) as edit:
            before = events.last(edit.commit, _READ)
            total = (reply.usage.prompt_tokens or reply.prompt.tokens) + (
                (before and before.number) or 0
            )
            events.add(edit.commit, _READ, number=total)
        for notice in reply.notices:
            self._notify(notice)
        return reply


class _Alone(turns.Hooks):
    def __init__(self, showing: Set[str]) -> None:
        self._kinds = _STANDING | showing

    def prompt(self, keeper: Keeper) -> Prompt:
        prompt = keeper.prompt()
        request = [segment for segment in prompt.segments if segment.kind == "message"][-1]
        kept = (s for s in prompt.segments if s is request or s.kind in self._kinds)
        return replace(prompt, segments=tuple(kept))


def tokens_read(chat: Conversation) -> int:
    """The size of every prompt that the stream has sent, in this run or an earlier one."""
    with keeper_of(chat).log() as log:
        last = events.last(log, _READ)
    return (last.number or 0) if last else 0
