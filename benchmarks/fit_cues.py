"""Fit the weights that spot directives and corrections, from the lines in `cases/training`.

Those lines were written and labelled by a language model: D gives a standing instruction,
C changes something said before, R is a one-off request or question, and S is anything else.
"""

from collections import Counter
from pathlib import Path

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from fanfold.memory import cues

_RAREST_FEATURE = 2
_SMALLEST_WEIGHT = 0.1


def main() -> None:
    files = sorted((Path(__file__).parent / "cases" / "training").glob("*.tsv"))
    lines = [line.split("\t") for file in files for line in file.read_text("utf-8").splitlines()]
    # Sentences are judged one at a time. All those of an R or an S are known to be negatives.
    for label, text in list(lines):
        if label in "RS" and len(spans := cues.sentences(text)) > 1:
            lines += ([label, text[start:end]] for start, end in spans)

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
    labels = [label for label, _ in lines]
    # Nearly half the lines in other languages are rules. In real talk far fewer are.
    others = [
        "~" in features and label != "D" for features, label in zip(found, labels, strict=True)
    ]
    fits = [
        LogisticRegression(C=1, max_iter=1000).fit(
            matrix,
            [label == wanted for label in labels],
            [times if other else 1 for other in others],
        )
        for wanted, times in (("D", 12), ("C", 2))
    ]
    rows = [("", *(fit.intercept_[0] for fit in fits))]
    rows += (
        row
        for row in zip(vectorizer.feature_names_, *(fit.coef_[0] for fit in fits), strict=True)
        if max(map(abs, row[1:])) >= _SMALLEST_WEIGHT
    )
    text = "".join(f"{name}\t{first:.2f}\t{second:.2f}\n" for name, first, second in rows)
    Path(cues.__file__).with_name("weights.tsv").write_text(text, "utf-8")
    print(f"{len(rows):,} weights from {len(lines):,} lines")


if __name__ == "__main__":
    main()
