"""Starting an agent. The command line and any other program do it through `open_agent`."""

import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from fanfold import turns
from fanfold.agent import stream_source, toolset, undo
from fanfold.agent.controls import Controls
from fanfold.agent.driver import Driver
from fanfold.agent.irc.settings import IrcSettings
from fanfold.agent.kit import Kit, Tool
from fanfold.agent.loop import Agent, RunLimits
from fanfold.agent.overview import AgentStatus
from fanfold.agent.tools.shell import Shell
from fanfold.agent.undo import Checkpointer
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, InvalidInput, NotFound
from fanfold.library import Store
from fanfold.models import Model
from fanfold.sandbox import Sandbox, why_unconfined
from fanfold.store import Layout, checkpoint_files

Warn = Callable[[str], object]

_log = logging.getLogger("fanfold.agent")


@dataclass(frozen=True)
class AgentConfig:
    """The options of `fanfold agent`. None leaves a remembered one as it was."""

    name: str
    goal: str | None = None
    check: str | None = None
    score: str | None = None
    minimize: bool | None = None
    folder: Path | None = None
    system: str | None = None

    max_steps: int | None = None
    max_minutes: float | None = None
    daily_cap: float = turns.DAILY_CAP
    wait: bool | None = None
    attended: bool = False
    """Whether someone is there to answer, as at a terminal."""

    budget: int | None = None
    layout: Layout | None = None
    semantic: bool | None = None
    keep: tuple[str, ...] = ()
    thinking: bool | None = None

    stream: str | None = None
    stream_command: str | None = None
    follow: bool = False

    yes: bool = False
    ask: bool | None = None
    sandbox: bool = True
    network: bool = False
    mount: tuple[Path, ...] = ()
    hide: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()
    command_seconds: float = 120
    checkpoints: bool = True
    mcp: tuple[str, ...] = ()
    mcp_config: str | None = None
    irc: IrcSettings | None = None

    def __post_init__(self) -> None:
        if self.goal is not None and not self.goal.strip():
            raise InvalidInput("the goal is empty")
        if self.ask and self.yes:
            raise InvalidInput("--ask and --yes cannot be used together")
        stream_source.named(self.stream, self.stream_command, self.follow)  # Checks them.

    def no_such_agent(self) -> NotFound:
        return NotFound(f"there is no agent named {self.name!r} to resume; --goal starts one")


@dataclass(frozen=True)
class OpenAgent:
    """An agent whose lock is held, and whose sandbox is ready."""

    run: Callable[[], AgentStatus]
    """Works until it is stopped, or until it halts with nobody to wait for."""
    controls: Controls
    folder: Path
    driver: Driver


@contextmanager
def open_agent(
    store: Store,
    model: Model,
    config: AgentConfig,
    *,
    summariser: Model | None = None,
    warn: Warn = _log.warning,
    on_ready: Callable[[], object] = lambda: None,
) -> Iterator[OpenAgent]:
    """Create or resume an agent. `on_ready` is called once its model has answered."""
    name = config.name
    # A mistyped name, or a forgotten goal, must leave nothing behind.
    if not (config.goal or (name in store and Controls(store.conversation(name)).status().goal)):
        raise config.no_such_agent()
    without_irc = config.attended or bool(config.wait)
    with ExitStack() as stack:
        attended = without_irc or config.irc is not None
        driver = stack.enter_context(Driver.of(store.conversation(name), attended=attended))

        # Only now, with the lock held, may anything about the agent change.
        controls, folder = Controls(driver.chat), _folder(driver, config.folder)
        driver.remembered("hidden", _to_hide(config, folder))
        is_new_goal = config.goal not in (None, controls.status().goal)
        config = replace(config, mount=_mounts(driver, config, folder, afresh=is_new_goal))
        asks = driver.remembered("ask", {None: None, True: "always", False: ""}[config.ask])
        sandbox = stack.enter_context(_sandbox(driver.chat, folder, config, warn))
        store.conversation(
            name,
            budget=config.budget,
            layout=config.layout,
            semantic=config.semantic,
            keep=config.keep or None,
        )
        controls.set_goal(
            config.goal, check=config.check, score=config.score, minimize=config.minimize
        )
        equip = _tools(driver, sandbox, config, stack, warn, asks=bool(asks))

        def equip_when_ready(budget: int) -> Kit:
            on_ready()
            return equip(budget)

        def irc_is_gone() -> None:
            driver.attended = without_irc

        def run() -> AgentStatus:
            limits = RunLimits(
                math.inf if config.max_steps is None else config.max_steps,
                math.inf if config.max_minutes is None else config.max_minutes * 60,
                config.daily_cap,
                waits=config.wait is not False,
            )
            with _bridge(config.irc, controls, irc_is_gone):
                return Agent(driver, model, equip_when_ready, limits, summariser).run()

        yield OpenAgent(run, controls, folder, driver)


def _tools(
    driver: Driver,
    sandbox: Sandbox,
    config: AgentConfig,
    stack: ExitStack,
    warn: Warn,
    *,
    asks: bool,
) -> Callable[[int], Kit]:
    """Open what the tools need. Which are offered depends on the budget, which is known later."""
    approve, reader = None if config.yes else driver.approve, None
    source = stream_source.named(config.stream, config.stream_command, config.follow)
    if known := source or driver.remembered("stream"):
        reader = stream_source.stream_reader(
            driver,
            sandbox,
            known,
            stack,
            given=bool(source),
            approve=approve,
            thinks=bool(config.thinking),
        )
        driver.remembered("stream", known)
    shell = Shell(
        sandbox,
        approve=None if sandbox.confined and not asks else approve,
        interrupted=driver.must_end,
        wanted=lambda: driver.has_mail() or driver.paused(),
        time_limit=config.command_seconds,
    )
    stack.enter_context(closing(shell))
    mcp_tools = stack.enter_context(_mcp_tools(config, shell, warn))
    instructions = driver.remembered("instructions", config.system)
    recorder = stack.enter_context(closing(Checkpointer(driver.chat, sandbox, driver.notify)))

    def equip(budget: int) -> Kit:
        kept = recorder if config.checkpoints else None
        kit = toolset.equip(driver, shell, instructions, budget, kept, mcp_tools)
        if reader:
            reader.join(kit)
        return kit

    return equip


def _folder(driver: Driver, given: Path | None) -> Path:
    if given:
        try:
            given.expanduser().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(f"cannot make the folder {given}: {error.strerror}") from None
    elif remembered := driver.remembered("folder"):
        return Path(remembered)
    return Path(driver.remembered("folder", str((given or Path()).expanduser().resolve())))


def _to_hide(config: AgentConfig, folder: Path) -> str | None:
    """The paths, one to a line. A relative one may mean the agent's folder or the current one."""
    found = []
    for path in config.hide:
        meant = [p for base in (folder, Path()) if (p := base / path.expanduser()).exists()]
        if not meant:  # A mistyped one would leave a secret in sight.
            raise InvalidInput(f"cannot hide {path}: it does not exist")
        found += [str(path.resolve()) for path in meant]
    return "\n".join(dict.fromkeys(found)) or None


def _mounts(driver: Driver, config: AgentConfig, folder: Path, *, afresh: bool) -> tuple[Path, ...]:
    """Those in the folder guard files such as the tests, so they are remembered with the goal."""
    inside, outside = [], []
    for path in config.mount:
        meant = (Path(os.path.realpath(base / path.expanduser())) for base in (folder, Path()))
        if found := [str(p) for p in meant if p.is_relative_to(folder) and p.exists()]:
            inside += found[:1]
        else:
            outside.append(path)
    kept = driver.remembered("read-only", "\n".join(inside) if inside or afresh else None)
    paths = (Path(line) for line in kept.split("\n") if line)
    # One that has become a link would now show something else.
    return *outside, *(path for path in paths if path.exists() and path == path.resolve())


def _sandbox(chat: Conversation, folder: Path, config: AgentConfig, warn: Warn) -> Sandbox:
    if config.checkpoints:
        with suppress(OSError):  # It must exist to be covered. Checkpoints report any failure.
            kept = checkpoint_files.folder_for(chat.database.location)
            kept.mkdir(mode=0o700, parents=True, exist_ok=True)
    ours = [platformdirs.user_config_path("fanfold"), platformdirs.user_data_path("fanfold")]
    made = Sandbox(
        folder,
        network=config.network,
        read_only=config.mount,
        hidden=[*undo.private_paths(chat), *(path for path in ours if path.resolve() != folder)],
        variables=config.pass_env,
        confine=config.sandbox,
    )
    if not made.confined:
        why = why_unconfined() if config.sandbox else "it is turned off"
        exposed = ", and can read what --hide hides" if config.hide else ""
        warn(f"Commands run without a sandbox{exposed}: {why}")
    return made


def _mcp_tools(config: AgentConfig, shell: Shell, warn: Warn) -> AbstractContextManager[list[Tool]]:
    if not config.mcp:
        if config.mcp_config:
            warn(f"No server in {config.mcp_config} is started, since --mcp names none.")
        return nullcontext([])
    try:
        from fanfold.agent.tools import mcp
    except ImportError:
        raise FanfoldError(
            "MCP needs the `mcp` extra: pip install '.[mcp]' in fanfold's folder"
        ) from None
    file = Path(config.mcp_config or platformdirs.user_config_path("fanfold") / "mcp.json")
    return mcp.connected(file.expanduser().absolute(), config.mcp, shell)


def _bridge(
    settings: IrcSettings | None, controls: Controls, gone: Callable[[], None]
) -> AbstractContextManager[object]:
    if not settings:
        return nullcontext()
    try:
        from fanfold.agent.irc.bridge import Bridge
    except ImportError:
        raise FanfoldError(
            "IRC needs the `irc` extra: pip install '.[irc]' in fanfold's folder"
        ) from None
    return Bridge(settings, controls, gone)
