"""Fitting a conversation to a model: its tokenizer, its real window, and its server's counts."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fanfold import tuning
from fanfold.conversation import Conversation, View
from fanfold.errors import ContextOverflow
from fanfold.models import Model, Profile
from fanfold.store import Calibration, calibrations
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
    """The budget is only a retreat from an overflow that named no size."""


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
    given = vars(chat.settings()) | dict(settings)
    fixed = (len(given["system"]) + len(str(given["tools"]))) // tuning.DENSE_TOKEN if asked else 0
    return allowance(model.profile(), _learned(chat, model), given["chosen_budget"], asked, fixed)


def fitted(
    chat: Conversation, model: Model, settings: Mapping[str, Any], asked: int | None
) -> tuple[Allowance, dict[str, Any]]:
    """The allowance, and the settings that suit this model. It counts for the conversation now."""
    profile, allowed = model.profile(), allowance_for(chat, model, settings, asked)
    if not chat.tokenizer_is_chosen:
        chat.tokenizer = model.tokenizer
    needs = {name: getattr(profile, name) for name in ("wants_thinking", "keeps_recall")}
    needs = {name: needed or settings.get(name, False) for name, needed in needs.items()}
    return allowed, {**settings, **needs, "budget": allowed.budget, "images": profile.images}


def adapt(
    chat: Conversation,
    model: Model,
    notify: Notify,
    settings: Mapping[str, Any] | None = None,
    asked: int | None = None,
) -> Allowance:
    """Recount with this model's tokenizer, and keep the budget within its window."""
    allowed, changes = fitted(chat, model, settings or {}, asked)
    budget, wanted = allowed.budget, allowed.wanted
    if budget < wanted and budget != chat.settings().budget:
        notify(
            f"{model.name} refused a prompt as too long and gave no size, so the budget is "
            f"{budget} tokens, not {wanted}, for {_learned(chat, model).turns_left} turns or "
            "until you set it"
            if allowed.is_guess
            else f"{model.name} has room for a prompt of {budget} tokens, not {wanted}, so the "
            f"budget was lowered. To enlarge its window: {model.profile().window_setting}"
        )
    chat.rehearse(View(settings=changes))
    chat.configure(**changes)
    return allowed


def correct(chat: Conversation, model: Model, prompt: Prompt, counted: int) -> None:
    """Learn from the server's own count of a prompt."""
    # In a small prompt the template's fixed cost would swamp the ratio.
    if not prompt.tokens or max(prompt.tokens, counted) < prompt.budget // 3:
        return
    ratio, scale = counted / prompt.tokens, chat.settings().scale
    densest, samples = scale * ratio, 0
    if prompt.estimated:
        with chat.database.writing() as connection:
            densest, samples = calibrations.sample(
                connection, model.key, densest, tuning.SCALE_SAMPLES
            )
        ratio *= tuning.ESTIMATE_MARGIN
    may_fall = samples and (scale <= 1 or samples == tuning.SCALE_SAMPLES)
    if ratio > 1:
        scale = min(tuning.HIGHEST_SCALE, scale * ratio * tuning.SCALE_HEADROOM)
    elif may_fall and densest < scale * 0.8:
        scale = max(tuning.LOWEST_SCALE, densest * tuning.ESTIMATE_MARGIN * tuning.SCALE_HEADROOM)
    chat.configure(scale=round(scale, 2))


def retreat(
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
    # The count is corrected on the conversation, so one that is stored nowhere can only retreat.
    if miscounted := size > prompt.budget and chat.id:
        correct(chat, model, prompt, size)
    learned = _learned(chat, model)
    is_news = window and (not allowed.window or window < allowed.window)
    if is_news:
        learned = learned._replace(window=window)
    if not (miscounted or (is_news and size + allowed.reply > (window or 0))):
        limit = int(min(size, prompt.budget) * tuning.BLIND_RETREAT)
        learned = _limited(learned, limit, learned.overflows + first)
    with chat.database.writing() as connection:
        calibrations.write(connection, model.key, learned)


def keep_limit(chat: Conversation, model: Model, budget: int) -> None:
    """The server took a prompt within this budget, after it had rejected a longer one."""
    learned = _learned(chat, model)
    with chat.database.writing() as connection:
        calibrations.write(connection, model.key, _limited(learned, budget, learned.overflows + 1))


def _limited(learned: Calibration, limit: int, overflows: int) -> Calibration:
    """One overflow proves little. The more turns meet one, the longer the guess stands."""
    turns = min(2**overflows, tuning.MOST_RETREATED_TURNS)
    return Calibration(learned.window, limit, turns, overflows)


def count_turn(chat: Conversation, model: Model) -> None:
    if _learned(chat, model).turns_left > 0:
        with chat.database.writing() as connection:
            calibrations.count_turn(connection, model.key)


def forget_retreats(chat: Conversation, model: Model) -> None:
    """No smaller prompt was taken either, so the refusals told nothing of its window."""
    with chat.database.writing() as connection:
        calibrations.write(connection, model.key, Calibration())


def looks_trimmed(prompt: Prompt, counted: int) -> bool:
    """Whether a server counted too few tokens to have read the whole prompt."""
    characters = sum(len(" ".join(segment.text.split())) for segment in prompt.segments)
    fewest = min(characters / tuning.LOOSE_TOKEN, prompt.tokens * 0.7)
    return prompt.tokens > 1000 and counted < fewest


def _learned(chat: Conversation, model: Model) -> Calibration:
    with chat.database.reading() as connection:
        return calibrations.read(connection, model.key)
