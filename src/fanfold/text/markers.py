"""The guard that keeps markers out of files. `markup.notice` marks all that a prompt leaves out.

A model that writes a marker back would put it in place of the text that it stands for.
"""

import re
from collections.abc import Iterable

from fanfold.errors import ModelError
from fanfold.message import Message
from fanfold.text.markup import unescape

_LONGEST = 400
_OPENING = re.compile(r"<ff:\w")
_MARKER = re.compile(rf"<ff:note>[^<\n]{{0,{_LONGEST}}}</ff:note>|<ff:\w[^<>\n]{{0,{_LONGEST}}}>")
_BRACKETS = {"\\u003c": "<", "\\u003C": "<", "\\u003e": ">", "\\u003E": ">"}  # As Go writes JSON.
# What opens a call or a file in a reply's text: a fence, a tag, an edit block, a patch or JSON.
_CODE = re.compile(r'```|~~~|<(?!ff:)\w[^<>\n]{0,200}>|SEARCH\n|\*\*\* \w|\{\s{0,20}"')


class CopiedMarker(ModelError):
    def __init__(self, marker: str) -> None:
        super().__init__(
            "the model's reply copies a marker for text that it was not shown, so it was not "
            "passed on. Try again, or raise fanfold's --budget"
        )
        self.marker = marker


class MarkerGuard:
    """`real` are texts of the user's own. A marker in those is no stand-in, and may be written."""

    def __init__(self, real: Iterable[str] = ()) -> None:
        self._real = {marker for text in real for marker in _MARKER.findall(text)}
        self._written: dict[str, str] = {}

    def check(self, piece: str, place: str = "", *, is_prose: bool = False) -> None:
        """Raise CopiedMarker at the first sign of one. Pieces with one `place` are one text.

        Prose may hold a call, or be saved as a file. It may name a marker only inside a sentence.
        """
        earlier = self._written.get(place, "")
        text = self._written[place] = earlier + piece
        start = max(0, len(earlier) - 2 * _LONGEST)
        if "ff:" not in text[start:]:
            return
        before, recent = text[:start], _plain(text[start:])
        for opening in _OPENING.finditer(recent):
            written = recent[opening.start() : opening.start() + 2 * _LONGEST]
            if any(written.startswith(real) or real.startswith(written) for real in self._real):
                continue
            if is_prose and not _stands_for_text(before + recent[: opening.start()], written):
                continue
            whole = _MARKER.match(written)
            raise CopiedMarker(whole[0] if whole else written.partition("\n")[0])

    def check_reply(self, reply: Message) -> None:
        self.check(reply.text, is_prose=True)
        for call in reply.tool_calls:
            self.check(call.arguments, f"call {call.id}")


def guard_for(shown: Iterable[Message]) -> MarkerGuard:
    """For a reply to these messages. What the model itself wrote is no proof of a real marker."""
    return MarkerGuard(message.text for message in shown if message.author != "model")


def _plain(text: str) -> str:
    for escaped, bracket in _BRACKETS.items():
        text = text.replace(escaped, bracket)
    return unescape(text)


def _stands_for_text(before: str, marker: str) -> bool:
    is_in_a_sentence = any(map(str.isalpha, before[before.rfind("\n") + 1 :]))
    return marker.startswith("<ff:note") and (not is_in_a_sentence or bool(_CODE.search(before)))
