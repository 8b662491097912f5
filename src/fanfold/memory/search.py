"""Search. Any text is a valid query: it is split into terms, and never parsed."""

import re
from dataclasses import dataclass, replace
from itertools import islice

from fanfold.memory.recall import ranking
from fanfold.memory.recall.fold_notes import FoldNotes
from fanfold.memory.recall.query import Weights, weights_of
from fanfold.message import Message
from fanfold.store import Log, normalise, schema, terms
from fanfold.text import excerpts

_MOST_POSTINGS = 200_000
_SNIPPET, _SHORTEST_PIECE = 200, 3


@dataclass(frozen=True)
class Hit:
    message: Message
    score: float
    snippet: str
    """The stretch of the message that matches best."""

    @property
    def id(self) -> int:
        return self.message.id

    @property
    def text(self) -> str:
        return self.message.full_text


def search(log: Log, query: str, limit: int) -> list[Hit]:
    """The best matches first. A message that holds the query as typed outranks the rest."""
    phrase = normalise(query).strip()
    if not weights_of(query):
        edges = (r"\b" * character.isalnum() for character in phrase[:1] + phrase[-1:])
        return _scan(log, phrase, re.escape(phrase).join(edges), limit) if phrase else []
    hits = by_index(log, query, limit)
    # The index has only whole words, and "no results" must be true of a piece of a key too.
    is_piece = len(phrase) >= _SHORTEST_PIECE and len(phrase.split()) == 1
    if is_piece and not any(phrase in normalise(hit.message.plain_text) for hit in hits):
        exact = _scan(log, phrase, re.escape(phrase), limit)
        best = max((hit.score for hit in hits), default=0)
        hits = [*(replace(hit, score=best + 1) for hit in exact), *hits]
    return list({hit.id: hit for hit in hits}.values())[:limit]


def by_index(log: Log, query: str, limit: int) -> list[Hit]:
    phrase, weights = normalise(query).strip(), weights_of(query)
    postings = log.postings(weights, log.path.newest + 1, _MOST_POSTINGS)
    weights = ranking.by_rarity(weights, postings, len(log.path))
    scores = {m: score for m, score in ranking.matches(weights, postings).items() if m in log.path}
    found = log.messages(ranking.best(scores, max(200, limit * 2)))
    bonus = max(scores.values(), default=0)
    scores = {m: scores[m] + bonus * (phrase in normalise(found[m].plain_text)) for m in found}
    weights[phrase] = sum(weights.values())
    hits = [_hit(found[m], scores[m], weights) for m in ranking.best(scores, limit)]
    return sorted([*hits, *_in_notes(log, query, bonus)], key=lambda hit: -hit.score)[:limit]


def _in_notes(log: Log, query: str, best: float) -> list[Hit]:
    """A note that was given to `fold` is found as the first message that it stands for."""
    wanted = weights_of(query).keys()
    return [
        Hit(
            log.message(summary.first_message),
            (best or 1) * len(wanted & terms(summary.text or "").keys()) / len(wanted),
            f"[note] {summary.text}",
        )
        for summary in FoldNotes().matching(log, wanted)
    ]


def _scan(log: Log, phrase: str, pattern: str, limit: int) -> list[Hit]:
    """For what is not indexed, such as common words and emoji. It reads back from the newest."""
    wanted = re.compile(pattern)
    hits: list[Hit] = []
    older = log.path.before(schema.UNLIMITED)
    while len(hits) < limit and (page := list(islice(older, 500))):
        newest_first = reversed(log.messages(page).values())
        hits += (
            _hit(m, 1.0, {phrase: 1})
            for m in newest_first
            if wanted.search(normalise(m.plain_text))
        )
    return hits[:limit]


def _hit(message: Message, score: float, weights: Weights) -> Hit:
    text = message.plain_text
    spans = excerpts.best_passages(text, weights, _SNIPPET) if len(text) > _SNIPPET else []
    start, end = spans[0] if spans else (0, _SNIPPET)
    return Hit(message, score, "…" * (start > 0) + text[start:end] + "…" * (end < len(text)))
