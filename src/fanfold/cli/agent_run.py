"""From options to a running agent, and from how it halted to an exit status."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import fields, replace
from typing import Any

import click
from click.core import ParameterSource

from fanfold.agent import AgentConfig, Driver, Phase, journal, open_agent
from fanfold.agent.irc.settings import IrcSettings
from fanfold.cli import agent_console, opening
from fanfold.cli.agent_options import Permissions
from fanfold.cli.options import Options
from fanfold.cli.talking import Waiting
from fanfold.cli.terminal import warn
from fanfold.errors import FanfoldError
from fanfold.library import Store

EXIT_STATUSES = {
    Phase.DONE: 0,
    Phase.STUCK: 3,
    Phase.REPEATING: 3,
    Phase.LIMITED: 4,
    Phase.IDLE: 5,
    Phase.STOPPED: 6,
}
_MODEL_OPTIONS = [option.name for option in fields(Options) if option.metadata["group"] == "model"]


def run(options: Options, name: str, permissions: Permissions, given: dict[str, Any]) -> None:
    if permissions.ask and given["yes"]:
        raise click.UsageError("--ask and --yes cannot be used together")
    has_terminal = agent_console.has_terminal() and given["stream"] != "-"
    options, model_choice = _with_its_model(options, name)
    shared = vars(options) | vars(permissions) | given
    shared |= {"irc": _irc_settings(permissions), "daily_cap": opening.daily_cap(options)}
    chosen = {
        field.name: shared[field.name] for field in fields(AgentConfig) if field.name in shared
    }
    config = AgentConfig(name, attended=has_terminal, **chosen)
    with ExitStack() as stack:
        waiting = Waiting()
        stack.callback(waiting.stop)
        model = opening.main_model(options, stack, waiting.report)
        summariser = opening.summariser(model, options, stack, waiting.report)
        if not (config.goal or opening.store_exists(options)):
            raise config.no_such_agent()
        store = stack.enter_context(Store(opening.location(options)))
        agent = stack.enter_context(
            open_agent(
                store, model, config, summariser=summariser, warn=warn, on_ready=waiting.stop
            )
        )
        stack.enter_context(_stopped_by_signals(agent.driver))
        agent.driver.remembered("model", json.dumps({"name": model.name, "options": model_choice}))
        link = stack.enter_context(_page(store, name, permissions))
        with agent_console.watched(
            agent.controls, agent.folder, link, agent.driver.stop, typing=has_terminal
        ):
            status = agent.run()
    if status.state not in EXIT_STATUSES:
        raise FanfoldError(status.reason)
    raise click.exceptions.Exit(EXIT_STATUSES[status.state])


def _with_its_model(options: Options, name: str) -> tuple[Options, dict[str, Any]]:
    """The options with the agent's last model filled in, and what to remember for next time.

    A flag or a variable outranks what is remembered, which outranks the settings file.
    """
    context, chosen = click.get_current_context(), {}
    if opening.store_exists(options):
        with Store(opening.location(options)) as store:
            if name in store:
                with store.conversation(name).log() as log, suppress(ValueError):
                    chosen = json.loads(journal.setting(log, "model"))["options"]
    explicit = (ParameterSource.COMMANDLINE, ParameterSource.ENVIRONMENT)
    given = {
        key: getattr(options, key)
        for key in _MODEL_OPTIONS
        if context.get_parameter_source(key) in explicit
    }
    kept = {
        key: tuple(v) if isinstance(v, list) else v
        for key, v in chosen.items()
        if key in _MODEL_OPTIONS
    }
    if given.get("model", kept.get("model")) != kept.get("model"):
        # Another model must not inherit this one's server or price. The cap is the user's.
        kept = {key: value for key, value in kept.items() if key == "daily_cap"}
    # A model and its server go together, even where they came from the settings file.
    place = {"model": options.model, "base_url": options.base_url} if options.model else {}
    choice: dict[str, Any] = place | kept | given
    return replace(options, **choice), choice


def _page(store: Store, name: str, permissions: Permissions) -> AbstractContextManager[str | None]:
    if not permissions.page:
        return nullcontext()
    from fanfold.cli import agent_page

    return agent_page.served(store, name, permissions.page_port)


@contextmanager
def _stopped_by_signals(driver: Driver) -> Iterator[None]:
    """The first signal stops it in good order. A second ends it at once, which is safe too."""

    def stop(number: int, frame: object) -> None:
        driver.stop()
        signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _irc_settings(permissions: Permissions) -> IrcSettings | None:
    if not permissions.irc:
        return None
    return replace(
        IrcSettings.at(permissions.irc),
        nick=permissions.irc_nick,
        owners=permissions.irc_owner,
        bots=permissions.irc_bot,
        account=permissions.irc_account or "",
        password=os.environ.get("FANFOLD_IRC_PASSWORD", ""),
    )
