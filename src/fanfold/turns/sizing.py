"""Fitting a conversation to a model: its tokenizer, its real window, and its server's counts."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from fanfold.errors import ContextOverflow
from fanfold.models import Model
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
_BLIND_RETREAT = 0.6
_MOST_CHARACTERS_A_TOKEN = 6


@dataclass
class _Learned:
    tokenizer: Tokenizer
    largest_prompt: int | None = None
    """Set when the server refuses a prompt that its declared window should have held."""


_learned: WeakKeyDictionary[Model, _Learned] = WeakKeyDictionary()
_needed: WeakKeyDictionary[Keeper, deque[float]] = WeakKeyDictionary()
"""The scale that would have been exact for each of a conversation's latest prompts."""


def _about(model: Model) -> _Learned:
    if model not in _learned:
        exact = model.profile().tokenizer
        _learned[model] = _Learned(
            Tokenizer(exact) if exact else estimator(f"{ESTIMATE} {model.name}")
        )
    return _learned[model]


def tokenizer_of(model: Model) -> Tokenizer:
    return _about(model).tokenizer


def adapt(keeper: Keeper, model: Model, notify: Notify, **changes: Any) -> None:
    """Recount with this model's tokenizer, and keep the budget within its window."""
    profile, learned, settings = model.profile(), _about(model), keeper.settings()
    if not keeper.tokenizer_is_chosen:
        keeper.tokenizer = learned.tokenizer
    wanted = settings.chosen_budget or profile.default_budget
    if learned.largest_prompt:
        budget = min(wanted, learned.largest_prompt)
    elif profile.window_known:
        budget = min(wanted, profile.window - profile.reply_tokens)
    elif settings.counter == learned.tokenizer.name:
        budget = min(wanted, settings.budget)  # Overflows have taught it what the server will not.
    else:
        budget = wanted
    if budget < wanted and budget != settings.budget:
        notify(
            f"{model.name} has room for a prompt of {budget} tokens, not {wanted}, so the budget "
            f"was lowered. To enlarge its window: {profile.window_setting}"
        )
    keeper.configure(
        budget=budget,
        images=profile.images,
        wants_thinking=profile.wants_thinking,
        keeps_recall=profile.keeps_recall,
        **changes,
    )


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


def retreat(keeper: Keeper, model: Model, prompt: Prompt, overflow: ContextOverflow) -> None:
    """See to it that the next prompt is smaller than the one that the server just refused."""
    counted, learned = overflow.prompt_tokens, _about(model)
    if counted and counted > prompt.budget:
        correct(keeper, prompt, counted)
    limit = int((counted or prompt.tokens) * _BLIND_RETREAT)
    if window := overflow.window:
        allowed = window - min(model.profile().reply_tokens, window // 2)
        limit = allowed if allowed < (counted or prompt.tokens) else limit
    elif counted and counted > prompt.budget:
        return
    learned.largest_prompt = limit


def forget_retreats(model: Model) -> None:
    """No smaller prompt was taken either, so the refusals told nothing of its window."""
    _about(model).largest_prompt = None


def looks_trimmed(prompt: Prompt, counted: int) -> bool:
    """Whether a server counted too few tokens to have read the whole prompt."""
    characters = sum(len(" ".join(segment.text.split())) for segment in prompt.segments)
    fewest = min(characters / _MOST_CHARACTERS_A_TOKEN, prompt.tokens * 0.7)
    return prompt.tokens > 1000 and counted < fewest
