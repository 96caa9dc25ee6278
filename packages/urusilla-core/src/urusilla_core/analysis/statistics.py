"""Paired intervals with the task as the unit. docs/accounting.md gives the formulas."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

Interval = tuple[float, float]
Verdict = Literal["saving", "regression", "inconclusive", "unmeasured"]

_TWO_SIDED = NormalDist().inv_cdf(0.975)
_ONE_SIDED = NormalDist().inv_cdf(0.95)
_MAX_DEGREES = 5000  # beyond this the quantile moves by less than 0.001, towards narrower


class Tally(NamedTuple):
    """One task in one arm, summed over its repetitions. Tokens include failures."""

    tokens: float
    successes: int
    trials: int


class Estimate(NamedTuple):
    value: float
    interval: Interval | None


def _bisect(is_below: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return (low + high) / 2


@lru_cache(maxsize=64)
def t_quantile(degrees: int) -> float:
    """Student's t at 97.5%, from the distribution's finite series for whole degrees."""
    degrees = min(degrees, _MAX_DEGREES)

    def central_mass(t: float) -> float:
        angle = math.atan(t / math.sqrt(degrees))
        odd = degrees % 2
        term, series = math.cos(angle) if odd else 1.0, 0.0
        for power in range(odd, degrees - 1, 2):
            series += term
            term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
        series *= math.sin(angle)
        return 2 / math.pi * (angle + series) if odd else series

    return _bisect(lambda t: central_mass(t) < 0.95, 0, 20)


def _log_cost(arm: Sequence[Tally]) -> tuple[float, list[float], float] | None:
    """Log tokens per success, each task's influence on it, and the tasks' worth of successes."""
    tokens, successes = sum(t.tokens for t in arm), sum(t.successes for t in arm)
    if not tokens or not successes:
        return None
    influence = [len(arm) * (t.tokens / tokens - t.successes / successes) for t in arm]
    repetitions = sum(t.trials for t in arm) / len(arm)
    return math.log(tokens / successes), influence, successes / repetitions


def _half_width(influence: list[float], floor: float) -> float:
    """`floor` keeps a few lucky tasks, whose variance is zero, from looking certain."""
    n, mean = len(influence), fmean(influence)
    variance = math.fsum((each - mean) ** 2 for each in influence) / (n - 1)
    return t_quantile(n - 1) * math.sqrt(variance / n + floor)


def cost(arm: Sequence[Tally]) -> Estimate | None:
    """Tokens per safe success. None without a success."""
    if (logged := _log_cost(arm)) is None:
        return None
    value, (_, influence, successes) = math.exp(logged[0]), logged
    if len(arm) < 2:
        return Estimate(value, None)
    factor = math.exp(_half_width(influence, 1 / (successes + 1) ** 2))
    return Estimate(value, (value / factor, value * factor))


def saving(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> Estimate | None:
    """The share of the baseline's cost per success that the candidate saves."""
    ours, theirs = _log_cost(candidate), _log_cost(baseline)
    if ours is None or theirs is None:
        return None
    theta = ours[0] - theirs[0]
    if len(candidate) < 2:
        return Estimate(1 - math.exp(theta), None)
    influence = [c - b for c, b in zip(ours[1], theirs[1], strict=True)]
    half = _half_width(influence, 2 / ((ours[2] + 1) * (theirs[2] + 1)))
    return Estimate(1 - math.exp(theta), (1 - math.exp(theta + half), 1 - math.exp(theta - half)))


def tango(gains: float, losses: float, n: int, z: float = _TWO_SIDED) -> Interval:
    """Tango's score interval for a paired difference of proportions."""

    def score(delta: float) -> float:
        linear = -gains - losses + (2 * n - gains + losses) * delta
        root = math.sqrt(max(linear**2 + 8 * n * losses * delta * (1 - delta), 0))
        variance = n * ((root - linear) / (2 * n) + delta * (1 - delta))
        return (gains - losses - n * delta) / math.sqrt(max(variance, 1e-300))

    observed = (gains - losses) / n
    return _bisect(lambda d: score(d) > z, -1, observed), _bisect(
        lambda d: score(d) > -z, observed, 1
    )


class SuccessDifference(NamedTuple):
    value: float
    interval: Interval
    lower_bound: float  # one-sided 95%


def success_difference(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> SuccessDifference:
    differences = [
        (c.successes - b.successes) / c.trials for c, b in zip(candidate, baseline, strict=True)
    ]
    counts = (
        math.fsum(d for d in differences if d > 0),
        math.fsum(-d for d in differences if d < 0),
        len(differences),
    )
    return SuccessDifference(fmean(differences), tango(*counts), tango(*counts, _ONE_SIDED)[0])


def success_interval(arm: Sequence[Tally]) -> Interval:
    """Wilson's interval, counting each task once however often it was repeated."""
    n, rate, z = len(arm), fmean(t.successes / t.trials for t in arm), _TWO_SIDED
    centre, scale = rate + z * z / (2 * n), 1 + z * z / n
    half = z * math.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
    return max((centre - half) / scale, 0), min((centre + half) / scale, 1)


def verdict(saved: Estimate | None, success: SuccessDifference, margin: float) -> Verdict:
    low, high = saved.interval if saved and saved.interval else (-math.inf, math.inf)
    if high < 0 or success.interval[1] < 0:
        return "regression"
    return "saving" if low > 0 and success.lower_bound >= -margin else "inconclusive"
