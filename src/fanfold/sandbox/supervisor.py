"""The first process in a sandbox. It starts commands, and ends them all when the agent goes.

It runs as a script, on the standard library alone. Its standard input is a socket to the agent,
which closes however the agent dies. Each request brings a channel, which carries the command in
and its exit status out, and is closed when all that the command started has ended.
"""

import json
import os
import resource
import select
import signal
import socket
import subprocess
from contextlib import suppress
from itertools import product
from pathlib import Path

_POLL_SECONDS = 0.1


def members(session: int) -> list[int]:
    """The living processes of a command. Some, such as `timeout`, leave its process group."""
    found = []
    if not Path("/proc/self/stat").exists():
        with suppress(OSError):
            os.killpg(session, 0)
            found.append(-session)
        return found
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            if os.getsid(int(name)) == session:
                state = Path(f"/proc/{name}/stat").read_bytes().rpartition(b") ")[2][:1]
                found += [int(name)] * (state != b"Z")
    return found


def kill(session: int) -> None:
    """A process may fork between being listed and being killed, so look until none is new."""
    killed: set[int] = set()
    while living := {-session, *members(session)} - killed:
        # All stop first, or a shell could live long enough to print that its child was killed.
        for number, process in product((signal.SIGSTOP, signal.SIGKILL), sorted(living)):
            with suppress(OSError):
                os.kill(process, number)
        killed |= living


def start(channel: socket.socket, files: list[int]) -> "subprocess.Popen[bytes]":
    with channel.makefile("rb", buffering=1 << 16) as lines:
        request = json.loads(lines.readline())

    def limit() -> None:
        with suppress(ValueError, OSError):  # macOS has no such limit.
            resource.setrlimit(resource.RLIMIT_AS, (request["memory"],) * 2)

    return subprocess.Popen(
        request["arguments"],
        cwd=request["folder"],
        stdin=files[0],
        stdout=files[1],
        stderr=files[1] if request["errors"] else subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=limit if request["memory"] else None,
    )


def tell(channel: socket.socket, news: object) -> None:
    with suppress(OSError):
        channel.sendall(json.dumps(news).encode() + b"\n")


def serve(agent: socket.socket, commands: "dict[socket.socket, subprocess.Popen[bytes]]") -> None:
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # So that no command can signal process 1.
    while True:
        timeout = _POLL_SECONDS if commands else None
        for ready in select.select([agent, woken, *commands], [], [], timeout)[0]:
            if ready is woken:
                woken.recv(4096)
            elif ready is not agent:
                with suppress(OSError):
                    ready.recv(4096)
                kill(commands[ready].pid)
            elif files := socket.recv_fds(agent, 1, 3)[1]:
                channel = socket.socket(fileno=files.pop())
                try:
                    commands[channel] = start(channel, files)
                    tell(channel, None)
                except (OSError, ValueError) as error:
                    tell(channel, str(error))
                    channel.close()
                for file in files:
                    os.close(file)
            else:
                return
        report(commands)


def report(commands: "dict[socket.socket, subprocess.Popen[bytes]]") -> None:
    ended = {}
    with suppress(ChildProcessError):  # Process 1 also inherits every orphan.
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    for channel, command in list(commands.items()):
        command.returncode = ended.get(command.pid, command.returncode)
        if command.returncode is None:
            continue
        lingers = bool(members(command.pid))
        if command.pid in ended or not lingers:
            tell(channel, [command.returncode, lingers])
        if not lingers:
            del commands[channel]
            channel.close()


def main() -> None:
    commands: dict[socket.socket, subprocess.Popen[bytes]] = {}
    try:
        serve(socket.socket(fileno=0), commands)
    finally:
        for command in commands.values():
            kill(command.pid)


if __name__ == "__main__":
    main()
