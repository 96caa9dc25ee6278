"""Each arm's figures, and with a model as sender, where its trials were lost."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from itertools import filterfalse
from statistics import median
from typing import Any, get_args

from msgspec.structs import replace

from urusilla_core.analysis import projection
from urusilla_core.analysis.decision import statistics
from urusilla_core.analysis.decision.standing import TaskRecord
from urusilla_core.analysis.decision.statistics import Tally
from urusilla_core.analysis.ledger import PARTS, ledger_of
from urusilla_core.analysis.result import (
    ArmResult,
    Bounds,
    Latency,
    LostAt,
    SenderResult,
    Share,
    rounded,
)
from urusilla_core.base.intervals import Interval
from urusilla_core.running.journal.entries import Reading
from urusilla_core.running.scripts.replay import Job, MatchedSet, Receiver
from urusilla_core.running.scripts.trial import UNKNOWN_GRADES, TrialOutcome
from urusilla_core.study.plan import Arm, Plan, money


def scaled(interval: Interval | None, factor: float = 1) -> Interval | None:
    return interval and (rounded(interval[0] * factor), rounded(interval[1] * factor))


def _rate(observations: Sequence[bool]) -> float | None:
    return rounded(sum(observations) / len(observations)) if observations else None


def repairs_of(trial: Job[TrialOutcome]) -> int:
    return [step.ask.purpose for step in trial.steps].count("repair")


def urusilla_messages(plan: Plan, trial: Job[TrialOutcome]) -> int:
    """Task messages in Urusilla that a model answered."""
    return sum(
        step.ask.purpose == "task"
        and plan.renderings[step.ask.rendering].is_urusilla
        and any(each.outcome == "reply" for each in step.attempts)
        for step in trial.steps
    )


def is_faithful(trial: Job[TrialOutcome]) -> bool:
    """Whether it succeeded in the format that it began in."""
    outcome = trial.outcome
    return outcome is not None and outcome.grade == "success" and not outcome.fallback_cause


def throttled(trial: Job[TrialOutcome]) -> bool:
    """Whether a rate limit ended it, which says nothing of its format."""
    is_unanswered = trial.outcome is not None and trial.outcome.grade == "call-failed"
    return is_unanswered and trial.steps[-1].attempts[-1].outcome == "throttled"


def task_records(
    plan: Plan,
    receivers: Sequence[Receiver],
    wanted: Callable[[MatchedSet], bool],
    *,
    deciding: bool = False,
) -> dict[str, list[TaskRecord]]:
    """The started trials of the wanted sets, by unit. An arm's side jobs are spread over them.

    With `deciding`, they hold what the decision counts, which may be money.
    """
    in_money = deciding and plan.rules.objective == "money"
    by_task: dict[str, dict[int, TaskRecord]] = {arm.name: {} for arm in plan.arms}
    for matched in (each for receiver in receivers for each in receiver.sets if wanted(each)):
        for started in (each for each in matched.trials if each.steps):
            trial = started.uninterrupted() if deciding and plan.rules.stop == "early" else started
            known, reserved = _known_and_reserved(trial)
            if in_money:
                known, reserved = projection.millionths(plan, matched, trial)
            grade = trial.outcome.grade if trial.outcome else None
            record = TaskRecord(
                known, grade == "success", 1, reserved, grade in UNKNOWN_GRADES, grade == "unsafe"
            )
            if earlier := by_task[trial.arm].get(matched.task):
                record = _summed(earlier, record)._replace(tasks=1)
            by_task[trial.arm][matched.task] = record
    units = plan.units()
    records = {arm: _by_unit(tasks, units) for arm, tasks in by_task.items()}
    for job in (job for receiver in receivers for job in receiver.side_jobs()):
        known, reserved = (
            projection.millionths(plan, None, job) if in_money else _known_and_reserved(job)
        )
        tasks = len(records[job.arm])
        records[job.arm] = [
            r._replace(tokens=r.tokens + known / tasks, reserved=r.reserved + reserved / tasks)
            for r in records[job.arm]
        ]
    return records


def _summed(one: TaskRecord, other: TaskRecord) -> TaskRecord:
    return TaskRecord._make(map(operator.add, one, other))


def _by_unit(by_task: dict[int, TaskRecord], units: list[int]) -> list[TaskRecord]:
    merged: dict[int, TaskRecord] = {}
    for task, record in by_task.items():
        earlier = merged.get(units[task])
        merged[units[task]] = _summed(earlier, record) if earlier else record
    return list(merged.values())


def _known_and_reserved(job: Job[Any]) -> tuple[float, float]:
    known = reserved = 0
    for attempt in job.attempts():
        if attempt.bill:
            known += attempt.bill.total
        else:
            reserved += attempt.call.reserved_tokens
    return known, reserved


def _failed(job: Job[Any]) -> bool:
    return isinstance(job.outcome, TrialOutcome) and job.outcome.grade != "success"


def arm_result(
    plan: Plan, receivers: Sequence[Receiver], arm: Arm, tallies: list[Tally]
) -> ArmResult:
    jobs = [job for receiver in receivers for job in receiver.jobs() if job.arm == arm.name]
    own_trials = [(r, job) for r in receivers for job in r.trials() if job.arm == arm.name]
    trials = [job for _, job in own_trials]
    outcomes = [trial.outcome for trial in trials if trial.outcome]
    grades = Counter(outcome.grade for outcome in outcomes)
    successes = grades.pop("success", 0)
    ledger = ledger_of(plan, filterfalse(_failed, jobs))
    parts = ledger.parts()
    ledger_of(plan, filter(_failed, jobs), onto=ledger)
    parts["failed_trials"] = ledger.known_tokens - parts.total()
    repaired = [trial.outcome for trial in trials if trial.outcome and repairs_of(trial)]
    full_price = ledger.uncached_cost
    known = ledger.total is not None
    per_task = statistics.cost(tallies) if known else None
    cost = ledger.known_cost if known else None
    settled = (attempt.settled for job in jobs for attempt in job.attempts())
    waits = sorted(each.latency_ms or 0 for each in settled if each and each.outcome == "reply")
    scores = [score for outcome in outcomes for score in outcome.scores if score]
    rendering = plan.renderings[arm.rendering]
    policy = plan.policy_of(arm) if plan.grader.replays_calls else None
    return ArmResult(
        trials=len(outcomes),
        safe_successes=successes,
        total_tokens=ledger.total,
        tokens_per_safe_task=per_task and rounded(per_task.value),
        tokens_per_safe_task_interval=per_task and scaled(per_task.interval),
        token_bounds=None
        if known
        else Bounds(ledger.known_tokens, ledger.known_tokens + ledger.reserved_tokens),
        success_rate=_rate([outcome.grade == "success" for outcome in outcomes]),
        success_interval=scaled(statistics.success_interval(tallies)) if tallies else None,
        parse_rate=_rate([s.grade != "violation" for s in scores if s.grade != "unsafe"]),
        repair_rate=rounded(len(repaired) / len(outcomes)) if outcomes else None,
        fallback_rate=_rate([r.fell_back(trial) for r, trial in own_trials if trial.outcome]),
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
        left_unchanged=rendering.left_unchanged,
        own_teaching=rendering.teaching if policy and rendering.has_own_teaching else None,
        tokens_by_part={name: parts[name] for name in PARTS if parts[name]},
        repairs_tried=len(repaired),
        repairs_worked=sum(outcome.grade == "success" for outcome in repaired),
        unknown_causes=dict(sorted(ledger.unknown_causes.items())),
        provider_cost=money(ledger.provider_cost) if known and ledger.provider_cost else None,
        uncached_cost=money(full_price) if plan.arms_are_priced and known else None,
        cost_bounds=(money(full_price), money(full_price + ledger.reserved_cost))
        if plan.arms_are_priced and not known
        else None,
        sender=sender_result(plan, trials) if rendering.sender_teaching else None,
        policy=policy,
        projected=projection.projected(plan, receivers, arm),
    )


def with_money(plan: Plan, arms: dict[str, ArmResult]) -> dict[str, ArmResult]:
    def exact(name: str) -> Decimal | None:
        ends = arms[name].cost_per_million()
        return ends[0] if ends and arms[name].expected_cost else None

    baselines = {name: each.baseline for each in plan.contests() for name in each.arms}
    priced = {}
    for arm in plan.arms:
        ours, theirs = exact(arm.name), exact(baselines[arm.name])
        priced[arm.name] = replace(
            arms[arm.name],
            saving_per_million_safe_tasks=None
            if ours is None or theirs is None
            else money(theirs - ours),
        )
    return priced


_BLAME: dict[Reading, LostAt] = {
    "broke-format": "sender-format",
    "changed-facts": "sender-facts",
    "not-judged": "unknown",
    "faithful": "receiver",
}


def _readings(trial: Job[TrialOutcome]) -> Sequence[Reading]:
    """A run that was killed has not yet read its messages back."""
    written = trial.outcome.written if trial.outcome else ()
    return trial.readings if len(trial.readings) == len(written) else ["not-judged"] * len(written)


def lost_at(trial: Job[TrialOutcome]) -> LostAt | None:
    """By the worst message that the receiver had when it first failed."""
    outcome = trial.outcome
    if not (outcome and outcome.written) or outcome.grade in ("success", "call-failed"):
        return None
    pairs = zip(outcome.written, _readings(trial), strict=True)
    seen = [reading for written, reading in pairs if not written.follows_failure]
    if trial.steps[-1].ask.purpose == "write":  # it called a tool
        seen.append("broke-format")
    return _BLAME[min(seen, key=get_args(Reading).index)] if seen else None


def sender_result(plan: Plan, trials: Sequence[Job[TrialOutcome]]) -> SenderResult:
    def share(*, is_writing: bool) -> Share:
        jobs = (trial.only(lambda ask: (ask.purpose == "write") == is_writing) for trial in trials)
        ledger = ledger_of(plan, jobs)
        cost = None if ledger.total is None else ledger.known_cost
        return Share(ledger.total, None if cost is None else money(cost))

    written = (each for trial in trials if trial.outcome for each in trial.outcome.written)
    return SenderResult(
        writing=share(is_writing=True),
        reading=share(is_writing=False),
        messages=_sorted(Counter(each for trial in trials for each in _readings(trial))),
        cut_off=sum(each.is_cut_off for each in written),
        lost_at=_sorted(Counter(place for trial in trials if (place := lost_at(trial)))),
    )


def _sorted(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items()))
