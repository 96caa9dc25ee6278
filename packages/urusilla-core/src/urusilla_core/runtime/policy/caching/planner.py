"""Learns where cache marks pay, from which prefixes come back and what the provider then reads.

A write costs more than plain input, and pays only if a later call reads it. So for each kind of
call we keep two rates: how often a prefix that ends at some place comes back in time, which needs
no mark to be seen, and how often the provider then has what we wrote. A balance bounds the loss
wherever both mislead. The app's hook and the audit run this same code.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from urusilla_core.base.memo import Recent
from urusilla_core.chat import Request
from urusilla_core.chat.caching import FIVE_MINUTES, HOUR
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import end_of_history
from urusilla_core.runtime.policy.caching import marks
from urusilla_core.runtime.policy.caching.evidence import Balance, Rate
from urusilla_core.runtime.policy.caching.points import Point

# As parts of the plain price: what a read saves, and what a write costs more.
_READ_SAVES, _WRITE_COSTS = 0.9, {"5m": 0.25, "1h": 1.0}
SECONDS = {"5m": FIVE_MINUTES, "1h": HOUR}
_ENDS_TRIED, _LONGEST_CLOSING, _LATEST_POINTS = 4, 12, 12
_SURELY_LONG_ENOUGH = 1.2  # times the least that is cached
_WORTH_CUTTING = 1000  # characters
_RETURNS_FADE, _HITS_FADE = 0.97, 0.995  # with each call
_MOST_PREFIXES, _MOST_KINDS = 50_000, 1000
# Beside the places, the rates at which the provider has what we wrote, and what other workers did.
_HITS, _OTHERS_HITS = "hits", "others' hits"
_LONGEST_CALL_S = 60  # after which a write is no longer taken to be on its way


@dataclass(slots=True)
class _Account:
    """Of one model at one endpoint."""

    balance: Balance = field(default_factory=Balance)
    rates: dict[str, Rate] = field(default_factory=lambda: defaultdict(Rate))
    characters_a_token: float = 4


class _Watch(NamedTuple):
    """A stretch of a request that could be written. We wait to see whether it comes back."""

    point: int  # the index of its end
    size: int
    rates: tuple[Rate, Rate]  # of all the model's calls, and of this kind of call
    chance: float  # that our write of it is read


def _estimate(rates: tuple[Rate, Rate]) -> float:
    return rates[1].estimate(rates[0].estimate(1))


@dataclass
class Plan:
    """The marks for one request. Tell the planner how it was answered."""

    points: list[Point]
    lifetime: str
    account: _Account
    hits: tuple[Rate, Rate]
    others_hits: tuple[Rate, Rate]
    is_cut: bool = False
    marked: list[int] = field(default_factory=list)  # indexes of points
    watches: list[_Watch] = field(default_factory=list)
    expected_read: int = 0  # in characters
    from_others: int = 0  # the size of this conversation's last request, if we never saw that
    at_stake: float = 0
    least: float = math.inf  # that the provider caches, in characters

    def applied_to(self, request: Request) -> Request:
        if not self.marked:
            return request
        cuts = defaultdict(list)
        for point in self.points if self.is_cut else ():
            if point.offset:
                cuts[point.message].append(point.offset)
        places = [(self.points[at].message, self.points[at].offset) for at in self.marked]
        return marks.marked_at(request, places, self.lifetime, cuts)


class Planner:
    def __init__(self) -> None:
        self._accounts: Recent[object, _Account] = Recent(_MOST_KINDS)
        self._kinds: Recent[object, dict[str, Rate]] = Recent(_MOST_KINDS)
        self._cutting: Recent[object, bool] = Recent(_MOST_KINDS)  # by agent
        # By a prefix's hash.
        self._answered_at: Recent[int, float] = Recent(_MOST_PREFIXES)
        self._held_until: Recent[int, float] = Recent(_MOST_PREFIXES)
        self._being_written: Recent[int, float] = Recent(_MOST_PREFIXES)  # since when
        self._watched: Recent[int, _Watch] = Recent(_MOST_PREFIXES)
        # By the hash of a request's last pieces, the prefix that they followed.
        self._endings: Recent[int, int] = Recent(_MOST_PREFIXES)

    def plan(
        self,
        request: Request,
        points: list[Point],
        lifetime: str,
        now: float,
        endpoint: str | None,
        agent: str | None,
    ) -> Plan:
        source = endpoint, request.model, lifetime
        account = self._accounts.get(source) or self._accounts.set(source, _Account())
        kind_of_call = hash((source, agent, points[0].size, request.messages[0].text[:60]))
        kind = self._kinds.get(kind_of_call) or self._kinds.set(kind_of_call, defaultdict(Rate))
        hits, others_hits = ((account.rates[name], kind[name]) for name in (_HITS, _OTHERS_HITS))
        plan = Plan(points, lifetime, account, hits, others_hits)
        account.balance.count(points[-1].size)
        least = profile(request.model).cache.least_tokens * account.characters_a_token
        plan.least = least
        seen = self._note_what_came_back(points, now - SECONDS[lifetime])
        if seen is not None and _is_worth_a_cut(points, seen, least):
            self._cutting.set((source, agent), True)
        plan.is_cut = bool(self._cutting.get((source, agent)))
        usable = [
            n for n, p in enumerate(points) if p.can_be_marked and (plan.is_cut or not p.offset)
        ]
        if not usable:
            return plan
        if points[-1].size < least / 2:  # the provider will store nothing, so marks cost nothing
            plan.marked = _with_free_marks(request, points, [usable[-1]])
            return plan
        usable = [n for n in usable if points[n].size >= 0.8 * least]
        held = next(
            (n for n in reversed(usable) if (self._held_until.get(points[n].prefix) or 0) > now),
            None,
        )
        start = 0 if held is None else points[held].size
        places = self._places(request, points, usable, seen)
        plan.from_others = self._last_turn_if_unseen(request, points, least)
        is_shared = plan.from_others or others_hits[1].trials
        for at, place in sorted(places.items()):
            if (size := points[at].size - start) > 0:
                rates = account.rates[place], kind[place]
                chance = max(_estimate(rates), _estimate(others_hits) if is_shared else 0)
                if (
                    self._being_written.get(points[at].prefix) or -math.inf
                ) > now - _LONGEST_CALL_S:
                    chance = 0  # by a call that was sent at the same time
                plan.watches.append(_Watch(at, size, rates, chance))
                start = points[at].size
        if chosen := _worth_marking(plan, held):
            shorter = [at for at, place in places.items() if place == "seen" and at < chosen[0]]
            is_first = account.balance.calls == 1  # which is marked as `Policy.apply` would
            inner = [each.point for each in plan.watches if each.point < chosen[0] and not is_first]
            plan.marked = _with_free_marks(request, points, chosen + shorter, inner[::-1])
        for at in plan.marked:
            self._being_written.set(points[at].prefix, now)
        return plan

    def _last_turn_if_unseen(self, request: Request, points: list[Point], least: float) -> int:
        """Another worker may have sent it, and then will get the turn that follows this one."""
        turn = end_of_history(request.messages)
        last = next((point for point in reversed(points) if point.message < turn), None)
        is_unseen = (
            last
            and last.size >= _SURELY_LONG_ENOUGH * least
            and not self._answered_at.get(last.prefix)
        )
        return last.size if last and is_unseen else 0

    def _note_what_came_back(self, points: list[Point], since: float) -> int | None:
        """Gives the longest prefix that another call was answered for in time."""
        seen = None
        for at, point in enumerate(points):
            if (self._answered_at.get(point.prefix) or since) > since:
                seen = at
                if watch := self._watched.pop(point.prefix):
                    for rate in watch.rates:
                        rate.good += watch.size
        return seen

    def _places(
        self, request: Request, points: list[Point], usable: list[int], seen: int | None
    ) -> dict[int, str]:
        """The points up to which it may pay to write, each with the name of its rate."""
        end = self._start_of_closing(points)
        ends = [at for at in usable if at <= end][::-1][:_ENDS_TRIED]
        places = {at: f"end-{back}" for back, at in enumerate(ends)}
        roles = [request.messages[point.message].role for point in points[1:]]
        head = next((at for at, role in enumerate(roles) if role != "system"), 0)
        if head in usable:
            places[head] = "head"
        if again := [at for at in usable if seen is not None and at <= seen]:
            places = {at: place for at, place in places.items() if at > again[-1]}
            places[again[-1]] = "seen"
        return places

    def _start_of_closing(self, points: list[Point]) -> int:
        """A closing prompt has ended another request, after other text. It will not come back."""
        end, ending = len(points) - 1, 0
        for at in range(len(points) - 1, max(len(points) - 1 - _LONGEST_CLOSING, 1), -1):
            ending = hash((ending, points[at].last_piece))
            if self._endings.get(ending) not in (None, points[at - 1].prefix):
                end = at - 1
            else:
                self._endings.set(ending, points[at - 1].prefix)
        # A short one, such as "yes", is more likely a turn of the conversation.
        return end if points[-1].size - points[end].size > 100 else len(points) - 1

    def answered(
        self, plan: Plan, now: float, prompt: float | None, read: float, written: float
    ) -> None:
        """With the provider's counts. Without them, it is taken to have done as we expected."""
        points, account = plan.points, plan.account
        self.abandoned(plan)
        if prompt:
            account.characters_a_token = scale = points[-1].size / prompt
            read, written = read * scale, written * scale
        else:
            read = plan.expected_read
            written = max((points[at].size for at in plan.marked), default=read) - read
        opening = [p for p in points[:-_LATEST_POINTS] if p.offset or p.message < 2]
        for point in (*opening, *points[-_LATEST_POINTS:], *(points[at] for at in plan.marked)):
            self._answered_at.set(point.prefix, now)
        for watch in plan.watches:
            self._watched.set(points[watch.point].prefix, watch)
            for rate in watch.rates:
                rate.fade(_RETURNS_FADE)
                rate.add_trial(watch.size)
        for rate in plan.hits:
            rate.fade(_HITS_FADE)
            # Near the least that is cached, a miss may only mean that it was too short.
            if plan.expected_read >= _SURELY_LONG_ENOUGH * plan.least:
                rate.add_trial(plan.expected_read)
                rate.good += min(read, plan.expected_read)
        beyond_ours = plan.from_others - plan.expected_read
        is_tried = beyond_ours > 0 and any(
            points[at].size >= plan.from_others for at in plan.marked
        )
        for rate in plan.others_hits:
            rate.fade(_HITS_FADE)
            if is_tried:
                rate.add_trial(beyond_ours)
                rate.good += min(max(read - plan.expected_read, 0), beyond_ours)
        if plan.marked and (read or written):
            account.balance.add(_READ_SAVES * read - _WRITE_COSTS[plan.lifetime] * written)
            for at in plan.marked:
                self._held_until.set(points[at].prefix, now + SECONDS[plan.lifetime])

    def abandoned(self, plan: Plan) -> None:
        """It was refused, or never answered."""
        plan.account.balance.at_stake -= plan.at_stake
        plan.at_stake = 0
        for at in plan.marked:
            self._being_written.pop(plan.points[at].prefix)


def _is_worth_a_cut(points: list[Point], seen: int, least: float) -> bool:
    """Whether much of a message came back, although the whole did not."""
    point = points[seen]
    return point.offset >= _WORTH_CUTTING and point.size >= 0.8 * least


def _worth_marking(plan: Plan, held: int | None) -> list[int]:
    """The furthest point that is worth writing, and then the one to read. None if it cannot pay."""
    costs, hit_rate = _WRITE_COSTS[plan.lifetime], _estimate(plan.hits)
    # A prefix that goes on would otherwise be written next time, so its read saves that too.
    a_read_saves = _READ_SAVES + costs / 2
    read = 0 if held is None else plan.points[held].size
    gain, risk = (
        read * (hit_rate * _READ_SAVES - (1 - hit_rate) * costs),
        read * (1 - hit_rate) * costs,
    )
    options = [(gain, risk, held)] if held is not None else []
    for watch in plan.watches:
        gain += watch.size * (watch.chance * hit_rate * a_read_saves - costs)
        risk += watch.size * costs
        options.append((gain, risk, watch.point))
    balance = plan.account.balance
    # A read that is likely to hit is always affordable: it is how the balance recovers.
    is_safe = hit_rate > 0.9
    affordable = [
        e for e in options if e[0] > 0 and (balance.can_risk(e[1]) or (is_safe and e[2] == held))
    ]
    if not affordable:
        return []
    _, plan.at_stake, furthest = max(affordable)
    balance.at_stake += plan.at_stake
    plan.expected_read = read
    return [furthest] if held is None else [furthest, held]


def _with_free_marks(
    request: Request, points: list[Point], chosen: list[int], more: list[int] | None = None
) -> list[int]:
    """A mark before the furthest costs nothing, and lets another conversation read that far."""
    ends = {point.message: at for at, point in enumerate(points) if not point.offset}
    furthest = points[chosen[0]]
    refused = {point.message for point in points if not point.can_be_marked}
    usual = marks.usual_places(request, furthest.message + (0 if furthest.offset else 1), refused)
    wanted = dict.fromkeys([*chosen, *(ends[place] for place in usual), *(more or ())])
    own = marks.own_marks(request)
    taken = {ends[place] for place, _ in own}
    return [at for at in wanted if at not in taken][: max(marks.MOST_MARKS - len(own), 0)]
