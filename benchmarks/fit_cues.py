"""Fit the weights that spot directives, requests and corrections, and those of their context.

The lines in `cases/training` were written and labelled by a language model: D gives a standing
instruction, C changes something said before, R is a one-off request or question, and S is anything
else. People's real messages come from the transcripts given, each project's in a folder of its own.
A model labelled those too. They are R, but for the few in `cases/real_labels.tsv`.

With --check nothing is written, and each project's messages are judged by a fit to the others.
"""

import argparse
import hashlib
import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from fanfold import harness
from fanfold.memory import cues, tuning
from fanfold.memory.directives import authorship, spotting
from fanfold.message import Message
from harness import CASES, heading, read_chats, row, written_chat
from work_needs import runs_in

_RAREST_FEATURE = 2
_SMALLEST_WEIGHT = 0.15
_PARTS = 3
_JOINED = 900
_BOUNDS = {"any": (0, 0), "its own odds": (1, 1), "says that it lasts": (0, None)}

Line = tuple[str, str]
"""A label and a text. T is talk that gives no rule, and a small letter marks a sentence of one."""
Rows = list[tuple[cues.Feature, list[float]]]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def real_lines(project: Path) -> list[Line]:
    labels = dict(line.split()[::-1] for line in (CASES / "real_labels.tsv").open())
    said = (m for path in sorted(project.iterdir()) for run in runs_in(path) for m in run)
    own = (
        authorship.own_words(Message("user", harness.read(message.text).words), None)
        for message in map(Message.parse, said)
        if message.author == "person"
    )
    texts = filter(None, dict.fromkeys(text[: spotting.OPENING].strip() for text in own))
    return [(label, text) for text in texts if (label := labels.get(digest(text), "R")) != "?"]


def chat_lines() -> list[Line]:
    """Talk between friends, and the requests of the long chats that are for tuning."""
    chats = [*read_chats(CASES / "chats"), *map(written_chat, sorted(CASES.glob("long/*"))[:2])]
    lines = [("T", m["content"]) for chat in chats for m in chat.messages if "name" in m]
    asked = (Message.parse(message) for chat in chats[-2:] for message in chat.messages)
    return lines + [("R", authorship.own_words(message, None)) for message in asked]


def sentences(text: str) -> list[str]:
    return [text[start:end].strip() for start, end in cues.sentences(text)]


def fit_sentences(lines: list[Line]) -> Rows:
    # Sentences are judged one at a time. All those of an R or an S are known to be no rule.
    parts = [(label, text) for label, text in lines if label in "RST" and sentences(text)[1:]]
    lines = lines + [(label.lower(), part) for label, text in parts for part in sentences(text)]
    found = [
        {
            name if isinstance(name, str) else " ".join(name): value
            for names, value in cues.features(text)
            for name in names
        }
        for _, text in lines
    ]
    uses = Counter(feature for features in found for feature in features)
    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform(
        {name: value for name, value in features.items() if uses[name] >= _RAREST_FEATURE}
        for features in found
    )

    def fit(wanted: str, times: int) -> LogisticRegression:
        # Nearly half the lines in other languages are rules. In real talk far fewer are.
        weights = [
            times if "~" in features and label != "D" else 1.0
            for features, (label, _) in zip(found, lines, strict=True)
        ]
        if wanted == "C":  # Chats hold corrections, which are not labelled.
            weights = [w * (line[0] not in "Tt") for w, line in zip(weights, lines, strict=True)]
        if wanted == "R":  # Not every sentence of a request asks for something.
            weights = [
                weight * (line[0] != "r") for weight, line in zip(weights, lines, strict=True)
            ]
        is_wanted = [label == wanted for label, _ in lines]
        return LogisticRegression(C=1, max_iter=1000).fit(matrix, is_wanted, weights)

    fits = [fit("D", 12), fit("C", 2), fit("R", 1)]
    rows: Rows = [("", [fit.intercept_[0] for fit in fits])]
    for name, *weights in zip(vectorizer.feature_names_, *(f.coef_[0] for f in fits), strict=True):
        weights[2] *= abs(weights[2]) >= 2 * _SMALLEST_WEIGHT
        if max(map(abs, weights)) >= _SMALLEST_WEIGHT:
            rows.append((tuple(name.split()) if " " in name else name, weights))
    return rows


def use(rows: Rows) -> None:
    cues._rows = lambda: rows
    for cached in (cues._weights, cues.odds, cues.requests):
        cached.cache_clear()
    spotting._lasting_part.cache_clear()


def messages_from(lines: list[Line]) -> Iterator[tuple[bool, str]]:
    """Whole messages, and lines joined as people join them, each with whether it has a rule."""
    chance = random.Random(0)
    of = {wanted: [text for label, text in lines if label == wanted] for wanted in "DRS"}
    lasting = list(filter(spotting._says_it_lasts, of["D"]))
    yield from ((label == "D", text) for label, text in lines)
    for _ in range(_JOINED // _PARTS):
        for has_rule, pools in (
            (True, (lasting, of["R"])),
            (True, (lasting, of["R"], of["S"])),
            (True, (of["D"], of["D"])),
            (True, (of["D"], of["S"])),
            (False, (of["R"], of["R"])),
            (False, (of["R"], of["R"], of["R"])),
            (False, (of["R"], of["S"])),
            (False, (of["S"], of["S"], of["R"])),
            (False, (of["S"], of["S"], of["S"])),
        ):
            texts = [chance.choice(pool) for pool in chance.sample(pools, len(pools))]
            yield has_rule, " ".join(t if t[-1] in ".?!" else f"{t}." for t in texts)


def fit_context(lines: list[Line]) -> dict[str, float]:
    """Each message is read by weights that were fitted without it, as a new one will be."""
    found, has_rules = [], []
    for part in range(_PARTS):
        use(fit_sentences([line for n, line in enumerate(lines) if n % _PARTS != part]))
        for has_rule, text in messages_from(lines[part::_PARTS]):
            said = sentences(text)
            best = max(said, key=lambda sentence: cues.odds(sentence).instructs, default="")
            if said[1:] and cues.odds(best).instructs >= tuning.QUOTED_IN_CASE:
                found.append(spotting.context_of(text, said, best))
                has_rules.append(has_rule)
    names, table = list(found[0]), np.array([list(features.values()) for features in found])
    signs = np.where(has_rules, 1, -1)
    # A neighbour may only count against a rule, so that the joined lines teach nothing false.
    bounds = [_BOUNDS.get(name, (None, 0)) for name in names]
    fit = minimize(
        lambda weights: np.logaddexp(0, -signs * (table @ weights)).sum() + weights @ weights,
        np.zeros(len(names)),
        bounds=bounds,
    )
    return dict(zip(names, fit.x.round(2).tolist(), strict=True))


def check(written: list[Line], real: dict[Path, list[Line]]) -> None:
    taken = Counter[tuple[str, str]]()
    for project, lines in real.items():
        use(fit_sentences(written + [x for other in real if other != project for x in real[other]]))
        for label, text in lines:
            found = spotting.spot(text, tuning.POSSIBLE_DIRECTIVE)
            is_firm = found and found.odds >= tuning.CLEAR_DIRECTIVE
            taken[label, "firm" if is_firm else "doubtful" if found else "not taken"] += 1
    heading("Each project left out", *(outcomes := ("firm", "doubtful", "not taken")))
    for label, name in (("R", "No rule"), ("D", "A rule")):
        row(name, *(taken[label, outcome] for outcome in outcomes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path, nargs="+", help="folders of transcripts")
    parser.add_argument("--check", action="store_true")
    given = parser.parse_args()
    files = sorted((CASES / "training").glob("*.tsv"))
    split = (line.split("\t") for file in files for line in file.read_text("utf-8").splitlines())
    written = [(label, text) for label, text in split]
    written += chat_lines()
    real = {project: real_lines(project) for project in given.projects}
    if given.check:
        check(written, real)
        return
    lines = written + [line for listed in real.values() for line in listed]
    context, rows = fit_context(lines), fit_sentences(lines)
    Path(spotting.__file__).with_name("context.json").write_text(
        json.dumps(context, indent=2) + "\n"
    )
    with Path(cues.__file__).with_name("weights.tsv").open("w", encoding="utf-8") as file:
        for name, weights in rows:
            spelled = name if isinstance(name, str) else " ".join(name)
            print(
                spelled, *(f"{round(weight, 2) or 0:g}" for weight in weights), sep="\t", file=file
            )
    print(f"{len(rows):,} weights from {len(lines):,} lines; {context}")


if __name__ == "__main__":
    main()
