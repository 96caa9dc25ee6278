"""Whether to widen a change, undo it or hold, from the conversations with it and without.

What the log leaves open is read in each way that it could be, and the most cautious action stands.
"""

import math
from collections.abc import Sequence
from dataclasses import replace as copy_with
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core.base.intervals import MOST_RISK, TWO_SIDED, Interval
from urusilla_core.traffic.comparison import planning
from urusilla_core.traffic.comparison.result import VERDICTS, Action, Doubt, Judgement
from urusilla_core.traffic.comparison.sides import Spent
from urusilla_core.traffic.comparison.statistics import (
    Estimate,
    Gap,
    Measure,
    balanced,
    cost_per_success,
    difference,
    every,
    is_rated,
    ratio,
    succeeded,
)

MOST_CAUTIOUS_FIRST: tuple[Action, ...] = ("undo", "hold", "widen-with-risk", "widen")
_USUAL_LEAST_SUCCESS = 0.5
_ONE_LOOK = 1.96  # standard errors: enough to hold a change, which harms nobody


class _Reading(NamedTuple):
    """The two sides, with one way to count the conversations that have no outcome."""

    changes: list[Estimate]  # in the logarithm of the cost, by each way to price the cache
    success: Gap | None


def judge(
    before: Sequence[Spent],
    after: Sequence[Spent],
    margin: float,
    *,
    in_money: bool,
    reads_the_same: bool = False,
) -> Judgement:
    """`margin` is in points of success."""
    before, after = balanced(before, after)
    sizes, outcomes = (len(before), len(after)), {each.success for each in (*before, *after)}
    if marks_only_failures := outcomes == {False, None} and _marks_both(before, after):
        before, after = (
            [copy_with(c, success=c.success is None) for c in side] for side in (before, after)
        )
    has_outcomes = _marks_both(before, after)
    found = Judgement(
        verdict="unclear",
        unclear_because="too-few",
        judged_by="money" if in_money else "tokens",
        has_outcomes=has_outcomes,
        margin_points=margin,
        marks_only_failures=marks_only_failures,
    )
    if not (before and after):
        return found
    costs = _ways_to_price(before, after, in_money)
    counts: list[Measure | None] = [every] if has_outcomes else [None]
    scale = 1.0
    if len(outcomes) == 3 and all(any(map(is_rated, side)) for side in (before, after)):
        counts.append(is_rated)  # since few ratings would hide a fall among the unrated
    elif has_outcomes and outcomes == {True, None} and (marked := ratio(before, succeeded)):
        # Where 4% are marked as successes, a fall of 3 points is three quarters of them.
        scale = min(marked.value / _USUAL_LEAST_SUCCESS, 1) or 1
        found = replace(
            found, narrowed_margin_points=round(margin * scale, 2) if scale < 1 else None
        )
    judged = []
    for among in counts:
        reading = _read(before, after, costs, among)
        own = _with_figures(found, before, after, costs[0], among, reading)
        needs_no_proof = reads_the_same and _is_cheaper(_read(before, after, costs, None))
        own = _decided(own, reading, scale, needs_no_proof=needs_no_proof)
        judged.append((replace(own, among_rated=among is is_rated), reading))
    found, reading = min(judged, key=lambda each: MOST_CAUTIOUS_FIRST.index(each[0].action))
    found = _with_failed_calls(found, before, after)
    if outcomes != {None} and not has_outcomes and found.action != "undo":
        return held(found, "outcomes-missing")
    if found.action == "hold" and 2 * sum(bool(each.refused) for each in after) > len(after):
        return held(found, "refused")
    if found.action == "widen-with-risk":
        found = _with_break_even(found, before, after, costs[0])
    if found.unclear_because not in (None, "too-few", "cold-cache") or not reading.changes:
        return found
    tasks = {each.task_id for each in before} & {each.task_id for each in after} - {None}
    return planning.with_what_settles_it(
        found, reading.changes[0], reading.success, sizes, len(tasks), scale
    )


def _marks_both(before: Sequence[Spent], after: Sequence[Spent]) -> bool:
    """Within one rollout, a side without any outcome is one that never got so far."""
    rated = [any(map(is_rated, side)) for side in (before, after)]
    return all(rated) or (any(rated) and all(each.side for each in (*before, *after)))


def held(found: Judgement, doubt: Doubt) -> Judgement:
    """For a reason that more conversations would not remove."""
    return replace(
        _with_action(found, "hold"),
        unclear_because=doubt,
        worse_because=None,
        break_even=None,
        conversations_needed=None,
        tasks_needed=None,
        successes_at_risk=None,
    )


def _with_action(found: Judgement, action: Action) -> Judgement:
    doubt: Doubt | None = "too-few" if VERDICTS[action] == "unclear" else None
    return replace(found, action=action, verdict=VERDICTS[action], unclear_because=doubt)


def _ways_to_price(
    before: Sequence[Spent], after: Sequence[Spent], in_money: bool
) -> list[Measure]:
    if not in_money:
        return [lambda each: each.billed.tokens]
    ways: list[Measure] = [lambda each: each.billed.cost - each.billed.likely_saved]
    if any(each.billed.otherwise_saved != each.billed.likely_saved for each in (*before, *after)):
        ways.append(lambda each: each.billed.cost - each.billed.otherwise_saved)
    return ways


def _log_cost(side: Sequence[Spent], cost: Measure, among: Measure | None) -> Estimate | None:
    if among:
        return cost_per_success(side, cost, among)
    each = ratio(side, cost)
    return each.logarithm() if each and each.value > 0 else None


def _read(
    before: Sequence[Spent], after: Sequence[Spent], costs: list[Measure], among: Measure | None
) -> _Reading:
    """Without `among`, the cost is of a conversation, and success is not judged."""
    pairs = [(_log_cost(after, cost, among), _log_cost(before, cost, among)) for cost in costs]
    changes = [difference(ours, theirs) for ours, theirs in pairs if ours and theirs]
    return _Reading(changes, Gap.of(after, before, succeeded, among) if among else None)


def _cost_interval(reading: _Reading) -> Interval:
    ends = [end for each in reading.changes for end in each.at_any_time()]
    return min(ends, default=-math.inf), max(ends, default=math.inf)


def _is_cheaper(reading: _Reading) -> bool:
    return _cost_interval(reading)[1] < 0


def _with_figures(
    found: Judgement,
    before: Sequence[Spent],
    after: Sequence[Spent],
    cost: Measure,
    among: Measure | None,
    reading: _Reading,
) -> Judgement:
    old, new = (_log_cost(side, cost, among) for side in (before, after))
    if old and new:
        low, high = _cost_interval(reading)
        found = replace(
            found,
            saving_percent=_saved(new.value - old.value),
            saving_interval=(_saved(high), _saved(low)) if high < 10 else None,
            judged_costs=(round(math.exp(old.value), 9), round(math.exp(new.value), 9)),
        )
    if gap := reading.success:
        found = replace(
            found,
            success_points=round(100 * gap.estimate.value, 2) + 0.0,
            success_interval=_in_points(gap.at_any_time()),
        )
    return found


def _decided(
    found: Judgement, reading: _Reading, scale: float, *, needs_no_proof: bool
) -> Judgement:
    """`scale` narrows both the margin and the risk that may be left open."""
    gap, is_cheaper = reading.success, _is_cheaper(reading)
    margin, risk = scale * found.margin_points / 100, scale * MOST_RISK
    worst, best = gap.at_any_time() if gap else (0, 0)
    if best < 0 and worst < -margin:
        return replace(_with_action(found, "undo"), worse_because="less-successful")
    if _cost_interval(reading)[0] > 0:
        return replace(_with_action(found, "undo"), worse_because="dearer")
    if needs_no_proof or (is_cheaper and worst >= -margin):
        return _with_action(found, "widen")
    if is_cheaper and worst >= -risk:
        return _with_action(found, "widen-with-risk")
    likely = gap.at_any_time(planning.RISK_TAIL) if gap else (0, 0)
    if is_cheaper and likely[0] >= -risk and likely[1] >= 0:
        return replace(
            _with_action(found, "widen-with-risk"),
            success_interval=_in_points(likely),
            success_confidence_percent=round(100 - 200 * planning.RISK_TAIL),
        )
    if not reading.changes and gap:
        return held(found, "no-success")
    is_settled = [low > 0 or high < 0 for low, high in map(Estimate.at_any_time, reading.changes)]
    if any(is_settled) and not is_cheaper:
        return replace(found, unclear_because="cold-cache")
    return found


def _with_failed_calls(
    found: Judgement, before: Sequence[Spent], after: Sequence[Spent]
) -> Judgement:
    failing = Gap.of(after, before, lambda each: bool(each.failures))
    unanswered = Gap.of(after, before, lambda each: not each.calls)
    assert failing and unanswered
    found = replace(found, fails_more=failing.interval(_ONE_LOOK)[0] > 0)
    if unanswered.at_any_time(TWO_SIDED)[0] > 0:
        return replace(_with_action(found, "undo"), worse_because="no-reply")
    return held(found, "calls-fail") if found.fails_more and found.action != "undo" else found


def _with_break_even(
    found: Judgement, before: Sequence[Spent], after: Sequence[Spent], cost: Measure
) -> Judgement:
    """What is saved on all conversations, over the successes that may be lost among them."""
    old, new = (ratio(side, cost) for side in (before, after))
    assert old and new and found.success_interval
    if new.value >= old.value:  # no saving pays for the risk
        return _with_action(found, "hold")
    at_risk = max(-found.success_interval[0], 0.01) / 100
    return replace(found, break_even=float(f"{(old.value - new.value) / at_risk:.4g}"))


def _in_points(interval: Interval) -> Interval:
    return round(100 * interval[0], 2), round(100 * interval[1], 2)


def _saved(log_ratio: float) -> float:
    return round(100 * (1 - math.exp(log_ratio)), 2) + 0.0
