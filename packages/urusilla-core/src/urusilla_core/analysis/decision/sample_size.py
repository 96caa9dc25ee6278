"""How many tasks an answer takes. These are planning figures, by the normal approximation."""

import math
from bisect import bisect_left
from collections.abc import Callable
from statistics import NormalDist

from urusilla_core.analysis.decision.statistics import ONE_SIDED
from urusilla_core.base.intervals import TWO_SIDED, t_quantile
from urusilla_core.study.tasks.task import MAX_TASKS

POWER = 0.8
_LUCK = NormalDist().inv_cdf(POWER)


def _fewest(is_enough: Callable[[int], bool]) -> int | None:
    """None if more tasks are needed than a study can hold."""
    tasks = bisect_left(range(MAX_TASKS + 1), True, lo=2, key=is_enough)
    return tasks if tasks <= MAX_TASKS else None


def success_bound(tasks: int, disagreement: float, tests: float = 1) -> float:
    """The worst case that a study of two equally successful arms typically ends on.

    `disagreement` is the mean square of their per-task differences in success.
    """
    mean = -1 / (tasks + 1)
    variance = (tasks * disagreement + 1 - (tasks + 1) * mean**2) / tasks
    return max(mean - _quantile(tasks, ONE_SIDED / tests) * math.sqrt(variance / (tasks + 1)), -1)


def tasks_for_success(disagreement: float, margin: float, tests: float = 1) -> int | None:
    """To show four times in five that two equally successful arms are within `margin`."""
    return _fewest(
        lambda n: (
            success_bound(n, disagreement, tests) - _LUCK * math.sqrt(disagreement / n) >= -margin
        )
    )


def tasks_for_exact_bound(margin: float, tests: float = 1) -> int:
    """For an arm that loses none of them."""
    margin = min(max(margin, 1 / MAX_TASKS), 0.99)
    return math.ceil(math.log(ONE_SIDED / tests) / math.log1p(-margin))


def tasks_for_cost(
    log_ratio: float, variance: float, success_rate: float, tests: float
) -> int | None:
    """To show four times in five which way a difference in cost of this size goes."""

    def is_enough(n: int) -> bool:
        one_task = 1 / (success_rate * n)  # what the added task moves the ratio by
        spread = math.sqrt(variance / n + 3 * one_task**2)
        doubt = one_task + _quantile(n, TWO_SIDED / tests) * spread
        return abs(log_ratio) > doubt + _LUCK * math.sqrt(variance / n)

    return _fewest(is_enough)


def _quantile(degrees: int, tail: float) -> float:
    """The exact series is slow for many degrees, where its first correction is as good."""
    if degrees < 200:
        return t_quantile(degrees, tail)
    z = NormalDist().inv_cdf(1 - tail)
    return z + (z**3 + z) / (4 * degrees)
