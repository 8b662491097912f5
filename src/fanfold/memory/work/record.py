"""Steps replayed into what they add up to, and the few of them that the next fold will need."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache, partial
from typing import NamedTuple

from fanfold import tuning
from fanfold.memory import labels
from fanfold.memory.work import shell
from fanfold.memory.work.files import CHANGES, Effect, Text, text_after
from fanfold.memory.work.tools import Step, steps_in
from fanfold.message import Message
from fanfold.store import Quote, Summary
from fanfold.text import tags
from fanfold.window import Window

# How much is carried from fold to fold. This bounds a fold's cost, however long the run.
_MOST_REQUESTS, _MOST_CHANGED, _MOST_STANDING = 60, 300, 12
_MOST_CHECKS, _MOST_FAILURES, _MOST_ALIKE, _MOST_OTHER_COMMANDS = 30, 40, 4, 150
_MOST_FILES, _MOST_STEPS_OF_A_FILE, _MOST_CHARACTERS = 100, 40, 1_000_000

GIVES_TEXT, FAILED = 1, 2
"""The weights of a carried result: file text is taken from it, or it is a failed attempt."""

_RULES_FILE = re.compile(r"(?:^|/)(?:AGENTS|CLAUDE|GEMINI|SKILL|CONVENTIONS)\.md$|\.clinerules")
_RULES_MESSAGE = re.compile(
    r"\s*(?:# AGENTS\.md instructions|<user_instructions>|<environment_context>|<skill>"
    r"|Base directory for this skill|Here are some READ ONLY files)"
)
_ASIDES = ("system-reminder", "environment_details", "local-command-", "command-")
_REMARK = re.compile(r"\A\[Request interrupted[^\]]*\]|\ATool loaded\.\Z")


@dataclass
class KnownFile:
    path: str
    effects: list[tuple[Step, Effect]] = field(default_factory=list)
    """All that its known text comes from."""
    changed: Step | None = None
    """The last step that changed it."""
    first_changed: int = 0
    used: int = 0
    """The last step that read or changed it."""
    outdated_before: int = 0
    """What steps before this one showed of it may no longer be true."""

    def text(self) -> Text:
        """It goes on from the last time that it was worked out, which the latest step keeps."""
        effects = [(step.id, effect) for step, effect in self.effects]
        key, done, text = ("text", self.path), 0, Text([None])
        for step, _ in reversed(self.effects):
            applied, known = step.call.memo.pop(key, ((), None))
            if known is not None and applied == effects[: len(applied)]:
                done, text = len(applied), known
                break
        text = text_after(effects[done:], text)
        if self.effects:
            self.effects[-1][0].call.memo[key] = effects, text
        return text


class Command(NamedTuple):
    """The last run of a command, or of a tool that is not known."""

    step: Step
    mended_by: int | None = None
    """A later step that ran the same check, or a wider one, and passed."""

    @property
    def ending(self) -> shell.Ending:
        ending = self.step.ending
        return ending._replace(failed=ending.failed or self.step.refused)

    @property
    def is_check(self) -> bool:
        return shell.is_check(self.step.command)


class WorkRecord:
    """`without_text` are steps that were not carried for the text that they show."""

    def __init__(
        self,
        messages: Iterable[Message],
        without_text: Iterable[int] = (),
        kept: Sequence[str] = (),
    ) -> None:
        self.requests: list[tuple[Message, str]] = []
        """What people asked, oldest first, each with its own words."""
        self.todos: Step | None = None
        self.plan: Step | None = None
        self.last_said: Message | None = None
        self.files: dict[str, KnownFile] = {}
        self.standing: dict[str, tuple[tuple[Message, ...], str]] = {}
        """Project rules, skills and kept results, by name, each with its messages and its text."""
        self.steps: list[Step] = []
        self._commands: dict[object, Step] = {}
        self._by_name: dict[str, list[KnownFile]] = defaultdict(list)
        self._without_text, self._kept = set(without_text), kept
        self.add(messages)

    def continued(self, messages: Iterable[Message]) -> "WorkRecord":
        """A copy that has gone on with later messages."""
        twin = copy(self)
        twin.requests, twin.steps = list(self.requests), list(self.steps)
        twin.standing, twin._commands = dict(self.standing), dict(self._commands)
        twin.files, twin._by_name = {}, defaultdict(list)
        for path, file in self.files.items():
            twin.files[path] = KnownFile(**vars(file))
            twin.files[path].effects = list(file.effects)
            twin._by_name[path.rpartition("/")[2]].append(twin.files[path])
        twin.add(messages)
        return twin

    def add(self, messages: Iterable[Message]) -> None:
        """Go on with later messages."""
        ordered = sorted(messages, key=lambda message: message.id)
        steps = list(steps_in(ordered))
        results = {step.id for step in steps}
        for message in ordered:
            if message.role == "assistant" and message.text.strip():
                self.last_said = message
            elif message.role in ("user", "system") and message.id not in results:
                self._hear(message)
        for step in steps:
            self._take(step)
        self.steps += steps

    @property
    def changed(self) -> list[KnownFile]:
        """The files that were changed, the latest last."""
        changed = [(file.changed.id, file) for file in self.files.values() if file.changed]
        return [file for _, file in sorted(changed, key=lambda pair: pair[0])]

    @property
    def commands(self) -> list[Command]:
        """The latest last."""
        commands: list[Command] = []
        passed: list[tuple[tuple[str, ...], int]] = []
        for step in reversed(self._commands.values()):
            command = Command(step)
            if command.is_check and step.result:
                gist = shell.parse(step.command).gist
                if command.ending.failed:
                    wider = (item for other, item in passed if _covers(other, gist))
                    command = Command(step, next(wider, None))
                else:
                    passed.append((gist, step.id))
            commands.append(command)
        return commands[::-1]

    def _hear(self, message: Message) -> None:
        text = message.text
        if rules := standing_context(message):
            self.standing[rules[:60]] = (message,), rules
        own = (
            ""
            if _RULES_MESSAGE.match(text)
            else tags.without(_REMARK.sub("", text), _ASIDES).strip()
        )
        if own and message.role == "user" and not labels.is_remark(message):
            self.requests.append((message, own))

    def _take(self, step: Step) -> None:
        for effect in step.effects:
            self._apply(step, effect)
        if not step.refused and step.todos:
            self.todos = step
        if not step.refused and step.kind == "plan":
            self.plan = step
        is_kept = step.kind == "skill" or any(fnmatch(step.tool, name) for name in self._kept)
        if is_kept and step.result and not step.refused:
            name = f"{step.tool}({step.written[:200]})"
            self.standing.pop(name, None)
            self.standing[name] = (step.call, step.result), f"{name} gave:\n{step.output}"
        elif step.kind == "other" or (step.refused and step.kind in ("edit", "write")):
            self._ran((step.tool, step.path or step.written), step)
        elif step.kind in ("edit", "write"):  # An edit that was refused has been made after all.
            self._commands.pop((step.tool, step.path), None)
        elif step.command and not (parsed := shell.parse(step.command)).only_looks:
            self._ran(parsed.gist if shell.is_check(step.command) else step.command, step)

    def _ran(self, key: object, step: Step) -> None:
        self._commands.pop(key, None)
        self._commands[key] = step

    def _apply(self, step: Step, effect: Effect) -> None:
        path, is_news = effect.path, effect.kind not in ("read", "saw", "same")
        if is_news:
            # One file may go by several paths, and a folder may be moved or removed.
            same_name = self._by_name[posixpath.basename(path)]
            is_wide = not path or (not effect.old and "." not in posixpath.basename(path))
            for other in self.files.values() if is_wide else same_name:
                if other.path != path and (not path or _may_hold(path, other.path)):
                    other.effects, other.outdated_before = [], step.id
        if not path or (effect.kind in ("touched", "tried") and path not in self.files):
            return
        if (file := self.files.get(path)) is None:
            file = self.files[path] = KnownFile(path)
            self._by_name[posixpath.basename(path)].append(file)
        file.used = step.id
        if effect.kind in CHANGES:
            file.changed, file.first_changed = step, file.first_changed or step.id
        file.outdated_before = step.id if is_news else file.outdated_before
        has_text = step.id not in self._without_text
        if (
            effect.kind in ("wrote", "changed", "touched")
            or (is_news and not has_text)
            or (effect.kind == "read" and has_text)
        ):
            file.effects = []
        if has_text and effect.text + effect.old:
            file.effects.append((step, effect))

    def is_standing(self, file: KnownFile) -> bool:
        patterns = (p for pattern in self._kept for p in (pattern, f"*/{pattern}"))
        return bool(_RULES_FILE.search(file.path)) or any(fnmatch(file.path, p) for p in patterns)

    def carried(self) -> tuple[Quote, ...]:
        """The messages that a replay needs, as empty quotes."""
        with_text: dict[int, Step] = {}
        files = [file for file in self.files.values() if file.effects]
        files.sort(key=lambda file: (self.is_standing(file), file.used), reverse=True)
        characters = 0
        for file in files[:_MOST_FILES]:
            if characters < _MOST_CHARACTERS:
                # Only an unbroken run up to the present gives a file's current text.
                for step, effect in file.effects[-_MOST_STEPS_OF_A_FILE:]:
                    with_text[step.id] = step
                    characters += len(effect.text)
        checks = [s for s in self._commands.values() if shell.is_check(s.command)]
        others = [s for s in self._commands.values() if not shell.is_check(s.command)]
        failed = _varied([s for s in others if s.command and Command(s).ending.failed])
        weights = {step.id: FAILED for step in failed} | dict.fromkeys(with_text, GIVES_TEXT)
        steps = [
            *with_text.values(),
            *failed,
            *checks[-_MOST_CHECKS:],
            *others[-_MOST_OTHER_COMMANDS:],
        ]
        steps += filter(
            None, (self.todos, self.plan, *(f.changed for f in self.changed[-_MOST_CHANGED:]))
        )
        messages = [message for step in steps for message in (step.call, step.result)]
        messages += (message for message, _ in self.requests[:1] + self.requests[-_MOST_REQUESTS:])
        messages += (m for held, _ in list(self.standing.values())[-_MOST_STANDING:] for m in held)
        held = {message.id: message for message in (*messages, self.last_said) if message}
        return tuple(Quote(held[item], 0, 0, weights.get(item, 0)) for item in sorted(held))


def standing_context(message: Message) -> str:
    """Project rules or a skill that a client sends once, and expects the model to keep."""
    text = message.text
    if _RULES_MESSAGE.match(text):
        return text.strip()
    opens = not message.last_reply or message.origin == "opening"
    blocks = tags.elements(text, ("system-reminder",)) if opens and "<system-" in text else ()
    return "\n".join(block.text.strip() for block in blocks)


def replayed(window: Window, messages: Iterable[Message], older: Iterable[Summary]) -> WorkRecord:
    """The record of these messages, and of the steps that older summaries carry."""
    carried = [quote for summary in older for quote in summary.quotes]
    held = {message.id: message for message in (*(q.message for q in carried), *messages)}
    without_text = {q.message.id for q in carried if not q.end and q.weight != GIVES_TEXT}
    return WorkRecord(held.values(), without_text, window.settings.keep)


def record_of(window: Window) -> WorkRecord:
    """Where the work stands now. Between folds, each step is replayed only once."""
    messages, summaries = list(window.messages.values()), list(window.summaries.values())
    settled = [message for message in messages if message.id < window.last_reply]
    latest = messages[len(settled) :]  # The last reply may still get results.
    if not window.record or len(summaries) > 1 or _answers_earlier(latest):
        return replayed(window, messages, summaries)
    if window.record.last_message >= window.last_reply:
        return replayed(window, messages, summaries)
    key = "replayed", window.settings.keep
    record: WorkRecord | None
    known, record = window.record.memo.get(key, ([], None))
    added = settled[len(known) :]
    is_prefix = settled[: len(known)] == known and not _answers_earlier(added)
    if record is None or not is_prefix:
        record = replayed(window, settled, summaries)
    elif added:
        record = record.continued(added)
    window.record.memo[key] = settled, record
    return record.continued(latest)


def _answers_earlier(messages: list[Message]) -> bool:
    return any(message.call and message.call < messages[0].id for message in messages)


def outdated_in(window: Window) -> Callable[[Iterable[Message]], bool]:
    """A test of whether a call and its results show text that a file may no longer have."""
    files = cache(lambda: record_of(window).files)

    def is_outdated(messages: Iterable[Message]) -> bool:
        # A long run forgets its oldest files, and then nothing can vouch for their text.
        return any(
            file.outdated_before > step.id if (file := files().get(effect.path)) else is_long
            for step in steps_in(messages)
            for effect in step.effects
            if effect.kind in ("read", "saw", "wrote")
        )

    def is_or_may_be(messages: Iterable[Message]) -> bool:
        return window.attempt("the work record", partial(is_outdated, messages), lambda: True)

    is_long = window.record is not None
    return is_or_may_be


def is_work(window: Window) -> bool:
    """Whether a window is mostly tool work, or comes from a client that is made for that."""
    messages = list(window.messages.values())
    if any(map(standing_context, messages)):
        return True
    in_steps = {m.id for step in steps_in(messages) for m in (step.call, step.result) if m}
    share = window.tokens("message", in_steps - window.pinned) / max(1, window.tokens_of(messages))
    return share >= tuning.WORK_FROM


def _varied(failures: list[Step]) -> list[Step]:
    """The latest, but only a few with the same error, or common ones would push out the rest."""
    alike: dict[tuple[str, ...], list[Step]] = defaultdict(list)
    for step in failures:
        words = re.findall(r"[^\W\d]+", "".join(Command(step).ending.lines[:1]))
        alike[tuple(word for word in words if word not in step.command)].append(step)
    kept = (step for steps in alike.values() for step in steps[-_MOST_ALIKE:])
    return sorted(kept, key=lambda step: step.id)[-_MOST_FAILURES:]


def _may_hold(path: str, other: str) -> bool:
    """Whether `other` may be that file, or lie in that folder."""
    return f"/{path.strip('/')}/" in f"/{other}/" or path.endswith(f"/{other}")


def _covers(wider: tuple[str, ...], narrower: tuple[str, ...]) -> bool:
    """Whether one check runs all that another does, as `pytest` does for `pytest tests/a.py`."""

    def operands(gist: tuple[str, ...]) -> Iterator[str]:
        return (word for word in gist[2:] if not re.fullmatch(r"-[qvsx]+|--tb.*|--no-header", word))

    others = list(operands(narrower))
    same = wider[:2] == narrower[:2]
    return same and all(any(other.startswith(word) for other in others) for word in operands(wider))
