"""What a window knows of tool work: whether it is that, and a state that `memory.work` keeps."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Protocol, Self

from fanfold import harness, tuning
from fanfold.message import Message
from fanfold.store import Key, Measure


class Work(Protocol):
    """Where tool work stands, after the messages `through` one."""

    through: int
    tools: dict[str, int]
    """By name, the last message that called each of the latest tools. The latest is last."""

    def advanced(self, messages: Iterable[Message], keep: Sequence[str]) -> Self: ...
    def forgetting(self, through: int) -> Self: ...
    def encoded(self) -> bytes | None: ...


def is_work(
    messages: Mapping[int, Message], pinned: Container[int], measures: Mapping[Key, Measure]
) -> bool:
    """Whether they are mostly calls and results, or come from a client that is made for those."""
    if not (parts := [message for message in messages.values() if _is_part_of_a_step(message)]):
        return False
    if any(m.author != "tool" and harness.gives_rules(m.text) for m in parts[:4]):
        return True
    # A window that is only being labelled again has no measures.
    tokens = {item: each.tokens for (kind, item), each in measures.items() if kind == "message"}
    in_steps = sum(tokens.get(message.id, 0) for message in parts if message.id not in pinned)
    return in_steps >= sum(tokens.values()) * tuning.WORK_FROM


def _is_part_of_a_step(message: Message) -> bool:
    known: bool | None = message.memo.get("step part")
    if known is None:
        if message.role == "assistant":
            known = bool(message.tool_calls) or " SEARCH\n" in message.text
        else:
            known = message.author == "tool" or harness.gives_rules(message.text)
        message.memo["step part"] = known
    return known
