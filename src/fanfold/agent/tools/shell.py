"""The `bash` and `wait` tools. No call outlasts its time limit, or a request to stop."""

import os
import select
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from fanfold.agent.kit import Result, Tool
from fanfold.agent.tools import markers
from fanfold.agent.tools.files import Seen, is_binary
from fanfold.errors import InvalidInput, NotFound
from fanfold.sandbox import Process, Sandbox
from fanfold.text.markup import notice, unescape

KEPT_BYTES = 4 << 20
_CHUNK = 1 << 16
_BINARY_SHOWN = 64
TIME_LIMIT = 120
_USERS_TIME_LIMIT = 600  # A check is often a whole test suite, and cannot go to the background.
MOST_JOBS = 16
_POLL_SECONDS = 0.05


class Output:
    """Drains a pipe, so that its writer never blocks, and keeps the start and the end."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._kept, self._dropped = bytearray(), 0
        self._lock = threading.Lock()
        os.set_blocking(pipe.fileno(), False)
        # A file of its own, since the pipe may be closed while the thread is waiting on it.
        threading.Thread(target=self._drain, args=[os.dup(pipe.fileno())], daemon=True).start()

    def take(self) -> str:
        """What has been written since the last time."""
        for _ in range(16):  # A full pipe, but not all that an endless writer can add.
            if not self._read(self._pipe.fileno()):
                break
        with self._lock:
            kept, dropped = bytes(self._kept), self._dropped
            self._kept, self._dropped = bytearray(), 0
        if is_binary(kept):
            start = kept[:_BINARY_SHOWN].hex(" ")
            return f"[{len(kept) + dropped} bytes of binary output, starting {start}]"
        if not dropped:
            return _text(kept)
        half = KEPT_BYTES // 2
        gap = notice(f"bytes {half + 1}-{half + dropped} were not kept; send long output to a file")
        return f"{_text(kept[:half])}\n{gap}\n{_text(kept[half:])}"

    def _drain(self, pipe: int) -> None:
        while select.select([pipe], [], []) and self._read(pipe) != b"":
            pass
        os.close(pipe)

    def _read(self, pipe: int) -> bytes | None:
        with self._lock:
            try:
                chunk = os.read(pipe, _CHUNK)
            except BlockingIOError:
                return None
            self._kept += chunk
            if (excess := len(self._kept) - KEPT_BYTES) > 0:
                del self._kept[KEPT_BYTES // 2 : KEPT_BYTES // 2 + excess]
                self._dropped += excess
            return chunk


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace").replace("\0", r"\x00")


@dataclass(frozen=True)
class _Job:
    process: Process
    output: Output


@dataclass
class Shell:
    sandbox: Sandbox
    approve: Callable[[str], bool] | None = None
    """Asked before each command. With None, nobody is asked."""
    interrupted: Callable[[], bool] = lambda: False
    """Polled during a call. True kills the command, or ends a wait and leaves the job running."""
    wanted: Callable[[], bool] = lambda: False
    """Polled during a wait. True ends it, as when someone has spoken."""
    time_limit: float = TIME_LIMIT
    seen: Seen | None = None

    def __post_init__(self) -> None:
        self._jobs: dict[int, _Job] = {}
        self._numbered = 0

    def tools(self) -> list[Tool]:
        return [
            Tool(
                "bash",
                "Run a command. Use background for long jobs.",
                {"command": str, "background": bool},
                self.bash,
                optional=("background",),
            ),
            Tool(
                "wait",
                "Wait for a background job, or kill it.",
                {"job": int, "kill": bool},
                self.wait,
                optional=("kill",),
            ),
        ]

    def bash(self, command: str, background: bool = False) -> Result:
        if not command.strip():
            raise InvalidInput("the command is empty")
        if "<<" in command or "/ff:note>" in command:  # It writes one, and does not search for it.
            markers.refuse_copies(command)
        command = unescape(command)
        if self.approve and not self.approve(command):
            return Result("Error: this command was not approved, and did not run.", failed=True)
        if self.interrupted():
            return Result("Error: not run, as the agent was stopped or out of time.", failed=True)
        if self.seen is None:
            return self._run(command, background)
        self.seen.before_change()
        with self.seen.command(command):
            return self._run(command, background)

    def run_for_user(self, command: str) -> Result | None:
        """The user's check or score command. None if it was not allowed to run to its end.

        It runs what the model wrote, so without a sandbox it needs approval like any other.
        """
        if not self.sandbox.confined and self.approve and not self.approve(command):
            return None
        job = self._start(command)
        if ended := self._overran(job, max(self.time_limit, _USERS_TIME_LIMIT), "it may hang"):
            return None if self.interrupted() else ended
        status = job.process.wait() or 0
        return _end(job, _status(status) if status else "", failed=status != 0)

    def _start(self, command: str) -> _Job:
        process = self.sandbox.start(["bash", "-c", command])
        process.stdin.close()
        return _Job(process, Output(process.stdout))

    def _overran(self, job: _Job, seconds: float, advice: str) -> Result | None:
        """Wait for the command to exit. If it has to be killed, say why."""
        deadline = time.monotonic() + seconds
        while job.process.wait(_POLL_SECONDS) is None:
            if self.interrupted():
                return _end(job, "[killed: the agent was stopped, or its time was up]")
            if time.monotonic() > deadline:
                return _end(job, f"[killed: timed out after {seconds:g} s; {advice}]")
        return None

    def _run(self, command: str, background: bool) -> Result:
        job = self._start(command)
        if background:
            return Result(self._keep(job))
        if ended := self._overran(job, self.time_limit, "run long jobs with background=true"):
            return ended
        process = job.process
        status = process.wait() or 0
        if process.running():  # It left something behind, as with `make &`.
            text = _joined(job.output.take(), _status(status) if status else "", self._keep(job))
            return Result(text, status != 0)
        text = job.output.take()
        process.close()
        if status or not text.strip():
            text = _joined(text, _status(status))
        return Result(text, status != 0)

    def wait(self, job: int, kill: bool = False) -> Result:
        if job not in self._jobs:
            running = ", ".join(map(str, self.running())) or "none"
            raise NotFound(
                f"there is no job {job} (running: {running}). Jobs end when the agent restarts"
            )
        process, output = self._jobs[job].process, self._jobs[job].output
        deadline = time.monotonic() + self.time_limit
        while not kill and process.running(_POLL_SECONDS):
            if self.interrupted() or self.wanted() or time.monotonic() > deadline:
                return Result(_joined(output.take(), f"[job {job} is still running]"), waiting=True)
        if process.running():
            return _end(self._jobs.pop(job), f"[job {job} killed]", failed=False)
        status = process.wait() or 0
        return _end(self._jobs.pop(job), f"[job {job} ended] {_status(status)}", failed=status != 0)

    def close(self) -> None:
        while self._jobs:
            self._jobs.popitem()[1].process.close()

    def running(self) -> list[int]:
        return [number for number, job in self._jobs.items() if job.process.running()]

    def _keep(self, job: _Job) -> str:
        running = self.running()
        if len(running) >= MOST_JOBS:
            job.process.close()
            numbers = ", ".join(map(str, running))
            raise InvalidInput(f"it was killed, as too many jobs run. First kill one of {numbers}")
        for number in [number for number in self._jobs if number not in running][:-MOST_JOBS]:
            self._jobs.pop(number).process.close()
        self._numbered += 1
        self._jobs[self._numbered] = job
        return f"[running in the background as job {self._numbered}; call wait for its output]"


def _end(job: _Job, ending: str, *, failed: bool = True) -> Result:
    job.process.kill()
    text = job.output.take()
    job.process.close()
    return Result(_joined(text, ending), failed)


def _status(status: int) -> str:
    return f"[exit status {status}]" if status >= 0 else f"[killed by signal {-status}]"


def _joined(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
