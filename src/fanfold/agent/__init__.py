"""An agent that works unattended."""

from fanfold.agent.checks import REPORTED
from fanfold.agent.controls import Controls, News
from fanfold.agent.driver import POLL_SECONDS, Driver
from fanfold.agent.journal import Phase
from fanfold.agent.kit import Kit, Tool
from fanfold.agent.loop import Agent, RunLimits
from fanfold.agent.overview import AgentStatus, Overview
from fanfold.agent.start import AgentConfig, open_agent
from fanfold.agent.undo import Checkpointer, checkpoints_of

__all__ = [
    "POLL_SECONDS",
    "REPORTED",
    "Agent",
    "AgentConfig",
    "AgentStatus",
    "Checkpointer",
    "Controls",
    "Driver",
    "Kit",
    "News",
    "Overview",
    "Phase",
    "RunLimits",
    "Tool",
    "checkpoints_of",
    "open_agent",
]

SUBMODULES = ("irc", "journal", "tools", "undo", "toolset")
