"""A stream's calls to the model. Each is an ordinary turn, logged with its receipt and counted."""

from collections.abc import Callable, Generator, Set
from contextlib import closing
from dataclasses import replace

from fanfold import turns
from fanfold.agent.streams.decoding import Notify
from fanfold.message import Message
from fanfold.models import Completion, Delta, Model, Profile, Request, Usage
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
        self._model: _Brisk | None = None

    def ready(self) -> "_Brisk":
        """The model, with the window fitted to it."""
        self._model = self._model or _Brisk(self._load())
        sizing.adapt(self._keeper, self._model, self._notify)
        return self._model

    def ask(
        self,
        request: str,
        showing: Set[str] = frozenset(),
        *,
        routine: bool = False,
        enough: Callable[[str], bool] | None = None,
    ) -> turns.Reply:
        """The model sees the request and these kinds of segment, and none of the earlier turns.

        A `routine` call gets no thinking. A reply may be ended once it is `enough`.
        """
        # Untrusted, since lines of the stream that it quotes must not become directives.
        message = Message("user", request, trusted=False)
        model, hooks = self.ready(), _Alone(showing)
        model.routine, model.enough = routine, enough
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


class _Brisk(Model):
    """A model that spends no time on what the present call does not need."""

    def __init__(self, model: Model) -> None:
        self.name, self._model = model.name, model
        self.routine = False
        self._thinks = False
        """Some servers refuse to be told of thinking, so it is turned off only once it is seen."""
        self.enough: Callable[[str], bool] | None = None

    def profile(self) -> Profile:
        return self._model.profile()

    def count(self, request: Request) -> int | None:
        return self._model.count(request)

    def worst_case(self, prompt_tokens: int, reply_tokens: int) -> float:
        return self._model.worst_case(prompt_tokens, reply_tokens)

    def stream(self, request: Request) -> Generator[Delta | Completion, None, None]:
        if self.routine and self._thinks:
            request = replace(request, thinking=False)
        # A paid call that is cut off costs its whole reservation.
        text, enough = "", None if self.worst_case(1, 1) else self.enough
        with closing(self._model.stream(request)) as events:
            for event in events:
                yield event
                if isinstance(event, Delta):
                    text += event.text
                    self._thinks |= bool(event.thinking)
                    if enough and enough(text):
                        yield Completion(Message("assistant", text), "stop", Usage())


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
