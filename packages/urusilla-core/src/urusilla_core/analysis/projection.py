"""What an arm's calls would cost in the app. A study's own cache hits are an accident of its order.

So each call's counts are priced with the share of it that the app's provider would have had cached.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from urusilla_core.analysis.result import Projected
from urusilla_core.chat.billing import Bill
from urusilla_core.running.scripts.replay import Job, MatchedSet, Receiver
from urusilla_core.study.plan import Arm, Plan, money


def _cached_share(plan: Plan, matched: MatchedSet | None, job: Job[Any]) -> float | None:
    """None where the app's provider would not have cached at all."""
    if matched is None or not job.steps:
        return None
    thousandths = plan.tasks[matched.task].cached.get(job.steps[0].ask.rendering)
    return None if thousandths is None else thousandths / 1000


def _caches_for_an_hour(plan: Plan, matched: MatchedSet, job: Job[Any]) -> bool:
    own = plan.renderings[job.steps[0].ask.rendering].as_policy()
    if not (own.caches_for_an_hour or plan.shipped.caches_for_an_hour):  # which is quick to tell
        return False
    return own.over(plan.shipped).for_agent(plan.tasks[matched.task].agent).cache == "1h"


def millionths(plan: Plan, matched: MatchedSet | None, job: Job[Any]) -> tuple[float, float]:
    """A job's projected cost, and the most that its calls of unknown cost can add."""
    share, known, reserved = _cached_share(plan, matched, job), 0.0, 0.0
    is_hourly = matched and share is not None and _caches_for_an_hour(plan, matched, job)
    for attempt in job.attempts():
        prices = plan.callees[attempt.call.receiver].prices
        assert prices
        tariff = prices.tariff(float)
        if (bill := attempt.bill) is None:
            reserved += float(attempt.call.reserved_cost or 0)
            continue
        cached = bill.prompt * (share or 0)
        # Where the app's provider caches, all that it did not hold is written to it.
        written = 0 if share is None else bill.prompt - cached
        for_an_hour = written if is_hourly else 0
        known += tariff.cost(
            Bill(bill.prompt, bill.output, cached, written, written_for_an_hour=for_an_hour)
        )
    return known * 1e6, reserved * 1e6


def projected(plan: Plan, receivers: Sequence[Receiver], arm: Arm) -> Projected | None:
    if not plan.projects_cache:
        return None
    trials = [
        (matched, trial.uninterrupted())
        for receiver in receivers
        for matched in receiver.sets
        for trial in matched.trials
        if trial.arm == arm.name
    ]
    prompts = [sum(a.bill.prompt for a in trial.attempts() if a.bill) for _, trial in trials]
    shares = [_cached_share(plan, *each) or 0 for each in trials]
    cached = sum(n * share for n, share in zip(prompts, shares, strict=True))
    found = Projected(sum(prompts), round(cached), None)
    if not plan.arms_are_priced:
        return found
    costs = [millionths(plan, *each) for each in trials]
    known, most = sum(cost for cost, _ in costs), sum(map(sum, costs))
    if all(attempt.bill for _, trial in trials for attempt in trial.attempts()):
        return replace(found, cost=_as_money(known))
    return replace(found, cost_bounds=(_as_money(known), _as_money(most)))


def _as_money(in_millionths: float) -> str:
    return money(Decimal(round(in_millionths * 1000)).scaleb(-9))
