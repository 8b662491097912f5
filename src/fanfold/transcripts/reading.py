"""Opening a transcript. A file that cannot be used fails at once, before anything is imported."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from fanfold.errors import InvalidInput
from fanfold.message import Message
from fanfold.transcripts import (
    chatgpt,
    claude_ai,
    claude_code,
    cline,
    codex,
    irc,
    open_webui,
    openai,
    opencode,
    pi,
)
from fanfold.transcripts.records import JsonEntry, scan
from fanfold.transcripts.source import (
    Problem,
    Report,
    Skipped,
    Thread,
    TranscriptFile,
    ignore,
    open_files,
)

OnProblem = Callable[[Problem], None]
OnProgress = Callable[[int, int], None]

# Open WebUI's and Cline's files also hold what looks like OpenAI's messages, so they come first.
_JSON_FORMATS = {
    "open-webui": open_webui,
    "cline": cline,
    "openai": openai,
    "pi": pi,
    "claude-code": claude_code,
    "codex": codex,
    "opencode": opencode,
    "chatgpt": chatgpt,
    "claude-ai": claude_ai,
}
_READERS: dict[str, Callable[[TranscriptFile, Report], Iterator[Thread]]] = {
    name: module.conversations for name, module in (_JSON_FORMATS | {"irc": irc}).items()
}
FORMATS = (
    *("chatgpt", "claude-ai", "claude-code", "codex", "cline", "opencode", "pi"),
    *("open-webui", "openai", "irc"),
)

_KNOWN = f"The known formats are {', '.join(FORMATS)}"
_RECORDS_TRIED = 1000
_TITLES_SHOWN = 10
_PROGRESS_EVERY = 100


@dataclass(frozen=True)
class Transcript:
    """A file's messages. Each iteration reads the file afresh, so run one at a time."""

    format: str
    _sources: list[TranscriptFile]
    _picked: int | None
    _on_problem: OnProblem
    _on_progress: OnProgress | None
    skipped: Counter[str] = field(default_factory=Counter)
    """By reason, how many records the latest full reading left out."""

    def __iter__(self) -> Iterator[Message]:
        return chain.from_iterable(self.conversations())

    def conversations(self, *, quietly: bool = False) -> Iterator[Iterator[Message]]:
        """Each one's messages. Read each to its end before the next."""
        yield from self._conversations(ignore if quietly else self._on_problem)
        if self._on_progress:
            self._on_progress(self._size, self._size)

    @property
    def _size(self) -> int:
        return sum(source.size for source in self._sources)

    def _conversations(self, on_problem: OnProblem) -> Iterator[Iterator[Message]]:
        def report(source: TranscriptFile, news: Problem | Skipped) -> None:
            if isinstance(news, Skipped):
                self.skipped[news.reason] += news.records
            else:
                on_problem(replace(news, file=source.path.name) if self._sources[1:] else news)

        self.skipped.clear()
        number = done = 0
        for source in self._sources:
            for conversation in _READERS[self.format](source, partial(report, source)):
                if self._picked in (None, number := number + 1):
                    yield self._messages(conversation, source, done, partial(report, source))
            done += source.size

    def _messages(
        self, conversation: Thread, source: TranscriptFile, done: int, report: Report
    ) -> Iterator[Message]:
        for count, message in enumerate(conversation.messages):
            if self._on_progress and count % _PROGRESS_EVERY == 0:
                self._on_progress(done + int(source.progress * source.size), self._size)
            try:
                yield message.within_limit()
            except InvalidInput as error:
                report(Problem(source.line, str(error)))


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    pick: int | str | None = None,
    encoding: str | None = None,
    on_problem: OnProblem,
    on_progress: OnProgress | None = None,
) -> Transcript:
    """Open a transcript, an export's zip or folder, or standard input for "-".

    `pick` chooses one conversation, by its number from 1 or by its title. During iteration,
    `on_problem` hears of each damaged line, and `on_progress` of the bytes read and their total.
    """
    if format is not None and format not in FORMATS:
        raise InvalidInput(f"there is no format {format!r}. {_KNOWN}")
    sources = open_files(Path(path), encoding)
    source = max(sources, key=lambda source: source.size)
    name = source.name if len(sources) == 1 else str(path)
    if not source.sample():
        raise InvalidInput(f"{name} is empty. {_KNOWN}")
    is_guessed, format = format is None, format or _recognise(source)
    picked = None
    if pick is not None:
        titles = [thread.title for each in sources for thread in _READERS[format](each, ignore)]
        picked = _choose(str(pick), titles, name)
    transcript = Transcript(format, sources, picked, on_problem, on_progress)
    _check(transcript, name if picked is None else f"conversation {picked} of {name}", is_guessed)
    return transcript


def _check(transcript: Transcript, name: str, is_guessed: bool) -> None:
    """Read to the end, if a record that makes no sense would show that the guess was wrong."""
    first: dict[bool, Problem] = {}

    def keep_first(problem: Problem) -> None:
        first.setdefault(problem.is_damage, problem)

    quiet, format = replace(transcript, _on_progress=None), transcript.format
    messages = chain.from_iterable(quiet._conversations(keep_first))
    found = sum(1 for _ in islice(messages, None if is_guessed else 1))
    damage, foreign = first.get(True), first.get(False)
    if not found and not is_guessed:
        raise InvalidInput(
            f"{name} holds no {format} messages{_cause(damage or foreign)}. {_KNOWN}"
        )
    if not found:  # A few fields alike are no reason to name a format: many programs write them.
        is_telling = foreign and (format == "openai" or "--encoding" in foreign.cause)
        cause = _cause(foreign if is_telling else damage) or " (it has none in a known format)"
        raise InvalidInput(f"{name} holds no messages that can be read{cause}. {_KNOWN}")
    if is_guessed and foreign:
        raise InvalidInput(
            f"{name} looks like {format}, but not all of it can be read ({foreign}). "
            f"Nothing was imported. To skip what cannot, give --format {format}. {_KNOWN}"
        )


def _recognise(source: TranscriptFile) -> str:
    if irc.recognises(source.sample()):
        return "irc"
    problems: list[Problem] = []
    for item in islice(scan(source, lambda value: bool(_format_of(value))), _RECORDS_TRIED):
        if not isinstance(item, JsonEntry):
            problems.append(item)
        elif format := _format_of(item.value):
            return format
    cause = (
        _cause(problems[0])
        if problems
        else " (it is JSON, but holds no messages in a known format)"
    )
    raise InvalidInput(f"{source.name} is not a transcript that can be read{cause}. {_KNOWN}")


def _format_of(record: object) -> str | None:
    return next((name for name, each in _JSON_FORMATS.items() if each.recognises(record)), None)


def _cause(problem: Problem | None) -> str:
    return f" ({problem})" if problem else ""


def _choose(pick: str, titles: list[str | None], name: str) -> int:
    numbered = dict(enumerate(titles, 1))
    wanted = pick.strip().casefold()
    matches = [number for number in numbered if str(number) == wanted] or [
        number for number, title in numbered.items() if title and title.strip().casefold() == wanted
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        numbers = ", ".join(map(str, matches))
        raise InvalidInput(f"conversations {numbers} are all titled {pick!r}: pick one by number")
    shown = [f"{number}. {title or '(untitled)'}" for number, title in numbered.items()]
    raise InvalidInput(
        f"{name} has no conversation {pick!r}. It holds {len(titles)}: "
        + "; ".join(shown[:_TITLES_SHOWN] + ["..."] * (len(shown) > _TITLES_SHOWN))
    )
