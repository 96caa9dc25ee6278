"""How many conversations would settle a comparison, and what the wait may cost."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from urusilla_core.base.intervals import MOST_RISK, TWO_SIDED, bisect
from urusilla_core.traffic.comparison.result import Judgement
from urusilla_core.traffic.comparison.statistics import Estimate, Gap, multiplier_for_a_mean

# A risk is stated, and not ruled out, so its bound may be wrong more often.
RISK_TAIL = 0.1
EQUAL_SHARE = 0.5  # which settles any question soonest
_LUCK = 0.84  # standard errors, for an interval to clear its threshold four times in five
_LEAST_GROWTH, _MOST_GROWTH, _MOST_NEEDED = 1.25, 10**7, 10**7


def with_what_settles_it(
    found: Judgement,
    change: Estimate,
    success: Gap | None,
    sizes: tuple[int, int],
    tasks: int,
    scale: float,
) -> Judgement:
    """The next firmer action, if the costs stay as seen and both sides succeed as often."""
    if found.action not in ("hold", "widen-with-risk") or change.clusters < 2:
        return found
    if found.unclear_because == "cold-cache":
        return replace(found, advised_share=EQUAL_SHARE)
    needs = [(change, _growth_for_cost(change))]
    if success and change.value < 0:  # a dearer side is settled by its cost alone
        growth = _growth_for_success(success, scale * found.margin_points / 100, TWO_SIDED)
        if found.action == "hold":
            growth = min(growth, _growth_for_success(success, scale * MOST_RISK, RISK_TAIL))
        needs.append((success.estimate, growth))
    growth = max(*(each for _, each in needs), _LEAST_GROWTH)
    share = sizes[1] / sum(sizes)
    looks_worse = change.value > 0 or (found.success_points or 0) < -found.margin_points
    # More users should not get a change that looks worse, only to show it sooner.
    next_share = share if looks_worse and share < EQUAL_SHARE else EQUAL_SHARE
    more = (growth - 1) * sum(sizes) * share * (1 - share) / (next_share * (1 - next_share))
    if sum(sizes) + more > _MOST_NEEDED:
        return found
    if tasks and any(estimate.needs_more_tasks(each) for estimate, each in needs):
        found = replace(found, tasks_needed=math.ceil(tasks * growth))
    if ends := found.success_interval:
        found = replace(
            found, successes_at_risk=math.ceil(more * next_share * max(-ends[0], 0) / 100)
        )
    return replace(
        found,
        conversations_needed=math.ceil(sum(sizes) + more),
        advised_share=EQUAL_SHARE if next_share == EQUAL_SHARE else None,
    )


def _least_growth(is_enough: Callable[[float], bool]) -> float:
    """How many times today's conversations it takes."""
    return math.exp(bisect(lambda log: not is_enough(math.exp(log)), 0, math.log(_MOST_GROWTH)))


def _growth_for_cost(change: Estimate) -> float:
    def is_enough(growth: float) -> bool:
        errors = multiplier_for_a_mean(change.clusters * growth) + _LUCK
        return errors * change.error / math.sqrt(growth) < abs(change.value)

    return _least_growth(is_enough)


def _growth_for_success(gap: Gap, margin: float, tail: float) -> float:
    error = gap.estimate.error

    def is_enough(growth: float) -> bool:
        worst, _ = gap.if_equal(growth).at_any_time(tail)
        return worst - _LUCK * error / math.sqrt(growth) >= -margin

    return _least_growth(is_enough)
