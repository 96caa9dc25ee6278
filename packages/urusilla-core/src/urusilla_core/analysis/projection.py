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
from urusilla_core.study.plan import Arm, Plan, PlannedTask, money

_ROUNDING = 0.002  # of a prompt, whose parts a plan holds in thousandths


def as_in_the_app(
    plan: Plan, task: PlannedTask, rendering: str, prompt: float, output: float
) -> Bill[float]:
    if (thousandths := task.cached.get(rendering)) is None:
        return Bill(prompt, output)
    cached = prompt * thousandths / 1000
    written = min(prompt * task.written.get(rendering, 1000) / 1000, prompt - cached)
    is_hourly = written and _caches_for_an_hour(plan, task, rendering)
    return Bill(prompt, output, cached, written, written_for_an_hour=written if is_hourly else 0)


def _caches_for_an_hour(plan: Plan, task: PlannedTask, rendering: str) -> bool:
    own = plan.renderings[rendering].as_policy()
    if not (own.caches_for_an_hour or plan.shipped.caches_for_an_hour):  # which is quick to tell
        return rendering in task.cached_for_an_hour
    return own.over(plan.shipped).for_agent(task.agent).cache == "1h"


def _bill_of(plan: Plan, matched: MatchedSet | None, job: Job[Any], bill: Bill[int]) -> Bill[float]:
    if matched is None or not job.steps:
        return Bill(bill.prompt, bill.output)
    task, rendering = plan.tasks[matched.task], job.steps[0].ask.rendering
    found = as_in_the_app(plan, task, rendering, bill.prompt, bill.output)
    if rendering not in task.sizes or task.callees.get(rendering) != task.callees.get(
        plan.baseline
    ):
        return found
    own = (
        each
        for each in matched.trials
        if each.steps and each.steps[0].ask.rendering == plan.baseline
    )
    today = next((a.bill.prompt for trial in own for a in trial.attempts() if a.bill), None)
    if today is None or len(plan.models) > 1:
        return found
    expected = as_in_the_app(
        plan, task, rendering, today * task.sizes[rendering] / 1000, bill.output
    )
    return _corrected(found, expected, as_in_the_app(plan, task, plan.baseline, today, 0))


def _corrected(found: Bill[float], expected: Bill[float], baseline: Bill[float]) -> Bill[float]:
    """The audit counts an arm's saving in our tokens, and the study shows it in the provider's.

    What the audit got wrong is put where it had put the saving: in cached text, or in new text.
    """
    saved, saved_in_reads = (
        baseline.prompt - expected.prompt,
        (baseline.cached or 0) - (expected.cached or 0),
    )
    if not (
        saved > 0
        and -_ROUNDING * baseline.prompt <= saved_in_reads <= saved + _ROUNDING * baseline.prompt
    ):
        return found  # the arm also changes what is cached
    error = found.prompt - expected.prompt
    cached = min(
        max((expected.cached or 0) + error * min(max(saved_in_reads / saved, 0), 1), 0),
        found.prompt,
    )
    was_new = max(baseline.prompt - (baseline.cached or 0), 1)
    written = (found.prompt - cached) * min((baseline.written or 0) / was_new, 1)
    for_an_hour = written if baseline.written_for_an_hour else 0
    return replace(found, cached=cached, written=written, written_for_an_hour=for_an_hour)


def millionths(plan: Plan, matched: MatchedSet | None, job: Job[Any]) -> tuple[float, float]:
    """A job's projected cost, and the most that its calls of unknown cost can add."""
    known = reserved = 0.0
    for attempt in job.attempts():
        prices = plan.callees[attempt.call.receiver].prices
        assert prices
        if attempt.bill is None:
            reserved += float(attempt.call.reserved_cost or 0)
        else:
            known += prices.tariff(float).cost(_bill_of(plan, matched, job, attempt.bill))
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
    bills = [
        _bill_of(plan, matched, trial, attempt.bill)
        for matched, trial in trials
        for attempt in trial.attempts()
        if attempt.bill
    ]
    found = Projected(
        prompt_tokens=round(sum(each.prompt for each in bills)),
        cached_tokens=round(sum(each.cached or 0 for each in bills)),
        cost=None,
        written_tokens=round(sum(each.written or 0 for each in bills)),
    )
    if not plan.arms_are_priced:
        return found
    costs = [millionths(plan, *each) for each in trials]
    known, most = sum(cost for cost, _ in costs), sum(map(sum, costs))
    if all(attempt.bill for _, trial in trials for attempt in trial.attempts()):
        return replace(found, cost=_as_money(known))
    return replace(found, cost_bounds=(_as_money(known), _as_money(most)))


def _as_money(in_millionths: float) -> str:
    return money(Decimal(round(in_millionths * 1000)).scaleb(-9))
