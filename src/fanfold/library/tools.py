"""Tools with which a model can search and read its own conversation."""

from collections.abc import Callable
from typing import Literal

from fanfold import limits, tuning
from fanfold.conversation import Conversation, lookup
from fanfold.errors import InvalidInput
from fanfold.formats import CODECS
from fanfold.message import Json

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_PARAMETERS: dict[str, Json] = {
    "search_messages": {"query": _TEXT},
    "read_message": {"id": _NUMBER, "lines": _TEXT},
}


class Tools:
    """Frameworks can take `functions` as they are. Other programs use `schemas` and `run`."""

    def __init__(self, chat: Conversation) -> None:
        self._chat = chat
        self.functions: list[Callable[..., str]] = [self.search_messages, self.read_message]

    def search_messages(self, query: str) -> str:
        """Search all of this conversation, including the parts that are no longer shown."""
        return lookup.search(self._chat, query, self._room(), "search_messages")

    def read_message(self, id: int, lines: str = "") -> str:
        """Read an earlier message by its id. For a part of it, give lines such as "40-90"."""
        return lookup.look_up(self._chat, {"id": id, "lines": lines}, self._room())

    def schemas(self, format: Literal["openai", "responses", "anthropic"] = "openai") -> list[Json]:
        if format not in CODECS:
            raise InvalidInput(f"the format is one of {', '.join(CODECS)}, not {format!r}")
        return [
            CODECS[format].tool(
                {
                    "name": name,
                    "description": getattr(self, name).__doc__,
                    "parameters": {"type": "object", "properties": given, "required": [*given][:1]},
                }
            )
            for name, given in _PARAMETERS.items()
        ]

    def __contains__(self, name: str) -> bool:
        return name in _PARAMETERS

    def run(self, name: str, arguments: str | Json) -> str:
        """The result of a model's call. A bad call gets advice for the model, not an exception."""
        try:
            given = limits.loads(arguments) if isinstance(arguments, str) else arguments
        except ValueError:
            given = None
        match name, given:
            case "search_messages", {"query": str(query)}:
                return self.search_messages(query)
            case "read_message", {"id": item, **others} if item:
                return self.read_message(item, str(others.get("lines") or ""))
        return "Error: call search_messages with `query`, or read_message with `id`."

    def _room(self) -> int:
        """Characters. A longer result would itself be shortened in the prompt."""
        return self._chat.settings().budget * tuning.DENSE_TOKEN // 5
