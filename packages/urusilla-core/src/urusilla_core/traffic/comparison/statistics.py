"""Estimates over conversations, and intervals that hold however often one looks.

Errors are the delta method's, for ratios of sums over conversations. Those with one `task_id` make
one cluster, which pairs them across the two sides.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace as copy_with
from statistics import fmean, variance
from typing import NamedTuple

from urusilla_core.base.intervals import TWO_SIDED, Interval, t_quantile, wilson
from urusilla_core.traffic.comparison.sides import Spent

_SKEWED_TAIL = 0.015  # for costs, whose rare large values would use up the usual 2.5%
_NARROWEST_FROM = 30  # clusters a side. The intervals are narrowest at about eight times as many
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

    def at_any_time(self) -> Interval:
        half = multiplier_for_a_mean(self.clusters) * self.error
        return (
            (self.value - half, self.value + half) if self.clusters > 1 else (-math.inf, math.inf)
        )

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


def multiplier(clusters: float, tail: float) -> float:
    """The standard errors that chance exceeds with probability `tail`, over all looks together.

    This is Robbins's normal mixture, which Waudby-Smith and others show to be an asymptotic
    confidence sequence.
    """
    share = clusters / _NARROWEST_FROM
    return math.sqrt((1 + 1 / share) * (math.log1p(share) - 2 * math.log(2 * tail)))


def multiplier_for_a_mean(clusters: float) -> float:
    """Its spread is estimated too, so z becomes Student's t, by Wallace's approximation."""
    degrees = max(clusters - 1, 1)
    exponent = multiplier(clusters, _SKEWED_TAIL) ** 2 / (degrees - 0.5)
    return math.sqrt(degrees * math.expm1(min(exponent, 100)))


def succeeded(conversation: Spent) -> float:
    return bool(conversation.success)


def is_rated(conversation: Spent) -> float:
    return conversation.success is not None


def every(_: Spent) -> float:
    return 1


def cost_per_success(
    side: Sequence[Spent], cost: Measure, among: Measure = every
) -> Estimate | None:
    """The logarithm of a conversation's cost, over the rate of success `among` some of them."""
    each, rate = ratio(side, cost), ratio(side, succeeded, among)
    if not (each and rate and each.value > 0 and rate.value):
        return None
    found = each.logarithm().minus(rate.logarithm())
    return found._replace(floor=1 / (sum(map(succeeded, side)) + 1) ** 2)


def difference(ours: Estimate, theirs: Estimate) -> Estimate:
    """A few conversations seldom hold the rare dear one, and then look both cheap and steady.

    So the smaller side is taken to vary as the larger one does, the more so the smaller it is.
    """
    small, large = sorted((ours, theirs), key=lambda each: each.clusters)
    share = small.clusters / large.clusters
    unseen = max(large.error**2 / share - small.error**2, 0) * (1 - share)
    found = ours.minus(theirs)
    return found._replace(floor=found.floor + unseen)


class Rate(NamedTuple):
    estimate: Estimate
    worth: float  # in independent conversations

    @classmethod
    def of(cls, side: Sequence[Spent], event: Measure, among: Measure = every) -> "Rate | None":
        if not (found := ratio(side, event, among)):
            return None
        counted, spread = [each for each in side if among(each)], found.value * (1 - found.value)
        if spread > 0 and found.error:
            return cls(found, min(spread / found.error**2, len(counted)))
        return cls(found, len({each.task_id or id(each) for each in counted}))

    def interval(self, errors: float = 1.96) -> Interval:
        return wilson(min(self.estimate.value, 1), self.worth, errors)


class Gap(NamedTuple):
    """Between two rates. Its interval is Newcombe's, which holds where failures are rare."""

    ours: Rate
    theirs: Rate
    estimate: Estimate
    correlation: float  # where tasks pair the sides
    clusters: float

    @classmethod
    def of(
        cls, after: Sequence[Spent], before: Sequence[Spent], event: Measure, among: Measure = every
    ) -> "Gap | None":
        ours, theirs = (Rate.of(side, event, among) for side in (after, before))
        if not (ours and theirs):
            return None
        gap, a, b = ours.estimate.minus(theirs.estimate), ours.estimate.error, theirs.estimate.error
        correlation = (a * a + b * b - gap.error**2) / (2 * a * b) if a * b > 1e-18 else 0
        return cls(ours, theirs, gap, correlation, gap.clusters)

    def interval(self, errors: float) -> Interval:
        ours, theirs = self.ours.estimate.value, self.theirs.estimate.value
        # A few tasks on which the sides always agreed do not show that they always will.
        correlation = min(self.correlation, 1 - errors**2 / (self.clusters + errors**2))

        def combined(a: float, b: float) -> float:
            return math.sqrt(max(a * a + b * b - 2 * correlation * a * b, 0))

        (our_low, our_high), (low, high) = self.ours.interval(errors), self.theirs.interval(errors)
        return (
            ours - theirs - combined(ours - our_low, high - theirs),
            ours - theirs + combined(our_high - ours, theirs - low),
        )

    def at_any_time(self, tail: float = TWO_SIDED) -> Interval:
        return self.interval(multiplier(min(self.ours.worth, self.theirs.worth), tail))

    def if_equal(self, growth: float) -> "Gap":
        """Had both sides their common rate, over so many times the conversations."""
        sides = self.ours, self.theirs
        rate = fmean([each.estimate.value for each in sides], [each.worth for each in sides])
        ours, theirs = (
            Rate(each.estimate._replace(value=rate), each.worth * growth) for each in sides
        )
        return self._replace(ours=ours, theirs=theirs, clusters=self.clusters * growth)
