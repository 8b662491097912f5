"""What a reply amounts to. Only a whole call runs, and no botched one passes for an answer."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from fanfold.formats import split_thinking
from fanfold.message import Json, ToolCall
from fanfold.models import Completion

CUT_OFF = (
    "Your reply was cut off at its length limit, so nothing was run. "
    "Try again with less: write a long file in parts."
)
NOT_A_CALL = "That was written as text, so nothing was run. Reply with a real tool call only."
EMPTY = "Your reply held no text and no tool call, so nothing was run. Call a tool."
UNPARSED = "Your tool call was not valid JSON or was cut off, so nothing was run. Try again."
NUDGE = (
    "Words alone do nothing. Take the next step, or call finish if the goal is done or you are "
    "stuck. Reply with a tool call only."
)

_TAGGED = re.compile(r"<\u200b?/?(?:tool_call|function[=_ >]|invoke\b)|\[\u200b?TOOL_CALLS\]")
_OPENS_A_CALL = re.compile(r'\{\s*"(?:name|tool|function|type|arguments|parameters)"\s*:')
_SHELL_BLOCK = re.compile(r"```(?:bash|sh|shell|console)\b")
_DONE = re.compile(
    r"^\W*(?:all |i am |i'm |i have )?(?:done|finished|completed?)\s*(?:[.!:]|$)"
    r"|\b(?:goal|task|work|everything)(?: is| has been| was)?(?: now| all| successfully)?"
    r" (?:done|finished|completed?|achieved|accomplished|met|reached)\b"
    r"|\b(?:finished|completed|achieved|accomplished) the (?:goal|task)\b",
    re.IGNORECASE,
)
_STUCK = re.compile(r"^\W*stuck\b|\bi(?: am|'m) stuck\b", re.IGNORECASE)
_NOT_YET = re.compile(
    r"\b(?:not|once|until|when|if|whether|next|will|shall|let me|let's|yet|almost|but)\b"
    r"|\b(?:first|second|part|partly|half|none|some|most|still|remain(?:s|ing)?|moving on)\b"
    r"|\b(?:fail\w*|errors?|broken|except|unable|cannot|untested)\b|n't|'ll|\?",
    re.IGNORECASE,
)


def arguments_of(call: ToolCall) -> Json | None:
    """None unless they are a whole JSON object. Raw line breaks in a string are let by."""
    try:
        values = json.loads(call.arguments, strict=False)
        values = json.loads(values, strict=False) if isinstance(values, str) else values
    except (ValueError, RecursionError):
        return None
    return values if isinstance(values, dict) else None


def command_of(call: ToolCall) -> str:
    arguments = arguments_of(call) if call.name == "bash" else None
    return str((arguments or {}).get("command", ""))


def written_call(completion: Completion, tools: Collection[str], *, answering: bool) -> Json | None:
    """The one whole call that a reply spelled out as JSON: its name and arguments."""
    text = split_thinking(completion.message.text).text
    if completion.finish == "length" or (answering and not _TAGGED.search(text)):
        return None  # An answer may be quoting what it ran.
    found = [(name, values) for name, values in _written_calls(text) if name in tools]
    if len(found) != 1:
        return None
    return {"name": found[0][0], "arguments": json.dumps(found[0][1], ensure_ascii=False)}


def fault(completion: Completion, tools: Collection[str], *, answering: bool) -> str | None:
    """What is wrong with a reply that made no call, if it is not just words."""
    text = completion.message.text
    if _TAGGED.search(text):
        return CUT_OFF if completion.finish == "length" else NOT_A_CALL
    if answering and text.strip():
        return None
    if completion.finish == "length":
        return CUT_OFF
    names = "|".join(map(re.escape, tools))
    spelled = re.search(rf"\b(?:{names})\(|[\"'](?:{names}|command)[\"']\s*[:,]", text)
    if spelled or _SHELL_BLOCK.search(text):
        return NOT_A_CALL
    return None if text.strip() else EMPTY


def says_done(text: str) -> bool:
    return bool(_DONE.search(text)) and not _NOT_YET.search(text)


def says_stuck(text: str) -> bool:
    return bool(_STUCK.search(text))


def _written_calls(text: str) -> Iterator[tuple[str, Json]]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while opening := _OPENS_A_CALL.search(text, position):
        try:
            written, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            return  # What follows may be inside the broken one.
        inner: Any = written.get("function")
        written = inner if isinstance(inner, dict) else written
        name = written.get("name") or written.get("tool") or inner
        values = written.get("arguments", written.get("parameters"))
        if isinstance(values, str):
            values = arguments_of(ToolCall("", "", values, None))
        if isinstance(name, str) and isinstance(values, dict):
            yield name, values
