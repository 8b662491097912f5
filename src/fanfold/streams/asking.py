"""A stream's calls to the model. Each is an ordinary turn, logged with its receipt and counted."""

from collections.abc import Callable, Set

from fanfold import turns
from fanfold.conversation import Conversation, View
from fanfold.message import Message
from fanfold.models import Delta, Model
from fanfold.store import events
from fanfold.streams.decoding import Notify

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
        enough: Callable[[str], bool] | None = None,
    ) -> turns.Reply:
        """The model sees the request and these kinds of segment, and none of the earlier turns.

        A `routine` call gets no thinking. A reply may be ended once it is `enough`.
        """
        # Untrusted, since lines of the stream that it quotes must not become directives.
        model = self.ready()
        turns.say(self._chat, Message("user", request, trusted=False))
        thinking = False if routine and self._thinks else None
        options = turns.CallOptions(self._cap, None, self._hear, thinking, stop_when=enough)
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

    def _hear(self, delta: Delta) -> None:
        self._thinks |= bool(delta.thinking)


def tokens_read(chat: Conversation) -> int:
    """The size of every prompt that the stream has sent, in this run or an earlier one."""
    with chat.log() as log:
        last = events.last(log, _READ)
    return (last.number or 0) if last else 0
