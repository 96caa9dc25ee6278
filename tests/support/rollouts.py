"""Rollouts whose truth is known, as `compare` tallies them, and what daily looks at them advise."""

import math
from dataclasses import dataclass

from urusilla_core.runtime.calls import Rollout
from urusilla_core.traffic.comparison import judge_rollout
from urusilla_core.traffic.comparison.sides import Amounts, Spent, Tallied

DAY = 86_400


@dataclass(frozen=True)
class Truth:
    saving: float = 0  # of a conversation's cost
    success: float = 0.8
    fall: float = 0
    share: float = 0.5
    skew: float = 0.5  # the standard deviation of a cost's logarithm
    failures_stay_open: bool = False
    days_to_close: float = 0  # on average
    has_outcomes: bool = True


def looks(truth, rng, days=30, a_day=30, every=1):
    """The conversations so far and their judgement, at the end of each day."""
    drawn = []
    for day in range(1, days + 1):
        drawn += [_conversation(truth, rng, (day - 1 + n / a_day) * DAY + 1) for n in range(a_day)]
        for spent, success, closes in drawn:
            is_known = truth.has_outcomes and closes <= day * DAY + 1
            if is_known and (success or not truth.failures_stay_open):
                spent.success = success
        if day % every == 0 and len({spent.side for spent, *_ in drawn}) == 2:
            yield len(drawn), judge_rollout(Tallied([spent for spent, *_ in drawn]), 3).found


def _conversation(truth, rng, at):
    has_policy = rng.random() < truth.share
    cost = math.exp(rng.gauss(0, truth.skew)) * (1 - truth.saving if has_policy else 1)
    spent = Spent(
        calls=1,
        billed=Amounts(input=1000 * cost, input_cost=cost / 100),
        side="policy" if has_policy else "unchanged",
        rollout=Rollout("policy", truth.share),
        at=at,
    )
    success = rng.random() < truth.success - (truth.fall if has_policy else 0)
    return spent, success, at + rng.expovariate(1) * truth.days_to_close * DAY


def actions_ever(truth, rng, **options):
    return {found.action for _, found in looks(truth, rng, **options)}
