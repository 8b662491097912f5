"""Finding candidates. Each stage reads a bounded amount, so the cost does not grow with the log."""

from collections import defaultdict

from fanfold.memory import labels
from fanfold.memory.recall import ranking, steps
from fanfold.memory.recall.query import Query, Weights
from fanfold.memory.recall.ranking import Scores
from fanfold.memory.recall.semantic import Meanings
from fanfold.memory.recall.shelf import Shelf
from fanfold.message import Message
from fanfold.store import Log, Outline, batches, day_term, speaker_term, terms
from fanfold.window import Window

_MOST_POSTINGS = 2000
_MOST_RELATED_POSTINGS = 1000
_SEEDS, _RELATED_TERMS, _LONGEST_SEED = 4, 20, 800
_WEAKEST = 0.1  # In `steady`, a weaker match is not worth the time that it takes to read.
_SPEAKER_AS_A_WORD = 0.01
_PASSAGE = 240
_FAILURE_TERMS = terms(" ".join([*labels.FAILURE_WORDS, "exit"])).keys()


def gather(
    window: Window, log: Log, query: Query, lines: int, shelf: Shelf, meanings: Meanings
) -> tuple[list[Message], Weights]:
    """Messages for about so many lines, best first, and the weights of the request's terms."""
    if not query.weights and not query.days:
        return [], {}
    search = _Search(window, log, shelf, query, lines)
    search.match_words()
    if not query.at_work:
        search.add_topic()
        if search.thorough:
            search.add_related_words()
    search.add_days()
    if window.settings.semantic:
        search.add_meaning(meanings)
    return search.read(search.outlines()), search.weights


class _Search:
    """Scores by message id, which each kind of evidence adds to in turn."""

    def __init__(self, window: Window, log: Log, shelf: Shelf, query: Query, lines: int) -> None:
        self._window, self._log, self._shelf, self._query = window, log, shelf, query
        # The newest message counts only if it is a result, which may be shown as an excerpt. A
        # preview has not indexed its request, and so recalls just what the real turn will.
        self._before = window.newest + bool(window.messages[window.newest].call)
        # `fill` stakes everything on recall. `steady` looks less hard, as its turns must be quick.
        self.thorough = window.settings.layout == "fill"
        self._most_scored = lines + (min(lines * 3, 200) if self.thorough else lines)
        self._most_read = lines + (min(lines, 45) if self.thorough else 0)
        said = (m for m in window.on_show() if m.role in ("user", "assistant"))
        self._speakers = {message.name for message in said if message.name}
        self._names = {term for name in self._speakers for term in terms(name)}
        self._scores: Scores = {}

    def match_words(self) -> None:
        asked, before = self._query.weights, self._before
        # A name in a question points at what that person said, not at who mentioned them.
        weights = asked | dict.fromkeys(asked.keys() & self._names, _SPEAKER_AS_A_WORD)
        # One who has not spoken lately is known only to the index.
        absent = {speaker_term(term) for term in asked.keys() - self._names}
        postings = self._log.postings({*weights, *absent}, before, _MOST_POSTINGS)
        favoured = {item for term in absent & postings.keys() for item in postings.pop(term).shapes}
        favoured |= self._failures() if self._query.at_work else set()

        def favouring(scores: Scores) -> Scores:
            return scores | {item: scores[item] * 2 for item in favoured & scores.keys()}

        self.weights = ranking.by_rarity(weights, postings, before)
        self._matched = favouring(ranking.matches(self.weights, postings))
        best = ranking.best(self._matched, self._most_scored)
        self._hits = [hit for hit in best if hit in self._log.path]
        ranking.blend(self._scores, ranking.with_neighbours(self.weights, postings, self._hits), 1)
        self._scores, self._favoured = favouring(self._scores), favoured
        self._seeds = ranking.best({hit: self._scores[hit] for hit in self._hits}, _SEEDS * 2)

    def _failures(self) -> set[int]:
        """Results that sound like a failure, and the calls before them: attempts not to repeat."""
        postings = self._log.postings(_FAILURE_TERMS, self._before, _MOST_POSTINGS).values()
        results = {item for posting in postings for item in posting.shapes}
        return results | {item - 1 for item in results}

    def add_topic(self) -> None:
        around = ranking.topic(self._matched, self._hits[: self._most_scored // 2])
        ranking.blend(self._scores, around, ranking.TOPIC)

    def add_related_words(self) -> None:
        """Match the telling words of the best hits, to reach the rest of a scattered story."""
        log, before, named = self._log, self._before, self._named(self._speakers)
        seeds = self._shelf.messages(log, self._seeds)
        strengths = {
            item: self._scores[item] * (1 + (seed.name in named))
            for item, seed in seeds.items()
            if len(seed.full_text) <= _LONGEST_SEED
        }
        weights: Weights = defaultdict(float)
        known = self._names | self._query.weights.keys()
        for item in ranking.best(strengths, _SEEDS):
            for term in terms(seeds[item].full_text, query=True).keys() - known:
                weights[term] += strengths[item]
        telling = sorted(
            (weights[term] * ranking.rarity(frequency, before), term)
            for term, frequency in log.frequencies(weights).items()
            if 1 < frequency <= _MOST_RELATED_POSTINGS // 4
        )
        weights = {term: weight for weight, term in telling[-_RELATED_TERMS:]}
        postings = log.postings(weights, before, _MOST_RELATED_POSTINGS)
        related = ranking.matches(ranking.by_rarity(weights, postings, before), postings)
        ranking.blend(self._scores, related, ranking.RELATED_WORDS)

    def add_days(self) -> None:
        days = {day_term(day): weight for day, weight in self._query.days.items()}
        for term, said in self._log.postings(days, self._before, _MOST_RELATED_POSTINGS).items():
            weight = ranking.ON_THE_DAY * days[term]
            ranking.blend(self._scores, dict.fromkeys(said.shapes, 1.0), weight)

    def add_meaning(self, meanings: Meanings) -> None:
        near = meanings.near(self._log, self._query.text, self._speakers, self._before)
        for item, closeness in near.items():
            self._scores[item] = self._scores.get(item, 0.0) + closeness * ranking.MEANING

    def outlines(self) -> dict[int, Outline]:
        """Those of the best candidates that the window does not already show."""
        window, log, scores = self._window, self._log, self._scores
        # Of what is on show, only a leading hit matters: it may have been corrected.
        for item in window.messages.keys() - ranking.best(scores, _SEEDS):
            if window.measures["message", item].keep is None:
                scores.pop(item, None)
        weakest = 0 if self.thorough else _WEAKEST
        outlines = log.outlines(
            item
            for item in ranking.best(scores, self._most_scored)
            if scores[item] > weakest and item < self._before and item in log.path
        )
        if window.has_batches:
            # A batch answers questions, not steps of work, and only by its own words, as a passage.
            for item in outlines.keys() - batches.other_messages(log, list(outlines)):
                outline = outlines.pop(item)
                if item in self._matched and not self._query.at_work:
                    outlines[item] = outline._replace(size=min(outline.size, _PASSAGE))
        return outlines

    def read(self, outlines: dict[int, Outline]) -> list[Message]:
        query, speakers = self._query, self._speakers
        named = self._named({outline.name for outline in outlines.values() if outline.name})
        scores = {
            i: ranking.by_outline(self._scores[i], o, query, named) for i, o in outlines.items()
        }
        found = self._shelf.messages(self._log, ranking.best(scores, self._most_read))
        scores = {i: ranking.by_text(scores[i], m, query, speakers) for i, m in found.items()}
        for item in self._older_failures(found) if query.at_work else ():
            scores[item] *= 2
        return ranking.in_order(scores, found)

    def _older_failures(self, found: dict[int, Message]) -> list[int]:
        """Where failures are many, the index gives only the newest of them."""
        others = [message for item, message in found.items() if item not in self._favoured]
        return [
            item
            for item, step in steps.around(others, self._log, self._shelf).items()
            if any(message.call and labels.failed(message) for message in step)
        ]

    def _named(self, speakers: set[str]) -> set[str]:
        return {name for name in speakers if terms(name).keys() & self._query.weights}
