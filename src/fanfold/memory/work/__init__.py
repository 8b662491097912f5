"""The work record: what tool calls and their results add up to, derived with no model.

    tools    which call is a read, an edit, a command or a plan, for each client
    shell    what a command line does to files, and which lines of its output tell how it ended
    files    a file's current text, from reads with later edits applied
    record   the steps replayed into requests, plan, files, commands and standing context
    writing  the record as text, within an allowance

A record is stored as a summary. Its quotes are empty, and name the steps that still matter, so the
next fold replays those and no more. It covers only what is folded, so a rewind voids just as much.
"""

from fanfold.memory.work.record import WorkRecord, is_work, record_of
from fanfold.memory.work.tools import Step
from fanfold.memory.work.writing import answer_stub, carrying_steps, write_record

__all__ = [
    "Step",
    "WorkRecord",
    "answer_stub",
    "carrying_steps",
    "is_work",
    "record_of",
    "write_record",
]
