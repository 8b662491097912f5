"""Judges: is a message meant for the model, would a reply be welcome, how much does it matter?"""

from fanfold.models.judges.base import Attention, Judge, Line, Scene, Verdict

__all__ = ["Attention", "Judge", "Line", "Scene", "Verdict"]
