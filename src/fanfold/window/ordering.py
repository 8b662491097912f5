"""The order of turns. Whatever was logged or folded, strict chat templates accept the result:
a user turn comes first, roles alternate, and each call is followed by exactly one result.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from fanfold.message import Message, ToolCall
from fanfold.text.markup import notice
from fanfold.window import render
from fanfold.window.prompt import Segment

Block = list[Message]
"""A message, with its tool results if it made calls. A block folds or is pinned as one."""


class PairedResult(NamedTuple):
    message: Message
    call: ToolCall


class Aside(NamedTuple):
    """A client's own words after a result. They join that result, since no turn has ended."""

    message: Message


Item = Message | PairedResult | Aside | Segment
"""A segment here is a repair."""

_NO_RESULT = notice("no result was recorded; the outcome is unknown")


def blocks(messages: Iterable[Message]) -> list[Block]:
    found: dict[int, Block] = {}
    for message in messages:
        found.setdefault(message.call or message.id, []).append(message)
    return list(found.values())


def pairs(block: Block) -> list[tuple[ToolCall, Message | None]]:
    calls, unclaimed = block[0].tool_calls, block[1:]
    if len(calls) == len(unclaimed) == 1 and unclaimed[0].tool_call_id == calls[0].given_id:
        return [(calls[0], unclaimed[0])]
    paired = []
    for call in calls:
        result = next((r for r in unclaimed if r.tool_call_id == call.given_id), None)
        unclaimed = [other for other in unclaimed if other is not result]
        paired.append((call, result))
    return paired


def caller(newest_first: Iterable[Message], result: Message) -> int | None:
    """The latest message with a call that still waits for this result."""
    results: list[Message] = []
    for message in newest_first:
        if message.call:
            results.append(message)
        elif message.tool_calls:
            block = [message, *(r for r in reversed(results) if r.call == message.id)]
            if any(c.given_id == result.tool_call_id and not r for c, r in pairs(block)):
                return message.id
    return None


def repaired(
    window: list[Block], pins: list[Message], *, opened: bool, pinned_request: int | None
) -> Iterator[Item]:
    """Put the blocks in order. `opened` says that a user turn already stands before them."""
    role = "user" if opened else None
    asked = 0  # The previous message, if it was a user's.

    for block in window:
        head = block[0]
        if head.role == "assistant":
            if role is None:
                yield _repair("opening", "user", "(start)")
        elif role == "tool" and head.author == "client" and not head.attachments:
            yield Aside(head)
            continue
        elif role == "tool":
            yield _repair(f"before-m{head.id}", "assistant", "(turn ended)")
        elif 0 < asked < head.last_reply:
            # Its reply is folded, and without this the request would read as still open.
            yield _repair(f"before-m{head.id}", "user", "<ff:answered/>")
        yield head
        role, asked = render.role_in_prompt(head), head.id if head.author == "person" else 0
        for index, (call, result) in enumerate(pairs(block) if head.tool_calls else ()):
            if result:
                yield PairedResult(result, call)
            else:
                its = (p.id for p in pins if (p.call, p.tool_call_id) == (head.id, call.given_id))
                text = next((notice(f"see #{pin}, pinned above") for pin in its), _NO_RESULT)
                yield render.result(_repair(f"m{head.id}-{index}", "tool", text), call)
            role = "tool"

    if pinned_request and window:
        if role == "tool":
            yield _repair("before-request", "assistant", "(turn ended)")
        yield _repair("request", "user", notice(f"reply to #{pinned_request}, pinned above"))


@lru_cache(maxsize=1024)
def _repair(name: str, speaker: str, text: str) -> Segment:
    return Segment(name, "repair", 0, speaker, (text,))
