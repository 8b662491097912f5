"""What every judge offers. One request answers everything that is asked about a message."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from fanfold.formats import Request
from fanfold.models import Completion, Model

ADDRESSED = "Is the last message addressed to {bot}, and not to another person or to nobody?"
WELCOME = "Would a reply from {bot} to the last message be welcome?"
IMPORTANCE = "How important is it to remember the last message?"
LEVELS = (
    "greetings, thanks and filler",
    "chatter",
    "ordinary talk",
    "talk with something specific in it",
    "a fact, name, decision or request that the conversation depends on",
)

_LINES_SENT = 8
_LONGEST_EARLIER, _LONGEST_LAST = 200, 1000


class Line(NamedTuple):
    speaker: str
    text: str
    at: datetime


@dataclass(frozen=True)
class Scene:
    bot: str
    """The speaker of the model's own lines."""
    earlier: tuple[Line, ...]
    """Oldest first."""
    last: Line
    rate_only: bool = False
    """True of a mention and of the model's own reply, where there is nothing to decide."""

    def excerpt(self) -> list[dict[str, str]]:
        """As much as a judge that pays by the token is shown."""
        earlier = () if self.rate_only else self.earlier[-_LINES_SENT:]
        return [
            *({"speaker": line.speaker, "text": line.text[:_LONGEST_EARLIER]} for line in earlier),
            {"speaker": self.last.speaker, "text": self.last.text[:_LONGEST_LAST]},
        ]


class Chances(NamedTuple):
    addressed: float
    welcome: float


@dataclass(frozen=True)
class Verdict:
    attention: Chances | None
    """None where only a rating was asked for."""
    importance: int


Ask = Callable[[Model, Request, int], Completion]
"""Makes and pays for a call, given the most tokens that its request can have."""


class Judge(ABC):
    name: str

    @abstractmethod
    def judge(self, scene: Scene, ask: Ask) -> Verdict:
        """Answer, or raise ModelError."""
