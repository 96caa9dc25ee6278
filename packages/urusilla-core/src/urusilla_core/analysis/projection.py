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


def _cached_share(plan: Plan, matched: MatchedSet | None, job: Job[Any]) -> float:
    if matched is None or not job.steps:
        return 0
    return plan.tasks[matched.task].cached.get(job.steps[0].ask.rendering, 0) / 1000


def millionths(plan: Plan, matched: MatchedSet | None, job: Job[Any]) -> tuple[float, float]:
    """A job's projected cost, and the most that its calls of unknown cost can add."""
    prices, share = plan.models[job.receiver].prices, _cached_share(plan, matched, job)
    assert prices
    tariff = prices.tariff(float)
    known = reserved = 0.0
    for attempt in job.attempts():
        if (bill := attempt.bill) is None:
            reserved += float(attempt.call.reserved_cost or 0)
            continue
        cached = bill.prompt * share
        # Where the app's provider caches, all that it did not hold is written to it.
        written = bill.prompt - cached if matched and plan.tasks[matched.task].cached else 0
        known += tariff.cost(Bill(0, bill.output))  # apart, which stored results' digits rest on
        known += tariff.cost(Bill(bill.prompt, 0, cached, written))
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
    cached = sum(n * _cached_share(plan, *each) for n, each in zip(prompts, trials, strict=True))
    found = Projected(sum(prompts), round(cached), None)
    if not plan.priced:
        return found
    costs = [millionths(plan, *each) for each in trials]
    known, most = sum(cost for cost, _ in costs), sum(map(sum, costs))
    if all(attempt.bill for _, trial in trials for attempt in trial.attempts()):
        return replace(found, cost=_as_money(known))
    return replace(found, cost_bounds=(_as_money(known), _as_money(most)))


def _as_money(in_millionths: float) -> str:
    return money(Decimal(round(in_millionths * 1000)).scaleb(-9))
