"""Which log a resent history belongs to. This only reads, and all that it needs is in the store.

Without a conversation id, a match is an exact prefix of the history, so a prompt holds only text
from its own request. Whether to rewind that log or branch from it is a guess, which changes no
prompt. With an id, the history may also be a later stretch of the log, behind an opening of the
client's own: a context message that it keeps, or its summary of what it has dropped.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import sqlalchemy as sa

from fanfold.formats import History, chains, without_reminders
from fanfold.store import Log, Mark, Row, marks

_MOST_NEW_IN_OPENING = 8
_EXCHANGE = 2
_SLACK = 4 * _EXCHANGE  # Messages read beyond those wanted, as some may be system messages.


@dataclass(frozen=True)
class Match:
    mark: Mark | None = None
    """The last of the history's messages that is already logged."""
    known: int = 0
    """The messages from this position on are new."""
    newest: int | None = None
    """If the history takes over the mark's conversation, that one's newest message as seen."""
    trimmed: bool = False
    """The log has earlier messages that the client no longer sends."""
    opening: int = 0
    """If so, how many of the history's messages stand before those that it dropped."""


def match(connection: sa.Connection, history: History) -> Match:
    return _Matcher(connection, history).match()


class _Matcher:
    def __init__(self, connection: sa.Connection, history: History) -> None:
        self._connection = connection
        self._history = history
        self._log = cache(lambda conversation: Log(connection, conversation))

    def match(self) -> Match:
        found, reply = self._exact(), self._history.last_reply
        if found.known <= reply and self._history.is_named:
            found = self._trimmed(found, reply)
        if found.newest is None and found.known <= reply and not found.trimmed:
            found = self._reworded(found, reply)
        return found

    def _exact(self) -> Match:
        """Follow the history from its start, for as long as some log goes the same way."""
        links = chains(self._history.seed, self._history.fingerprints)
        if not (count := marks.known(self._connection, links)):
            return Match()
        alike = marks.with_chain(self._connection, links[count - 1])
        for fits in (self._ends_at, self._ends_soon_after):
            if mark := next(filter(fits, alike), None):
                return Match(mark, count, self._log(mark.conversation).path.newest)
        return Match(alike[-1], count)

    def _ends_at(self, mark: Mark) -> bool:
        return self._log(mark.conversation).path.newest == mark.message

    def _ends_soon_after(self, mark: Mark) -> bool:
        """All that follows is a reply to regenerate, or in a named conversation one exchange."""
        roles = self._roles_after(mark)
        return roles == ["assistant"] or (self._history.is_named and 0 < len(roles) <= _EXCHANGE)

    def _roles_after(self, mark: Mark) -> list[str]:
        """Of the next few messages, asides apart. Empty if the mark itself was abandoned."""
        log = self._log(mark.conversation)
        if mark.message not in log.path:
            return []
        following = log.outlines(islice(log.path.after(mark.message), _SLACK))
        return [outline.role for outline in following.values() if outline.role != "system"]

    def _trimmed(self, exact: Match, reply: int) -> Match:
        """Look for the history in the middle of a log, starting from its most telling messages."""
        for anchor in range(reply, max(exact.known, reply - _SLACK) - 1, -1):
            for mark in self._like(anchor):
                if found := self._aligned(mark, anchor, exact.known):
                    return found
        return exact

    def _aligned(self, mark: Mark, anchor: int, prefix: int) -> Match | None:
        """The match, if `mark` is at position `anchor` and messages before it were dropped."""
        log, sent = self._log(mark.conversation), self._history.fingerprints
        before = self._in_order(log, islice(log.path.before(mark.message + 1), anchor + 1 + _SLACK))
        if mark.message not in log.path or len(before) <= anchor + 1:
            return None
        after = self._in_order(log, islice(log.path.after(mark.message), len(sent) + _SLACK))
        logged = [*before[-anchor - 1 :], *after][: len(sent)]
        same = [i for i in range(prefix, len(logged)) if logged[i].fingerprint == sent[i]]
        first = known = same[0]
        while known < len(logged) and logged[known].fingerprint == sent[known]:
            known += 1

        def mark_at(position: int) -> Mark:
            row = logged[position]
            return mark._replace(message=row.message, chain=row.chain, tokens=row.tokens)

        latest = mark_at(max(anchor, known - 1))
        at_end = self._ends_at(latest) or self._ends_soon_after(latest)
        if first > prefix + _MOST_NEW_IN_OPENING or not (at_end or known - first > _EXCHANGE):
            return None
        return Match(mark_at(known - 1), known, log.path.newest if at_end else None, True, first)

    def _in_order(self, log: Log, messages: Iterable[int]) -> list[Row]:
        found = marks.of_messages(log, messages)
        return [row for row in found if row.chain != self._history.opening_chain]

    def _reworded(self, found: Match, reply: int) -> Match:
        """The same chat going on from its latest reply, with something earlier changed in place."""
        sent = self._history.fingerprints
        holders = {mark.conversation: mark for mark in self._like(reply) if self._ends_at(mark)}
        if found.mark:
            alike = marks.with_chain(self._connection, found.mark.chain)
            holders = {m.conversation: m for m in alike if self._roles_after(m)}
        for mark in holders.values():
            log = self._log(mark.conversation)
            last = [row.fingerprint for row in marks.of_messages(log, [log.path.newest])]
            positions = (i for i in range(reply, found.known - 1, -1) if sent[i] in last)
            if any(self._answers(log, position) for position in islice(positions, 1)):
                if found.mark:
                    return replace(found, mark=mark, newest=log.path.newest)
                if len(log.path) <= len(sent):
                    start = mark._replace(message=0, chain=self._history.seed, tokens=0)
                    return Match(start, 0, log.path.newest)
        return found

    def _answers(self, log: Log, position: int) -> bool:
        """Whether the log's last reply was to the previous message, give or take a remark."""
        latest = list(log.messages(log.path.latest(2 * _EXCHANGE)).values())
        said = [message for message in latest if message.role != "system"]
        if len(said) < _EXCHANGE or said[-1].role != "assistant" or not position:
            return False
        pair = (said[-2].full_text, self._history.said(position - 1).full_text)
        shorter, longer = sorted((without_reminders(text).strip() for text in pair), key=len)
        has_remark = pair[0] != pair[1] or len(said) < len(latest)
        return shorter in longer and (has_remark or _is_distinctive(said[-1].full_text))

    def _like(self, position: int) -> list[Mark]:
        fingerprints = self._history.fingerprints[max(0, position) : position + 1]
        return [m for f in fingerprints for m in marks.with_fingerprint(self._connection, f)]


def _is_distinctive(text: str) -> bool:
    """Two chats could well both end in "go on" and "OK"."""
    return len(text) > 20
