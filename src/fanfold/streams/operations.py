"""What a line may do to a key. A model chooses among these, for a rule and for worked lines."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fanfold.streams.fields import stems


class Operation(NamedTuple):
    cues: str
    """Words of a task that call for it."""
    code: str
    change: Callable[[Any, Any], Any]
    """From a key's old value and the line's, its new one. None is an absent key."""
    arguments: str = "key, n"
    example: str = ""


OPERATIONS = {
    "add": Operation(
        "add sum total",
        "state[{key}] = state.get({key}, 0) + {value}",
        lambda old, given: (old or 0) + given,
        example='adds 4 to Ely. Call: add("Ely", 4)',
    ),
    "count": Operation(
        "count many number often tally",
        "state[{key}] = state.get({key}, 0) + 1",
        lambda old, _: (old or 0) + 1,
        "key",
        'is one more for Ely. Call: count("Ely")',
    ),
    "subtract": Operation(
        "", "state[{key}] = state.get({key}, 0) - {value}", lambda old, given: (old or 0) - given
    ),
    "set": Operation(
        "current final last latest newest recent",
        "state[{key}] = {value}",
        lambda _, given: given,
        "key, value",
        'sets Ely to open. Call: set("Ely", "open")',
    ),
    "delete": Operation("", "state.pop({key}, None)", lambda *_: None, "key"),
    "max": Operation(
        "max maximum greatest highest largest biggest longest slowest peak",
        "state[{key}] = max(state.get({key}, {value}), {value})",
        lambda old, given: given if old is None else max(old, given),
        example='has 4 for Ely. Call: max("Ely", 4)',
    ),
    "min": Operation(
        "min minimum least lowest smallest shortest fastest cheapest",
        "state[{key}] = min(state.get({key}, {value}), {value})",
        lambda old, given: given if old is None else min(old, given),
        example='has 4 for Ely. Call: min("Ely", 4)',
    ),
}


def cued(task: str) -> list[str]:
    """Those that the task's words call for."""
    words = stems(task)
    return [name for name, operation in OPERATIONS.items() if stems(operation.cues) & words]
