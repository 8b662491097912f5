"""Where commands run, and the history of the folder that they change."""

from fanfold.sandbox.checkpoints import (
    BETWEEN_STEPS,
    Checkpoint,
    Checkpoints,
    FileChange,
    Point,
    Undone,
    Version,
    outline,
)
from fanfold.sandbox.confinement import Process, Sandbox, store_files, why_unconfined
from fanfold.sandbox.folder import Folder

__all__ = [
    "BETWEEN_STEPS",
    "Checkpoint",
    "Checkpoints",
    "FileChange",
    "Folder",
    "Point",
    "Process",
    "Sandbox",
    "Undone",
    "Version",
    "outline",
    "store_files",
    "why_unconfined",
]

SUBMODULES = ("confinement",)
