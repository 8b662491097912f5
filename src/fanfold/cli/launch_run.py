"""From options to a client with its own proxy. Standard output is the client's alone."""

import gc
import logging
import os
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile
from logging.handlers import MemoryHandler
from pathlib import Path

import click

from fanfold.cli import opening, talking, terminal
from fanfold.cli.options import Options
from fanfold.errors import InvalidInput
from fanfold.launch import (
    STATUS_FILE,
    ClientKey,
    Launcher,
    Tracker,
    advice,
    client_for,
    larger_window,
    run,
)
from fanfold.library import Store
from fanfold.limits import RoomLimits
from fanfold.models import Model, Progress
from fanfold.models.base import Report
from fanfold.proxy import OWN_KEY, Proxy, activity, mount
from fanfold.room import Attention, Host, Voice
from fanfold.web import Access, create_app, server

_log = logging.getLogger("fanfold.launch")

_LOOPBACK = "127.0.0.1"
_MOST_REQUEST_BYTES = 2_000_000_000
"""Its one client resends every screenshot of a session, and cannot be made to stop."""


class NoSuchProgram(click.ClickException):
    exit_code = 127


def launch(
    options: Options,
    words: list[str],
    conversation: str | None,
    *,
    lean: bool,
    force: bool,
    project_memory: bool,
) -> int:
    """`words` are the program and its arguments. Returns its exit status."""
    client = client_for(words[0])
    if not shutil.which(words[0]):
        how = f". Install it with `{client.install}`" if client.install else ""
        raise NoSuchProgram(terminal.printable(f"cannot find the program {words[0]}{how}"))
    if lean:
        switches, client = client.lean, client.leaner()
        terminal.say(f"With --lean, {client.title} gives up {switches and switches.gives_up}.")
    if options.system:
        terminal.warn("--system is ignored, since the client brings its own system prompt")
    waiting, started = talking.Waiting(), threading.Event()

    def report(news: Progress) -> None:
        if not started.is_set():
            waiting.report(news)
        elif news.done is None:
            _log.warning(news.text)

    with ExitStack() as stack:
        try:
            model = _model(client, options, stack, report)
        finally:
            waiting.stop()
        profile, budget = model.profile(), options.budget
        if client.largest_budget and (budget or profile.default_budget) > client.largest_budget:
            budget = client.largest_budget

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fanfold-")))
        own_id = conversation or (secrets.token_hex(8) if client.needs_id else None)
        tracker = Tracker(own_id, Path(words[0]).name, folder / STATUS_FILE)
        running: set[int] = set()
        stopped_by: list[str] = []

        def no_room(sizes: str) -> str:
            said = f"{sizes.partition('. ')[0]}. {advice(client, profile, options.budget)}"
            if client.fixed_tokens and not (force or tracker.names):  # It can do nothing at all.
                stopped_by.append(f"{client.title} cannot start work: {said}")
                for process in tuple(running):
                    os.kill(process, signal.SIGTERM)
            return said

        store = stack.enter_context(Store(opening.location(options)))
        access = replace(Access.of(store.database, _LOOPBACK, (), None), is_local=False)
        key = ClientKey(access.token, OWN_KEY)
        proxy = Proxy(
            store,
            model,
            budget=budget,
            layout=options.layout,
            keep=options.keep or None,
            summariser=opening.summariser(model, options, stack, report),
            daily_cap=opening.daily_cap(options),
            token=access.token,
            most_request_bytes=_MOST_REQUEST_BYTES,
            on_no_room=no_room,
            folder=str(Path.cwd()),
            project_memory=project_memory,
        )
        stack.callback(lambda: _sum_up(client, store, tracker, conversation))
        stack.enter_context(_logging())
        # With no rooms, it leaves those of a `serve` on the same store alone.
        pages = Host(store, Attention(None, Voice("bot"), RoomLimits()), lobby=False)
        app = create_app(stack.enter_context(pages), access, mounts=[mount(proxy), tracker.route])
        listener = stack.enter_context(server.listen(_LOOPBACK, 0))
        stack.enter_context(server.in_background(key.around(tracker.around(app)), listener))

        url = server.url_of(listener)
        command = client.command(
            words,
            os.environ,
            url=url,
            key=key.secret,
            model=model.name.partition(":")[2],
            profile=profile,
            folder=folder,
            budget=budget,
            at_anthropic=proxy.upstream.is_anthropic,
        )
        terminal.say(f"Watch the context window at {url}{tracker.route.path}?token={access.token}")
        gc.freeze()  # Or each full collection walks every library, and every stream waits.
        started.set()
        status = run(command, running)
    if stopped_by:
        raise InvalidInput(stopped_by[0])
    return status


def _model(client: Launcher, options: Options, stack: ExitStack, report: Report) -> Model:
    model = opening.main_model(options, stack, report)
    profile = model.profile()
    if options.context_size or not (window := larger_window(client, profile)):
        return model
    other = "That is its largest" if window == profile.largest_window else "See --context-size"
    terminal.say(
        f"{model.name} gets a window of {window:,} tokens, since {profile.window:,} is too small "
        f"for {client.title}. {other}."
    )
    return opening.main_model(replace(options, context_size=window), stack, report)


@contextmanager
def _logging() -> Iterator[None]:
    """On a terminal, warnings wait until the client has gone, so as not to spoil its screen."""
    held = MemoryHandler(
        capacity=sys.maxsize if sys.stderr.isatty() else 0,
        flushLevel=sys.maxsize,
        target=(shown := logging.StreamHandler()),
    )
    shown.setFormatter(logging.Formatter("fanfold: %(message)s"))
    logging.root.addHandler(held)
    try:
        yield
    finally:
        logging.root.removeHandler(held)
        held.close()


def _sum_up(client: Launcher, store: Store, tracker: Tracker, chosen_id: str | None) -> None:
    """The client's own advice on resuming would leave fanfold out."""
    sessions = []
    for name in filter(store.__contains__, tracker.names):
        with store.conversation(name).log() as log:
            if not activity.parent_of(log):
                sessions.append((name, (activity.client_of(log) or ("", ""))[1]))
    if not sessions:
        return
    (name, session), others = sessions[-1], len(tracker.names) - 1
    also = f", with {terminal.counted(others, 'other')}" if others else ""
    terminal.say(f"The conversation is logged as {name}{also}.")
    ours = list(takewhile(lambda word: word != "--", sys.argv[1:]))
    if client.needs_id and not chosen_id:
        ours += ["--conversation", session]
    # With an id of the user's choice, the client's own is not known.
    if client.resume and session and (client.needs_id or not chosen_id):
        theirs = (word.replace("$id", session) for word in client.resume)
        terminal.say("To go on with it, run this here. The client's own command skips fanfold.")
        command = shlex.join(["fanfold", *ours, "--", *theirs])
        click.echo(f"  {terminal.printable(command)}", err=True)  # Unwrapped, so it can be copied.
