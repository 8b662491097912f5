"""From a source into the log, before anything else is done with a batch.

A source that cannot be reread is marked in the log while it is being read, so that the next run
can tell whether a crash fell between reading and logging. What it read and could not decode is kept
in the log too, for a run with another encoding.
"""

import json

from fanfold.conversation import Conversation, batches
from fanfold.errors import FanfoldError, Refused
from fanfold.store import events
from fanfold.streams.sources import Notify, Source

_READING, _UNDECODED = "reading", "undecoded"


class Intake:
    def __init__(self, chat: Conversation, source: Source, notify: Notify) -> None:
        self.source, self._chat = source, chat
        with self._chat.log() as log:
            latest, mark = batches.latest(log), events.last(log, _READING)
            kept = events.last(log, _UNDECODED)
        self._has_kept = bool(source.once and kept and kept.text)
        if kept and self._has_kept:
            source.undecoded = json.loads(kept.text)
        self._number = latest.number if latest else 0
        self._marked = bool(mark and mark.number)
        if self._marked:
            notify(
                "the last run stopped while reading a source that cannot be reread: lines after "
                f"batch {self._number:,} may have been read and lost before they were logged"
            )
        if latest:
            source.resume(latest.cursor)

    def fetch(self) -> int:
        """Log the next batches, and say how many."""
        self._mark(self.source.once)
        try:
            deliveries = [delivery for delivery in self.source.fetch() if delivery.text]
        except FanfoldError:
            if self.source.undecoded:
                with self._chat.edit(_UNDECODED) as edit:
                    events.add(edit.commit, _UNDECODED, json.dumps(self.source.undecoded))
            self._mark(self.source.holding)
            raise
        if not deliveries:
            self._mark(self._marked and not self.source.ended)
            return 0
        with self._chat.edit("deliver") as edit:
            latest = batches.latest(edit.commit)
            if not self.source.once and (latest.number if latest else 0) != self._number:
                raise Refused("exactly_once", "another process is reading into this stream")
            unended = bool(latest and not latest.text.endswith("\n"))
            for text, cursor in deliveries:
                parted = unended and not cursor.get("continues")  # Another input's line ends here.
                self._number = batches.deliver(edit, "\n" * parted + text, cursor).number
                unended = False
            if self._marked and not self.source.holding:
                events.add(edit.commit, _READING, number=0)
            if self._has_kept:
                events.add(edit.commit, _UNDECODED)
        self._has_kept = False
        self._marked = self._marked and self.source.holding
        return len(deliveries)

    def _mark(self, reading: bool) -> None:
        if reading != self._marked:
            with self._chat.edit("reading") as edit:
                events.add(edit.commit, _READING, number=int(reading))
            self._marked = reading
