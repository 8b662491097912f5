"""The long input that an agent works through: naming its source, and opening that."""

import json
import os
import select
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from fanfold.agent.driver import POLL_SECONDS, Driver
from fanfold.agent.tools.files import Files
from fanfold.agent.tools.stream import Reader
from fanfold.errors import InvalidInput
from fanfold.sandbox import Sandbox
from fanfold.streams import Intake, Runs, sources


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
