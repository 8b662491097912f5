"""What a process has done, for its logs and metrics. No signal holds anyone's text or key.

A signal that is noted in a transaction is reported only if that commits, so none counts twice.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import sqlalchemy as sa

from fanfold.errors import Refused

Detail = str | float | None
Signal = Mapping[str, Detail]
"""Its name under `event`, and then numbers and fanfold's own words."""
Observer = Callable[[Signal], None]


@contextmanager
def collected(connection: sa.Connection) -> Iterator[list[Signal]]:
    info = connection.info
    try:
        yield info.setdefault("signals", [])
    finally:
        info.pop("signals", None)


def note(connection: sa.Connection, event: str, **details: Detail) -> None:
    connection.info["signals"].append({"event": event, **details})


@contextmanager
def attempt(connection: sa.Connection) -> Iterator[None]:
    """A part of a transaction that can be refused by itself. The rest may still commit."""
    try:
        with connection.begin_nested():
            yield
    except Refused as refusal:
        note(connection, "refusal", rule=refusal.rule)
        raise
