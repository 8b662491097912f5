"""Exact work on streams far longer than the window.

    sources -> intake -> the log -> fields -> reducer, under checks -> reduction -> the state

`run` drives the whole, and `author` has a model write the reducer. `intake` and `reduction` need no
model, and can be used by themselves.
"""

from fanfold.streams.asking import Asker
from fanfold.streams.author import Choice
from fanfold.streams.intake import Intake
from fanfold.streams.reducer import Example, Fault, Plan, Runs
from fanfold.streams.reduction import Correction, Reduction
from fanfold.streams.run import REPAIRS, Stream, Watcher
from fanfold.streams.sampler import Sampler

__all__ = [
    "REPAIRS",
    "Asker",
    "Choice",
    "Correction",
    "Example",
    "Fault",
    "Intake",
    "Plan",
    "Reduction",
    "Runs",
    "Sampler",
    "Stream",
    "Watcher",
]

SUBMODULES = ("fields", "kinds", "questions", "reducer", "sources")
