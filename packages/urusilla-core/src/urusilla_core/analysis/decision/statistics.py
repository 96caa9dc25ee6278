"""Paired intervals with the task as the unit. docs/accounting.md gives the formulas.

Each end of a comparison's interval is computed as if one more task had gone against it.
`tests` divides the error rate among that many comparisons.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from urusilla_core.compat import methods

Interval = tuple[float, float]
Verdict = Literal["saving", "regression", "inconclusive", "unmeasured"]

TWO_SIDED = 0.025  # in each tail of a 95% interval
ONE_SIDED = 0.05
_MAX_EXACT_DEGREES = 5000


class Tally(NamedTuple):
    """One task in one arm, summed over its repetitions. Tokens include failures."""

    tokens: float
    successes: int
    trials: int


class Estimate(NamedTuple):
    value: float
    interval: Interval | None


class SuccessDifference(NamedTuple):
    value: float
    interval: Interval
    lower_bound: float  # one-sided


@lru_cache(maxsize=1024)
def t_quantile(degrees: int, tail: float = TWO_SIDED) -> float:
    """Student's t, from the distribution's finite series for whole degrees of freedom."""
    degrees = min(degrees, _MAX_EXACT_DEGREES)  # more would narrow an interval by under 0.1%

    def central_mass(t: float) -> float:
        angle = math.atan(t / math.sqrt(degrees))
        odd, cosine = degrees % 2, math.cos(angle)
        term, series, squared = cosine if odd else 1.0, 0.0, cosine**2
        for power in range(odd, degrees - 1, 2):
            series += term
            term *= squared * (power + 1) / (power + 2)
        series *= math.sin(angle)
        return 2 / math.pi * (angle + series) if odd else series

    # A quicker method would change the last digits of the wide intervals in stored results.
    high = 20.0
    while central_mass(high) < 1 - 2 * tail:
        high *= 2
    return methods.bisect(lambda t: central_mass(t) < 1 - 2 * tail, 0, high)


def variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum([(each - mean) ** 2 for each in values]) / (len(values) - 1)


class _LogCost(NamedTuple):
    value: float  # the log of tokens per success
    influence: list[float]  # each task's on it
    successes: float  # in tasks' worth


def _log_cost(arm: Sequence[Tally]) -> _LogCost | None:
    tokens, successes = sum(t.tokens for t in arm), sum(t.successes for t in arm)
    if not tokens or not successes:
        return None
    influence = [len(arm) * (t.tokens / tokens - t.successes / successes) for t in arm]
    repetitions = sum(t.trials for t in arm) / len(arm)
    return _LogCost(math.log(tokens / successes), influence, successes / repetitions)


def _half_width(influence: list[float], floor: float, tail: float = TWO_SIDED) -> float:
    """`floor` keeps a few lucky tasks, whose variance is zero, from looking certain."""
    n = len(influence)
    return t_quantile(n - 1, tail) * math.sqrt(variance(influence) / n + floor)


def cost(arm: Sequence[Tally]) -> Estimate | None:
    """Tokens per safe success. None without a success."""
    if (logged := _log_cost(arm)) is None:
        return None
    value = math.exp(logged.value)
    if len(arm) < 2:
        return Estimate(value, None)
    factor = math.exp(_half_width(logged.influence, 1 / (logged.successes + 1) ** 2))
    return Estimate(value, (value / factor, value * factor))


class LogRatio(NamedTuple):
    """Of the candidate's cost per success to the baseline's."""

    value: float
    influence: list[float]
    floor: float


def log_ratio(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> LogRatio | None:
    ours, theirs = _log_cost(candidate), _log_cost(baseline)
    if ours is None or theirs is None:
        return None
    influence = [c - b for c, b in zip(ours.influence, theirs.influence, strict=True)]
    floor = 2 / ((ours.successes + 1) * (theirs.successes + 1))
    return LogRatio(ours.value - theirs.value, influence, floor)


def _tasks_against(differences: Sequence[float]) -> int:
    """One, or three where an arm's losses are lopsided, which makes a t-interval too hopeful."""
    losses = -math.fsum(d for d in differences if d < 0)
    gains = math.fsum(d for d in differences if d > 0)
    return 3 if losses >= 3 * max(gains, 1) else 1


def _with_tasks(arm: Sequence[Tally], count: int, *, completed: bool) -> list[Tally]:
    trials = max(each.trials for each in arm)
    return [*arm, *[Tally(fmean(each.tokens for each in arm), trials * completed, trials)] * count]


def _highest_log_ratio(ours: Sequence[Tally], theirs: Sequence[Tally], tail: float) -> float:
    added = _tasks_against(success_differences(ours, theirs))
    ratio = log_ratio(
        _with_tasks(ours, added, completed=False), _with_tasks(theirs, added, completed=True)
    )
    return ratio.value + _half_width(ratio.influence, ratio.floor, tail) if ratio else math.inf


def _saved(log_of_ratio: float) -> float:
    return 1 - math.exp(min(log_of_ratio, 700))


def saving_interval(
    candidate: Sequence[Tally], baseline: Sequence[Tally], tests: int = 1
) -> Interval:
    """An arm with no success or no tokens leaves one end without a limit."""
    if len(candidate) < 2:
        return _saved(math.inf), 1
    return (
        _saved(_highest_log_ratio(candidate, baseline, TWO_SIDED / tests)),
        _saved(-_highest_log_ratio(baseline, candidate, TWO_SIDED / tests)),
    )


def saving(
    candidate: Sequence[Tally], baseline: Sequence[Tally], version: int = 2
) -> Estimate | None:
    """The share of the baseline's cost per success that the candidate saves."""
    if (ratio := log_ratio(candidate, baseline)) is None:
        return None
    if len(candidate) < 2:
        return Estimate(_saved(ratio.value), None)
    if version > 1:
        return Estimate(_saved(ratio.value), saving_interval(candidate, baseline))
    half = _half_width(ratio.influence, ratio.floor)  # version 1 added no task
    return Estimate(_saved(ratio.value), (_saved(ratio.value + half), _saved(ratio.value - half)))


def success_differences(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> list[float]:
    return [
        (c.successes - b.successes) / c.trials for c, b in zip(candidate, baseline, strict=True)
    ]


def _lowest_mean(differences: Sequence[float], tail: float) -> float:
    values = [*differences, *[-1.0] * _tasks_against(differences)]
    half = t_quantile(len(values) - 1, tail) * math.sqrt(variance(values) / len(values))
    return max(fmean(values) - half, -1)


def success_difference(
    candidate: Sequence[Tally], baseline: Sequence[Tally], tests: int = 1, version: int = 2
) -> SuccessDifference:
    differences = success_differences(candidate, baseline)
    if version == 1:
        return SuccessDifference(fmean(differences), *methods.success_intervals(differences))
    tail = TWO_SIDED / tests
    interval = _lowest_mean(differences, tail), -_lowest_mean([-d for d in differences], tail)
    lower_bound = _lowest_mean(differences, ONE_SIDED / tests)
    return SuccessDifference(fmean(differences), interval, lower_bound)


def success_interval(arm: Sequence[Tally]) -> Interval:
    """Wilson's interval, counting each task once however often it was repeated."""
    n, rate, z = (
        len(arm),
        fmean(t.successes / t.trials for t in arm),
        NormalDist().inv_cdf(1 - TWO_SIDED),
    )
    centre, scale = rate + z * z / (2 * n), 1 + z * z / n
    half = z * math.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
    return max((centre - half) / scale, 0), min((centre + half) / scale, 1)


def verdict(saved: Estimate | None, success: SuccessDifference, margin: float) -> Verdict:
    low, high = saved.interval if saved and saved.interval else (-math.inf, math.inf)
    if high < 0 or success.interval[1] < 0:
        return "regression"
    return "saving" if low > 0 and success.lower_bound >= -margin else "inconclusive"
