"""Waiting for a model: for as long as its server is away, but never past a pause or a stop."""

import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from fanfold.agent.controls import State
from fanfold.agent.driver import POLL_SECONDS, Driver
from fanfold.models import Completion, Delta, Model, Profile, Request
from fanfold.models.failures import Failure

T = TypeVar("T")

FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_DOUBTFUL_TRIES = 10


class Interruptible(Model):
    """A model whose waits happen in a thread, since a server can be silent for minutes."""

    def __init__(self, model: Model, heed: Callable[[], None]) -> None:
        self.name = model.name
        self.latest: Completion | None = None
        """What the last call gave, even if `turns` found it empty."""
        self.thinking: bool | None = None
        self.expects_call = False
        self._model, self._heed = model, heed
        self._profile: Profile | None = None

    def profile(self) -> Profile:
        if self._profile is None:
            (self._profile,) = self._relayed(lambda: [self._model.profile()])
        return self._profile

    def stream(self, request: Request) -> Generator[Delta | Completion, None, None]:
        thinking = self.thinking if request.thinking is None else request.thinking
        request = replace(request, thinking=thinking, expects_call=self.expects_call)
        with closing(self._relayed(lambda: self._model.stream(request))) as events:
            for event in events:
                if isinstance(event, Completion):
                    self.latest = event
                yield event

    def count(self, request: Request) -> int | None:
        return self._model.count(request)

    def worst_case(self, prompt_tokens: int, reply_tokens: int) -> float:
        return self._model.worst_case(prompt_tokens, reply_tokens)

    def _relayed(self, produce: Callable[[], Iterable[T]]) -> Generator[T, None, None]:
        items: queue.SimpleQueue[tuple[T] | BaseException | None] = queue.SimpleQueue()
        abandoned = threading.Event()

        def relay() -> None:
            try:
                for item in produce():
                    if abandoned.is_set():
                        break  # Dropping the stream hangs up.
                    items.put((item,))
                items.put(None)
            except BaseException as error:
                items.put(error)

        self._heed()
        threading.Thread(target=relay, daemon=True).start()
        try:
            while True:
                try:
                    item = items.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    self._heed()
                    continue
                if item is None:
                    return
                if isinstance(item, BaseException):
                    raise item
                if isinstance(item[0], Delta):
                    self._heed()
                yield item[0]
        finally:
            abandoned.set()


def outlasting(driver: Driver, call: Callable[[], T]) -> T:
    """Make a call, again and again while the server is down, busy or breaking off."""
    pause = FIRST_PAUSE
    for tries in itertools.count():
        try:
            result = call()
            break
        except Failure as error:
            doubtful = error.status is None and tries < _DOUBTFUL_TRIES
            if not (error.transient or doubtful):
                raise
            if not tries:
                driver.announce(State.WAITING, str(error))
            driver.sleep(max(pause, error.retry_after or 0))
            pause = min(pause * 2, _LONGEST_PAUSE)
    if tries and driver.state() is State.WAITING:
        driver.announce(State.WORKING)
    return result
