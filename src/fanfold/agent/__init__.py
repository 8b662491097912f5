"""An agent that works unattended."""

from fanfold.agent.calls import REPORTED
from fanfold.agent.controls import Controls, News, Phase
from fanfold.agent.driver import POLL_SECONDS, Driver
from fanfold.agent.kit import Kit
from fanfold.agent.loop import Agent, RunLimits
from fanfold.agent.undo import Recorder, checkpoints_of

__all__ = [
    "POLL_SECONDS",
    "REPORTED",
    "Agent",
    "Controls",
    "Driver",
    "Kit",
    "News",
    "Phase",
    "Recorder",
    "RunLimits",
    "checkpoints_of",
]

SUBMODULES = ("irc", "tools", "undo", "workshop")
