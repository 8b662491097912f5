"""A conversation that many people share with a model.

Every limit is a rule of the store, and every reply that is owed is a row in it. Nothing that
matters lives in memory, so a restart forgets nothing and several processes can serve one room.
"""

from fanfold.room.bot import Attention, Voice
from fanfold.room.host import LOBBY, Host, check_name, check_public
from fanfold.room.room import RETRYABLE, Room
from fanfold.room.visitors import Visitor

__all__ = [
    "LOBBY",
    "RETRYABLE",
    "Attention",
    "Host",
    "Room",
    "Visitor",
    "Voice",
    "check_name",
    "check_public",
]

SUBMODULES = ("judges",)
