"""Facts, views, rules, commits and subscriptions, on SQLite or PostgreSQL.

This layer knows nothing of models. It is told sizes in tokens, and holds them to the rules.
"""

from fanfold.store.calibrations import Calibration, Limits
from fanfold.store.commit import Commit
from fanfold.store.contents import Pending, compact_json
from fanfold.store.database import Database
from fanfold.store.erasure import CHANGED_IN_PLACE, Holds, written
from fanfold.store.index import SHAPES, Postings, day_term, speaker_term
from fanfold.store.log import LiveIds, Log, Reading
from fanfold.store.prefixes import Prefix
from fanfold.store.records import (
    BATCH,
    DIRECTIVE_KINDS,
    Change,
    Covered,
    Key,
    Layout,
    Measure,
    Note,
    NoteKind,
    Outline,
    Quote,
    Settings,
    Summary,
    WindowRow,
)
from fanfold.store.rooms import Judgment, Notice, Tank, draw
from fanfold.store.signals import Signal
from fanfold.store.spending import Reservation
from fanfold.store.sql import upsert, visible
from fanfold.store.statements import Row
from fanfold.store.tasks import Task
from fanfold.store.words import normalise, stem, terms

__all__ = [
    "BATCH",
    "CHANGED_IN_PLACE",
    "DIRECTIVE_KINDS",
    "SHAPES",
    "Calibration",
    "Change",
    "Commit",
    "Covered",
    "Database",
    "Holds",
    "Judgment",
    "Key",
    "Layout",
    "Limits",
    "LiveIds",
    "Log",
    "Measure",
    "Note",
    "NoteKind",
    "Notice",
    "Outline",
    "Pending",
    "Postings",
    "Prefix",
    "Quote",
    "Reading",
    "Reservation",
    "Row",
    "Settings",
    "Signal",
    "Summary",
    "Tank",
    "Task",
    "WindowRow",
    "compact_json",
    "day_term",
    "draw",
    "normalise",
    "speaker_term",
    "stem",
    "terms",
    "upsert",
    "visible",
    "written",
]

SUBMODULES = (
    "backup",
    "batches",
    "borrowings",
    "calibrations",
    "changes",
    "checkpoint_files",
    "contents",
    "derived",
    "erasure",
    "events",
    "keys",
    "locks",
    "prefixes",
    "rooms",
    "schema",
    "signals",
    "snapshots",
    "spending",
    "statistics",
    "tasks",
    "vectors",
    "verify",
    "words",
)
