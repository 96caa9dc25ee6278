"""A result in plain words."""

from urusilla_core.analysis.result import ArmResult, Comparison, Result


def number(value: float | None, decimals: int = 0) -> str:
    return "unknown" if value is None else f"{value:,.{decimals}f}"


def per_safe_task(arm: ArmResult) -> str:
    if arm.total_tokens is not None and arm.tokens_per_safe_task is None:
        return "no success" if arm.trials and not arm.safe_successes else "no figure"
    return number(arm.tokens_per_safe_task, 1)


def headline(result: Result) -> str:
    progress = result.progress
    if not result.complete:
        state = "Sealed until complete" if result.sealed else "Incomplete, so there is no verdict"
        return f"{state}: {progress.trials_done:,} of {progress.trials_planned:,} trials are done."
    if not progress.trials_done:
        return "No task was run: the chain ended before any exchange."
    if unknown := sum(arm.unknown_calls for arm in result.arms.values()):
        return f"No winner can be named: the cost of {unknown:,} call(s) is unknown."
    costs = {name: c for name, arm in result.arms.items() if (c := arm.tokens_per_safe_task)}
    if not costs:
        return "No arm completed a task safely, so there is no cost per task."
    cheapest = min(costs, key=costs.__getitem__)
    unsettled = [name for name in costs if name != cheapest and not _ahead(result, cheapest, name)]
    return (
        f"{cheapest} cost the least in this run: {costs[cheapest]:,.1f} tokens per safely "
        "completed task."
    ) + (f" Its lead over {' and '.join(unsettled)} is not established." if unsettled else "")


def _ahead(result: Result, leader: str, other: str) -> bool:
    verdicts = {(c.candidate, c.baseline): c.verdict for c in result.comparisons.values()}
    return (
        verdicts.get((leader, other)) == "saving" or verdicts.get((other, leader)) == "regression"
    )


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


def teaching(result: Result) -> str:
    return "capsule (unsigned)" if result.capsule else result.teaching
