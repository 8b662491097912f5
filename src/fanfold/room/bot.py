"""The room's model, which may be absent or unreachable, and when it speaks unasked.

A judge only gives odds; the store's rules have the last word.
"""

import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile

from fanfold.conversation import Conversation, Edit
from fanfold.errors import ModelError, Refused
from fanfold.limits import RoomLimits
from fanfold.message import Message
from fanfold.models import Completion, Model, Profile, Progress, Request
from fanfold.models.http import is_public
from fanfold.models.remote import RemoteModel
from fanfold.room.judges import Judge, Line, Scene, Verdict
from fanfold.room.judges.builtin import BuiltinJudge
from fanfold.room.judges.features import LINES
from fanfold.store import Commit, Judgment, Log, Notice, Reservation, Task, rooms, signals, tasks
from fanfold.turns import DAILY_CAP, CallOptions, Outgoing, call, set_aside

_BUDGET_WITHOUT_MODEL = 32768
# A held message is stale after this many later ones, or this long after its cooldown.
_STANDS_FOR_MESSAGES, _STANDS_FOR = 8, timedelta(minutes=5)
_CALLED_OFF = 0.1  # A later message that is this unwelcoming takes the request back.
_POLL_SECONDS, _LONGEST_PAUSE = 0.25, 2.0


@dataclass
class Voice:
    name: str = "bot"
    model: Model | None = None
    summariser: Model | None = None
    daily_cap: float = DAILY_CAP
    profile: Profile | None = field(default=None, init=False)
    """Known once the model is awake."""
    is_failing: bool = field(default=False, init=False)
    """Its last reply in a room failed or timed out."""
    _progress: Progress | None = field(default=None, init=False)
    _unreachable: bool = field(default=False, init=False)

    def report(self, progress: Progress) -> None:
        self._progress = progress

    def wake(self) -> Model:
        """Fetch and load the model, or reach its server. This alone may take minutes."""
        if self.model is None:
            raise ModelError("no model is configured")
        try:
            self.profile = self.model.profile()
        finally:
            self._unreachable = self.profile is None
        return self.model

    def probe(self) -> None:
        """Notice that the operator's own server has gone or is back. A vendor is not polled."""
        model = self.model
        if isinstance(model, RemoteModel) and not is_public(model.transport.host):
            try:
                model.transport.probe("models")
                self.profile = model.profile()
            except ModelError:
                self._unreachable = True
            else:
                self.is_failing &= not self._unreachable
                self._unreachable = False

    @property
    def state(self) -> str:
        if self.model is None:
            return "absent"
        if self._unreachable:
            return "unreachable"
        if self.profile:
            return "failing" if self.is_failing else "ready"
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

    def reconsider(self, chat: Conversation, task: Task, stopping: threading.Event) -> None:
        """Wait for the cooldown to lift, and then promise a reply if the message still stands."""
        pause = 0.0
        while not stopping.wait(pause):
            pause = _POLL_SECONDS
            with chat.log() as log:
                is_busy = tasks.owed(log, 1) and self.limits.cooldown
                if is_busy and not rooms.covering(log, task.message):
                    continue
            try:
                with chat.edit(task.kind) as edit:
                    now = edit.commit.now  # The store's clock, which the rule goes by.
                    self._release(edit, task)
                return
            except Refused as refusal:
                if refusal.rule != "cooldown":
                    raise
                if refusal.lifts:  # A reply to someone's mention may cover it before then.
                    pause = min((refusal.lifts - now).total_seconds(), _LONGEST_PAUSE)

    def refund(self, commit: Commit) -> None:
        """Give back an unprompted reply that failed."""
        rooms.give_back(commit, self._tank, str(commit.conversation))

    def _release(self, edit: Edit, task: Task) -> None:
        commit, decision = edit.commit, "overtaken"
        tasks.finish(commit, task)
        if not (held := rooms.judgments(commit, "message", [task.message]).get(task.message)):
            return  # It was purged.
        if reply := rooms.covering(commit, task.message):
            rooms.notify(commit, rooms.answered_notice(task.message, reply))
            rooms.judge(commit, held._replace(decision="reply"), revised=True)
            return
        if self._stands(commit, task.message, commit.now):
            rooms.keep_cooldown(commit, edit.window.last_reply, self._cooldown)
            decision = self._promise(edit, task.message)
        if decision in ("reply", "overtaken"):
            rooms.withdraw_notice(commit, task.message)
        rooms.judge(commit, held._replace(decision=decision), revised=True)

    def waiting(self, log: Log) -> list[int]:
        """The held messages that the next reply should cover."""
        held = (item for item in tasks.held(log) if not rooms.covering(log, item))
        return [item for item in held if self._stands(log, item, datetime.now(UTC))]

    def _stands(self, log: Log, held: int, now: datetime) -> bool:
        """Not once the room has moved on, or its author has called it off."""
        if held not in log.path:
            return False
        later = log.messages(islice(log.path.after(held), 4 * _STANDS_FOR_MESSAGES))
        judged, message = rooms.judgments(log, "message", later), log.message(held)
        others = [
            item for item in later if item not in judged or judged[item].decision != "cooldown"
        ]
        is_stale = message.at and now - message.at > _STANDS_FOR + self._cooldown
        own = (j for item, j in judged.items() if later[item].name == message.name)
        is_called_off = any(judgment.welcome < _CALLED_OFF for judgment in own)
        return not (is_stale or is_called_off or len(others) > _STANDS_FOR_MESSAGES)

    def _scene(self, log: Log, message: Message, rate_only: bool) -> Scene:
        def line(said: Message) -> Line:
            assert said.at
            speaker = self.voice.name if said.role == "assistant" else said.speaker
            return Line(speaker, said.text, said.at)

        earlier = {} if rate_only else log.messages(islice(log.path.before(message.id), LINES))
        if isinstance(self.judge, BuiltinJudge):
            # It reads a line with no answer as a sign that the talk is over. Ours are only late.
            since = takewhile(lambda m: m.role != "assistant", reversed(earlier.values()))
            for item, judgment in rooms.judgments(log, "message", [m.id for m in since]).items():
                if judgment.decision != "silent":
                    del earlier[item]
        return Scene(self.voice.name, tuple(map(line, earlier.values())), line(message), rate_only)

    def _record(
        self, edit: Edit, message: Message, verdict: Verdict, judge: str, cost: float
    ) -> None:
        edit.window.rate(message.id, verdict.importance, judge)
        if odds := verdict.attention:
            is_wanted = odds.addressed >= self.limits.addressed
            is_wanted &= odds.welcome >= self.limits.welcome
            decision = self._promise(edit, message.id) if is_wanted else "silent"
            rooms.judge(edit.commit, Judgment(message.id, *odds, decision, judge, cost))

    def _promise(self, edit: Edit, message: int) -> str:
        """Promise an unprompted reply, if the rules allow. Gives the judgment's decision."""
        commit = edit.commit
        if self.voice.model is None:
            return "no_model"
        try:
            with signals.attempt(commit.connection):
                rooms.keep_cooldown(commit, edit.window.last_reply, self._cooldown)
                rooms.draw(commit, self._tank, str(commit.conversation))
                reservation = self.voice.reserve(commit, "reply", edit.window.settings.budget)
        except Refused as refusal:
            rooms.notify(commit, Notice.of(refusal, message))
            if refusal.rule == "cooldown":
                tasks.add(commit, "held", message)
            return refusal.rule
        tasks.add(commit, "reply", message, reservation=reservation)
        return "reply"

    @property
    def _cooldown(self) -> timedelta:
        return timedelta(seconds=self.limits.cooldown)

    @property
    def _tank(self) -> rooms.Tank:
        most = self.limits.unprompted
        explanation = f"the model has used all {most} of this hour's unprompted replies"
        return rooms.Tank("room_tank", most, timedelta(hours=1) / most, explanation)
