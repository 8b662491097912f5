"""Fitting recalled messages into their room: whole where they fit, else their best passages."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fanfold.message import Message
from fanfold.window import excerpts, markup, render
from fanfold.window.draft import Draft
from fanfold.window.prompt import Segment
from fanfold.window.recall.query import Weights

_OPENING = "<ff:recalled from earlier>\n"
_CLOSING = "</ff:recalled>"
_SHORTEST_LINE = 8
_MISSES_ALLOWED = 30
_MOST_CHARACTERS_A_TOKEN = 12
_SHORTEST_PASSAGE = 100
_LONGEST_REMINDER = 120

Line = tuple[Message, str]


class Packer:
    def __init__(self, draft: Draft, weights: Weights, room: int, role: str) -> None:
        self._draft, self._weights, self._room, self._role = draft, weights, room, role
        self._gaps = {
            item: excerpts.gap(draft.messages[item].text, keep)
            for (kind, item), (_, keep, _) in draft.measures.items()
            if kind == "message" and keep is not None and len(draft.messages[item].text) > keep
        }
        self._shown = draft.messages.keys() - self._gaps.keys()
        self._shown.update(s for item in draft.kept_recall() for s in draft.notes[item].sources)
        self._directives = {draft.notes[item].parts[0] for item in draft.shown_directives()}
        self._groups: list[list[Line]] = []
        self._headings: set[str] = set()
        self._said: set[tuple[str, str, str]] = set()
        self._left = room - render.cost(self._segment(), draft.count)
        self._misses = 0
        # An id costs a tenth of a line, and is of use only with a tool that takes it.
        self._cites = render.can_read(draft.settings)

    @property
    def full(self) -> bool:
        return self._left < _SHORTEST_LINE or self._misses > _MISSES_ALLOWED

    def add(self, message: Message, corrections: Sequence[Message] = ()) -> None:
        """Add a message together with its corrections, or not at all."""
        if self.full:
            return
        wanted = [m for m in (*corrections, message) if m.id not in self._shown]
        group: list[Line] = []
        left, headings = self._left, set(self._headings)
        for each in wanted:
            text = each.full_text.strip()
            if not text or text in self._directives or _identity(each) in self._said:
                self._misses += not group
                continue
            heading = markup.day_heading(each)
            left -= 0 if heading in headings else self._draft.count(heading)
            if (line := self._line(each, left)) is None:
                self._misses += 1
                return
            group.append((each, line))
            headings.add(heading)
            left -= self._draft.count(line)
        self._groups.append(group)
        self._left, self._headings = left, headings
        self._shown.update(each.id for each, _ in group)
        self._said.update(_identity(each) for each, _ in group)

    def add_each(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.add(message)

    def segment(self) -> Segment | None:
        while any(self._groups):
            segment = self._segment()
            # A tokenizer may count the whole as more than its parts.
            if (tokens := render.cost(segment, self._draft.count)) <= self._room:
                return replace(segment, tokens=tokens)
            self._groups.pop()
        return None

    def _segment(self) -> Segment:
        lines = [line for group in self._groups for line in group]
        sources = tuple(sorted(message.id for message, _ in lines))
        parts = (_OPENING, *markup.by_day(lines), _CLOSING, *_reminder(self._draft))
        return Segment("recall", "recall", 0, self._role, parts, sources)

    def _line(self, message: Message, left: int) -> str | None:
        text, gap, count = message.full_text, self._gaps.get(message.id), self._draft.count
        # Counting is slow, so a text is not counted if its words alone outnumber the tokens left.
        if (
            gap is None
            and len(text) <= left * _MOST_CHARACTERS_A_TOKEN
            and len(text.split()) < left
        ):
            line = markup.citation(message, markup.harmless(text), with_id=self._cites)
            if count(line) <= left:
                return line
        characters = min(left, max(_SHORTEST_PASSAGE, self._room // 4)) * 3
        while len(text) > _SHORTEST_PASSAGE * 4 and characters >= _SHORTEST_PASSAGE:
            if not (spans := excerpts.best_passages(text, self._weights, characters, gap)):
                break
            line = markup.citation(message, markup.passages(message, spans))
            if count(line) <= left:
                return line
            characters //= 2
        return None


def _reminder(draft: Draft) -> list[str]:
    """In a room's talk, a small model carries on the recalled lines instead of answering."""
    newest = draft.messages.get(draft.newest)
    if not newest or newest.role != "user" or newest.trusted or not newest.name:
        return []
    text = markup.passages(newest, [(0, _LONGEST_REMINDER)])
    return ["\n\n", markup.said(f"Now reply to this message from {markup.speaker(newest)}", text)]


def _identity(message: Message) -> tuple[str, str, str]:
    return markup.day_heading(message), message.speaker, message.full_text
