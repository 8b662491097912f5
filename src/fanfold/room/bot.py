"""The room's model, which may be absent or unreachable, and when it speaks unasked.

A judge only gives odds; the store's rules have the last word.
"""

from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice

from fanfold.conversation import Conversation, Edit
from fanfold.errors import ModelError, Refused
from fanfold.limits import RoomLimits
from fanfold.message import Message
from fanfold.models import Completion, Model, Profile, Progress, Request
from fanfold.room.judges import Judge, Line, Scene, Verdict
from fanfold.room.judges.base import Chances
from fanfold.room.judges.builtin import BuiltinJudge
from fanfold.room.judges.features import LINES
from fanfold.store import Commit, Judgment, Log, Notice, Reservation, Task, rooms, signals, tasks
from fanfold.turns import DAILY_CAP, CallOptions, Outgoing, call, set_aside

_BUDGET_WITHOUT_MODEL = 32768


@dataclass
class Voice:
    name: str = "bot"
    model: Model | None = None
    summariser: Model | None = None
    daily_cap: float = DAILY_CAP
    profile: Profile | None = field(default=None, init=False)
    """Known once the model is awake."""
    _progress: Progress | None = field(default=None, init=False)
    _failed: bool = field(default=False, init=False)

    def report(self, progress: Progress) -> None:
        self._progress = progress

    def wake(self) -> Model:
        """Fetch and load the model, or reach its server. This alone may take minutes."""
        if self.model is None:
            raise ModelError("no model is configured")
        try:
            self.profile = self.model.profile()
        finally:
            self._failed = self.profile is None
        return self.model

    @property
    def state(self) -> str:
        if self.model is None:
            return "absent"
        if self.profile:
            return "ready"
        if self._failed:
            return "unreachable"
        return "loading" if self.downloaded is None else "downloading"

    @property
    def downloaded(self) -> float | None:
        """The share that has arrived, while a download is under way."""
        match self._progress:
            case Progress(done=int(done), total=total):
                return round(done / total, 2) if total else 0.0
        return None

    @property
    def largest_budget(self) -> int:
        profile = self.profile
        return profile.window - profile.reply_tokens if profile else _BUDGET_WITHOUT_MODEL

    def reserve(self, commit: Commit, purpose: str, tokens: int) -> Reservation | None:
        """Hold a call's worst case. Until the price is known, that is left to the call itself."""
        if not (self.model and self.profile):
            return None
        return set_aside(commit, self.model, purpose, tokens, self.daily_cap)


@dataclass(frozen=True)
class Attention:
    judge: Judge | None
    voice: Voice
    limits: RoomLimits

    def hear(self, edit: Edit, message: Message, *, rate_only: bool) -> None:
        """Judge a new message in its own commit if that costs nothing, and otherwise after it."""
        if isinstance(self.judge, BuiltinJudge):
            verdict = self.judge.judge(self._scene(edit.commit, message, rate_only))
            self._record(edit, message, verdict, self.judge.name, 0.0)
        elif self.judge:
            tasks.add(edit.commit, "rate" if rate_only else "judge", message.id)

    def consider(self, chat: Conversation, task: Task) -> None:
        """Ask a judge that takes time. No transaction is open meanwhile."""
        if self.judge is None:  # The task is from before a restart.
            with chat.edit(task.kind) as edit:
                tasks.finish(edit.commit, task)
            return
        with chat.log() as log:
            message = log.message(task.message)
            scene = self._scene(log, message, task.kind == "rate")
        costs: list[float] = []

        def ask(model: Model, request: Request, tokens: int) -> Completion:
            outgoing, options = (
                Outgoing.of(model, request, tokens),
                CallOptions(self.voice.daily_cap, task),
            )
            with call(chat, outgoing, task.kind, options) as outcome:
                costs.append(outcome.cost)
                return outcome.completion

        verdict = self.judge.judge(scene, ask)
        with chat.edit(task.kind) as edit:
            tasks.finish(edit.commit, task)
            self._record(edit, message, verdict, self.judge.name, sum(costs))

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
        edit.window.rate(message.id, verdict.importance, judge)
        if odds := verdict.attention:
            decision = self._decide(edit, message.id, odds)
            rooms.judge(edit.commit, Judgment(message.id, *odds, decision, judge, cost))

    def _decide(self, edit: Edit, message: int, odds: Chances) -> str:
        commit, most = edit.commit, self.limits.unprompted
        if odds.addressed < self.limits.addressed or odds.welcome < self.limits.welcome:
            return "silent"
        if self.voice.model is None:
            return "no_model"
        explanation = f"the model has used all {most} of this hour's unprompted replies"
        tank = rooms.Tank("room_tank", most, timedelta(hours=1) / most, explanation)
        try:
            with signals.attempt(commit.connection):
                cooldown = timedelta(seconds=self.limits.cooldown)
                rooms.keep_cooldown(commit, edit.window.last_reply, cooldown)
                rooms.draw(commit, tank, str(commit.conversation))
                reservation = self.voice.reserve(commit, "reply", edit.window.settings.budget)
        except Refused as refusal:
            rooms.notify(commit, Notice.of(refusal, message))
            return refusal.rule
        tasks.add(commit, "reply", message, reservation=reservation)
        return "reply"
