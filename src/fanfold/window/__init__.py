"""From rows of the log to a prompt: what to fold, and how to lay out the rest.

Everything here works on a `Window` in memory. Nothing reads or writes the store.
"""

from fanfold.window.assembly import Assembler
from fanfold.window.facts import NewFacts
from fanfold.window.layouts import is_near_fold, settle_directives, shares
from fanfold.window.ordering import Block
from fanfold.window.prompt import Prompt, Segment
from fanfold.window.tokens import ESTIMATE, Counter, Tokenizer, estimate, estimator
from fanfold.window.window import FRAMING, SYSTEM, TOOLS, Recorder, Window

__all__ = [
    "ESTIMATE",
    "FRAMING",
    "SYSTEM",
    "TOOLS",
    "Assembler",
    "Block",
    "Counter",
    "NewFacts",
    "Prompt",
    "Recorder",
    "Segment",
    "Tokenizer",
    "Window",
    "estimate",
    "estimator",
    "is_near_fold",
    "settle_directives",
    "shares",
]

SUBMODULES = (
    "breakdown",
    "folding",
    "ordering",
    "rates",
    "render",
    "reports",
    "state",
    "toolbox",
    "tools",
)
