"""The `bash` and `wait` tools. No call outlasts its time limit, or a request to stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from fanfold.agent.sandbox import Process, Sandbox
from fanfold.agent.tools import markers
from fanfold.agent.tools.base import Result, Tool
from fanfold.agent.tools.output import Output
from fanfold.agent.tools.seen import Seen
from fanfold.errors import InvalidInput, NotFound
from fanfold.window.markup import restored

TIME_LIMIT = 120
MOST_JOBS = 16
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class _Job:
    process: Process
    output: Output


@dataclass
class Shell:
    sandbox: Sandbox
    approve: Callable[[str], bool] | None = None
    """Asked before each command that would run unconfined. With None, nobody is asked."""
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
        command = restored(command)
        if not self.sandbox.confined and self.approve and not self.approve(command):
            return Result("Not run: this command was not approved.", failed=True)
        if self.interrupted():
            return Result("Not run: the agent was stopped, or its time was up.", failed=True)
        if self.seen is None:
            return self._run(command, background)
        self.seen.before_change()
        with self.seen.command(command):
            return self._run(command, background)

    def _run(self, command: str, background: bool) -> Result:
        process = self.sandbox.start(["bash", "-c", command])
        process.stdin.close()
        job = _Job(process, Output(process.stdout))
        if background:
            return Result(self._keep(job))

        deadline = time.monotonic() + self.time_limit
        while (status := process.wait(_POLL_SECONDS)) is None:
            if self.interrupted():
                return _end(job, "[killed: the agent was stopped, or its time was up]")
            if time.monotonic() > deadline:
                advice = "run long jobs with background=true"
                return _end(job, f"[killed: timed out after {self.time_limit:g} s; {advice}]")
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
