"""The report's tables, and their keys. The control is in none: it is no choice."""

from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.analysis.result import Agreement, ArmResult, Recommendation, Result
from urusilla_core.reporting.blocks import Block, Table, Text
from urusilla_core.reporting.text import in_currency, number, span
from urusilla_core.reporting.views.findings import savings
from urusilla_core.reporting.views.findings.decision import standing_words
from urusilla_core.reporting.views.findings.explanations import guard_score, per_safe_task
from urusilla_core.reporting.views.findings.failures import trouble
from urusilla_core.reporting.views.findings.naming import is_control

KEY = (
    "Tokens per success is all that an arm spent, failures included, over the tasks that it "
    "completed safely. Savings and points are against the baseline. Ranges are 95% intervals, "
    "widened for the number of arms and of looks at the results."
)
MONEY_KEY = (
    "These bills count a logged call with the cache that it would get in your app, and any other "
    "task with none. The study's own calls came in another order, so they cost more or less."
)
BY_TOOL_KEY = (
    "The baseline is the logged call sent again, so judge each arm against its column, and not "
    "against a full score."
)


def choices(result: Result) -> dict[str, ArmResult]:
    return {name: arm for name, arm in result.arms.items() if not is_control(result, name)}


def costs(arms: dict[str, ArmResult]) -> Table:
    return Table(
        ["Arm", "Tokens per success", "95% interval", "Succeeded", "Total tokens", "Calls"],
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


def standings(result: Result, advice: Recommendation) -> Table:
    def against_baseline(name: str) -> list[str]:
        if not (candidate := advice.candidates.get(name)):
            return ["", "", "baseline" if name == advice.baseline else ""]
        value, ends = savings.saving(result, advice, name)
        saved = "" if value is None else f"{savings.percentage(value)} "
        is_decided = advice.undecided_because in (None, "too-few-tasks", "prose-not-judged")
        is_decided &= not (trouble(result) and candidate.standing == "open")
        return [
            (saved + (f"({span(ends, 'z,.0f')})" if ends else "")).strip() or "n/a",
            f"{candidate.success_points_at_worst:+.1f} points",
            standing_words(result, advice, name) if is_decided else "",
        ]

    def succeeded(name: str, arm: ArmResult) -> str:
        passed, guards = guard_score(result, name)
        beside = f", and {passed:,}/{guards:,} guard tasks" if passed < guards else ""
        return f"{arm.safe_successes:,}/{arm.trials:,}{beside}"

    model = result.arms[advice.baseline].model
    return Table(
        ["Arm", "Tokens per success", "Succeeded", "Saving (range)", "At worst", "Finding"],
        [
            [
                name,
                per_safe_task(arm),
                succeeded(name, arm),
                *against_baseline(name),
            ]
            for name, arm in choices(result).items()
            if result.decides_across_models or arm.model == model
        ],
    )


def beside_the_baseline(result: Result, advice: Recommendation) -> Table:
    """The standings without their ranges, for a first screen."""
    rows = [
        [name, cost, succeeded, saving.partition("(")[0].strip(), finding]
        for name, cost, succeeded, saving, _, finding in standings(result, advice).rows
    ]
    return Table(["Arm", "Tokens per success", "Succeeded", "Saving", "Finding"], rows)


def by_tool(result: Result, agreement: Agreement) -> Table:
    arms = choices(result)
    return Table(
        ["Succeeded, by logged tool", *arms],
        [
            [tool, *(f"{n.agreed[a]:,}/{n.trials[a]:,}" if a in n.trials else "" for a in arms)]
            for tool, n in agreement.by_tool.items()
        ],
    )


def money(result: Result, tasks_per_month: int | None) -> Table:
    def per_million(arm: ArmResult) -> str:
        if not (ends := arm.cost_per_million()):
            return "no success"
        shown = [in_currency(end, result.currency) for end in dict.fromkeys(ends)]
        return f"at most {shown[1]}" if ends[1] and not ends[0] else " to ".join(shown)

    tasks, period = savings.volume(result, tasks_per_month)
    bills = savings.per_month(result, tasks)
    return Table(
        ["Arm", f"Bill {period}", "Per million successes", "Succeeded", "Input cached"],
        [
            [
                f"{name} (unsafe)" if arm.failures.get("unsafe") else name,
                in_currency(bills[name]["cost"], result.currency),
                per_million(arm),
                f"{arm.safe_successes:,}/{arm.trials:,}",
                f"{savings.cached_share(arm):.0%}" if arm.projected else "not counted",
            ]
            for name, arm in choices(result).items()
        ],
    )


def one_call(result: Result, tasks_per_month: int | None) -> Iterator[Block]:
    """All that it takes to work a bill out again."""
    rows = []
    for name, arm in choices(result).items():
        if not (arm.trials and arm.expected_cost and arm.total_tokens is not None):
            continue
        cache, prompt = arm.projected, arm.prompt_tokens or 0
        read, written = (cache.cached_tokens, cache.written_tokens or 0) if cache else (0, 0)
        counts = prompt - read - written, read, written, arm.total_tokens - prompt
        cost = in_currency(Decimal(arm.expected_cost) * 1000 / arm.trials, result.currency)
        rows.append([name, *(number(each / arm.trials, 1) for each in counts), cost])
    unit = "call" if result.traffic else "task"
    header = [
        "Plain input",
        "Read from the cache",
        "Written to it",
        "Output",
        f"1,000 {unit}s cost",
    ]
    tasks, period = savings.volume(result, tasks_per_month)
    calls = savings.calls_per_conversation(result)
    each = f", at {calls:g} such calls a conversation" if calls else ""
    if rows:
        yield Table([f"Tokens in a mean {unit}", *header], rows)
        yield Text(f"The bill {period} is the cost of {tasks:,} {unit}s{each}.", "note")
