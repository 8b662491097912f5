"""Which log a resent history belongs to. This only reads, and all that it needs is in the store.

Without a header, an edit looks just like a second chat with the same opening. So a log is rewound
only where little is at stake or it is plainly the same chat, and otherwise the history branches.
Either way a prompt holds nothing that its own client did not once send or receive.
"""

import operator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, takewhile

import sqlalchemy as sa

from fanfold.proxy.history import History, chains, without_reminders
from fanfold.store import marks
from fanfold.store.log import Log
from fanfold.store.marks import Mark

# A client that trims may keep this many opening messages, or put a summary in their place.
_KEPT_OPENING = 2
# A run of this many messages is known in the middle of a log. A shorter one must be at its end.
_TELLING_RUN = 4
_EXCHANGE = 2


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


def match(connection: sa.Connection, history: History) -> Match:
    return _Matcher(connection, history).match()


class _Matcher:
    def __init__(self, connection: sa.Connection, history: History) -> None:
        self._connection = connection
        self._history = history
        self._log = cache(lambda conversation: Log(connection, conversation))

    def match(self) -> Match:
        found, reply = self._onward(self._history.seed, 0), self._history.last_reply
        if found.known <= reply:
            found = self._trimmed(found, reply)
        if found.newest is None and found.known < reply:
            found = self._reworded(found, reply)
        return found

    def _onward(self, chain: bytes, start: int) -> Match:
        """Follow the history from a position, for as long as some log goes the same way."""
        links = chains(chain, self._history.fingerprints[start:])
        count = marks.known(self._connection, links)
        if not count and not start:
            return Match()
        alike = marks.with_chain(self._connection, links[count - 1] if count else chain)
        for fits in (self._ends_at, self._ends_soon_after):
            if mark := next(filter(fits, alike), None):
                return Match(mark, start + count, self._log(mark.conversation).path.newest)
        return Match(alike[-1], start + count)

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
        following = log.outlines(islice(log.path.after(mark.message), 4 * _EXCHANGE))
        return [outline.role for outline in following.values() if outline.role != "system"]

    def _trimmed(self, best: Match, reply: int) -> Match:
        """Look for the history in the middle of a log, starting from its most telling messages."""
        opening = min(best.known, _KEPT_OPENING)
        for anchor in dict.fromkeys((reply, reply - 1, opening, 0)):
            for mark in self._like(anchor):
                found = self._through(mark, anchor, opening)
                if found.known > reply:
                    return found
                best = max(best, found, key=lambda match: match.known)
        return best

    def _through(self, mark: Mark, anchor: int, opening: int) -> Match:
        """The match, if the history is a stretch of the log with `mark` at position `anchor`."""
        log, sent = self._log(mark.conversation), self._history.fingerprints[: anchor + 1]
        if mark.message not in log.path:
            return Match()
        for reach in (_TELLING_RUN, 2 * len(sent) + _TELLING_RUN):  # Most fail at once.
            logged = marks.fingerprints(log, islice(log.path.before(mark.message + 1), reach))
            run = sum(takewhile(bool, map(operator.eq, reversed(logged), reversed(sent))))
            if run < len(logged):
                break
        start = len(sent) - run
        found = self._onward(mark.chain, anchor + 1)
        length, at_end = found.known - start, found.newest is not None
        if start > opening:  # Then its opening can only be the client's own summary.
            is_shorter = len(logged) - run > start + _KEPT_OPENING
            sure = start <= _KEPT_OPENING and is_shorter and length >= _TELLING_RUN and at_end
        else:
            sure = length >= (_EXCHANGE if at_end else _TELLING_RUN)
        return replace(found, trimmed=True) if sure else Match()

    def _reworded(self, found: Match, reply: int) -> Match:
        """The same chat going on from its latest reply, with something earlier changed in place."""
        sent = self._history.fingerprints
        holders = {mark.conversation: mark for mark in self._like(reply) if self._ends_at(mark)}
        if found.mark:
            alike = marks.with_chain(self._connection, found.mark.chain)
            holders = {m.conversation: m for m in alike if self._roles_after(m)}
        for mark in holders.values():
            log = self._log(mark.conversation)
            *_, last = [b"", *marks.fingerprints(log, [log.path.newest])]
            positions = (i for i in range(reply, found.known, -1) if sent[i] == last)
            if any(self._answers(log, position) for position in islice(positions, 1)):
                if found.mark:
                    return replace(found, mark=mark, newest=log.path.newest)
                if len(log.path) <= len(sent):
                    start = mark._replace(message=0, chain=self._history.seed, tokens=0)
                    return Match(start, 0, log.path.newest)
        return found

    def _answers(self, log: Log, position: int) -> bool:
        """Whether the log's last reply was to the previous message, give or take a remark."""
        said = [
            m for m in log.messages(log.path.latest(_TELLING_RUN)).values() if m.role != "system"
        ]
        if len(said) < _EXCHANGE or said[-1].role != "assistant":
            return False
        pair = (said[-2], self._history.said(position - 1))
        shorter, longer = sorted((without_reminders(m.full_text).strip() for m in pair), key=len)
        return shorter in longer and (shorter != longer or _is_distinctive(said[-1].full_text))

    def _like(self, position: int) -> list[Mark]:
        fingerprints = self._history.fingerprints[max(0, position) : position + 1]
        return [m for f in fingerprints for m in marks.with_fingerprint(self._connection, f)]


def _is_distinctive(text: str) -> bool:
    """Two chats could well both end in "go on" and "OK"."""
    return len(text) > 20
