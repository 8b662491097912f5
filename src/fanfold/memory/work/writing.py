"""The work record as text. What cannot be looked up again goes first, and passages last."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from fanfold import tuning
from fanfold.memory.allocation import Allocation
from fanfold.memory.summaries import extract, outline
from fanfold.memory.work import passages, story
from fanfold.memory.work.lists import Claims, Key, Lists
from fanfold.memory.work.passages import Passage
from fanfold.memory.work.state import WorkState, is_kept
from fanfold.memory.work.story import Entry
from fanfold.message import Message
from fanfold.store import Quote, Summary
from fanfold.window import Window, render, shares

_LONG, _USUAL, _BRIEF, _SHORT = 4000, 1100, 450, 120
"""The lengths, in characters, to which an entry may be abridged."""
_MOST_CARRIED = {
    "person": 80,
    "report": 30,
    "remark": 60,
    "finding": 20,
    "result": 20,
    "ending": 20,
    "rules": 12,
    "guide": 6,
}
_LINE, _LATEST_REMARKS, _HEADINGS_TOKENS, _RECENT = 200, 20, 130, 24
HEADINGS = {
    "since": "Said since that request, oldest first:",
    "changed": "Files changed:",
    "removed": "Files removed:",
    "may have changed": "Files that may have changed, by calls whose effect is unknown:",
    "refused": "Files that a call failed to change:",
    "read": "Files read:",
    "runs": "Commands and calls, each with how it last ended:",
    "text": "Text of files as last seen, with later edits applied. Output is as it was then:",
    "jobs": "Started in the background, with no end seen:",
    "todos": "Your to-do list, as you last set it:",
}


def state_of(window: Window) -> WorkState:
    state = window.followed()
    assert isinstance(state, WorkState)
    return state


def write_record(
    window: Window, messages: Sequence[Message], older: Sequence[Summary], allowance: int, most: int
) -> Summary:
    """Within the allowance, or for what cannot be looked up again within `most`.

    It follows any records that are not among the `older`, and does not repeat them.
    """
    return window.attempt(
        "the work record",
        partial(_record, window, messages, older, allowance, most),
        partial(_requests, window, messages, older, min(allowance, shares(window).summaries)),
    )


def _requests(
    window: Window, messages: Sequence[Message], older: Sequence[Summary], allowance: int
) -> Summary:
    carried = (quote.message for summary in older for quote in summary.quotes)
    earlier = [replace(m, importance=4) for m in carried if m.author == "person"]
    said = [replace(m, importance=4) if m.author == "person" else m for m in messages]
    return extract(window, said, [replace(s, quotes=()) for s in older], allowance, earlier)


def _record(
    window: Window, messages: Sequence[Message], older: Sequence[Summary], allowance: int, most: int
) -> Summary:
    summary = replace(outline(window, messages, older), kind="record")
    carried = {quote.message.id: quote.message for each in older for quote in each.quotes}
    folded = carried | {message.id: message for message in messages}
    entries = _latest(story.entries(folded.values(), window.settings.keep))
    if not most:  # It will be folded again before a prompt shows it.
        return replace(summary, quotes=_quotes(entries, set()))
    front = [record for record in window.records if record not in older]
    if front:  # Its passages may come from any step, and a purge must find that out.
        summary = replace(summary, first_message=front[0].first_message)
    while True:
        writer = _Writer(window, entries, messages, front, summary.last_message)
        text = writer.text(allowance, most)
        summary = replace(summary, text=text, quotes=_quotes(entries, writer.whole))
        excess = render.record_cost(summary, window.settings, window.count) - most
        if excess <= 0 or most <= 0 or text is None:
            return summary
        allowance, most = min(allowance, most - excess), most - excess


def can_follow(window: Window) -> bool:
    """Whether the records may stay as they are, with another after them."""

    def holds() -> bool:
        shown = "".join(record.text or "" for record in window.records)
        since = window.records[-1].last_message
        lost = (path for path, file in state_of(window).files.items() if file.lost > since)
        return not any(f"<ff:file {passages.label(path)}>" in shown for path in lost)

    return window.attempt("the work record", holds, lambda: False)


def _latest(entries: list[Entry]) -> list[Entry]:
    """A bounded number of each kind, and the first request, which usually holds the task."""
    kept = {id(e) for e in [entry for entry in entries if entry.kind == "person"][:1]}
    for kind in {entry.kind for entry in entries}:
        kept.update(map(id, [e for e in entries if e.kind == kind][-_MOST_CARRIED.get(kind, 3) :]))
    return [entry for entry in entries if id(entry) in kept]


def _quotes(entries: list[Entry], whole: set[int]) -> tuple[Quote, ...]:
    """The story's messages, for the next fold. Those that are shown whole are quoted whole."""
    held = {message.id: message for entry in entries for message in entry.messages}
    return tuple(
        Quote(message, 0, len(message.text) * (item in whole), 0)
        for item, message in sorted(held.items())
    )


class _Writer:
    def __init__(
        self,
        window: Window,
        entries: list[Entry],
        messages: Sequence[Message],
        front: list[Summary],
        last: int,
    ) -> None:
        self._window, self._state, self._last = window, state_of(window), last
        self._staying = window.messages.keys() - {message.id for message in messages}
        self._front = "".join(record.text or "" for record in front)
        self._since = front[-1].last_message if front else 0
        self._request = window.request()
        self._entries = entries
        self._lists = Lists(self._state, self._since, last, self._staying, self._front)
        self._room = Allocation[Key](window.count)
        self.whole: set[int] = set()
        """The messages whose text it shows in full."""

    def text(self, allowance: int, most: int) -> str | None:
        """None if it follows other records, and they leave it too little room."""
        room, most = shares(self._window).room, most - _HEADINGS_TOKENS
        self._claim_vital(room, most)
        # Only what is vital may leave no room for the next steps.
        ample = max(most - room * tuning.FREE_AFTER_FOLD, min(allowance, most))
        self._claim_useful(room, ample)
        older_remarks = self._told(self._newest("remark")[_LATEST_REMARKS:], _BRIEF)
        self._room.grant(older_remarks, room * tuning.OLD_REMARKS_SHARE, allowance)

        used, least = self._room.used, room * tuning.LEAST_TEXT_SHARE
        if self._front:
            ample = most - room * tuning.FREE_AFTER_LATER_FOLD
            least = room * tuning.LEAST_LATER_TEXT_SHARE
        free = max(allowance - _HEADINGS_TOKENS - used, least)
        blocks = self._passages(min(free, ample - used), ample - used)
        return None if blocks is None else self._joined(blocks)

    def _claim_vital(self, room: int, ceiling: int) -> None:
        reports, request, lists = self._newest("report"), self._request, self._lists
        answered = [e for e in reports[:1] if request and e.id <= request.last_reply]
        # After a line such as "Done.", the report before it still says what was done.
        latest = [*reports[:1], *[entry for entry in reports if len(entry.text) > _LINE][:1]]
        remarks = self._newest("remark")[:_LATEST_REMARKS]
        for claims, share in (
            (self._rules(), tuning.RULES_SHARE),
            (self._told(answered, _LONG, _USUAL, _BRIEF), tuning.PLAN_SHARE),
            (lists.todos(), tuning.RULES_SHARE),
            (self._told(self._newest("plan")[:1]), tuning.PLAN_SHARE),
            (lists.jobs(), tuning.COMMANDS_SHARE),
            (lists.failures(), tuning.FAILURES_SHARE),
            (lists.changes(by_name=True), tuning.CHANGED_FILES_SHARE),
            (self._told(self._newest("notice")), tuning.NOTICE_SHARE),
            (self._told(self._people(), _USUAL, _BRIEF, _SHORT), tuning.PEOPLE_SHARE),
            (self._told(latest, _USUAL, _BRIEF, _SHORT), tuning.PLAN_SHARE),
            (self._told(self._newest("ending"), _BRIEF), tuning.NOTICE_SHARE),
            (lists.changes(by_name=False), tuning.PATHS_SHARE),
            (self._told(remarks, _BRIEF, _SHORT), tuning.REMARKS_SHARE),
        ):
            self._room.grant(claims, room * share, ceiling)

    def _claim_useful(self, room: int, ceiling: float) -> None:
        proposals = self._proposals()
        part = 0.5 if self._front else 1  # For what a later record can best do without.
        for claims, share in (
            (self._told(self._newest("finding"), _USUAL, _BRIEF), tuning.FINDINGS_SHARE),
            (self._told(self._newest("guide")), tuning.READ_RULES_SHARE * part),
            (self._told(self._people(), None, _LONG), tuning.WHOLE_REQUESTS_SHARE),
            (self._told(self._newest("report")[:1], None, _LONG), tuning.REPORTS_SHARE),
            (self._told(proposals, _SHORT), tuning.REPORTS_SHARE),
            (self._told(proposals, _USUAL, _BRIEF), tuning.REPORTS_SHARE),
            (self._told(self._newest("result"), _BRIEF), tuning.RESULTS_SHARE * part),
        ):
            self._room.grant(claims, room * share, ceiling)
        told = {key[1][0] for key in self._room.granted if isinstance(key[1], tuple)}
        self._room.grant(self._lists.runs(told), room * tuning.COMMANDS_SHARE, ceiling)
        self._room.grant(self._lists.read(), room * tuning.READ_FILES_SHARE * part, ceiling)

    def _joined(self, blocks: list[str]) -> str:
        sections: dict[str, list[str]] = {"text": blocks}
        for (section, _), text in sorted(self._room.granted.items(), key=lambda pair: pair[0]):
            sections.setdefault(section, []).append(text)
        for index, entry in enumerate(self._entries):
            is_whole = self._room.granted.get(self._key(index)) == entry.line()
            if is_whole and entry.text == entry.messages[-1].text.strip():
                self.whole.add(entry.id)
        listed = {key for key in self._room.granted if key[0] in ("changed", "removed")}
        changed = [p for p, c in self._lists.changed() if c in ("changed", "removed")]
        if len(listed) < len(changed):
            sections.setdefault("changed", []).append("and others, changed earlier\n")

        def wrapped(section: str, opening: str, closing: str) -> str:
            return (
                f"{opening}\n{''.join(sections[section])}{closing}\n" if section in sections else ""
            )

        front = wrapped("rules", "<ff:context that still applies>", "</ff:context>")
        front += wrapped("story", "<ff:said earlier, oldest first>", "</ff:said>")
        body = "".join(
            f"{heading}\n{''.join(sections[section])}"
            for section, heading in HEADINGS.items()
            if sections.get(section)
        )
        span = f"of the steps up to #{self._last}"
        if self._front:
            span = f"of the steps from #{self._since + 1} to #{self._last}; it overrides the above"
            if "changed" in sections:
                span += ", where the text of these changed files is out of date"
        return f"{front.rstrip()}{render.RECORD_OPENING}{span}>\n{body}</ff:work>"

    # The story

    def _newest(self, kind: story.Kind) -> list[Entry]:
        shown = (e for e in reversed(self._entries) if e.id not in self._staying)
        return [entry for entry in shown if entry.kind == kind]

    def _people(self) -> list[Entry]:
        """The newest first, but with the first request early, since it usually holds the task."""
        people = self._newest("person")
        return [*people[:3], *people[-1:], *people[3:]]

    def _key(self, index: int) -> Key:
        entry, request = self._entries[index], self._request
        if entry.kind in ("rules", "guide"):
            return "rules", (entry.id, index)
        is_shown = request and request.id > self._since and request.id not in self._window.pinned
        follows = request and entry.id > request.id and is_shown
        return "since" if follows else "story", (entry.id, index)

    def _told(self, entries: Iterable[Entry], *lengths: int | None) -> Claims:
        places = {id(entry): index for index, entry in enumerate(self._entries)}
        for entry in entries:
            ladder = lengths or (None, 2 * _LONG, _LONG, 2 * _USUAL, _USUAL, _BRIEF, _SHORT)
            yield self._key(places[id(entry)]), map(entry.line, ladder)

    def _proposals(self) -> list[Entry]:
        """Reports, the newest first. A short answer makes no sense without the one before it."""
        said = [entry for entry in self._entries if entry.kind in ("person", "report")]
        answers = pairwise(said)
        briefly = {a.id for a, b in answers if b.kind == "person" and len(b.text) < _SHORT}
        reports = self._newest("report")
        return sorted(reports, key=lambda e: reports.index(e) / (1 + 2 * (e.id in briefly)))

    def _rules(self) -> Claims:
        for path, file in self._state.files.items():
            if is_kept(path, self._window.settings.keep):
                found = list(passages.of_file(path, file, self._lists.is_new))
                sizes = (len(found) >> halvings for halvings in range(len(found).bit_length()))
                forms = ("".join(passages.blocks(self._state, found[:size])) for size in sizes)
                yield ("rules", (file.used, -1)), forms
        rules = self._newest("rules")
        yield from self._told(rules, _USUAL, _BRIEF, _SHORT)
        yield from self._told(rules)

    # Passages

    def _passages(self, free: float, most: float) -> list[str] | None:
        """The worthiest have the `free` room, and may take up to `most` if they are worth that."""
        if most <= 0:
            return None if self._front else []
        window, state = self._window, self._state
        found = [
            passage
            for path, file in state.files.items()
            if not is_kept(path, window.settings.keep)
            for passage in passages.of_file(path, file, self._lists.is_folded)
        ]
        for printed in state.printed.values():
            found += passages.of_output(printed) if self._lists.is_folded(printed.step) else ()
        said = [*self._newest("report")[:1], *self._newest("plan")[:1], *self._newest("person")[:1]]
        granted = set(self._room.granted.values())
        guides = (e.text for e in self._newest("guide") if e.line() in granted)
        told = "\n".join([self._front, *self._room.granted.values(), *guides])
        shown = passages.telling(told.split("\n"))
        in_front = set(self._front.split("\n"))
        found = [p for p in found if not (in_front.issuperset(p.lines) and p.text in self._front)]
        found = ranked(window, found, *(entry.text for entry in said))
        choice = passages.Choice(shown, window.count)
        least = tuning.LEAST_LATER_WORTH if self._front else tuning.LEAST_WORTH
        if shares(window).room < tuning.SLOW_ROOM:
            least /= 2
        vital = tuning.VITAL_WORTH
        if not choice.fill((p for p in found if p.worth >= vital), most) and self._front:
            return None
        choice.fill((p for p in found if least <= p.worth < vital), most)
        # Old output is seldom of use, and unlike a file's text it may mislead.
        others = [passage for passage in found if passage.worth < least]
        choice.fill((p for p in others if isinstance(p.source, str)), free)
        outputs = ((p, p.source) for p in others if not isinstance(p.source, str))
        choice.fill((p for p, source in outputs if source.kind != "command"), free / 2)
        return passages.blocks(state, choice.chosen)


def ranked(window: Window, found: list[Passage], *aims: str) -> list[Passage]:
    from fanfold.memory.work import ranking  # It needs numpy, which is slow to import.

    request, state = window.request(), state_of(window)
    todos = [state.todos.text] if state.todos else []
    open_tasks = (task for task in state.tasks.values() if task.status != "completed")
    todos += (f"{task.subject} {task.description}" for task in open_tasks)
    texts = [*aims, *todos, request.text if request else ""]
    context = ranking.Context(
        window.newest,
        request.id if request else 0,
        list(window.messages.values())[-_RECENT:],
        "\n".join(text[: 2 * _LONG] for text in texts),
    )
    return ranking.ranked(state, found, context)
