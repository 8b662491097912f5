"""A store, as programs see it."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Self, get_args

from fanfold import sizes
from fanfold.errors import InvalidInput
from fanfold.store import spending, verify
from fanfold.store.database import Database
from fanfold.store.records import Layout
from fanfold.window import receipts
from fanfold.window.conversation import Conversation, budget_setting
from fanfold.window.keeper import Keeper
from fanfold.window.purge import Purge, Purging
from fanfold.window.recall.semantic import embedder
from fanfold.window.repair import repair
from fanfold.window.tokens import Tokenizer


def open(location: str | os.PathLike[str]) -> "Store":
    """Open or create a store at a path or a postgresql:// URL."""
    return Store(location)


class Store:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._database = Database(os.fspath(location))

    def __repr__(self) -> str:
        return f"<Store {self._database.location!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def __contains__(self, name: str) -> bool:
        try:
            return self._database.find(name) is not None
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
        changes = changes_of(budget, system, layout)
        if semantic is not None:
            changes["semantic"] = bool(semantic)
        if semantic:
            embedder()  # Fails now, with nothing changed, if it cannot be had.
        if tools is not None:
            changes["tools"] = _checked_tools(tools)
        if tokenizer is not None and not callable(tokenizer):
            raise InvalidInput("a tokenizer must be a function from text to a token count")
        counter = None if tokenizer is None else Tokenizer(tokenizer)
        return Conversation(name, Keeper.open(self._database, name, counter, changes))

    def conversations(self) -> list[Conversation]:
        """Oldest first."""
        return [
            Conversation(name, Keeper(self._database, conversation, None, chosen=False))
            for conversation, name in self._database.names().items()
        ]

    def spent_today(self) -> float:
        """US dollars since midnight UTC, with calls under way counted at their worst case."""
        with self._database.reading() as connection:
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
        purging = Purging(self._database, secret, conversation, message)
        return purging.preview if dry_run else purging.run()

    def verify(self) -> list[str]:
        """Check views, indexes, receipts and text. An empty list means that all is well."""
        problems = list(self._found("the store", self._file_problems()))
        for conversation, name in self._database.names().items():
            problems += self._found(name, self._log_problems(conversation))
        return problems

    def repair(self) -> list[str]:
        """Rebuild each damaged window and index from the log, and say what was done."""
        return list(repair(self._database))

    def _file_problems(self) -> Iterator[str]:
        with self._database.reading() as connection:
            yield from verify.file_problems(connection)

    def _log_problems(self, conversation: int) -> Iterator[str]:
        with self._database.log(conversation) as log:
            yield from verify.log_problems(log)
            yield from receipts.problems(log)

    @staticmethod
    def _found(where: str, problems: Iterator[str]) -> Iterator[str]:
        try:
            yield from (f"{where}: {problem}" for problem in problems)
        except Exception as error:  # A damaged row can fail in any way.
            yield f"{where}: could not be checked to the end: {error}"


def database_of(store: Store) -> Database:
    """The way in for fanfold's own upper layers."""
    return store._database


def changes_of(budget: int | None, system: str | None, layout: Layout | None) -> dict[str, Any]:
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
    return changes


def _checked_tools(tools: Iterable[Mapping[str, Any]]) -> tuple[Any, ...]:
    try:
        copied = tuple(json.loads(json.dumps(list(tools))))
        named = all(isinstance(tool["function"]["name"], str) for tool in copied)
    except RecursionError:
        raise sizes.too_deep("a tool") from None
    except (TypeError, ValueError, KeyError):
        named = False
    if named:
        sizes.check_nesting(copied, "a tool")
        return copied
    raise InvalidInput(
        'each tool must be JSON shaped {"type": "function", "function": {"name": ...}}'
    )
