"""The library's entry points: a store of conversations, and turns in them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Self

from fanfold import turns
from fanfold.conversation import (
    Conversation,
    Said,
    View,
    checked_settings,
    checked_tools,
    open_conversation,
    parse,
    receipts,
    repair,
    upgrade,
)
from fanfold.errors import InvalidInput
from fanfold.memory import embedder
from fanfold.models import Delta, Model
from fanfold.purge import Purge, Purging
from fanfold.store import Database, Layout, spending, verify
from fanfold.turns import DAILY_CAP, CallOptions, Reply
from fanfold.window import Tokenizer


def open(location: str | os.PathLike[str]) -> "Store":
    """Open or create a store at a path or a postgresql:// URL."""
    return Store(location)


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.database = Database(os.fspath(location))
        upgrade(self.database)

    def __repr__(self) -> str:
        return f"<Store {self.database.location!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def __contains__(self, name: str) -> bool:
        try:
            return self.database.find(name) is not None
        except InvalidInput:
            return False

    def conversation(
        self,
        name: str,
        *,
        budget: int | None = None,
        system: str | None = None,
        layout: Layout | None = None,
        tools: Iterable[Mapping[str, Any]] | None = None,
        tokenizer: Callable[[str], int] | None = None,
        semantic: bool | None = None,
    ) -> Conversation:
        """Create or resume a conversation. A setting that is left out stays as it was."""
        changes = checked_settings(budget, system, layout)
        if semantic is not None:
            changes["semantic"] = bool(semantic)
        if semantic:
            embedder()  # Fails now, with nothing changed, if it cannot be had.
        if tools is not None:
            changes["tools"] = checked_tools(tools)
        if tokenizer is not None and not callable(tokenizer):
            raise InvalidInput("a tokenizer must be a function from text to a token count")
        counter = None if tokenizer is None else Tokenizer(tokenizer)
        return open_conversation(self.database, name, counter, changes)

    def conversations(self) -> list[Conversation]:
        """Oldest first."""
        return [
            Conversation(self.database, conversation, name)
            for conversation, name in self.database.names().items()
        ]

    def spent_today(self) -> float:
        """US dollars since midnight UTC, with calls under way counted at their worst case."""
        with self.database.reading() as connection:
            return spending.spent_today(connection, datetime.now(UTC))

    def purge(
        self,
        secret: str | None = None,
        *,
        conversation: str | None = None,
        message: int | None = None,
        dry_run: bool = False,
    ) -> Purge:
        """Remove a secret from everywhere, or a conversation, or one of its messages, for good."""
        purging = Purging(self.database, secret, conversation, message)
        return purging.preview if dry_run else purging.run()

    def verify(self) -> list[str]:
        """Check views, indexes, receipts and text. An empty list means that all is well."""
        problems = list(self._found("the store", self._file_problems()))
        for conversation, name in self.database.names().items():
            problems += self._found(name, self._log_problems(conversation))
        return problems

    def repair(self) -> list[str]:
        """Rebuild each damaged window and index from the log, and say what was done."""
        return list(repair(self.database))

    def _file_problems(self) -> Iterator[str]:
        with self.database.reading() as connection:
            yield from verify.file_problems(connection)

    def _log_problems(self, conversation: int) -> Iterator[str]:
        with self.database.log(conversation) as log:
            yield from verify.log_problems(log)
            yield from receipts.problems(log)

    @staticmethod
    def _found(where: str, problems: Iterator[str]) -> Iterator[str]:
        try:
            yield from (f"{where}: {problem}" for problem in problems)
        except Exception as error:  # A damaged row can fail in any way.
            yield f"{where}: could not be checked to the end: {error}"


def ask(
    chat: Conversation,
    message: Said | None,
    model: Model,
    *,
    on_delta: Callable[[Delta], object] | None = None,
    summariser: Model | None = None,
    daily_cap: float = DAILY_CAP,
) -> Reply:
    """Say something, and log the model's reply with its receipt.

    With None for the message, the model answers the log as it stands, as after a tool's result.
    """
    _check(model)
    if message is not None:
        turns.say(chat, parse(message))
    options = CallOptions(daily_cap=daily_cap, on_delta=on_delta, summariser=summariser)
    return turns.turn(chat, model, View(), options)


def resend(
    chat: Conversation,
    reply_id: int,
    model: Model,
    *,
    without: str,
    on_delta: Callable[[Delta], object] | None = None,
    daily_cap: float = DAILY_CAP,
) -> Reply:
    """Send a past reply's prompt again with one segment left out.

    The answer is kept with that reply's receipt, and never enters the window.
    """
    _check(model)
    options = CallOptions(daily_cap=daily_cap, on_delta=on_delta)
    return turns.alternative(chat, model, reply_id, without, options)


def _check(model: Model) -> None:
    if not isinstance(model, Model):
        raise InvalidInput(f"{model!r} is not a model: make one with fanfold.models.load(...)")
