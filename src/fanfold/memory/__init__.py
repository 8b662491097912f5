"""What comes back: labels, directives, summaries, recall and search. None of it needs a model."""

from fanfold.memory.labels import admit, rate_text
from fanfold.memory.recall import Recaller
from fanfold.memory.recall.semantic import Meanings, embedder
from fanfold.memory.search import Hit

__all__ = ["Hit", "Meanings", "Recaller", "admit", "embedder", "rate_text"]

SUBMODULES = ("directives", "labels", "relabelling", "search", "summaries", "work")
