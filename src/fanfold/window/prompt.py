"""A prompt and its segments.

Receipts keep segments as they were rendered, so `_assemble` is part of the store's format: it may
learn new things, but must always turn the same segments into the same bytes.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

from fanfold.errors import NotFound
from fanfold.message import THINKING_FIELDS, Json

Part = str | Json

_TAIL_KINDS = ("batch", "gauge", "state")


@dataclass(frozen=True)
class Segment:
    """One part of a prompt."""

    id: str
    """Unique in its prompt: `system`, `tools`, `m12` for a message, `s3`, `recall` and so on."""
    kind: str
    """System, tools, pin, directive, summary, message, recall, batch, gauge, state or repair."""
    tokens: int
    """With its labels and its share of the chat template."""
    role: str
    """The role of the turn that carries it."""
    parts: tuple[Part, ...]
    """Its text in pieces, with any images between them."""
    sources: tuple[int, ...] = ()
    """The ids of the messages that it shows or quotes."""
    fields: Json = field(default_factory=dict, hash=False)
    """What it adds to its turn besides content, such as `tool_calls`."""
    bound_to: str | None = None
    """Its signed thinking is sent only after the prompt with this checksum."""

    @cached_property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @cached_property
    def memo(self) -> dict[str, Any]:
        """For what is worked out from it. A segment lasts from one prompt to the next."""
        return {}


class Turn:
    """One message of a prompt. Later prompts share it, so it must not be changed."""

    def __init__(self, message: Json) -> None:
        self.message = message
        self.memo: dict[object, Any] = {}

    @cached_property
    def written(self) -> bytes:
        return json.dumps(self.message).encode()

    def copy(self) -> Json:
        return {key: _copied(value) for key, value in self.message.items()}


@dataclass(frozen=True)
class Prompt:
    """What a model is sent."""

    segments: tuple[Segment, ...]
    budget: int
    estimated: bool
    """Whether any of the counts is an estimate, for want of the model's tokenizer."""
    abridged: bool = field(default=False, compare=False)
    """Whether anything was folded or cut short to make it. A receipt does not keep this."""
    relayed: tuple[Json, ...] | None = field(default=None, hash=False)
    """The messages as the proxy sent them, in its client's format."""
    seq: int = field(default=0, compare=False)
    """The latest commit when its text was read. A purge after that may have taken some of it."""

    @cached_property
    def tokens(self) -> int:
        return sum(segment.tokens for segment in self.segments)

    @property
    def tail(self) -> tuple[Segment, ...]:
        """The last segments, which the next prompt will not repeat."""
        return tuple(s for s in self.segments[-3:] if s.id == "recall" or s.kind in _TAIL_KINDS)

    @cached_property
    def messages(self) -> list[Json]:
        """OpenAI-shaped and ready to send, unless they were relayed in another format."""
        if self.relayed is not None:
            return list(self.relayed)
        return [turn.copy() for turn in self.turns]

    @cached_property
    def turns(self) -> list[Turn]:
        return _assemble(self._written_tools, self.segments)

    @cached_property
    def tools(self) -> list[Json]:
        return [tool for s in self.segments if s.kind == "tools" for tool in json.loads(s.text)]

    @property
    def _written_tools(self) -> bytes:
        for segment in self.segments[:2]:
            if segment.kind == "tools":
                if "written" not in segment.memo:
                    segment.memo["written"] = json.dumps(json.loads(segment.text)).encode()
                return bytes(segment.memo["written"])
        return b"[]"

    @property
    def checksum(self) -> str:
        if self.relayed is None:
            written = [turn.written for turn in self.turns]
        else:
            written = [json.dumps(message).encode() for message in self.relayed]
        return _checksum(hashlib.sha256(b"".join([self._written_tools, *written])))

    def as_of(self, seq: int) -> "Prompt":
        """The same, with its text known to be unpurged at that commit."""
        return self if seq == self.seq else replace(self, seq=seq)

    def without(self, segment_id: str) -> "Prompt":
        """The same prompt less one segment, and still well formed.

        A call takes its results with it. A turn that the order of roles cannot do without is
        left in place with its text removed.
        """
        gone = next((segment for segment in self.segments if segment.id == segment_id), None)
        if gone is None:
            known = ", ".join(segment.id for segment in self.segments)
            raise NotFound(f"this prompt has no segment {segment_id!r}; it has {known}")
        index = self.segments.index(gone)
        before, after = list(self.segments[:index]), list(self.segments[index + 1 :])
        if "tool_calls" in gone.fields:
            while after and after[0].role == "tool" and "tool_call_id" in after[0].fields:
                del after[0]
            if before[-1].role != "tool":  # What rode on the last result needs another turn.
                riding = list(takewhile(lambda segment: segment.role == "tool", after))
                after[: len(riding)] = (replace(segment, role="user") for segment in riding)
        neighbours = [segment.role for segment in before[-1:] + after[:1]]
        if "tool_call_id" in gone.fields:
            before.append(Segment("gap", "repair", 0, "tool", ("…",), fields=gone.fields))
        elif (gone.role == "user" and "user" not in neighbours) or neighbours == ["tool", "user"]:
            before.append(Segment("gap", "repair", 0, gone.role, ("…",)))
        return replace(self, segments=(*before, *after), relayed=None)


def _assemble(tools: bytes, segments: Iterable[Segment]) -> list[Turn]:
    """Join neighbours of one role into one turn, since many templates make roles alternate."""
    groups: list[list[Segment]] = []
    for segment in segments:
        if segment.kind == "tools":
            continue
        if groups and groups[-1][0].role == segment.role and "tool_call_id" not in segment.fields:
            groups[-1].append(segment)
        else:
            groups.append([segment])

    turns: list[Turn] = []
    so_far, hashed = hashlib.sha256(tools), 0
    for group in groups:
        turn = _turn_of(group)
        if group[-1].bound_to:
            unhashed = (earlier.written for earlier in turns[hashed:])
            so_far.update(b"".join(unhashed))
            hashed = len(turns)
            if len(group) > 1 or _checksum(so_far) != group[-1].bound_to:
                turn = Turn({k: v for k, v in turn.message.items() if k not in THINKING_FIELDS})
        turns.append(turn)
    return turns


def _turn_of(group: list[Segment]) -> Turn:
    first = group[0]
    turn: Turn | None
    others, turn = first.memo.get("turn", (None, None))
    if turn is None or others != group[1:]:
        fields = group[-1].fields or first.fields
        turn = Turn({"role": first.role, "content": _content(group)} | fields)
        first.memo["turn"] = group[1:], turn
    return turn


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list | tuple) else value


def _content(turn: list[Segment]) -> str | list[Json]:
    parts: list[Part] = []
    for segment in turn:
        if parts and segment.parts:
            parts.append("\n\n")
        parts += segment.parts
    content: list[Json] = []
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, str)):
        if not is_text:
            content += (part for part in run if isinstance(part, dict))
        elif (text := "".join(map(str, run))).strip() or not content:
            content.append({"type": "text", "text": text})
    if all(isinstance(part, str) for part in parts):
        return content[0]["text"] if content else ""
    return content


def _checksum(hashed: "hashlib._Hash") -> str:
    return hashed.hexdigest()[:32]
