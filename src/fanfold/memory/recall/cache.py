"""What recall read lately. One turn wants much of what the turn before it did."""

import threading
from collections.abc import Iterable
from dataclasses import replace

from fanfold.message import Message
from fanfold.store import Log, Outline, schema

_MOST_CHARACTERS = 2_000_000
_OVERHEAD = 500  # What a message's record weighs, in characters.
_MOST_OUTLINES, _MOST_TIES = 5000, 20_000


class MessageCache:
    """A message's text never changes, but its rating may: only an outline has the latest."""

    def __init__(self) -> None:
        self._messages: dict[int, Message] = {}
        self._size = 0
        self._outlines: dict[int, Outline] = {}
        self._ties: dict[tuple[int, int], float] = {}
        self._lock = threading.Lock()

    def messages(self, log: Log, ids: Iterable[int]) -> dict[int, Message]:
        """By id, in order."""
        held = {item: self._messages.get(item) for item in sorted(ids)}
        if missing := [item for item, message in held.items() if message is None]:
            fresh = {item: _text_only(message) for item, message in log.messages(missing).items()}
            held |= fresh
            self._keep(fresh)
        return {item: message for item, message in held.items() if message}

    def _keep(self, fresh: dict[int, Message]) -> None:
        with self._lock:
            for item in fresh.keys() - self._messages.keys():
                self._messages[item] = fresh[item]
                self._size += _weight(fresh[item])
            while self._size > _MOST_CHARACTERS:
                self._size -= _weight(self._messages.pop(next(iter(self._messages))))

    def outlines(self, log: Log, ids: Iterable[int]) -> dict[int, Outline]:
        """By id, in order."""
        if len(self._outlines) > _MOST_OUTLINES:
            self._outlines = {}
        known, wanted = self._outlines, sorted(ids)
        known |= log.outlines([item for item in wanted if item not in known])
        found = {item: known[item] for item in wanted if item in known}
        for rating in sorted(log.facts(schema.ratings, "message", found), key=lambda row: row.seq):
            found[rating.message] = found[rating.message]._replace(importance=rating.importance)
        return found

    def ties(self) -> dict[tuple[int, int], float]:
        """By the ids of a later and an earlier message, the odds that one changes the other."""
        if len(self._ties) > _MOST_TIES:
            self._ties = {}
        return self._ties


def _text_only(message: Message) -> Message:
    """Recall shows no image, and a few would push all else out of the cache."""
    return replace(message, content=message.text) if message.attachments else message


def _weight(message: Message) -> int:
    return len(message.full_text) + _OVERHEAD
