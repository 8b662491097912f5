"""Checking what a program passes in: messages and settings."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from fanfold import limits
from fanfold.conversation.incoming import Said, as_openai
from fanfold.errors import InvalidInput
from fanfold.message import Message, Time
from fanfold.store import Layout

# Other writers wait for one batch, which takes a second or two.
_BATCH_MESSAGES = 2_500
_BATCH_CHARACTERS = 1_000_000
_LARGEST_BUDGET = 10**9


def parse(message: Said, at: Time | None = None) -> Message:
    first, *others = parse_all([message], at)
    if others:
        raise InvalidInput("this is several messages in the log's format: append it first")
    return first


def parse_all(said: Iterable[Said], at: Time | None = None) -> list[Message]:
    return [Message.parse(message, at).within_limit() for message in as_openai(said)]


def budget_setting(tokens: int) -> dict[str, Any]:
    if isinstance(tokens, bool) or not isinstance(tokens, int) or not 0 < tokens <= _LARGEST_BUDGET:
        raise InvalidInput(f"a budget is a whole number of tokens up to a billion, not {tokens!r}")
    return {"budget": tokens, "chosen_budget": tokens}


def in_batches(messages: Iterable[Said]) -> Iterator[tuple[list[Message], bool]]:
    """Each batch, and whether more follow."""
    batch: list[Message] = []
    characters = 0
    try:
        for number, message in enumerate(as_openai(messages), start=1):
            if len(batch) == _BATCH_MESSAGES or characters > _BATCH_CHARACTERS:
                yield batch, True
                batch, characters = [], 0
            try:
                checked = Message.parse(message).within_limit()
                batch.append(checked if checked.at else checked.labelled(dated=False))
            except InvalidInput as error:
                raise InvalidInput(f"message {number}: {error}") from None
            characters += len(batch[-1].full_text)
    except Exception:
        if batch:  # A one-way source cannot deliver these again.
            yield batch, False
        raise
    if batch:
        yield batch, False


def checked_settings(
    budget: int | None,
    system: str | None,
    layout: Layout | None,
    keep: Iterable[str] | None = None,
) -> dict[str, Any]:
    """The settings that were given, checked."""
    changes = {} if budget is None else budget_setting(budget)
    if system is not None:
        if not isinstance(system, str):
            raise InvalidInput(f"a system prompt must be text, not {type(system).__name__}")
        changes["system"] = system
    if layout is not None:
        if layout not in get_args(Layout):
            raise InvalidInput(f"a layout is 'steady' or 'fill', not {layout!r}")
        changes["layout"] = layout
    if keep is not None:
        patterns = tuple(keep) if isinstance(keep, Iterable) else (keep,)
        if isinstance(keep, str) or not all(isinstance(pattern, str) for pattern in patterns):
            raise InvalidInput(f"keep must be a list of tool names and paths, not {keep!r}")
        changes["keep"] = tuple(filter(None, patterns))
    return changes


def checked_tools(tools: Iterable[Mapping[str, Any]]) -> tuple[Any, ...]:
    try:
        copied = tuple(json.loads(json.dumps(list(tools))))
        named = all(isinstance(tool["function"]["name"], str) for tool in copied)
    except RecursionError:
        raise limits.too_deep("a tool") from None
    except (TypeError, ValueError, KeyError):
        named = False
    if named:
        limits.check_nesting(copied, "a tool")
        return copied
    raise InvalidInput(
        'each tool must be JSON shaped {"type": "function", "function": {"name": ...}}'
    )
