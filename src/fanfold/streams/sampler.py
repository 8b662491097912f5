"""What a model is shown of a stream: every kind that bears on the task, in few tokens."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from fanfold.streams import fields, templates
from fanfold.streams.fields import Record, Schema
from fanfold.streams.reducer import clipped

_MOST_rowS, _MOST_FIELDS, _MOST_VALUES, _LONGEST_VALUE = 4, 10, 8, 60
_MOST_CHOICES = 60
_FILLER = fields.stems(
    "a an and are at by count each every for from how in is it its keep line log many not number "
    "of on or per that the their them there times to total was were what which with"
)
_ABOUT_TIME = re.compile(
    r"(?i)\b(?:(?:date|day|hour|minute|month|year)(?:s|ly)?|daily|time|when)\b"
)
_QUOTED = re.compile(r"""(?<!\w)(["'`])(.{3,80}?)\1(?!\w)""")


class Sampler:
    def __init__(self, layout: Schema, records: Sequence[Record], task: str) -> None:
        self.layout, self.records, self.task = layout, records, task
        self._words = frozenset(fields.stems(task) - _FILLER)
        self.is_headed = bool(layout.log and layout.log.header)
        self.key = fields.key_of(task)
        """What the task calls its keys, if it says."""
        self._is_timed = bool(_ABOUT_TIME.search(task))
        self.named = [kind for kind in layout.known if fields.mentions(task, kind)][:_MOST_VALUES]
        """The kinds that the task names."""
        self.has_cases = len(self.named) > 1
        first = records[0].row
        same = (n for n in first if all(r.row.get(n, first[n]) == first[n] for r in records))
        self._dull = {"pid", *same} if len(records) > _MOST_VALUES else set()
        self._bearings: dict[tuple[str, ...], int] = {}

    def conditions(self) -> Iterator[str]:
        """Tests, in Python, for the lines that the task may be about. The likeliest come first."""
        words = self._words - fields.stems(self.key)
        cased = self.layout.kind if self.has_cases else None
        messages = [str(r.row["message"]) for r in self.records if "message" in r.row and not cased]
        for _, quoted in _QUOTED.findall(self.task):
            if 0 < sum(quoted in message for message in messages) < len(messages):
                yield f"{quoted!r} in row.get('message', '')"
        uses = Counter(words & fields.stems(message) for message in messages)
        phrases = [found for found, _ in uses.most_common() if found and len(uses) > 1]
        longest = max(phrases, key=len, default=frozenset())
        if len(longest) > 1:
            yield _has_words(longest)
        for name in self.layout.names:
            values = {record.row[name] for record in self.records if name in record.row}
            # A value of the key itself is named as an example.
            if name not in (cased, self.key, "message") and 1 < len(values) <= _MOST_CHOICES:
                named = [v for v in values if (said := fields.stems(str(v))) and said <= words]
                if 0 < len(named) < len(values):
                    yield f"row[{name!r}] in {sorted(named, key=str)!r}"
        yield from (_has_words(found) for found in phrases if len(found) == 1 or found != longest)

    def bearing(self, record: Record) -> int:
        """How much lines like this one have to do with the task."""
        if (like := _opening(record)) not in self._bearings:
            words = fields.stems(f"{record.row.get('message', '')} {' '.join(record.row)}")
            self._bearings[like] = len(words & self._words) + 2 * (record.kind in self.named)
        return self._bearings[like]

    def table(self) -> str:
        sorts: dict[object, list[Record]] = defaultdict(list)
        for record in self.records:
            sorts[*_opening(record), *record.row].append(record)
        ranked = sorted(sorts.values(), key=lambda sort: (-self.bearing(sort[0]), -len(sort)))
        firsts = {sort[0].kind: sort[0] for sort in reversed(ranked)}
        rows = [firsts[kind] for kind in self.named if kind in firsts]
        least = self.bearing(ranked[-1][0])
        for first, *_ in ranked:
            bears = (
                first.kind in self.named and self.is_headed
                if self.named
                else self.bearing(first) > least
            )
            if bears and first not in rows and len(rows) < _MOST_rowS:
                rows.append(first)
        usual = [sort[0] for sort in sorted(ranked, key=len, reverse=True)] + [self.records[-1]]
        rows += [record for record in usual if record not in rows][: max(0, 2 - len(rows))]
        shown = [self._cells(record) for record in rows]
        lines = [repr(cells) for cells in shown]
        for name in dict.fromkeys(name for cells in shown for name in cells):
            values = Counter(record.row[name] for record in self.records if name in record.row)
            # Told of values that the task does not speak of, a model would admit only those.
            is_telling = name == self.key or any(
                fields.stems(str(value)) & self._words for value in list(values)[:_MOST_VALUES]
            )
            is_news = not {cells.get(name) for cells in shown}.issuperset(values)
            if is_telling and is_news and len(values) <= _MOST_VALUES and name != "message":
                lines.append(f"{name} is one of {', '.join(map(repr, values))}")
        return "\n".join(lines)

    def _without_memo(self, text: str) -> str:
        return text if self.is_headed else templates.without_memo(text)

    def _cells(self, record: Record) -> fields.Row:
        def is_wanted(name: str) -> bool:
            if name == "message" and self.layout.log:  # Unless its fields say all that it does.
                words = self._without_memo(str(record.row[name])).split()
                return "method" not in record.row and (
                    self.is_headed or len(words) >= len(record.row)
                )
            if not self.layout.log or fields.stems(name) & self._words:
                return True
            return self._is_timed if name in ("date", "time") else name not in self._dull

        names = sorted(
            filter(is_wanted, record.row), key=lambda n: not fields.stems(n) & self._words
        )
        kept = {*names[:_MOST_FIELDS], self.layout.kind, "message" in names and "message"}
        return {
            name: clipped(value, _LONGEST_VALUE) if isinstance(value, str) else value
            for name, value in record.row.items()
            if name in kept
        }


def _opening(record: Record) -> tuple[str, ...]:
    """What lines of one sort have in common: their kind, and a message's first plain words."""
    words = str(record.row.get("message", "")).split()[:2]
    return record.kind, *takewhile(str.isalpha, words)


def _has_words(words: frozenset[str]) -> str:
    return f"all(word in row.get('message', '').lower() for word in {sorted(words)!r})"
