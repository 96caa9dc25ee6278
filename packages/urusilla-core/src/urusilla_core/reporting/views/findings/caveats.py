"""What must be read together with a decision's headline."""

import math
from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.analysis.result import ArmResult, Recommendation, Result
from urusilla_core.chat.billing import AT_A_TENTH, Bill
from urusilla_core.reporting.text import counted, listed
from urusilla_core.reporting.views.findings.naming import named
from urusilla_core.reporting.views.findings.senders import sender_warnings


def caveats_without_advice(result: Result) -> Iterator[str]:
    yield from _unsafe(result, list(result.arms))
    if any(trial.outcome == "unfinished" for trial in result.trials):
        yield (
            "An arm's own figures include what its unfinished trials have spent. Savings compare "
            "only the tasks that every arm has finished, so the two may disagree."
        )


def _unsafe(result: Result, names: list[str]) -> Iterator[str]:
    for name in names:
        if unsafe := (arm := result.arms[name]).failures.get("unsafe"):
            yield (
                f"{named(result, name, starts_sentence=True)} was unsafe in {unsafe:,} of "
                f"{counted(arm.trials, 'trial')}: it {result.grader.wording.unsafe}."
            )


def caveats(result: Result, advice: Recommendation) -> Iterator[str]:
    names, kept = [advice.baseline, *advice.candidates], result.arms[advice.baseline]
    chosen = result.arms[advice.arm or advice.baseline]
    if advice.objective == "tokens":
        yield from _raises_the_bill(chosen, kept)
    yield from _unsafe(result, names)
    if result.grader.measures_agreement:
        yield from _what_the_log_favours(result, advice)
    elif advice.action == "keep" and 2 * kept.safe_successes < kept.trials:
        yield f"{advice.baseline} itself succeeded in only {rate(kept)} trials."
    if advice.arm and advice.less_successful_than:
        others = (f"{name} ({rate(result.arms[name])})" for name in advice.less_successful_than)
        yield f"{advice.arm} succeeds less often ({rate(chosen)}) than {listed(list(others), 3)}."
    if lost := sum(result.arms[name].failures.get("call-failed", 0) for name in names):
        yield (
            f"The provider refused or left unanswered {counted(lost, 'trial')}. They count as "
            "failures, and a finding is given only if it also holds without them."
        )
    yield from sender_warnings(result, advice)
    if advice.objective == "tokens" and advice.arm:
        if chosen is not kept and (chosen.total_tokens or 0) >= (kept.total_tokens or math.inf):
            yield "Its calls are no shorter. It is cheaper only because fewer of them are wasted."
        yield from _other_order_in_money(result, advice, names)
    if not kept.projected:
        yield from _other_order_as_billed(result, advice)
    if len(result.recommendations) > 1 and advice.arm:
        yield (
            "Each decision is among the arms of one model. To choose between models, set "
            f'baseline = "{result.baseline}@ID" to the model that you use today.'
        )


def _raises_the_bill(ours: ArmResult, theirs: ArmResult) -> Iterator[str]:
    if not (ours.projected and theirs.projected):
        return
    if ours.projected.cost and theirs.projected.cost:
        new, old, bill = float(ours.projected.cost), float(theirs.projected.cost), "your bill"
    else:
        new = AT_A_TENTH.cost(Bill(ours.projected.prompt_tokens, 0, ours.projected.cached_tokens))
        old = AT_A_TENTH.cost(
            Bill(theirs.projected.prompt_tokens, 0, theirs.projected.cached_tokens)
        )
        bill = "your input bill, with cached tokens at a tenth of the price,"
    if new > old > 0:
        yield (
            f"Money disagrees: this is projected to raise {bill} by {new / old - 1:.0%}, "
            "because less of it comes from the cache. To decide by the bill, give prices and set "
            'objective = "money".'
        )


def _other_order_as_billed(result: Result, advice: Recommendation) -> Iterator[str]:
    ours, theirs = (result.arms[name or advice.baseline] for name in (advice.arm, advice.baseline))
    if (
        (ours.cost_per_safe_task and theirs.cost_per_safe_task)
        and Decimal(ours.saving_per_million_safe_tasks or 0) > 0
        and Decimal(ours.cost_per_safe_task) > Decimal(theirs.cost_per_safe_task)
    ):
        yield (
            f"As billed in this run, {advice.baseline} cost less than {advice.arm}, because the "
            "provider's cache gave it a larger discount. Check what your app's calls get."
        )


def _other_order_in_money(
    result: Result, advice: Recommendation, names: list[str]
) -> Iterator[str]:
    chosen = result.arms[advice.arm] if advice.arm else None
    if not (chosen and (price := chosen.cost_per_million())):
        return
    cheaper = [
        name
        for name in names
        if (other := result.arms[name].cost_per_million())
        and other[1] < price[0]
        and _tokens_each(result.arms[name]) > _tokens_each(chosen)
    ]
    if cheaper:
        yield (
            f"In money the order differs: {listed(cheaper)} cost less than {advice.arm}, because "
            "input, cached and output tokens have different prices."
        )


def _tokens_each(arm: ArmResult) -> float:
    return arm.known_tokens / max(arm.safe_successes, 1)


def rate(arm: ArmResult) -> str:
    return f"{arm.safe_successes:,} of {arm.trials:,}"


def _what_the_log_favours(result: Result, advice: Recommendation) -> Iterator[str]:
    baseline, logged = result.arms[advice.baseline], result.traffic and result.traffic.model
    if len(set(result.models)) > 1 or (logged and logged != result.model_of(advice.baseline)):
        yield (
            f"This test favours the logged model{f', {logged}' if logged else ''}: another model "
            "may differ from it and be right."
        )
    elif 2 * baseline.safe_successes < baseline.trials:
        yield (
            f"Unchanged calls succeeded in only {rate(baseline)} trials, which suggests that the "
            "study does not call the model as your app does. Check its `name`, `temperature` and "
            "`constrained_output`."
        )
