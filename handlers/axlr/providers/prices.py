"""What a request costs, and the windows and prices of well-known models, which come from genai-prices."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from axlr.core.usage import UNMETERED, Usage
from axlr_contract.config import PricingConfig

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# What Anthropic and OpenAI charge for a write to the cache, as multiples of the price of input.
_WRITE_FACTOR = 1.25
_HOUR_WRITE_FACTOR = 2


class Bill(Struct, frozen=True):
    """What a provider reports of one request. Its input includes the cache writes, and those the ones for an hour."""

    usage: Usage = UNMETERED
    cache_writes: int = 0
    hour_cache_writes: int = 0
    cost_usd: float | None = None

    def priced(self, price: "Price | None") -> Usage:
        """What the provider says that it charged is the cost, whatever the price."""
        usage, cost = self.usage, self.cost_usd
        if cost is None and price and not usage.unmetered_requests:
            read = min(usage.cached_input_tokens, usage.input_tokens)
            written = min(self.cache_writes, usage.input_tokens - read)
            cost = price(Bill(replace(usage, cached_input_tokens=read), written, min(self.hour_cache_writes, written)))
        return usage if cost is None else replace(usage, cost_usd=round(cost, 12))


Price = Callable[[Bill], float]


def configured_price(pricing: PricingConfig, bill: Bill) -> float:
    usage = bill.usage
    read_price = pricing.input if pricing.cached_input is None else pricing.cached_input
    writes = bill.cache_writes * _WRITE_FACTOR + bill.hour_cache_writes * (_HOUR_WRITE_FACTOR - _WRITE_FACTOR)
    return (
        (usage.input_tokens - usage.cached_input_tokens - bill.cache_writes) * pricing.input
        + usage.cached_input_tokens * read_price
        + (writes * pricing.input if pricing.cache_write is None else bill.cache_writes * pricing.cache_write)
        + usage.output_tokens * pricing.output
    ) / 1e6


def look_up(name: str, url: str, *, by_name: bool) -> tuple[int | None, Price | None]:
    """A model's window and price at that address, or else at its vendor. The first call blocks for the import."""
    import genai_prices

    find = partial(genai_prices.calc_price, genai_prices.Usage(input_tokens=1, output_tokens=1))
    ways = [partial(find, name, provider_api_url=url)]
    if by_name:
        # Gateways name a model as its vendor does, with or without a prefix, or as OpenRouter does.
        ways += partial(find, name.rpartition("/")[2]), partial(find, name, provider_id="openrouter")
    for way in ways:
        with suppress(LookupError):
            found = way()
            return found.model.context_window, partial(_known_price, found)
    return None, None


def _known_price(found: "PriceCalculation", bill: Bill) -> float:
    """Prices depend on the size of the request, the date and the hour."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=bill.usage.input_tokens,
        cache_read_tokens=bill.usage.cached_input_tokens,
        cache_write_tokens=bill.cache_writes,
        cache_write_1h_tokens=bill.hour_cache_writes,
        output_tokens=bill.usage.output_tokens,
    )
    return float(found.model.calc_price(usage, found.provider).total_price)
