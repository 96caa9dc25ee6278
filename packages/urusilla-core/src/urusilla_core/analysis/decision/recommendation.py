"""The decision that a study ends in: which arm to use, what it saves, and what it risks."""

import math
from collections.abc import Sequence
from decimal import Decimal
from statistics import fmean
from typing import cast

from msgspec.structs import replace

from urusilla_core.analysis.decision import sample_size, statistics, stopping
from urusilla_core.analysis.decision.standing import (
    QUALIFYING,
    Standing,
    TaskRecord,
    Weighing,
    answered,
    in_common,
    tallies,
    tests_at,
)
from urusilla_core.analysis.result import (
    ArmResult,
    Candidate,
    Recommendation,
    Safeguards,
    StoppedArm,
    Undecided,
    rounded,
)
from urusilla_core.base.intervals import MOST_RISK
from urusilla_core.running.journal.entries import Revision
from urusilla_core.running.journal.folder import Run
from urusilla_core.study.plan import LOOKS, Contest, Plan, money

Records = dict[str, list[TaskRecord]]

_DROPPED = ("less-successful", "dearer")
_ROLLOUT_CONVERSATIONS = 4000  # that show success within 3 points, where nine in ten succeed
_NO_LIMIT = -1e9  # a saving below this comes from an arm with no success or no tokens


def count_tests(plan: Plan, revisions: Sequence[Revision], current: str) -> tuple[int, int]:
    """Every candidate that any revision ran, and how many times results were seen on more data."""
    ever = {candidate for each in revisions for candidate in each.candidates}
    looks, has_new_data = 0, False
    for each in revisions:
        has_new_data |= each.adds_data
        if has_new_data and (each.complete or each.id == current):
            looks, has_new_data = looks + 1, False
    return max(len(ever), len(plan.contests()[0].candidates), 1), max(looks, 1)


def unfinished(plan: Plan) -> Recommendation:
    """All that a sealed run may say."""
    return Recommendation(
        action="undecided",
        baseline=plan.contests()[0].baseline,
        undecided_because="incomplete",
        candidates={},
    )


def weighing_of(run: Run, counted: tuple[int, int]) -> Weighing:
    return Weighing(
        run.plan.scoring.success_margin / 100,
        tests_at(*counted),
        in_money=run.plan.rules.objective == "money",
        revisions=counted[1],
    )


def _at_its_last_look(plan: Plan, weighing: Weighing, stopped: StoppedArm | None) -> Weighing:
    if plan.rules.stop != "early":
        return weighing
    if stopped and stopped.cause in _DROPPED:
        return stopping.for_dropping(weighing)
    return stopping.at_look(weighing, stopped.look if stopped else len(LOOKS))


def recommend(
    run: Run,
    contest: Contest,
    arms: dict[str, ArmResult],
    records: Records,
    counted: tuple[int, int],
    stopped: dict[str, StoppedArm],
    safeguards: Safeguards | None,
    *,
    complete: bool,
) -> Recommendation:
    """The cheapest candidate that qualifies."""
    plan, baseline, weighing = run.plan, contest.baseline, weighing_of(run, counted)
    margin, in_money = weighing.margin, weighing.in_money
    candidates = {
        name: _candidate(
            *in_common(records[name], records[baseline]),
            _at_its_last_look(plan, weighing, stopped.get(name)),
        )
        for name in contest.candidates
        # Until the end, two models have not run the same tasks.
        if records[baseline] and (complete or arms[name].model == arms[baseline].model)
    }
    for name, candidate in candidates.items():
        standing = _after_the_checks(name, candidate.standing, stopped.get(name), safeguards)
        candidates[name] = replace(candidate, standing=standing)
    found = Recommendation(
        action="undecided",
        baseline=baseline,
        candidates=candidates,
        control=next(iter(contest.controls), None),
        objective=plan.rules.objective,
    )
    if cause := _no_decision(arms[baseline], records[baseline], candidates, complete=complete):
        return replace(found, undecided_because=cause)
    best = max(arms[name].safe_successes for name in (baseline, *candidates))
    has_seen_harm = any(
        each.cause == "harm-is-seen" for name, each in stopped.items() if name == found.control
    )
    if (
        found.control
        and not has_seen_harm
        and _needs_no_facts(arms[found.control], arms[baseline], best)
    ):
        return replace(found, undecided_because="message-not-tested")

    by_cost = sorted(candidates, key=lambda name: _likely_cost(arms[name], records[name], in_money))
    qualifying = [name for name in by_cost if candidates[name].standing in QUALIFYING]
    still_open = [name for name in by_cost if candidates[name].standing == "open"]
    if qualifying:
        named = candidates[qualifying[0]]
        found = replace(
            found,
            action="switch" if named.standing == "switch" else "switch-with-risk",
            arm=qualifying[0],
            saving_percent=named.saving_percent,
            saving_interval=named.saving_interval,
            success_points_at_worst=named.success_points_at_worst,
        )
    elif unjudged := [name for name in by_cost if candidates[name].standing == "unjudged"]:
        return replace(found, undecided_because="prose-not-judged", leader=unjudged[0])
    elif still_open:
        found = replace(found, undecided_because="too-few-tasks", leader=still_open[0])
    else:
        found = replace(found, action="keep", arm=baseline)

    involved = [baseline, *(qualifying[:1] or candidates)]
    found = replace(found, rests_on_bounds=any(r.reserved for n in involved for r in records[n]))
    if found.arm:
        rivals = (name for name in (baseline, *candidates) if name != found.arm)
        ahead = [
            name
            for name in rivals
            if weighing.weigh(records[found.arm], records[name]).success_at_best < 0
        ]
        found = replace(found, less_successful_than=tuple(ahead))
    if unsettled := (found.arm if found.action == "switch-with-risk" else found.leader):
        goal = margin if found.arm else max(margin, MOST_RISK)  # the next firmer action
        next_time = _at_its_last_look(plan, weighing_of(run, (counted[0], counted[1] + 1)), None)
        needed = _units_needed(
            records[unsettled], records[baseline], next_time._replace(margin=goal)
        )
        tasks = sum(each.tasks for each in records[baseline])
        needed = needed and math.ceil(needed * tasks / len(records[baseline]))
        found = _with_cost_of_more(found, needed, tasks, [arms[n] for n in contest.arms])
        if found.arm and plan.traffic:
            is_cheaper = _is_a_rollout_cheaper(found, plan, arms[found.arm], arms[baseline])
            found = replace(found, rollout_is_cheaper=is_cheaper)
    return found


def _after_the_checks(
    name: str, standing: Standing, stopped: StoppedArm | None, safeguards: Safeguards | None
) -> Standing:
    invents = safeguards.invents.get(name) if safeguards else None
    if standing == "less-safe" or (invents and invents.is_credible):
        return "less-safe"
    # What dropped it stands, or the lax bound for dropping could make it a winner.
    if stopped and stopped.cause in _DROPPED:
        return cast("Standing", stopped.cause)
    if not safeguards or standing not in (*QUALIFYING, "open"):
        return standing
    if name in safeguards.worse_on:
        return "less-successful"
    if name in safeguards.unjudged_arms:
        return "unjudged"
    if invents:
        return "open"
    return (
        "switch-with-risk"
        if standing == "switch" and name in safeguards.unchecked_arms
        else standing
    )


def _no_decision(
    baseline: ArmResult,
    tasks: list[TaskRecord],
    candidates: dict[str, Candidate],
    *,
    complete: bool,
) -> Undecided | None:
    causes: dict[Undecided, object] = {
        "incomplete": not complete,
        "no-tasks": not tasks,
        "no-candidate": not candidates,
        "no-usage": baseline.token_bounds and not baseline.token_bounds.at_least,
        "one-task": len(tasks) == 1,
    }
    return next((cause for cause, applies in causes.items() if applies), None)


def _needs_no_facts(control: ArmResult, baseline: ArmResult, best: int) -> bool:
    """A baseline that fails half of what the best arm solves is no yardstick, but that arm is."""
    yardstick = baseline.safe_successes if 2 * baseline.safe_successes > best else best
    return 0 < stopping.ABOUT_AS_WELL * yardstick <= control.safe_successes


def _candidate(
    ours: Sequence[TaskRecord], theirs: Sequence[TaskRecord], weighing: Weighing
) -> Candidate:
    evidence = weighing.weigh(ours, theirs)
    is_exact = not any(each.reserved for each in (*ours, *theirs))
    ratio = statistics.log_ratio(tallies(ours), tallies(theirs)) if is_exact else None
    low, high = evidence.saving
    return Candidate(
        standing=evidence.standing,
        saving_percent=ratio and rounded(100 * (1 - math.exp(ratio.value))),
        saving_interval=(rounded(100 * low), rounded(100 * high)) if low > _NO_LIMIT else None,
        success_points=rounded(100 * statistics.mean_difference(tallies(ours), tallies(theirs))),
        success_points_at_worst=rounded(100 * evidence.success_at_worst),
    )


def _likely_cost(arm: ArmResult, records: list[TaskRecord], in_money: bool) -> float:
    """For ranking alone. A reply without usage counts as the arm's mean reply."""
    counted = arm.calls - arm.unknown_calls
    if not (arm.safe_successes and counted):
        return math.inf
    uncounted = arm.unknown_causes.get("no-usage", 0)
    known = sum(each.tokens for each in records) if in_money else arm.known_tokens
    return known * (1 + uncounted / counted) / arm.safe_successes


def _units_needed(
    ours: list[TaskRecord], theirs: list[TaskRecord], weighing: Weighing
) -> int | None:
    """If the saving is as seen, and the two are in truth equally successful."""
    margin, tests = weighing.margin, weighing.tests
    candidate, baseline = map(tallies, answered(ours, theirs))
    if len(candidate) < 2 or (ratio := statistics.log_ratio(candidate, baseline)) is None:
        return None
    rate = fmean(each.successes / each.trials for each in (*candidate, *baseline))
    spread = statistics.variance(ratio.influence)
    needs = [sample_size.tasks_for_cost(ratio.value, spread, rate, tests)]
    if ratio.value < 0:  # a dearer arm is settled by its cost alone
        differences = statistics.success_differences(candidate, baseline)
        needs.append(
            sample_size.tasks_for_success(fmean(d * d for d in differences), margin, tests)
        )
    worth = statistics.effective_units(candidate) / len(candidate)
    if ratio.value < 0:
        arms = 1 if weighing.flawless_tests else weighing.candidates
        needs.append(sample_size.tasks_for_exact_bound(margin, arms))
        needs = [each and math.ceil(each / worth) for each in needs]
    if ratio.value < 0 and weighing.flawless_tests:
        needs.append(sample_size.tasks_for_exact_bound(margin, weighing.flawless_tests))
    # Where these tasks should have been enough, unknown calls or lower success stand in the way.
    return None if None in needs or (most := max(filter(None, needs))) <= len(ours) else most


def _is_a_rollout_cheaper(
    found: Recommendation, plan: Plan, ours: ArmResult, theirs: ArmResult
) -> bool:
    """A rollout makes no call of its own. It forgoes the saving on its unchanged half."""
    calls = (plan.traffic and plan.traffic.calls_per_conversation) or 1
    forgone = calls * _ROLLOUT_CONVERSATIONS / 2
    if found.more_cost and ours.expected_cost and theirs.expected_cost:
        saved = (
            float(theirs.expected_cost) / theirs.trials - float(ours.expected_cost) / ours.trials
        )
        return float(found.more_cost) > forgone * saved
    saved = theirs.known_tokens / theirs.trials - ours.known_tokens / ours.trials
    return (found.more_tokens or 0) > forgone * saved


def _with_cost_of_more(
    found: Recommendation, needed: int | None, tasks: int, arms: list[ArmResult]
) -> Recommendation:
    """Every arm runs on the new tasks. An arm with unknown calls counts at its upper bound."""
    if needed is None:
        return found
    share = Decimal(needed - tasks) / tasks
    tokens = sum(a.token_bounds.at_most if a.token_bounds else a.total_tokens or 0 for a in arms)
    costs = [arm.cost_bounds[1] if arm.cost_bounds else arm.uncached_cost for arm in arms]
    cost = None if None in costs else sum(map(Decimal, filter(None, costs)), Decimal(0)) * share
    return replace(
        found,
        tasks_needed=needed,
        more_tokens=round(tokens * share),
        more_cost=None if cost is None else money(round(cost, 6)),
    )
