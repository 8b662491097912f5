"""Running a reply's calls. Each gets exactly one result, and none is ever started twice.

A call is logged before it starts, so one that is found without a result may have run.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fanfold.agent import checks, journal, record, repetition, replies
from fanfold.agent.driver import Driver
from fanfold.agent.journal import Phase
from fanfold.agent.kit import CommitTool, Kit, RepeatableTool, Result
from fanfold.conversation import Edit
from fanfold.errors import Refused
from fanfold.message import Json, ToolCall
from fanfold.store import events

UNKNOWN = (
    "The outcome is unknown: the agent was interrupted during this call, and did not run it again. "
    "It may have run fully, partly or not at all. Check its effects before you repeat it."
)
_SKIPPED = "Not run: the work was interrupted before this call."
_TOO_SOON = "Not reported: first see how the call before it ended."


class _Undo(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


class CallRunner:
    def __init__(self, driver: Driver, kit: Kit) -> None:
        self._driver, self._kit = driver, kit
        self.tools = {tool.name: tool for tool in kit.tools}

    def recover(self) -> None:
        """Answer the calls that a kill left open. Only the first of them can have started."""
        with self._driver.chat.log() as log:
            calls = record.unanswered(log)
        for index, call in enumerate(calls):
            if index:
                self._refuse(call, _SKIPPED, failed=False)
            elif isinstance(self.tools.get(call.name), CommitTool | RepeatableTool):
                self._run(call)
            else:
                self._refuse(call, UNKNOWN)
                self._driver.notify(f"the outcome of {record.describe(call)} is unknown")

    def run(self, calls: Sequence[ToolCall], *, cut_off: bool) -> bool:
        """Run them in order, until told to halt. Says whether any was well formed."""
        driver, sound, failed = self._driver, False, False
        for index, call in enumerate(calls):
            if cut_off:  # A server may have closed the brackets of half a call.
                self._refuse(call, replies.CUT_OFF)
            elif index and (
                driver.must_end() or driver.paused() or driver.state() != Phase.WORKING
            ):
                self._refuse(call, _SKIPPED, failed=False)
            elif failed and call.name == checks.FINISH:
                self._refuse(call, _TOO_SOON, failed=False)
            else:
                result = self._run(call, is_last=call is calls[-1])
                sound, failed = sound or result is not None, failed or not result or result.failed
        return sound

    def _run(self, call: ToolCall, *, is_last: bool = False) -> Result | None:
        tool, arguments = self.tools.get(call.name), replies.arguments_of(call)
        if tool is None or arguments is None:
            unknown = f"There is no such tool. The tools are: {', '.join(self.tools)}."
            self._refuse(call, replies.UNPARSED if tool else unknown)
            return None
        if not isinstance(tool, CommitTool):
            result = tool.call(arguments)
            result = self._kit.review(call, result) if is_last else result
        else:
            try:
                return self._driver.commit("result", partial(self._in_commit, call, arguments))
            except _Undo as undone:
                result = undone.result
            except Refused as refusal:
                result = Result(f"Error: {refusal}", failed=True)
        self._driver.commit("result", partial(self._judged, call, result))
        return result

    def _in_commit(self, call: ToolCall, arguments: Json, edit: Edit) -> Result:
        tool = self.tools[call.name]
        result = replace(tool, run=partial(tool.run, edit)).call(arguments)
        if result.failed:
            raise _Undo(result)
        self._judged(call, result, edit)
        return result

    def _judged(self, call: ToolCall, result: Result, edit: Edit) -> None:
        commit, found = edit.commit, None
        if result.failed or call.name != checks.FINISH:
            found = repetition.find(commit, call, result, jobs_run=self._kit.jobs_run)
        logged = record.add(edit, call, result, found.warning("call finish") if found else "")
        if result.effect:
            result.effect(edit, logged.id)
        if (passed := checks.tests_passed(call, result)) is not None:
            journal.add_trial(commit, "tests", logged.id, passed)
        if found and journal.status(commit).state is Phase.WORKING:
            reason = f"{found.what}, ending with {record.describe(call)}"
            if found.pauses:
                journal.announce(commit, Phase.REPEATING, f"paused for repetition: {reason}")
            else:
                events.add(commit, "notice", f"warned of repetition: {reason}")

    def _refuse(self, call: ToolCall, why: str, *, failed: bool = True) -> None:
        result = Result(f"Error: {why}", failed)
        self._driver.commit("result", lambda edit: record.add(edit, call, result))
