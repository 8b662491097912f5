"""From options to a running agent, and from how it halted to an exit status."""

import json
import math
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import platformdirs
from click.core import ParameterSource

from fanfold.agent import (
    POLL_SECONDS,
    Agent,
    Checkpointer,
    Controls,
    Driver,
    Kit,
    Phase,
    RunLimits,
    Tool,
    journal,
    undo,
    workshop,
)
from fanfold.agent.irc.settings import IrcSettings
from fanfold.agent.tools.files import Files
from fanfold.agent.tools.shell import Shell
from fanfold.agent.tools.stream import Reader
from fanfold.cli import agent_console, opening
from fanfold.cli.agent_options import Reach
from fanfold.cli.options import Options
from fanfold.cli.talking import Waiting
from fanfold.cli.terminal import warn
from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, InvalidInput, NotFound
from fanfold.library import Store
from fanfold.sandbox import Sandbox, why_unconfined
from fanfold.store import checkpoint_files
from fanfold.streams import Intake, Runs, sources

EXIT_STATUSES = {
    Phase.DONE: 0,
    Phase.STUCK: 3,
    Phase.REPEATING: 3,
    Phase.LIMITED: 4,
    Phase.IDLE: 5,
    Phase.STOPPED: 6,
}
_MODEL_OPTIONS = [option.name for option in fields(Options) if option.metadata["group"] == "model"]


@dataclass(frozen=True)
class Run:
    goal: str | None
    check: str | None
    score: str | None
    minimize: bool | None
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
    source = named(given.stream, given.stream_command, given.follow)
    irc = irc_settings(reach)
    if reach.ask and given.yes:
        raise click.UsageError("--ask and --yes cannot be used together")
    options, model_choice = _with_its_model(options, name)
    with ExitStack() as stack:
        waiting = Waiting()
        stack.callback(waiting.stop)
        model = opening.main_model(options, stack, waiting.report)
        summariser = opening.summariser(model, options, stack, waiting.report)
        store = stack.enter_context(_store(options, name, given.goal))
        without_irc = has_terminal or bool(given.wait)
        attended = without_irc or irc is not None
        driver = stack.enter_context(Driver.of(store.conversation(name), attended=attended))
        stack.enter_context(_stopped_by_signals(driver))

        # Only now, with the lock held, may anything about the agent change.
        controls = Controls(driver.chat)
        folder = _folder(driver, given.folder)
        driver.remembered("hidden", to_hide(reach, folder))
        is_new_goal = given.goal not in (None, controls.status().goal)
        reach = replace(reach, mount=_mounts(driver, reach, folder, afresh=is_new_goal))
        asks = driver.remembered("ask", None if reach.ask is None else "always" * reach.ask)
        sandbox = stack.enter_context(_sandbox(driver.chat, folder, reach))
        store.conversation(
            name,
            budget=options.budget,
            layout=options.layout,
            semantic=options.semantic,
            keep=options.keep or None,
        )
        controls.set_goal(given.goal, check=given.check, score=given.score, minimize=given.minimize)
        driver.remembered("model", json.dumps({"name": model.name, "options": model_choice}))
        approve, reader = None if given.yes else driver.approve, None
        if known := source or driver.remembered("stream"):
            reader = stream_reader(
                driver,
                sandbox,
                known,
                stack,
                given=bool(source),
                approve=approve,
                thinks=bool(options.thinking),
            )
            driver.remembered("stream", known)
        shell = Shell(
            sandbox,
            approve=None if sandbox.confined and not asks else approve,
            interrupted=driver.must_end,
            wanted=lambda: driver.has_mail() or driver.paused(),
            time_limit=reach.command_seconds,
        )
        stack.enter_context(closing(shell))
        mcp_tools = stack.enter_context(_mcp_tools(reach, shell))
        link = stack.enter_context(_page(store, name, reach))
        instructions = driver.remembered("instructions", options.system)
        recorder = stack.enter_context(closing(Checkpointer(driver.chat, sandbox, driver.notify)))

        def equip(budget: int) -> Kit:
            waiting.stop()
            kept = recorder if reach.checkpoints else None
            kit = workshop.equip(driver, shell, instructions, budget, kept, mcp_tools)
            if reader:
                reader.join(kit)
            return kit

        def irc_is_gone() -> None:
            driver.attended = without_irc

        limits = RunLimits(
            math.inf if given.max_steps is None else given.max_steps,
            math.inf if given.max_minutes is None else given.max_minutes * 60,
            opening.daily_cap(options),
            waits=given.wait is not False,
        )
        with (
            agent_console.watched(controls, folder, link, driver.stop, typing=has_terminal),
            bridge(irc, controls, irc_is_gone),
        ):
            status = Agent(driver, model, equip, limits, summariser).run()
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


def _page(store: Store, name: str, reach: Reach) -> AbstractContextManager[str | None]:
    if not reach.page:
        return nullcontext()
    from fanfold.cli import agent_page

    return agent_page.served(store, name, reach.page_port)


def _mcp_tools(reach: Reach, shell: Shell) -> AbstractContextManager[list[Tool]]:
    if not reach.mcp:
        if reach.mcp_config:
            warn(f"No server in {reach.mcp_config} is started, since --mcp names none.")
        return nullcontext([])
    try:
        from fanfold.agent.tools import mcp
    except ImportError:
        raise FanfoldError(
            "MCP needs the `mcp` extra: pip install '.[mcp]' in fanfold's folder"
        ) from None
    file = Path(reach.mcp_config or platformdirs.user_config_path("fanfold") / "mcp.json")
    return mcp.connected(file.expanduser().absolute(), reach.mcp, shell)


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
    elif remembered := driver.remembered("folder"):
        return Path(remembered)
    return Path(driver.remembered("folder", str((given or Path()).expanduser().resolve())))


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


def to_hide(reach: Reach, folder: Path) -> str | None:
    """The paths, one to a line. A relative one may mean the agent's folder or the current one."""
    found = []
    for path in reach.hide:
        meant = [p for base in (folder, Path()) if (p := base / path.expanduser()).exists()]
        if not meant:  # A mistyped one would leave a secret in sight.
            raise InvalidInput(f"cannot hide {path}: it does not exist")
        found += [str(path.resolve()) for path in meant]
    return "\n".join(dict.fromkeys(found)) or None


def _mounts(driver: Driver, reach: Reach, folder: Path, *, afresh: bool) -> tuple[Path, ...]:
    """Those in the folder guard files such as the tests, so they are remembered with the goal."""
    inside, outside = [], []
    for path in reach.mount:
        meant = (Path(os.path.realpath(base / path.expanduser())) for base in (folder, Path()))
        if found := [str(p) for p in meant if p.is_relative_to(folder) and p.exists()]:
            inside += found[:1]
        else:
            outside.append(path)
    kept = driver.remembered("read-only", "\n".join(inside) if inside or afresh else None)
    paths = (Path(line) for line in kept.split("\n") if line)
    # One that has become a link would now show something else.
    return *outside, *(path for path in paths if path.exists() and path == path.resolve())


def _sandbox(chat: Conversation, folder: Path, reach: Reach) -> Sandbox:
    if reach.checkpoints:
        with suppress(OSError):  # It must exist to be covered. Checkpoints report any failure.
            kept = checkpoint_files.folder_for(chat.database.location)
            kept.mkdir(mode=0o700, parents=True, exist_ok=True)
    ours = [platformdirs.user_config_path("fanfold"), platformdirs.user_data_path("fanfold")]
    made = Sandbox(
        folder,
        network=reach.network,
        read_only=reach.mount,
        hidden=[*undo.private_paths(chat), *(path for path in ours if path.resolve() != folder)],
        variables=reach.pass_env,
        confine=reach.sandbox,
    )
    if not made.confined:
        why = why_unconfined() if reach.sandbox else "it is turned off"
        exposed = ", and can read what --hide hides" * bool(reach.hide)
        warn(f"Commands run without a sandbox{exposed}: {why}")
    return made


def irc_settings(reach: Reach) -> IrcSettings | None:
    if not reach.irc:
        return None
    return replace(
        IrcSettings.at(reach.irc),
        nick=reach.irc_nick,
        owners=reach.irc_owner,
        bots=reach.irc_bot,
        account=reach.irc_account or "",
        password=os.environ.get("FANFOLD_IRC_PASSWORD", ""),
    )


def bridge(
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


def named(file: str | None, command: str | None, follow: bool) -> str | None:
    """The source that the options name, in a form that the log can keep."""
    if file and command:
        raise InvalidInput("give --stream or --stream-command, not both")
    if follow and not (file or command):
        raise InvalidInput("--follow needs --stream or --stream-command")
    if file and file != "-":
        path = Path(file).expanduser()
        if not path.exists() or path.is_dir():
            raise InvalidInput(f"cannot read the stream {file}: there is no such file")
        file = str(path.resolve() if path.is_file() else path.absolute())
    if not (file or command):
        return None
    return json.dumps({"file": file, "command": command, "follow": follow}, ensure_ascii=False)


def stream_reader(
    driver: Driver,
    sandbox: Sandbox,
    source: str,
    stack: ExitStack,
    *,
    given: bool,
    approve: Callable[[str], bool] | None,
    thinks: bool,
) -> Reader:
    """A source that was only remembered may be gone, which must not keep the agent from working."""
    try:
        opened = stack.enter_context(closing(_opened(driver, sandbox, given, **json.loads(source))))
        intake = Intake(driver.chat, opened, driver.notify)
    except InvalidInput as error:
        cause = str(error).partition(". ")[0]  # The advice after that is for `fanfold stream`.
        if given:
            raise InvalidInput(cause) from None
        driver.notify(f"only the batches already logged are left: {cause}")
        intake = None
    # A script gets no folder, and is asked about like any command where nothing confines it.
    box = stack.enter_context(Sandbox(hidden=sandbox.hidden, confine=sandbox.confined))
    approve = None if box.confined else approve
    return Reader(driver, intake, Runs(box), Files(sandbox).text, approve, thinks)


def _opened(
    driver: Driver, sandbox: Sandbox, given: bool, file: str, command: str | None, follow: bool
) -> sources.Source:
    if command:
        run = partial(_output, sandbox, command, driver.must_end)
        return sources.CommandSource(run, driver.notify, follow=follow)
    path = Path(file)
    if file == "-" or (path.exists() and not path.is_file()):
        if not given:
            raise InvalidInput("the stream was a pipe, and --stream was not given again")
        return sources.Pipe(sys.stdin.buffer if file == "-" else path, driver.notify)
    # The file is read with the user's rights, so the model must not get to redirect it.
    if path != path.resolve():
        raise InvalidInput(f"{path} has become a link to somewhere else")
    if follow and sandbox.confined and sandbox.folder and path.is_relative_to(sandbox.folder):
        raise InvalidInput(f"a followed log must be outside the working folder, {sandbox.folder}")
    return sources.File(path, driver.notify, follow=follow)


def _output(sandbox: Sandbox, command: str, must_end: Callable[[], bool]) -> tuple[bytes, int]:
    """If the agent must end, the command is killed, and its whole lines so far are the batch."""
    printed = bytearray()
    with closing(sandbox.start(["sh", "-c", command], errors=False)) as process:
        process.stdin.close()
        while not must_end():
            if select.select([process.stdout], [], [], POLL_SECONDS)[0]:
                if not (more := os.read(process.stdout.fileno(), 1 << 20)):
                    return bytes(printed), process.wait(None) or 0
                printed += more
    return bytes(printed[: printed.rfind(b"\n") + 1]), -signal.SIGKILL
