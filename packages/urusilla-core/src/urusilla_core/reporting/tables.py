"""The report's tables, and their keys."""

from urusilla_core.analysis.ledger import PARTS
from urusilla_core.analysis.result import (
    Agreement,
    ArmResult,
    Recommendation,
    Result,
    ToolAgreement,
)
from urusilla_core.reporting.blocks import Table
from urusilla_core.reporting.findings.decision import STANDINGS
from urusilla_core.reporting.findings.explanations import (
    PART_NAMES,
    is_control,
    per_month,
    per_safe_task,
)
from urusilla_core.reporting.text import amount, number, percent, span

KEY = (
    "Tokens per safe task is all that an arm spent, failures included, over the tasks that it "
    "answered rightly and safely. Saving and success are against the baseline. Ranges are 95% "
    "intervals, widened for the number of arms and of looks at the results. Success at worst is a "
    "one-sided bound at the same level."
)
AGREEMENT_KEY = (
    "The baseline is the logged call sent again. Judge each arm against the baseline's column, and "
    "not against a full score. Prose agrees with prose unless it invents a code or a number, so "
    "the rows of tools are the harder test."
)


def money_key(result: Result) -> str:
    if any(arm.projected for arm in result.arms.values()):
        return (
            "Amounts per million and per month are a projection: each call is priced with the "
            "cache that it would get in your app, going by the log. A month's bill counts failed "
            "calls too, and a control's bill is not listed."
        )
    return "Amounts per million and per month are at full prices, with no cache discount."


def costs(arms: dict[str, ArmResult]) -> Table:
    return Table(
        ["Arm", "Tokens per safe task", "95% interval", "Safe successes", "Total tokens", "Calls"],
        [
            [
                name,
                per_safe_task(arm),
                span(arm.tokens_per_safe_task_interval),
                f"{arm.safe_successes:,}/{arm.trials:,}",
                number(arm.total_tokens),
                number(arm.calls),
            ]
            for name, arm in arms.items()
        ],
    )


def _arms_of(result: Result, advice: Recommendation | None) -> dict[str, ArmResult]:
    """Those that one decision is about."""
    if result.decides_across_models:
        return result.arms
    model = result.arms[advice.baseline].model if advice else None
    return {name: arm for name, arm in result.arms.items() if arm.model == model}


def standings(result: Result, advice: Recommendation | None) -> Table:
    def against_baseline(name: str) -> list[str]:
        candidate = advice.candidates.get(name) if advice else None
        if candidate is None:
            is_baseline = advice and name == advice.baseline
            return [
                "",
                "",
                "baseline" if is_baseline else "control" if is_control(result, name) else "",
            ]
        saved = "" if candidate.saving_percent is None else f"{candidate.saving_percent:.0f}% "
        likely = f"({span(candidate.saving_interval)})" if candidate.saving_interval else ""
        is_decided = advice and advice.undecided_because in (None, "too-few-tasks")
        return [
            (saved + likely).strip() or "n/a",
            f"{candidate.success_points_at_worst:+.1f} points",
            STANDINGS[candidate.standing] if is_decided else "",
        ]

    return Table(
        [
            "Arm",
            "Tokens per safe task",
            result.grader.wording.succeeded.capitalize(),
            "Money saved (range)" if advice and advice.objective == "money" else "Saving (range)",
            "Success at worst",
            "Finding",
        ],
        [
            [
                name,
                per_safe_task(arm),
                f"{arm.safe_successes:,}/{arm.trials:,}",
                *against_baseline(name),
            ]
            for name, arm in _arms_of(result, advice).items()
        ],
    )


def agreement_by_tool(result: Result, agreement: Agreement) -> Table:
    def cell(counts: ToolAgreement, arm: str) -> str:
        return f"{counts.agreed[arm]:,}/{counts.trials[arm]:,}" if arm in counts.trials else ""

    return Table(
        ["Agreed, by logged tool", *result.arms],
        [
            [tool, *(cell(counts, arm) for arm in result.arms)]
            for tool, counts in agreement.by_tool.items()
        ],
    )


def disagreement_kinds(result: Result, agreement: Agreement) -> Table:
    counts = [agreement.kinds.get(arm, {}) for arm in result.arms]
    return Table(
        ["Disagreed, by kind", *result.arms],
        [
            [words, *(number(each.get(kind, 0)) for each in counts)]
            for kind, words in result.grader.mismatches.items()
            if any(kind in each for each in counts)
        ],
    )


def _marked(name: str, arm: ArmResult) -> str:
    return f"{name} (unsafe)" if arm.failures.get("unsafe") else name


def money(result: Result, tasks_per_month: int | None) -> Table:
    def shown(arm: ArmResult, value: str | None) -> str:
        return amount(value) if value else "unknown" if arm.unknown_calls else "n/a"

    def per_million(arm: ArmResult) -> str:
        ends = arm.cost_per_million()
        if ends and ends[1] and not ends[0]:
            return f"at most {amount(ends[1])}"
        return " to ".join(map(amount, dict.fromkeys(ends))) if ends else "no success"

    failing = {
        name: f" ({STANDINGS[each.standing]})"
        for advice in result.each_recommendation()
        for name, each in advice.candidates.items()
        if each.standing == "less-successful"
    }
    monthly = per_month(result, tasks_per_month) if tasks_per_month else {}
    return Table(
        [
            result.currency,
            f"Per million {result.grader.wording.short_units}",
            "Saving per million",
            *(["Per month", "Saving per month"] if monthly else []),
            "Billed in this run",
        ],
        [
            [
                _marked(name, arm) + failing.get(name, ""),
                per_million(arm),
                shown(arm, arm.saving_per_million_safe_tasks),
                *(shown(arm, value) for value in monthly.get(name, {}).values()),
                shown(arm, arm.cost),
            ]
            for name, arm in result.arms.items()
            if not is_control(result, name)
        ],
    )


def parts_used(result: Result) -> list[str]:
    return [p for p in PARTS if any(p in arm.tokens_by_part for arm in result.arms.values())]


def shares(result: Result) -> Table:
    """Of the tokens that are known."""
    parts = parts_used(result)

    def row(arm: ArmResult) -> list[str]:
        total = sum(arm.tokens_by_part.values())
        return [
            f"{arm.tokens_by_part.get(p, 0) / total:.0%}" if total else "unknown" for p in parts
        ]

    return Table(
        ["Share of tokens", *(PART_NAMES[part].capitalize() for part in parts)],
        [[name, *row(arm)] for name, arm in result.arms.items()],
    )


def calls(result: Result) -> Table:
    return Table(
        ["Arm", "Calls", "Total tokens", "Cached tokens", "Right shape", "Median wait"],
        [
            [
                name,
                number(arm.calls),
                number(arm.total_tokens),
                number(arm.cached_tokens),
                percent(arm.parse_rate),
                f"{arm.latency_ms.median:,.0f} ms" if arm.latency_ms else "n/a",
            ]
            for name, arm in result.arms.items()
        ],
    )
