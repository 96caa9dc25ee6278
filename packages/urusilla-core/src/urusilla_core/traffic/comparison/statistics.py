"""Whether one set of conversations cost less per success than another, and did as well.

Intervals are the delta method's, for ratios of sums over conversations. Those with one `task_id`
make one cluster, which pairs them across the two sides.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace as copy_with
from statistics import fmean, variance
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core.base.intervals import TWO_SIDED, Interval, t_quantile, wilson
from urusilla_core.traffic.comparison.result import Judgement
from urusilla_core.traffic.comparison.sides import Spent

# Cost and success are both tested, so each gets half of the error rate.
DECIDING_TAIL = TWO_SIDED / 2
Measure = Callable[[Spent], float]


class Estimate(NamedTuple):
    value: float
    influence: dict[object, float]  # each cluster's on the value
    clusters: int
    floor: float = 0  # of the variance, so that a few equal conversations do not look certain
    within: float = 0  # the part of the variance that more conversations of each task would remove

    @property
    def error(self) -> float:
        spread = math.fsum(each * each for each in self.influence.values())
        return math.sqrt(spread * self.clusters / max(self.clusters - 1, 1) + self.floor)

    def interval(self, tail: float = TWO_SIDED) -> Interval:
        half = t_quantile(self.clusters - 1, tail) * self.error if self.clusters > 1 else math.inf
        return self.value - half, self.value + half

    def minus(self, other: "Estimate") -> "Estimate":
        influence = defaultdict(float, self.influence)
        for cluster, each in other.influence.items():
            influence[cluster] -= each
        clusters = min(self.clusters, other.clusters)
        floor, within = self.floor + other.floor, self.within + other.within
        return Estimate(self.value - other.value, influence, clusters, floor, within)

    def logarithm(self) -> "Estimate":
        influence = {cluster: each / self.value for cluster, each in self.influence.items()}
        floor, within = self.floor / self.value**2, self.within / self.value**2
        return Estimate(math.log(self.value), influence, self.clusters, floor, within)

    def needs_more_tasks(self, growth: float) -> bool:
        """Whether the differences between tasks alone leave more error than that growth would."""
        between = self.error**2 - self.within - self.floor
        by_chance = 2 * self.within * math.sqrt(2 / max(self.clusters - 1, 1))
        return growth > 1 and between > max(self.error**2 / growth, by_chance)


def balanced(before: Sequence[Spent], after: Sequence[Spent]) -> tuple[list[Spent], list[Spent]]:
    """Weighted as Mantel and Haenszel did. A stratum needs two conversations on each side."""
    old, new = (Counter(each.stratum for each in side) for side in (before, after))
    if len(old | new) < 2:
        return list(before), list(after)
    sizes = {s: old[s] * new[s] / (old[s] + new[s]) for s in old if min(old[s], new[s]) > 1}

    def weighted(side: Sequence[Spent], counts: Counter[object]) -> list[Spent]:
        kept = (each for each in side if each.stratum in sizes)
        return [copy_with(each, weight=sizes[each.stratum] / counts[each.stratum]) for each in kept]

    return weighted(before, old), weighted(after, new)


def ratio(side: Sequence[Spent], top: Measure, bottom: Measure = lambda _: 1) -> Estimate | None:
    if not (whole := math.fsum(each.weight * bottom(each) for each in side)):
        return None
    value = math.fsum(each.weight * top(each) for each in side) / whole
    strata = defaultdict[object, list[tuple[object, float]]](list)
    for each in side:
        residual = each.weight * (top(each) - value * bottom(each)) / whole
        strata[each.stratum].append((each.task_id or id(each), residual))
    clusters = defaultdict[object, list[float]](list)
    for members in strata.values():
        # The strata's own levels are the same on both sides, and so are no part of the error.
        level, count = fmean(residual for _, residual in members), len(members)
        widening = math.sqrt(count / (count - 1)) if len(strata) > 1 and count > 1 else 1
        for cluster, residual in members:
            clusters[cluster].append((residual - level) * widening)
    influence = {cluster: math.fsum(each) for cluster, each in clusters.items()}
    within = math.fsum(len(each) * variance(each) for each in clusters.values() if len(each) > 1)
    return Estimate(value, influence, len(influence), within=within)


def succeeded(conversation: Spent) -> float:
    return bool(conversation.success)


def cost_per_success(side: Sequence[Spent], cost: Measure) -> Estimate | None:
    if not (found := ratio(side, cost, succeeded)):
        return None
    return found._replace(floor=(found.value / (sum(map(succeeded, side)) + 1)) ** 2)


def rate_difference(after: Sequence[Spent], before: Sequence[Spent], rate: Measure) -> Interval:
    """Each end is computed as if one more conversation on each side had gone against it."""
    extra = Spent()  # one for both sides, which pairs them and gives the wider interval

    def with_one_more(side: Sequence[Spent], value: int) -> Estimate:
        heaviest = max(side, key=lambda each: each.weight)
        extra.stratum, extra.weight = heaviest.stratum, heaviest.weight
        found = ratio([*side, extra], lambda each: value if each is extra else rate(each))
        assert found
        return found

    low = with_one_more(after, 0).minus(with_one_more(before, 1)).interval(DECIDING_TAIL)[0]
    high = with_one_more(after, 1).minus(with_one_more(before, 0)).interval(DECIDING_TAIL)[1]
    return max(low, -1), min(high, 1)


def rate_interval(rate: Estimate, conversations: int) -> Interval:
    """Wilson's, for as many independent conversations as would give this error."""
    p = rate.value
    n = (
        min(p * (1 - p) / rate.error**2, conversations)
        if 0 < p < 1 and rate.error
        else rate.clusters
    )
    return wilson(p, n, z=1.96)


_HALF_WIDTH = 2.24  # of a deciding interval, in standard errors
_ERRORS_APART = _HALF_WIDTH + 0.84  # for it to clear a threshold four times in five
_MOST_NEEDED = 10**7


def known(side: Sequence[Spent]) -> list[Spent]:
    return [each for each in side if each.success is not None]


def judge(
    before: Sequence[Spent], after: Sequence[Spent], margin: float, *, in_money: bool
) -> Judgement:
    """`margin` is in points of success."""
    total, rated = len(before) + len(after), balanced(known(before), known(after))
    before, after = balanced(before, after)
    has_outcomes = all(rated)
    found = Judgement(
        verdict="unclear",
        unclear_because="too-few",
        judged_by="money" if in_money else "tokens",
        has_outcomes=has_outcomes,
        margin_points=margin,
    )
    if not (before and after):
        return found
    cost: Measure = (
        (lambda each: each.billed.cost) if in_money else (lambda each: each.billed.tokens)
    )
    change = _log_ratio(*(rated if has_outcomes else (before, after)), cost, has_outcomes)
    low, high = change.interval(DECIDING_TAIL) if change else (-math.inf, math.inf)
    if change:
        interval = (_saved(high), _saved(low)) if high < 10 else None
        found = replace(found, saving_percent=_saved(change.value), saving_interval=interval)
    worst = best = 0.0
    # Each open question, and how many times today's conversations it would take.
    needs = [(change, _growth_for_cost(change))] if change else []
    if has_outcomes:
        theirs, ours = (ratio(side, succeeded) for side in rated)
        assert ours and theirs
        worst, best = rate_difference(rated[1], rated[0], succeeded)
        found = replace(
            found,
            success_points=round(100 * (ours.value - theirs.value), 2),
            success_interval=(round(100 * worst, 2), round(100 * best, 2)),
        )
        if change and change.value < 0:  # a dearer side is settled by its cost alone
            gap, added = ours.minus(theirs), sum(1 / len(side) for side in rated)
            needs.append((gap, _growth_for_success(gap.error, added, margin / 100)))
    fails_more = rate_difference(after, before, lambda each: each.failed > 0)[0] > 0
    # Where its outcome is unknown, a conversation that got no reply at all did not succeed.
    ends_more = rate_difference(after, before, lambda each: not each.calls)[0] > 0
    if low > 0 or best < 0 or ends_more:
        return replace(found, verdict="worse", unclear_because=None, fails_more=fails_more)
    if fails_more:
        return replace(found, unclear_because="calls-fail", fails_more=True)
    # A change that makes conversations crash would hide its failures among the unknown.
    more_unknown, _ = rate_difference(after, before, lambda each: each.success is None)
    if more_unknown > 0 and known(before):
        return replace(found, unclear_because="outcomes-missing")
    if high < 0 and 100 * worst >= -margin:
        if has_outcomes and _all_in(after, cost) >= _all_in(before, cost):
            return replace(found, unclear_because="unknown-dearer")
        return replace(found, verdict="better", unclear_because=None)
    if not change:
        return replace(found, unclear_because="no-success" if has_outcomes else "too-few")
    growth = max(*(growth for _, growth in needs), 1.25)
    if total * growth > _MOST_NEEDED or change.clusters < 2:
        return found
    tasks = {each.task_id for each in before} & {each.task_id for each in after} - {None}
    if tasks and any(estimate.needs_more_tasks(growth) for estimate, growth in needs):
        found = replace(found, tasks_needed=math.ceil(len(tasks) * growth))
    return replace(found, conversations_needed=math.ceil(total * growth))


def _all_in(side: Sequence[Spent], cost: Measure) -> float:
    """The cost of a success, if conversations of unknown outcome succeed as often as the rest."""
    each, rate = ratio(side, cost), ratio(known(side), succeeded)
    return each.value / rate.value if each and rate and rate.value else math.inf


def _growth_for_cost(change: Estimate) -> float:
    return (_ERRORS_APART * change.error / change.value) ** 2 if change.value else math.inf


def _growth_for_success(error: float, added: float, margin: float) -> float:
    """The error falls with the root of the growth, and the added conversations' weight with it."""
    spread, shift, room = _ERRORS_APART * error, _HALF_WIDTH * added, max(margin, 1e-9)
    return ((spread + math.sqrt(spread**2 + 4 * shift * room)) / (2 * room)) ** 2


def _log_ratio(
    before: Sequence[Spent], after: Sequence[Spent], cost: Measure, has_outcomes: bool
) -> Estimate | None:
    ours, theirs = (
        cost_per_success(side, cost) if has_outcomes else ratio(side, cost)
        for side in (after, before)
    )
    if not (ours and theirs and ours.value and theirs.value):
        return None
    return ours.logarithm().minus(theirs.logarithm())


def _saved(log_ratio: float) -> float:
    return round(100 * (1 - math.exp(log_ratio)), 2) + 0.0
