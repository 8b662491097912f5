"""Fitting a conversation to a model: its tokenizer, its real window, and what it needs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from fanfold import tuning
from fanfold.conversation import Conversation, View
from fanfold.errors import ContextOverflow, Refused
from fanfold.models import Model, Profile
from fanfold.store import Calibration, Limits, Settings, calibrations
from fanfold.turns import caching, counts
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
    profile: Profile, learned: Limits, chosen: int | None, asked: int | None, fixed: int
) -> Allowance:
    """`chosen` is a person's budget, and `asked` the longest reply that a client wants.

    `fixed` is roughly the size of the system prompt and tools. Clients ask for 32,000 tokens of
    any model, so a wish that would crowd out the conversation gets a quarter of the room.
    """
    told = (learned.window, profile.window if profile.window_known else None)
    window = min(filter(None, told), default=None)
    reply = asked or min(profile.reply_tokens, (window or profile.window) // 2)
    budget = wanted = chosen or profile.default_budget
    if window:
        room = max(window - fixed, window // 8)
        if asked and asked > room * 3 // 4:
            reply = max(room // 4, min(room // 2, profile.reply_tokens))
        is_slow = profile.default_budget < profile.window - profile.reply_tokens
        if not (chosen or is_slow) and (asked or window > profile.window):
            wanted = window - reply
        budget = min(wanted, window - reply)
    if learned.limit and learned.turns_left > 0 and learned.limit < budget:
        return Allowance(window, reply, learned.limit, wanted, is_guess=True)
    return Allowance(window, reply, budget, wanted, is_guess=False)


def fitted_for(
    chat: Conversation, model: Model, settings: Mapping[str, Any], asked: int | None
) -> tuple[Allowance, dict[str, Any]]:
    """For a conversation, under these settings in place of its own."""
    return fitted(chat, model, chat.settings(), learned_of(chat, model), settings, asked)


def fitted(
    chat: Conversation,
    model: Model,
    stored: Settings,
    learned: Calibration,
    settings: Mapping[str, Any],
    asked: int | None,
) -> tuple[Allowance, dict[str, Any]]:
    """The allowance, and the settings that suit this model."""
    settings = {"wire_format": None, "shortens_tools": False, "warns_of_loops": False, **settings}
    profile, given = model.profile(), vars(stored) | settings
    system, tools = (len(str(given[part])) // tuning.USUAL_TOKEN for part in ("system", "tools"))
    least = system + (min(tools, profile.window // 4) if given["shortens_tools"] else tools)
    allowed = allowance(profile, learned.limits, given["chosen_budget"], asked, least)
    needs: dict[str, Any] = {
        "wants_thinking": profile.wants_thinking,
        "keeps_recall": profile.keeps_recall
        or (caching.tail_is_dear(learned.tail_misses) and not profile.recall_is_chosen),
    }
    needs = {name: needed or settings.get(name, False) for name, needed in needs.items()}
    # The estimate that needs no count is far too high, and would refuse a client that fits.
    is_crowded = (system + tools) * 3 > allowed.budget
    if (chat.tokenizer or model.tokenizer).is_estimate and (learned.belief or is_crowded):
        needs |= {"rates": counts.rates_for(profile, learned, stored.rates), "scale": 1.0}
    return allowed, settings | needs | {"budget": allowed.budget, "images": profile.images}


def count_with(chat: Conversation, model: Model) -> None:
    if not chat.tokenizer_is_chosen:
        chat.tokenizer = model.tokenizer


def lowering(model: Model, allowed: Allowance, stored: Settings, learned: Limits) -> str | None:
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


@contextmanager
def blaming_the_window(model: Model, allowed: Allowance) -> Iterator[None]:
    """No budget can be raised past the model's window, so there a refusal gives other advice."""
    try:
        yield
    except Refused as refusal:
        if refusal.rule != "budget" or allowed.budget + allowed.reply != allowed.window:
            raise
        sizes, setting = str(refusal).partition(". ")[0], model.profile().window_setting
        said = f"{model.name} has a window of {allowed.window} tokens: change {setting}"
        raise Refused(refusal.rule, f"{sizes}. {said}") from None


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
    allowed, changes = fitted(chat, model, stored, learned, settings or {}, asked)
    if notice := lowering(model, allowed, stored, learned.limits):
        notify(notice)
    chat.count_ahead(View(settings=changes))
    with blaming_the_window(model, allowed):
        chat.configure(**changes)


def back_off(
    chat: Conversation,
    model: Model,
    prompt: Prompt,
    overflow: ContextOverflow,
    allowed: Allowance,
    *,
    is_recounted: bool,
    first: bool,
) -> None:
    """See to it that the next request is smaller than the one that the server just refused."""
    size, window = overflow.prompt_tokens or prompt.tokens, overflow.window
    learned = learned_of(chat, model).limits
    is_news = window and (not allowed.window or window < allowed.window)
    if is_news:
        learned = learned._replace(window=window)
    if not (is_recounted or (is_news and size + allowed.reply > (window or 0))):
        limit = int(min(size, prompt.budget) * tuning.BLIND_BACKOFF)
        learned = _limited(learned, limit, learned.overflows + first)
    _write(chat, model, learned)


def keep_limit(chat: Conversation, model: Model, budget: int) -> None:
    """The server took a prompt within this budget, after it had rejected a longer one."""
    learned = learned_of(chat, model).limits
    _write(chat, model, _limited(learned, budget, learned.overflows + 1))


def _limited(learned: Limits, limit: int, overflows: int) -> Limits:
    """One overflow proves little. The more turns meet one, the longer the guess stands."""
    turns = min(2**overflows, tuning.MOST_LIMITED_TURNS)
    return learned._replace(limit=limit, turns_left=turns, overflows=overflows)


def forget_limits(chat: Conversation, model: Model) -> None:
    """No smaller prompt was taken either, so the refusals told nothing of its window."""
    _write(chat, model, Limits())


def _write(chat: Conversation, model: Model, limits: Limits) -> None:
    with chat.database.writing() as connection:
        calibrations.write_limits(connection, model.key, limits)


def learned_of(chat: Conversation, model: Model) -> Calibration:
    with chat.database.reading() as connection:
        return calibrations.read(connection, model.key)
