"""A tool's result without what its client puts around it, and the text of a file in that."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fanfold.text.markup import valid
from fanfold.text.masks import REMOVED

_ASIDES = ("system-reminder", "environment_details", "bash_metadata", "cwd")
_PREFIX = re.compile(r"\[\w+(?: for .*)?\] Result:\n*|(?i:observation):\n?")
_HEADER = re.compile(
    r"""(?: (?:Chunk\ ID|Wall\ time|Process\ (?:exited|running)|Original\ token\ count|Exit\ code
            |Total\ output\ lines|Script\ (?:completed|failed|running))\b .*\n? )+ (?:Output:\n?)?
      | Command:\ (?s:.{0,20000}?) \nDirectory:.*\n Output:\ ?
      | <returncode>-?\d+</returncode>\s* (?:<output>\n?)?
      | Output:\ (?=(?s:.*)\nProcess\ Group)
    """,
    re.VERBOSE,
)
_TRAILER = re.compile(
    r"""<shellId:\ .*> | </output> | \[(?:exit\ status|killed|job\ \d|running\ in\ the\ background
          |Command\ finished|The\ command\ completed|Python\ Interpreter|Current\ working) .*
      | Command\ exited\ with\ code\ \d+ | Error:\ \(none\)
      | (?:Exit\ Code|Signal|Background\ PIDs|Process\ Group\ PGID):\ .*
    """,
    re.VERBOSE,
)
_STATUS = re.compile(
    r"(?i)(?:exit(?:ed)?(?: with)? (?:code|status)|returncode|killed by signal)\W{0,3}(\d{1,9})"
)
_JOB = re.compile(
    r"""Process\ running\ with\ session\ ID\ (\w+) | Script\ running\ with\ cell\ ID\ (\w+)
      | \ACommand\ (?:\w+\ ){0,9}?(?:in\ background|backgrounded)[\w ]{0,20}?\ ID:\ (\w+)
      | \AAsync\ agent\ launched.*\nagentId:\ (\w+) | \ABackground\ shell\ started\ with\ ID:\ (\w+)
      | \[running\ in\ the\ background\ as\ job\ (\d+) | \[job\ (\d+)\ is\ still\ running
      | <shellId:\ (\w+)\ (?!completed)
    """,
    re.VERBOSE,
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BLANK = ("(empty)", "(no output)", "(no content)", "(Bash completed with no output)")
_MOST_TRAILERS = 8


class Output(NamedTuple):
    text: str = ""
    status: int | None = None
    job: str = ""
    """The id under which the work goes on."""
    is_error: bool | None = None
    """What the client's own format says of it."""
    asides: tuple[str, ...] = ()
    """The client's reminders that came with it."""


def unwrapped(result: str, *, is_file: bool = False) -> Output:
    """In a file, only what no file is likely to hold is taken for the client's."""
    text, asides = _without_asides(valid(result))
    text = "" if text == REMOVED else text
    if prefix := _PREFIX.match(text):
        text = text[prefix.end() :]
    if text.startswith("{") and (output := _from_json(text)):
        return output._replace(asides=asides)
    if is_file:
        return Output(text, asides=asides)
    header = _HEADER.match(text)
    frame, text = (header[0], text[header.end() :]) if header else ("", text)
    frame = frame.rpartition("\nDirectory:")[2]
    for _ in range(0 if "\nOutput:\n" in frame else _MOST_TRAILERS):
        rest, _, last = text.rstrip("\n").rpartition("\n")
        if not _TRAILER.fullmatch(last):
            break
        frame, text = f"{frame}\n{last}", rest
    statuses = [int(status) for status in _STATUS.findall(frame)]
    job = _JOB.search(frame) or (None if frame else _JOB.match(text[:400]))
    is_error = False if frame.startswith("Script completed") else None
    return Output(
        "" if text.strip() in _BLANK else _COLOUR.sub("", text),
        statuses[-1] if statuses else None,
        job[job.lastindex or 0] if job else "",
        True if "[killed" in frame or frame.startswith("Script failed") else is_error,
        asides,
    )


def _without_asides(text: str) -> tuple[str, tuple[str, ...]]:
    asides: list[str] = []
    while (ending := text[-200:].rstrip()).endswith(">") and len(asides) < _MOST_TRAILERS:
        name = ending.rpartition("</")[2].removesuffix(">")
        before, opening, aside = text.rpartition(f"<{name}>")
        if name not in _ASIDES or not opening or before[-1:] not in ("", "\n"):
            break
        text = before.rstrip("\n")
        asides.insert(0, aside.rpartition("</")[0])
    return text, tuple(asides)


def _from_json(text: str) -> Output | None:
    """Some clients answer in JSON. A file or a command's output may be JSON too."""
    try:
        fields: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if isinstance(metadata := fields.get("metadata"), dict):
        fields |= metadata
    if isinstance(status := fields.get("exit_code"), int) and "output" in fields:
        return Output(valid(str(fields["output"] or fields.get("error") or "")), status)
    if isinstance(fields.get("content"), str) and "total_lines" in fields:
        more = "\n[truncated]" if fields.get("truncated") else ""
        return Output(valid(fields["content"]) + more)
    says_no = fields.get("status") in ("denied", "error") or fields.get("code") == "failure"
    if len(fields) <= 4 and (says_no or fields.get("success") is False):
        return Output(text, is_error=True)
    return Output(text, is_error=False) if fields.get("success") is True else None


# The text of a file

ARROW, TAB, BAR, SPACED_BAR = (
    r" *(\d{1,9})→",
    r" *(\d{1,9})(?:\t|$)",
    r" *(\d{1,9})\|",
    r" *(\d{1,9}) \|(?: |$)",
)
COLON, DOT = r"(\d{1,9}):(?: |$)", r"(\d{1,9})\.(?: |$)"
_SURE_NUMBERINGS = (ARROW, r" {2,5}(\d{1,4})\t", r"(0\d{4})\|(?: |$)", r" {2,5}(\d{1,4})\|")
_WIDER = {_SURE_NUMBERINGS[1]: TAB, _SURE_NUMBERINGS[3]: BAR}
_HEADING = re.compile(r"Content of \S+:\n|IMPORTANT: The file content(?s:.{0,900}?)---\n")
_PAGING = re.compile(
    r"(?<!\n)\n++"
    r"(?:<ff:note>lines \d|\.\.\. \(\d+ more lines|\[Showing lines|\[\d+ more lines).*\s*\Z"
)
_CUT = re.compile(
    r"(?i)^\W*(?:\d+ )?(?:\w+ ){0,3}(?:truncated|omitted|clipped)\b.{0,120}$|^<ff:note>"
    r"|…\d+ \w+ truncated…|\.\.\. [(\[](?:line )?truncated"
)
_MOST_UNPAGED = 2000
"""Lines. Clients stop there without saying so."""


class Part(NamedTuple):
    """Lines that follow one another in a file."""

    first: int
    """Its first line's number, or 0 if that is not known."""
    lines: tuple[str, ...]


def file_text(text: str, first: int, numberings: tuple[str, ...]) -> tuple[list[Part], bool]:
    """The parts of a file in a result, and whether it says that there is more.

    `numberings` are those that this tool may use, and that a file's own lines might look like.
    """
    if heading := _HEADING.match(text):
        text = text[heading.end() :]
    if paging := _PAGING.search(text, max(0, len(text) - 400)):
        text = text[: paging.start()]
    lines = text.removesuffix("\n").split("\n")
    is_cut = "truncated" in text or "omitted" in text or "clipped" in text or "<ff:" in text
    kept = [None if is_cut and _CUT.search(line) else line for line in lines]
    has_more = bool(paging or (heading and "IMPORTANT" in heading[0])) or None in kept
    has_more |= len(lines) >= _MOST_UNPAGED or bool(
        re.search(r"(?i)\(\w+ (?:lines|has more)", text[-200:])
    )
    if pattern := _numbering(lines, numberings):
        return list(_numbered(kept, pattern)), has_more
    return list(_unnumbered(kept, first)), has_more


def is_numbered(text: str) -> bool:
    return bool(_numbering(text[:2000].split("\n"), ()))


def _numbering(lines: list[str], possible: tuple[str, ...]) -> re.Pattern[str] | None:
    for numbering in (*_SURE_NUMBERINGS, *possible):
        pattern = re.compile(numbering)
        # A few lines around the text may be the client's own.
        start = next((i for i, line in enumerate(lines[:5]) if pattern.match(line)), None)
        if start is not None:
            pattern = re.compile(_WIDER.get(numbering, numbering))
            numbers = [int(found[1]) for found in map(pattern.match, lines[start:][:20]) if found]
            is_most = len(numbers) >= min(20, len(lines) - start - 4)
            if is_most and numbers[:3] == list(range(numbers[0], numbers[0] + len(numbers[:3]))):
                return pattern
    return None


def _numbered(lines: list[str | None], pattern: re.Pattern[str]) -> Iterator[Part]:
    first, run = 0, list[str]()
    for line in lines:
        if line and (found := pattern.match(line)):
            if run and int(found[1]) != first + len(run):
                yield Part(first, tuple(run))
                run = []
            first = first if run else int(found[1])
            run.append(line[found.end() :])
    if run:
        yield Part(first, tuple(run))


def _unnumbered(lines: list[str | None], first: int) -> Iterator[Part]:
    run: list[str] = []
    for line in [*lines, None]:
        if line is not None:
            run.append(line)
            continue
        if run:
            yield Part(first, tuple(run))
        first, run = 0, []
