"""Labels around text, and what keeps text from passing for a label or a turn.

fanfold's own markup is in tags that start `<ff:`. Logged text can never contain one by the time
it reaches a prompt, so it cannot close the wrapper that it is in, or open another.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from functools import lru_cache

from fanfold.message import ROLES, Json, Message
from fanfold.text import dates

# Servers turn these into real control tokens, which open or close a turn. Others, such as `<s>`,
# can forge nothing, and are common in code.
_CONTROL_TEXT = re.compile(
    r"""
      < (?= [|｜][^\s<>]{1,60}> | \w{1,30}[|｜]> | /?ff: | </?SYS>>
          | /?(?:tool_response|(?:start|end|begin)_of_\w+|SPECIAL_\d+|extra_id_\d+
                |(?:seed|minimax):\w+)> )
    | \[ (?= /?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\] )
    """,
    re.VERBOSE,
)
_ESCAPE = re.compile(r"(?<=[<\[])(?:\u200b|\\u200[bB])")
_HALF_AN_ESCAPE = re.compile(r"(?<=[<\[])\\(?:u(?:20{0,2})?)?\Z")
_ZERO_WIDTH_SPACE = "\u200b"
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_NOT_IN_NAMES = re.compile(r"[\s:#<>\x00-\x1f]+")
_LONGEST_NAME = 40


def valid(text: str) -> str:
    """Replace NUL and halves of surrogate pairs, which servers refuse."""
    try:
        text.encode()  # Many times quicker than a search for surrogates.
    except UnicodeEncodeError:
        return _NOT_TEXT.sub("\ufffd", text)
    return text.replace("\0", "\ufffd")


def escape(text: str) -> str:
    """The same text to a reader, but with no control token or label in it for a tokenizer."""
    text = valid(text)
    if "<" not in text and "[" not in text:
        return text
    text = _CONTROL_TEXT.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
    # This ends a turn in some templates. After its opening tag it is HTML.
    before, tag, after = text.partition("<s>")
    return before.replace("</s>", f"<{_ZERO_WIDTH_SPACE}/s>") + tag + after


def unescape(text: str) -> str:
    """Undo `escape` in text, or in JSON, that a model copied from its prompt."""
    return _ESCAPE.sub("", text)


class Unescaper:
    """`unescape`, for a text that arrives in pieces."""

    def __init__(self, *, is_json: bool = False) -> None:
        self._is_json = is_json
        self._last = self._held = ""

    def feed(self, piece: str) -> str:
        text, skipped = unescape(self._last + self._held + piece), len(self._last)
        half = _HALF_AN_ESCAPE.search(text) if self._is_json else None
        end = half.start() if half else len(text)
        self._last, self._held = text[:end][-1:], text[end:]
        return text[skipped:end]


def is_escaped(text: str) -> bool:
    return bool(_ESCAPE.search(text))


def notice(text: str) -> str:
    return f"<ff:note>{text}</ff:note>"


GAP = notice("omitted")
"""Stands for text that is left out, where there is no room to say which."""


def not_shown(part: Json) -> str:
    return notice(f"{'an image' if 'image' in part['type'] else 'an attachment'} is not shown")


def speaker(message: Message) -> str:
    return _label((message.name or "")[:_LONGEST_NAME], message.role)


@lru_cache(maxsize=256)
def _label(given: str, role: str) -> str:
    name = _NOT_IN_NAMES.sub(" ", given).strip()
    if not name or name == role:
        return role
    could_mislead = name.casefold() in ROLES or role not in ("user", "assistant")
    return escape(f"{name} ({role})" if could_mislead else name)


def said(label: str, text: str, separator: str = ": ") -> str:
    """Label escaped text, fencing it if one of its lines could pass for another speaker's."""
    if _LINE_BREAK.search(text):
        return f"{label}{separator}<ff:text>\n{text}\n</ff:text>"
    return f"{label}{separator}{text}"


def day_of(message: Message) -> date:
    assert message.at, "the log gives every message a time"
    return message.at.date()


def citation(message: Message, text: str, *, with_id: bool = True) -> str:
    """Escaped text from a message, as a line with its id, its speaker and any dates it means."""
    line = said(f"#{message.id} {speaker(message)}" if with_id else speaker(message), text)
    return f"{line}{date_hints(message, text)}\n"


def date_hints(message: Message, text: str) -> str:
    return dates.hints(text, day_of(message)) if message.dated else ""


def passages(message: Message, spans: Iterable[tuple[int, int]]) -> str:
    """Stretches of a message's text. Talk is quoted with ellipses, and all else with markers."""
    text, pieces, position = message.full_text, [], 0
    is_talk = not (message.role in ("tool", "function") or message.tool_calls or _has_code(text))
    gap = "…" if is_talk else GAP
    for start, end in spans:
        if text[position:start].strip():
            pieces.append(gap)
        pieces.append(escape(text[start:end]))
        position = end
    if text[position:].strip():
        pieces.append(gap)
    return " ".join(pieces)


def _has_code(text: str) -> bool:
    return "```" in text or "\n    " in text or "\n\t" in text


def day_heading(message: Message) -> str:
    return f"[{dates.spell(day_of(message)) if message.dated else 'undated'}]\n"


def by_day(lines: Iterable[tuple[Message, str]]) -> Iterator[str]:
    """Put lines in log order, under a heading for each day."""
    heading = "[undated]\n"  # Needed only after a date.
    for message, line in sorted(lines, key=lambda pair: pair[0].id):
        if heading != (heading := day_heading(message)):
            yield heading
        yield line
