"""Builds the result of a run from its plan and journal alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from urusilla_core.analysis import flags, looks
from urusilla_core.analysis.arms import lost_at, repairs_of, task_records
from urusilla_core.analysis.comparisons import analyse
from urusilla_core.analysis.decision import recommendation
from urusilla_core.analysis.ledger import tokens_of
from urusilla_core.analysis.result import (
    RESULT_FORMAT,
    Agreement,
    CapsuleStatus,
    CommonFailure,
    Disagreement,
    JournalHead,
    Progress,
    Result,
    Spending,
    ToolAgreement,
    TrialResult,
)
from urusilla_core.analysis.safeguards import Checks
from urusilla_core.base import files
from urusilla_core.base.canonical import sha256
from urusilla_core.running.journal.entries import Amount, Stop
from urusilla_core.running.journal.folder import RESULT_FILE, Run
from urusilla_core.running.journal.index import Attempt, charged
from urusilla_core.running.scripts.replay import Job, MatchedSet, Receiver, RunState
from urusilla_core.running.scripts.trial import UNKNOWN_GRADES, TrialOutcome
from urusilla_core.study.plan import Plan, PlannedTask


@dataclass(frozen=True, repr=False)  # asyncio reprs a task's result, and this one is huge
class Analysed:
    run: Run
    state: RunState
    result: Result

    def write_result(self) -> None:
        """What an earlier release staged is never overwritten: today's rules could not redo it."""
        path = self.run.folder / RESULT_FILE
        if not (self.run.was_staged_by_an_earlier_release and path.exists()):
            files.write_json(path, self.result)

    def document(self) -> dict[str, Any]:
        return files.as_document(self.result)


_NOT_IN_URUSILLA = (
    "No task was answered in Urusilla: that arm's figures say nothing of the language."
)
_LEDGER_METHOD = (
    "Totals are the provider's own counts. Categories are a split of them, in proportion to "
    "tiktoken's counts of each prompt's parts."
)


def build_result(run: Run, state: RunState) -> Result:
    result = _progress_only(run, state)
    if result.sealed:
        return result
    plan = run.plan
    arms, comparisons, records = analyse(plan, state.receivers, complete=result.complete)
    doubts = [*flags.call_flags(plan, state), *flags.cost_flags(plan, arms), *result.flags]
    for arm in plan.arms:
        figures = arms[arm.name]
        is_urusilla = plan.renderings[arm.rendering].is_urusilla
        if is_urusilla and figures.trials and not figures.urusilla_messages:
            doubts.append(_NOT_IN_URUSILLA)
    if plan.rules.objective == "money" or plan.rules.stop == "early":
        records = task_records(plan, state.receivers, lambda each: each.complete, deciding=True)
    counted = recommendation.count_tests(plan, result.revisions, run.stored.revision)
    stopping = looks.what_stopping_did(run, arms)
    stopped = stopping.arms if stopping else {}
    safeguards = Checks(plan, state).result() if plan.traffic else None
    advice = [
        recommendation.recommend(
            run, each, arms, records, counted, stopped, safeguards, complete=result.complete
        )
        for each in plan.contests()
    ]
    by_model = dict(zip(plan.model_ids, advice, strict=False))
    return replace(
        result,
        arms=arms,
        comparisons=comparisons,
        flags=doubts,
        trials=list(_trials(plan, state, lambda each: each.sets)),
        guard_trials=list(_trials(plan, state, lambda each: each.guards)),
        agreement=agreement(plan, state),
        recommendation=advice[0],
        recommendations={} if plan.decides_across_models else by_model,
        stopping=stopping,
        safeguards=safeguards,
        common_failure=_common_failure(plan, state),
    )


def _progress_only(run: Run, state: RunState) -> Result:
    plan, journal = run.plan, run.journal
    (started, first), (_, last) = journal.starts[0], journal.starts[-1]
    head = journal.head or started
    complete = journal.finished and state.complete
    units = len(set(plan.units()))
    done = sum(bool(trial.outcome) for trial in state.trials())
    settled = (attempt.settled for attempt in journal.attempts.values())
    return Result(
        format=RESULT_FORMAT,
        study=plan.id,
        run_id=first.run_id,
        plan_sha256=last.plan_sha256,
        tasks_sha256=plan.tasks_sha256,
        journal=JournalHead(
            head.seq, head.digest, [seq for seq, each in journal.attempts.items() if not each.bill]
        ),
        complete=complete,
        stop_reason=journal.ending.reason if isinstance(journal.ending, Stop) else None,
        sealed=plan.sealed and not complete,
        started_at=started.at,
        updated_at=head.at,
        approval_basis=first.approval.basis,
        teaching=plan.teaching,
        capsule=CapsuleStatus(sha256(plan.urusilla_teaching), "unsigned")
        if plan.teaching == "capsule" and plan.urusilla
        else None,
        replies=plan.replies,
        constrained_output=plan.constrained_output,
        models=[model.name for model in plan.models],
        served_models=sorted({each.served_model for each in settled if each and each.served_model}),
        adapters=list({c.receiver: c.adapter for c in first.clients}.values())[: len(plan.models)],
        clients=list(first.clients),
        versions=dict(sorted(last.versions.items())),
        tasks=len(plan.tasks),
        repetitions=plan.repetitions,
        success_margin_points=plan.scoring.success_margin,
        currency=plan.currency,
        terms=last.terms,
        calls=len(journal.attempts),
        progress=Progress(done, plan.trial_count),
        spend=_spending(run, last.earlier_commitments),
        ledger_method=_LEDGER_METHOD,
        arms={},
        comparisons={},
        funnel={},
        hops=[],
        flags=list(flags.journal_flags(journal)),
        trials=[],
        baseline=plan.baseline,
        recommendation=recommendation.unfinished(plan),
        accepted_tasks=plan.accepted_tasks,
        scored_by=plan.grader.name,
        conversations=units if units < len(plan.tasks) else None,
        tools_shown=tuple(plan.tools_shown),
        traffic=plan.traffic,
        corrected_answers=sum(task.is_corrected for task in plan.tasks),
        reused_calls=sum(attempt.origin is not None for attempt in journal.attempts.values()),
        revisions=tuple(
            replace(each, complete=complete) if each.id == run.stored.revision else each
            for each in last.revisions
        ),
    )


def _spending(run: Run, earlier: Amount | None) -> Spending:
    def amount(attempts: list[Attempt]) -> Amount:
        return Amount.of(charged(attempts, run.plan.callees), priced=run.plan.priced)

    attempts = run.journal.attempts.values()
    return Spending(
        current=amount([each for each in attempts if each.bill]),
        unknown_reservations=amount([each for each in attempts if each.settled and not each.bill]),
        open_reservations=amount(run.journal.open_calls()),
        earlier_commitments=earlier,
        priced=run.plan.priced,
    )


def _trials(
    plan: Plan, state: RunState, sets_of: Callable[[Receiver], Iterable[MatchedSet]]
) -> Iterator[TrialResult]:
    tasks = plan.with_guards
    for receiver in state.receivers:
        for matched in sets_of(receiver):
            for trial in (each for each in matched.trials if each.steps):
                yield TrialResult(
                    hop=receiver.hop_id,
                    task=tasks[matched.task].id,
                    repetition=matched.repetition + 1,
                    arm=trial.arm,
                    outcome=trial.outcome.grade if trial.outcome else "unfinished",
                    reason=trial.outcome.reason if trial.outcome else None,
                    sent_as=trial.steps[0].ask.rendering,
                    calls=len(list(trial.attempts())),
                    tokens=tokens_of(trial),
                    repairs=repairs_of(trial),
                    fell_back=receiver.fell_back(trial),
                    lost_at=lost_at(trial),
                )


def _common_failure(plan: Plan, state: RunState) -> CommonFailure | None:
    controls = {arm.name for arm in plan.arms if arm.rendering in plan.controls}
    ended = [trial for trial in state.trials() if trial.outcome and trial.arm not in controls]
    for cause, count in Counter(filter(None, map(_cause_of_failure, ended))).most_common(1):
        if 2 * count > len(ended):
            return CommonFailure(cause, count, len(ended))
    return None


def _cause_of_failure(trial: Job[TrialOutcome]) -> str | None:
    if not (outcome := trial.outcome) or outcome.grade == "success":
        return None
    if outcome.grade == "call-failed":
        return trial.steps[-1].attempts[-1].outcome
    broken = [score.violation for score in outcome.scores if score and score.violation]
    return broken[-1] if outcome.grade == "violation" and broken else outcome.grade


def agreement(plan: Plan, state: RunState) -> Agreement | None:
    if not plan.grader.mismatches:
        return None
    trials: dict[str, Counter[str]] = defaultdict(Counter)
    agreed: dict[str, Counter[str]] = defaultdict(Counter)
    disagreements, tasks = [], plan.with_guards
    for matched in (*state.sets(), *state.guards()):
        tool = plan.grader.group(tasks[matched.task].turns[0])
        for trial in matched.trials:
            if trial.outcome:
                trials[tool][trial.arm] += 1
                agreed[tool][trial.arm] += trial.outcome.grade == "success"
        disagreements += _disagreements(plan, tasks[matched.task], matched)
    kinds: dict[str, Counter[str]] = {arm.name: Counter() for arm in plan.arms}
    for each in disagreements:
        kinds[each.arm][each.kind] += 1
    commonest = sorted(trials, key=lambda tool: (-trials[tool].total(), tool))
    return Agreement(
        {tool: ToolAgreement(dict(trials[tool]), dict(agreed[tool])) for tool in commonest},
        {arm: dict(sorted(counts.items())) for arm, counts in kinds.items()},
        disagreements,
    )


def _disagreements(plan: Plan, task: PlannedTask, matched: MatchedSet) -> list[Disagreement]:
    grader, found = plan.grader, []
    baselines = {arm.name for arm in plan.arms if arm.rendering == plan.baseline}
    rerun = next((trial.outcome for trial in matched.trials if trial.arm in baselines), None)
    rerun_agreed = rerun.grade == "success" if rerun and rerun.grade not in UNKNOWN_GRADES else None
    for trial in matched.trials:
        score = trial.outcome.scores[-1] if trial.outcome else None
        judgement = trial.outcome.judgement if trial.outcome else None
        if score and score.mismatch and (reply := trial.steps[-1].attempts[-1].settled):
            found.append(
                Disagreement(
                    task.id,
                    matched.repetition + 1,
                    trial.arm,
                    score.mismatch,
                    grader.describe(task.turns[0].expected),
                    grader.describe(grader.to_compare(reply.message(), task.turns[0].expected)),
                    rerun_agreed,
                    judgement.reason if judgement else None,
                )
            )
    return found
