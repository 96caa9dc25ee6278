"""A provider's prompt cache, played by its model's rule."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from urusilla_core.chat.caching import DAY, FIVE_MINUTES, MARK, CacheRule, seconds_of
from urusilla_core.chat.types import end_of_history
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.traffic.counting import Layout

_MOST_PREFIXES = 100_000  # twice over; what has not been used for that long is forgotten
_MOST_SYSTEM_PROMPTS = 100
_RETENTIONS = {"24h": DAY, "in_memory": FIVE_MINUTES, "in-memory": FIVE_MINUTES}
LOOK_BACK = 20  # blocks, from a mark


class Reach(NamedTuple):
    """Positions in a request, as `tokens_before` takes them."""

    repeated: float  # up to which an earlier call had sent the same
    recent: float  # up to which that was recent enough for a cache
    held: float  # up to which the cache holds it, which for some models takes a mark
    stored: float  # up to which the cache holds it after this call
    seconds: int  # that it is kept
    waited: float  # seconds since what is repeated was sent; negative in a log that is out of order


@dataclass(slots=True)
class _Use:
    """Shared by the prefixes of calls that go on from one another, and so renewed at once."""

    at: float | None
    seconds: int

    def lasts_until(self, at: float | None) -> bool:
        """A log may be in any order. Whichever of two near calls is read second gets the hit."""
        return abs(self.idle_until(at)) <= self.seconds

    def idle_until(self, at: float | None) -> float:
        return at - self.at if at and self.at else 0


class PrefixCache:
    def __init__(self) -> None:
        self._recent: dict[int, _Use] = {}  # by the hash of a prefix; inverted, where it is marked
        self._older: dict[int, _Use] = {}
        self._on_their_way: dict[int, tuple[float, float]] = {}  # when first sent, and answered
        self._use = _Use(None, 0)
        self._system_prompts: dict[int, tuple[str, _Use]] = {}  # the latest after each prefix

    def send(self, layout: Layout, rule: CacheRule, call: LoggedCall) -> Reach:
        at = call.at
        if len(self._recent) > _MOST_PREFIXES:
            self._older, self._recent = self._recent, {}
        marks = _marks(layout, rule)
        retention = layout.request.settings.get("prompt_cache_retention")
        usual = _RETENTIONS.get(str(call.response.cache_retention or retention), rule.seconds)
        seconds = max(marks.values(), default=usual)
        known = self._longest_known(layout, at)
        self._note_first_sending(layout, known[1], call)
        waited = use.idle_until(at) if (use := self._find(layout.prefixes[known[0]])) else 0
        repeated, recent = map(layout.position_of, known)
        if not layout.first_new:
            self._use = _Use(at, seconds)
            if rule.step:
                share, is_recent = self._shared_start(layout, at)
                repeated = max(repeated, 1 + share) if share else repeated
                recent = max(recent, 1 + share) if share and is_recent else recent
        self._use.at = at
        first = len(layout.definitions.marks) + layout.first_new if layout.first_new else 1
        self._recent.update(dict.fromkeys(layout.prefixes[first:], self._use))
        if not (rule.needs_marks or rule.keeps_only_ends):
            return Reach(repeated, recent, recent, len(layout.ends), seconds, waited)
        held = layout.position_of(self._longest_marked(layout, marks, at))
        stored = layout.position_of(max(marks, default=0))
        return Reach(repeated, recent, held, stored, seconds, waited)

    def _note_first_sending(self, layout: Layout, known: int, call: LoggedCall) -> None:
        if call.at and end_of_history(layout.request.messages) < 0:
            if len(self._on_their_way) > _MOST_PREFIXES:
                self._on_their_way.clear()
            for prefix in layout.prefixes[known + 1 :]:
                if not self._is_between(prefix, call.at):
                    self._on_their_way[prefix] = call.at, call.replied_at

    def _is_on_its_way(self, layout: Layout, index: int, at: float | None) -> bool:
        """Calls that are sent at once all pay in full. One that holds a reply came after it."""
        is_early = self._is_between(layout.prefixes[index], at)
        return is_early and end_of_history(layout.request.messages) < 0

    def _is_between(self, prefix: int, at: float | None) -> bool:
        sent, replied = self._on_their_way.get(prefix, (0, 0))
        return bool(at and 2 * sent - replied <= at < replied)

    def _find(self, key: int) -> _Use | None:
        return self._recent.get(key) or self._older.get(key)

    def _longest_known(self, layout: Layout, at: float | None) -> tuple[int, int]:
        """The longest prefix that was ever sent, and the longest that was sent of late."""
        repeated = 0
        for index in range(len(layout.prefixes) - 1, 0, -1):
            if use := self._find(layout.prefixes[index]):
                if self._is_on_its_way(layout, index, at):
                    continue
                repeated = repeated or index
                if use.lasts_until(at):
                    return repeated, index
                if layout.first_new and use is self._use:  # whose shorter prefixes are as old
                    break
        return repeated, 0

    def _shared_start(self, layout: Layout, at: float | None) -> tuple[float, bool]:
        """How much of its system prompt the last one had too, and whether that was of late."""
        first = layout.request.messages[0]
        if first.role != "system" or not (text := first.text):
            return 0, False
        if len(self._system_prompts) > _MOST_SYSTEM_PROMPTS:
            self._system_prompts.clear()
        key = layout.prefixes[len(layout.definitions.marks)]
        earlier, use = self._system_prompts.get(key, ("", self._use))
        self._system_prompts[key] = text, self._use
        shared = text if earlier == text else os.path.commonprefix([earlier, text])  # noqa: RUF071
        return len(shared) / len(text), use.lasts_until(at)

    def _longest_marked(self, layout: Layout, marks: dict[int, int], at: float | None) -> int:
        prefixes, held = layout.prefixes, 0
        for mark in marks:
            for index in range(mark, max(mark - LOOK_BACK, held), -1):
                if (use := self._find(~prefixes[index])) and use.lasts_until(at):
                    held, use.at = index, at
                    break
        for mark, seconds in marks.items():
            self._recent[~prefixes[mark]] = _Use(at, seconds)
        return held


def _marks(layout: Layout, rule: CacheRule) -> dict[int, int]:
    """By the index of each prefix that the request has stored, the seconds for which."""
    last = len(layout.prefixes) - 1
    if rule.keeps_only_ends:
        return {last: rule.seconds}
    if not rule.needs_marks:
        return {}
    on_the_whole = layout.request.settings.get(MARK)
    return layout.marked | ({last: seconds_of(on_the_whole)} if on_the_whole else {})
