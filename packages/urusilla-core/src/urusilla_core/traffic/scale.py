"""The one scale on which a call is priced: the provider's own tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from urusilla_core.traffic.counting import tokens_before

# A provider's count may be this many times ours through its tokenizer alone. Beyond that, it was
# sent something that the log lacks.
_WIDEST_FACTOR = 1.5


class Scale(NamedTuple):
    """Turns our count of a request into the provider's, and back."""

    factor: float = 1
    unlogged: int = 0  # tokens that the log lacks. They are taken to stand first, as tools do
    # The provider has counted the request up to this position before, and got so many times more
    # than `factor` gives. Without that, a new image would look like a miss of the cache.
    repeated: float = 0
    repeated_factor: float = 1

    @classmethod
    def of(cls, prompt: int, ends: Sequence[int], repeated: float, before: int | None) -> "Scale":
        """`prompt` is the provider's count of the whole, and `before` of what is repeated."""
        is_whole = 0 < prompt <= _WIDEST_FACTOR * ends[-1]
        scale = cls(prompt / ends[-1]) if is_whole else cls(unlogged=prompt - ends[-1])
        if not before:
            return scale
        factor = before / max(scale.billed_before(repeated, ends), 1)
        return scale._replace(repeated=repeated, repeated_factor=factor)

    def billed_before(self, position: float, ends: Sequence[float]) -> float:
        """In a request with these blocks, which may be a rewritten one."""
        tokens = self._evenly(position, ends)
        if self.repeated_factor == 1 or not position:
            return tokens
        if position <= self.repeated:
            tokens *= self.repeated_factor
        else:
            tokens = max(tokens, self.repeated_factor * self._evenly(self.repeated, ends))
        return min(tokens, self.billed(ends))

    def billed(self, ends: Sequence[float]) -> float:
        return self.unlogged + self.factor * ends[-1]

    def _evenly(self, position: float, ends: Sequence[float]) -> float:
        return self.unlogged * min(position, 1) + self.factor * tokens_before(position, ends)

    def as_ours(self, billed: float) -> float:
        """For a report, which counts only the text that the log holds."""
        return (billed - self.unlogged) / self.factor
