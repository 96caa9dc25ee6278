"""Ratios of sums over conversations, with the delta method's intervals.

Conversations with one `task_id` make one cluster, which pairs them across the two sides.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from urusilla_core.intervals import TWO_SIDED, Interval, t_quantile, wilson
from urusilla_core.traffic.comparison.sides import Spent

# Cost and success are both tested, so each gets half of the error rate.
DECIDING_TAIL = TWO_SIDED / 2
Measure = Callable[[Spent], float]


class Estimate(NamedTuple):
    value: float
    influence: dict[object, float]  # each cluster's on the value
    clusters: int
    floor: float = 0  # of the variance, so that a few equal conversations do not look certain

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
        return Estimate(self.value - other.value, influence, clusters, self.floor + other.floor)

    def logarithm(self) -> "Estimate":
        influence = {cluster: each / self.value for cluster, each in self.influence.items()}
        return Estimate(math.log(self.value), influence, self.clusters, self.floor / self.value**2)


def ratio(side: Sequence[Spent], top: Measure, bottom: Measure = lambda _: 1) -> Estimate | None:
    if not (whole := math.fsum(map(bottom, side))):
        return None
    value, influence = math.fsum(map(top, side)) / whole, defaultdict[object, float](float)
    for each in side:
        influence[each.task_id or id(each)] += (top(each) - value * bottom(each)) / whole
    return Estimate(value, influence, len(influence))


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
