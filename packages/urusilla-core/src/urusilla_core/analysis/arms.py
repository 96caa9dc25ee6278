"""Each arm's figures, and each comparison between arms."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median

from msgspec.structs import replace

from urusilla_core.analysis import statistics
from urusilla_core.analysis.ledger import ledger_of, tokens_of
from urusilla_core.analysis.result import ArmResult, Bounds, Comparison, Latency
from urusilla_core.analysis.statistics import Interval, Tally
from urusilla_core.conversation.replay import Job, MatchedSet, Receiver
from urusilla_core.conversation.trial import TrialOutcome
from urusilla_core.study.plan import Arm, Plan, money


def _round(value: float) -> float:
    return round(value, 6) + 0.0


def _scaled(interval: Interval | None, factor: float = 1) -> Interval | None:
    return interval and (_round(interval[0] * factor), _round(interval[1] * factor))


def _rate(observations: Sequence[bool]) -> float | None:
    return _round(sum(observations) / len(observations)) if observations else None


def repairs_of(trial: Job[TrialOutcome]) -> int:
    return sum(step.ask.purpose == "repair" for step in trial.steps)


def urusilla_messages(plan: Plan, trial: Job[TrialOutcome]) -> int:
    """Task messages in Urusilla that a model answered."""
    return sum(
        step.ask.purpose == "task"
        and plan.renderings[step.ask.rendering].is_urusilla
        and any(each.settled and each.settled.outcome == "reply" for each in step.attempts)
        for step in trial.steps
    )


def is_faithful(trial: Job[TrialOutcome]) -> bool:
    """Whether it succeeded in the format that it began in."""
    outcome = trial.outcome
    return outcome is not None and outcome.grade == "success" and not outcome.fallback_cause


def throttled(trial: Job[TrialOutcome]) -> bool:
    """Whether a rate limit ended it, which says nothing of its format."""
    if trial.outcome is None or trial.outcome.grade != "call-failed":
        return False
    last = trial.steps[-1].attempts[-1].settled
    return last is not None and last.outcome == "throttled"


def _was_served(matched: MatchedSet) -> bool:
    return matched.complete and not any(map(throttled, matched.trials))


def _tallies(
    plan: Plan, receivers: Sequence[Receiver], wanted: Callable[[MatchedSet], bool]
) -> dict[str, list[Tally]]:
    """The started trials of the wanted sets, by task. An arm's side jobs are spread over them."""
    by_task: dict[str, dict[int, Tally]] = {arm.name: {} for arm in plan.arms}
    for matched in (each for receiver in receivers for each in receiver.sets if wanted(each)):
        for trial in (each for each in matched.trials if each.steps):
            tokens, successes, trials = by_task[trial.arm].get(matched.task, (0, 0, 0))
            won = trial.outcome is not None and trial.outcome.grade == "success"
            tokens += tokens_of(trial) or 0  # an unknown call voids the arm's figures below
            by_task[trial.arm][matched.task] = Tally(tokens, successes + won, trials + 1)
    tallies = {arm: list(tasks.values()) for arm, tasks in by_task.items()}
    for job in (job for receiver in receivers for job in receiver.side_jobs()):
        share = (tokens_of(job) or 0) / max(len(tallies[job.arm]), 1)
        tallies[job.arm] = [each._replace(tokens=each.tokens + share) for each in tallies[job.arm]]
    return tallies


def _arm(plan: Plan, receivers: Sequence[Receiver], arm: Arm, tallies: list[Tally]) -> ArmResult:
    jobs = [job for receiver in receivers for job in receiver.jobs() if job.arm == arm.name]
    trials = [job for receiver in receivers for job in receiver.trials() if job.arm == arm.name]
    outcomes = [trial.outcome for trial in trials if trial.outcome]
    grades = Counter(outcome.grade for outcome in outcomes)
    successes = grades.pop("success", 0)
    ledger = ledger_of(plan, jobs)
    known = ledger.total is not None
    per_task = statistics.cost(tallies) if known else None
    cost = ledger.known_cost if known else None
    settled = (attempt.settled for job in jobs for attempt in job.attempts())
    waits = sorted(each.latency_ms or 0 for each in settled if each and each.outcome == "reply")
    scores = [score for outcome in outcomes for score in outcome.scores if score]
    rendering = plan.renderings[arm.rendering]
    return ArmResult(
        trials=len(outcomes),
        safe_successes=successes,
        total_tokens=ledger.total,
        tokens_per_safe_task=per_task and _round(per_task.value),
        tokens_per_safe_task_interval=per_task and _scaled(per_task.interval),
        token_bounds=None
        if known
        else Bounds(ledger.known_tokens, ledger.known_tokens + ledger.reserved_tokens),
        success_rate=_rate([outcome.grade == "success" for outcome in outcomes]),
        success_interval=_scaled(statistics.success_interval(tallies)) if tallies else None,
        parse_rate=_rate([s.grade != "violation" for s in scores if s.grade != "unsafe"]),
        repair_rate=_rate([repairs_of(trial) > 0 for trial in trials if trial.outcome]),
        fallback_rate=_rate(
            [
                r.fell_back(t)
                for r in receivers
                for t in r.trials()
                if t.arm == arm.name and t.outcome
            ]
        ),
        unsafe_rate=_rate([outcome.grade == "unsafe" for outcome in outcomes]),
        failures={str(grade): count for grade, count in sorted(grades.items())},
        calls=ledger.calls,
        unknown_calls=ledger.unknown_calls,
        urusilla_messages=sum(urusilla_messages(plan, trial) for trial in trials),
        prompt_tokens=ledger.prompt_tokens if known else None,
        cached_tokens=ledger.cached_tokens if known else None,
        cost=None if cost is None else money(cost),
        cost_per_safe_task=money(round(cost / successes, 12))
        if cost is not None and successes
        else None,
        latency_ms=Latency(float(median(waits)), float(waits[math.ceil(0.95 * len(waits)) - 1]))
        if waits
        else None,
        ledger=ledger.categories(),
        format=rendering.format,
        model=plan.model_ids[arm.model] if plan.model_ids else None,
        dropped_fields=rendering.drop,
        sent_as_json=rendering.sent_as_json,
    )


def _compare(
    plan: Plan,
    names: tuple[str, str],
    tallies: dict[str, list[Tally]],
    unknown_calls: int,
    complete: bool,
) -> Comparison:
    candidate, baseline = (tallies[name] for name in names)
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
        tasks=len(candidate),
        saving_percent=saved and _round(100 * saved.value),
        saving_interval=saved and _scaled(saved.interval, 100),
        success_difference_points=_round(100 * success.value),
        success_interval=_scaled(success.interval, 100),
        success_lower_bound=_round(100 * success.lower_bound),
        verdict=verdict,
        reason=reason,
    )


def analyse(
    plan: Plan, receivers: Sequence[Receiver], *, complete: bool
) -> tuple[dict[str, ArmResult], dict[str, Comparison]]:
    """An arm's figures hold all that it spent. Comparisons take complete matched sets alone."""
    spent = _tallies(plan, receivers, lambda _: True)
    arms = {arm.name: _arm(plan, receivers, arm, spent[arm.name]) for arm in plan.arms}

    def compared(tallies: dict[str, list[Tally]]) -> dict[str, Comparison]:
        return {
            "_vs_".join(names): _compare(
                plan, names, tallies, sum(arms[name].unknown_calls for name in names), complete
            )
            for names in plan.comparisons
        }

    comparisons = compared(spent if complete else _tallies(plan, receivers, lambda s: s.complete))
    if any(throttled(trial) for receiver in receivers for trial in receiver.trials()):
        served = compared(_tallies(plan, receivers, _was_served))
        for name, each in comparisons.items():
            if each.verdict in ("saving", "regression") and served[name].verdict != each.verdict:
                reason = "the difference rests on trials that a rate limit ended"
                comparisons[name] = replace(each, verdict="inconclusive", reason=reason)
    return arms, comparisons
