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

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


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

    @property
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
        return _assemble(self.tools, self.segments)

    @cached_property
    def tools(self) -> list[Json]:
        return [tool for s in self.segments if s.kind == "tools" for tool in json.loads(s.text)]

    @property
    def checksum(self) -> str:
        return _checksum(_hash_of([self.tools, *self.messages]))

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


def _assemble(tools: list[Json], segments: Iterable[Segment]) -> list[Json]:
    """Join neighbours of one role into one turn, since many templates make roles alternate."""
    turns: list[list[Segment]] = []
    for segment in segments:
        if segment.kind == "tools":
            continue
        if turns and turns[-1][0].role == segment.role and "tool_call_id" not in segment.fields:
            turns[-1].append(segment)
        else:
            turns.append([segment])

    messages: list[Json] = []
    so_far, hashed = _hash_of([tools]), 0
    for turn in turns:
        message: Json = {"role": turn[0].role, "content": _content(turn)}
        message |= json.loads(json.dumps(turn[-1].fields or turn[0].fields))
        if turn[-1].bound_to:
            so_far, hashed = _hash_of(messages[hashed:], so_far), len(messages)
            if len(turn) > 1 or _checksum(so_far) != turn[-1].bound_to:
                message = {key: message[key] for key in message if key not in THINKING_FIELDS}
        messages.append(message)
    return messages


def _content(turn: list[Segment]) -> str | list[Json]:
    parts: list[Part] = []
    for segment in turn:
        if parts and segment.parts:
            parts.append("\n\n")
        parts += segment.parts
    content: list[Json] = []
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, str)):
        if not is_text:
            content += json.loads(json.dumps(list(run)))
        elif (text := "".join(map(str, run))).strip() or not content:
            content.append({"type": "text", "text": text})
    if all(isinstance(part, str) for part in parts):
        return content[0]["text"] if content else ""
    return content


def _hash_of(values: Iterable[object], onto: "hashlib._Hash | None" = None) -> "hashlib._Hash":
    onto = onto or hashlib.sha256()
    for value in values:
        onto.update(json.dumps(value).encode())
    return onto


def _checksum(hashed: "hashlib._Hash") -> str:
    return hashed.hexdigest()[:32]
