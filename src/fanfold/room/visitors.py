"""Who is speaking, and what they are allowed. Nobody may take a name that reads as the model's."""

import re
import unicodedata
from datetime import timedelta
from typing import NamedTuple, Self

from fanfold.errors import InvalidInput
from fanfold.limits import RoomLimits
from fanfold.message import ROLES
from fanfold.store import Commit, Log, Tank, Task, draw, events, rooms

PACE = "posting_rate"
LONGEST_NAME = 40
_LONGEST_KEY = 200
_SPONSOR = "sponsor"
# Cyrillic, Greek, small capitals and digits that pass for Latin letters.
_LOOKALIKES = str.maketrans(
    "авеікмнорстухѕјьαβεικνορτυχᴀʙᴄᴅᴇᴏꜱᴛ01i",
    "abelkmhopctyxsjbabelkvoptuxabcdeostoll",
)
_BLANK_LETTERS = "\u115f\u1160"  # Hangul fillers, which draw as nothing.
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "LRI", "RLI", "FSI")


class Visitor(NamedTuple):
    """A cookie is easily dropped, so every allowance is kept for the address as well."""

    cookie: str
    address: str

    def keep_pace(self, commit: Commit, limits: RoomLimits, doing: str) -> None:
        refill = timedelta(seconds=1 / limits.post_rate)
        tank = Tank(PACE, limits.post_burst, refill, f"this address is {doing} too fast")
        draw(commit, tank, f"{doing} {self.address}")

    def spend_mention(self, commit: Commit, limits: RoomLimits) -> None:
        for tank, holder in self._mention_tanks(limits):
            draw(commit, tank, holder)

    def sponsor(self, commit: Commit) -> None:
        """Record who paid for this commit's task, so that a failure can be refunded."""
        events.add(commit, _SPONSOR, " ".join(self))

    @classmethod
    def sponsor_of(cls, log: Log, task: Task) -> Self | None:
        for event in events.after(log, _SPONSOR, task.seq - 1, 1):
            if event.seq == task.seq:
                cookie, _, address = event.text.partition(" ")
                return cls(cookie, address)
        return None

    def refund_mention(self, commit: Commit, limits: RoomLimits) -> None:
        for tank, holder in self._mention_tanks(limits):
            rooms.give_back(commit, tank, holder)

    def _mention_tanks(self, limits: RoomLimits) -> list[tuple[Tank, str]]:
        """Everyone in the room reads these refusals, so they do not say "you"."""
        size, refill = limits.mentions, timedelta(seconds=limits.mention_seconds)
        many = limits.visitors_per_address
        own = f"the sender has used all {size} of their mentions"
        shared = f"the visitors at the sender's address have used all {size * many} mentions"
        return [
            (Tank("mention_tank", size, refill, own), self.cookie),
            (Tank("address_tank", size * many, refill / many, shared), self.address),
        ]

    def hold_pin(self, commit: Commit, limits: RoomLimits, message: int) -> None:
        rooms.hold_pin(commit, message, *self)
        commit.require(rooms.VISITOR_PINS, holder=self.cookie, most=limits.pins)
        shared = limits.pins * limits.visitors_per_address
        commit.require(rooms.ADDRESS_PINS, holder=self.address, most=shared)


def checked_name(name: object, bot: str) -> str:
    if not isinstance(name, str) or not 0 < len(name := " ".join(name.split())) <= LONGEST_NAME:
        raise InvalidInput(f"a name must be text of 1 to {LONGEST_NAME} characters")
    if any(
        unicodedata.category(letter) in ("Cc", "Cs")
        or unicodedata.bidirectional(letter) in _REORDERING
        for letter in name
    ):
        raise InvalidInput("a name cannot hold control characters")
    if _skeleton(name) in {_skeleton(taken) for taken in (bot, *ROLES) if taken != "user"}:
        raise InvalidInput(f"{name!r} could be taken for the model or the system: choose another")
    return name


def checked_text(text: object, limits: RoomLimits) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput("a message needs some text")
    if len(text) > limits.message_size:
        raise InvalidInput(
            f"a message may have {limits.message_size:,} characters, and this has {len(text):,}"
        )
    return text


def checked_key(key: object) -> str | None:
    if key is None or (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
        return key
    raise InvalidInput(f"a post's key must be text of 1 to {_LONGEST_KEY} characters")


def mentions(text: str, bot: str) -> bool:
    return re.search(rf"(?<![a-z\d_@])@{re.escape(bot)}(?!-?[a-z\d_])", text, re.I) is not None


def _skeleton(name: str) -> str:
    """What a name looks like, without case, accents, punctuation or the choice of alphabet."""
    plain = unicodedata.normalize("NFKD", name).casefold().translate(_LOOKALIKES)
    return "".join(c for c in plain if c.isalnum() and c not in _BLANK_LETTERS)
