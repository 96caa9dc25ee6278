"""What an arm's calls would cost in the app. A study's own cache hits are an accident of its order.

So each call's counts are priced with the share of it that the app's provider would have had cached.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from urusilla_core.analysis.result import Projected
from urusilla_core.running.scripts.replay import Job, MatchedSet, Receiver
from urusilla_core.study.plan import Arm, Plan, money


def _cached_share(plan: Plan, matched: MatchedSet | None, job: Job[Any]) -> float:
    if matched is None or not job.steps:
        return 0
    return plan.tasks[matched.task].cached.get(job.steps[0].ask.rendering, 0) / 1000


def millionths(plan: Plan, matched: MatchedSet | None, job: Job[Any]) -> tuple[float, float]:
    """A job's projected cost, and the most that its calls of unknown cost can add."""
    prices, share = plan.models[job.receiver].prices, _cached_share(plan, matched, job)
    assert prices
    known = reserved = 0.0
    for attempt in job.attempts():
        if (bill := attempt.bill) is None:
            reserved += float(attempt.call.reserved_cost or 0)
            continue
        known += prices.output_cost(bill.total - bill.prompt)
        if matched and plan.tasks[matched.task].cached:
            known += prices.projected_input_cost(bill.prompt, bill.prompt * share)
        else:
            known += prices.input_cost(bill.prompt)
    return known * 1e6, reserved * 1e6


def projected(plan: Plan, receivers: Sequence[Receiver], arm: Arm) -> Projected | None:
    if not plan.projects_cache:
        return None
    cached = cost = 0.0
    for matched in (each for receiver in receivers for each in receiver.sets):
        for trial in (each for each in matched.trials if each.arm == arm.name):
            prompt = sum(attempt.bill.prompt for attempt in trial.attempts() if attempt.bill)
            cached += prompt * _cached_share(plan, matched, trial)
            cost += millionths(plan, matched, trial)[0] if plan.priced else 0
    return Projected(
        round(cached), money(Decimal(round(cost * 1000)).scaleb(-9)) if plan.priced else None
    )
