"""Fit the default judge's weights.

python benchmarks/judge_fit.py IRC_FOLDER/train
"""

import json
import random
import sys
from pathlib import Path

import numpy as np

from fanfold.room.judges import builtin
from fanfold.room.judges.features import features
from judge_logs import examples

HIDDEN, EPOCHS, BATCH, RATE, DECAY = 32, 20, 256, 3e-3, 1e-4
NEGATIVES_KEPT = 0.25  # They outnumber the rest by twenty to one. Those kept weigh more.
# A model in a room is spoken to more than a bystander on IRC is, so its prior odds are doubled.
PRIOR = 2
CREDIT = (
    "Fitted by benchmarks/judge_fit.py to the Ubuntu IRC training logs annotated by "
    "Kummerfeld et al. (ACL 2019), CC BY 4.0."
)


def load(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    keep = random.Random(0)
    rows = np.array(
        [
            np.array([label, *features(scene)], dtype=np.float32)
            for scene, label in examples(folder)
            if label or keep.random() < NEGATIVES_KEPT
        ]
    )
    return rows[:, 1:], rows[:, 0]


def fit(inputs: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Minimise the log loss with Adam."""
    rng = np.random.default_rng(0)
    weights = {
        "hidden": rng.normal(0, inputs.shape[1] ** -0.5, (inputs.shape[1], HIDDEN)),
        "hidden_bias": np.zeros(HIDDEN),
        "out": rng.normal(0, HIDDEN**-0.5, HIDDEN),
        "out_bias": np.array(-3.0),
    }
    mean = {name: np.zeros_like(value) for name, value in weights.items()}
    square = {name: np.ones_like(value) * 1e-4 for name, value in weights.items()}
    emphasis = np.where(labels, PRIOR, 1 / NEGATIVES_KEPT)
    for epoch in range(EPOCHS):
        rate = RATE * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
            hidden, chances = builtin.forward(weights, inputs[batch])
            error = (chances - labels[batch]) * emphasis[batch] / len(batch)
            inner = np.outer(error, weights["out"]) * (hidden > 0)
            gradients = {
                "hidden": inputs[batch].T @ inner + DECAY * weights["hidden"],
                "hidden_bias": inner.sum(0),
                "out": hidden.T @ error + DECAY * weights["out"],
                "out_bias": error.sum(),
            }
            for name, gradient in gradients.items():
                mean[name] = 0.9 * mean[name] + 0.1 * gradient
                square[name] = 0.999 * square[name] + 0.001 * gradient**2
                weights[name] = weights[name] - rate * mean[name] / (np.sqrt(square[name]) + 1e-8)
    return weights


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    inputs, labels = load(Path(sys.argv[1]))
    fitted = {name: value.round(3).tolist() for name, value in fit(inputs, labels).items()}
    target = Path(builtin.__file__).with_name("addressed.json")
    target.write_text(json.dumps({"credit": CREDIT, "weights": fitted}) + "\n")
    print(f"{target}: {len(labels):,} examples of {inputs.shape[1]} features")
