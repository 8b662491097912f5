"""Adding a transcript to a conversation: checked to its end first, and by one process at a time.

Each logged message excuses at most one incoming message. One with a time is known if the log holds
the same content at that time. One without is known only by its company: its transcript must open
with a stretch of the log. An earlier import may lie there in pieces, because the file grew or a
line was repaired, so matching goes on from piece to piece. In doubt a message is added, since a
double can be seen and a loss cannot.

A masked message and its original are one message. So a masked export adds nothing to its source,
and importing a file again does not undo a purge.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain, pairwise
from typing import NamedTuple

from fanfold.conversation import Conversation
from fanfold.errors import StoreError
from fanfold.message import Message
from fanfold.store import locks
from fanfold.text.masks import MASK, REMOVED
from fanfold.transcripts.reading import Transcript

_CONVINCING = 4
_MOST_MISSING = 4
_MOST_TRIED = 100
_LOCK_SECONDS = 3600


class Identity(NamedTuple):
    """All that must be kept of a message to know it again."""

    digest: bytes
    at: datetime | None


class _Piece(NamedTuple):
    position: int
    """In the transcript."""
    logged: range


class Logged:
    """A log as it stands. `tombstones` are the digests that purged messages had, by id."""

    def __init__(self, messages: Iterable[Message], tombstones: Mapping[int, bytes]) -> None:
        self._digests: list[bytes | None] = []
        self._origins: list[str | None] = []
        self._places: dict[bytes, list[int]] = defaultdict(list)
        self._timed: dict[Identity, list[int]] = defaultdict(list)
        self._masked: dict[tuple[str, int], list[Message]] = defaultdict(list)
        self._originals: dict[bytes, bytes] = {}
        for place, message in enumerate(messages):
            digest = tombstones.get(message.id) or message.digest
            self._digests.append(digest)
            self._origins.append(message.origin)
            self._places[digest].append(place)
            self._timed[Identity(digest, message.at)].append(place)
            if message.id in tombstones:
                self._originals[message.digest] = digest
            elif MASK.search(_written(message)):
                self._masked[_shape(message)].append(message)

    def __bool__(self) -> bool:
        return bool(self._digests)

    def key(self, message: Message, originals: Iterable[Message] = ()) -> Identity:
        """`originals` are logged messages of which this one may be a masked copy."""
        digest = message.digest
        if digest not in self._places:
            candidates = [*self._masked.get(_shape(message), ()), *originals]
            candidates += self._masked.get((message.role, len(REMOVED)), ())
            twin = next((logged for logged in candidates if _is_twin(logged, message)), None)
            digest = twin.digest if twin else self._originals.get(digest, digest)
        return Identity(digest, message.at if message.dated else None)

    def missing(self, transcript: Sequence[Identity]) -> list[int]:
        """The positions of the messages that the log lacks. The others are used up."""
        known = {p.position + n for p in self._pieces(transcript) for n in range(len(p.logged))}
        for position, key in enumerate(transcript):
            if key.at and position not in known and (place := self._unused(key)) is not None:
                self._digests[place] = None
                known.add(position)
        return [position for position in range(len(transcript)) if position not in known]

    def _unused(self, key: Identity) -> int | None:
        places = self._timed.get(key, [])
        while places and self._digests[places[-1]] is None:
            places.pop()
        return places[-1] if places else None

    def _pieces(self, transcript: Sequence[Identity]) -> list[_Piece]:
        if all(key.at for key in transcript):
            return []
        pieces: list[_Piece] = []
        position = gap = 0
        while position < len(transcript) and gap <= _MOST_MISSING:
            if logged := self._longest(transcript, position, pieces):
                self._digests[logged.start : logged.stop] = [None] * len(logged)
                pieces.append(_Piece(position, logged))
            position, gap = position + (len(logged) or 1), 0 if logged else gap + 1
        while pieces and not self._is_sure(pieces, len(transcript)):
            position, logged = pieces.pop()
            given_back = transcript[position : position + len(logged)]
            self._digests[logged.start : logged.stop] = [key.digest for key in given_back]
        return pieces

    def _longest(
        self, transcript: Sequence[Identity], position: int, pieces: list[_Piece]
    ) -> range:
        def run(start: int) -> range:
            length, most = 0, min(len(transcript) - position, len(self._digests) - start)
            while length < most and self._holds(start + length, transcript[position + length]):
                length += 1
            return range(start, start + length)

        places = self._places.get(transcript[position].digest, [])
        starts = [*places[:_MOST_TRIED], *places[-_MOST_TRIED:]]
        ends = {piece.logged.stop for piece in pieces[-_MOST_TRIED:]}
        runs = (run(start) for start in {*starts, *ends})
        return max(runs, key=lambda r: (len(r), r.start in ends, r.start), default=range(0))

    def _holds(self, place: int, key: Identity) -> bool:
        return self._digests[place] == key.digest and (not key.at or key in self._timed)

    def _is_sure(self, pieces: list[_Piece], length: int) -> bool:
        """Whether the last piece is more than two conversations might share by chance."""
        first, last = pieces[0], pieces[-1]
        if len(last.logged) == length:
            return True
        if first.position and not self._starts_an_import(first.logged.start):
            return False  # Its first lines were not lost to damage: they are other lines.
        joined = last.logged  # With the earlier pieces that it continues in the log.
        for _, logged in reversed(pieces):
            joined = range(logged.start, joined.stop) if logged.stop == joined.start else joined
        match self._origins[joined.stop - 1]:
            case "import end":
                return self._starts_an_import(joined.start)
            case "import" if joined.stop < len(self._digests):
                # What was imported went on in another way, unless this transcript is a part of it.
                return last.position + len(last.logged) == length and len(joined) >= _CONVINCING
            case None if self._origins[first.logged.start]:  # It was said since the import.
                return len(joined) >= _CONVINCING
        if len(joined) >= _CONVINCING or len(first.logged) >= _CONVINCING:
            return joined.stop >= first.logged.start
        low, high = min(p.logged.start for p in pieces), max(p.logged.stop for p in pieces)
        matched = sum(len(piece.logged) for piece in pieces)
        is_one_stretch = high - low == matched > first.position
        return is_one_stretch and (high == len(self._digests) or matched == length)

    def _starts_an_import(self, place: int) -> bool:
        return not place or (
            self._origins[place] is not None and self._origins[place - 1] != "import"
        )


def is_masked(message: Message) -> bool:
    return MASK.search(_written(message)) is not None


def _written(message: Message) -> str:
    return f"{message.name or ''}\n{message.full_text}\n{json.dumps(message.thinking)}"


def _shape(message: Message) -> tuple[str, int]:
    """A mask is as long as what it hides."""
    return message.role, len(message.full_text)


def _is_twin(logged: Message, incoming: Message) -> bool:
    """Whether two messages differ only where one of them is masked."""
    if incoming.at and incoming.at != logged.at:
        return False
    if logged.text == REMOVED:  # Nothing else is left to know it by.
        return incoming.at is not None
    for one, other in ((logged, incoming), (incoming, logged)):
        pattern = ".*?".join(map(re.escape, MASK.split(_written(one))))
        if _shape(one) == _shape(other) and re.fullmatch(pattern, _written(other), re.DOTALL):
            return is_masked(one)
    return False


def add(chat: Conversation, transcript: Transcript) -> tuple[int, int]:
    """Gives how many messages were added, and how many the conversation already had."""
    with locks.held(chat.database, chat.id, _LOCK_SECONDS, "import") as got:
        if not got:
            raise StoreError(f"another import into {chat.name!r} has not finished")
        with chat.log() as log:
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
