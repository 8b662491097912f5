"""A model call under the daily cap. Every reservation is settled, however the call ends."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime

from fanfold.errors import InvalidInput, ModelError
from fanfold.models import Completion, Delta, Model, Request
from fanfold.store import spending
from fanfold.store.commit import Commit
from fanfold.store.spending import Reservation
from fanfold.window.keeper import Keeper

DAILY_CAP = 5.0
"""US dollars a day, across all of a store's conversations, unless the caller says otherwise."""

# The prompt's size may be only an estimate, and the worst case must not be.
_PROMPT_MARGIN = 1.25


def worst_case(model: Model, tokens: int) -> float:
    """The most that a reply to a prompt of this size could cost."""
    return model.worst_case(int(tokens * _PROMPT_MARGIN), model.profile().reply_tokens)


class Call:
    def __init__(
        self,
        keeper: Keeper,
        model: Model,
        purpose: str,
        tokens: int,
        cap: float,
        earlier: Reservation | None,
    ) -> None:
        if not cap >= 0:
            raise InvalidInput(f"the daily cap is an amount of dollars, 0 or more, not {cap!r}")
        self._model = model
        self._database = keeper.database
        self._cost = 0.0
        self._reservation = None
        self._worst = worst_case(model, tokens)
        self.text = ""
        """What has streamed so far."""
        if self._worst or earlier:
            with self._database.writing() as connection:
                if earlier:  # Exchanged in one transaction, so that nobody can take its place.
                    spending.settle(connection, earlier, 0)
                self._reservation = spending.reserve(
                    connection, keeper.conversation, datetime.now(UTC), purpose, self._worst, cap
                )

    def run(
        self, request: Request, on_delta: Callable[[Delta], object] | None = None
    ) -> Completion:
        with closing(self._model.stream(request)) as events:
            for event in events:
                self._cost = self._worst  # It has begun, so it is charged even if it is cut off.
                if isinstance(event, Completion):
                    self._cost = self._worst if event.usage.cost is None else event.usage.cost
                    return event
                self.text += event.text
                if on_delta:
                    on_delta(event)
        raise ModelError(f"{self._model.name} stopped before finishing its reply")

    def settle(self, commit: Commit | None = None) -> None:
        """Record the cost in this commit, or else alone. Only the first to be committed counts."""
        if self._reservation:
            with nullcontext(commit.connection) if commit else self._database.writing() as open_:
                spending.settle(open_, self._reservation, self._cost)


@contextmanager
def paid_call(
    keeper: Keeper,
    model: Model,
    purpose: str,
    tokens: int,
    cap: float,
    earlier: Reservation | None = None,
) -> Iterator[Call]:
    """Reserve, and afterwards settle unless the caller did so in a commit of its own."""
    call = Call(keeper, model, purpose, tokens, cap, earlier)
    try:
        yield call
    finally:
        call.settle()
