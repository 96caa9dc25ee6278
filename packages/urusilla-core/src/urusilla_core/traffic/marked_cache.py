"""The `cache` key's own planner, run on a log's calls against the rule of Claude's cache."""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

from urusilla_core.base.memo import Recent
from urusilla_core.chat import Request
from urusilla_core.chat.caching import seconds_of
from urusilla_core.chat.types import end_of_history
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.policy.caching import marks
from urusilla_core.runtime.policy.caching.planner import SECONDS, Plan, Planner
from urusilla_core.runtime.policy.caching.points import Point
from urusilla_core.traffic.cache import LOOK_BACK, Reach

_MOST_ENTRIES = 100_000


class _Reply(NamedTuple):
    at: float
    order: int
    plan: Plan
    entries: dict[object, int]  # that it stores, with the seconds for which
    counts: tuple[float, float, float]  # tokens in the prompt, read and written


class MarkedCache:
    def __init__(self, lifetime: str) -> None:
        self._lifetime = lifetime
        self._planner = Planner()
        self._held_until: Recent[object, float] = Recent(_MOST_ENTRIES)
        self._coming: list[_Reply] = []
        self._order = itertools.count()

    def send(
        self,
        call: LoggedCall,
        request: Request,
        points: list[Point],
        unmarked: Reach,
        stored_tokens: Callable[[float], float],
        prompt: float,
    ) -> Reach:
        """`stored_tokens` says how many a cache would keep of the request up to a position."""
        now = call.at or 1
        # Without a time for the reply, a request that holds one is taken to come after them all.
        is_in_turn = not call.at or (
            call.handling.seconds is None and end_of_history(request.messages) >= 0
        )
        while self._coming and (is_in_turn or self._coming[0].at <= now):
            self._take_in(heapq.heappop(self._coming), now)
        plan = self._planner.plan(request, points, self._lifetime, now, call.endpoint, call.agent)
        is_cut = plan.is_cut and bool(plan.marked)
        blocks = [point for point in points if is_cut or not point.offset]
        # The same text in other blocks is another prefix.
        first_cut = next((point.size for point in blocks if point.offset), None)
        keys = [(each.prefix, first_cut is not None and each.size >= first_cut) for each in blocks]

        def position(index: int) -> float:
            _, _, message, offset, *_ = blocks[index]
            return 1 + message + (offset / len(request.messages[message].text) if offset else 1)

        places = {(each.message, each.offset): index for index, each in enumerate(blocks)}
        asked = {places[at, 0]: seconds_of(mark) for at, mark in marks.own_marks(request)}
        asked |= {places[points[at][2:4]]: SECONDS[self._lifetime] for at in plan.marked}
        asked = {at: seconds for at, seconds in asked.items() if stored_tokens(position(at))}
        nearby = (at for mark in asked for at in range(max(mark - LOOK_BACK + 1, 0), mark + 1))
        hit = max(
            (at for at in nearby if (self._held_until.get(keys[at]) or 0) > now), default=None
        )
        held = 0 if hit is None else position(hit)
        stored = position(max(asked)) if asked else 0
        entries: dict[object, int] = {keys[at]: seconds for at, seconds in asked.items()}
        if hit is not None:
            entries.setdefault(keys[hit], SECONDS[self._lifetime])
        read = stored_tokens(held)
        counts = prompt, read, max(stored_tokens(stored) - read, 0)
        reply = _Reply(call.replied_at or now, next(self._order), plan, entries, counts)
        heapq.heappush(self._coming, reply)
        if not plan.marked:
            return unmarked
        return unmarked._replace(held=held, stored=stored, seconds=SECONDS[self._lifetime])

    def _take_in(self, reply: _Reply, now: float) -> None:
        at = min(reply.at, now)
        self._planner.answered(reply.plan, at, *reply.counts)
        for key, seconds in reply.entries.items():
            self._held_until.set(key, at + seconds)
