"""The loop: hear what people said, ask the model, run its calls, and again.

The store says what state the agent is in, and a reply commits together with what follows from it.
So a process can be killed between any two lines, and the next one goes on from the log.
"""

import json
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from fanfold import concurrency, turns
from fanfold.agent import checks, goals, journal, record, replies
from fanfold.agent.calls import CallRunner
from fanfold.agent.driver import POLL_SECONDS, Driver, Halt, retrying_outages
from fanfold.agent.journal import Phase, announce
from fanfold.agent.kit import Kit
from fanfold.agent.overview import AgentStatus, status_of
from fanfold.conversation import Edit, View
from fanfold.errors import FanfoldError, Refused
from fanfold.message import Json, Message, ToolCall
from fanfold.models import Completion, Model
from fanfold.models.failures import UnparsedCall
from fanfold.store import events

MOST_CORRECTIONS, MOST_NUDGES = 5, 3


@dataclass(frozen=True)
class RunLimits:
    """Steps and time are for one run, and start afresh when a person wakes it from a halt."""

    steps: float = math.inf
    seconds: float = math.inf
    daily_cap: float = turns.DAILY_CAP
    waits: bool = True
    """Whether, once halted, it waits for a person who is there."""


class Agent:
    def __init__(
        self,
        driver: Driver,
        model: Model,
        equip: Callable[[int], Kit],
        limits: RunLimits,
        summariser: Model | None = None,
    ) -> None:
        """`equip` is given the budget, which is known once the model's server has been reached."""
        self._driver, self._chat = driver, driver.chat
        self._model = model
        self._summariser = summariser
        self._equip, self._limits = equip, limits
        self._caller: CallRunner | None = None
        self._told: set[str] = set()
        self._steps = self._faults = self._nudges = 0
        self._calls: tuple[ToolCall, ...] = ()
        self._renew_limits()

    def run(self) -> AgentStatus:
        """Work until it is stopped, or until it halts with nobody to wait for."""
        self._driver.commit("heard", goals.take_up_appended)
        self._driver.commit("status", self._wake)
        while self._driver.state() is Phase.WORKING or self._wait_for_a_person():
            try:
                self._step()
            except Halt as halt:
                self._driver.announce(halt.state, halt.reason)
            except FanfoldError as error:
                capped = isinstance(error, Refused) and error.rule == "daily_cap"
                self._driver.announce(Phase.LIMITED if capped else Phase.FAILED, str(error))
                if not (capped or self._steps):  # It is set up wrongly, and waiting will not help.
                    break
        return status_of(self._chat)

    def _step(self) -> None:
        driver = self._driver
        driver.listen(now=True)
        driver.heed()
        if self._caller is None:
            self._caller = retrying_outages(driver, self._prepare)
            self._caller.recover()
            return
        while driver.has_mail():
            driver.commit("heard", goals.hear)
            driver.listen(now=True)
        if self._steps >= self._last_step:
            raise Halt(Phase.LIMITED, f"it has taken the steps allowed ({self._limits.steps})")
        with self._chat.log() as log:
            self._number = journal.steps_taken(log) + 1
        for hook in self._kit.before_step:
            hook(self._number)

        self._calls, self._answered = (), False
        cut_off = retrying_outages(driver, self._ask)
        self._steps += 1
        if self._calls:
            if self._caller.run(self._calls, cut_off=cut_off):
                self._faults = self._nudges = 0
            else:
                driver.commit("fault", lambda edit: self._correct(edit, None))
            with self._chat.log() as log:
                ignored, working = goals.is_ignored(log), journal.status(log).state is Phase.WORKING
            if working and (ignored or self._answered):
                driver.commit("answer", goals.answer_from_record if ignored else goals.carry_on)
        for hook in self._kit.after_step:
            hook(self._number)

    def _prepare(self) -> CallRunner:
        concurrency.cancellable(self._model.profile, self._driver.heed)
        turns.adapt(self._chat, self._model, self._tell)
        self._kit = kit = self._equip(self._chat.settings().budget)
        schemas = tuple(tool.schema for tool in kit.tools)
        self._chat.configure(system="\n\n".join(kit.instructions), tools=schemas)
        return CallRunner(self._driver, kit)

    def _ask(self) -> bool:
        """One model call, which `_take` takes in. Says whether the reply was cut off."""
        with self._chat.log() as log:
            expects_call = goals.is_open(log) and not goals.owed(log)
        options = turns.CallOptions(
            self._limits.daily_cap,
            thinking=self._kit.thinking(),
            expects_call=expects_call,
            check=self._driver.heed,
            summariser=self._summariser,
        )
        try:
            reply = turns.turn(self._chat, self._model, View(), options, on_commit=self._take)
        except (turns.EmptyReply, UnparsedCall) as error:
            empty = isinstance(error, turns.EmptyReply)
            with self._driver.edit("fault") as edit:
                journal.add_step(edit.commit, self._number, None, f"no usable reply: {error}")
                self._correct(edit, replies.EMPTY if empty else replies.UNPARSED)
            return False
        for notice in reply.notices:
            self._tell(notice)
        return reply.finish == "length"

    def _take(self, edit: Edit, completion: Completion) -> None:
        """Decide what follows from a reply, in the commit that logs it."""
        self._driver.check_lock(edit)
        commit, reply, text = edit.commit, edit.window.newest, completion.message.text
        journal.add_step(commit, self._number, reply)
        owed, tools = goals.owed(commit), [tool.name for tool in self._kit.tools]
        self._calls = completion.message.tool_calls
        if not self._calls:
            if function := replies.written_call(completion, tools, answering=bool(owed)):
                self._call_for_it(edit, function)
                return
            if fault := replies.fault(completion, tools, answering=bool(owed)):
                self._correct(edit, fault)
                return
        if owed and text.strip():
            events.add(commit, "answer", message=reply, author=owed.author)
            self._answered = True
        if self._calls:
            return
        if not goals.is_open(commit):
            announce(commit, Phase.DONE)
        elif owed:
            goals.carry_on(edit)
        elif replies.says_stuck(text):
            announce(commit, Phase.STUCK, text)
        elif replies.says_done(text):
            report = json.dumps({"report": text}, ensure_ascii=False)
            self._call_for_it(edit, {"name": checks.FINISH, "arguments": report})
        elif self._nudges < MOST_NUDGES:
            self._nudges += 1
            record.remark(edit, replies.NUDGE)
        else:
            announce(commit, Phase.IDLE, f"the model only answers in words: {text}")

    def _call_for_it(self, edit: Edit, function: Json) -> None:
        """Log, as a real call, one that the newest reply only put into words."""
        call = {"id": f"call{edit.window.newest:05}", "type": "function", "function": function}
        made = Message("assistant", None, fields={"tool_calls": [call]})
        self._calls = edit.append(made).tool_calls

    def _correct(self, edit: Edit, advice: str | None) -> None:
        self._faults += 1
        if advice:
            record.remark(edit, advice)
        if self._faults > MOST_CORRECTIONS:
            reason = f"the model made no usable call in {self._faults} tries"
            announce(edit.commit, Phase.STUCK, reason)

    def _wait_for_a_person(self) -> bool:
        """True once a message or an order to resume has set it working again."""
        driver = self._driver
        driver.listen(now=True)
        halted = status_of(self._chat)
        while halted.state is not Phase.STOPPED and not driver.stopping():
            paused = halted.state is Phase.PAUSED
            # What was said before a limit or a failure does not lift it.
            since = halted.seq if halted.state in (Phase.LIMITED, Phase.FAILED) else 0
            woken = paused or driver.has_mail(since) or driver.resumed_since(halted.seq)
            if woken and not driver.paused():
                if not paused:
                    self._renew_limits()
                driver.commit("status", self._wake)
                if (halted := status_of(self._chat)).state is Phase.WORKING:
                    return True
            if not ((driver.attended and self._limits.waits) or paused):
                return False
            time.sleep(POLL_SECONDS)
        if halted.state is Phase.PAUSED:
            driver.announce(Phase.STOPPED)
        return False

    def _wake(self, edit: Edit) -> None:
        commit, mail = edit.commit, self._driver.has_mail()
        self._faults = self._nudges = 0
        if not (mail or goals.is_open(commit) or goals.owed(commit)):
            announce(commit, Phase.DONE, "there is nothing left to do")
            return
        if journal.status(commit).state in (Phase.STUCK, Phase.IDLE, Phase.REPEATING):
            journal.start_afresh(commit)
            if not (mail or record.unanswered(commit)):
                goals.carry_on(edit)
        announce(commit, Phase.WORKING)

    def _renew_limits(self) -> None:
        self._last_step = self._steps + self._limits.steps
        self._driver.deadline = time.monotonic() + self._limits.seconds

    def _tell(self, notice: str) -> None:
        """Once a run, though its figures may differ at every step."""
        if (gist := re.sub(r"\d+", "", notice)[:60]) not in self._told:
            self._told.add(gist)
            self._driver.notify(notice)
