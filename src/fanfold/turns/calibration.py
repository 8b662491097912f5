"""Fitting a conversation to a model: its tokenizer, its real window, and its server's counts."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from fanfold import tuning
from fanfold.conversation import Conversation, View
from fanfold.errors import ContextOverflow
from fanfold.models import Model, Profile
from fanfold.store import Calibration, Settings, calibrations
from fanfold.window import Prompt

Notify = Callable[[str], object]


class Allowance(NamedTuple):
    """How a model's window is divided for one request."""

    window: int | None
    """None if nothing has told its size."""
    reply: int
    budget: int
    wanted: int
    """The budget that it would have, were the window no limit."""
    is_guess: bool
    """The budget is only a guess, after an overflow that named no size."""


def allowance(
    profile: Profile, learned: Calibration, chosen: int | None, asked: int | None, fixed: int
) -> Allowance:
    """`chosen` is a person's budget, and `asked` the longest reply that a client wants.

    `fixed` is roughly the size of the system prompt and tools. Clients ask for 32,000 tokens of
    any model, so a wish that would crowd out the conversation is met only halfway.
    """
    told = (learned.window, profile.window if profile.window_known else None)
    window = min(filter(None, told), default=None)
    reply = asked or min(profile.reply_tokens, (window or profile.window) // 2)
    budget = wanted = chosen or profile.default_budget
    if window:
        if asked:
            room = max(window - fixed, window // 8)
            reply = asked if asked <= room * 3 // 4 else room // 2
        is_slow = profile.default_budget < profile.window - profile.reply_tokens
        if not (chosen or is_slow) and (asked or window > profile.window):
            wanted = window - reply
        budget = min(wanted, window - reply)
    if learned.limit and learned.turns_left > 0 and learned.limit < budget:
        return Allowance(window, reply, learned.limit, wanted, is_guess=True)
    return Allowance(window, reply, budget, wanted, is_guess=False)


def allowance_for(
    chat: Conversation, model: Model, settings: Mapping[str, Any], asked: int | None
) -> Allowance:
    """For a conversation, under these settings in place of its own."""
    return fitted(model, chat.settings(), learned_of(chat, model), settings, asked)[0]


def fitted(
    model: Model,
    stored: Settings,
    learned: Calibration,
    settings: Mapping[str, Any],
    asked: int | None,
) -> tuple[Allowance, dict[str, Any]]:
    """The allowance, and the settings that suit this model."""
    profile, given = model.profile(), vars(stored) | dict(settings)
    fixed = (len(given["system"]) + len(str(given["tools"]))) // tuning.DENSE_TOKEN if asked else 0
    allowed = allowance(profile, learned, given["chosen_budget"], asked, fixed)
    needs = {name: getattr(profile, name) for name in ("wants_thinking", "keeps_recall")}
    needs = {name: needed or settings.get(name, False) for name, needed in needs.items()}
    model_needs = needs | {"budget": allowed.budget, "images": profile.images}
    return allowed, {"wire_format": None, **settings, **model_needs}


def count_with(chat: Conversation, model: Model) -> None:
    if not chat.tokenizer_is_chosen:
        chat.tokenizer = model.tokenizer


def lowering(
    model: Model, allowed: Allowance, stored: Settings, learned: Calibration
) -> str | None:
    """What to tell a person, if the budget is about to fall below what they wanted."""
    budget, wanted = allowed.budget, allowed.wanted
    if budget >= wanted or budget == stored.budget:
        return None
    if allowed.is_guess:
        return (
            f"{model.name} refused a prompt as too long and gave no size, so the budget is "
            f"{budget} tokens, not {wanted}, for {learned.turns_left} turns or until you set it"
        )
    return (
        f"{model.name} has room for a prompt of {budget} tokens, not {wanted}, so the "
        f"budget was lowered. To enlarge its window: {model.profile().window_setting}"
    )


def adapt(
    chat: Conversation,
    model: Model,
    notify: Notify,
    settings: Mapping[str, Any] | None = None,
    asked: int | None = None,
) -> None:
    """Recount with this model's tokenizer, and keep the budget within its window."""
    count_with(chat, model)
    stored, learned = chat.settings(), learned_of(chat, model)
    allowed, changes = fitted(model, stored, learned, settings or {}, asked)
    if notice := lowering(model, allowed, stored, learned):
        notify(notice)
    chat.count_ahead(View(settings=changes))
    chat.configure(**changes)


def corrected_scale(
    connection: sa.Connection, model_key: str, scale: float, prompt: Prompt, counted: int
) -> float:
    """Learn from the server's own count of a prompt."""
    # In a small prompt the template's fixed cost would swamp the ratio.
    if not prompt.tokens or max(prompt.tokens, counted) < prompt.budget // 3:
        return scale
    ratio = counted / prompt.tokens
    densest, samples = scale * ratio, 0
    if prompt.estimated:
        densest, samples = calibrations.sample(connection, model_key, densest, tuning.SCALE_SAMPLES)
        ratio *= tuning.ESTIMATE_MARGIN
    may_fall = samples and (scale <= 1 or samples == tuning.SCALE_SAMPLES)
    if ratio > 1:
        scale = min(tuning.HIGHEST_SCALE, scale * ratio * tuning.SCALE_HEADROOM)
    elif may_fall and densest < scale * 0.8:
        scale = max(tuning.LOWEST_SCALE, densest * tuning.ESTIMATE_MARGIN * tuning.SCALE_HEADROOM)
    return round(scale, 2)


def back_off(
    chat: Conversation,
    model: Model,
    prompt: Prompt,
    overflow: ContextOverflow,
    allowed: Allowance,
    *,
    first: bool,
) -> None:
    """See to it that the next request is smaller than the one that the server just refused."""
    size, window = overflow.prompt_tokens or prompt.tokens, overflow.window
    # The count is corrected on the conversation, so one that is stored nowhere can only shrink.
    if miscounted := size > prompt.budget and chat.id:
        scale, key = chat.settings().scale, model.key
        with chat.database.writing() as connection:
            scale = corrected_scale(connection, key, scale, prompt, size)
        chat.configure(scale=scale)
    learned = learned_of(chat, model)
    is_news = window and (not allowed.window or window < allowed.window)
    if is_news:
        learned = learned._replace(window=window)
    if not (miscounted or (is_news and size + allowed.reply > (window or 0))):
        limit = int(min(size, prompt.budget) * tuning.BLIND_BACKOFF)
        learned = _limited(learned, limit, learned.overflows + first)
    with chat.database.writing() as connection:
        calibrations.write(connection, model.key, learned)


def keep_limit(chat: Conversation, model: Model, budget: int) -> None:
    """The server took a prompt within this budget, after it had rejected a longer one."""
    learned = learned_of(chat, model)
    with chat.database.writing() as connection:
        calibrations.write(connection, model.key, _limited(learned, budget, learned.overflows + 1))


def _limited(learned: Calibration, limit: int, overflows: int) -> Calibration:
    """One overflow proves little. The more turns meet one, the longer the guess stands."""
    turns = min(2**overflows, tuning.MOST_LIMITED_TURNS)
    return Calibration(learned.window, limit, turns, overflows)


def forget_limits(chat: Conversation, model: Model) -> None:
    """No smaller prompt was taken either, so the refusals told nothing of its window."""
    with chat.database.writing() as connection:
        calibrations.write(connection, model.key, Calibration())


def looks_trimmed(prompt: Prompt, counted: int) -> bool:
    """Whether a server counted too few tokens to have read the whole prompt."""
    if prompt.tokens <= 1000 or counted >= prompt.tokens * 0.7:
        return False
    # Each run of spaces may be one token, however long it is.
    characters = 0
    for segment in prompt.segments:
        characters += len(" ".join(segment.text.split()))
        if counted < characters / tuning.LOOSE_TOKEN:
            return True
    return False


def learned_of(chat: Conversation, model: Model) -> Calibration:
    with chat.database.reading() as connection:
        return calibrations.read(connection, model.key)
