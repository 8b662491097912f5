"""Commands and other calls, each with how it last ended, and the jobs that have not."""

import re
from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from fanfold import tags
from fanfold.memory.work import outcomes, shell
from fanfold.memory.work.outcomes import Ending, Outcome
from fanfold.memory.work.results import Output
from fanfold.memory.work.steps import Step

# These bound a fold's cost, however long the run.
_MOST_CHECKS, _MOST_FAILURES, _MOST_ALIKE, _MOST_OTHERS, _MOST_JOBS = 30, 40, 4, 150, 20
_LONGEST_CALL = 2000


class Run(Struct, frozen=True):
    step: int
    call: int
    given_id: str | None
    tool: str
    what: str
    """The command line, or the tool with its arguments."""
    ending: Ending
    is_command: bool = False
    folder: str = ""
    """As the call gave it."""
    has_result: bool = True
    check: tuple[str, ...] = ()
    """For a test, a build or a linter: the folder where it ran, and its words."""
    failed_in: int = 0
    """The first of the runs just before it that failed with the same error, or 0."""
    mended_by: tuple[int, str] | None = None
    """A wider check that succeeded later."""

    @property
    def is_open_failure(self) -> bool:
        return self.ending.outcome is Outcome.FAILED and not self.mended_by

    @property
    def key(self) -> str:
        return "\0".join(self.check or (self.folder, self.what))


def run_of(step: Step) -> Run:
    tool, has_result = step.call.tool, step.result is not None
    if not step.command:
        is_edit = step.kind in ("write", "edit", "remove")
        given = ", ".join(dict.fromkeys(step.aims)) if is_edit else step.call.written
        what = f"{tool}({given[:_LONGEST_CALL]})"
        return Run(step.id, *step.call[:2], tool, what, step.ending, has_result=has_result)
    line = step.line
    return Run(
        step.id,
        *step.call[:2],
        tool,
        step.command[:_LONGEST_CALL],
        step.ending,
        is_command=True,
        folder=step.folder,
        has_result=has_result,
        check=(line.folder, *(word[:200] for word in line.gist[:40])) if line.is_check else (),
    )


def add(runs: dict[str, Run], run: Run) -> None:
    earlier, outcome = runs.get(run.key), run.ending.outcome
    if earlier and earlier.is_open_failure and (run.ending.is_refused or not run.has_result):
        run = replace(run, check=(), folder=f"{run.folder} ")  # It tells nothing of that failure.
    elif earlier and earlier.is_open_failure and outcome is Outcome.FAILED and run.check:
        if earlier.ending.lines[:1] == run.ending.lines[:1]:
            run = replace(run, failed_in=earlier.failed_in or earlier.step)
    elif run.check and outcome is Outcome.SUCCEEDED:
        for key, other in runs.items():
            is_open_here = other.is_open_failure and other.check[:1] == run.check[:1]
            if is_open_here and shell.covers(run.check[1:], other.check[1:]):
                runs[key] = replace(other, mended_by=(run.step, run.what))
    runs.pop(run.key, None)
    runs[run.key] = run
    if len(runs) > _MOST_CHECKS + _MOST_FAILURES + _MOST_OTHERS + 50:
        _trim(runs)


def _trim(runs: dict[str, Run]) -> None:
    checks = [key for key, run in runs.items() if run.check]
    others = [key for key, run in runs.items() if not run.check]
    # Only a few with the same error, or common ones would push out the rest.
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for key, run in runs.items():
        if run.is_open_failure:
            words = re.findall(r"[^\W\d]+", "".join(run.ending.lines[:1]))
            alike[tuple(word for word in words if word not in run.what)].append(key)
    varied = {key for keys in alike.values() for key in keys[-_MOST_ALIKE:]}
    failures = [key for key in runs if key in varied]
    kept = {*checks[-_MOST_CHECKS:], *others[-_MOST_OTHERS:], *failures[-_MOST_FAILURES:]}
    for key in runs.keys() - kept:
        del runs[key]


def start(jobs: dict[str, Run], step: Step) -> None:
    jobs[step.output.job] = run_of(step)
    if len(jobs) > _MOST_JOBS:
        del jobs[next(iter(jobs))]


def ended(job: Run, step: int, output: Output) -> Run:
    """The job as a run, given the message that tells of its end."""
    if job.is_command:
        ending = outcomes.of_command(output, shell.parse(job.what, job.folder))
    else:
        ending = outcomes.of_call(output, changes=False)
    return replace(job, step=step, ending=ending)


def end_in(step: Step) -> Output | None:
    """What a call about a job says of its end, if it has ended."""
    output = step.output
    if output.job or step.result is None:
        return None
    if output.status is not None or "killed]" in step.result.text[-20:]:
        return output._replace(is_error=None)  # Stopping a job succeeds, but the job does not.
    stopped = re.match(r"(?i)\W*(?:message\W+)?successfully (?:stopped|killed)", output.text)
    return Output("stopped") if stopped else end_in_notice(output.text)


def end_in_notice(text: str) -> Output | None:
    """Claude Code tells of a job's end in elements, with its status in a summary or by itself."""
    if not (state := re.search(r"<status>(completed|failed|killed|stopped)</status>", text[:3000])):
        return None
    status = re.search(r"exit[ _]code\W{1,2}(\d{1,9})", text[:3000])
    has_failed = True if state[1] == "failed" else None
    summary = next(tags.elements(text[:3000], ("summary",)), None)
    return Output(
        summary.text if summary else state[1],
        int(status[1]) if status else None,
        is_error=has_failed,
    )
