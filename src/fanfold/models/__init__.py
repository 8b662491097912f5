"""Chat models behind one interface. Importing this loads no runtime and contacts nothing."""

from fanfold.formats import Completion, Delta, Request, Usage
from fanfold.models.base import Model, Profile, Progress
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

SUBMODULES = (
    "anthropic",
    "base",
    "embedded",
    "failures",
    "http",
    "openai",
    "prices",
    "remote",
    "responses",
)
