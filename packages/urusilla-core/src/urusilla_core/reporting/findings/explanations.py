"""Why the figures are what they are: money, tokens, senders, failures and unknown costs."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.analysis.result import ArmResult, Comparison, Result
from urusilla_core.base.canonical import clip
from urusilla_core.formats.registry import LEAN_URUSILLA
from urusilla_core.reporting.blocks import (
    Block,
    Items,
    Text,
)
from urusilla_core.reporting.text import amount, counted, listed, number
from urusilla_core.study.plan import Terms, money

PART_NAMES = {
    "writing": "writing",
    "system": "system prompt",
    "tools": "tool definitions",
    "teaching": "teaching",
    "message": "message",
    "history": "history",
    "replies": "replies",
    "repairs": "repairs",
    "failed_trials": "failed trials",
    "other": "not split",
}
FAILURE_NAMES = {
    "wrong": "wrong answer",
    "violation": "wrong shape of reply",
    "unsafe": "unsafe",
    "call-failed": "no reply from the provider",
}
_UNKNOWN_CAUSES = {
    "no-usage": ("a reply without usable token counts", "Use an endpoint that reports usage."),
    "timeout": (
        "a timeout",
        "Raise `timeout_s` under [model]. To send those calls again, raise `retries` too.",
    ),
    "lost": ("a stop with the call in flight", "Interrupt once, and let the calls in flight land."),
    "in-flight": ("no reply yet", "Wait for the run, or resume it."),
}
_PROVIDER_FAULT = "a provider's error", "The provider's own dashboard shows whether it billed them."
_MOST_REASONS = 2
TEACHING_KEY = (
    "Teaching is the text that explains a format to the model. It is sent with the data, and paid "
    "for."
)


def baseline_of(result: Result, name: str) -> str | None:
    model = result.arms[name].model
    advice = result.recommendations.get(model or "", result.recommendation)
    return advice.baseline if advice else None


def is_control(result: Result, name: str) -> bool:
    controls = (advice.control or "" for advice in result.each_recommendation())
    return name.partition("@")[0] in (each.partition("@")[0] for each in controls)


def arm_label(name: str, format_name: str | None) -> str:
    return f"{name} (our own variant of Urusilla)" if format_name == LEAN_URUSILLA else name


def arm_notes(result: Result) -> Iterator[str]:
    """Ways in which the arms are not simply their formats."""
    if result.accepted_tasks:
        yield f"The fairness checks were waived for {listed(result.accepted_tasks, 5)}."
    for name, arm in result.arms.items():
        if arm.format == LEAN_URUSILLA:
            yield f"{name} is our own variant of Urusilla, which that project does not define."
        is_advised = any(name == each.arm for each in result.each_recommendation())
        if arm.losses and not is_advised:  # the headline says it of the advised arm
            yield f"{name} is lossy: it leaves out {listed(arm.losses)}."
        if arm.left_unchanged:
            yield (
                f"{name} left {counted(arm.left_unchanged, 'payload')} unchanged, because "
                f"{arm.format} cannot carry them."
            )
        if arm.sent_as_json:
            yield (
                f"{name} sent {counted(arm.sent_as_json, 'message')} as minified JSON, because "
                f"{arm.format} cannot carry those facts."
            )


def per_month(result: Result, tasks: int) -> dict[str, dict[str, str | None]]:
    """The bill for that many tasks, whether they succeed or not."""

    def bill(name: str | None) -> Decimal | None:
        arm = result.arms[name] if name else None
        if not (arm and arm.expected_cost and arm.trials):
            return None
        return round(Decimal(arm.expected_cost) * tasks / arm.trials, 6)

    return {
        name: {
            "cost": None if ours is None else money(ours),
            "saving": None if ours is None or theirs is None else money(theirs - ours),
        }
        for name in result.arms
        for ours, theirs in [(bill(name), bill(baseline_of(result, name)))]
    }


def calls_per_conversation(result: Result) -> float | None:
    return (result.traffic.calls_per_conversation or None) if result.traffic else None


def money_notes(result: Result, tasks_per_month: int | None) -> Iterator[str]:
    if not result.complete:
        return
    if not result.spend.priced:
        yield (
            "For this in money, give each model its `prices` in study.toml, then preflight and run "
            "again. No call is sent twice."
        )
        return
    for advice in result.each_recommendation():
        if advice.arm and advice.arm != advice.baseline:
            yield from _money_saved(result, advice.arm, advice.baseline, tasks_per_month)
    if len(result.recommendations) > 1:
        yield _cheapest_pair(result)
    if not tasks_per_month:
        unit = "conversations" if calls_per_conversation(result) else "tasks"
        yield f"For a monthly figure, add --{unit}-per-month N to `report`."
    elif result.grader.replays_calls:
        calls = calls_per_conversation(result)
        yield "A task here is one model call." + (
            f" Your log has {calls:g} such calls a conversation, so the monthly figures are for "
            f"about {tasks_per_month / calls:,.0f} conversations. To give your own number, use "
            "--conversations-per-month N."
            if calls
            else " A conversation takes several."
        )


def _money_saved(result: Result, name: str, baseline: str, volume: int | None) -> Iterator[str]:
    ours, theirs = (result.arms[each].cost_per_million() for each in (name, baseline))
    if not (ours and theirs):
        return
    saved, currency = theirs[0] - ours[1], result.currency
    is_exact = ours[0] == ours[1] and theirs[0] == theirs[1]
    verbs = ("saves", "adds") if is_exact else ("saves at least", "may add up to")
    basis = ""
    if result.arms[name].projected:
        basis = " That is a projection, with the cache that your logged calls would get."
    elif any(result.arms[each].cached_tokens for each in (name, baseline)):
        basis = " That is at full prices, without the cache's discount."
    words = result.grader.wording
    saves = f"{verbs[saved < 0]} {amount(abs(saved))} {currency}"
    yield f"{name} {saves} per million {words.units}.{basis}"
    bills = per_month(result, volume) if volume else {}
    if bills and (new := bills[name]["cost"]) and (old := bills[baseline]["cost"]):
        yield (
            f"At {volume:,} {words.tasks} a month, the bill would go from {amount(old)} to "
            f"{amount(new)} {currency}."
        )


def _cheapest_pair(result: Result) -> str:
    name = result.cheapest_in_money
    if not (name and (price := result.arms[name].cost_per_million())):
        has_success = any(arm.safe_successes for arm in result.arms.values())
        cause = "some costs are unknown" if has_success else "none completed a task safely"
        return f"No model and format can be named cheapest, since {cause}."
    arm, advice = result.arms[name], result.recommendations[result.arms[name].model or ""]
    best = max(each.success_rate or 0 for each in result.arms.values())
    doubts = []
    if (arm.success_rate or 0) < best:
        doubts.append(
            f"it succeeded in {arm.success_rate:.0%} of trials, and the best arm in {best:.0%}"
        )
    if arm.unsafe_rate:
        doubts.append("it had unsafe completions")
    if advice.arm != name:
        doubts.append("it is not the recommendation for that model")
    return (
        f"The cheapest model and format in this run was {name}, at {amount(price[1])} "
        f"{result.currency} per million safely completed tasks."
    ) + (f" But {'; '.join(doubts)}." if doubts else "")


def _parts_per_task(arm: ArmResult) -> dict[str, float]:
    return {part: tokens / arm.safe_successes for part, tokens in arm.tokens_by_part.items()}


def why(result: Result) -> Iterator[str]:
    """For each arm, what accounts for most of its difference from the baseline."""
    for name, arm in result.arms.items():
        other = baseline_of(result, name)
        if not other or other == name or not arm.tokens_per_safe_task or is_control(result, name):
            continue
        if not (theirs := result.arms[other]).tokens_per_safe_task or theirs.model != arm.model:
            continue
        own, base = _parts_per_task(arm), _parts_per_task(theirs)
        gaps = {part: own.get(part, 0) - base.get(part, 0) for part in own | base}
        # Where both send the same system prompt and tools, a gap there is the split's own error.
        if all(each.policy is None or each.policy.is_only_a_format for each in (arm, theirs)):
            gaps["message"] = gaps.get("message", 0) + gaps.pop("system", 0) + gaps.pop("tools", 0)
        gap = arm.tokens_per_safe_task - (theirs.tokens_per_safe_task or 0)
        if abs(gap) < 0.5:
            yield f"{name} costs the same as {other}."
            continue
        largest = sorted(gaps, key=lambda part: -abs(gaps[part]))[:3]
        causes = [
            f"{gaps[part]:+,.0f} in {PART_NAMES.get(part, part)}"
            for part in largest
            if abs(gaps[part]) >= max(0.1 * abs(gap), 0.5)
        ]
        direction = "more" if gap > 0 else "fewer"
        mainly = f", mainly {listed(causes)}" if causes else ""
        yield f"{name} takes {abs(gap):,.0f} {direction} tokens per task than {other}{mainly}."


def failures(result: Result) -> Iterator[Block]:
    """For each arm that failed, a line of counts by kind, and its commonest reasons."""
    reasons: dict[str, Counter[str]] = {name: Counter() for name in result.arms}
    for trial in result.trials:
        if trial.reason and trial.arm in reasons:
            reasons[trial.arm][clip(" ".join(trial.reason.split()), 160)] += 1
    for name, arm in result.arms.items():
        kinds = [f"{FAILURE_NAMES.get(kind, kind)} ({n:,})" for kind, n in arm.failures.items()]
        line = f"{name}: {', '.join(kinds) or 'no failure'}."
        if arm.repairs_tried:
            line += (
                f" A repair was tried in {counted(arm.repairs_tried, 'trial')}, and "
                f"{arm.repairs_worked:,} of those succeeded."
            )
        if arm.fallback_rate:
            line += f" It fell back to another format in {arm.fallback_rate:.0%} of trials."
        common = reasons[name].most_common(_MOST_REASONS)
        rest = len(reasons[name]) - len(common)
        if (kinds or arm.repairs_tried or arm.fallback_rate) and not is_control(result, name):
            yield Text(line)
            others = [f"and {counted(rest, 'other reason')}"] if rest else []
            yield Items([*(f"{count} x {reason}" for reason, count in common), *others])


def unknown_costs(result: Result) -> Iterator[str]:
    steps = {}
    for name, arm in result.arms.items():
        if not arm.token_bounds:
            continue
        causes: Counter[str] = Counter()
        for code, count in arm.unknown_causes.items():
            cause, steps[cause] = _UNKNOWN_CAUSES.get(code, _PROVIDER_FAULT)
            causes[cause] += count
        after = listed([f"{count:,} after {cause}" for cause, count in causes.items()])
        tasks = (clip(t.task, 40) for t in result.trials if t.arm == name and t.tokens is None)
        where = listed(list(dict.fromkeys(tasks)), 3)
        yield (
            f"{name} has {counted(arm.unknown_calls, 'call')} of unknown cost"
            f"{f' ({after})' if after else ''}{f', in {where}' if where else ''}. Bounds, not a "
            f"measurement: {arm.token_bounds.at_least:,} to {arm.token_bounds.at_most:,} tokens."
        )
    yield from steps.values()


def revision_lines(result: Result) -> list[str]:
    if len(result.revisions) < 2:
        return []
    return [
        f"{number}. {each.started_at[:16].replace('T', ' ')} UTC"
        f"{'' if each.complete else ', not finished'}: "
        + ("; ".join(each.changes) or ("the first run" if number == 1 else "ids or order only"))
        for number, each in enumerate(result.revisions, 1)
    ]


def per_safe_task(arm: ArmResult) -> str:
    if arm.total_tokens is not None and arm.tokens_per_safe_task is None:
        return "no success" if arm.trials and not arm.safe_successes else "no figure"
    return number(arm.tokens_per_safe_task, 1)


def finding(comparison: Comparison) -> str:
    """One comparison: the estimate, its interval, and what may be concluded."""
    pair = f"{comparison.candidate} against {comparison.baseline}"
    text = f"{pair}: {comparison.verdict}, as {comparison.reason}."
    if comparison.saving_percent is None:
        return text
    text += f" It used {_change(comparison.saving_percent)} tokens per safe task"
    if comparison.saving_interval:
        low, high = comparison.saving_interval
        text += f" (95% interval: {_change(high)} to {_change(low)})"
    return text + "."


def _change(saving_percent: float) -> str:
    return f"{abs(saving_percent):,.1f}% {'fewer' if saving_percent > 0 else 'more'}"


def ceilings(terms: Terms, currency: str) -> dict[str, str]:
    facts = {}
    for label, limits in (("Ceiling", terms.ceilings), ("Shared ceiling", terms.shared_ceilings)):
        if limits is not None:
            parts = [
                limits.max_calls and f"{limits.max_calls:,} calls",
                limits.max_tokens and f"{limits.max_tokens:,} tokens",
                limits.max_cost is not None and f"{money(limits.max_cost)} {currency}",
            ]
            facts[label] = ", ".join(part for part in parts if part)
    return facts
