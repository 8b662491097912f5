"""A server's answer, read from its events by the codec of its format."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from fanfold.errors import InvalidInput, ModelError
from fanfold.formats import DONE, Completion, Delta, Reader, ServerEvent, Usage
from fanfold.message import Json
from fanfold.models.failures import Failure, failure
from fanfold.models.http import Transport


class Answer:
    """Whatever is wrong with it is raised as a ModelError."""

    def __init__(
        self,
        reader: Reader,
        transport: Transport,
        priced: Callable[[Json], Usage],
        on_delta: Callable[[Delta], object],
    ) -> None:
        self._reader, self._transport, self._url = reader, transport, transport.url
        self._priced, self._on_delta = priced, on_delta

    def add(self, events: Iterable[ServerEvent]) -> bool:
        """Says whether more may follow."""
        for event in events:
            if event.data == DONE:
                return False
            if event.data:
                with self._explained():
                    deltas = list(self._reader.add(self._transport.decoded(event.data)))
                if self._reader.error is not None:
                    raise failure(self._url, self._reader.error)
                for delta in deltas:
                    self._on_delta(delta)
        return True

    def completion(self) -> Completion:
        reader = self._reader
        if reader.finish is None:
            raise Failure(f"{self._url} stopped before the reply was finished")
        if reader.abandoned:
            raise ModelError(f"{self._url} gave up on the reply ({reader.abandoned})")
        for delta in reader.end():
            self._on_delta(delta)
        with self._explained():
            message, usage = reader.message(), self._priced(reader.usage)
        finish = "tool_calls" if reader.finish == "stop" and message.tool_calls else reader.finish
        return Completion(message, finish, usage, tuple(reader.logprobs))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, InvalidInput, LookupError, TypeError) as error:
            raise ModelError(f"{self._url} sent a malformed reply: {error!r}") from error
