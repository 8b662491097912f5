"""Every failure that fanfold raises on purpose. Each message names its cause.

FanfoldError
    Refused            a rule turned down a whole commit
    InvalidInput       a message, file or setting that cannot be used
    NotFound           no such conversation, message or receipt
    StoreError         the database is unreachable, damaged, foreign or too new
        Disconnected
    ModelError         a model could not be reached or gave no usable answer
        ContextOverflow
"""

from datetime import datetime


class FanfoldError(Exception):
    """The base of all fanfold's errors."""


class Refused(FanfoldError):
    """A commit would have broken the rule named by `rule`, so nothing was written."""

    def __init__(self, rule: str, message: str, lifts: datetime | None = None) -> None:
        super().__init__(rule, message)
        self.rule = rule
        self.lifts = lifts
        """When waiting will have cured it, if it will."""

    def __str__(self) -> str:
        return str(self.args[1])


class InvalidInput(FanfoldError, ValueError):
    """A message, file or setting that cannot be used."""


class NotFound(FanfoldError, LookupError):
    """There is no such conversation, message or receipt."""


class StoreError(FanfoldError):
    """The database is unreachable, damaged, foreign or too new."""


class Disconnected(StoreError):
    """The connection was lost in the middle of a transaction, which was therefore undone."""


class ModelError(FanfoldError):
    """A model could not be reached, or gave no usable answer."""


class ContextOverflow(ModelError):
    """The server says that the prompt is too long, with the sizes if it gave them."""

    def __init__(
        self, message: str, *, prompt_tokens: int | None = None, window: int | None = None
    ) -> None:
        super().__init__(message)
        self.prompt_tokens = prompt_tokens
        self.window = window
