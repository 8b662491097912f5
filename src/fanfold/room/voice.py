"""The room's model, which may be absent, downloading or unreachable. Nothing here waits for it."""

from dataclasses import dataclass, field

from fanfold.errors import ModelError
from fanfold.models import Model, Profile, Progress
from fanfold.store.commit import Commit
from fanfold.store.spending import Reservation
from fanfold.turns import DAILY_CAP
from fanfold.turns.paying import set_aside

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
