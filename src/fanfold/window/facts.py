"""What a window would add to the log."""

from dataclasses import dataclass, field

from fanfold.message import Message
from fanfold.store import Covered, Note, Summary


@dataclass
class NewFacts:
    messages: list[Message] = field(default_factory=list)
    folds: list[tuple[Summary, Covered]] = field(default_factory=list)
    unfolded: list[int] = field(default_factory=list)
    pins: dict[int, bool] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    retired_notes: dict[int, int | None] = field(default_factory=dict)
    """With the message that caused each, if one did."""
    retired_messages: dict[int, int] = field(default_factory=dict)
    ratings: dict[int, tuple[int, str]] = field(default_factory=dict)
