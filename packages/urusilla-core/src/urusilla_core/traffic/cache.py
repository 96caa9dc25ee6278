"""A provider's prompt cache, as a rule: it holds whole definitions and messages, from the start."""

from dataclasses import dataclass
from typing import NamedTuple

from urusilla_core.chat.billing import CacheRule
from urusilla_core.traffic.counting import Layout

_MOST_PREFIXES = 100_000  # twice over; what has not been used for that long is forgotten


class Reach(NamedTuple):
    """Positions in a request, as `tokens_before` takes them."""

    repeated: float  # up to which an earlier call had sent the same
    held: float  # up to which the cache still holds that
    stored: float  # up to which the cache holds it after this call


@dataclass(slots=True)
class _Use:
    """Shared by the prefixes of calls that go on from one another, and so renewed at once."""

    at: float | None


class PrefixCache:
    def __init__(self) -> None:
        self._recent: dict[int, _Use] = {}  # by the hash of a prefix
        self._older: dict[int, _Use] = {}
        self._use = _Use(None)

    def send(self, layout: Layout, rule: CacheRule, at: float | None) -> Reach:
        """A log may be in any order. Whichever of two near calls is read second gets the hit."""
        if len(self._recent) > _MOST_PREFIXES:
            self._older, self._recent = self._recent, {}
        prefixes, repeated, held = layout.prefixes, 0, 0
        for index in range(len(prefixes) - 1, 0, -1):
            if use := self._recent.get(prefixes[index]) or self._older.get(prefixes[index]):
                repeated = repeated or index
                if not (at and use.at) or abs(at - use.at) <= rule.seconds:
                    held = index
                if held or (
                    layout.first_new and use is self._use
                ):  # whose shorter prefixes are as old
                    break
        if not layout.first_new:
            self._use = _Use(at)
        self._use.at = at
        first = len(layout.definitions.marks) + layout.first_new if layout.first_new else 1
        self._recent.update(dict.fromkeys(prefixes[first:], self._use))
        return Reach(layout.position_of(repeated), layout.position_of(held), len(layout.ends))
