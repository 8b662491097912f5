"""Fit the trees that rank passages for the work record, and write them into the package.

Runs are replayed, and at each fold every passage is labelled by what the next steps went on to use.
Give each project's runs a folder of their own. With --check, each project is scored with trees that
were fitted to the others, and nothing is written.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import work
from fanfold.memory.work import ranking
from harness import Json, heading, row
from work_needs import MEASURES, flat, identifiers, needs_of, runs_in

BUDGETS = (6000, 12000, 24576)
TREES, DEPTH = 120, 4
AHEAD, FADING = 30, 0.92
"""How many replies after a fold count, and by how much less each does than the one before."""
NAME_WORTH = 0.06
"""Of a name that a step uses, where all the lines of an edit are worth 1."""

Samples = tuple[np.ndarray, np.ndarray]


def samples_of(run: list[Json]) -> Samples:
    needs, tables, labels = needs_of(run), [], []
    real = ranking.features

    def noting(state, passages, context):
        table = real(state, passages, context)
        coming = [needs[position] for position in needs if position >= context.newest][:AHEAD]
        if len({passage.place[0] for passage in passages}) > 1:
            tables.append(table)
            labels.append(worth([passage.text for passage in passages], coming))
        return table

    with mock.patch.object(ranking, "features", noting):
        for budget in BUDGETS:
            list(work.folded(run, budget))
    return np.vstack(tables), np.concatenate(labels)


def worth(passages: list[str], coming: list[dict[str, set[str]]]) -> np.ndarray:
    texts, named = list(map(flat, passages)), list(map(identifiers, passages))
    holders = Counter(name for names in named for name in names)
    labels, met = np.zeros(len(passages)), set[str]()
    for distance, needs in enumerate(coming):
        weight = FADING**distance
        held = [[i for i, text in enumerate(texts) if line in text] for line in needs["edits"]]
        # A line that stands in many places tells little about any of them.
        wanted = {index for places in held if len(places) <= 4 for index in places}
        labels[list(wanted)] += weight / max(1, len(wanted)) ** 0.5
        names = (needs["uses"] | needs["names"]) - met
        met |= names
        for index, own in enumerate(named):
            labels[index] += weight * NAME_WORTH * sum(1 / holders[name] for name in own & names)
    return labels


def fitted(samples: list[Samples]) -> dict[str, list[list[float]]]:
    model = HistGradientBoostingRegressor(
        loss="poisson",
        learning_rate=0.08,
        max_iter=TREES,
        max_depth=DEPTH,
        min_samples_leaf=300,
        l2_regularization=10,
        max_features=0.4,
        early_stopping=False,
        random_state=0,
    )
    # Or the longest runs would decide everything.
    weights = np.concatenate([np.full(len(labels), len(labels) ** -0.5) for _, labels in samples])
    tables, labels = zip(*samples, strict=True)
    model.fit(np.vstack(tables), np.concatenate(labels), weights / weights.mean())
    trees = [completed(tree.nodes) for (tree,) in model._predictors]
    trees[0][2][:] = (round(leaf + model._baseline_prediction.item(), 3) for leaf in trees[0][2])
    return dict(
        zip(("columns", "thresholds", "leaves"), map(list, zip(*trees, strict=True)), strict=True)
    )


def completed(nodes: np.ndarray) -> tuple[list[int], list[float], list[float]]:
    """A tree with every level full, level by level. An early leaf is repeated below itself."""
    columns, thresholds, level = [], [], [nodes[0]]
    for _ in range(DEPTH):
        columns += (int(node["feature_idx"]) for node in level)
        thresholds += (round(float(node["num_threshold"]), 3) for node in level)
        level = [n if n["is_leaf"] else nodes[n[side]] for n in level for side in ("left", "right")]
    return columns, thresholds, [round(float(node["value"]), 3) for node in level]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, nargs="+", help="folders of transcripts")
    parser.add_argument("--check", type=int, nargs="+", metavar="BUDGET")
    given = parser.parse_args()
    runs = {
        project: [run for path in sorted(project.iterdir()) for run in runs_in(path)]
        for project in given.projects
    }
    samples = {project: list(map(samples_of, runs[project])) for project in runs}
    if not given.check:
        trees = fitted([each for listed in samples.values() for each in listed])
        target = Path(ranking.__file__).with_suffix(".json")
        target.write_text(json.dumps(trees, separators=(",", ":")) + "\n")
        return
    scores = {budget: work.Score() for budget in given.check}
    for project in runs:
        trees = fitted([each for other in runs if other != project for each in samples[other]])
        with mock.patch.object(ranking, "_trees", lambda t=trees: tuple(map(np.array, t.values()))):
            for budget, score in scores.items():
                for run in runs[project]:
                    score.add(run, work.folded(run, budget), budget)
    heading("Each project left out", *MEASURES, "reread")
    for budget, score in scores.items():
        row(f"{budget:,} tokens", *score.cells())


if __name__ == "__main__":
    main()
