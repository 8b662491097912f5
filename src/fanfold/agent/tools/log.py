"""The tools that reach back into the log: `search_log` and `read_message`."""

from fanfold.agent.kit import Tool
from fanfold.conversation import Conversation, lookup
from fanfold.text import excerpts, markup

SEARCH_TOOL = "search_log"


class LogTools:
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
        return lookup.search(self._chat, query, self._page_characters, SEARCH_TOOL)

    def read(self, id: int, page: int = 1) -> str:
        shown = self._chat.read(id, page or 1, size=self._page_characters)
        if shown.pages == 1:
            return shown.text or "[the message is empty]"
        place = f"#{id} from line {shown.first_line}, page {shown.number} of {shown.pages}"
        return "\n".join([shown.text.removesuffix("\n"), markup.notice(place)])
