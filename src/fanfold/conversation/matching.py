"""Which log a resent history belongs to. This only reads, and all that it needs is in the store.

Without a conversation id, a match is an exact prefix of the history, or one but for early messages
that are then replaced, so a prompt holds only text from its own request. Whether to rewind that log
or branch from it is a guess, which changes no prompt. With an id, the history may also be a later
stretch of the log, behind an opening of the client's own: a context message that it keeps, or its
summary of what it has dropped. Only the oldest turns can be dropped. One that is missing after a
turn that is still sent was deleted, and is rewound away like an edit. With the id of a response,
the history is what follows that response.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

import sqlalchemy as sa

from fanfold.errors import NotFound
from fanfold.formats import History, Settled, chains, without_reminders
from fanfold.store import Log, Prefix, Row, prefixes

_MOST_NEW_IN_OPENING = 8
_LONGEST_OPENING = 16
# Behind an early edit, this many messages are logged again, in their exact order. More stay.
_MOST_LOGGED_AGAIN = 48
_EXCHANGE = 2
_SLACK = 4 * _EXCHANGE  # Messages read beyond those wanted, as some may be system messages.
_ACKNOWLEDGEMENT = re.compile(r"(?:ok|okay|understood)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Match:
    prefix: Prefix | None = None
    """The last of the history's messages that is already logged."""
    known: int = 0
    """The messages from this position on are new."""
    newest: int | None = None
    """If the history takes over the prefix's conversation, that one's newest message as seen."""
    trimmed: bool = False
    """The log has earlier messages that the client no longer sends."""
    opening: int = 0
    """How many of the history's messages stand before those that it dropped or has in common."""
    common: int = 0
    """If the client has rewritten its opening, the first logged message after that."""
    system: str = ""
    """The system prompt that it inherits from the response that it goes on from."""
    seq: int | None = None
    """If the store was not asked, the commit that must still be the latest."""


@dataclass(frozen=True)
class LastRequest:
    """What a conversation remembers of its client's history, to spare the next request a search."""

    key: bytes = b""
    settled: Settled = field(default_factory=Settled)
    reply: Prefix | None = None
    """With the reply to it, the history ends here."""
    length: int = 0
    seq: int = 0
    """The commit that logged the reply."""

    def followed_by(self, history: History) -> Match | None:
        """What `match` would give while `seq` is the latest, if the history goes on from here."""
        reply, hashes = self.reply, history.prefix_hashes
        if reply is None or history.previous_id or history.last_reply != self.length - 1:
            return None
        if hashes[self.length - 1] != reply.chain:
            return None
        return Match(reply, self.length, reply.message, seq=self.seq)


def match(connection: sa.Connection, history: History) -> Match:
    return _Matcher(connection, history).match()


def shares_exchange(log: Log, history: History) -> bool:
    """Whether the log has the history's latest reply, and a request from before that."""
    matcher, reply = _Matcher(log.connection, history), history.last_reply
    earlier = range(reply - 1, max(-1, reply - _SLACK), -1)
    requests = (i for i in earlier if history.messages[i]["role"] in ("user", "tool"))
    return any(matcher.is_logged(log, i) for i in requests) and matcher.is_logged(log, reply)


class _Matcher:
    def __init__(self, connection: sa.Connection, history: History) -> None:
        self._connection = connection
        self._history = history
        self._log = cache(lambda conversation: Log(connection, conversation))

    def match(self) -> Match:
        if self._history.previous_id:
            return self._resumed(self._history.previous_id)
        found, reply = self._exact(self._history.seed), self._history.last_reply
        if found.known > reply:
            return found
        if found.newest is None and (edit := self._revised(found) or self._reopened(found, reply)):
            return edit
        if self._history.is_named:
            found = self._trimmed(found, reply)
        return self._reworded(found, reply) if found.newest is None and not found.trimmed else found

    def _resumed(self, response_id: str) -> Match:
        if not (
            stored := prefixes.response(self._connection, self._history.response_key(response_id))
        ):
            raise NotFound(
                f"previous response {response_id[:100]!r} not found: it must be one that this "
                "server stored, for the same key and user"
            )
        prefix, system = stored
        found = self._exact(prefix.chain)
        if not found.prefix:
            newest = self._log(prefix.conversation).path.newest
            found = Match(prefix, 0, newest if self._ends_at(prefix) else None)
        return replace(found, trimmed=True, system=system)

    def _exact(self, start: bytes) -> Match:
        """Follow the history from its start, for as long as some log goes the same way."""
        history = self._history
        links = (
            history.prefix_hashes if start == history.seed else chains(start, history.fingerprints)
        )
        if not (count := prefixes.known(self._connection, links)):
            return Match()
        alike = prefixes.with_chain(self._connection, links[count - 1])
        for fits in (self._ends_at, self._ends_soon_after):
            if prefix := next(filter(fits, alike), None):
                return Match(prefix, count, self._log(prefix.conversation).path.newest)
        return Match(alike[-1], count)

    def _ends_at(self, prefix: Prefix) -> bool:
        """Give or take hidden rounds that came to nothing."""
        log = self._log(prefix.conversation)
        if log.path.newest == prefix.message:
            return True
        return prefix.message in log.path and not any(
            self._shown(log, log.path.after(prefix.message))
        )

    def _shown(self, log: Log, messages: Iterator[int]) -> Iterator[int]:
        """Those that the client has seen."""
        while page := list(islice(messages, 2 * _SLACK)):
            rows = prefixes.of_messages(log, page)
            hidden = {row.message for row in rows if row.chain == self._history.hidden_chain}
            yield from (message for message in page if message not in hidden)

    def _ends_soon_after(self, prefix: Prefix) -> bool:
        """All that follows is a reply to regenerate, or in a named conversation one exchange."""
        roles = self._roles_after(prefix)
        return roles == ["assistant"] or (self._history.is_named and 0 < len(roles) <= _EXCHANGE)

    def _roles_after(self, prefix: Prefix) -> list[str]:
        """Of the next few messages, asides apart. Empty if the prefix itself was abandoned."""
        log = self._log(prefix.conversation)
        if prefix.message not in log.path:
            return []
        following = log.outlines(islice(self._shown(log, log.path.after(prefix.message)), _SLACK))
        return [outline.role for outline in following.values() if outline.role != "system"]

    def _revised(self, exact: Match) -> Match | None:
        """A named history that has grown and keeps the latest reply, but changed shortly before it.

        Aider moves its files behind each finished turn, which would pass for dropping them.
        """
        history, sent = self._history, self._history.fingerprints[exact.known :]
        if not history.is_named or len(sent) > _MOST_LOGGED_AGAIN:
            return None
        for prefix in (
            [exact.prefix] if exact.prefix else prefixes.with_chain(self._connection, history.seed)
        ):
            log = self._log(prefix.conversation)
            logged = self._in_order(log, log.path.after(prefix.message), len(sent))
            is_live = not prefix.message or prefix.message in log.path
            if is_live and 0 < len(logged) < len(sent) and logged[-1].fingerprint in sent:
                return Match(prefix, exact.known, log.path.newest)
        return None

    def _trimmed(self, exact: Match, reply: int) -> Match:
        """Look for the history in the middle of a log, starting from its most telling messages."""
        latest = range(reply, max(exact.known, reply - _SLACK) - 1, -1)
        # If a turn was deleted, only the messages before it are still in step with the log.
        earliest = range(exact.known, min(latest.stop + 1, exact.known + _MOST_NEW_IN_OPENING + 1))
        for anchor in (*latest, *earliest):
            for prefix in self._like(anchor):
                if found := self._aligned(prefix, anchor, exact.known):
                    return found
        return exact

    def _aligned(self, prefix: Prefix, anchor: int, exact: int) -> Match | None:
        """The match, if `prefix` is at position `anchor` and the oldest messages were dropped."""
        log, sent = self._log(prefix.conversation), self._history.fingerprints
        before = self._in_order(log, log.path.before(prefix.message + 1), anchor + 1 + _SLACK)
        dropped = len(before) - (anchor + 1)
        if prefix.message not in log.path or dropped <= 0:
            return None
        after = self._in_order(log, log.path.after(prefix.message), len(sent) + _SLACK)
        logged = [*before[dropped:], *after][: len(sent)]
        same = [i for i, row in enumerate(logged) if row.fingerprint == sent[i]]
        first = known = next(position for position in same if position >= exact)
        while known < len(logged) and logged[known].fingerprint == sent[known]:
            known += 1
        if first > exact + _MOST_NEW_IN_OPENING:
            return None
        is_one_stretch = same[:known] == list(range(known))
        if not is_one_stretch and (self._has_turns(log, first) or (dropped, first) == (1, exact)):
            return None

        def prefix_at(position: int) -> Prefix:
            row = logged[position]
            return prefix._replace(message=row.message, chain=row.chain, tokens=row.tokens)

        latest = prefix_at(max(anchor, known - 1))
        goes_on = (
            self._ends_at(latest) or self._ends_soon_after(latest) or self._has_last_reply(log)
        )
        if not goes_on and known - first <= _EXCHANGE:
            return None
        return Match(prefix_at(known - 1), known, log.path.newest if goes_on else None, True, first)

    def _has_turns(self, log: Log, length: int) -> bool:
        """Whether the history's first messages hold turns of the chat, and so are no opening.

        An opening may keep the log's first request, and acknowledge itself in the model's voice.
        """
        history = self._history
        leading = {r.fingerprint: r.message for r in self._in_order(log, log.path.after(0), length)}
        for position in range(length):
            message, fingerprint = history.said(position), history.fingerprints[position]
            if message.role == "assistant" and _ACKNOWLEDGEMENT.fullmatch(message.full_text):
                is_turn = fingerprint in leading and bool(log.with_receipts([leading[fingerprint]]))
            elif fingerprint in leading:
                is_turn = message.role == "assistant"
            else:
                is_turn = message.role != "system" and self.is_logged(log, position)
            if is_turn:
                return True
        return False

    def is_logged(self, log: Log, position: int) -> bool:
        """Whether the log has one of the history's messages among its turns."""
        alike = (prefix.message for prefix in self._like(position) if prefix.message in log.path)
        fingerprint, opening = self._history.fingerprints[position], self._history.opening_chain
        rows = prefixes.of_messages(log, alike)
        return any(row.fingerprint == fingerprint and row.chain != opening for row in rows)

    def _has_last_reply(self, log: Log) -> bool:
        """Whether the log ends with the history's latest reply, and that is no common one."""
        reply = self._history.last_reply
        ending = [row.fingerprint for row in prefixes.of_messages(log, [log.path.newest])]
        if ending != [self._history.fingerprints[reply]]:
            return False
        return _is_distinctive(self._history.said(reply).full_text)

    def _in_order(self, log: Log, messages: Iterator[int], count: int) -> list[Row]:
        """The hashes of the first `count` of these that the client has seen, openings apart."""
        found: list[Row] = []
        while len(found) < count and (page := list(islice(messages, count - len(found)))):
            rows = prefixes.of_messages(log, page)
            found += (row for row in rows if row.chain != self._history.hidden_chain)
        in_place = (row for row in found if row.chain != self._history.opening_chain)
        return sorted(in_place, key=lambda row: row.message)

    def _reopened(self, found: Match, reply: int) -> Match | None:
        """A chat that goes on from one of its latest replies, with its opening rewritten."""
        history = self._history
        if len(history) < _LONGEST_OPENING + _SLACK:
            return None
        latest = range(reply, reply - _SLACK, -1)
        replies = (i for i in latest if i >= 0 and history.messages[i]["role"] == "assistant")
        holders = (prefix for i in replies for prefix in self._like(i) if self._ends_at(prefix))
        for prefix in islice(holders, _EXCHANGE):
            if (behind := self._behind_opening(prefix)) and behind.known >= found.known:
                return behind
        return None

    def _behind_opening(self, last: Prefix) -> Match | None:
        history, log, sent = self._history, self._log(last.conversation), self._history.fingerprints
        if len(log.path) > 2 * len(sent):
            return None
        hashed = prefixes.of_messages(log, log.path.after(0))
        rows = [r for r in hashed if r.chain not in (history.hidden_chain, history.opening_chain)]
        logged = [row.fingerprint for row in rows]
        if history.is_named and len(rows) >= len(sent):
            return None  # It may have dropped messages, which are then to be kept.
        # A message with no hash was never the client's, so the two cannot be shown to be the same.
        if (
            len(hashed) < len(log.path)
            or sent[_LONGEST_OPENING] not in logged[: 2 * _LONGEST_OPENING]
        ):
            return None
        shift = logged.index(sent[_LONGEST_OPENING]) - _LONGEST_OPENING
        first = known = _LONGEST_OPENING
        while first and first + shift and logged[first + shift - 1] == sent[first - 1]:
            first -= 1
        # The request itself is always logged anew, so that it stays the newest message.
        while (
            known < min(len(sent) - 1, len(rows) - shift) and logged[known + shift] == sent[known]
        ):
            known += 1
        common, kept = rows[first + shift].message, rows[known + shift - 1]
        replaced = log.messages(row.message for row in rows[: first + shift]).values()
        is_speech = not any(m.tool_calls or m.call for m in replaced) and not any(
            m.get("tool_calls") or m["role"] == "tool" for m in history.messages[:first]
        )
        was_edited = common > first + shift + 1 or len(rows) < len(hashed)
        is_worth_it = was_edited or known - first > _MOST_LOGGED_AGAIN
        if not (first and is_speech and is_worth_it and len(rows) - known - shift <= 4 * _SLACK):
            return None
        chain = history.prefix_hashes[known - 1]
        prefix = last._replace(message=kept.message, chain=chain, tokens=kept.tokens)
        return Match(prefix, known, log.path.newest, opening=first, common=common)

    def _reworded(self, found: Match, reply: int) -> Match:
        """The same chat going on from its latest reply, with something earlier changed in place."""
        sent = self._history.fingerprints
        holders = {
            prefix.conversation: prefix for prefix in self._like(reply) if self._ends_at(prefix)
        }
        if found.prefix:
            alike = prefixes.with_chain(self._connection, found.prefix.chain)
            holders = {m.conversation: m for m in alike if self._roles_after(m)}
        for prefix in holders.values():
            log = self._log(prefix.conversation)
            last = [row.fingerprint for row in prefixes.of_messages(log, [log.path.newest])]
            positions = (i for i in range(reply, found.known - 1, -1) if sent[i] in last)
            if any(self._answers(log, position) for position in islice(positions, 1)):
                if found.prefix:
                    return replace(found, prefix=prefix, newest=log.path.newest)
                if len(log.path) <= len(sent):
                    start = prefix._replace(message=0, chain=self._history.seed, tokens=0)
                    return Match(start, 0, log.path.newest)
        return found

    def _answers(self, log: Log, position: int) -> bool:
        """Whether the log's last reply was to the previous message, give or take a remark."""
        shown = self._shown(log, log.path.before(log.path.newest + 1))
        latest = list(log.messages(islice(shown, 2 * _EXCHANGE)).values())
        said = [message for message in latest if message.role != "system"]
        if len(said) < _EXCHANGE or said[-1].role != "assistant" or not position:
            return False
        pair = (said[-2].full_text, self._history.said(position - 1).full_text)
        shorter, longer = sorted((without_reminders(text).strip() for text in pair), key=len)
        has_remark = pair[0] != pair[1] or len(said) < len(latest)
        return shorter in longer and (has_remark or _is_distinctive(said[-1].full_text))

    def _like(self, position: int) -> list[Prefix]:
        fingerprints = self._history.fingerprints[max(0, position) : position + 1]
        return [m for f in fingerprints for m in prefixes.with_fingerprint(self._connection, f)]


def _is_distinctive(text: str) -> bool:
    """Two chats could well both end in "go on" and "OK"."""
    return len(text) > 20
