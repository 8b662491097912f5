"""The work record: what tool calls and their results add up to, derived with no model.

    tools      which call is a read, an edit, a command or a plan, for each client
    shell      what a command line does to files, and which lines of its output tell how it ended
    files      a file's current text, from reads with later edits applied
    record     the steps replayed into requests, plan, files, commands and standing context
    passages   which of the files' text to show
    writing    the record as text, within an allowance
    reminders  what one step brings back between folds

A record is stored as a summary. Its quotes are empty, and name the steps that still matter, so the
next fold replays those and no more. It covers only what is folded, so a rewind voids just as much.
"""

from fanfold.memory.work.record import WorkRecord, is_work, record_of
from fanfold.memory.work.reminders import remind
from fanfold.memory.work.tools import Step, is_command
from fanfold.memory.work.writing import carrying_steps, write_record

__all__ = [
    "Step",
    "WorkRecord",
    "carrying_steps",
    "is_command",
    "is_work",
    "record_of",
    "remind",
    "write_record",
]
