"""What an import would add to a log. Each logged message excuses at most one incoming message.

A message with a time is known if the log holds the same content at that time. One without a time
is known only by its company: the file must open with a run that stands, in order, in the log.
An earlier import may lie there in pieces, because the file grew or a line was repaired, so
matching goes on from run to run until the file and the log part ways.

A masked message and its original are one message if they have the same role and time. So a masked
export adds nothing to its source, and importing a file again does not undo a purge.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from fanfold.message import Message
from fanfold.window.masks import MASK

_DIGEST = 8
_CONVINCING_RUN = 4
_MOST_IN_DOUBT = 8
_ENCODER = json.JSONEncoder(sort_keys=True)


class _Entry(NamedTuple):
    message: Message
    digest: bytes
    known: bool | None
    """None for a message that has no time to be known by."""


class Unseen:
    """One pass over the messages that a log lacks."""

    def __init__(self, incoming: Iterable[Message], logged: Iterable[Message]) -> None:
        self.skipped = 0
        """How many were left out. It is final once the iteration ends."""
        self._incoming = incoming
        self._log = bytearray()
        self._timed: Counter[int] = Counter()
        self._moments: set[int] = set()
        self._masked: Counter[int] = Counter()
        for message in logged:
            digest, is_masked = _digest(message)
            self._log += digest
            self._timed[hash((digest, message.at))] += 1
            self._moments.add(moment := hash((message.role, message.at)))
            if is_masked:
                self._masked[moment] += 1

    def __iter__(self) -> Iterator[Message]:
        if not self._log:
            yield from self._incoming
            return
        for entry in _Alignment(self._log, map(self._entry, self._incoming)).unmatched():
            if not entry.known:
                self.skipped -= 1
                yield entry.message

    def _entry(self, message: Message) -> _Entry:
        self.skipped += 1
        digest, is_masked = _digest(message)
        if message.at is None:
            return _Entry(message, digest, None)
        key, moment = hash((digest, message.at)), hash((message.role, message.at))
        if self._timed[key] > 0:
            self._timed[key] -= 1
        elif self._masked[moment] > 0:
            self._masked[moment] -= 1
        elif not (is_masked and moment in self._moments):
            return _Entry(message, digest, False)
        return _Entry(message, digest, True)


def unseen(incoming: Iterable[Message], logged: Iterable[Message]) -> Unseen:
    """Leave out what was imported before. `logged` is read now, so the log is then free to grow."""
    return Unseen(incoming, logged)


@dataclass
class _Doubt:
    """What has been read since the last sure match."""

    entries: list[_Entry] = field(default_factory=list)
    missing: list[_Entry] = field(default_factory=list)
    """Those of the entries that the log lacks."""
    runs: list[range] = field(default_factory=list)
    """Where the others stand in the log."""


class _Alignment:
    """Lays a file's opening against the log's digests, blanking each one that it uses."""

    def __init__(self, log: bytearray, entries: Iterator[_Entry]) -> None:
        self._log = log
        self._entries = entries
        self._next = next(entries, None)
        self._cursor = 0
        """The place in the log after the latest run."""
        self._opening: int | None = None
        """Where the file starts in the log, once that is sure."""

    def unmatched(self) -> Iterator[_Entry]:
        doubt, after_gap = _Doubt(), False
        while (entry := self._next) and len(doubt.entries) < _MOST_IN_DOUBT:
            # A repaired line is a gap in the file alone, so the log must carry on where it was.
            run = self._take_run(doubt, anywhere=not after_gap)
            after_gap = not run
            if after_gap:
                doubt.entries.append(entry)
                doubt.missing.append(entry)
                self._next = next(self._entries, None)
                continue
            doubt.runs.append(run)
            if self._is_sure(doubt):
                yield from doubt.missing
                if self._opening is None:
                    self._opening = min(run.start for run in doubt.runs)
                doubt = _Doubt()
        yield from doubt.entries
        if self._next:
            yield self._next
            yield from self._entries

    def _take_run(self, doubt: _Doubt, *, anywhere: bool) -> range:
        """Read the longest run that the log holds, and say where it stands."""
        log, start, run = self._log, self._cursor * _DIGEST, bytearray()
        while (entry := self._next) and entry.known is not False:
            if not log.startswith(entry.digest, start + len(run)):
                found = self._find(run + entry.digest) if anywhere else -1
                if found < 0:
                    break
                start = found
            run += entry.digest
            if len(run) < _CONVINCING_RUN * _DIGEST:  # A longer run is never handed back.
                doubt.entries.append(entry)
            self._next = next(self._entries, None)
        if run and anywhere and self._opening is None and log.endswith(run):
            start = len(log) - len(run)
        log[start : start + len(run)] = bytes(len(run))
        self._cursor = (start + len(run)) // _DIGEST
        return range(start // _DIGEST, self._cursor)

    def _find(self, run: bytearray) -> int:
        ahead = self._log.find(run, self._cursor * _DIGEST)
        return ahead if ahead >= 0 else self._log.find(run)

    def _is_sure(self, doubt: _Doubt) -> bool:
        """Whether the runs are more than two conversations might share by chance."""
        latest, matched = doubt.runs[-1], sum(map(len, doubt.runs))
        joined = latest
        for run in reversed(doubt.runs):
            if run.stop == joined.start:
                joined = range(run.start, joined.stop)
        if len(joined) >= _CONVINCING_RUN:
            return True
        if doubt.missing and matched == 1:
            return False
        if self._opening is not None:
            # Growth is logged later than the opening, and what follows a repair just before it.
            return latest.stop >= self._opening
        start, stop = min(run.start for run in doubt.runs), max(run.stop for run in doubt.runs)
        whole_file = self._next is None and not doubt.missing
        at_log_end = stop * _DIGEST == len(self._log)
        return stop - start == matched and (matched >= _CONVINCING_RUN or whole_file or at_log_end)


def _digest(message: Message) -> tuple[bytes, bool]:
    """Of what was said, and whether a mask is in it."""
    said = _ENCODER.encode([message.role, message.name, message.content, message.fields])
    return hashlib.blake2b(said.encode(), digest_size=_DIGEST).digest(), bool(MASK.search(said))
