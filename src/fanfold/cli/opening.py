"""From options to a store, a conversation and models. No model is contacted until it is used."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import platformdirs

from fanfold import models, turns
from fanfold.cli.options import Options
from fanfold.conversation import Conversation
from fanfold.errors import NotFound
from fanfold.library import Store
from fanfold.models.base import Report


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
            keep=options.keep or None,
        )


def daily_cap(options: Options) -> float:
    return turns.DAILY_CAP if options.daily_cap is None else options.daily_cap


def main_model(
    options: Options, stack: ExitStack, report: Report, *, key_required: bool = True
) -> models.Model:
    model = models.load(
        options.model,
        base_url=options.base_url,
        reply_tokens=options.reply_tokens,
        thinking=options.thinking,
        temperature=options.temperature,
        top_p=options.top_p,
        seed=options.seed,
        context_size=options.context_size,
        threads=options.threads,
        gpu_layers=options.gpu_layers,
        keep_recall=options.keep_recall,
        fold_ahead=options.fold_ahead is not False,
        patience=options.patience,
        price=options.price,
        formats=(options.formats or "").replace(",", " ").split(),
        key_required=key_required,
        progress=report,
    )
    return stack.enter_context(model)


def side_model(
    spec: str,
    url: str | None,
    main: models.Model | None,
    options: Options,
    stack: ExitStack,
    report: Report,
) -> models.Model:
    """A summariser or a judge. It shares the main model, or its server, where it can."""
    if main and spec == main.name and not url:
        return main
    same_kind = main and spec.split(":")[0] == main.name.split(":")[0]
    model = models.load(
        spec,
        base_url=url or (options.base_url if same_kind else None),
        threads=options.threads,
        gpu_layers=options.gpu_layers,
        patience=options.patience,
        progress=report,
    )
    return stack.enter_context(model)


def summariser(
    main: models.Model | None, options: Options, stack: ExitStack, report: Report
) -> models.Model | None:
    if not options.summariser or options.summariser == "none":
        return None
    return side_model(options.summariser, options.summariser_url, main, options, stack, report)
