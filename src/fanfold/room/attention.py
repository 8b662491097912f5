"""When to speak unasked. A judge only gives odds; the store's rules have the last word."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

from fanfold.errors import Refused
from fanfold.message import Message
from fanfold.models.judges import Judge, Line, Scene, Verdict
from fanfold.models.judges.base import Attention as Odds
from fanfold.models.judges.features import LINES
from fanfold.room.settings import Limits
from fanfold.room.voice import Voice
from fanfold.store import limits, remarks, signals, tasks
from fanfold.store.log import Log
from fanfold.store.remarks import Judgment, Notice
from fanfold.store.tasks import Task
from fanfold.turns.paying import Charge
from fanfold.window.edit import Edit
from fanfold.window.keeper import Keeper


@dataclass(frozen=True)
class Attention:
    judge: Judge | None
    voice: Voice
    limits: Limits

    def hear(self, edit: Edit, message: Message, *, rate_only: bool) -> None:
        """Judge a new message in its own commit if that costs nothing, and otherwise after it."""
        if self.judge and self.judge.instant:
            verdict = self.judge.judge(self._scene(edit.commit, message, rate_only))
            self._record(edit, message, verdict, self.judge.name, 0.0)
        elif self.judge:
            tasks.add(edit.commit, "rate" if rate_only else "judge", message.id)

    def consider(self, keeper: Keeper, task: Task) -> None:
        """Ask a judge that takes time. No transaction is open meanwhile."""
        if self.judge is None:  # The task is from before a restart.
            with keeper.edit(task.kind) as edit:
                tasks.finish(edit.commit, task)
            return
        with keeper.log() as log:
            message = log.message(task.message)
            scene = self._scene(log, message, task.kind == "rate")
        worst = self.judge.worst_case(scene)
        with Charge(keeper, task.kind, worst, self.voice.daily_cap, task) as charge:
            charge.cost = worst  # Even a useless answer may have been billed.
            verdict = self.judge.judge(scene)
            charge.cost = worst if verdict.cost is None else verdict.cost
        with keeper.edit(task.kind) as edit:
            tasks.finish(edit.commit, task)
            self._record(edit, message, verdict, self.judge.name, charge.cost)

    def _scene(self, log: Log, message: Message, rate_only: bool) -> Scene:
        def line(said: Message) -> Line:
            assert said.at
            speaker = self.voice.name if said.role == "assistant" else said.speaker
            return Line(speaker, said.text, said.at)

        earlier = {} if rate_only else log.messages(islice(log.path.before(message.id), LINES))
        return Scene(self.voice.name, tuple(map(line, earlier.values())), line(message), rate_only)

    def _record(
        self, edit: Edit, message: Message, verdict: Verdict, judge: str, cost: float
    ) -> None:
        edit.draft.rate(message.id, verdict.importance, judge)
        if odds := verdict.attention:
            decision = self._decide(edit, message.id, odds)
            remarks.judge(edit.commit, Judgment(message.id, *odds, decision, judge, cost))

    def _decide(self, edit: Edit, message: int, odds: Odds) -> str:
        commit, most = edit.commit, self.limits.unprompted
        if odds.addressed < self.limits.addressed or odds.welcome < self.limits.welcome:
            return "silent"
        if self.voice.model is None:
            return "no_model"
        explanation = f"the model has used all {most} of this hour's unprompted replies"
        tank = limits.Tank("room_tank", most, timedelta(hours=1) / most, explanation)
        try:
            with signals.attempt(commit.connection):
                cooldown = timedelta(seconds=self.limits.cooldown)
                limits.keep_cooldown(commit, edit.draft.last_reply, cooldown)
                limits.draw(commit, tank, str(commit.conversation))
                reservation = self.voice.reserve(commit, "reply", edit.draft.settings.budget)
        except Refused as refusal:
            remarks.notify(commit, Notice.of(refusal, message))
            return refusal.rule
        tasks.add(commit, "reply", message, reservation=reservation)
        return "reply"
