"""Where commands run: under bubblewrap where it works, and always dying with the agent.

One sandbox lasts as long as its `Sandbox`, so commands share /tmp, loopback and a process list.
"""

import functools
import json
import os
import select
import shutil
import site
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fanfold.errors import FanfoldError, InvalidInput
from fanfold.sandbox import mounts, toolchains
from fanfold.sandbox.folder import Folder

# Root would otherwise keep the power to unmount what covers the store.
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--as-pid-1")
_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "TZ", "USER")
_GIT_TEMPLATE = Path(__file__).with_name("git-template")
_UNATTENDED = {
    "GIT_TEMPLATE_DIR": str(_GIT_TEMPLATE),  # A new repository leaves out the agent's notes.
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    # Python would trust its stale copy after an edit of the same size in the same second.
    "PYTHONDONTWRITEBYTECODE": "1",
}
# The user's git settings are out of sight, and git will not commit without a name.
_CONFINED = {
    "HOME": "/tmp",
    "GIT_AUTHOR_NAME": "fanfold agent",
    "GIT_COMMITTER_NAME": "fanfold agent",
    "EMAIL": "agent@fanfold.invalid",
}
_APPARMOR_SIGNS = ("Failed RTM_NEWADDR", "setting up uid map: Permission denied")
_APPARMOR_REMEDY = """. On Ubuntu 24.04 and later, AppArmor blocks it until you run:
  sudo apt install apparmor-profiles
  sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""
_MOST_MOUNTS = 200
_KILLED = -9
_DYING_SECONDS = 2


@functools.cache
def _bubblewrap() -> str | None:
    """Found once, and never in a project's environment, where a command could put its own."""
    places = (Path(place) for place in os.get_exec_path())
    ours = (p for p in places if not ((p.parent / "pyvenv.cfg").exists() or p.name == ".bin"))
    return shutil.which("bwrap", path=os.pathsep.join(str(p) for p in ours if p.is_absolute()))


@functools.cache
def why_unconfined() -> str | None:
    """None where bubblewrap works. Containers often have it installed and forbid it."""
    if not (bwrap := _bubblewrap()):
        return "bubblewrap is not installed"
    probe = [bwrap, *_ISOLATION, *mounts.arguments(None, (), ()), "/bin/sh", "-c", ":"]
    try:
        tried = subprocess.run(probe, capture_output=True, text=True, timeout=30, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not work here: {error}"
    if not tried.returncode:
        return None
    remedy = _APPARMOR_REMEDY * any(sign in tried.stderr for sign in _APPARMOR_SIGNS)
    return f"bubblewrap does not work here: {tried.stderr.strip()}{remedy}"


def store_files(location: str) -> list[Path]:
    """A store's file and those that SQLite keeps beside it."""
    if "://" in location:
        return []
    path = Path(location).expanduser().resolve()
    return [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm", "-journal", "-locks")]


def _git_settings(folder: Path) -> list[Path]:
    """What is written in these would run, unconfined, at the user's next git command."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder):
        here = Path(parent)
        if ".git" in here.relative_to(folder).parts and "HEAD" in files:  # Or a submodule's.
            found += (here / name for name in ("config", "hooks") if name in (*files, *folders))
        found += [here / ".git"] * (".git" in files)  # It names the repository's real folder.
        folders[:] = (name for name in folders if name not in ("node_modules", "objects"))
    return [path for path in found if not path.is_symlink()]


class Process:
    """A command, with all that it starts. `stdin` and `stdout` are unbuffered pipes."""

    def __init__(
        self, supervisor: "subprocess.Popen[bytes]", channel: socket.socket, stdin: int, stdout: int
    ) -> None:
        self.stdin, self.stdout = os.fdopen(stdin, "wb", 0), os.fdopen(stdout, "rb", 0)
        self._supervisor, self._channel, self._heard = supervisor, channel, b""
        self._status: int | None = None
        self._alive = True

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit status, negative for a signal, or None if it has not come in time."""
        if self._status is None:
            self._listen(seconds)
        return self._status

    def running(self, seconds: float = 0) -> bool:
        """Whether it, or anything that it started, is still there after at most this long."""
        deadline = time.monotonic() + seconds
        while self._alive and self._listen(max(0, deadline - time.monotonic())):
            pass
        return self._alive

    def kill(self) -> None:
        with suppress(OSError):
            self._channel.send(b"k")
        self.running(_DYING_SECONDS)

    def close(self) -> None:
        self.kill()
        for file in (self.stdin, self.stdout, self._channel):
            file.close()

    def _listen(self, seconds: float | None) -> bool:
        with suppress(TimeoutError):
            self._status, self._alive = self._news(seconds, [self._status or _KILLED, False])
            return True
        return False

    def _news(self, seconds: float | None, if_gone: object) -> Any:
        while b"\n" not in self._heard:
            if not select.select([self._channel], [], [], seconds)[0]:
                raise TimeoutError
            try:
                more = self._channel.recv(4096)
            except ConnectionError:
                more = b""
            if not more:
                with suppress(subprocess.TimeoutExpired):  # So that the next command gets another.
                    self._supervisor.wait(1)
                return if_gone
            self._heard += more
        line, _, self._heard = self._heard.partition(b"\n")
        return json.loads(line)


class Sandbox:
    """With no `folder`, commands have only a private /tmp. Open the store before the sandbox:
    only a file that exists can be covered."""

    def __init__(
        self,
        folder: Path | None = None,
        *,
        network: bool = False,
        read_only: Iterable[Path] = (),
        hidden: Iterable[Path] = (),
        variables: Iterable[str] = (),
        confine: bool = True,
    ) -> None:
        self.folder = folder and folder.expanduser().resolve()
        if self.folder and not self.folder.is_dir():
            raise InvalidInput(f"{folder} is not a folder")
        self.network = network
        self.read_only = [Path(os.path.normpath(p.expanduser().absolute())) for p in read_only]
        if missing := [path for path in self.read_only if not path.exists()]:
            raise InvalidInput(f"cannot mount {missing[0]}: it does not exist")
        self.hidden = [path.expanduser().resolve() for path in hidden]
        self.confined = confine and why_unconfined() is None
        self._toolchains = self._guard(self.folder) if self.folder else None
        seen = [path.resolve() for path in (self.folder, *self.read_only) if path and self.confined]
        self._to_cover = [
            path for path in (*self.hidden, *self.read_only) if set(seen) & set(path.parents)
        ]
        self._covered: dict[Path, int] = {}
        self._variables = (*_VARIABLES, *variables)
        self._lock = threading.Lock()
        self._supervisor: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def _guard(self, folder: Path) -> toolchains.Toolchains:
        home, asked = Path.home().resolve(), list(self.hidden)
        if home == folder:
            self.hidden += [path for path in home.glob(".*") if not path.is_symlink()]
        elif home.is_relative_to(folder):
            self.hidden.append(home)
        self.read_only += _git_settings(folder)
        found = toolchains.find(folder, self.is_writable, offline=not self.network)
        shown = [p for p in found.paths if not any(map(p.resolve().is_relative_to, asked))]
        return toolchains.Toolchains(shown, found.variables)

    def is_writable(self, path: Path) -> bool:
        """Whether the model can change what a path names, if only by a link on the way there."""
        path = path.absolute()
        for step in (path, *path.parents):
            for link in mounts.links(step):
                place = Path(os.path.realpath(link.parent), link.name)
                is_fixed = any(place.is_relative_to(h) or place in h.parents for h in self.hidden)
                if self.folder in place.parents and not is_fixed:
                    return True
        return False

    def files(self) -> Folder:
        """The folder as file tools may use it."""
        assert self.folder, "file tools need a working folder"
        return Folder(self.folder, self.hidden, [*self.read_only, *mounts.python()])

    def protect(self, paths: Iterable[Path]) -> None:
        """Make these read-only, or if they are too many to mount, the folders with the most."""
        assert self.folder
        wanted = set(paths)
        while len(wanted) > _MOST_MOUNTS:
            (crowded, _), *_ = Counter(path.parent for path in wanted).most_common(1)
            wanted = {crowded, *(path for path in wanted if not path.is_relative_to(crowded))}
        protected = [self.folder / path for path in sorted(wanted)]
        self.read_only += protected
        self._to_cover += protected if self.confined else []

    def start(
        self, arguments: Sequence[str], *, memory: int | None = None, errors: bool = True
    ) -> Process:
        """Start a program in at most `memory` bytes. Its `errors` join its output or are lost."""
        request = {
            "arguments": list(arguments),
            "folder": str(self.folder or "/tmp"),
            "memory": memory,
            "errors": errors,
        }
        with self._lock:
            supervisor, control = self._opened()
        (stdin, feed), (output, stdout), (channel, far) = os.pipe(), os.pipe(), socket.socketpair()
        with far, suppress(ConnectionError):
            socket.send_fds(control, [b"r"], [stdin, stdout, far.fileno()])
        os.close(stdin)
        os.close(stdout)
        process = Process(supervisor, channel, feed, output)
        with suppress(ConnectionError):
            channel.sendall(json.dumps(request).encode() + b"\n")
        if (failure := process._news(None, False)) is not None:
            process._alive = False
            process.close()
            raise FanfoldError(f"cannot start {arguments[0]}: {failure or self._last_words()}")
        return process

    def close(self) -> None:
        """End every command. Another `start` would make a new sandbox."""
        self._last_words()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _last_words(self) -> str:
        if not self._supervisor:
            return ""
        (supervisor, control), self._supervisor = self._supervisor, None
        control.close()
        return supervisor.communicate()[1].decode(errors="replace").strip() or "the sandbox ended"

    def _opened(self) -> "tuple[subprocess.Popen[bytes], socket.socket]":
        # A cover falls off when its file is replaced from outside, as editors do.
        covered, self._covered = self._covered, self._inodes()
        if self._supervisor and (
            self._supervisor[0].poll() is not None or covered != self._covered
        ):
            self.close()
        if not self._supervisor:
            source = Path(__file__).with_name("supervisor.py").read_text("utf-8")
            # As an argument, the source would fill the output of `ps`.
            command = [sys.executable, "-ISc", "import os; exec(os.environ.pop('SUPERVISOR'))"]
            if self.confined:
                tools = [_GIT_TEMPLATE, *self._toolchains.paths] if self._toolchains else []
                view = mounts.arguments(self.folder, [*self.read_only, *tools], self.hidden)
                network = ["--share-net"] if self.network else []
                command = [_bubblewrap() or "bwrap", *_ISOLATION, *network, *view, *command]
            control, far = socket.socketpair()
            with far:
                supervisor = subprocess.Popen(
                    command,
                    stdin=far.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    cwd="/",
                    env=self._environment() | {"SUPERVISOR": source},
                    start_new_session=True,  # Away from the user's terminal and its Ctrl-C.
                )
            self._supervisor = supervisor, control
        return self._supervisor

    def _inodes(self) -> dict[Path, int]:
        found = {}
        for path in self._to_cover:
            with suppress(OSError):
                found[path] = path.stat().st_ino
        return found

    def _environment(self) -> dict[str, str]:
        """Only named variables pass, since a key can have any name."""
        path = os.pathsep.join([str(Path(sys.executable).parent), "/usr/bin", "/bin"])
        given = {name: os.environ[name] for name in self._variables if name in os.environ}
        return {
            **_UNATTENDED,
            **({"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {}),
            **(_CONFINED if self.confined else {"HOME": str(Path.home())}),
            **(self._toolchains.variables if self._toolchains else {"PATH": path}),
            **given,
        }
