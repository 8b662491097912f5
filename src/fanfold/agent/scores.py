"""Goals with a score. The user's command rates the folder after each step that changes it.

Every value is logged with its checkpoint, so the best can be restored. The model is told each one,
and whenever a fold has taken the trend from its window, that is shown again.
"""

import json
import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fanfold.agent import journal, record, state_file, undo
from fanfold.agent.driver import Driver
from fanfold.agent.journal import Criteria, Score
from fanfold.agent.kit import Result, Tool
from fanfold.conversation import Edit
from fanfold.message import ToolCall
from fanfold.store import events
from fanfold.text.markup import escape
from fanfold.window import shares

# Only a line that is nothing but a number: in "128/256 in 11 bytes", any choice would be a guess.
_VALUE = re.compile(
    r"^[ \t]*+(?:score[ \t]*+[:=]?[ \t]*+)?([-+]?(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?)[ \t%\r]*$",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)
_TREND_SHARE = 5
_RESTORE = "restore_best"
_CHANGING = ("bash", "wait", "write", "edit", _RESTORE)


def value_of(result: Result) -> float | None:
    found = [] if result.failed else _VALUE.findall(result.text)
    return float(found[-1]) if found and math.isfinite(float(found[-1])) else None


class Scorer:
    def __init__(
        self,
        driver: Driver,
        run: Callable[[str], Result | None],
        criteria: Criteria,
        recorder: undo.Checkpointer | None,
    ) -> None:
        self._driver, self._run, self._recorder = driver, run, recorder
        self._command, self._sign = criteria.score, -1 if criteria.minimize else 1
        self.instruction = (
            f"After each change, `{escape(criteria.score)}` is run for you and gives a score. "
            f"{'Lower' if criteria.minimize else 'Higher'} is better."
        )
        self._step = self._trend = 0
        self._is_due = False
        with driver.chat.log() as log:
            self._last = next(iter(journal.scores(log, 1)), None)

    def tools(self) -> list[Tool]:
        restore = Tool(_RESTORE, "Put back the files that scored best.", {}, self._restore)
        return [restore] if self._recorder else []

    def before_step(self, step: int) -> None:
        if not self._step:  # The folder is new to us, or may have changed between runs.
            self._measure_and_remark(step - 1, by_the_model=False)
        self._step, self._is_due = step, True
        with self._driver.chat.log() as log:
            window = self._driver.chat.window(log)
            is_shown = self._trend in window.messages.keys() - window.covered
        if self._last and not is_shown:
            self._trend = self._driver.commit("score", self._show_trend)

    def review(self, call: ToolCall, result: Result) -> Result:
        """The score goes in the result where it can, since a remark would end the model's turn."""
        if call.name not in _CHANGING:
            return result
        if self._recorder:
            self._recorder.after_step(self._step)
        self._is_due = False
        if not (measured := self._measure(self._step, by_the_model=True)):
            return result
        told, log_score = measured

        def effect(edit: Edit, message: int) -> None:
            log_score(edit)
            if result.effect:
                result.effect(edit, message)

        return replace(result, text=f"{result.text.rstrip()}\n[{told}]", effect=effect)

    def after_step(self, step: int) -> None:
        if self._is_due:
            self._measure_and_remark(step, by_the_model=True)

    def _measure_and_remark(self, step: int, *, by_the_model: bool) -> None:
        if measured := self._measure(step, by_the_model=by_the_model):
            told, log_score = measured
            self._driver.commit("score", lambda edit: (log_score(edit), record.remark(edit, told)))

    def _measure(
        self, step: int, *, by_the_model: bool
    ) -> tuple[str, Callable[[Edit], None]] | None:
        """What to tell the model, and how to log it. None if there is nothing new."""
        recorder, last = self._recorder, self._last
        if recorder and last and recorder.mark(step) == last.checkpoint:
            return None
        if self._driver.must_end() or (result := self._run(self._command)) is None:
            return None
        point = recorder.mark(step, "written by the score command") if recorder else None
        value = value_of(result)
        if last and not recorder and value == last.value:
            return None
        with self._driver.chat.log() as log:
            best, reply = journal.best_score(log), self._driver.chat.window(log).last_reply
        score = Score(step, value, point, reply if by_the_model else None)
        to_beat = -math.inf if best is None or best.value is None else best.value * self._sign
        is_best = value is not None and value * self._sign > to_beat

        def log_score(edit: Edit) -> None:
            journal.add_score(edit.commit, score, is_best=is_best)
            self._last = score
            if value is None and not last:
                advice = "it must exit with 0, and print a line that holds only the number"
                events.add(edit.commit, "notice", f"the score command gave no score: {advice}")

        told = f"Score now: {score}"
        if is_best:
            told += ", the best so far"
        elif best:
            told += f". The best is {best}, at step {best.step}"
        if printed := record.ending(_VALUE.sub("", result.text)):
            told += f". The scorer printed {json.dumps(printed, ensure_ascii=False)}"
        return told, log_score

    def _show_trend(self, edit: Edit) -> int:
        window = edit.window
        return record.remark(
            edit, record.trend(edit.commit, window, shares(window).room // _TREND_SHARE)
        ).id

    def _restore(self) -> Result:
        assert self._recorder
        point = undo.best_checkpoint(self._driver.chat)
        if not (names := self._recorder.restore(point, keep=Path(state_file.NAME))):
            return Result("The files are already those that scored best.")
        return Result(
            f"Put back {names}. Read a file again before you change it.",
            effect=lambda edit, _: journal.add_undo(edit.commit, point),
        )
