"""Running a client as if the shell had started it.

It shares our process group and our terminal, so keys such as Ctrl-C reach it directly. We outlive
every signal that it outlives, stop when it stops, and exit as it did.
"""

import os
import signal
import subprocess
from contextlib import ExitStack, suppress

from fanfold.errors import InvalidInput
from fanfold.launch.clients import Invocation

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run(command: Invocation, running: set[int]) -> int:
    """Its exit status, which after a fatal signal is 128 plus that signal, as in a shell.

    `running` holds its process id for as long as that is the client's.
    """
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        # Sent twice, one Ctrl-C would quit a client that it should only interrupt.
        elif not (number in _FROM_KEYS and _has_terminal()):
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    with ExitStack() as stack:
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        try:  # It inherits what we did, such as the shell's <(...) files.
            child = subprocess.Popen(command.arguments, env=command.environment, close_fds=False)
        except OSError as error:
            raise InvalidInput(f"cannot run {command.arguments[0]}: {error.strerror}") from None
        running.add(child.pid)
        stack.callback(running.clear)
        for received in early:
            os.kill(child.pid, received)
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # The shell takes the terminal back only once we stop too. Its `fg` resumes us both.
            if _has_terminal():
                os.kill(os.getpid(), signal.SIGSTOP)
        child.returncode = code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _has_terminal() -> bool:
    """Whether we are the foreground job of a terminal."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
