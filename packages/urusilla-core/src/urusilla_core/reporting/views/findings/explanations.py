"""Why the figures are what they are: tokens, failures and unknown costs."""

from collections import Counter
from collections.abc import Iterator

from urusilla_core.analysis.result import ArmResult, Comparison, Result
from urusilla_core.base.canonical import clip
from urusilla_core.formats.registry import LEAN_URUSILLA
from urusilla_core.reporting.blocks import Block, Items, Text
from urusilla_core.reporting.text import counted, in_currency, listed, number, points
from urusilla_core.reporting.views.findings.naming import baseline_of, is_control
from urusilla_core.study.plan import Terms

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
    "unjudged": "no answer from the judge",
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


def arm_label(name: str, format_name: str | None) -> str:
    return f"{name} (our own variant of Urusilla)" if format_name == LEAN_URUSILLA else name


def arm_notes(result: Result) -> Iterator[str]:
    """Ways in which the arms are not simply their formats."""
    if result.accepted_tasks:
        yield f"The fairness checks were waived for {listed(result.accepted_tasks, 5)}."
    for name, arm in result.arms.items():
        if arm.format == LEAN_URUSILLA:
            yield f"{name} is our own variant of Urusilla, which that project does not define."
        if arm.losses:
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


def _parts_per_task(arm: ArmResult) -> dict[str, float]:
    return {part: tokens / arm.safe_successes for part, tokens in arm.tokens_by_part.items()}


def why(result: Result) -> Iterator[str]:
    """For each arm, what accounts for most of its difference from the baseline."""
    for name, arm in result.arms.items():
        other = baseline_of(result, name)
        if not other or other == name or is_control(result, name):
            continue
        if not (arm.tokens_per_safe_task and result.arms[other].tokens_per_safe_task):
            yield from _per_trial(name, arm, other, result.arms[other])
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
        share = f"{100 * gap / theirs.tokens_per_safe_task:+,.0f}%"
        yield (
            f"{name} takes {abs(gap):,.0f} {direction} tokens per success than {other} ({share})"
            f"{mainly}."
        )


def _per_trial(name: str, arm: ArmResult, other: str, theirs: ArmResult) -> Iterator[str]:
    """Where one of the two has no success, they still have a cost."""
    if arm.total_tokens and theirs.total_tokens and arm.trials and theirs.trials:
        ours, base = (each.known_tokens / each.trials for each in (arm, theirs))
        change = f"{ours / base - 1:+,.0%}"
        yield f"{name} took {ours:,.0f} tokens a trial, and {other} {base:,.0f} ({change})."


def guard_score(result: Result, name: str) -> tuple[int, int]:
    """An arm's successes on the guard tasks, and its trials of them."""
    own = [each.outcome for each in result.guard_trials if each.arm == name]
    return own.count("success"), len(own)


def failures(result: Result) -> Iterator[Block]:
    """For each arm that failed, a line of counts by kind, and its commonest reasons."""
    reasons: dict[str, Counter[str]] = {name: Counter() for name in result.arms}
    for trial in (*result.guard_trials, *result.trials):
        if trial.reason and trial.arm in reasons:
            reasons[trial.arm][clip(" ".join(trial.reason.split()), 160)] += 1
    for name, arm in result.arms.items():
        kinds = [f"{FAILURE_NAMES.get(kind, kind)} ({n:,})" for kind, n in arm.failures.items()]
        passed, guards = guard_score(result, name)
        none = "no failure in the sample" if passed < guards else "no failure"
        line = f"{name}: {', '.join(kinds) or none}."
        if passed < guards:
            line += f" It failed {guards - passed:,} of {counted(guards, 'guard task')}."
        if arm.repairs_tried:
            line += (
                f" A repair was tried in {counted(arm.repairs_tried, 'trial')}, and "
                f"{arm.repairs_worked:,} of those succeeded."
            )
        if arm.fallback_rate:
            line += f" It fell back to another format in {arm.fallback_rate:.0%} of trials."
        common = reasons[name].most_common(_MOST_REASONS)
        rest = len(reasons[name]) - len(common)
        if (kinds or passed < guards or arm.repairs_tried or arm.fallback_rate) and not is_control(
            result, name
        ):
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
                limits.max_cost is not None and in_currency(limits.max_cost, currency),
            ]
            facts[label] = ", ".join(part for part in parts if part)
    return facts


def accepted_fall(margin: float) -> str:
    return f"Your limit is {points(margin)} (success_margin in study.toml)."
