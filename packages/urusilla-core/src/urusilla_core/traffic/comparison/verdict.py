"""Whether one set of conversations cost less per success than another, and did as well."""

import math
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from urusilla_core.traffic.comparison import statistics
from urusilla_core.traffic.comparison.result import Judgement
from urusilla_core.traffic.comparison.sides import Spent
from urusilla_core.traffic.comparison.statistics import Estimate, Measure, succeeded

_HALF_WIDTH = 2.24  # of a deciding interval, in standard errors
_ERRORS_APART = _HALF_WIDTH + 0.84  # for it to clear a threshold four times in five
_MOST_NEEDED = 10**7


def known(side: Sequence[Spent]) -> list[Spent]:
    return [each for each in side if each.success is not None]


def judge(
    before: Sequence[Spent], after: Sequence[Spent], margin: float, *, in_money: bool
) -> Judgement:
    """`margin` is in points of success."""
    has_outcomes, total = bool(known(before) and known(after)), len(before) + len(after)
    found = Judgement(
        verdict="unclear",
        unclear_because="too-few",
        judged_by="money" if in_money else "tokens",
        has_outcomes=has_outcomes,
        margin_points=margin,
    )
    cost: Measure = (
        (lambda each: each.billed.cost) if in_money else (lambda each: each.billed.tokens)
    )
    change = _log_ratio(before, after, cost, has_outcomes)
    low, high = change.interval(statistics.DECIDING_TAIL) if change else (-math.inf, math.inf)
    if change:
        interval = (_saved(high), _saved(low)) if high < 10 else None
        found = replace(found, saving_percent=_saved(change.value), saving_interval=interval)
    worst = best = 0.0
    # How many times today's conversations each open question would take.
    needs = [_growth_for_cost(change)] if change else []
    if has_outcomes:
        ours, theirs = (statistics.ratio(known(side), succeeded) for side in (after, before))
        assert ours and theirs
        worst, best = statistics.rate_difference(known(after), known(before), succeeded)
        points = round(100 * (ours.value - theirs.value), 2)
        found = replace(
            found,
            success_points=points,
            success_interval=(round(100 * worst, 2), round(100 * best, 2)),
        )
        if change and change.value < 0:  # a dearer side is settled by its cost alone
            added = 1 / len(known(after)) + 1 / len(known(before))
            needs.append(_growth_for_success(ours.minus(theirs).error, added, margin / 100))
    if low > 0 or best < 0:
        return replace(found, verdict="worse", unclear_because=None)
    # A change that makes conversations crash would hide its failures among the unknown.
    more_unknown, _ = statistics.rate_difference(after, before, lambda each: each.success is None)
    if more_unknown > 0 and known(before):
        return replace(found, unclear_because="outcomes-missing")
    if high < 0 and 100 * worst >= -margin:
        if has_outcomes and _all_in(after, cost) >= _all_in(before, cost):
            return replace(found, unclear_because="unknown-dearer")
        return replace(found, verdict="better", unclear_because=None)
    if not change:
        return replace(found, unclear_because="no-success" if has_outcomes else "too-few")
    needed = math.ceil(min(total * max(*needs, 1.25), _MOST_NEEDED + 1))
    return replace(
        found,
        conversations_needed=needed if needed <= _MOST_NEEDED and change.clusters > 1 else None,
    )


def _all_in(side: Sequence[Spent], cost: Measure) -> float:
    """The cost of a success, if conversations of unknown outcome succeed as often as the rest."""
    return fmean(map(cost, side)) / fmean(map(succeeded, known(side)))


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
        statistics.cost_per_success(known(side), cost)
        if has_outcomes
        else statistics.ratio(side, cost)
        for side in (after, before)
    )
    if not (ours and theirs and ours.value and theirs.value):
        return None
    return ours.logarithm().minus(theirs.logarithm())


def _saved(log_ratio: float) -> float:
    return round(100 * (1 - math.exp(log_ratio)), 2) + 0.0
