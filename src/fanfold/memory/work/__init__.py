"""The work record: what tool calls and their results add up to, derived with no model.

A step is read by these:

    tools         which call is a read, an edit, a command or a plan, for each client
    results       a result without its client's wrapping, and the text of a file in it
    shell_syntax  the simple commands in a command line
    shell         what those do to files
    effects       what a step does to a file, and the formats of edits
    outcomes      whether it succeeded, failed, or nothing tells
    steps         all of that, for one call and its result

Each step updates the state, once:

    files         a file's text
    printed       other output
    runs          commands and jobs
    todos         the plan
    repetition    whether the calls go round in circles
    state         all of them together

A fold writes the record from the state and the story:

    story      what people and the model said
    lists      tasks, jobs, files and commands
    passages   pieces of files and output, which `ranking` puts in order
    writing    the record as text, within an allowance
    reading    that text in its parts, for the console
    reminders  what one step brings back between folds
"""

from fanfold.memory.work.reminders import outdated_in, remind, remind_again
from fanfold.memory.work.state import WorkState, is_kept
from fanfold.memory.work.steps import Call, Step, is_command, steps_in
from fanfold.memory.work.tools import is_essential
from fanfold.memory.work.writing import can_follow, state_of, write_record

__all__ = [
    "Call",
    "Step",
    "WorkState",
    "can_follow",
    "is_command",
    "is_essential",
    "is_kept",
    "outdated_in",
    "remind",
    "remind_again",
    "state_of",
    "steps_in",
    "write_record",
]
SUBMODULES = ("reading", "repetition")
