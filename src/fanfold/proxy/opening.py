"""A trimmed history's opening: what its client sends before the messages that it has dropped.

What it sends there now outranks what was logged. A new message is logged and pinned, and the one
that it stands in for is abandoned. A rewind past the new one undoes both.
"""

from dataclasses import replace
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

from fanfold.message import Message
from fanfold.proxy.history import Entry, History
from fanfold.store import marks
from fanfold.store.log import Log

_COMPARED, _ALIKE = 400, 0.5


class Opening(NamedTuple):
    added: list[Entry]
    replaced: list[int]
    kept: list[Message]
    """The first message, if it is a user's and the client still sends it."""


def changes(log: Log, history: History, length: int, upto: int) -> Opening:
    """How the history's first `length` messages differ from the log's, up to a message."""
    sent = history.fingerprints[:length]
    earlier = [m for m in marks.latest_with_chain(log, history.opening_chain) if m.message <= upto]
    first = marks.of_messages(log, islice(log.path.after(0), length))
    held = {row.fingerprint for row in (*earlier, *first)}
    new = [position for position in range(length) if sent[position] not in held]
    replaced = [row.message for row in earlier if row.fingerprint not in sent]

    def was_changed(position: int) -> bool:
        """As against dropped, with a summary in its place."""
        old, now = log.message(first[position].message), history.said(position)
        if old.role != now.role or first[position].fingerprint in sent:
            return False
        alike = SequenceMatcher(None, old.text[:_COMPARED], now.text[:_COMPARED], autojunk=False)
        is_followed = any(row.fingerprint == sent[i] for i, row in enumerate(first) if i > position)
        return is_followed or alike.ratio() >= _ALIKE

    if not replaced:
        replaced = [first[i].message for i in new if i < len(first) and was_changed(i)]
    entries = (history.entry(position) for position in new)
    added = [Entry(replace(message, origin="opening"), mark) for message, mark in entries]
    kept = [log.message(row.message) for row in first[:1] if row.fingerprint == sent[0]]
    return Opening(added, replaced, [message for message in kept if message.role == "user"])
