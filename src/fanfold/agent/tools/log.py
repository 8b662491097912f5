"""The tools that reach back into the log: `search_log` and `read_message`."""

from fanfold.agent.tools.base import Tool
from fanfold.message import Message
from fanfold.window import excerpts, markup
from fanfold.window.conversation import Conversation

SEARCH_TOOL = "search_log"
_MOST_HITS = 8


class History:
    def __init__(self, chat: Conversation, page_characters: int) -> None:
        self._chat, self._page_characters = chat, page_characters

    def tools(self) -> list[Tool]:
        return [
            Tool(SEARCH_TOOL, "Search all earlier messages.", {"query": str}, self.search),
            Tool(
                excerpts.READ_TOOL,
                "Read an earlier message or output.",
                {"id": int, "page": int},
                self.read,
                optional=("page",),
            ),
        ]

    def search(self, query: str) -> str:
        lines: list[str] = []
        for hit in self._chat.search(query, limit=_MOST_HITS * 4):
            if len(lines) < _MOST_HITS and not self._is_a_search(hit.message):
                answers = f" (result of #{hit.message.call})" if hit.message.call else ""
                snippet = " ".join(hit.snippet.split())
                lines.append(f"#{hit.id} {markup.speaker(hit.message)}{answers}: {snippet}")
        while len(lines) > 1 and sum(map(len, lines)) > self._page_characters:
            lines.pop()
        return "\n".join(lines) or "No matches."

    def read(self, id: int, page: int = 1) -> str:
        shown = self._chat.read(id, page or 1, size=self._page_characters)
        if shown.pages == 1:
            return shown.text or "[the message is empty]"
        place = f"#{id} from line {shown.first_line}, page {shown.number} of {shown.pages}"
        return "\n".join([shown.text.removesuffix("\n"), markup.notice(place)])

    def _is_a_search(self, message: Message) -> bool:
        """A search would otherwise find itself, and every earlier one for the same words."""
        calls = (self._chat.message(message.call) if message.call else message).tool_calls
        return bool(calls) and all(call.name == SEARCH_TOOL for call in calls)
