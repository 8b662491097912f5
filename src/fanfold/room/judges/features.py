"""What a scene says about whether its last line answers the bot, as numbers.

The weights in `addressed.json` were fitted to exactly these, so a change here needs a new fit.
"""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from fanfold.room.judges.base import Line, Scene
from fanfold.store import terms

LINES = 50
"""How far back a scene reaches."""

_LONGEST = 400
_NAME = re.compile(r"[\w\[\]\\`^{}|-]+")
_CUES = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\?",
        r"\b(?:you|your|u|ur)\b",
        r"\b(?:i|my|me|im)\b",
        r"^\W*(?:yes|yeah|yea|yep|yup|no|nope|nah|sure|right|not)\b",
        r"^\W*(?:ok|okay|k|oh|ah+|hm+|cool|nice|great|well|wow|lol|heh|haha)\b",
        r"\b(?:thanks|thank|thx|ty|cheers)\b",
        r"^\W*(?:hi|hello|hey|morning)\b",
        r"\b(?:any(?:one|body)|some(?:one|body)|every(?:one|body)|guys|folks|all)\b",
        r"^\W*(?:and|but|or|so|also|then|because)\b",
        r"^\W*(?:what|how|why|where|which|when|who)\b",
        r"\b(?:it|that|this|those|them)\b",
        r"^\W*(?:try|use|do|did|does|is|are|can|could|have)\b",
    )
)


@lru_cache(maxsize=1024)
def words(text: str) -> tuple[str, ...]:
    return tuple(_NAME.findall(text[:_LONGEST].casefold()))


def names(line: Line, speaker: str) -> bool:
    return f" {' '.join(words(speaker))} " in f" {' '.join(words(line.text))} "


@lru_cache(maxsize=1024)
def _topics(text: str) -> frozenset[str]:
    return frozenset(terms(text[:_LONGEST]))


@lru_cache(maxsize=1024)
def _manner(text: str) -> tuple[float, ...]:
    cues = (float(bool(cue.search(text[:_LONGEST]))) for cue in _CUES)
    return (*cues, math.log1p(min(len(words(text)), 40)) / 3)


def features(scene: Scene) -> list[float]:
    last, bot, author = scene.last, scene.bot, scene.last.speaker
    back = scene.earlier[::-1][:LINES]  # A line's index is now its distance.
    speakers = {line.speaker for line in back}
    others = speakers - {bot, author}
    by_first_word = {words(speaker)[:1]: speaker for speaker in sorted(speakers | {bot})}

    def target(line: Line) -> str | None:
        """Whom a line opens or closes by naming."""
        said = words(line.text)
        return (by_first_word.get(said[:1]) or by_first_word.get(said[-1:])) if said else None

    targets = [target(line) for line in back]

    def where(by: Iterable[str], to: Iterable[str | None] | None = None) -> list[int]:
        senders, receivers = set(by), None if to is None else set(to)
        return [
            distance
            for distance, line in enumerate(back)
            if line.speaker in senders and (receivers is None or targets[distance] in receivers)
        ]

    def nearness(distances: list[int]) -> list[float]:
        if not distances:
            return [0.0, 0.0, 0.0]
        nearest = distances[0]
        return [1 / (1 + nearest), 1 - nearest / LINES, math.log1p(len(distances)) / 3]

    def freshness(distances: list[int]) -> float:
        minutes = (last.at - back[distances[0]].at).total_seconds() / 60 if distances else math.inf
        return 1 / (1 + max(0, minutes) / 2)

    def shared_topics(distances: list[int]) -> float:
        said = frozenset().union(*(_topics(back[distance].text) for distance in distances))
        return math.log1p(len(said & _topics(last.text)))

    bots, own, rest = where([bot]), where([author]), where(others)
    to_author, from_rivals = where([bot], [author]), where(others, [author])
    to_bot, to_rivals = where([author], [bot]), where([author], others)
    bot_at, own_at = min(bots, default=LINES), min(own, default=LINES)
    since_own = {line.speaker for line in back[:own_at]}
    since_bot = {line.speaker for line in back[:bot_at]} - {author}
    latest_target = targets[bot_at] if bots else None
    unaimed = where([bot], [None, author])
    groups = (bots, own, rest, to_author, from_rivals, to_bot, to_rivals, where([author], [None]))
    own_target = targets[own_at] if own else None
    askers = [distance for distance in rest if "?" in back[distance].text]
    return [
        *(value for group in (*groups, unaimed, where(others, [bot])) for value in nearness(group)),
        *map(freshness, (bots, own, rest, to_author, to_bot, from_rivals)),
        *map(shared_topics, (bots[:1], bots[:5], own[:3], rest[:3])),
        min(to_author, default=LINES) < min(from_rivals, default=LINES),
        min(to_bot, default=LINES) < min(to_rivals, default=LINES),
        min(to_author, default=LINES) < own_at,
        min(from_rivals, default=LINES) < own_at,
        bot_at < own_at,
        since_own == {bot},
        1 / (1 + len(since_bot)),
        1 / (1 + len(others)),
        1 / (1 + len({line.speaker for line in back[:8]} & others)),
        # How often each has spoken straight after the other.
        math.log1p(sum(distance + 1 in own for distance in bots)),
        math.log1p(sum(distance + 1 in bots for distance in own)),
        # Where the author's last line went, and what has come back since.
        own_target == bot,
        own_target in others,
        own_at + 1 in bots,
        own_at - 1 in bots,
        math.log1p(sum(distance < own_at for distance in bots)),
        math.log1p(len(since_own)),
        min(unaimed, default=LINES) < min(own_at, *from_rivals, LINES),
        min(askers, default=LINES) < bot_at,
        shared_topics(bots[:3]) > shared_topics(rest[:8]),
        latest_target == author,
        latest_target in others,
        names(last, bot),
        target(last) == bot,
        target(last) in others,
        any(names(last, other) for other in others),
        *_manner(last.text),
        *_manner(back[bot_at].text if bots else ""),
        *_manner(back[own_at].text if own else ""),
    ]
