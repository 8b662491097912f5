"""Commands that a person gives fanfold in a client's chat, such as `ff status`.

A client sends them again with its history, so they and their answers are taken out of each
request. The text of `ff pin` stays, as a message by itself.
"""

import json
import re
from typing import NamedTuple

from msgspec import Raw

from fanfold import harness
from fanfold.formats.body import COMMAND_SIGN, parse
from fanfold.message import Json

ANSWER = "[fanfold] "
"""Begins each answer."""

_COMMAND = re.compile(r"ff (?:(status|fold|help)|(pin|unpin|keep)(?:\s+(\S.*))?)", re.DOTALL)
_QUOTED = re.compile(r"(?m)^ff (?:(?:status|fold|help)$|pin |(?:unpin|keep) .*)")


class Command(NamedTuple):
    name: str
    argument: str


class Commands(NamedTuple):
    items: list[Raw]
    """The history without them. One that still needs an answer is left, unless it is a pin."""
    answered: list[Command]
    waiting: Command | None


def taken_from(items: list[Raw]) -> Commands:
    kept: list[Raw] = []
    answered: list[Command] = []
    waiting, answer = None, -1
    for position, raw in enumerate(items):
        found = _split(parse(raw)) if COMMAND_SIGN in bytes(raw) else None
        if found is None:
            kept += [raw] if position != answer else []
            continue
        command, rest = found
        # A client's own notes may stand between a person's turn and the reply.
        later = ((index, parse(items[index])) for index in range(position + 1, len(items)))
        index, following = next(((i, item) for i, item in later if not _is_note(item)), (-1, None))
        is_answered = _role(following) == "assistant" and _text(following).startswith(ANSWER)
        is_pin = command.name == "pin" and command.argument
        if following is None:
            waiting = command
        elif is_answered:
            answered.append(command)
            answer = index
        if (following is None and not is_pin) or not (
            is_answered or _role(following) in ("", "user")
        ):
            kept.append(raw)
            continue
        pinned = {"role": "user", "content": command.argument} if is_pin else None
        kept += (Raw(json.dumps(item)) for item in (rest, pinned) if item)
    return Commands(kept, answered, waiting)


def without_lines(text: str) -> str:
    """For a client's own request, such as for a title, which may quote what the person typed."""
    return _QUOTED.sub("", text)


def _split(item: Json) -> tuple[Command, Json | None] | None:
    """A command, and what else its turn holds. It must be a whole part, and all the person said."""
    if _role(item) != "user":
        return None
    parts = _parts(item)
    for part in parts:
        if match := _COMMAND.fullmatch(_text_of(part).rstrip()):
            others = [other for other in parts if other is not part]
            turn = harness.read("\n".join(map(_text_of, others)))
            is_attached = any(not (_text_of(p) or p.get("type") == "tool_result") for p in others)
            if turn.words or turn.rules or turn.is_output or is_attached:
                return None
            command = Command(match[1] or match[2], match[3] or "")
            return command, item | {"content": others} if others else None
    return None


def _role(item: Json | None) -> str:
    if item is None:
        return ""
    return str(item.get("role", "tool")) if isinstance(item, dict) else "tool"


def _is_note(item: Json) -> bool:
    return _role(item) in ("system", "developer")


def _parts(item: Json) -> list[Json]:
    content = item.get("content")
    if isinstance(content, list):
        return [part for part in content if isinstance(part, dict)]
    return [{"type": "text", "text": content}]


def _text_of(part: Json) -> str:
    text = part.get("text")
    return text if isinstance(text, str) and str(part.get("type")).endswith("text") else ""


def _text(item: Json | None) -> str:
    return "".join(map(_text_of, _parts(item or {})))
