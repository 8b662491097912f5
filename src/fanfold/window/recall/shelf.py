"""Messages that recall read lately. One turn wants much of what the turn before it did."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace

from fanfold.message import Message
from fanfold.store.log import Log

_MOST_CHARACTERS = 2_000_000
_OVERHEAD = 500  # What a message's record weighs, in characters.


class Shelf:
    """A message's text never changes, but its rating may: do not trust one from here."""

    def __init__(self) -> None:
        self._held: OrderedDict[int, Message] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def messages(self, log: Log, ids: Iterable[int]) -> dict[int, Message]:
        """By id, in order."""
        held = {item: self._held.get(item) for item in sorted(ids)}
        fresh = log.messages(item for item, message in held.items() if message is None)
        fresh = {item: _text_only(message) for item, message in fresh.items()}
        found = {item: m for item, known in held.items() if (m := known or fresh.get(item))}
        with self._lock:
            for item, message in found.items():
                if item not in self._held:
                    self._held[item] = message
                    self._weight += _weight(message)
                self._held.move_to_end(item)
            while self._weight > _MOST_CHARACTERS:
                self._weight -= _weight(self._held.popitem(last=False)[1])
        return found


def _text_only(message: Message) -> Message:
    """Recall shows no image, and a few would push all else off the shelf."""
    return replace(message, content=message.text) if message.attachments else message


def _weight(message: Message) -> int:
    return len(message.full_text) + _OVERHEAD
