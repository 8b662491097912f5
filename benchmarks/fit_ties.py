"""Fit the weights that tie a correction to what it corrects, from `cases/development.json`.

Each case's correction is set against other cases' corrections and lines of `cases/training`. All
were written and labelled by a language model.
"""

import json
import random
from dataclasses import replace
from pathlib import Path

from sklearn.linear_model import LogisticRegression

from fanfold.memory import cues
from fanfold.memory.recall import corrections
from fanfold.memory.recall.features import features_of
from fanfold.message import Message
from harness import CASES

_RIVALS = 40


def message(text: str, id_: int, role: str = "user") -> Message:
    said = Message(role, text, id=id_)
    return replace(said, revises=cues.revises(said))


def main() -> None:
    rng = random.Random(0)
    development = json.loads((CASES / "development.json").read_text("utf-8"))
    cases = development["corrections"] + development["implied_changes"]
    files = sorted((CASES / "training").glob("*.tsv"))
    talk = [line[2:] for file in files for line in file.read_text("utf-8").splitlines()]
    rows, labels = [], []
    for case in cases:
        earlier = message(case["said"], 1)
        rivals = [other["corrected"] for other in rng.sample(cases, _RIVALS // 4) if other != case]
        rivals += (" ".join(rng.sample(talk, rng.choice([1, 1, 2, 4]))) for _ in range(_RIVALS))
        # Now and then it is the other party who puts a value right.
        role = "assistant" if rng.random() < 0.05 else "user"
        later = [message(case["corrected"], 2 + case["gap"], role)]
        later += (
            message(t, rng.randrange(2, 150), rng.choice(["user", "assistant"])) for t in rivals
        )
        rows += (
            corrections.features(m, features_of(m.text), earlier, features_of(earlier.text))
            for m in later
        )
        labels += [True] + [False] * len(rivals)
    fit = LogisticRegression(C=3, fit_intercept=False, max_iter=1000).fit(rows, labels)
    weights = dict(zip(corrections.FEATURES, fit.coef_[0].round(2).tolist(), strict=True))
    text = json.dumps(weights, indent=2) + "\n"
    Path(corrections.__file__).with_name("ties.json").write_text(text, "utf-8")
    print(f"{text}from {len(cases)} corrections and {len(rows) - len(cases):,} rivals")


if __name__ == "__main__":
    main()
