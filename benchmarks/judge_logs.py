"""Labelled scenes from the Ubuntu IRC logs of Kummerfeld et al., "A Large-Scale Corpus for
Conversation Disentanglement" (ACL 2019), CC BY 4.0:
https://github.com/jkkummerfeld/irc-disentanglement
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fanfold.room.judges import Line, Scene
from fanfold.room.judges.features import LINES

_SAID = re.compile(r"\[(\d\d):(\d\d)\] +<([^>]+)> ?(.*)")


def examples(folder: Path) -> Iterator[tuple[Scene, bool]]:
    """For each annotated message, a scene for each other person in the previous 50 lines.

    That person stands in for the bot. The label is whether they wrote a message that it answers.
    """
    logs = sorted(folder.glob("*.ascii.txt"))
    if not logs:
        raise SystemExit(f"{folder} holds no *.ascii.txt logs")
    for log in logs:
        lines = _lines(log)
        parents = defaultdict(set)
        annotations = log.with_name(log.name.replace(".ascii.", ".annotation."))
        for link in annotations.read_text().splitlines():
            parent, child = sorted(map(int, link.split()[:2]))
            parents[child].add(parent)
        for number in sorted(parents.keys() & lines.keys()):
            last = lines[number]
            earlier = tuple(lines[n] for n in range(number - LINES, number) if n in lines)
            answered = {lines[parent].speaker for parent in parents[number] if parent in lines}
            for person in sorted({line.speaker for line in earlier} - {last.speaker}):
                yield Scene(person, earlier, last), person in answered


def _lines(log: Path) -> dict[int, Line]:
    """What people said, by line number. Joins, parts and the like are left out."""
    lines, at = {}, datetime(2000, 1, 1, tzinfo=UTC)
    for number, text in enumerate(log.read_text(errors="replace").split("\n")):
        if said := _SAID.fullmatch(text):
            minutes = int(said[1]) * 60 + int(said[2]) - at.hour * 60 - at.minute
            at += timedelta(minutes=minutes % 720)  # Some logs keep a twelve-hour clock.
            lines[number] = Line(said[3], said[4], at)
    return lines
