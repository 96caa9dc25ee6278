"""What a provider's usage says that a call cost. None is unknown, and is never zero."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from urusilla_core.journal.entries import FREE, Settled
from urusilla_core.study.bounds import MILLION
from urusilla_core.study.settings import Prices


@dataclass(frozen=True, slots=True)
class Bill:
    """Total = prompt + visible + reasoning + unclassified. Cache counts are parts of the prompt."""

    total: int
    prompt: int
    visible: int
    reasoning: int | None
    unclassified: int
    cached: int | None
    cache_written: int | None

    def cost(self, prices: Prices) -> Decimal:
        cached, written = self.cached or 0, self.cache_written or 0
        return (
            (self.prompt - cached - written) * prices.input
            + cached * (prices.input if prices.cached_input is None else prices.cached_input)
            + written * (prices.input if prices.cache_write is None else prices.cache_write)
            + (self.total - self.prompt) * prices.output
        ) / MILLION


NOTHING = Bill(0, 0, 0, 0, 0, 0, 0)


def _count(usage: Any, *path: str) -> int | None:
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return usage if type(usage) is int and 0 <= usage < 2**53 else None


def bill_of(settled: Settled | None) -> Bill | None:
    if settled is None:
        return None
    if settled.outcome in FREE:
        return NOTHING
    usage = settled.usage
    if not isinstance(usage, dict):
        return None
    total = reasoning = cached = written = None
    if settled.protocol == "anthropic":
        # Anthropic alone counts cache tokens beside `input_tokens`, not within it.
        cache_fields = ("cache_read_input_tokens", "cache_creation_input_tokens")
        if any(
            usage.get(name) is not None and _count(usage, name) is None for name in cache_fields
        ):
            return None
        cached, written = (_count(usage, name) for name in cache_fields)
        prompt, completion = _count(usage, "input_tokens"), _count(usage, "output_tokens")
        prompt = None if prompt is None else prompt + (cached or 0) + (written or 0)
    elif settled.protocol == "ollama":
        prompt, completion = _count(usage, "prompt_eval_count"), _count(usage, "eval_count")
    else:
        prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        total = _count(usage, "total_tokens")
        if total is None and usage.get("total_tokens") is not None:
            return None
        reasoning = _count(usage, "completion_tokens_details", "reasoning_tokens")
        cached = _count(usage, "prompt_tokens_details", "cached_tokens")
    # No text is written in zero tokens: such a zero stands for a count that was not taken.
    if not prompt or completion is None or (completion == 0 and settled.text):
        return None
    excess = 0 if total is None else total - prompt - completion
    if excess < 0:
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
        cache_written=written,
    )
