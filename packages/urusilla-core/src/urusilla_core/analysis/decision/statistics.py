"""Paired intervals. docs/accounting.md gives the formulas.

The unit is a task, or all the tasks of one conversation. Each end of a comparison's interval is
computed as if one more unit had gone against it.
`tests` divides the error rate among that many comparisons.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

from urusilla_core.base.intervals import TWO_SIDED, Interval, bisect, t_quantile, wilson

Verdict = Literal["saving", "regression", "inconclusive", "unmeasured"]

ONE_SIDED = 0.05


class Tally(NamedTuple):
    """One unit in one arm, summed over its tasks and repetitions. Tokens include failures."""

    tokens: float
    successes: float
    trials: float
    tasks: float = 1


class Estimate(NamedTuple):
    value: float
    interval: Interval | None


class SuccessDifference(NamedTuple):
    value: float
    interval: Interval
    lower_bound: float  # one-sided


def variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum([(each - mean) ** 2 for each in values]) / (len(values) - 1)


def typical_size(sizes: Sequence[float]) -> float:
    """The tasks in the unit of a task that is picked at random. Large units count for more."""
    return math.fsum([size * size for size in sizes]) / math.fsum(sizes)


def _sizes(arm: Sequence[Tally]) -> list[float]:
    return [each.tasks for each in arm]


def _degrees(sizes: Sequence[float]) -> int:
    """Units of unequal size are worth fewer than their number."""
    return max(round(math.fsum(sizes) / typical_size(sizes)) - 1, 1)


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


def _half_width(
    influence: list[float], floor: float, degrees: int, tail: float = TWO_SIDED
) -> float:
    """`floor` keeps a few lucky tasks, whose variance is zero, from looking certain."""
    return t_quantile(degrees, tail) * math.sqrt(variance(influence) / len(influence) + floor)


def cost(arm: Sequence[Tally]) -> Estimate | None:
    """Tokens per safe success. None without a success."""
    if (logged := _log_cost(arm)) is None:
        return None
    value = math.exp(logged.value)
    if len(arm) < 2:
        return Estimate(value, None)
    floor = 1 / (logged.successes + 1) ** 2
    factor = math.exp(_half_width(logged.influence, floor, _degrees(_sizes(arm))))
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


def _units_against(differences: Sequence[float], sizes: Sequence[float]) -> int:
    """One, or three where an arm's losses are lopsided, which makes a t-interval too hopeful."""
    mean_size = fmean(sizes)
    weighted = [d * size / mean_size for d, size in zip(differences, sizes, strict=True)]
    losses = -math.fsum(d for d in weighted if d < 0)
    gains = math.fsum(d for d in weighted if d > 0)
    return 3 if losses >= 3 * max(gains, 1) else 1


def _with_units(arm: Sequence[Tally], count: int, *, completed: bool) -> list[Tally]:
    sizes = _sizes(arm)
    size = typical_size(sizes)
    tokens = math.fsum([each.tokens for each in arm]) / math.fsum(sizes) * size
    trials = max(each.trials / each.tasks for each in arm) * size
    return [*arm, *[Tally(tokens, trials if completed else 0, trials, size)] * count]


def _highest_log_ratio(ours: Sequence[Tally], theirs: Sequence[Tally], tail: float) -> float:
    added = _units_against(success_differences(ours, theirs), _sizes(ours))
    ours = _with_units(ours, added, completed=False)
    if not (ratio := log_ratio(ours, _with_units(theirs, added, completed=True))):
        return math.inf
    return ratio.value + _half_width(ratio.influence, ratio.floor, _degrees(_sizes(ours)), tail)


def _saved(log_of_ratio: float) -> float:
    return 1 - math.exp(min(log_of_ratio, 700))


def saving_interval(
    candidate: Sequence[Tally], baseline: Sequence[Tally], tests: float = 1
) -> Interval:
    """An arm with no success or no tokens leaves one end without a limit."""
    if len(candidate) < 2:
        return _saved(math.inf), 1
    return (
        _saved(_highest_log_ratio(candidate, baseline, TWO_SIDED / tests)),
        _saved(-_highest_log_ratio(baseline, candidate, TWO_SIDED / tests)),
    )


def saving(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> Estimate | None:
    """The share of the baseline's cost per success that the candidate saves."""
    if (ratio := log_ratio(candidate, baseline)) is None:
        return None
    if len(candidate) < 2:
        return Estimate(_saved(ratio.value), None)
    return Estimate(_saved(ratio.value), saving_interval(candidate, baseline))


def success_differences(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> list[float]:
    return [
        (c.successes - b.successes) / c.trials for c, b in zip(candidate, baseline, strict=True)
    ]


def _lowest_mean(differences: Sequence[float], sizes: Sequence[float], tail: float) -> float:
    added = _units_against(differences, sizes)
    values, sizes = [*differences, *[-1.0] * added], [*sizes, *[typical_size(sizes)] * added]
    mean, mean_size = fmean(values, sizes), fmean(sizes)
    influence = [(d - mean) * size / mean_size for d, size in zip(values, sizes, strict=True)]
    return max(mean - _half_width(influence, 0, _degrees(sizes), tail), -1)


def mean_difference(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> float:
    """In success, over all tasks alike."""
    return fmean(success_differences(candidate, baseline), _sizes(candidate))


def success_difference(
    candidate: Sequence[Tally], baseline: Sequence[Tally], tests: float = 1
) -> SuccessDifference:
    differences, sizes = success_differences(candidate, baseline), _sizes(candidate)
    tail, mirrored = TWO_SIDED / tests, [-d for d in differences]
    interval = _lowest_mean(differences, sizes, tail), -_lowest_mean(mirrored, sizes, tail)
    lower_bound = _lowest_mean(differences, sizes, ONE_SIDED / tests)
    return SuccessDifference(fmean(differences, sizes), interval, lower_bound)


def exact_bound(
    candidate: Sequence[Tally], baseline: Sequence[Tally], tests: float, arms: float = 1
) -> float:
    """Clopper and Pearson's bound, where the candidate won no unit and lost two at most.

    A t-interval is too hopeful there. Elsewhere this is 1, which bounds nothing.
    """
    lost = round(-len(candidate) * mean_difference(candidate, baseline))
    if max(success_differences(candidate, baseline)) > 0 or lost > 2:
        return 1
    # An arm without a loss had none at any earlier look, so looking again gave it no new chance.
    tail = ONE_SIDED / (tests if lost else arms)
    return -_highest_rate(lost, effective_units(candidate), tail)


def sign_score(candidate: Sequence[Tally], baseline: Sequence[Tally]) -> float:
    """The z of the successes won less those lost, if each unit could as well have gone either way.

    With one trial a unit, this is McNemar's test.
    """
    won = [c.successes - b.successes for c, b in zip(candidate, baseline, strict=True)]
    return math.fsum(won) / math.hypot(*won) if any(won) else 0


def chance_of_losing(lost: int, differing: int) -> float:
    """The sign test: of at least so many losses, if each difference could go either way."""
    return float(sum(math.comb(differing, n) for n in range(lost, differing + 1)) / 2**differing)


def flawless_bound(units: int, tests: float) -> float:
    """The exact bound after so many units without a loss."""
    return -_highest_rate(0, units, ONE_SIDED / tests)


def effective_units(arm: Sequence[Tally]) -> int:
    return _degrees(_sizes(arm)) + 1


def _highest_rate(lost: int, units: int, tail: float) -> float:
    def is_plausible(rate: float) -> bool:
        return tail < math.fsum(
            math.comb(units, n) * rate**n * (1 - rate) ** (units - n)
            for n in range(min(lost, units) + 1)
        )

    return bisect(is_plausible, 0, 1)


def success_interval(arm: Sequence[Tally]) -> Interval:
    """Wilson's interval, counting each unit once however many trials it holds."""
    sizes, z = _sizes(arm), NormalDist().inv_cdf(1 - TWO_SIDED)
    n = math.fsum(sizes) / typical_size(sizes)
    rate = fmean([t.successes / t.trials for t in arm], sizes)
    return wilson(rate, n, z)


def verdict(saved: Estimate | None, success: SuccessDifference, margin: float) -> Verdict:
    low, high = saved.interval if saved and saved.interval else (-math.inf, math.inf)
    if high < 0 or success.interval[1] < 0:
        return "regression"
    return "saving" if low > 0 and success.lower_bound >= -margin else "inconclusive"
