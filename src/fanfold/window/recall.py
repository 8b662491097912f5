"""Recall: originals from outside the window that the current turn needs, word for word."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from fanfold.message import Message
from fanfold.store.log import Log
from fanfold.store.terms import terms
from fanfold.window import excerpts, markup, ranking, render
from fanfold.window.draft import Draft
from fanfold.window.prompt import Segment
from fanfold.window.ranking import Weights
from fanfold.window.shares import shares

MOST_POSTINGS = 4000
_OPENING = "<ff:recalled from earlier, for reference>\n"
_CLOSING = "</ff:recalled>"
_LINE_TOKENS = 40  # A typical line, for judging how many candidates to look at.
_SHORTEST_LINE = 8
_MISSES_ALLOWED = 30
_WEAKEST = 0.12  # Of the best score. In `steady`, weaker matches are not worth their reading.
_TOOL_STEP_SHARE = 5


def recall(draft: Draft, log: Log, role: str) -> Segment | None:
    """What to add to the last turn, in the room that the window leaves."""
    hidden = _gaps(draft)
    if not draft.summaries and not hidden:
        return None
    fills = draft.settings.layout == "fill"
    room = min(shares(draft).recall, draft.settings.budget - draft.size())
    if role == "tool" and not fills:
        room = min(room, max(300, shares(draft).recall // _TOOL_STEP_SHARE))
    shown = draft.messages.keys() - hidden.keys()
    shown |= {source for note in draft.notes.values() for source in note.sources}

    ranked, weights = _candidates(draft, log, room // _LINE_TOKENS + 10)
    if fills:  # Spare room goes to whatever was said most recently.
        ranked = list(chain(ranked, islice(log.path.before(draft.newest), room // 4 + len(shown))))
    wanted = [message for message in dict.fromkeys(ranked) if message not in shown]
    lines = _lines(draft, _loaded(log, wanted), weights, hidden, room, role)
    while lines:
        segment = _segment(lines, role)
        # A tokenizer may count the whole as more than its parts.
        if (tokens := render.cost(segment, draft.count)) <= room:
            return replace(segment, tokens=tokens)
        lines.pop()
    return None


def _segment(lines: list[tuple[Message, str]], role: str) -> Segment:
    sources = tuple(sorted(message.id for message, _ in lines))
    return Segment(
        "recall", "recall", 0, role, (_OPENING, *markup.by_day(lines), _CLOSING), sources
    )


def _gaps(draft: Draft) -> dict[int, excerpts.Span]:
    """What the excerpts in the window leave out."""
    return {
        item: excerpts.gap(draft.messages[item].text, keep)
        for (kind, item), (_, keep, _) in draft.measures.items()
        if kind == "message" and keep is not None and len(draft.messages[item].text) > keep
    }


def _query(draft: Draft) -> Weights:
    """The terms of the work in hand: the request, and in a tool loop the latest step."""
    newest, request = draft.messages.get(draft.newest), draft.request()
    if newest is None or (newest.role == "assistant" and not newest.tool_calls):
        return {}
    if newest.call:
        return (
            ranking.weights_of(newest.text[:400], 0.4)
            | ranking.weights_of(request.text if request else "", 0.6)
            | ranking.weights_of(draft.messages[newest.call].full_text)
        )
    if newest.importance == 0:
        return {}
    asked = ranking.weights_of(newest.full_text)
    before = draft.messages.get(newest.id - 1)
    # "And when was that?" says little by itself.
    context = ranking.weights_of(before.text) if before and len(asked) < 2 else {}
    return dict.fromkeys(context, min(0.2, 0.6 / (len(context) or 1))) | asked


def _candidates(draft: Draft, log: Log, most: int) -> tuple[list[int], Weights]:
    asked = _query(draft)
    if not asked:
        return [], {}
    # A name in a question points at what that person said, not at who mentioned them.
    speakers = {term for m in draft.messages.values() if m.name for term in terms(m.name)}
    weights = {term: 0.2 if term in speakers else weight for term, weight in asked.items()}
    # The newest message counts only if it is an excerpt of a result, so that a preview, which
    # has not indexed it, recalls just what the real turn will.
    before = draft.newest + bool(draft.messages[draft.newest].call)
    postings = log.postings(weights, before, MOST_POSTINGS)
    weights = ranking.by_rarity(weights, postings, before)
    scores = ranking.matches(weights, postings)
    scores = {message: score for message, score in scores.items() if message in log.path}

    hits = ranking.best(scores, most + len(scores.keys() & draft.messages.keys()))
    nearby = {hit + offset for hit in hits for offset in (0, *ranking.SPREAD)}
    outlines = log.outlines(m for m in nearby if m < before and m in log.path)
    scores = ranking.in_context(scores, outlines, asked)
    if scores and draft.settings.layout == "steady":
        floor = max(scores.values()) * _WEAKEST
        scores = {message: score for message, score in scores.items() if score >= floor}
    return ranking.best(scores, len(scores)), weights


def _loaded(log: Log, ids: list[int]) -> Iterator[Message]:
    """Load messages only as they are needed, since most candidates never are."""
    for start in range(0, len(ids), 40):
        page = ids[start : start + 40]
        found = log.messages(page)
        yield from (found[message] for message in page if message in found)


def _lines(
    draft: Draft,
    candidates: Iterator[Message],
    weights: Weights,
    hidden: dict[int, excerpts.Span],
    room: int,
    role: str,
) -> list[tuple[Message, str]]:
    """Take each message whole where it fits, and its best passages where it does not."""
    left = room - render.cost(_segment([], role), draft.count)
    lines: list[tuple[Message, str]] = []
    headings: set[str] = set()
    seen: set[tuple[str, str, str]] = set()
    misses = 0
    for message in candidates:
        if left < _SHORTEST_LINE or misses > _MISSES_ALLOWED:
            break
        heading = markup.day_heading(message)
        if not message.full_text.strip() or (heading, message.speaker, message.full_text) in seen:
            continue
        dated = 0 if heading in headings else draft.count(heading)
        line = _line(draft, message, weights, hidden.get(message.id), left - dated, room)
        if line is None:
            misses += 1
            continue
        lines.append((message, line))
        headings.add(heading)
        seen.add((heading, message.speaker, message.full_text))
        left -= draft.count(line) + dated
    return lines


def _line(
    draft: Draft,
    message: Message,
    weights: Weights,
    gap: excerpts.Span | None,
    left: int,
    room: int,
) -> str | None:
    text = message.full_text
    if gap is None and len(text) <= left * 8:
        line = markup.citation(message, markup.harmless(text))
        if draft.count(line) <= left:
            return line
    characters = min(left, max(100, room // 4)) * 3
    while len(text) > 400 and characters >= 100:
        if not (spans := excerpts.best_passages(text, weights, characters, gap)):
            break
        line = markup.citation(message, markup.passages(message, spans))
        if draft.count(line) <= left:
            return line
        characters //= 2
    return None
