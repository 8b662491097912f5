"""One model call of a framework that keeps the whole history itself."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from fanfold.conversation import Conversation
from fanfold.formats import input_of
from fanfold.library import record
from fanfold.library.history import sync_all
from fanfold.message import Json, Message
from fanfold.models import Usage
from fanfold.text import markup
from fanfold.text.markers import MarkerGuard

T = TypeVar("T")


class Fitted(Generic[T]):
    """`history` pairs each of the framework's messages with what it is in OpenAI's shape."""

    def __init__(
        self,
        chat: Conversation,
        system: str,
        tools: Iterable[Json],
        history: Sequence[tuple[T, Sequence[Json]]],
    ) -> None:
        said = [message for _, messages in history for message in messages]
        opening = [{"role": "system", "content": system}] if system else []
        _, found = sync_all(chat, [*opening, *said], system="", tools=tuple(tools))
        self._chat = chat
        self.prompt = prompt = chat.prompt()
        self.is_whole = not (prompt.abridged or found.trimmed or prompt.tail)
        """The history fits, and can be sent as it is."""
        if self.is_whole:
            self.prompt = replace(prompt, relayed=(*opening, *said))
        self._theirs = (Message.parse(m).text for m in said if m["role"] != "assistant")
        self._callers = {
            _key(messages[0]): original
            for original, messages in history
            if len(messages) == 1 and messages[0].get("tool_calls")
        }

    def original(self, message: Json) -> T | None:
        """The framework's own copy of a call, which has whatever its provider needs to get back."""
        return self._callers.get(_key(message)) if message.get("tool_calls") else None

    def unescaped(self, value: Any) -> Any:
        """Without the escapes that the model copied from its prompt."""
        match value:
            case str() if not self.is_whole:
                return markup.unescape(value)
            case list():
                return [self.unescaped(item) for item in value]
            case dict() if "signature" not in value:
                return {key: self.unescaped(item) for key, item in value.items()}
        return value

    def record(self, reply: Json, model: str, usage: Usage) -> None:
        """Raises ModelError, and logs nothing, if the reply would write a marker into a file."""
        if not self.is_whole and "ff:" in str(reply):
            MarkerGuard(self._theirs).check_reply(Message.parse(reply))
        record(self._chat, reply, self.prompt, model=model, usage=usage)


def _key(message: Json) -> tuple[object, ...]:
    parsed = Message.parse(message)
    return parsed.text.strip(), *(
        (call.id, str(input_of(call.arguments))) for call in parsed.tool_calls
    )
