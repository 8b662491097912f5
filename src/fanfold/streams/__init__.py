"""Exact work on streams far longer than the window.

    sources -> intake -> the log -> fields -> reducer, under checks -> reduction -> the state

`run` drives the whole, `author` has a model draft reducers, and `candidates` keeps those that a
person must choose among. `intake` and `reduction` need no model.
"""

from fanfold.streams.asking import Asker
from fanfold.streams.candidates import Undecided
from fanfold.streams.intake import Intake
from fanfold.streams.reducer import Example, Fault, Plan, Runs
from fanfold.streams.reduction import Correction, Reduction, result_in
from fanfold.streams.run import REPAIRS, Stream, Watcher, check_is_stream
from fanfold.streams.sampler import Sampler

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
    "Sampler",
    "Stream",
    "Undecided",
    "Watcher",
    "check_is_stream",
    "result_in",
]

SUBMODULES = ("account", "fields", "kinds", "questions", "reducer", "sources")
