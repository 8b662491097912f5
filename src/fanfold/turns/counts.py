"""Learning from a server's own count of a prompt.

An estimate takes the count as the size of what was sent, and learns rates for what comes next. A
tokenizer on the server takes the size too, since only a whole prompt shows what its template adds.
One in this process is only ever scaled up, so that a budget in its tokens always holds.
"""

from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from fanfold import tuning
from fanfold.conversation import Edit
from fanfold.errors import Refused
from fanfold.models import Model, Profile
from fanfold.store import Calibration, calibrations
from fanfold.window import Prompt, Window, folding, rates, reports


def rates_for(profile: Profile, learned: Calibration, in_use: rates.Rates) -> rates.Rates:
    """With a margin that is as wide as a miss is costly."""
    is_cheap = profile.refuses_overflow and not learned.limits.undercounts
    margin = tuning.MARGIN if is_cheap else tuning.CAUTIOUS_MARGIN
    return rates.to_count_by(rates.Belief.unpacked(learned.belief), margin, in_use)


@dataclass
class Lesson:
    model: Model
    learned: Calibration
    shown: Window
    """The one that the prompt was built from."""
    prompt: Prompt
    counted: int

    def __post_init__(self) -> None:
        self._report = found = reports.report(self.shown, self.prompt, self.counted)
        self._is_estimate = self.shown.count.tokenizer.is_estimate
        may_lower = found.is_credible and not self.learned.limits.undercounts
        self._is_believed = found.counted > found.expected or may_lower

    @cached_property
    def _is_far_too_low(self) -> bool:
        """Whether the server cannot have counted the whole prompt."""
        prompt, counted = self.prompt, self.counted
        if prompt.tokens <= 1000 or counted >= prompt.tokens * 0.7:
            return False
        return not reports.Report(prompt.segments, prompt.tokens, counted).is_credible

    @property
    def _leaves_out_cache(self) -> bool:
        """Whether it counted just what was new, as Ollama 0.30.0 does."""
        segments = self.prompt.segments
        replies = [index for index, segment in enumerate(segments) if segment.role == "assistant"]
        new = segments[replies[-1] :] if replies else ()
        found = reports.Report(new, sum(segment.tokens for segment in new), self.counted)
        return found.is_credible and self.counted <= found.expected * 3 // 2

    def take(self, edit: Edit) -> list[str]:
        """In the commit that logs the reply. Gives anything that a person should know."""
        model = self.model
        self.save(edit.commit.connection)
        try:
            self.resize(edit)
        except Refused as refusal:
            return [f"by the server's own count, {refusal}"]
        if self._is_far_too_low and not (self._leaves_out_cache or self.learned.limits.undercounts):
            return [
                f"{model.name} read only {self.counted} tokens of a prompt of about "
                f"{self.prompt.tokens}, so its server may be dropping text silently. Lower "
                f"--budget, or enlarge its window: {model.profile().window_setting}"
            ]
        return []

    def save(self, connection: sa.Connection) -> None:
        """Keep what holds for the model in any conversation."""
        key, learned, found = self.model.key, self.learned, self._report
        if self._is_far_too_low:
            calibrations.write_limits(connection, key, learned.limits._replace(undercounts=True))
        elif self._is_estimate and self._is_believed and found.counted >= tuning.LEAST_LESSON:
            belief = found.taught(rates.Belief.unpacked(learned.belief))
            calibrations.write(connection, key, belief=belief.packed())

    def resize(self, edit: Edit) -> None:
        """Correct a window's sizes. If it could then not be fitted, this raises and leaves it."""
        found, before = self._report, edit.window
        if not self._is_believed or before.count.label != self.shown.count.label:
            return
        try:
            edit.window = before.copy()
            if self._is_estimate or before.count.tokenizer.is_remote:
                reports.confirm(edit.window, self.shown, found)
            elif self.counted > max(self.prompt.tokens, self.prompt.budget // 3):
                # In a smaller prompt the template's fixed cost would swamp the ratio.
                scale = before.settings.scale * self.counted / self.prompt.tokens
                scale = min(tuning.HIGHEST_SCALE, scale * tuning.SCALE_HEADROOM)
                edit.configure(scale=round(scale, 2))
            if found.counted > found.expected:
                folding.check_fixed_parts(edit.window)
        except Refused:
            edit.window = before
            raise
