"""Goals with a score. The user's command rates the folder after each step that changes it.

Every value is logged with its checkpoint, so the best can be restored. The model is told each one,
and whenever a fold has taken the trend from its window, that is shown again.
"""

import json
import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fanfold.agent import journal, record, state_file, undo
from fanfold.agent.driver import Driver
from fanfold.agent.journal import Criteria, Score
from fanfold.agent.kit import Result, Tool
from fanfold.conversation import Edit
from fanfold.store import events
from fanfold.text.markup import escape
from fanfold.window import shares

# Only a line that is nothing but a number: in "128/256 in 11 bytes", any choice would be a guess.
_VALUE = re.compile(
    r"^[ \t]*(?:score[ \t]*[:=]?[ \t]*)?([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)[ \t%\r]*$",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)
_TREND_SHARE = 5


def value_of(result: Result) -> float | None:
    found = [] if result.failed else _VALUE.findall(result.text)
    return float(found[-1]) if found and math.isfinite(float(found[-1])) else None


class Scorer:
    def __init__(
        self,
        driver: Driver,
        run: Callable[[str], Result | None],
        criteria: Criteria,
        recorder: undo.Recorder | None,
    ) -> None:
        self._driver, self._run, self._recorder = driver, run, recorder
        self._command, self._sign = criteria.score, -1 if criteria.minimize else 1
        self.instruction = (
            f"After each change, `{escape(criteria.score)}` is run for you and gives a score. "
            f"{'Lower' if criteria.minimize else 'Higher'} is better."
        )
        self._has_begun = False
        self._trend = 0
        with driver.chat.log() as log:
            self._last = next(iter(journal.scores(log, 1)), None)

    def tools(self) -> list[Tool]:
        restore = Tool("restore_best", "Put back the files that scored best.", {}, self._restore)
        return [restore] if self._recorder else []

    def before_step(self, step: int) -> None:
        if not self._has_begun:  # The folder is new to us, or may have changed between runs.
            self._measure(step - 1, by_the_model=False)
            self._has_begun = True
        with self._driver.chat.log() as log:
            window = self._driver.chat.window(log)
            is_shown = self._trend in window.messages.keys() - window.covered
        if self._last and not is_shown:
            self._trend = self._driver.commit("score", self._show_trend)

    def after_step(self, step: int) -> None:
        self._measure(step, by_the_model=True)

    def _measure(self, step: int, *, by_the_model: bool) -> None:
        recorder, last = self._recorder, self._last
        if recorder and last and recorder.mark(step) == last.checkpoint:
            return
        if self._driver.must_end() or (result := self._run(self._command)) is None:
            return
        point = recorder.mark(step, "written by the score command") if recorder else None
        score = Score(step, value_of(result), point, None)
        if recorder or not last or score.value != last.value:
            self._last = self._driver.commit(
                "score", partial(self._log, score, result, by_the_model)
            )

    def _log(self, score: Score, result: Result, by_the_model: bool, edit: Edit) -> Score:
        best, value = journal.best_score(edit.commit), score.value
        score = score._replace(reply=edit.window.last_reply if by_the_model else None)
        to_beat = -math.inf if best is None or best.value is None else best.value * self._sign
        is_best = value is not None and value * self._sign > to_beat
        journal.add_score(edit.commit, score, is_best=is_best)

        told = f"Score after step {score.step}: {score}"
        if is_best:
            told += ", the best so far"
        elif best:
            told += f". The best is {best}, at step {best.step}"
        if printed := record.ending(_VALUE.sub("", result.text)):
            told += f". The command printed {json.dumps(printed, ensure_ascii=False)}"
        record.remark(edit, f"{told}.")
        if value is None and not self._last:
            advice = "it must exit with 0, and print a line that holds only the number"
            events.add(edit.commit, "notice", f"the score command gave no score: {advice}")
        return score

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
            f"Put back {names}.", effect=lambda edit, _: journal.add_undo(edit.commit, point)
        )
