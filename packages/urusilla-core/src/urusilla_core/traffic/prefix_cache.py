"""A provider's prompt cache, as a rule: it holds whole definitions and messages, from the start."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from urusilla_core.chat import Message, Usage
from urusilla_core.chat.prices import CACHE_SECONDS
from urusilla_core.chat.prices import cached_tokens as cached_tokens

_MOST_PREFIXES = 100_000  # twice over; what has not been used for that long is forgotten


class Match(NamedTuple):
    """How many blocks from the start, where a block is a definition or a message."""

    repeated: int  # that an earlier call had sent
    held: int  # and that has not expired since
    hit_rate: float = 1  # the share of those that the provider did serve from its cache


def message_mark(message: Message) -> int:
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    return hash((message.role, message.name, message.text, message.tool_call_id, *calls))


class PrefixCache:
    def __init__(self) -> None:
        # By the hash of a prefix, when it was last sent. A log without times has them all at 0.
        self._recent: dict[int, float] = {}
        self._older: dict[int, float] = {}

    def send(self, model: str | None, marks: Sequence[int], at: float | None) -> Match:
        """A log may be in any order. Whichever of two near calls is read second gets the hit."""
        if len(self._recent) > _MOST_PREFIXES:
            self._older, self._recent = self._recent, {}
        recent, older, now = self._recent, self._older, at or 0.0
        prefix, repeated, held = hash(model), 0, 0
        for depth, mark in enumerate(marks, 1):
            prefix = hash((prefix, mark))
            last = recent.get(prefix)
            if last is not None or (last := older.get(prefix)) is not None:
                repeated = depth
                if abs(now - last) <= CACHE_SECONDS or not (now and last):
                    held = depth
            recent[prefix] = now
        return Match(repeated, held)


class HitRates:
    """Checks the rule against the provider's own counts, since its cache may be off or may miss."""

    def __init__(self) -> None:
        self._served: dict[str | None, float] = defaultdict(float)  # by model
        self._expected: dict[str | None, float] = defaultdict(float)

    def of(self, model: str | None, usage: Usage, expected_share: float) -> float:
        """For a call that shows nothing, it is the rate of its model's calls so far."""
        if usage.prompt and usage.cached is not None and expected_share:
            served_share = min(usage.cached / usage.prompt, expected_share)
            self._served[model] += served_share
            self._expected[model] += expected_share
            return served_share / expected_share
        if usage.cached is None or model not in self._expected:
            return 1
        return self._served[model] / self._expected[model]
