"""Exact work on streams far longer than the window.

    sources -> intake -> the log -> reduction (a checked script) or prose (the model) -> the state

`stream` drives the whole. `intake` and `reduction` need no model, and can be used by themselves.
"""

from fanfold.streams.asking import Asker
from fanfold.streams.checks import Example
from fanfold.streams.intake import Intake
from fanfold.streams.reduction import Correction, Plan, Reduction
from fanfold.streams.script import Fault, Runs
from fanfold.streams.stream import REPAIRS, Stream, Watcher

__all__ = [
    "REPAIRS",
    "Asker",
    "Correction",
    "Example",
    "Fault",
    "Intake",
    "Plan",
    "Reduction",
    "Runs",
    "Stream",
    "Watcher",
]

SUBMODULES = ("fields", "kinds", "questions", "report", "samples", "sources")
