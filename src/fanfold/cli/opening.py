"""From options to an open store, a conversation and models."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from fanfold.cli.options import Options
from fanfold.errors import NotFound
from fanfold.window.conversation import Conversation
from fanfold.window.library import Store


def location(options: Options) -> str:
    return options.db or str(platformdirs.user_data_path("fanfold") / "fanfold.db")


def store_exists(options: Options) -> bool:
    return "://" in location(options) or Path(location(options)).expanduser().exists()


def existing_store(options: Options) -> Store:
    """For commands that only read, where a mistyped path must not leave a new file behind."""
    if not store_exists(options):
        raise NotFound(f"there is no store at {location(options)}")
    return Store(location(options))


def find(store: Store, name: str) -> Conversation:
    if name not in store:
        raise NotFound(f"there is no conversation named {name!r}; `fanfold list` shows them")
    return store.conversation(name)


@contextmanager
def existing(options: Options, name: str) -> Iterator[Conversation]:
    with existing_store(options) as store:
        yield find(store, name)


@contextmanager
def created(options: Options, name: str) -> Iterator[Conversation]:
    """The conversation, new or resumed, under the settings given."""
    with Store(location(options)) as store:
        yield store.conversation(
            name,
            budget=options.budget,
            system=options.system,
            layout=options.layout,
            semantic=options.semantic,
        )
