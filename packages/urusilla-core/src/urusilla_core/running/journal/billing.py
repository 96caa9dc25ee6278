"""What a provider's usage says that a call cost. None is unknown, and is never zero."""

from decimal import Decimal
from typing import Any

from msgspec import Struct

from urusilla_core.chat.prices import MILLION, Prices
from urusilla_core.chat.shapes import APIS
from urusilla_core.chat.wire import ProtocolName


class Bill(Struct, frozen=True):
    """Total = prompt + visible + reasoning + unclassified. Cache counts are parts of the prompt."""

    total: int
    prompt: int
    visible: int
    reasoning: int | None
    unclassified: int
    cached: int | None
    cache_written: int | None
    provider_cost: Decimal | None = None

    def cost(self, prices: Prices) -> Decimal:
        cached, written = self.cached or 0, self.cache_written or 0
        return (
            (self.prompt - cached - written) * prices.input
            + cached * (prices.input if prices.cached_input is None else prices.cached_input)
            + written * (prices.input if prices.cache_write is None else prices.cache_write)
            + (self.total - self.prompt) * prices.output
        ) / MILLION

    def uncached_cost(self, prices: Prices) -> Decimal:
        return (self.prompt * prices.input + (self.total - self.prompt) * prices.output) / MILLION


NOTHING = Bill(0, 0, 0, 0, 0, 0, 0, Decimal(0))


def read_bill(protocol: ProtocolName, usage: Any, *, wrote_text: bool) -> Bill | None:
    counts = APIS[protocol].read_usage(usage) if isinstance(usage, dict) else None
    if counts is None:
        return None
    prompt, completion, total = counts.prompt, counts.completion, counts.total
    reasoning, cached, written = counts.reasoning, counts.cached, counts.cache_written
    if not prompt or completion is None:
        return None
    excess = 0 if total is None else total - prompt - completion
    # No text is written in zero tokens: such a zero stands for a count that was not taken.
    if excess < 0 or (wrote_text and not completion + excess):
        return None
    outside = min(reasoning or 0, excess)
    inside = min((reasoning or 0) - outside, completion)
    return Bill(
        total=prompt + completion + excess,
        prompt=prompt,
        visible=completion - inside,
        reasoning=None if reasoning is None else inside + outside,
        unclassified=excess - outside,
        cached=cached if cached is None or cached <= prompt else None,
        cache_written=written if (cached or 0) + (written or 0) <= prompt else None,
        provider_cost=counts.cost,
    )
