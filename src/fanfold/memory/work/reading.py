"""A written record cut into its parts again, for people to look at."""

import re
from typing import NamedTuple

from fanfold.memory.work.writing import HEADINGS

_TITLES = {
    "since": "Said since the request",
    "changed": "Files changed",
    "removed": "Files removed",
    "may have changed": "Files that may have changed",
    "refused": "Files that failed to change",
    "read": "Names of files read",
    "runs": "Commands",
    "text": "Labels",
    "jobs": "Background jobs",
    "todos": "To-do list",
}
_OPENINGS = {
    **{HEADINGS[section]: title for section, title in _TITLES.items()},
    "<ff:context that still applies>": "Project rules",
    "<ff:said earlier, oldest first>": "Said earlier",
}
_PASSAGES = re.compile(r"<ff:(file|output of|input of) (.*)>")


class Part(NamedTuple):
    title: str
    text: str


def parts_of(record: str) -> list[Part]:
    """In order. Each file and each output is a part of its own."""
    found: list[tuple[str, list[str]]] = [("Labels", [])]
    is_in_passage = False
    for line in record.split("\n"):
        if opening := _PASSAGES.fullmatch(line):
            kind, is_in_passage = opening[1].replace("file", "text of").capitalize(), True
            found.append((f"{kind} {opening[2]}", []))
        elif line in _OPENINGS and not is_in_passage:
            found.append((_OPENINGS[line], []))
        elif line.startswith(("</ff:file", "</ff:output", "</ff:input")):
            is_in_passage = False
        found[-1][1].append(line)
    return [Part(title, "\n".join(lines)) for title, lines in found if any(lines)]
