"""Puts two sides on one footing before they are judged, and says what that took."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from urusilla_core.traffic.comparison.sides import Spent
from urusilla_core.traffic.comparison.statistics import Measure, balanced, ratio

_WIDEST_GAP = 0.2  # between two sides' shares, beyond which they differ in kind
_MOST_WITHOUT_OUTPUT = 0.01  # of a side's calls: so few hardly move its bill
_PLAIN_SHIFT, _ROUNDING = 0.05, 1e-9  # of the calls; a smaller shift must be more than chance
_DRIFT_BOUND, _PERIODS = 1.95, 10  # one steady rollout in a thousand passes that bound
_NEARLY_ALL = 0.95
_PLAINLY_RARER = 7  # a log-likelihood ratio that steady outcomes seldom reach
_LEAST_COMMON_TASKS = 10  # fewer cannot stand for the rest


class Matched(NamedTuple):
    before: list[Spent]
    after: list[Spent]
    warnings: list[str]


def old_enough(conversations: list[Spent], yardstick: list[Spent]) -> list[Spent]:
    """Without the youngest, from the point at which outcomes grow plainly rarer in `yardstick`.

    In a rollout that is the unchanged side, so that a change's harm cannot pass for youth.
    """
    in_order = sorted(conversations, key=lambda each: each.at or 0)
    place = {id(each): index for index, each in enumerate(in_order)}
    members = sorted(yardstick, key=lambda each: place[id(each)])
    rated = list(accumulate((each.success is not None for each in members), initial=0))
    count, since = len(members), _longest_open(in_order)

    def evidence(older: int) -> float:
        early, late = rated[older], rated[-1] - rated[older]
        if late * older >= early * (count - older) or (members[older].at or 0) < (since or 0):
            return 0
        return _fit(early, older) + _fit(late, count - older) - _fit(rated[-1], count)

    older = max(range(1, count), key=evidence, default=0)
    if not older or evidence(older) < _PLAINLY_RARER:
        return conversations
    # Without times, only a fall to next to none tells youth from a harm that began late.
    youngest = max((count - older) // 10, 1)
    if since is None and (rated[-1] - rated[-1 - youngest]) / youngest > rated[older] / older / 4:
        return conversations
    return in_order[: place[id(members[older - 1])] + 1]


def _longest_open(conversations: list[Spent]) -> float | None:
    """The start before which none can still be waiting, where the log times its outcomes."""
    rated = [each for each in conversations if each.success is not None]
    waits = [each.rated_at - each.at for each in rated if each.rated_at and each.at]
    if not waits or len(waits) < len(rated):
        return None
    now = max(each.rated_at or each.at or 0 for each in conversations)
    # Twice the wait of nearly all, since the slowest have not been seen yet.
    return now - 2 * sorted(waits)[int(_NEARLY_ALL * len(waits))]


def _fit(events: int, count: int) -> float:
    """The log-likelihood of so many, at their own rate."""
    return sum(n * math.log(n / count) for n in (events, count - events) if n)


def on_common_tasks(sides: Matched) -> Matched:
    """Where two logs are of one set of tasks, a task that only one of them ran is no evidence."""
    before, after, warnings = sides
    common = {c.task_id for c in before if c.task_id} & {c.task_id for c in after}
    is_one_set = len(common) >= _LEAST_COMMON_TASKS and any(
        2 * sum(c.task_id in common for c in side) >= len(side) for side in (before, after)
    )
    # A conversation that names no task may be of any, such as one that crashed early.
    old, new = ([c for c in e if c.task_id in common or not c.task_id] for e in (before, after))
    if not (is_one_set and (left_out := len(before) + len(after) - len(old) - len(new))):
        return sides
    warning = (
        f"{left_out:,} conversation(s) are of tasks that only one log has. The table counts them, "
        "and the verdict and the growth leave them out."
    )
    return Matched(old, new, [*warnings, warning])


def on_one_count(sides: Matched, *, in_money: bool) -> Matched:
    """The provider's counts on one side and ours on the other would differ for the same calls."""
    before, after, warnings = sides

    def differs(calls: Callable[[Spent], float]) -> bool:
        old, new = (sum(map(calls, e)) / max(sum(c.calls for c in e), 1) for e in (before, after))
        return abs(old - new) > _WIDEST_GAP

    if differs(lambda each: each.counted_by_us):
        lacking = "usage"
    elif in_money and differs(lambda each: each.projected):
        lacking = "cached counts"
    else:
        return sides
    old, new = ([replace(c, billed=c.by_our_count) for c in side] for side in (before, after))
    warning = (
        f"One side has the provider's {lacking} for far more of its calls. So the verdict and the "
        "growth use our own count and cache rule for both, and may not follow from the table."
    )
    return Matched(old, new, [*warnings, warning])


def on_known_output(sides: Matched) -> Matched:
    """Output that a log lacks would pass for a saving."""
    before, after, warnings = sides
    shares = (
        sum(c.billed.without_output for c in e) / max(sum(c.calls for c in e), 1)
        for e in (before, after)
    )
    if max(shares) <= _MOST_WITHOUT_OUTPUT:
        return sides
    old, new = ([replace(c, billed=c.billed.input_alone()) for c in e] for e in (before, after))
    warning = (
        "The replies of some calls are not in the log. So the verdict and the growth are of the "
        "input alone, on both sides, and would miss longer replies."
    )
    return Matched(old, new, [*warnings, warning])


def change_of_model(sides: Matched, alike: Collection[str]) -> str | None:
    """One of the `alike` models that is called more, or sent more, on the later side.

    While they are counted alike, a saving on a cheap one could hide a larger loss on a dear one.
    """

    def is_used_more(model: str) -> bool:
        return is_called_more(sides, model) or _grows(
            sides, lambda c: c.tokens_by_model.get(model, 0), lambda _: 1, math.inf
        )

    return next(filter(is_used_more, sorted(alike)), None) if len(alike) > 1 else None


def is_called_more(sides: Matched, model: str) -> bool:
    return _grows(sides, lambda c: c.calls_by_model.get(model, 0), lambda c: c.calls, _PLAIN_SHIFT)


def _grows(sides: Matched, top: Measure, bottom: Measure, least: float) -> bool:
    was, now = (ratio(side, top, bottom) for side in balanced(sides.before, sides.after))
    if not (was and now and (gain := now.minus(was)).value > _ROUNDING):
        return False
    return gain.value > least or gain.interval()[0] > 0


def by_rollout(conversations: list[Spent]) -> tuple[list[list[Spent]], bool]:
    """Those of each policy, with their strata set. Also whether an unrecorded share has drifted."""
    by_policy: dict[str | None, list[Spent]] = defaultdict(list)
    for each in sorted(conversations, key=lambda each: each.at or 0):
        each.stratum = each.rollout
        by_policy[each.rollout and each.rollout.policy].append(each)
    unlabelled = by_policy.get(None, [])
    if has_drifted := _has_drifted(unlabelled):
        for index, each in enumerate(unlabelled):
            each.stratum = index * _PERIODS // len(unlabelled)
    return list(by_policy.values()), has_drifted


def _has_drifted(in_order: list[Spent]) -> bool:
    """Kolmogorov and Smirnov's test of whether the two sides fall alike over time."""
    sides = [each.side == "policy" for each in in_order]
    ours, theirs = sum(sides), len(sides) - sum(sides)
    if not (ours and theirs):
        return False
    gaps = accumulate(1 / ours if is_ours else -1 / theirs for is_ours in sides)
    return max(map(abs, gaps)) * math.sqrt(ours * theirs / len(sides)) > _DRIFT_BOUND
