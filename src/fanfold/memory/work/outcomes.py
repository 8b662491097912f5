"""How a step ended. It is unknown until there is evidence, whoever asks."""

import re
from enum import StrEnum
from typing import NamedTuple

from fanfold.memory.work.results import Output
from fanfold.memory.work.shell import Line
from fanfold.text.excerpts import one_line


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"


class Ending(NamedTuple):
    outcome: Outcome
    lines: tuple[str, ...] = ()
    """Those that tell it: the failing tests with their errors and the verdict, or else the last."""
    is_refused: bool = False
    """It failed without running."""

    @property
    def faults(self) -> tuple[str, ...]:
        """The lines that tell of an error, whether or not anything says that it failed."""
        is_failure = self.outcome is Outcome.FAILED
        return tuple(line for line in self.lines if is_failure or _FAULT.search(line))


_DENIED = re.compile(
    r"""(?ix)\W*(?: the\ user\ (?:doesn't|does\ not|denied|rejected|declined) | user\ denied
      | approval\ request\ failed | (?:patch|exec\ command)\ rejected | operation\ cancelled
      | \w+\ requested\ permissions | permission\ (?:to\ use|for\ this) | status\W+denied
      | error:\ (?:not\ run|the\ user\ rejected) | tool_use_error>(?:blocked|inputvalidation)
    )"""
)
_ERROR = re.compile(
    r"(?i)\W*(?:error\b|tool_use_error|E[A-Z]{4,8}:|(?:file|path) (?:does not exist|not found)"
    r"|(?:could not|cannot|unable to|failed to) \w+)"
)
_UNKNOWN = re.compile(r"(?i)\W*(?:error: )?the outcome is unknown")
_NAMES = re.compile(r"""(?<!\S)\S*?(?:[/_\\]|\.\w)\S*|(?<!\w)(['"`]).{0,200}?\1""")
_YES = re.compile(
    r"(?i)\b(?:success\w*|ok|done|updated|created|edited|wrote|written|applied|replaced|saved"
    r"|overwr\w+|modified|patched|committed|deleted|moved)\b"
)
_NO = re.compile(
    r"(?i)\b(?:errors?|fail\w*|not|no|nothing|cannot|unable|denied|rejected|invalid|must|since"
    r"|multiple|found \d+|would)\b|n't\b"
)

_COUNT = re.compile(
    r"\d(?<!\w\d)\d* "
    r"(?:(?:of \d+ )?(?:tests? )?(?:passed|failed|passing|failing|failures?)\b|errors? in \d)"
)
# A test's own log may say "Task 2 failed", which counts nothing.
_NUMBERED = re.compile(
    r"(?i)\b(?!(?:tests?|files|suites|and|but|of)\b)[a-z]{1,30} #?\d+ (?:passed|failed)\b"
)
_VERDICT = re.compile(
    r"(?:OK|FAILED|PASS|FAIL)\b|ok\s|test result|\W*\d+ (?:pass|fail)$|[#ℹ] (?:pass|fail) \d"
    r"|0 issues\.|Found \d+ errors?|All checks passed|Success: no issues"
)
_FAILING = re.compile(
    r"\b[1-9]\d* (?:of \d+ )?(?:tests? )?(?:fail(?:ed|ing|ures?)?|errors?)\b"
    r"|^FAIL|FAILED|fail [1-9]"
)
_FAULT = re.compile(
    r"^\s*(?:FAILED|FAIL|ERROR|E {2,}|not ok|fatal|panic|--- FAIL|\(fail\)|[✗✕×●] )"
    r"|\berror(?:\[\w+\]| \w+\d)?: |^\s*[\w.]*(?:Error|Exception)\b(?::|$)|^\S+\.go:\d+:\d+: "
    r"|command not found|No such file or directory|Permission denied|timed out"
)
_FAILED_TEST = re.compile(r"--- FAIL|not ok \d")
_PLAIN_FAULT = re.compile(rf"^(?:{_FAILED_TEST.pattern})|\berror(?:\[E\d+\]| TS\d+): ")
_NOISE = re.compile(
    r"</?\w+>$|npm (?:error|ERR!) |\W*$|.*\[ *\d+%\]$|[^\s@]{1,60}+@[^\s:]{1,100}:.* [#$] ?$"
    r"|.*ebugger"
)
_READ_AT_EACH_END, _MOST_FAULTS, _WIDTH, _LONGEST_ERROR = 20_000, 4, 200, 400


def of_call(output: Output, *, changes: bool) -> Ending:
    """For any tool but a shell. One that `changes` files tells by its opening words."""
    text = output.text.strip()
    lines = (one_line(text, _WIDTH),) if text else ()
    if _UNKNOWN.match(text) or output.job:
        return Ending(Outcome.UNKNOWN, lines)
    is_denied = bool(_DENIED.match(text)) and output.is_error is not False
    if output.is_error or output.status or is_denied:
        return Ending(Outcome.FAILED, lines, is_denied)
    if output.is_error is False or (output.status == 0 and not changes):
        return Ending(Outcome.SUCCEEDED, lines)
    if (changes or len(text) <= _LONGEST_ERROR) and _ERROR.match(text):
        return Ending(Outcome.FAILED, lines)
    opening = re.split(r"[.:!] |\n", _NAMES.sub("", text[:600]), maxsplit=1)[0] if changes else ""
    says_yes, says_no = bool(_YES.search(opening)), bool(_NO.search(opening))
    if says_yes == says_no:
        is_done = output.status == 0 and not says_no
        return Ending(Outcome.SUCCEEDED if is_done else Outcome.UNKNOWN, lines)
    return Ending(Outcome.SUCCEEDED if says_yes else Outcome.FAILED, lines)


def of_command(output: Output, line: Line) -> Ending:
    text = output.text
    if output.status is None and output.is_error is not False and _DENIED.match(text):
        return Ending(Outcome.FAILED, (one_line(text, _WIDTH),), is_refused=True)
    if len(text) > 2 * _READ_AT_EACH_END:
        text = f"{text[:_READ_AT_EACH_END]}\n{text[-_READ_AT_EACH_END:]}"
    lines = [each[: _WIDTH * 4].rstrip() for each in text.splitlines()]
    lines = [each for each in lines if each and not _NOISE.match(each)]
    verdicts = [each.strip("= ") for each in lines if _is_verdict(each)]
    outcome = Outcome.UNKNOWN
    if not (output.job or _UNKNOWN.match(text)):
        outcome = _by_status(output, line) or _by_words(lines, verdicts, line)
    faults = [] if outcome is Outcome.SUCCEEDED else _faults(lines, verdicts)
    failing = [verdict for verdict in verdicts if _FAILING.search(verdict)]
    counts = [verdict for verdict in verdicts[-2:] if not re.match(r"\W*0 fail", verdict)]
    telling = [*faults, *(failing or counts)[-1:]] or lines[-1 - (outcome is Outcome.FAILED) :]
    return Ending(outcome, tuple(one_line(each, _WIDTH) for each in dict.fromkeys(telling)))


def _is_verdict(line: str) -> bool:
    if _VERDICT.match(line):
        return True
    return bool(_COUNT.search(line) and _COUNT.search(_NUMBERED.sub("", line)))


def _by_status(output: Output, line: Line) -> Outcome | None:
    # In `pytest | grep FAILED`, the status is that of grep.
    if (output.status or output.is_error) and not (line.hides_status and line.is_check):
        return Outcome.FAILED
    if (output.status == 0 or output.is_error is False) and not line.hides_status:
        return Outcome.SUCCEEDED
    return None


def _by_words(lines: list[str], verdicts: list[str], line: Line) -> Outcome:
    if not lines and line.fails_aloud:
        return Outcome.SUCCEEDED
    if not line.is_check:
        return Outcome.UNKNOWN
    if any(map(_FAILING.search, verdicts)) or any(map(_PLAIN_FAULT.search, lines)):
        return Outcome.FAILED
    # Through `head`, or before an error, a verdict may be that of only a part.
    is_last = bool(verdicts) and any(verdicts[-1] in each for each in lines[-6:])
    after = lines[max((i for i, x in enumerate(lines) if _is_verdict(x)), default=0) :]
    passes = is_last and not any(map(_FAULT.search, after))
    return Outcome.SUCCEEDED if passes else Outcome.UNKNOWN


def of_tests(output: Output) -> bool | None:
    """Whether tests passed, if any output ends with a test runner's count."""
    last = [line.strip("= ") for line in output.text[-2000:].splitlines()]
    verdicts = [line for line in last if _is_verdict(line)]
    if any(map(_FAILING.search, verdicts)) or any(map(_FAILED_TEST.match, last)):
        return False
    return True if verdicts and not (output.status or output.is_error) else None


def _faults(lines: list[str], verdicts: list[str]) -> list[str]:
    """The names of a few failing tests, and a few errors."""
    faults = [
        line for line in lines if _FAULT.search(line) and line.strip("= ") not in verdicts[-1:]
    ]
    faults.sort(key=lambda line: not line.lstrip().startswith(("FAILED", "--- FAIL", "not ok")))
    named, errors = faults[: _MOST_FAULTS // 2], faults[_MOST_FAULTS // 2 :]
    errors.sort(key=lambda line: line.lstrip().startswith("FAILED"))
    return list(dict.fromkeys([*named, *errors]))[:_MOST_FAULTS]
