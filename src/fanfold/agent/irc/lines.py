"""Text as IRC lines. Whatever the text, each is one message that fits 512 bytes once relayed."""

import re
from collections.abc import Iterator

from fanfold.agent.irc.settings import LONGEST_NICK
from fanfold.text.markup import valid

MOST_LINES = 20
# The server puts our nick!user@host in front, and may change the host at any time.
_LONGEST_SOURCE = LONGEST_NICK + len("!") + 12 + len("@") + 64
_FORMATTING = re.compile(r"\x03(?:\d\d?(?:,\d\d?)?)?|[\x00-\x08\x0a-\x1f\x7f]")


def plain(text: str) -> str:
    """Without colours, and without the control characters that would make it a CTCP request."""
    return _FORMATTING.sub("", valid(text)).replace("\t", "    ")


def split(text: str, target: str) -> list[str]:
    room = 512 - _LONGEST_SOURCE - len(f": PRIVMSG {target} :\r\n".encode())
    lines: list[str] = []
    for line in text.splitlines():
        for piece in _pieces(plain(line).rstrip().encode(), room):
            if len(lines) == MOST_LINES:
                return [*lines, "[cut short here: the whole text is in the log]"]
            lines.append(piece)
    return lines


def _pieces(line: bytes, room: int) -> Iterator[str]:
    while len(line) > room:
        end = line.rfind(b" ", room // 2, room + 1)
        piece = line[: end if end > 0 else room].decode(errors="ignore")
        line = line[len(piece.encode()) + (end > 0) :]
        yield piece
    if line:
        yield line.decode()
