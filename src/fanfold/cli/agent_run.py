"""From options to a running agent, and from how it halted to an exit status."""

import math
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from fanfold.agent import workshop
from fanfold.agent.controls import Controls, State
from fanfold.agent.driver import Driver
from fanfold.agent.kit import Kit
from fanfold.agent.loop import Agent, Limits
from fanfold.agent.tools.shell import Shell
from fanfold.agent.undoing import Recorder
from fanfold.cli import agent_console, agent_reach, agent_stream, loading, opening
from fanfold.cli.agent_options import Reach
from fanfold.cli.options import Options
from fanfold.cli.talking import Waiting
from fanfold.errors import FanfoldError, InvalidInput, NotFound
from fanfold.store import events
from fanfold.window.library import Store

NEEDS_A_PERSON = 3


@dataclass(frozen=True)
class Run:
    goal: str | None
    folder: Path | None
    max_steps: int | None
    max_minutes: float | None
    yes: bool
    wait: bool | None
    stream: str | None
    stream_command: str | None
    follow: bool


def run(options: Options, name: str, reach: Reach, given: Run) -> None:
    has_terminal = agent_console.has_terminal() and given.stream != "-"
    source = agent_stream.named(given.stream, given.stream_command, given.follow)
    irc = agent_reach.irc_settings(reach)
    with ExitStack() as stack:
        waiting = Waiting()
        stack.callback(waiting.stop)
        model = loading.main_model(options, stack, waiting.report)
        summariser = loading.summariser(model, options, stack, waiting.report)
        store = stack.enter_context(_store(options, name, given.goal))
        without_irc = has_terminal or bool(given.wait)
        attended = without_irc or irc is not None
        driver = stack.enter_context(Driver.of(store.conversation(name), attended=attended))
        stack.enter_context(_stopped_by_signals(driver))

        # Only now, with the lock held, may anything about the agent change.
        controls = Controls(driver.chat)
        folder = _folder(driver, given.folder)
        _remembered(driver, "hidden", agent_reach.to_hide(reach, folder))
        sandbox = stack.enter_context(agent_reach.sandbox(driver.chat, folder, reach))
        store.conversation(
            name, budget=options.budget, layout=options.layout, semantic=options.semantic
        )
        if given.goal is not None:
            controls.set_goal(given.goal)
        approve, reader = None if given.yes else driver.approve, None
        if known := source or _remembered(driver, "stream", None):
            reader = agent_stream.reader(
                driver,
                sandbox,
                known,
                stack,
                given=bool(source),
                approve=approve,
                thinks=bool(options.thinking),
            )
            _remembered(driver, "stream", known)
        shell = Shell(
            sandbox,
            approve=approve,
            interrupted=driver.must_end,
            wanted=lambda: driver.has_mail() or driver.paused(),
            time_limit=reach.command_seconds,
        )
        stack.enter_context(closing(shell))
        instructions = _remembered(driver, "instructions", options.system)
        recorder = stack.enter_context(closing(Recorder(driver.chat, sandbox, driver.notify)))

        def equip(budget: int) -> Kit:
            waiting.stop()
            kit = workshop.equip(
                driver, shell, instructions, budget, recorder if reach.checkpoints else None
            )
            if reader:
                reader.join(kit)
            return kit

        def irc_is_gone() -> None:
            driver.attended = without_irc

        limits = Limits(
            math.inf if given.max_steps is None else given.max_steps,
            math.inf if given.max_minutes is None else given.max_minutes * 60,
            loading.daily_cap(options),
            waits=given.wait is not False,
        )
        with (
            agent_console.watched(controls, folder, driver.stop, typing=has_terminal),
            agent_reach.bridge(irc, controls, irc_is_gone),
        ):
            status = Agent(driver, model, equip, limits, summariser).run()
    if status.state is State.FAILED:
        raise FanfoldError(status.reason)
    if status.state in (State.STUCK, State.REPEATING):
        raise click.exceptions.Exit(NEEDS_A_PERSON)


@contextmanager
def _store(options: Options, name: str, goal: str | None) -> Iterator[Store]:
    """A mistyped name, or a forgotten goal, must leave nothing behind."""
    if goal is not None and not goal.strip():
        raise InvalidInput("the goal is empty")
    no_goal = NotFound(f"there is no agent named {name!r} to resume; --goal starts one")
    if not (goal or opening.store_exists(options)):
        raise no_goal
    with Store(opening.location(options)) as store:
        if not (goal or (name in store and Controls(store.conversation(name)).status().goal)):
            raise no_goal
        yield store


def _folder(driver: Driver, given: Path | None) -> Path:
    if given:
        try:
            given.expanduser().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot make the folder {given}: {error.strerror}") from None
    elif remembered := _remembered(driver, "folder", None):
        return Path(remembered)
    return Path(_remembered(driver, "folder", str((given or Path()).expanduser().resolve())))


def _remembered(driver: Driver, kind: str, given: str | None) -> str:
    """A setting that stays as it was unless it is given again."""
    with driver.keeper.log() as log:
        known = events.last(log, kind)
    if given is not None and given != (known and known.text):
        driver.commit(kind, lambda edit: events.add(edit.commit, kind, given))
    return given if given is not None else known.text if known else ""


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
