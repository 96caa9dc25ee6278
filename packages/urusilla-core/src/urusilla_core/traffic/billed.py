"""What a logged call was billed for: the provider's counts, and ours where the log has none."""

from typing import NamedTuple

from urusilla_core.chat import Usage


class Billed(NamedTuple):
    usage: Usage
    input: int
    output: int | None  # None where the log has neither the reply nor its count
    cached: float

    @property
    def is_counted_by_us(self) -> bool:
        return not (self.usage.prompt and self.usage.completion)

    @property
    def is_cache_projected(self) -> bool:
        return self.usage.cached is None

    @property
    def cache_written(self) -> float:
        """By the rule, all that a cache did not hold is written to it."""
        if self.is_cache_projected:
            return self.input - self.cached
        return self.usage.cache_written or 0


def as_billed(
    usage: Usage, own_input: int, own_output: int | None, cached_by_rule: float
) -> Billed:
    """`cached_by_rule` is a part of `own_input`."""
    prompt = usage.prompt or own_input
    if usage.cached is None:
        cached = prompt * cached_by_rule / max(own_input, 1)
    else:
        cached = min(usage.cached, prompt)
    return Billed(usage, prompt, usage.output or own_output, cached)
