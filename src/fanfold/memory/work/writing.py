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
_HEADINGS_TOKENS, _RECENT = 130, 24
_HEADINGS = {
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
        room, grant = shares(self._window).room, self._room.grant
        most -= _HEADINGS_TOKENS
        minor = room / 2 if self._front else room  # For what the work can best do without.
        # Only what the work cannot do without may leave no room for the next steps.
        ample = max(most - room * tuning.FREE_AFTER_FOLD, min(allowance, most))
        people, reports = self._newest("person"), self._newest("report")
        answered = [e for e in reports[:1] if self._request and e.id <= self._request.last_reply]
        remarks, findings = self._newest("remark"), self._newest("finding")

        grant(self._rules(), room * tuning.RULES_SHARE, most)
        grant(self._told(answered, _LONG, _USUAL, _BRIEF), room * tuning.PLAN_SHARE, most)
        grant(self._lists.todos(), room * tuning.RULES_SHARE, most)
        grant(self._told(self._newest("plan")[:1]), room * tuning.PLAN_SHARE, most)
        grant(self._lists.jobs(), room * tuning.COMMANDS_SHARE, most)
        grant(self._lists.failures(), room * tuning.FAILURES_SHARE, most)
        grant(self._lists.changes(by_name=True), room * tuning.CHANGED_FILES_SHARE, most)
        grant(self._told(self._newest("notice")), room * tuning.NOTICE_SHARE, most)

        first_and_latest = [*people[:3], *people[-1:], *people[3:]]
        grant(
            self._told(first_and_latest, _USUAL, _BRIEF, _SHORT), room * tuning.PEOPLE_SHARE, most
        )
        latest = [*reports[:1], *[entry for entry in reports if len(entry.text) > 200][:1]]
        grant(self._told(latest, _USUAL, _BRIEF, _SHORT), room * tuning.PLAN_SHARE, most)
        grant(self._told(self._newest("ending"), _BRIEF), room * tuning.NOTICE_SHARE, most)
        grant(self._lists.changes(by_name=False), room * tuning.PATHS_SHARE, most)
        grant(self._told(remarks[:20], _BRIEF, _SHORT), room * tuning.REMARKS_SHARE, most)
        grant(self._told(findings, _USUAL, _BRIEF), room * tuning.FINDINGS_SHARE, ample)

        grant(self._told(self._newest("guide")), minor * tuning.READ_RULES_SHARE, ample)

        proposals = self._proposals()
        grant(self._told(first_and_latest, None, _LONG), room * tuning.WHOLE_REQUESTS_SHARE, ample)
        grant(self._told(reports[:1], None, _LONG), room * tuning.REPORTS_SHARE, ample)
        grant(self._told(proposals, _SHORT), room * tuning.REPORTS_SHARE, ample)
        grant(self._told(proposals, _USUAL, _BRIEF), room * tuning.REPORTS_SHARE, ample)
        grant(self._told(self._newest("result"), _BRIEF), minor * tuning.RESULTS_SHARE, ample)
        told = {key[1][0] for key in self._room.granted if isinstance(key[1], tuple)}
        grant(self._lists.runs(told), room * tuning.COMMANDS_SHARE, ample)
        grant(self._lists.read(), minor * tuning.READ_FILES_SHARE, ample)
        grant(self._told(remarks[20:], _BRIEF), room * tuning.OLD_REMARKS_SHARE, allowance)

        used = self._room.used
        if self._front:
            ample = most - room * tuning.FREE_AFTER_LATER_FOLD
        least = room * (tuning.LEAST_LATER_TEXT_SHARE if self._front else tuning.LEAST_TEXT_SHARE)
        blocks = self._passages(
            min(ample - used, max(allowance - _HEADINGS_TOKENS - used, least)), ample - used
        )
        return None if blocks is None else self._joined(blocks)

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
            for section, heading in _HEADINGS.items()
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
        found = [p for p in found if not (self._front and p.text in self._front)]
        found = ranked(window, found, *(entry.text for entry in said))
        choice = passages.Choice(shown, window.count)
        least, vital = tuning.LEAST_WORTH, tuning.VITAL_WORTH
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
