"""Trying again, for every caller that does. Pauses double, and a server's own request outranks."""

import random
import time
from collections.abc import Callable
from typing import Any

import tenacity


def policy(
    worth_it: Callable[[BaseException, int], bool],
    *,
    first_pause: float,
    longest_pause: float,
    on_retry: Callable[[BaseException, float], object] = lambda error, pause: None,
) -> dict[str, Any]:
    """The arguments for tenacity's `Retrying` or `AsyncRetrying`. The last error is raised.

    `worth_it` is given each error, and how many tries have failed.
    """
    doubling = tenacity.wait_exponential(multiplier=first_pause, max=longest_pause)

    def error(state: tenacity.RetryCallState) -> BaseException | None:
        return state.outcome.exception() if state.outcome else None

    def pause(state: tenacity.RetryCallState) -> float:
        asked: float | None = getattr(error(state), "retry_after", None)
        return doubling(state) * random.uniform(0.8, 1.2) if asked is None else asked

    def announce(state: tenacity.RetryCallState) -> None:
        if failure := error(state):
            on_retry(failure, state.upcoming_sleep)

    def again(state: tenacity.RetryCallState) -> bool:
        return (failure := error(state)) is not None and worth_it(failure, state.attempt_number)

    return {"retry": again, "wait": pause, "before_sleep": announce}


def retrying(
    worth_it: Callable[[BaseException, int], bool],
    *,
    sleep: Callable[[float], None] = time.sleep,
    **pauses: Any,
) -> tenacity.Retrying:
    return tenacity.Retrying(sleep=sleep, **policy(worth_it, **pauses))
