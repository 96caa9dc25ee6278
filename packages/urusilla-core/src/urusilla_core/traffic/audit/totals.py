"""Running sums over the calls of one agent, or of all."""

from collections import Counter
from dataclasses import dataclass, field

from urusilla_core.chat import Response
from urusilla_core.chat.prices import Prices
from urusilla_core.traffic.audit.formats import FORMATS
from urusilla_core.traffic.audit.result import PARTS, Cost
from urusilla_core.traffic.billed import as_billed
from urusilla_core.traffic.counting import IN_ORDER_SENT, INPUT_PARTS, CallSize


@dataclass
class Totals:
    calls: int = 0
    calls_with_payloads: int = 0
    payload_tokens: int = 0
    parts: Counter[str] = field(default_factory=Counter)
    cached_parts: Counter[str] = field(default_factory=Counter)  # by the rule of the cache
    saved: list[float] = field(default_factory=lambda: [0.0] * len(FORMATS))
    # As billed: the provider's counts, and ours for what the log does not say.
    billed: Counter[str] = field(default_factory=Counter)
    ours: int = 0  # input tokens, of the calls that the provider counted too
    theirs: int = 0

    @property
    def input_tokens(self) -> int:
        return sum(self.parts[name] for name in INPUT_PARTS)

    def add(
        self, size: CallSize, cached: int, response: Response, saved: list[float] | None
    ) -> None:
        self.calls += 1
        self.payload_tokens += size.payload_tokens
        if saved:
            self.calls_with_payloads += 1
            self.saved = [total + more for total, more in zip(self.saved, saved, strict=True)]
        for part, tokens in size.parts.items():
            self.parts[part] += tokens
        left = cached
        for part in IN_ORDER_SENT if cached else ():
            self.cached_parts[part] += (taken := min(left, size.parts[part]))
            left -= taken
        written = size.parts["replies"] if response.message else None
        call = as_billed(response.usage, size.input_tokens, written, cached)
        call = call._replace(cached=round(call.cached))
        self.billed["input"] += call.input
        self.billed["output"] += call.output or 0
        self.billed["without output"] += call.output is None
        self.billed["cached"] += int(call.cached)
        self.billed["written"] += int(call.cache_written)
        self.billed["counted by us"] += call.is_counted_by_us
        self.billed["projected"] += call.is_cache_projected

    def input_shares(self, prices: Prices) -> dict[str, float]:
        """Each part's share of the input bill."""
        billed_share = self.billed["cached"] / max(self.billed["input"], 1)
        projected_share = self.cached_parts.total() / max(self.input_tokens, 1)
        # Where the provider cached less than the rule expects, every part is dearer.
        scale = min(billed_share / projected_share, 1) if projected_share else 0
        costs = {
            part: prices.projected_input_cost(self.parts[part], self.cached_parts[part] * scale)
            for part in INPUT_PARTS
        }
        return {part: cost / (sum(costs.values()) or 1) for part, cost in costs.items()}

    def cost(self, prices: Prices, conversations: int) -> Cost:
        billed = self.billed
        read = prices.input_cost(billed["input"], billed["cached"], billed["written"])
        by_part = {part: read * share for part, share in self.input_shares(prices).items()}
        total = read + (written := prices.output_cost(billed["output"]))
        if billed["without output"] < self.calls:
            by_part["replies"] = written
        return Cost(
            round(total, 6),
            round(total / conversations, 6),
            {part: round(by_part[part], 6) if part in by_part else None for part in PARTS},
            billed["counted by us"],
            billed["projected"],
            billed["without output"],
        )
