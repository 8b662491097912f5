"""Chat models behind one interface. Importing this loads no runtime and contacts nothing."""

from fanfold.models.base import Completion, Delta, Model, Profile, Progress, Request, Usage
from fanfold.models.loader import load
from fanfold.models.scripted import ScriptedModel

__all__ = [
    "Completion",
    "Delta",
    "Model",
    "Profile",
    "Progress",
    "Request",
    "ScriptedModel",
    "Usage",
    "load",
]
