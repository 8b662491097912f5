"""Tokens and dollars, by conversation and UTC day. All of it is read from facts already stored."""

import heapq
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from datetime import date
from operator import itemgetter

import sqlalchemy as sa

from fanfold.store import schema
from fanfold.store.log import Log
from fanfold.store.sql import CONVERSATION, from_microseconds, visible
from fanfold.store.statements import Row

_CHARACTERS_A_TOKEN = 4  # For a message that no window ever counted in full.
_receipts, _commits, _measures = schema.receipts, schema.commits, schema.measures
_REPLIES = (
    sa.select(*_receipts.c["seq", "message", "usage"], *_commits.c["at", "change"])
    .join_from(
        _receipts,
        _commits,
        (_commits.c.conversation == _receipts.c.conversation) & (_commits.c.seq == _receipts.c.seq),
    )
    .where(_receipts.c.conversation == CONVERSATION)
)
_MESSAGES = visible(schema.messages, *schema.messages.c["seq", "id", "size"])
_REWINDS = visible(schema.rewinds, *schema.rewinds.c["seq", "kept", "through"])
_COUNTED = _measures.select().where(
    _measures.c.conversation == CONVERSATION,
    _measures.c.kind.in_(("message", "system", "tools", "framing")),
    _measures.c.keep.is_(None),
)


@dataclass(frozen=True)
class Statistics:
    replies: int = 0
    sent: int = 0
    """Prompt tokens, as the server counted them, or else as fanfold did."""
    saved: int = 0
    """An estimate of how many more would have been sent, had each prompt been the whole history."""
    written: int = 0
    cached: int = 0
    cache_known: int = 0
    """The part of `sent` for which the server said how much it had cached."""
    cost: float = 0.0
    """US dollars, with summaries, judges and every other call."""

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def cache_reuse(self) -> float | None:
        return self.cached / self.cache_known if self.cache_known else None


def by_day(log: Log, prompt_size: Callable[[Log, int], int]) -> dict[date, Statistics]:
    """A conversation's own replies. `prompt_size` counts one whose server reported no usage."""
    days: dict[date, Statistics] = defaultdict(Statistics)
    for reply, whole in _with_history_sizes(log):
        usage, window = json.loads(reply.usage), json.loads(reply.change)[-1][0]
        sent = usage.get("prompt_tokens") or prompt_size(log, reply.message)
        cached = usage.get("cached_tokens")
        days[from_microseconds(reply.at).date()] += Statistics(
            replies=1,
            sent=sent,
            # The window is counted as the history is, so a high estimate is never a saving.
            saved=max(0, whole - max(sent, window)),
            written=usage.get("reply_tokens") or 0,
            cached=cached or 0,
            cache_known=0 if cached is None else sent,
        )
    return days


def _with_history_sizes(log: Log) -> Iterator[tuple[Row, int]]:
    """Each reply, with the size that the whole history had just before it."""

    def facts(kind: str, rows: Iterable[Row]) -> list[tuple[int, str, Row]]:
        return sorted(((row.seq, kind, row) for row in rows), key=itemgetter(0))

    if not (replies := facts("reply", log.query(_REPLIES))):
        return
    sizes: dict[tuple[str, int], int] = {}
    whole = 0
    # Within a commit, facts come in the order of these arguments.
    for _, kind, row in heapq.merge(
        replies,
        facts("rewind", log.query(_REWINDS)),
        facts("message", log.query(_MESSAGES)),
        facts("count", log.query(_COUNTED)),
        key=itemgetter(0),
    ):
        if kind == "reply":
            yield row, whole
        elif kind == "rewind":
            abandoned = range(row.kept + 1, row.through + 1)
            whole -= sum(sizes.pop(("message", item), 0) for item in abandoned)
        else:
            key = (row.kind, row.item) if kind == "count" else ("message", row.id)
            tokens = row.tokens if kind == "count" else row.size // _CHARACTERS_A_TOKEN
            whole += tokens - sizes.get(key, 0)
            sizes[key] = tokens
