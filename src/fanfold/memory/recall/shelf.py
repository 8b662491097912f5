"""Messages that recall read lately. One turn wants much of what the turn before it did."""

import threading
from collections.abc import Iterable
from dataclasses import replace

from cachetools import LRUCache

from fanfold.message import Message
from fanfold.store import Log

_MOST_CHARACTERS = 2_000_000
_OVERHEAD = 500  # What a message's record weighs, in characters.


class Shelf:
    """A message's text never changes, but its rating may: do not trust one from here."""

    def __init__(self) -> None:
        self._held: LRUCache[int, Message] = LRUCache(_MOST_CHARACTERS, _weight)
        self._lock = threading.Lock()

    def messages(self, log: Log, ids: Iterable[int]) -> dict[int, Message]:
        """By id, in order."""
        with self._lock:
            held = {item: self._held.get(item) for item in sorted(ids)}
        fresh = log.messages(item for item, message in held.items() if message is None)
        fresh = {item: _text_only(message) for item, message in fresh.items()}
        with self._lock:
            self._held.update((i, m) for i, m in fresh.items() if _weight(m) <= _MOST_CHARACTERS)
        return {item: m for item, known in held.items() if (m := known or fresh.get(item))}


def _text_only(message: Message) -> Message:
    """Recall shows no image, and a few would push all else off the shelf."""
    return replace(message, content=message.text) if message.attachments else message


def _weight(message: Message) -> int:
    return len(message.full_text) + _OVERHEAD
