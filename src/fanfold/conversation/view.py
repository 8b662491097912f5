"""What a prompt is built for. A preview and the real turn are given the same view."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from fanfold.message import Message


@dataclass(frozen=True)
class View:
    coming: tuple[Message, ...] = ()
    """Messages to show as if they had been logged."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Settings to use in place of the stored ones."""
    answering: int | None = None
    """The message to reply to. It is said again at the end, if others have spoken since."""
    also_answering: Sequence[int] = ()
    """Others that the same reply is to cover."""
    sets_aside: bool = True
    """Whether a question may push messages out of this one prompt, to make room for recall."""
    kinds: Set[str] | None = None
    """The only kinds of segment to show beside the newest message."""
    latest: int | None = None
    """The message that the log must still end with, or else `WriteConflict` is raised."""
    seq: int | None = None
    """The same for the commit that must still be the latest."""
    budget: int | None = None
    """A lower budget to try, in place of the one that the settings give."""
    without_images: Set[int] = frozenset()
    """The messages whose images are to be left out."""
    folds_early: bool = False
    """Fold now, though all still fits."""


class WriteConflict(Exception):
    """Another writer has changed the conversation since this one looked."""
