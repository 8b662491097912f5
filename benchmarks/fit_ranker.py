"""Fit the weights of recall's ranker to the chats in `cases/chats`.

Those chats, their questions and their evidence were written and labelled by a language model. The
fit maximises the likelihood of each evidence message among its question's candidates. A message is
then ranked by that likelihood for the room that it takes.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

import fanfold
from fanfold.conversation import View
from fanfold.memory.recall import ranking
from fanfold.memory.recall.cache import MessageCache
from fanfold.memory.recall.gathering import Search
from fanfold.memory.recall.meaning import Vocabulary
from fanfold.memory.recall.query import query_of
from fanfold.memory.recall.semantic import Meanings
from fanfold.message import Message
from harness import CASES, Chat, read_chats

_ALL_LINES = 1000
# Written chats are tidier than real ones, where a question may even name the wrong person. So
# weights are drawn towards each other, and factors towards 1.
_WEIGHT_SHRINKAGE, _FACTOR_SHRINKAGE = 20, 240
_LEAST_VARIANCE = 0.01  # Or a feature that few messages have would be fitted to those alone.


class Question(NamedTuple):
    """A row for each candidate."""

    evidence: Any
    features: Any
    is_needed: Any


def questions(store: fanfold.Store, chat: Chat) -> list[Question]:
    kinds, names = ranking.fitted()
    ours = store.conversation(chat.name, budget=1024, layout="fill", semantic=True)
    ours.extend(chat.messages)
    cached, vocabulary, meanings, found = MessageCache(), Vocabulary(), Meanings(), []
    for question in chat.questions:
        window = ours.preview(View((Message("user", question["question"]),)))
        with ours.log() as log:
            search = Search(window, log, cached, query_of(window), _ALL_LINES)
            search.add_related_words()
            search.add_similar_words(vocabulary)
            search.add_semantic(meanings)
            ids = [message.id for message in search.ranked(thorough=True)]
        if any(is_needed := [item - 1 in question["evidence"] for item in ids]):
            search.found["any"] = [(dict.fromkeys(ids, 1), 1)]
            evidence = [
                [sum(of.get(item, 0) / unit for of, unit in search.found[kind]) for kind in kinds]
                for item in ids
            ]
            features = [[dict(search.features[item])[name] for name in names] for item in ids]
            found.append(Question(np.array(evidence), np.array(features), np.array(is_needed)))
    return found


def loss(parameters: Any, asked: list[Question], used: Any, variances: Any) -> tuple[float, Any]:
    """With its gradient. The parameters are a sharpness, and the logs of weights and factors."""
    sharpness, (logs, factors) = parameters[0], np.split(parameters[1:], [len(used)])
    weights = np.exp(logs) * used
    spread = (logs - logs[used].mean()) * used
    gradient = np.array([0, *_WEIGHT_SHRINKAGE * spread, *_FACTOR_SHRINKAGE * variances * factors])
    total = gradient @ parameters / 2
    for evidence, features, is_needed in asked:
        sums = evidence @ weights
        scores = sharpness * np.log(sums) + features @ factors
        errors = np.zeros(len(scores))
        for row in is_needed.nonzero()[0]:  # Its fellow evidence is no rival.
            rivals = np.where(is_needed & (np.arange(len(scores)) != row), -np.inf, scores)
            total += (normaliser := logsumexp(rivals)) - scores[row]
            errors += np.exp(rivals - normaliser)
            errors[row] -= 1
        by_weight = sharpness * weights * ((errors / sums) @ evidence)
        gradient += [errors @ np.log(sums), *by_weight, *(errors @ features)]
    return total, gradient


def fit(asked: list[Question]) -> ranking.Ranker:
    kinds, names = map(list, ranking.fitted())
    start, semantic = np.eye(1 + len(kinds) + len(names))[0], kinds.index("semantic")
    # The embedding knows nothing of identifiers or other languages, so words must do alone too.
    by_words = np.array([kind not in ("closeness", "similar words", "semantic") for kind in kinds])
    asked = [*asked, *(q._replace(evidence=q.evidence * by_words) for q in asked)]
    variances = np.vstack([question.features for question in asked]).var(axis=0)
    variances += _LEAST_VARIANCE
    # Semantic recall is an extra, so the rest is fitted without it.
    without = np.arange(len(kinds)) != semantic
    found = minimize(loss, start, (asked, without, variances), "L-BFGS-B", jac=True).x
    bounds = [(None, None) if n == 1 + semantic else (x, x) for n, x in enumerate(found)]
    given = (asked, without | True, variances)
    found = minimize(loss, found, given, "L-BFGS-B", jac=True, bounds=bounds).x
    sharpness, (logs, factors) = found[0], np.split(found[1:], [len(kinds)])
    factors[names.index("twice the size")] -= np.log(2)  # It takes twice the room.
    weights = np.exp(logs - logs[kinds.index("words")])
    return ranking.Ranker(
        dict(zip(kinds, weights.round(3).tolist(), strict=True)),
        dict(zip(names, np.exp(factors / sharpness).round(3).tolist(), strict=True)),
    )


def main() -> None:
    with fanfold.open(":memory:") as store:
        asked = [q for chat in read_chats(CASES / "chats") for q in questions(store, chat)]
    text = json.dumps(fit(asked)._asdict(), indent=2) + "\n"
    Path(ranking.__file__).with_name("ranker.json").write_text(text, "utf-8")
    print(f"{text}from {len(asked)} questions")


if __name__ == "__main__":
    main()
