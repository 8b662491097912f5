"""Adding a transcript to a conversation: checked to its end first, and by one process at a time."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, pairwise

from fanfold.errors import StoreError
from fanfold.message import Message
from fanfold.store import locks
from fanfold.transcripts.reading import Transcript
from fanfold.transcripts.repeats import Logged, is_masked
from fanfold.window.conversation import Conversation, keeper_of

_LOCK_SECONDS = 3600


def add(chat: Conversation, transcript: Transcript) -> tuple[int, int]:
    """Gives how many messages were added, and how many the conversation already had."""
    keeper = keeper_of(chat)
    with locks.held(keeper.database, keeper.conversation, _LOCK_SECONDS, "import") as got:
        if not got:
            raise StoreError(f"another import into {chat.name!r} has not finished")
        with keeper.log() as log:
            tombstones = log.tombstones()
        logged, skipped = Logged(chat, tombstones), 0
        known: list[set[int]] = []
        for messages in transcript.conversations(quietly=True) if logged else ():
            keys = [logged.key(message, _originals(chat, message)) for message in messages]
            known.append(set(range(len(keys))).difference(logged.missing(keys)))
            skipped += len(known[-1])
        return chat.extend(_unknown(transcript, known)), skipped


def _originals(chat: Conversation, message: Message) -> list[Message]:
    """Logged messages of which one from a masked export may be a copy."""
    return [hit.message for hit in chat.search(message.full_text)] if is_masked(message) else []


def _unknown(transcript: Transcript, known: list[set[int]]) -> Iterator[Message]:
    for number, messages in enumerate(transcript.conversations()):
        had = known[number] if number < len(known) else ()
        new = (message for position, message in enumerate(messages) if position not in had)
        for message, following in pairwise(chain(new, [None])):
            assert message
            yield replace(message, origin="import" if following else "import end")
