"""A log's calls, each with its bill, and what that bill would be for another request.

The audit, `compare` and `init` all read a log through `priced_calls`.
"""

import dataclasses
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from urusilla_core.chat import Request, Response, Usage
from urusilla_core.chat.billing import AT_A_TENTH, Bill, Tariff, read_bill
from urusilla_core.chat.caching import HOUR, MARK, CacheRule
from urusilla_core.chat.profiles import profile
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.traffic.cache import PrefixCache, Reach
from urusilla_core.traffic.counting import Layout, Meter, tokens_before
from urusilla_core.traffic.price_list import FLEX, Fees, Price, PriceList, tier_of
from urusilla_core.traffic.scale import Scale

_NEARLY_ALL = 0.9
_REMEMBERED_PROMPTS = 100_000
_CACHE_STEP, _COUNTING_SLACK = 128, 0.03  # by which a full hit may fall short of our figure


def percent(part: float, whole: float) -> float:
    return round(100 * part / whole, 1) + 0.0 if whole else 0.0


@dataclass(slots=True)
class Tally:
    """Input over many calls. Tokens are our own count, and the cost is of calls with a price."""

    tokens: float = 0
    cached: float = 0
    cost: float = 0

    @classmethod
    def of(cls, parts: Iterable["Tally"]) -> "Tally":
        whole = cls()
        for each in parts:
            whole.add(each)
        return whole

    def add(self, other: "Tally", times: float = 1) -> None:
        self.tokens += other.tokens * times
        self.cached += other.cached * times
        self.cost += other.cost * times

    def minus(self, other: "Tally") -> "Tally":
        return Tally(self.tokens - other.tokens, self.cached - other.cached, self.cost - other.cost)

    def percent_of(self, whole: "Tally") -> float:
        """In money, or where nothing has a price, with cached tokens at a tenth."""
        if whole.cost:
            return percent(self.cost, whole.cost)
        return percent(self.at(AT_A_TENTH), whole.at(AT_A_TENTH))

    def at(self, relative: Tariff[float]) -> float:
        return relative.cost(Bill(self.tokens, 0, self.cached))


def _counted(usage: Usage, prompt: int, output: int) -> Bill[int]:
    """Our own counts stand in for those that the log lacks."""
    if usage.prompt and usage.completion and (bill := read_bill(usage)):
        return bill
    prompt, output = usage.prompt or prompt, usage.completion or output
    filled = replace(usage, prompt=prompt, completion=output, total=None)
    return read_bill(filled) or Bill(prompt, output)


@dataclass(frozen=True)
class PricedCall:
    """Every count that it takes or gives is in the provider's tokens, except in a `Tally`."""

    call: LoggedCall
    layout: Layout
    reach: Reach
    rule: CacheRule
    scale: Scale
    reply_tokens: int | None  # our own count; None where the log lacks the reply
    counted: Bill[int]  # by the provider, and by us where the log has no count
    is_cache_projected: bool  # the log does not say what was cached
    prices: PriceList
    hit_rate: float = 1  # of its model's calls so far, where the rule expected a hit

    @classmethod
    def of(
        cls,
        call: LoggedCall,
        layout: Layout,
        reach: Reach,
        reply_tokens: int | None,
        prices: PriceList,
        earlier_prompt: int | None,
    ) -> "PricedCall":
        """`earlier_prompt` is the provider's count of the request that this one goes on from."""
        usage, rule = call.response.usage, profile(call.served_model, call.endpoint).cache
        ours = call.outline.prompt_tokens if call.outline else layout.ends[-1]
        counted = _counted(usage, ours, reply_tokens or 0)
        if earlier_prompt and earlier_prompt >= (usage.prompt or 0):
            earlier_prompt = None
        scale = Scale.of(counted.prompt, layout.ends, reach.repeated, earlier_prompt)
        is_projected = counted.cached is None and counted.written is None and not call.outline
        return cls(call, layout, reach, rule, scale, reply_tokens, counted, is_projected, prices)

    @property
    def is_counted_by_us(self) -> bool:
        return not (self.call.response.usage.prompt and self.call.response.usage.completion)

    @property
    def has_output(self) -> bool:
        return bool(self.call.response.usage.completion) or self.reply_tokens is not None

    @cached_property
    def bill(self) -> Bill[float]:
        """The provider's counts, and ours where the log has none."""
        if not self.is_cache_projected:
            return self.counted
        projected, counted = self.rebilled(self.layout.ends, self.reach), self.counted
        return replace(
            projected,
            output=counted.output,
            reasoning=counted.reasoning,
            unclassified=counted.unclassified,
        )

    @cached_property
    def price(self) -> Price | None:
        return self.prices.of(self.call, self.bill)

    @cached_property
    def fees(self) -> Fees:
        return self.prices.fees(self.call, self.price) if self.price else Fees()

    @property
    def cost(self) -> float:
        return self.cost_of(self.bill) + self.fees.cost

    def by_our_count(self) -> Bill[float]:
        """Whatever the log says, if it has the text to count."""
        if self.call.outline:
            return self.counted
        ends, reach = self.layout.ends, self.reach
        cached = self.rule.read(tokens_before(reach.held, ends))
        bill = self._input(ends[-1], cached, tokens_before(reach.stored, ends), reach)
        return replace(bill, output=self.reply_tokens or 0)

    def _input(self, prompt: float, cached: float, stored: float, reach: Reach) -> Bill[float]:
        """With the writes that the rule expects."""
        written = max(self.rule.kept(stored) - cached, 0) if self.rule.charges_writes else 0
        for_an_hour = written if self.rule.needs_marks and reach.seconds == HOUR else 0
        return Bill(prompt, 0, cached, written, written_for_an_hour=for_an_hour)

    def lost_before(self, position: float) -> Tally:
        """What it would have saved to read all up to there from the cache."""
        bill, wanted = self.bill, self.readable(position)
        if not wanted or self.is_served(wanted):
            return Tally()
        cached, written = bill.cached or 0, bill.written or 0
        still_written = max(written - (wanted - cached), 0)
        for_an_hour = still_written * self._hourly_share
        mended = Bill(bill.prompt, 0, wanted, still_written, written_for_an_hour=for_an_hour)
        return self.input.minus(self.tally(mended))

    @property
    def _hourly_share(self) -> float:
        return (self.bill.written_for_an_hour or 0) / (self.bill.written or 1)

    def billed_before(self, position: float, ends: Sequence[float] | None = None) -> float:
        return self.scale.billed_before(position, ends or self.layout.ends)

    def readable(self, position: float, ends: Sequence[float] | None = None) -> float:
        """What a cache could serve. Input that the log lacks is no ground to expect a hit."""
        is_guess = self.scale.unlogged and not self.counted.cached
        if is_guess and not self.rule.kept(tokens_before(position, ends or self.layout.ends)):
            return 0
        return self.rule.read(self.billed_before(position, ends))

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
        is_enough = cached >= tokens * (1 - _COUNTING_SLACK) - _CACHE_STEP
        # It could not have read what only a later call sent.
        return cached > 0 and (is_enough or self.reach.waited < 0)

    def rebilled(self, ends: Sequence[float], reach: Reach) -> Bill[float]:
        """The input's bill, had the request been one with these blocks and this reach.

        What the provider was seen to cache stands, as far as the request is still the same. Only
        beyond that does the rule speak.
        """
        prompt, stored = self.scale.billed(ends), self.billed_before(reach.stored, ends)
        held, logged = self.readable(reach.held, ends), self.reach
        if self.is_cache_projected:
            return self._input(prompt, held * self.hit_rate, stored, reach)
        served = self.served
        for now, was in (reach.repeated, logged.repeated), (reach.held, logged.held):
            served = min(served, now) if now < was else served
        cached = self.billed_before(served, ends)
        if self.rule.kept(self.counted.cached or 0):  # or else its least prefix is a shorter one
            cached = self.rule.kept(cached)
        if reach.held > logged.held:
            cached += max(held - cached, 0) * self.hit_rate
        has_other_marks = (reach.stored, reach.seconds) != (logged.stored, logged.seconds)
        if self.rule.needs_marks and has_other_marks:
            return self._input(prompt, cached, stored, reach)
        writes = self.counted.written or (self.rule.needs_marks and self.counted.cached)
        written = max(self.billed_before(self._written_to, ends) - cached, 0) if writes else 0
        return Bill(prompt, 0, cached, written, written_for_an_hour=written * self._hourly_share)

    def saved_with(self, ends: Sequence[float], reach: Reach) -> Tally:
        return self.input.minus(self.tally(self.rebilled(ends, reach)))

    def under(self, rule: CacheRule) -> "PricedCall":
        """For `rebilled`. What one provider's cache did says nothing of one with another rule."""
        if rule == self.rule:
            return self
        return dataclasses.replace(self, rule=rule, is_cache_projected=True)

    def tally(self, bill: Bill[float]) -> Tally:
        """Of the input of its own bill, or of one from `rebilled`."""
        tokens = self.scale.as_ours(bill.prompt)
        cached = max(self.scale.as_ours(bill.cached or 0), 0)
        return Tally(tokens, cached, self.cost_of(replace(bill, output=0) if bill.output else bill))

    def cost_of(self, bill: Bill[float]) -> float:
        return self.price.tariff.cost(bill) if self.price else 0

    @property
    def saved_by_flex(self) -> float:
        """Nothing where its model lacks that tier, or the call has a tier already."""
        can_wait = profile(self.call.served_model).has_flex and not tier_of(self.call)
        return self.cost_of(self.bill) * (1 - FLEX) if can_wait else 0

    def tariff_of(self, model: str, bill: Bill[float]) -> Tariff[float] | None:
        """Had the call gone to that model. None unless both models have a price."""
        call = self.call
        asked = replace(call.request, model=model)
        moved = LoggedCall(
            asked,
            Response(service_tier=call.response.service_tier),
            at=call.at,
            endpoint=call.endpoint,
        )
        price = self.price and self.prices.of(moved, bill)
        return price.tariff if price else None

    @cached_property
    def input(self) -> Tally:
        return self.tally(self.bill)

    @cached_property
    def _token_costs(self) -> tuple[float, float]:
        """Of one of our tokens that came from the cache, and of one that did not."""
        cached, one = self.bill.cached or 0, self.cost_of(Bill(1, 0, 1))
        fresh = self.bill.prompt - cached
        other = (self.input.cost - cached * one) / fresh if fresh > 0 else 0
        return one * self.scale.factor, other * self.scale.factor

    def share(self, tokens: float, cached: float) -> Tally:
        """A part of its input, in our tokens."""
        cached = min(max(cached, 0), tokens)
        of_cached, of_fresh = self._token_costs
        return Tally(tokens, cached, cached * of_cached + (tokens - cached) * of_fresh)


def priced_calls(
    calls: Iterable[LoggedCall], meter: Meter, prices: PriceList, *, finds_data: bool = False
) -> Iterator[PricedCall]:
    layout, cache = Layout(meter, finds_data=finds_data), PrefixCache()
    hits: dict[str | None, Tally] = defaultdict(Tally)  # by model: expected, and served of those
    prompts: dict[int, int | None] = {}  # as the provider counted them, by a request's hash
    for call in calls:
        rule = profile(call.served_model, call.endpoint).cache
        tools = layout.request.tools
        layout = layout.followed_by(call.request, call.served_model, account=call.handling.account)
        if layout.first_new:  # equal ones, which each policy's stream can now compare by identity
            layout.request = call.request = replace(call.request, tools=tools)
        if rule.needs_marks and not layout.marked:
            layout.request = call.request = _with_its_lost_mark(call)
        reach, reply = cache.send(layout, rule, call), call.response.message
        reply_tokens = meter.message(reply).tokens if reply else None
        if call.outline:  # whose empty stand-in for a prompt repeats nothing
            reach = reach._replace(repeated=0, recent=0, held=0, stored=0)
            reply_tokens = call.outline.reply_tokens
        repeated = layout.prefixes[max(len(call.request.tools) + int(reach.repeated) - 1, 0)]
        priced = PricedCall.of(call, layout, reach, reply_tokens, prices, prompts.get(repeated))
        if len(prompts) >= _REMEMBERED_PROMPTS:
            prompts.clear()
        prompts[layout.prefixes[-1]] = call.response.usage.prompt
        seen, expected = hits[call.served_model], priced.readable(reach.held)
        if expected and not priced.is_cache_projected:
            served = expected if priced.is_served(expected) else priced.bill.cached or 0
            seen.add(Tally(expected, served))
        if seen.cached < seen.tokens:
            priced = dataclasses.replace(priced, hit_rate=seen.cached / seen.tokens)
        yield priced


def _with_its_lost_mark(call: LoggedCall) -> Request:
    """Many logs drop cache marks. A provider that stored a whole prompt was sent one at its end."""
    request, usage = call.request, call.response.usage
    stored = (usage.cached or 0) + (usage.cache_written or 0)
    if not stored or stored < _NEARLY_ALL * (usage.prompt or 0):
        return request
    mark = {"type": "ephemeral", "ttl": "1h" if usage.written_for_an_hour else "5m"}
    return replace(request, settings={MARK: mark} | request.settings)
