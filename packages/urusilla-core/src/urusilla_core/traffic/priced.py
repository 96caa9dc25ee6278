"""A log's calls, each with its bill, and what that bill would be for another request.

The audit, `compare` and `init` all read a log through `priced_calls`.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from urusilla_core.chat import Request, Usage
from urusilla_core.chat.billing import Bill, CacheRule, Prices, Tariff, read_bill
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.traffic.cache import PrefixCache, Reach
from urusilla_core.traffic.counting import Layout, Meter, tokens_before

# A provider's count may be this many times ours through its tokenizer alone. Beyond that, it was
# sent something that the log lacks.
_WIDEST_SCALE = 1.5
_CACHE_STEP, _COUNTING_SLACK = 128, 0.03  # by which a full hit may fall short of our figure


@dataclass(slots=True)
class Tally:
    """Input over many calls. Tokens are our own count, and the cost is of calls with a price."""

    tokens: float = 0
    cached: float = 0
    cost: float = 0

    def add(self, other: "Tally", times: float = 1) -> None:
        self.tokens += other.tokens * times
        self.cached += other.cached * times
        self.cost += other.cost * times

    def minus(self, other: "Tally") -> "Tally":
        return Tally(self.tokens - other.tokens, self.cached - other.cached, self.cost - other.cost)

    def at(self, relative: Tariff[float]) -> float:
        return relative.cost(Bill(self.tokens, 0, self.cached))


def _counted(usage: Usage, prompt: int, output: int) -> Bill[int]:
    """Our own counts stand in for those that the log lacks."""
    if usage.prompt and usage.completion and (bill := read_bill(usage)):
        return bill
    prompt, output = usage.prompt or prompt, usage.completion or output
    filled = replace(usage, prompt=prompt, completion=output, total=None)
    return read_bill(filled) or Bill(prompt, output)


class PricedCall:
    """Its `layout` moves on with the next call, so it is not to be kept."""

    def __init__(
        self,
        call: LoggedCall,
        layout: Layout,
        reach: Reach,
        reply_tokens: int | None,
        tariff: Tariff[float] | None,
        rule: CacheRule,
    ) -> None:
        self.call = call
        self.layout = layout
        self.reach = reach
        self.reply_tokens = reply_tokens  # our own count; None where the log lacks the reply
        self.tariff = tariff
        self.rule = rule
        self.hit_rate = 1.0  # of its model's calls so far, where the rule expected a hit
        usage, ours = call.response.usage, layout.ends[-1]
        self.is_counted_by_us = not (usage.prompt and usage.completion)
        self.has_output = bool(usage.completion) or reply_tokens is not None
        self._counted = counted = _counted(usage, ours, reply_tokens or 0)
        self.is_cache_projected = counted.cached is None and counted.written is None
        is_whole = 0 < counted.prompt <= _WIDEST_SCALE * ours
        self._scale = counted.prompt / ours if is_whole else 1.0
        self.unlogged_tokens = 0 if is_whole else counted.prompt - ours

    @cached_property
    def bill(self) -> Bill[float]:
        """The provider's counts, and ours where the log has none."""
        if not self.is_cache_projected:
            return self._counted
        projected = self.rebilled(self.layout.ends, self.reach)
        return replace(self._counted, cached=projected.cached, written=projected.written)

    def by_our_count(self) -> Bill[float]:
        """Whatever the log says."""
        ends, reach = self.layout.ends, self.reach
        cached = self.rule.kept(tokens_before(reach.held, ends))
        stored = self.rule.kept(tokens_before(reach.stored, ends))
        return Bill(ends[-1], self.reply_tokens or 0, cached, max(stored - cached, 0))

    def by_the_rule(self) -> Bill[float]:
        """The input's bill, had the provider cached just what the rule expects."""
        cached, stored = (
            self.rule.kept(self.billed_before(each))
            for each in (self.reach.held, self.reach.stored)
        )
        return Bill(self._counted.prompt, 0, cached, max(stored - cached, 0))

    def billed_before(self, position: float, ends: Sequence[float] | None = None) -> float:
        """In the provider's tokens. What the log lacks is taken to stand first, as tools do."""
        own = tokens_before(position, ends or self.layout.ends)
        return self.unlogged_tokens * min(position, 1) + self._scale * own

    def _position_at(self, billed: float) -> float:
        blocks = range(1, len(self.layout.ends))
        block = bisect_left(blocks, billed, key=self.billed_before)
        start, end = self.billed_before(block), self.billed_before(block + 1)
        return block + (billed - start) / (end - start) if end > start else block

    @cached_property
    def served(self) -> float:
        """The position up to which it came from the cache."""
        return self._position_at(self.bill.cached or 0)

    @cached_property
    def _written_to(self) -> float:
        return self._position_at((self.bill.cached or 0) + (self.bill.written or 0))

    def is_served(self, tokens: float) -> bool:
        """Whether the provider read about that many from its cache."""
        cached = self.bill.cached or 0
        return cached > 0 and cached >= tokens * (1 - _COUNTING_SLACK) - _CACHE_STEP

    def rebilled(self, ends: Sequence[float], reach: Reach) -> Bill[float]:
        """The input's bill, had the request been one with these blocks and this reach.

        What the provider was seen to cache stands, as far as the request is still the same. Only
        beyond that does the rule speak.
        """
        kept, counted = self.rule.kept, self._counted
        held = kept(self.billed_before(reach.held, ends))
        stored = kept(self.billed_before(reach.stored, ends))
        cached = held * self.hit_rate
        if not self.is_cache_projected:
            is_broken = reach.repeated < self.reach.repeated
            served = min(self.served, reach.repeated) if is_broken else self.served
            cached = self.billed_before(served, ends)
            if kept(counted.cached or 0):  # or else this provider's least prefix is a shorter one
                cached = kept(cached)
            if reach.held > self.reach.held:
                cached += max(held - cached, 0) * self.hit_rate
            stored = self.billed_before(self._written_to, ends) if counted.written else 0
        return Bill(self.billed_before(len(ends), ends), 0, cached, max(stored - cached, 0))

    def tally(self, bill: Bill[float]) -> Tally:
        """Of the input of its own bill, or of one from `rebilled`."""
        tokens = (bill.prompt - self.unlogged_tokens) / self._scale
        cached = max((bill.cached or 0) - self.unlogged_tokens, 0) / self._scale
        return Tally(tokens, cached, self.cost_of(replace(bill, output=0)))

    def cost_of(self, bill: Bill[float]) -> float:
        return self.tariff.cost(bill) if self.tariff else 0

    @cached_property
    def input(self) -> Tally:
        return self.tally(self.bill)

    @cached_property
    def _token_costs(self) -> tuple[float, float]:
        """Of one of our tokens that came from the cache, and of one that did not."""
        cached, one = self.bill.cached or 0, self.cost_of(Bill(1, 0, 1))
        fresh = self.bill.prompt - cached
        other = (self.input.cost - cached * one) / fresh if fresh > 0 else 0
        return one * self._scale, other * self._scale

    def share(self, tokens: float, cached: float) -> Tally:
        """A part of its input, in our tokens."""
        cached = min(max(cached, 0), tokens)
        of_cached, of_fresh = self._token_costs
        return Tally(tokens, cached, cached * of_cached + (tokens - cached) * of_fresh)


def priced_calls(
    calls: Iterable[LoggedCall], meter: Meter, prices: Prices | None, *, finds_data: bool = False
) -> Iterator[PricedCall]:
    layout, cache = Layout(meter, finds_data=finds_data), PrefixCache()
    tariff, rule = prices.tariff(float) if prices else None, CacheRule()
    hits: dict[str | None, Tally] = defaultdict(Tally)  # by model: expected, and served of those
    for call in calls:
        layout.move_to(call.request, call.model)
        reply = call.response.message
        reach = cache.send(layout, rule, call.at)
        reply_tokens = meter.message(reply).tokens if reply else None
        priced = PricedCall(call, layout, reach, reply_tokens, tariff, rule)
        seen, expected = hits[call.model], rule.kept(priced.billed_before(reach.held))
        if not priced.is_cache_projected:
            served = expected if priced.is_served(expected) else priced.bill.cached or 0
            seen.add(Tally(expected, served))
        if seen.tokens:
            priced.hit_rate = seen.cached / seen.tokens
        yield priced


class Stream:
    """A log's calls as something else would have sent them, through a cache of their own."""

    def __init__(self, meter: Meter) -> None:
        self.layout = Layout(meter)
        self._cache = PrefixCache()

    def send(self, priced: PricedCall, request: Request) -> Reach:
        self.layout.move_to(request, priced.call.model, like=priced.layout)
        return self._cache.send(self.layout, priced.rule, priced.call.at)

    def input_of(self, priced: PricedCall, request: Request) -> Tally:
        reach = self.send(priced, request)
        return priced.tally(priced.rebilled(self.layout.ends, reach))
