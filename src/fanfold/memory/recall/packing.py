"""Fitting recalled messages into their room: whole where they fit, else their best passages."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date

from fanfold.memory import labels, tuning
from fanfold.memory.recall.query import Weights
from fanfold.memory.work import outdated_in
from fanfold.message import Message
from fanfold.store import Quote, Summary, terms
from fanfold.text import excerpts, markup
from fanfold.text.excerpts import Span
from fanfold.tuning import DENSE_TOKEN, LONGEST_TOKEN
from fanfold.window import Segment, Window, render

_OPENING = "<ff:recalled from earlier>\n"
_CLOSING = "</ff:recalled>"
_LONGEST_EDGE, _LONGEST_REMINDER = 400, 120

Citation = tuple[Message, str]
_Identity = tuple[date, str, str, str]


class Packer:
    def __init__(self, window: Window, weights: Weights, room: int, role: str) -> None:
        self._window, self._weights, self._room, self._role = window, weights, room, role
        self._gaps = {
            item: excerpts.gap(window.messages[item].text, keep)
            for (kind, item), (_, keep, _) in window.measures.items()
            if kind == "message" and keep is not None and len(window.messages[item].text) > keep
        }
        self._shown = window.messages.keys() - self._gaps.keys()
        self._shown.update(s for item in window.kept_recall() for s in window.notes[item].sources)
        quotes = (q for i in window.shown_summaries() for q in _quotes_on_show(window.summaries[i]))
        self._quoted = {q.message.id for q in quotes if len(q.text) == len(q.message.full_text)}
        self._directives = {window.notes[item].parts[0] for item in window.shown_directives()}
        self._groups: list[list[Citation]] = []
        self._notes: list[str] = []
        self._days: set[date] = set()
        self._said: set[_Identity] = set()
        self.left = room - render.cost(self._segment(), window.count)
        self._misses = 0
        self._is_outdated = outdated_in(window)
        # An id costs a tenth of a line, and is of use only with a tool that takes it.
        self._cites = render.can_read(window.settings)

    @property
    def full(self) -> bool:
        return self.left < tuning.SHORTEST_LINE or self._misses > tuning.MISSES_ALLOWED

    def forget_misses(self) -> None:
        """Candidates of another sort are coming, which may fit where the last did not."""
        self._misses = 0

    def add(self, *step: Message, corrections: Sequence[Message] = ()) -> None:
        """Add all of these or none, so that a value never comes without its correction."""
        is_talk = len(step) == 1 and not step[0].tool_calls and step[0].role != "assistant"
        if self.full or (not is_talk and self._is_outdated(step)):
            return
        # A correction is repeated though a summary quotes it, so that it is read last.
        messages = (*corrections, *(message for message in step if message.id not in self._quoted))
        wanted = [m for m in messages if m.id not in self._shown and not self._would_mislead(m)]
        identities = {_identity(message, messages): message for message in wanted}
        # A call may be a repeat, but if it ended in another way it is news.
        news = any(m.call and identity not in self._said for identity, m in identities.items())
        group: list[Citation] = []
        left, days = self.left, set[date]()
        for identity, message in identities.items():
            text = message.full_text.strip()
            repeated = identity in self._said and not (news and message.tool_calls)
            if repeated or text in self._directives or not (text or message.call):
                continue
            if (day := markup.day_of(message)) not in self._days and day not in days:
                left -= self._window.count(markup.day_heading(message))
                days.add(day)
            # A call leaves room for its outcome.
            if (line := self._line(message, left // 2 if message.tool_calls else left)) is None:
                self._misses += 1
                return
            group.append((message, line))
            left -= self._window.count(line)
        self._groups.append(group)
        self.left = left
        self._days |= days
        self._shown.update(message.id for message, _ in group)
        self._said.update(identities)

    def _would_mislead(self, message: Message) -> bool:
        """A harness's passing remark, or a system message that a later one has overruled."""
        if message.role == "system" and (latest := self._window.latest_system_message()):
            old, new = terms(message.text).keys(), terms(latest.text).keys()
            if latest.id > message.id and len(old & new) * 3 >= len(old):
                return True
        return labels.is_remark(message)

    def add_note(self, summary: Summary) -> None:
        """The note of a fold that is no longer shown. Notes may take a third of the room."""
        line = render.fold_note(summary)
        tokens = self._window.count(line)
        if tokens <= self.left - (self._room * 2 // 3 if self._notes else 0):
            self._notes.append(line)
            self.left -= tokens

    def segment(self) -> Segment | None:
        while any(self._groups) or self._notes:
            segment = self._segment()
            # A tokenizer may count the whole as more than its parts.
            if (tokens := render.cost(segment, self._window.count)) <= self._room:
                return replace(segment, tokens=tokens)
            (self._groups or self._notes).pop()
        return None

    def _segment(self) -> Segment:
        lines = [line for group in self._groups for line in group]
        sources = tuple(sorted(message.id for message, _ in lines))
        parts = (_OPENING, *self._notes, *markup.by_day(lines), _CLOSING, *_reminder(self._window))
        return Segment("recall", "recall", 0, self._role, parts, sources)

    def _line(self, message: Message, left: int) -> str | None:
        text, gap, count = message.full_text, self._gaps.get(message.id), self._window.count
        # Counting is slow, so a text is not counted if its words alone outnumber the tokens left.
        if gap is None and len(text) <= left * LONGEST_TOKEN:
            if (key := ("line", self._cites)) not in message.memo:
                line = markup.citation(message, markup.escape(text), with_id=self._cites)
                message.memo[key] = line, len(text.split())
            line, words = message.memo[key]
            if words < left and count(line) <= left:
                return str(line)
        characters = min(left, max(tuning.SHORTEST_PASSAGE, int(self._room * tuning.PASSAGE_SHARE)))
        characters *= DENSE_TOKEN
        while len(text) > tuning.SHORTEST_PASSAGE * 4 and characters >= tuning.SHORTEST_PASSAGE:
            if not (spans := self._passages(message, characters, gap)):
                break
            line = markup.citation(message, markup.passages(message, spans))
            if count(line) <= left:
                return line
            characters //= 2
        return None

    def _passages(self, message: Message, characters: int, gap: Span | None) -> list[Span]:
        text, lowered = message.full_text, message.full_text.lower()
        # Of "step 45", the word that is all over this text says little about where to look.
        weights = {
            term: weight / (1 + math.log(lowered.count(term) or 1))
            for term, weight in self._weights.items()
        }
        if gap or not (message.call or message.tool_calls):
            return excerpts.best_passages(text, weights, characters, gap)
        # Whatever else matches, a call says what it is at its start, and output how it went at
        # its end.
        edge = min(characters // 2, _LONGEST_EDGE)
        spans = excerpts.best_passages(text, weights, characters - edge)
        return excerpts.joined([*spans, excerpts.ending(text, edge) if message.call else (0, edge)])


def _quotes_on_show(summary: Summary) -> tuple[Quote, ...]:
    return summary.quotes if summary.text is None or summary.kind == "record" else ()


def _reminder(window: Window) -> list[str]:
    """A small model carries on from the last lines that it read, though they were only recalled."""
    newest = window.asked()
    if window.also_answering:
        return ["\n\n", markup.notice("now answer all the messages that were said again above")]
    if not newest or newest.role != "user" or newest.trusted or not newest.name:
        return []
    text = markup.passages(newest, [(0, _LONGEST_REMINDER)])
    return ["\n\n", markup.said(f"Now reply to this message from {markup.speaker(newest)}", text)]


def _identity(message: Message, company: Iterable[Message]) -> _Identity:
    """The same words twice in a day are shown once, unless they answer different calls."""
    call = next((m.full_text for m in company if m.id == message.call), "") if message.call else ""
    return markup.day_of(message), message.speaker, call, message.full_text
