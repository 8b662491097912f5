"""What a model costs, from genai-prices' bundled catalogue. A paid host is never taken as free."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fanfold.message import Json

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


@dataclass(frozen=True)
class Tokens:
    prompt: int
    """All of it, including what was read from or written to the cache."""
    reply: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """Of those written, the ones kept for an hour, which cost more."""


@dataclass(frozen=True)
class Rates:
    """Flat prices in US dollars a token."""

    prompt: float
    reply: float
    cache_write: float = 0.0

    def cost(self, tokens: Tokens) -> float:
        premium = max(0.0, self.cache_write - self.prompt) * tokens.cache_write
        return self.prompt * tokens.prompt + premium + self.reply * tokens.reply


UNPRICED = Rates(prompt=30e-6, reply=150e-6)


@dataclass(frozen=True)
class Listing:
    """The catalogue's entry for a model."""

    provider: "Provider"
    model: "ModelInfo"

    def cost(self, tokens: Tokens) -> float:
        from genai_prices import Usage

        usage = Usage(
            input_tokens=max(tokens.prompt, tokens.cache_read + tokens.cache_write),
            output_tokens=tokens.reply,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=min(tokens.cache_write_1h, tokens.cache_write),
        )
        return float(self.model.calc_price(usage, self.provider).total_price)


@dataclass(frozen=True)
class Price:
    """The dearest of what its sources say, and free if it has none."""

    sources: tuple[Listing | Rates, ...] = ()
    window: int | None = None
    """The catalogue's context window."""

    def cost(self, tokens: Tokens) -> float:
        return max((source.cost(tokens) for source in self.sources), default=0.0)

    def worst_case(self, prompt: int, reply: int) -> float:
        plain, written = Tokens(prompt, reply), Tokens(prompt, reply, cache_write=prompt)
        return max(self.cost(plain), self.cost(written))


def look_up(name: str, url: str, vendor: str | None = None, listed: Rates | None = None) -> Price:
    """The price at the provider that owns `url`, or else at `vendor`, or else by name alone."""
    from genai_prices.data_snapshot import get_snapshot

    catalogue = get_snapshot()
    try:
        host = catalogue.find_provider(None, None, url)
    except LookupError:
        host = None
    sources: tuple[Listing | Rates, ...] = (listed,) if listed else ()
    try:
        listing = Listing(*catalogue.find_provider_model(name, host, vendor, None))
    except LookupError:
        return Price(sources or ((UNPRICED,) if host else ()))
    return Price((*sources, listing), listing.model.context_window)


def listed_rates(pricing: Json) -> Rates | None:
    """The dearest in OpenRouter's `pricing`, where a negative price stands for one that varies."""
    try:
        tiers = [pricing, *(pricing | tier for tier in pricing.get("overrides") or ())]
        prompt, reply = (max(float(t[name]) for t in tiers) for name in ("prompt", "completion"))
        write = max(float(tier.get("input_cache_write") or 0) for tier in tiers)
    except (KeyError, TypeError, ValueError):
        return None
    return Rates(prompt, reply, write) if min(prompt, reply) >= 0 else None
