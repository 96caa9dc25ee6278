"""What must be read together with a decision's headline."""

from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.analysis.result import ArmResult, Recommendation, Result
from urusilla_core.chat.billing import AT_A_TENTH, Bill
from urusilla_core.reporting.findings.senders import sender_warnings
from urusilla_core.reporting.text import counted, listed

_TOO_FEW_AGREE = (
    "suggests that the study does not call the model as your app does. Check the model's `name`, "
    "its `temperature` and `constrained_output`."
)


def caveats_without_advice(result: Result) -> Iterator[str]:
    yield from _method_note(result, None)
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
                f"{name} was unsafe in {unsafe:,} of {counted(arm.trials, 'trial')}: it "
                f"{result.grader.wording.unsafe}."
            )


def caveats(result: Result, advice: Recommendation) -> Iterator[str]:
    names = [advice.baseline, *advice.candidates]
    if advice.objective == "tokens":
        yield from _raises_the_bill(result, advice)
    yield from _method_note(result, advice)
    yield from _unsafe(result, names)
    if len(result.recommendations) > 1 and advice.arm:
        yield (
            "This compares the arms of one model. To choose between models, set baseline = "
            f'"{result.baseline}@ID" to the model that you use today.'
        )
    if advice.arm and advice.less_successful_than:
        others = (f"{name} ({rate(result.arms[name])})" for name in advice.less_successful_than)
        own = rate(result.arms[advice.arm])
        yield (
            f"{advice.arm} {result.grader.wording.succeeds} less often ({own}) than "
            f"{listed(list(others))}."
        )
    if lost := [
        f"{count:,} of {name}'s"
        for name in names
        if (count := result.arms[name].failures.get("call-failed"))
    ]:
        yield (
            f"The provider refused or left unanswered {listed(lost)} trials. They count as "
            "failures, and a finding is given only if it also holds without them."
        )
    if advice.arm and (losses := result.arms[advice.arm].losses):
        yield f"{advice.arm} is lossy: it leaves out {listed(losses)}, which other tasks may need."
    kept = result.arms[advice.baseline]
    if advice.action == "keep" and 2 * kept.safe_successes < kept.trials:
        yield (
            f"{advice.baseline} itself {result.grader.wording.succeeded} in only {rate(kept)} "
            "trials."
        )
    yield from sender_warnings(result, advice)
    if advice.objective == "tokens":
        yield from _other_order_in_money(result, advice, names)
    if not result.arms[advice.baseline].projected:
        yield from _other_order_as_billed(result, advice)


def _raises_the_bill(result: Result, advice: Recommendation) -> Iterator[str]:
    ours, theirs = (result.arms[name or advice.baseline] for name in (advice.arm, advice.baseline))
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
            f"Money disagrees: {advice.arm} is projected to raise {bill} by {new / old - 1:.0%}, "
            'because less of it comes from the cache. Give prices and set objective = "money" to '
            "decide by the bill."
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


def _method_note(result: Result, advice: Recommendation | None) -> Iterator[str]:
    if not (note := result.grader.meaning):
        return
    if result.grader.measures_agreement and advice and advice.baseline in result.arms:
        note += f" {_what_agreement_favours(result, advice)}"
    if result.corrected_answers:
        note += (
            f" You have put in the right answer for {counted(result.corrected_answers, 'task')}."
        )
    yield note


def _what_agreement_favours(result: Result, advice: Recommendation) -> str:
    baseline, logged = result.arms[advice.baseline], result.traffic and result.traffic.model
    agreed = f"agreed in {baseline.safe_successes:,} of {counted(baseline.trials, 'rerun')}"
    if len(set(result.models)) > 1 or (logged and logged != result.model_of(advice.baseline)):
        others = [
            f"{name} in {arm.safe_successes:,} of {arm.trials:,}"
            for name, arm in result.arms.items()
            if name != advice.baseline and name.partition("@")[0] == result.baseline
        ]
        return (
            f"Agreement favours the logged model{f', {logged}' if logged else ''}: another model "
            "may differ from it and be right, or wrong. "
            f"{listed([f'{advice.baseline} {agreed}', *others])}."
        )
    noise = "shows the noise" + ("." if logged else ", if this is the model that wrote the log.")
    return (
        f"Agreement favours what you send today. {advice.baseline} itself {agreed}, which "
        f"{noise if 2 * baseline.safe_successes >= baseline.trials else _TOO_FEW_AGREE}"
    )
