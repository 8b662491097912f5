"""The default judge, which needs no model or key.

"Addressed" comes from a small network fitted to who answered whom on IRC, by
benchmarks/judge_fit.py. "Welcome" comes from a few rules about the wording.
"""

import json
import re
from functools import cache
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from fanfold.memory import rate_text
from fanfold.room.judges.base import Ask, Chances, Judge, Scene, Verdict
from fanfold.room.judges.features import LINES, features, names

Array = NDArray[np.float64]

_SAMPLE = 1500
_HUSH = re.compile(
    r"\b(?:shut up|be quiet|go away|stop (?:talking|replying|answering)|not (?:talking to|asking) "
    r"you|(?:don['’]?t|do not|no need to) (?:reply|answer|respond)|never ?mind)\b",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"[??]|^\W*(?:what|how|why|where|which|when|who|can|could|would|please|tell|give|show|explain"
    r"|write|make|list|help)\b",
    re.IGNORECASE,
)


class BuiltinJudge(Judge):
    """It calls nothing, so it may run inside the message's own transaction."""

    name = "builtin"

    def judge(self, scene: Scene, ask: Ask | None = None) -> Verdict:
        text = scene.last.text[:_SAMPLE]
        importance = rate_text(text, by_user=scene.last.speaker != scene.bot)
        if scene.rate_only:
            return Verdict(None, importance)
        return Verdict(Chances(_addressed(scene), _welcome(scene, importance)), importance)


def forward(weights: dict[str, Array], inputs: Array) -> tuple[Array, Array]:
    """The hidden layer and the probabilities, for a row of features or for many."""
    hidden = np.maximum(0, inputs @ weights["hidden"] + weights["hidden_bias"])
    return hidden, 1 / (1 + np.exp(-(hidden @ weights["out"] + weights["out_bias"])))


@cache
def _weights() -> dict[str, Array]:
    fitted = json.loads(resources.files(__package__).joinpath("addressed.json").read_bytes())
    return {name: np.array(values) for name, values in fitted["weights"].items()}


def _addressed(scene: Scene) -> float:
    present = any(line.speaker == scene.bot for line in scene.earlier[-LINES:])
    if not present and not names(scene.last, scene.bot):
        return 0.0  # Nobody answers someone who has said nothing.
    return float(forward(_weights(), np.array(features(scene)))[1])


def _welcome(scene: Scene, importance: int) -> float:
    text = scene.last.text[:_SAMPLE]
    before = scene.earlier[-1] if scene.earlier else None
    if _HUSH.search(text):
        return 0.05
    if _ASKS.search(text):
        return 0.9
    if before and before.speaker == scene.bot and before.text.rstrip().endswith("?"):
        return 0.8  # Even a bare "yes" wants an answer, when the bot has asked something.
    return 0.6 if importance else 0.2
