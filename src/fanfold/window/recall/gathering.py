"""Finding candidates. Each stage reads a bounded amount, so the cost does not grow with the log."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from fanfold.message import Message
from fanfold.store import batches
from fanfold.store.index import day_term, speaker_term
from fanfold.store.log import Log
from fanfold.store.terms import terms
from fanfold.window import importance
from fanfold.window.draft import Draft
from fanfold.window.recall import ranking
from fanfold.window.recall.query import Query, Weights
from fanfold.window.recall.ranking import Scores
from fanfold.window.recall.semantic import Meanings
from fanfold.window.recall.shelf import Shelf

_MOST_POSTINGS = 2000
_MOST_RELATED_POSTINGS = 1000
_SEEDS, _RELATED_TERMS, _LONGEST_SEED = 4, 20, 800
_WEAKEST = 0.1  # In `steady`, a weaker match is not worth the time that it takes to read.
_SPEAKER_AS_A_WORD = 0.01
_PASSAGE = 240
_FAILURE_TERMS = terms(" ".join([*importance.FAILURE_WORDS, "exit"])).keys()


def gather(
    draft: Draft, log: Log, query: Query, lines: int, shelf: Shelf, meanings: Meanings
) -> tuple[list[Message], Weights]:
    """Messages for about so many lines, best first, and the weights of the request's terms."""
    if not query.weights and not query.days:
        return [], {}
    # The newest message counts only if it is a result, which may be shown as an excerpt. A preview
    # has not indexed its request, and so recalls just what the real turn will.
    before = draft.newest + bool(draft.messages[draft.newest].call)
    # `fill` stakes everything on recall. `steady` looks less hard, since its turns must be quick.
    thorough = draft.settings.layout == "fill"
    scored, read = (
        (lines + min(lines * 3, 200), lines + min(lines, 45)) if thorough else (lines * 2, lines)
    )
    speakers = _speakers(draft)
    names = {term for name in speakers for term in terms(name)}

    def live(scores: Scores) -> Scores:
        return {item: score for item, score in scores.items() if item < before and item in log.path}

    # A name in a question points at what that person said, not at who mentioned them.
    weights = query.weights | dict.fromkeys(query.weights.keys() & names, _SPEAKER_AS_A_WORD)
    # One who has not spoken lately is known only to the index.
    absent = {speaker_term(term) for term in query.weights.keys() - names}
    postings = log.postings({*weights, *absent}, before, _MOST_POSTINGS)
    by_them = {item for term in absent & postings.keys() for item in postings.pop(term).shapes}
    weights = ranking.by_rarity(weights, postings, before)
    matched = ranking.matches(weights, postings)
    matched |= {item: matched[item] * 2 for item in by_them & matched.keys()}
    failures = _failures(log, before) if query.at_work else set()
    matched |= {item: matched[item] * 2 for item in failures & matched.keys()}
    hits = [hit for hit in ranking.best(matched, scored) if hit in log.path]

    scores: Scores = {}
    ranking.blend(scores, ranking.with_neighbours(weights, postings, hits), 1.0)
    scores |= {item: scores[item] * 2 for item in (by_them | failures) & scores.keys()}
    seeds = ranking.best(live({hit: scores[hit] for hit in hits}), _SEEDS * 2)
    if not query.at_work:
        ranking.blend(scores, ranking.topic(matched, hits[: scored // 2]), ranking.TOPIC)
    named = {name for name in speakers if terms(name).keys() & query.weights}
    if thorough and not query.at_work:
        known = names | query.weights.keys()
        related = _related(log, shelf.messages(log, seeds).values(), scores, named, known, before)
        ranking.blend(scores, related, ranking.RELATED_WORDS)
    days = {day_term(day): weight for day, weight in query.days.items()}
    for term, said_then in log.postings(days, before, _MOST_RELATED_POSTINGS).items():
        ranking.blend(scores, dict.fromkeys(said_then.shapes, 1.0), ranking.ON_THE_DAY * days[term])
    if draft.settings.semantic:
        for item, closeness in meanings.near(log, query.text, speakers, before).items():
            scores[item] = scores.get(item, 0.0) + closeness * ranking.MEANING

    weakest = 0 if thorough else _WEAKEST
    # Of what is already in the window, only a leading hit matters: it may have been corrected.
    leading = set(ranking.best(scores, _SEEDS))
    for item in draft.messages.keys() - leading:
        if draft.measures["message", item].keep is None:
            scores.pop(item, None)
    scores = live({i: scores[i] for i in ranking.best(scores, scored) if scores[i] > weakest})
    outlines = log.outlines(scores)
    if draft.has_batches:
        # A batch answers questions, not steps of work, and only by its own words, as a passage.
        for item in outlines.keys() - batches.other_messages(log, list(outlines)):
            outline = outlines.pop(item)
            if item in matched and not query.at_work:
                outlines[item] = outline._replace(size=min(outline.size, _PASSAGE))
    others = {outline.name for outline in outlines.values() if outline.name} - speakers
    named |= {name for name in others if terms(name).keys() & query.weights}
    scores = {i: ranking.by_outline(scores[i], o, query, named) for i, o in outlines.items()}
    found = shelf.messages(log, ranking.best(scores, read))
    scores = {i: ranking.by_text(scores[i], m, query, speakers) for i, m in found.items()}
    return ranking.in_order(scores, found), weights


def _speakers(draft: Draft) -> set[str]:
    return {m.name for m in draft.on_show() if m.name and m.role in ("user", "assistant")}


def _failures(log: Log, before: int) -> set[int]:
    """Results that sound like a failure, and the calls before them: attempts not to repeat."""
    postings = log.postings(_FAILURE_TERMS, before, _MOST_POSTINGS).values()
    results = {item for posting in postings for item in posting.shapes}
    return results | {item - 1 for item in results}


def _related(
    log: Log,
    candidates: Iterable[Message],
    scores: Scores,
    named: Collection[str],
    known: Collection[str],
    before: int,
) -> Scores:
    """Match the telling words of the best hits, to reach the rest of a scattered story."""
    short = {
        message.id: message for message in candidates if len(message.full_text) <= _LONGEST_SEED
    }
    strengths = {item: scores[item] * (1 + (short[item].name in named)) for item in short}
    weights: Weights = defaultdict(float)
    for item in ranking.best(strengths, _SEEDS):
        for term in terms(short[item].full_text, query=True).keys() - known:
            weights[term] += strengths[item]
    frequencies = log.frequencies(weights)
    telling = sorted(
        (weights[term] * ranking.rarity(frequency, before), term)
        for term, frequency in frequencies.items()
        if 1 < frequency <= _MOST_RELATED_POSTINGS // 4
    )
    weights = {term: weight for weight, term in telling[-_RELATED_TERMS:]}
    postings = log.postings(weights, before, _MOST_RELATED_POSTINGS)
    return ranking.matches(ranking.by_rarity(weights, postings, before), postings)
