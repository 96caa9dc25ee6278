"""The decision in words. Someone who reads only the headline must not be misled."""

from collections.abc import Iterator
from typing import NamedTuple

from urusilla_core.analysis.decision.sample_size import POWER
from urusilla_core.analysis.result import Candidate, Recommendation, Result
from urusilla_core.reporting.blocks import (
    Next,
)
from urusilla_core.reporting.findings import traffic
from urusilla_core.reporting.findings.caveats import caveats, caveats_without_advice, rate
from urusilla_core.reporting.text import (
    amount,
    counted,
    roughly,
    rounded_up,
)
from urusilla_core.study.grading.graders.base import Wording
from urusilla_core.study.plan import LOOKS

STANDINGS = {
    "switch": "cheaper, as successful",
    "switch-with-risk": "cheaper, some risk",
    "less-safe": "less safe",
    "less-successful": "less successful",
    "dearer": "costs more",
    "open": "not settled",
}
_CLEARLY_SAFER_POINTS = 2
_UNDECIDED = {
    "no-candidate": "add an arm to `formats`",
    "no-usage": "set an endpoint that reports usage",
    "message-not-tested": "use tasks whose answers depend on the data",
}
_STOP_CAUSES = {
    "less-successful": "it was shown to be less successful",
    "dearer": "it was shown to cost more",
    "harm-is-seen": "it had shown that the study can see harm",
}


class Decision(NamedTuple):
    model: str | None
    action: str
    headline: str
    warnings: list[str]  # they belong to the headline
    details: list[str]


def decisions(result: Result) -> list[Decision]:
    """One for each model."""
    if not result.complete or not result.recommendation:
        warnings = list(caveats_without_advice(result))
        return [Decision(None, "undecided", _without_advice(result), warnings, [])]
    ids = list(result.recommendations) or [""]
    return [
        Decision(
            model or None,
            advice.action,
            _headline(result, advice),
            list(caveats(result, advice)),
            list(_details(result, advice)),
        )
        for model, advice in zip(ids, result.each_recommendation(), strict=True)
    ]


def headline(result: Result) -> str:
    return " ".join(text for each in decisions(result) for text in (each.headline, *each.warnings))


def _without_advice(result: Result) -> str:
    progress = result.progress
    if not result.complete:
        state = "Sealed until complete" if result.sealed else "Incomplete, so there is no decision"
        return f"{state}: {progress.trials_done:,} of {progress.trials_planned:,} trials are done."
    costs = {name: cost for name, arm in result.arms.items() if (cost := arm.tokens_per_safe_task)}
    if not costs or any(arm.unknown_calls for arm in result.arms.values()):
        return "This result names no cheapest arm, and was stored without a recommendation."
    cheapest = min(costs, key=costs.__getitem__)
    return (
        f"{cheapest} cost the least in this run: {costs[cheapest]:,.1f} tokens per safely "
        "completed task. The result was stored without a recommendation: its comparisons show "
        "whether that lead is more than chance."
    )


def _headline(result: Result, advice: Recommendation) -> str:
    words = result.grader.wording
    if advice.action == "keep":
        return (
            f"Keep {advice.baseline}. Every other arm costs more, {words.succeeds} less often or "
            "is less safe."
        )
    if advice.arm and advice.saving_interval:
        risky = advice.action == "switch-with-risk"
        return (
            f"Switch to {advice.arm}{', if you can accept some risk' if risky else ''}. "
            f"It {_saving(advice.candidates[advice.arm], advice, words)}. "
            f"{_risk(advice.success_points_at_worst or 0, words)}"
        ) + _other_choice(advice, words)
    return f"No decision{' yet' if advice.leader else ''}. {_why_undecided(result, advice)}"


def safe_choice(advice: Recommendation) -> str | None:
    """Where the named arm has a risk: the cheapest that has none, or else clearly less."""
    if advice.action != "switch-with-risk":
        return None
    least = (advice.success_points_at_worst or 0) + _CLEARLY_SAFER_POINTS
    ranks = {
        name: (each.standing == "switch", each.saving_percent or 0)
        for name, each in advice.candidates.items()
        if each.standing == "switch"
        or (each.standing == "switch-with-risk" and each.success_points_at_worst >= least)
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _other_choice(advice: Recommendation, words: Wording) -> str:
    if not (name := safe_choice(advice)):
        return ""
    safe = advice.candidates[name]
    risk = f"risks only {-safe.success_points_at_worst:.1f} points"
    if safe.standing == "switch":
        risk = "stays within your margin"
    return f" Or switch to {name}, which {risk}: it {_saving(safe, advice, words)}."


def _saving(candidate: Candidate, advice: Recommendation, words: Wording) -> str:
    low, high = candidate.saving_interval or (0, 0)
    verb, less = ("costs", "less") if advice.objective == "money" else ("takes", "fewer tokens")
    unit = f"{less} than {advice.baseline} per {words.unit}"
    if candidate.saving_percent is None:
        return f"{verb} at least {_percent(low)} {unit}"
    likely = f"{_percent(low)} to {_percent(high)}"
    return f"{verb} {_percent(candidate.saving_percent)} {unit} (likely range {likely})"


def _percent(value: float) -> str:
    return f"{value:,.1f}%" if abs(value) < 10 or 99 < value < 100 else f"{value:,.0f}%"


def _risk(points_at_worst: float, words: Wording) -> str:
    if points_at_worst >= 0:
        return f"It {words.succeeds} at least as often (95% confidence)."
    return f"At worst, its {words.rate} is {-points_at_worst:.1f} points lower (95% confidence)."


def _why_undecided(result: Result, advice: Recommendation) -> str:
    words = result.grader.wording
    fixed = {
        "no-tasks": "No task was run: the chain ended before any exchange.",
        "no-candidate": "The study has no arm to compare with the baseline.",
        "no-usage": "The provider gave no token counts, so the baseline's cost is unknown.",
        "one-task": (
            f"One {'conversation' if result.conversations else 'task'} cannot tell formats apart."
        ),
    }
    if advice.control and advice.undecided_because == "message-not-tested":
        successes = {
            n: result.arms[n].safe_successes for n in (advice.baseline, *advice.candidates)
        }
        best = max(successes, key=successes.__getitem__)
        return (
            "These tasks do not test the message: with no facts at all the model "
            f"{words.succeeded} in {rate(result.arms[advice.control])}, and with {best} in "
            f"{successes[best]:,}. Use tasks whose answers depend on the facts."
        )
    if not advice.leader:
        return fixed[advice.undecided_because or ""]
    name, baseline, leader = advice.leader, advice.baseline, advice.candidates[advice.leader]
    if not any(result.arms[each].safe_successes for each in (baseline, *advice.candidates)):
        return "No arm completed a task safely, so there is no cost per task."
    if leader.saving_interval and leader.saving_interval[0] > 0:
        return (
            f"{name} {_saving(leader, advice, words)}, but these tasks leave open that its "
            f"{words.rate} is {-leader.success_points_at_worst:.0f} points lower."
        )
    if leader.saving_percent is None:
        has_unknown = result.arms[name].unknown_calls or result.arms[baseline].unknown_calls
        cause = "Some calls have an unknown cost" if has_unknown else "An arm completed no task"
        return f"{cause}, and these tasks do not show whether {name} costs less than {baseline}."
    if abs(leader.saving_percent) < 0.05:
        return f"{name} and {baseline} cost the same in this run."
    verb, less, more = ("took", "fewer tokens", "more tokens")
    if advice.objective == "money":
        verb, less, more = "cost", "less", "more"
    return (
        f"In this run {name} {verb} {_percent(abs(leader.saving_percent))} "
        f"{less if leader.saving_percent > 0 else more} than {baseline} per {words.unit}, but "
        f"{counted(result.tasks, 'task')} cannot tell that from chance."
    )


def _details(result: Result, advice: Recommendation) -> Iterator[str]:
    name, baseline = advice.arm or advice.leader, result.arms[advice.baseline]
    if name and name != advice.baseline:
        arm = result.arms[name]
        yield (
            f"{name} {result.grader.wording.succeeded} in {rate(arm)} trials, and "
            f"{advice.baseline} in {baseline.safe_successes:,}."
        )
        if (
            advice.objective == "tokens"
            and advice.arm
            and arm.total_tokens
            and arm.total_tokens >= (baseline.total_tokens or 1e99)
        ):
            yield "Its calls are no shorter. It is cheaper only because fewer of them are wasted."
    for other, candidate in advice.candidates.items() if advice.arm else ():
        is_cheaper = (candidate.saving_percent or 0) > (advice.saving_percent or 0)
        if is_cheaper and (advice.action == "keep" or advice.saving_percent is not None):
            yield f"{other} cost less in this run, but is {STANDINGS[candidate.standing]}."
        elif candidate.standing == "open" and result.arms[other].unknown_calls:
            yield f"{other} could not be judged, because some of its calls have an unknown cost."
    if advice.rests_on_bounds and advice.arm:
        yield "Some calls have an unknown cost. This holds whether they cost nothing or their most."
    if advice.tasks_needed:
        price = f", or {amount(advice.more_cost)} {result.currency}" if advice.more_cost else ""
        if len(result.recommendations) > 1:
            price += ", on this model alone. The other models would run them too"
        yield (
            f"About {roughly(advice.tasks_needed - result.tasks)} more tasks would "
            f"{'settle the risk' if advice.arm else 'settle it'} "
            f"({POWER:.0%} likely, if the two are equally successful). They would take about "
            f"{roughly(advice.more_tokens or 0)} tokens{price}. Finished calls are reused."
        )
        if (advice.success_points_at_worst or 0) < 0:
            yield (
                "Fewer are needed if you can accept a larger loss of success than your "
                f"`success_margin`, which is {result.success_margin_points:g}."
            )
    elif advice.leader or advice.action == "switch-with-risk":
        yield "This run gives no ground to say how many more tasks would settle it."
    yield from _stopping(result, advice)
    yield from traffic.coverage(result, advice)
    if len(result.revisions) > 1:
        yield f"The study has {len(result.revisions)} revisions. What each changed is listed below."


def _stopping(result: Result, advice: Recommendation) -> Iterator[str]:
    if not ((found := result.stopping) and found.trials_not_sent):
        return
    for name in (*advice.candidates, advice.control or ""):
        if (stopped := found.arms.get(name)) and stopped.cause in _STOP_CAUSES:
            yield (
                f"{name} stopped at look {stopped.look} of {len(LOOKS)}, after "
                f"{counted(result.arms[name].trials, 'trial')}: {_STOP_CAUSES[stopped.cause]}."
            )
    if (last := found.arms[advice.baseline]).cause == "decided":
        yield f"The answer was clear at look {last.look} of {len(LOOKS)}."
    tokens = f", about {roughly(found.tokens_saved)} tokens" if found.tokens_saved else ""
    cost = f" or {amount(found.cost_saved)} {result.currency}" if found.cost_saved else ""
    yield (
        f"Stopping early saved {found.trials_not_sent:,} of the study's "
        f"{result.progress.trials_planned:,} trials{tokens}{cost}."
    )


def next_step(result: Result, study: str, policy_file: str | None) -> Next:
    advices = result.each_recommendation()
    if not result.complete:
        adapters = result.adapters if result.hops else result.adapters[:1]
        return Next("Next, to go on", f"run {study} --adapter {','.join(adapters)}")
    if result.hops or not advices:
        return Next("Next, to check this run", f"verify {study}")
    advice = advices[0]
    if advice.action == "undecided":
        more = rounded_up(advice.tasks_needed - result.tasks) if advice.tasks_needed else None
        if result.traffic and advice.undecided_because not in _UNDECIDED:
            command = f"init {study} --from LOG --add {more or result.tasks}"
            return Next("Next, to add tasks from your log", command)
        edit = _UNDECIDED.get(advice.undecided_because or "", "add tasks")
        return Next(f"Next, {edit}, and run", f"preflight {study}")
    if advice.action == "keep":
        return Next("Next, to try another arm, add it to study.toml and run", f"preflight {study}")
    if not result.traffic:
        return Next("Next, to check this run before you switch", f"verify {study}")
    if policy_file and result.arms[advice.arm or ""].model != result.arms[advice.baseline].model:
        return Next(
            "Next, record your app on each model, with each conversation's outcome, as "
            "docs/compare.md shows. Then",
            "compare BEFORE AFTER --price … --price-after …",
        )
    if policy_file:
        return Next(
            "Next, try it on a tenth of your users: pass share=0.1 to with_policy, and record each "
            "conversation with its outcome, as docs/compare.md shows. Then",
            "compare LOG",
        )
    return Next("Next, to write the policy", f"report {study} --policy policy.toml")
