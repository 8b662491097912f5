"""Judges: is a message meant for the model, would a reply be welcome, how much does it matter?"""

from fanfold.room.judges.base import Chances, Judge, Line, Scene, Verdict

__all__ = ["Chances", "Judge", "Line", "Scene", "Verdict"]
