"""Fitting a conversation to a model: its tokenizer, its real window, and its server's counts."""

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from fanfold.errors import ContextOverflow
from fanfold.models import Model
from fanfold.store import calibrations
from fanfold.store.calibrations import Calibration
from fanfold.window.keeper import Keeper
from fanfold.window.prompt import Prompt
from fanfold.window.tokens import ESTIMATE, Tokenizer, estimator

Notify = Callable[[str], object]

_HEADROOM = 1.04
# The next text may be this much denser than any so far, which an estimate cannot see.
_MARGIN = 1.1
# The estimate's error differs from one kind of text to the next, so it is never trusted far down.
_LOWEST_SCALE, _HIGHEST_SCALE = 0.75, 8.0
_REMEMBERED = 500
_BLIND_RETREAT, _MOST_RETREATED_TURNS = 0.6, 32
_MOST_CHARACTERS_A_TOKEN = 6


_tokenizers: WeakKeyDictionary[Model, Tokenizer] = WeakKeyDictionary()
_needed: WeakKeyDictionary[Keeper, deque[float]] = WeakKeyDictionary()
"""The scale that would have been exact for each of a conversation's latest prompts."""


def tokenizer_of(model: Model) -> Tokenizer:
    if model not in _tokenizers:
        exact = model.profile().tokenizer
        _tokenizers[model] = Tokenizer(exact) if exact else estimator(f"{ESTIMATE} {model.name}")
    return _tokenizers[model]


def _calibration(keeper: Keeper, model: Model) -> Calibration:
    with keeper.database.reading() as connection:
        return calibrations.read(connection, model.key)


def adapt(keeper: Keeper, model: Model, notify: Notify, **changes: Any) -> None:
    """Recount with this model's tokenizer, and keep the budget within its window."""
    profile, learned, settings = model.profile(), _calibration(keeper, model), keeper.settings()
    if not keeper.tokenizer_is_chosen:
        keeper.tokenizer = tokenizer_of(model)
    budget = wanted = settings.chosen_budget or profile.default_budget
    if window := learned.window or (profile.window if profile.window_known else None):
        budget = min(budget, window - min(profile.reply_tokens, window // 2))
    if learned.limit and learned.turns_left > 0 and learned.limit < budget:
        budget = learned.limit
        if budget != settings.budget:
            notify(
                f"{model.name} refused a prompt as too long and gave no size, so the budget is "
                f"{budget} tokens, not {wanted}, for {learned.turns_left} turns or until you set it"
            )
    elif budget < wanted and budget != settings.budget:
        notify(
            f"{model.name} has room for a prompt of {budget} tokens, not {wanted}, so the budget "
            f"was lowered. To enlarge its window: {profile.window_setting}"
        )
    changes |= {"budget": budget, "images": profile.images}
    changes |= {"wants_thinking": profile.wants_thinking, "keeps_recall": profile.keeps_recall}
    keeper.rehearse(**changes)
    keeper.configure(**changes)


def correct(keeper: Keeper, prompt: Prompt, counted: int) -> None:
    """Learn from the server's own count of a prompt."""
    # In a small prompt the template's fixed cost would swamp the ratio.
    if not prompt.tokens or max(prompt.tokens, counted) < prompt.budget // 3:
        return
    ratio, scale = counted / prompt.tokens, keeper.settings().scale
    needed = _needed.setdefault(keeper, deque(maxlen=_REMEMBERED))
    needed.append(scale * ratio)
    # Text that once proved dense is likely to come back, so a raised scale is slow to come down.
    may_fall = prompt.estimated and (scale <= 1 or len(needed) == _REMEMBERED)
    if (ratio := ratio * (_MARGIN if prompt.estimated else 1)) > 1:
        scale = min(_HIGHEST_SCALE, scale * ratio * _HEADROOM)
    elif may_fall and max(needed) < scale * 0.8:
        scale = max(_LOWEST_SCALE, max(needed) * _MARGIN * _HEADROOM)
    keeper.configure(scale=round(scale, 2))


def retreat(
    keeper: Keeper, model: Model, prompt: Prompt, overflow: ContextOverflow, *, first: bool
) -> None:
    """See to it that the next prompt is smaller than the one that the server just refused."""
    counted, learned = overflow.prompt_tokens, _calibration(keeper, model)
    size, window = counted or prompt.tokens, overflow.window
    if size > prompt.budget:
        correct(keeper, prompt, size)
    if window and window - min(model.profile().reply_tokens, window // 2) < size:
        learned = learned._replace(window=window)
    elif size <= prompt.budget:
        # One overflow proves little. The more turns meet one, the longer the guess stands.
        overflows = learned.overflows + first
        turns = min(2**overflows, _MOST_RETREATED_TURNS)
        learned = Calibration(learned.window, int(size * _BLIND_RETREAT), turns, overflows)
    with keeper.database.writing() as connection:
        calibrations.write(connection, model.key, learned)


def count_turn(keeper: Keeper, model: Model) -> None:
    if _calibration(keeper, model).turns_left > 0:
        with keeper.database.writing() as connection:
            calibrations.count_turn(connection, model.key)


def forget_retreats(keeper: Keeper, model: Model) -> None:
    """No smaller prompt was taken either, so the refusals told nothing of its window."""
    with keeper.database.writing() as connection:
        calibrations.write(connection, model.key, Calibration())
    adapt(keeper, model, lambda notice: None)


def looks_trimmed(prompt: Prompt, counted: int) -> bool:
    """Whether a server counted too few tokens to have read the whole prompt."""
    characters = sum(len(" ".join(segment.text.split())) for segment in prompt.segments)
    fewest = min(characters / _MOST_CHARACTERS_A_TOKEN, prompt.tokens * 0.7)
    return prompt.tokens > 1000 and counted < fewest
