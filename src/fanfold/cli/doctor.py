"""What fanfold would use, and what is wrong with it. Nothing is created, migrated or downloaded."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Literal, NamedTuple

from fanfold import models, turns
from fanfold.cli import opening
from fanfold.cli.options import Options
from fanfold.cli.terminal import counted
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError
from fanfold.sandbox import why_unconfined
from fanfold.store import Database

_LITTLE_SPACE = 100_000_000


class Finding(NamedTuple):
    part: str
    state: Literal["ok", "warning", "error"]
    text: str


class _NotDownloaded(Exception):
    """Raised at the first sign of a download, to stop it."""


def examine(options: Options) -> Iterator[Finding]:
    with ExitStack() as stack:
        database = None
        try:
            if opening.store_exists(options):
                opened = Database(opening.location(options), read_only=True)
                database = stack.enter_context(closing(opened))
            yield from _store(options, database)
        except FanfoldError as error:
            yield Finding("store", "error", str(error))
        try:
            yield from _model(options, database, stack)
        except FanfoldError as error:
            yield Finding("model", "error", str(error))
    if cause := why_unconfined():
        yield Finding("sandbox", "warning", f"none for agents and reducers: {cause}")
    else:
        yield Finding("sandbox", "ok", "bubblewrap")


def _store(options: Options, database: Database | None) -> Iterator[Finding]:
    location = opening.location(options)
    if database:
        held = counted(len(database.names()), "conversation")
        yield Finding("store", "ok", f"{database.location}, with {held}")
    if "://" in location:
        return
    path = Path(location).expanduser().absolute()
    folder = next(parent for parent in path.parents if parent.exists())
    if not database:
        if folder.is_dir() and os.access(folder, os.W_OK):
            yield Finding("store", "ok", f"{path}, which will be created on first use")
        else:
            yield Finding("store", "error", f"{path} cannot be created in {folder}")
    elif not (os.access(path, os.W_OK) and os.access(folder, os.W_OK)):
        yield Finding("store", "warning", "it is read-only, so nothing can be added to it")
    elif path.stat().st_mode & stat.S_IROTH:
        yield Finding("store", "warning", f"other users can read it: chmod 600 {path}")
    if (free := shutil.disk_usage(folder).free) < _LITTLE_SPACE:
        yield Finding("store", "warning", f"its disk has only {free // 1_000_000} MB free")


def _model(options: Options, database: Database | None, stack: ExitStack) -> Iterator[Finding]:
    if options.model == "none":
        yield Finding("model", "warning", "none, so nothing can reply")
        return
    notices: list[str] = []

    def hear(news: models.Progress) -> None:
        if news.done is not None:
            raise _NotDownloaded
        if not news.text.startswith("Loading "):
            notices.append(news.text)

    model = opening.main_model(options, stack, hear)
    try:
        profile = model.profile()
    except _NotDownloaded:
        yield Finding("model", "warning", f"{model.name}, which will be downloaded on first use")
        return
    yield Finding("model", "ok", model.name)
    yield from (Finding("model", "warning", notice) for notice in notices)

    # A store remembers what the model's server has taught it about the window.
    blank = Conversation(database or stack.enter_context(closing(Database(":memory:"))), 0, "")
    allowed, _ = turns.fitted_for(blank, model, {"chosen_budget": options.budget}, None)
    shares = f"{allowed.budget:,} for the prompt and {allowed.reply:,} for the reply"
    if allowed.window is None:
        advice = "the server does not report its window, so check its URL, or give --context-size"
        yield Finding("window", "warning", f"{profile.window:,} tokens assumed, {shares}: {advice}")
    elif allowed.budget < allowed.wanted:
        advice = f"a budget of {allowed.wanted:,} does not fit. See {profile.window_setting}"
        yield Finding("window", "warning", f"{allowed.window:,} tokens, {shares}: {advice}")
    else:
        yield Finding("window", "ok", f"{allowed.window:,} tokens, {shares}")
    if profile.tokenizer:
        profile.tokenizer("A test.")
    counting = (
        "the model's own" if profile.tokenizer else "an estimate, corrected by reported usage"
    )
    yield Finding("tokenizer", "ok", counting)
