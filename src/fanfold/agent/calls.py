"""Running a reply's calls. Each gets exactly one result, and none is ever started twice.

A call is logged before it starts, so one that is found without a result may have run.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fanfold.agent import goals, record, repetition, replies
from fanfold.agent.controls import Phase, announce, state_of
from fanfold.agent.driver import Driver
from fanfold.agent.kit import CommitTool, Kit, RepeatableTool, Result
from fanfold.conversation import Edit
from fanfold.errors import InvalidInput, Refused
from fanfold.message import Json, ToolCall
from fanfold.store import events

UNKNOWN = (
    "The outcome is unknown: the agent was interrupted during this call, and did not run it again. "
    "It may have run fully, partly or not at all. Check its effects before you repeat it."
)
_SKIPPED = "Not run: the work was interrupted before this call."
REPORTED = "Reported."


def _finish(edit: Edit, report: str = "", stuck: bool = False) -> str:
    if stuck and not report.strip():
        raise InvalidInput("say why you are stuck, in `report`")
    if stuck:
        announce(edit.commit, Phase.STUCK, report)
    else:
        goals.finish(edit, report)
    return REPORTED


FINISH = CommitTool(
    "finish",
    "Report that the goal is done, or why you are stuck.",
    {"report": str, "stuck": bool},
    _finish,
    optional=("stuck",),
)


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
                self._log(call, Result(_SKIPPED))
            elif isinstance(self.tools.get(call.name), CommitTool | RepeatableTool):
                self._run(call)
            else:
                self._log(call, Result(UNKNOWN, failed=True))
                self._driver.notify(f"the outcome of {record.describe(call)} is unknown")

    def run(self, calls: Sequence[ToolCall], *, cut_off: bool) -> bool:
        """Run them in order, until told to halt. Says whether any was well formed."""
        driver, sound, failed = self._driver, False, False
        for index, call in enumerate(calls):
            if cut_off:  # A server may have closed the brackets of half a call.
                self._log(call, Result(replies.CUT_OFF, failed=True))
            elif index and (
                driver.must_end() or driver.paused() or driver.state() != Phase.WORKING
            ):
                self._log(call, Result(_SKIPPED))
            elif failed and call.name == FINISH.name:
                self._log(call, Result("Not reported: first see how the call before it ended."))
            else:
                result = self._run(call)
                sound, failed = sound or result is not None, failed or not result or result.failed
        return sound

    def _run(self, call: ToolCall) -> Result | None:
        tool, arguments = self.tools.get(call.name), replies.arguments_of(call)
        if tool is None or arguments is None:
            unknown = f"There is no such tool. The tools are: {', '.join(self.tools)}."
            self._log(call, Result(replies.UNPARSED if tool else unknown, failed=True))
            return None
        if not isinstance(tool, CommitTool):
            result = tool.call(arguments)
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
        if tool is FINISH:
            record.add(edit, call, result)
        else:
            self._judged(call, result, edit)
        return result

    def _judged(self, call: ToolCall, result: Result, edit: Edit) -> None:
        commit = edit.commit
        found = repetition.find(commit, call, result, jobs_run=self._kit.jobs_run)
        record.add(edit, call, result, found.warning if found else "")
        if found and state_of(commit) is Phase.WORKING:
            reason = f"{found.what}, ending with {record.describe(call)}"
            if found.pauses:
                announce(commit, Phase.REPEATING, f"paused for repetition: {reason}")
            else:
                events.add(commit, "notice", f"warned of repetition: {reason}")

    def _log(self, call: ToolCall, result: Result) -> None:
        self._driver.commit("result", lambda edit: record.add(edit, call, result))
