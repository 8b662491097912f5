"""What an agent works with: its tools, its instructions, and what happens around each step."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fanfold.agent.tools.base import Tool


class CommitTool(Tool):
    """A tool that changes only the store. `run` is first given the `Edit` that logs its result.

    So it happens exactly once, whenever the process is killed. If it fails it changes nothing.
    """


class RepeatableTool(Tool):
    """A tool that goes on from where the log says it stood, so after a kill it is run again."""


@dataclass
class Kit:
    tools: list[Tool] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)
    """The paragraphs of the system prompt."""
    before_step: list[Callable[[int], object]] = field(default_factory=list)
    """Each is given the number of the coming step, again if that step is interrupted."""
    after_step: list[Callable[[int], object]] = field(default_factory=list)
    """Each is given the number of the step whose calls have just run."""
    jobs_run: Callable[[], bool] = lambda: False
    """Whether there is something in the background to wait for."""
    thinking: Callable[[], bool | None] = lambda: None
    """Whether the model is to think at the coming step. None leaves that to its settings."""
