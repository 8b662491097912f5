"""Tools, and the kit that holds them. Whatever a model passes, a call ends in a usable result."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fanfold.conversation import Edit
from fanfold.errors import FanfoldError, InvalidInput
from fanfold.message import Json, ToolCall

_TYPES = {str: "string", int: "integer", bool: "boolean"}


@dataclass(frozen=True)
class Result:
    text: str
    failed: bool = False
    waiting: bool = False
    """The call waited on a job that still runs, so making it again is not repetition."""
    effect: Callable[[Edit, int], None] | None = None
    """Run in the commit that logs this result, and given its message's id."""


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    """A few words: every prompt pays for them."""
    parameters: Mapping[str, type]
    run: Callable[..., Result | str]
    """Takes the arguments by name. It may raise a `FanfoldError`, which the model is shown."""
    optional: tuple[str, ...] = ()
    any_json: tuple[str, ...] = ()
    """Text arguments that may just as well come as a number, a list or an object."""

    @property
    def schema(self) -> Json:
        parameters = {
            "type": "object",
            "properties": {name: {"type": _TYPES[kind]} for name, kind in self.parameters.items()},
            "required": [name for name in self.parameters if name not in self.optional],
        }
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def call(self, arguments: Mapping[str, Any]) -> Result:
        try:
            result = self.run(**self._checked(arguments))
        except FanfoldError as error:
            return Result(f"Error: {error}", failed=True)
        return Result(result) if isinstance(result, str) else result

    def _checked(self, arguments: Mapping[str, Any]) -> Json:
        """Small models send null for none, and quote numbers. That is let by."""
        self._refuse_unknown(arguments)
        checked = {}
        for name, kind in self.parameters.items():
            value = arguments.get(name)
            if kind is not str and isinstance(value, str):
                value = _unquoted(value)
            if name in self.any_json and not isinstance(value, str | None):
                value = json.dumps(value, ensure_ascii=False)
            if value is None and name in self.optional:
                continue
            if type(value) is not kind:
                raise InvalidInput(
                    f"{self.name} needs `{name}`, of type {_TYPES[kind]}. "
                    f"Its arguments are: {', '.join(self.parameters)}"
                )
            checked[name] = value
        return checked

    def _refuse_unknown(self, arguments: Mapping[str, Any]) -> None:
        """To ignore one would be to do something other than what the model asked for."""
        if unknown := [name for name in arguments if name not in self.parameters]:
            raise InvalidInput(
                f"nothing was done: {self.name} has no argument `{unknown[0][:40]}`. "
                f"Its arguments are: {', '.join(self.parameters) or 'none'}"
            )


def _unquoted(text: str) -> object:
    if number := re.fullmatch(r"#?(-?\d{1,18})", text.strip()):
        return int(number[1])
    return {"true": True, "false": False, "": None}.get(text.strip().lower(), text)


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
    review: Callable[[ToolCall, Result], Result] = lambda call, result: result
    """It may add to the result of a reply's last call, before that is logged."""
    jobs_run: Callable[[], bool] = lambda: False
    """Whether there is something in the background to wait for."""
    thinking: Callable[[], bool | None] = lambda: None
    """Whether the model is to think at the coming step. None leaves that to its settings."""
