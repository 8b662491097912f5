"""Finding candidates. Each stage reads a bounded amount, so the cost does not grow with the log.

The index gives evidence for thousands of messages, outlines weigh some hundreds of those, and only
the best are read.
"""

from collections import defaultdict

from fanfold.memory import tuning
from fanfold.memory.recall import ranking
from fanfold.memory.recall.cache import MessageCache
from fanfold.memory.recall.features import CIRCUMSTANCES, features_of, vector_of
from fanfold.memory.recall.meaning import Vocabulary
from fanfold.memory.recall.query import Need, Query, Weights, terms_of_names
from fanfold.memory.recall.ranking import Features, Scores
from fanfold.memory.recall.semantic import Meanings
from fanfold.message import Message
from fanfold.store import Log, Outline, batches, day_term, speaker_term, terms
from fanfold.window import Window


class Search:
    """One request's evidence, which each method adds a kind to."""

    def __init__(
        self, window: Window, log: Log, cached: MessageCache, query: Query, lines: int
    ) -> None:
        self._window, self._log, self._cache, self._query = window, log, cached, query
        self._lines = lines
        # A preview has not indexed its request, and so recalls just what the real turn will.
        self._before = window.newest
        self._names = terms_of_names(query.speakers)
        self.found: dict[str, list[tuple[Scores, float]]] = defaultdict(list)
        """By kind, scores and their unit. They are kept for fitting, as `features` are."""
        self.features: dict[int, Features] = {}
        self._evidence: Scores = defaultdict(float)
        self._match_words()

    def _add(self, kind: str, scores: Scores, unit: float | None = None) -> None:
        """The best of the scores counts as one, unless they have a unit of their own."""
        if unit := unit or max(scores.values(), default=0):
            self.found[kind].append((scores, unit))
            scale, evidence = ranking.fitted().evidence[kind] / unit, self._evidence
            for item, score in scores.items():
                evidence[item] += score * scale

    def _match_words(self) -> None:
        asked, before = self._query.weights, self._before
        weights = asked | dict.fromkeys(asked.keys() & self._names, tuning.SPEAKER_AS_A_WORD)
        # One who has not spoken lately is known only to the index.
        absent = {speaker_term(term) for term in asked.keys() - self._names}
        most = min(self._lines * tuning.POSTINGS_A_LINE, tuning.MOST_POSTINGS)
        later = () if self._window.new.messages else terms(self._query.text)
        self._postings = self._log.postings({*weights, *absent}, before, most, later=later)
        self.weights = ranking.by_rarity(weights, self._postings, before)
        self._matched = ranking.matches(self.weights, self._postings)
        by_absent = {i for t in absent & self._postings.keys() for i in self._postings[t].shapes}

        def favouring(scores: Scores) -> Scores:
            return scores | {item: scores[item] * 2 for item in by_absent & scores.keys()}

        favoured = favouring(self._matched)
        best = ranking.best(favoured, self._lines * tuning.OUTLINES_A_LINE)
        hits = self._log.path.among(best)
        for kind, scores in ranking.with_neighbours(self.weights, self._postings, hits).items():
            self._add(kind, favouring(scores), favoured[hits[0]] if hits else 0)
        self._seeds = ranking.best({hit: self._evidence[hit] for hit in hits}, tuning.SEEDS * 2)
        held = {hit: self._weight_held(hit) for hit in hits[: tuning.LEADING_HITS * 4]}
        first, second, *_ = [*ranking.best(held, 2), 0, 0]
        self._stands_out = first if held.get(first, 0) > held.get(second, 0) * tuning.LEAD else 0
        self._add("topic", ranking.topic(self._matched, hits[: len(best) // 2 + 1]))

        days = {day_term(day): weight for day, weight in self._query.days.items()}
        for term, said in self._log.postings(days, before, tuning.MOST_POSTINGS).items():
            self._add("day", dict.fromkeys(said.shapes, days[term]), 1)

    def _weight_held(self, item: int) -> float:
        return sum(w for term, w in self.weights.items() if item in self._postings[term].shapes)

    def _match(self, kind: str, weights: Weights, trust: float = 1) -> None:
        most = tuning.MOST_RELATED_POSTINGS
        postings = self._log.postings(weights, self._before, most, common=False)
        weights = ranking.by_rarity(weights, postings, self._before)
        scores = ranking.matches(weights, postings)
        self._add(kind, scores, max(scores.values(), default=0) / trust)

    def add_related_words(self) -> None:
        """Match the telling words of the best hits, to reach the rest of a scattered story."""
        log, named = self._log, self._named(self._query.speakers)
        short = (
            o.id
            for o in self._cache.outlines(log, self._seeds).values()
            if o.size <= tuning.LONGEST_SEED
        )
        seeds = self._cache.messages(log, short)
        strengths = {i: self._evidence[i] * (1 + (m.speaker in named)) for i, m in seeds.items()}
        weights: Weights = defaultdict(float)
        known = self._names | self._query.weights.keys()
        for item in ranking.best(strengths, tuning.SEEDS):
            for term in features_of(seeds[item].full_text).terms - known:
                weights[term] += strengths[item]
        telling = sorted(
            (weights[term] * ranking.rarity(frequency, self._before), term)
            for term, frequency in log.frequencies(weights).items()
            if 1 < frequency <= tuning.MOST_RELATED_POSTINGS // 4
        )
        self._match("related words", {t: weight for weight, t in telling[-tuning.RELATED_TERMS :]})

    def add_similar_words(self, vocabulary: Vocabulary) -> None:
        """Match the log's words that mean much the same as the request, or bear on its subject."""
        query = self._query
        known = self._names | query.weights.keys()
        cosines = vocabulary.nearest(self._log, vector_of(query.text, self._names), known)
        for name in features_of(query.text).circumstances:
            for term in frozenset[str]().union(*CIRCUMSTANCES[name]) - known:
                cosines[term] = max(cosines.get(term, 0), tuning.LEAST_SIMILARITY * 2)
        if cosines:
            trust = min(1, max(cosines.values()) / tuning.CLEAR_SIMILARITY) ** 2
            self._match("similar words", {t: cosine**2 for t, cosine in cosines.items()}, trust)

    def add_semantic(self, meanings: Meanings) -> None:
        query = self._query
        self._add("semantic", meanings.near(self._log, query.text, query.speakers, self._before), 1)

    def ranked(self, *, thorough: bool) -> list[Message]:
        """Messages for about so many lines, best first."""
        query, outlines = self._query, self._outlines()
        named = self._named(query.speakers | {o.name for o in outlines.values() if o.name})
        self.features = {i: ranking.outline_features(o, query, named) for i, o in outlines.items()}
        factors = {item: ranking.factor(features) for item, features in self.features.items()}
        if (reply := outlines.get(self._window.last_reply)) and not (query.asker or named):
            # The request is probably about it, and its passages are worth their room.
            as_passages = ranking.outline_features(reply._replace(size=tuning.SHORT), query, named)
            factors[reply.id] = ranking.factor(as_passages) * tuning.LEAD

        def scores() -> Scores:
            base = ranking.fitted().evidence["any"]
            return {item: (self._evidence[item] + base) * factors[item] for item in factors}

        most = self._lines + (min(self._lines, tuning.SPARE_LINES) if thorough else 0)
        found = self._cache.messages(self._log, ranking.best(scores(), most))
        texts = {item: features_of(message.full_text) for item, message in found.items()}
        speakers = frozenset(name[:3] for name in query.speakers)
        factors = {item: factors[item] for item in found}
        for item, said in texts.items():
            more = ranking.text_features(said, query, speakers)
            self.features[item] += more
            factors[item] *= ranking.factor(more)
        if thorough:
            asked = vector_of(query.text, self._names)
            self._add(
                "closeness", {i: max(0, float(g.vector @ asked)) for i, g in texts.items()}, 1
            )
        ordered = ranking.in_order(scores(), found)
        if self._window.at_work:
            # Code shares common words with any question, and an id that stands once does not.
            rare = (held.shapes for term, held in self._postings.items() if not term.isalpha())
            alone = {item for holders in rare if len(holders) == 1 for item in holders}
            ordered = [m for m in ordered if m.id in alone or not self._is_stray_step(m)]
            ordered.sort(key=lambda message: message.id not in alone)
        return ordered

    def _is_stray_step(self, message: Message) -> bool:
        """A call or a result with little of what was asked, where some word of it is sure to be."""
        is_step = message.call or message.tool_calls
        needed = sum(self.weights.values()) * tuning.LEAST_OF_A_STEP
        near = (message.id, message.call or message.id + 1)
        return bool(is_step) and max(map(self._weight_held, near)) < needed

    def _outlines(self) -> dict[int, Outline]:
        """Those of the best candidates that the window does not already show."""
        window, log, evidence = self._window, self._log, self._evidence
        # Of what is on show, only a leading hit matters: it may have been corrected.
        most = self._lines * tuning.OUTLINES_A_LINE
        best = ranking.best(evidence, most + len(window.messages))
        whole = {item for item in window.messages if window.measures["message", item].keep is None}
        whole.difference_update(best[: tuning.LEADING_HITS])
        best = [item for item in best if item not in whole][:most]
        # Room that was made for this turn is free, but otherwise the server must read each line.
        is_free = window.set_aside or window.settings.layout == "fill"
        weakest = 0 if is_free or self._query.need is Need.PLAIN else tuning.WEAKEST
        strong = [item for item in best if evidence[item] > weakest and item < self._before]
        outlines = self._cache.outlines(log, log.path.among(strong))
        for item in [o.id for o in outlines.values() if o.size > tuning.HUGE_MESSAGE]:
            held = sum(item in self._postings[term].shapes for term in self.weights)
            if held * 2 < len(self._query.weights) and item not in window.messages:
                del outlines[item]
        if outline := outlines.get(self._stands_out):  # Its passages are worth their room.
            outlines[outline.id] = outline._replace(size=min(outline.size, tuning.SHORT))
        if window.has_batches:
            # A batch is found only by its own words, and is shown as a passage.
            for item in outlines.keys() - batches.other_messages(log, list(outlines)):
                outline = outlines.pop(item)
                if item in self._matched:
                    outlines[item] = outline._replace(size=min(outline.size, tuning.SHORT))
        return outlines

    def _named(self, speakers: frozenset[str]) -> set[str]:
        """Whom the request is about."""
        named = {name for name in speakers if terms(name).keys() & self._query.weights}
        return named or ({self._query.asker} if self._query.asker else set())
