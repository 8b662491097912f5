"""Noticing a server whose cache is lost whenever the last prompt's tail is removed.

A model with recurrent layers can resume only from a checkpoint, so for it recall must stay in the
prompt. One number holds the evidence. It counts the prompts in a row that missed the cache.
"""

from fanfold import tuning
from fanfold.window import Prompt

_DEAR = 2
_NO_HELP = 4
"""Prompts that only grew missed too, so the tail was not the cause."""
_START_OVER = -50


def tail_is_dear(misses: int) -> bool:
    return misses >= _DEAR


def misses_after(misses: int, last: Prompt, prompt: Prompt, counted: int, cached: int) -> int:
    """`last` is the conversation's prompt before this one. The counts are the server's."""
    repeated = last.segments[: len(last.segments) - len(last.tail)]
    tokens = sum(segment.tokens for segment in repeated) * min(1, counted / prompt.tokens)
    pairs = zip(repeated, prompt.segments, strict=False)
    is_repeated = all(old.id == new.id and old.parts == new.parts for old, new in pairs)
    if tokens < tuning.LEAST_CACHED or not is_repeated:
        return misses
    has_missed = cached < tokens * (1 - tuning.CACHE_SLACK)
    if tail_is_dear(misses):
        if not has_missed:
            return _DEAR
        return misses + 1 if misses + 1 < _NO_HELP else _START_OVER
    if not last.tail:
        return misses
    return misses + 1 if has_missed else min(0, misses)
