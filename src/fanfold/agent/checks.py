"""The `finish` tool. A model's claim that the goal is met is not believed on its word.

The user's check decides. Without one, a claim that follows failing tests is challenged, and the
report says that nothing checked it. What is read from words can refuse a claim, but never grant it.
"""

import re
from collections.abc import Callable
from functools import partial

from fanfold.agent import goals, journal, record
from fanfold.agent.driver import Driver
from fanfold.agent.journal import Phase
from fanfold.agent.kit import RepeatableTool, Result
from fanfold.conversation import Edit
from fanfold.errors import InvalidInput
from fanfold.memory.work import Call, Step
from fanfold.message import ToolCall
from fanfold.store import Log, events
from fanfold.streams import account, result_in
from fanfold.window import state as window_state

FINISH = "finish"
REPORTED = "Reported."

_ADMITS = re.compile(
    r"""\b(?:tests?|checks?|specs?|cases?|suite|build|test_\w+)
          (?:\s+(?:is|are|still|now|currently|keeps?|remains?|continues?\s+to))*
          \s+(?:fail(?:s|ed|ing)?|broken|(?:do(?:es)?\s*n[o']t|not)\s+pass(?:ing)?)\b
      | \bstill\s+(?:\w+\s+){0,2}(?:fail|broken)
      | \b[1-9]\d*\s+(?:\w+\s+)?(?:fail(?:s|ed|ing)?|failures?)\b
      | \b(?:failing\s+tests?|failures?)\s+(?:remains?|(?:is|are)\s+left)
      | \bnot\s+all\s+(?:the\s+)?tests\b
      | \b(?:could\s*n[o']t|can\s*not|can't|unable\s+to|failed\s+to)\s+(?:fix|finish|complete)""",
    re.VERBOSE | re.IGNORECASE,
)
_NONE = re.compile(r"\b(?:no|none|0|zero)\b", re.IGNORECASE)
# A clause with one of these tells of the past, or of a failure that was wanted.
_EXCUSES = re.compile(
    r"\b(?:was|were|had|fixed|fixes|repaired|resolved|corrected|before|earlier"
    r"|previously|initially|originally|at first|used to|now pass(?:es)?|pass(?:es)? now|if|when"
    r"|without|caus(?:ed|ing)|made|(?:as|is) (?:expected|intended|requested)|on purpose)\b",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(
    r"[.;!?](?:\s+|$)|\n|,(?!\s*as\b)|\b(?:but|though|although|however|except)\b"
)


def tests_passed(call: ToolCall, result: Result) -> bool | None:
    """None unless this call ran tests to their end, and showed how they went."""
    if call.name not in ("bash", "wait"):
        return None
    step = Step(Call(0, call.given_id, call.name, call.arguments), record.as_message(call, result))
    return step.tests_passed


def admits_failure(report: str) -> bool:
    return any(
        _ADMITS.search(clause)
        and not _NONE.search(clause)
        and ("still" in clause or not _EXCUSES.search(clause))
        for clause in _CLAUSE_END.split(report)
    )


class Finisher:
    def __init__(self, driver: Driver, run: Callable[[str], Result | None]) -> None:
        self._driver, self._run = driver, run

    def tool(self) -> RepeatableTool:
        return RepeatableTool(
            FINISH,
            "Report that the goal is done, or why you are stuck.",
            {"report": str, "stuck": bool},
            self._finish,
            optional=("stuck",),
        )

    def _finish(self, report: str, stuck: bool = False) -> Result:
        if stuck:
            if not report.strip():
                raise InvalidInput("say why you are stuck, in `report`")
            return Result(REPORTED, effect=partial(_conclude, Phase.STUCK, report, False))
        with self._driver.chat.log() as log:
            check, failing = journal.criteria(log).check, _failing_tests(log)
            challenged, scored = _was_challenged(log), _scored(log)
            plan, totals = result_in(window_state.current(self._driver.chat.window(log)))
        if check:
            if (ran := self._run(check)) is None:
                raise InvalidInput("not reported, as the check could not run to its end")
            if ran.failed:
                text = f"Error: not done, as `{check}` fails. Fix that, then finish.\n{ran.text}"
                return Result(text, failed=True, effect=_check_failed)
            verdict = f"Checked: `{check}` passes."
        elif failing:
            verdict = f"Nothing checked this, and the last run of tests failed: {failing}"
        else:
            verdict = "Nothing checked this: the goal has no --check."

        if plan.script:
            verdict += f" {account.summary(plan, totals)}"

        admitted, passed = not check and admits_failure(report), bool(check)
        if not (check or challenged) and (admitted or failing):
            doubt = f"your last run of tests failed: {failing}"
            text = (
                f"Error: not reported, as {'you say that something fails' if admitted else doubt}\n"
                "Fix it and run the tests again. If you cannot, call finish with stuck=true. "
                "If the goal is met all the same, call finish again."
            )
            return Result(text, failed=True, effect=_challenge)
        state = Phase.STUCK if admitted else Phase.DONE
        told = f"{report.strip()}\n{verdict}{scored}".lstrip()
        return Result(REPORTED, effect=partial(_conclude, state, told, passed))


def _since(log: Log) -> int:
    """The commit at which the work in hand began."""
    return max(
        (e.seq for k in ("adopted", "finished") for e in events.latest(log, k, 1)), default=0
    )


def _failing_tests(log: Log) -> str:
    """How the last run of tests ended, if it failed."""
    for run in journal.trials(log, "tests", 1):
        if not run.passed and run.seq > _since(log):
            return f"#{run.result} ended {record.ending(log.message(run.result).text)!r}"
    return ""


def _was_challenged(log: Log) -> bool:
    return bool(events.after(log, "challenged", _since(log), 1))


def _scored(log: Log) -> str:
    if not (best := journal.best_score(log)):
        return ""
    return (
        f" The score is {journal.scores(log, 1)[0]}, and the best was {best}, at step {best.step}."
    )


def _check_failed(edit: Edit, result: int) -> None:
    journal.add_trial(edit.commit, "check", result, False)


def _challenge(edit: Edit, result: int) -> None:
    events.add(edit.commit, "challenged", message=result)


def _conclude(state: Phase, report: str, passed: bool, edit: Edit, result: int) -> None:
    if passed:
        journal.add_trial(edit.commit, "check", result, True)
    if state is Phase.DONE:
        goals.finish(edit, report)
    else:
        journal.announce(edit.commit, state, report)
