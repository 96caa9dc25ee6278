"""A study's advice in a few sentences that can be sent on, and that stand without the report."""

from collections.abc import Iterator

from urusilla_core.analysis.result import Recommendation, Result
from urusilla_core.reporting.text import counted, points
from urusilla_core.reporting.views.findings import savings
from urusilla_core.reporting.views.findings.naming import change
from urusilla_core.study.plan import Plan


def summary(result: Result, plan: Plan, advice: Recommendation, monthly: int | None) -> str:
    """Empty unless a switch is advised, and its worth in money is known."""
    name = advice.arm if advice.arm != advice.baseline else None
    if not (name and (money := savings.money_saved(result, advice, name, monthly))):
        return ""
    sentences = [f"If we {change(result, name) or f'switch to {name}'}, {money}."]
    if (share := savings.money_share(result, advice, name)) is not None:
        sentences.append(f"That is {savings.percentage(abs(share))} of that cost.")
    assumed = f"This assumes {savings.assumptions(result, plan, advice)}."
    return " ".join([*sentences, *_risks(result, advice, name), assumed])


def _risks(result: Result, advice: Recommendation, name: str) -> Iterator[str]:
    arm, fall = result.arms[name], max(-(advice.success_points_at_worst or 0), 0)
    limit = points(result.success_margin_points)
    beyond = (
        f", which is beyond our limit of {limit}" if fall > result.success_margin_points else ""
    )
    yield (
        f"In a test of {counted(arm.trials // result.repetitions, 'task')}, its "
        f"{result.grader.wording.rate} was at worst {fall:.1f} percentage points lower{beyond}."
    )
    if unsafe := arm.failures.get("unsafe"):
        today = result.arms[advice.baseline].failures.get("unsafe", 0)
        yield f"It was unsafe in {counted(unsafe, 'trial')}, and what we send today in {today:,}."
    if result.safeguards and (share := result.safeguards.unjudged_percent):
        yield f"{savings.percentage(share)} of the replies are prose, which nobody checked."
