"""Opening a transcript. A file that cannot be used fails at once, before anything is imported."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from fanfold.errors import InvalidInput
from fanfold.message import Message
from fanfold.transcripts import chatgpt, claude_code, irc, openai, pi
from fanfold.transcripts.records import Recogniser, Record, scan
from fanfold.transcripts.source import OnProblem, Problem, Thread, TranscriptFile, ignore

OnProgress = Callable[[int, int], None]

_READERS: dict[str, Callable[[TranscriptFile, OnProblem], Iterator[Thread]]] = {
    "openai": openai.conversations,
    "pi": pi.conversations,
    "claude-code": claude_code.conversations,
    "chatgpt": chatgpt.conversations,
    "irc": irc.conversations,
}
_JSON_FORMATS: dict[str, Recogniser] = {
    "openai": openai.recognises,
    "pi": pi.recognises,
    "claude-code": claude_code.recognises,
    "chatgpt": chatgpt.recognises,
}
FORMATS = tuple(_READERS)

_KNOWN = f"The known formats are {', '.join(FORMATS)}"
_PACKED = (b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_RECORDS_TRIED = 1000
_TITLES_SHOWN = 10
_PROGRESS_EVERY = 100


class _Foreign(Exception):
    """Not `InvalidInput`, which the readers report and pass over."""


@dataclass(frozen=True)
class Transcript:
    """A file's messages. Each iteration reads the file afresh, so run one at a time."""

    format: str
    _source: TranscriptFile
    _picked: int | None
    _on_problem: OnProblem
    _on_progress: OnProgress | None

    def __iter__(self) -> Iterator[Message]:
        return chain.from_iterable(self.conversations())

    def conversations(self, *, quietly: bool = False) -> Iterator[Iterator[Message]]:
        """Each one's messages. Read each to its end before the next."""
        yield from self._conversations(ignore if quietly else self._on_problem)
        if self._on_progress:
            self._on_progress(self._source.size, self._source.size)

    def _conversations(self, report: OnProblem) -> Iterator[Iterator[Message]]:
        for number, conversation in enumerate(_READERS[self.format](self._source, report), 1):
            if self._picked in (None, number):
                yield self._messages(conversation, report)

    def _messages(self, conversation: Thread, report: OnProblem) -> Iterator[Message]:
        source = self._source
        for count, message in enumerate(conversation.messages):
            if self._on_progress and count % _PROGRESS_EVERY == 0:
                self._on_progress(int(source.progress * source.size), source.size)
            try:
                yield message.within_limit()
            except InvalidInput as error:
                report(Problem(source.line, str(error)))


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    pick: int | str | None = None,
    on_problem: OnProblem,
    on_progress: OnProgress | None = None,
) -> Transcript:
    """Open a transcript, or standard input for "-", in the format that its content shows.

    `pick` chooses one conversation, by its number from 1 or by its title. During iteration,
    `on_problem` hears of each damaged line, and `on_progress` of the bytes read and their total.
    """
    if format is not None and format not in FORMATS:
        raise InvalidInput(f"there is no format {format!r}. {_KNOWN}")
    source = TranscriptFile(Path(path))
    if source.head.startswith(_PACKED):
        raise InvalidInput(f"{source.name} is compressed: unpack it first")
    if not source.sample():
        raise InvalidInput(f"{source.name} is empty. {_KNOWN}")
    is_guessed, format = format is None, format or _recognise(source)
    picked = None
    if pick is not None:
        titles = [conversation.title for conversation in _READERS[format](source, ignore)]
        picked = _choose(str(pick), titles, source.name)
    transcript = Transcript(format, source, picked, on_problem, on_progress)
    problems: list[Problem] = []

    def keep_first(problem: Problem) -> None:
        if is_guessed and not problem.is_damage:
            raise _Foreign(problem)
        problems[:] = problems or [problem]

    try:  # To its end, if a line that makes no sense would show that the guess was wrong.
        messages = chain.from_iterable(
            replace(transcript, _on_progress=None)._conversations(keep_first)
        )
        found = sum(1 for _ in islice(messages, None if is_guessed else 1))
    except _Foreign as foreign:
        raise InvalidInput(
            f"{source.name} looks like {format}, but not all of it can be read as that "
            f"({foreign}). Nothing was imported. To take the rest, give --format {format}. {_KNOWN}"
        ) from None
    if not found:
        what = source.name if picked is None else f"conversation {picked} of {source.name}"
        raise InvalidInput(f"{what} holds no {format} messages{_first(problems)}. {_KNOWN}")
    return transcript


def _recognise(source: TranscriptFile) -> str:
    if irc.recognises(source.sample()):
        return "irc"
    problems: list[Problem] = []
    for item in islice(scan(source, lambda value: bool(_format_of(value))), _RECORDS_TRIED):
        if not isinstance(item, Record):
            problems.append(item)
        elif format := _format_of(item.value):
            return format
    cause = _first(problems) or " (it is JSON, but holds no messages)"
    raise InvalidInput(f"{source.name} is not a transcript that can be read{cause}. {_KNOWN}")


def _format_of(record: object) -> str | None:
    return next((name for name, recognises in _JSON_FORMATS.items() if recognises(record)), None)


def _first(problems: list[Problem]) -> str:
    return f" ({problems[0]})" if problems else ""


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
