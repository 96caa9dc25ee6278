"""Each pairwise comparison with its verdict, as the Interop Lab asks for them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core.analysis.arms import arm_result, scaled, task_records, with_money
from urusilla_core.analysis.decision import statistics
from urusilla_core.analysis.decision.standing import Pair, TaskRecord, answered, in_common, tallies
from urusilla_core.analysis.result import ArmResult, Comparison, rounded
from urusilla_core.running.scripts.replay import Receiver
from urusilla_core.study.plan import Plan


class Figures(NamedTuple):
    arms: dict[str, ArmResult]
    comparisons: dict[str, Comparison]
    records: dict[str, list[TaskRecord]]  # of the complete matched sets


def analyse(plan: Plan, receivers: Sequence[Receiver], *, complete: bool) -> Figures:
    """An arm's figures hold all that it spent. Comparisons take complete matched sets alone."""
    spent = task_records(plan, receivers, lambda _: True)
    arms = {a.name: arm_result(plan, receivers, a, tallies(spent[a.name])) for a in plan.arms}
    matched = spent if complete else task_records(plan, receivers, lambda each: each.complete)

    comparisons = {}
    for names in plan.comparisons:
        unknown = sum(arms[name].unknown_calls for name in names)
        pair = in_common(matched[names[0]], matched[names[1]])
        found, served = _compare(plan, names, pair, unknown, complete), answered(*pair)
        if (
            found.verdict in ("saving", "regression")
            and served != pair
            and _compare(plan, names, served, unknown, complete).verdict != found.verdict
        ):
            reason = "the difference rests on trials that the provider left unanswered"
            found = replace(found, verdict="inconclusive", reason=reason)
        comparisons["_vs_".join(names)] = found
    return Figures(with_money(plan, arms), comparisons, matched)


def _compare(
    plan: Plan,
    names: tuple[str, str],
    pair: Pair,
    unknown_calls: int,
    complete: bool,
) -> Comparison:
    candidate, baseline = map(tallies, pair)
    if not candidate:
        return Comparison(
            *names, 0, None, None, None, None, None, "unmeasured", "no task has run in every arm"
        )
    margin = plan.scoring.success_margin
    success = statistics.success_difference(candidate, baseline)
    saved = None if unknown_calls else statistics.saving(candidate, baseline)
    verdict = statistics.verdict(saved, success, margin / 100)
    if unknown_calls:
        verdict, reason = "unmeasured", f"the cost of {unknown_calls} call(s) is unknown"
    elif not complete:
        verdict, reason = "inconclusive", "the run is not complete"
    elif verdict == "saving":
        reason = "it costs less, and succeeds about as often or more"
    elif verdict == "regression":
        reason = "it succeeds less often" if success.interval[1] < 0 else "it costs more"
    elif saved is None:
        reason = "an arm has no safe success, so no cost per task"
    elif saved.interval and saved.interval[0] > 0:
        reason = f"it costs less, but its success may be over {margin:g} point(s) worse"
    else:
        reason = (
            "the cost interval includes zero" if saved.interval else "one task gives no interval"
        )
    return Comparison(
        *names,
        tasks=sum(each.tasks for each in pair[0]),
        saving_percent=saved and rounded(100 * saved.value),
        saving_interval=saved and scaled(saved.interval, 100),
        success_difference_points=rounded(100 * success.value),
        success_interval=scaled(success.interval, 100),
        success_lower_bound=rounded(100 * success.lower_bound),
        verdict=verdict,
        reason=reason,
    )
