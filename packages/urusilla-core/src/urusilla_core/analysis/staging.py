"""Builds the result of a run from its plan and journal alone."""

from collections.abc import Iterator

from msgspec.structs import replace

from urusilla_core.analysis import flags, funnel
from urusilla_core.analysis.arms import analyse, repairs_of
from urusilla_core.analysis.ledger import tokens_of
from urusilla_core.analysis.result import (
    RESULT_FORMAT,
    CapsuleStatus,
    JournalHead,
    Progress,
    Result,
    Spending,
    TrialResult,
)
from urusilla_core.canonical import sha256
from urusilla_core.conversation.course import Course
from urusilla_core.journal.book import Attempt, charged
from urusilla_core.journal.entries import Amount, Finish, Stop
from urusilla_core.journal.folder import Run
from urusilla_core.study.plan import Plan, digest_of

_LEDGER_METHOD = (
    "Totals are the provider's own counts. Categories are a split of them, in proportion to "
    "tiktoken's counts of each prompt's parts."
)


def build_result(run: Run, course: Course) -> Result:
    result = _progress_only(run, course)
    if result.sealed:
        return result
    plan = run.plan
    arms, comparisons = analyse(plan, course.receivers, complete=result.complete)
    hops = [funnel.hop_result(run, each, each.hop) for each in course.receivers if each.hop]
    doubts = [*flags.call_flags(plan, course), *result.flags]
    if arms["urusilla"].trials and not arms["urusilla"].urusilla_messages:
        doubts.append(
            "No task was answered in Urusilla: that arm's figures say nothing of the language."
        )
    return replace(
        result,
        arms=arms,
        comparisons=comparisons,
        hops=hops,
        funnel=funnel.funnel(hops, plan.hops[-1].id) if hops else {},
        flags=doubts,
        trials=list(_trials(plan, course)),
    )


def _progress_only(run: Run, course: Course) -> Result:
    plan, book = run.plan, run.book
    (started, first), (_, last) = book.starts[0], book.starts[-1]
    head = book.head or started
    complete = isinstance(book.ending, Finish) and course.complete
    done = sum(bool(trial.outcome) for each in course.receivers for trial in each.trials())
    settled = (attempt.settled for attempt in book.attempts.values())
    return Result(
        format=RESULT_FORMAT,
        study=plan.id,
        run_id=first.run_id,
        plan_sha256=last.plan_sha256,
        tasks_sha256=tasks_digest(plan),
        journal=JournalHead(
            head.seq, head.digest, [seq for seq, each in book.attempts.items() if not each.bill]
        ),
        complete=complete,
        stop_reason=book.ending.reason if isinstance(book.ending, Stop) else None,
        sealed=plan.sealed and not complete,
        started_at=started.at,
        updated_at=head.at,
        approval_basis=first.approval.basis,
        teaching=plan.teaching,
        capsule=CapsuleStatus(sha256(plan.teaching_text), "unsigned")
        if plan.teaching == "capsule"
        else None,
        replies=plan.replies,
        constrained_output=plan.constrained_output,
        models=[model.name for model in plan.models],
        served_models=sorted({each.served_model for each in settled if each and each.served_model}),
        adapters=list({client.receiver: client.adapter for client in first.clients}.values()),
        clients=list(first.clients),
        versions=dict(sorted(last.versions.items())),
        tasks=len(plan.tasks),
        repetitions=plan.repetitions,
        success_margin_points=plan.scoring.success_margin,
        currency=plan.currency,
        terms=last.terms,
        calls=len(book.attempts),
        progress=Progress(done, plan.trial_count),
        spend=_spending(run, last.earlier_commitments),
        ledger_method=_LEDGER_METHOD,
        arms={},
        comparisons={},
        funnel={},
        hops=[],
        flags=list(flags.journal_flags(book)),
        trials=[],
    )


def tasks_digest(plan: Plan) -> str:
    """Equal for two plans whose baseline messages, contracts and scoring are the same."""
    tasks = [
        [[t.messages["raw"], t.messages["json"], t.expected, t.forbidden] for t in task.turns]
        for task in plan.tasks
    ]
    return digest_of([tasks, [contract.schema for contract in plan.contracts], plan.scoring])


def _spending(run: Run, earlier: Amount | None) -> Spending:
    def amount(attempts: list[Attempt]) -> Amount:
        return Amount.of(charged(attempts, run.plan.models), priced=run.plan.priced)

    attempts = run.book.attempts.values()
    return Spending(
        current=amount([each for each in attempts if each.bill]),
        unknown_reservations=amount([each for each in attempts if each.settled and not each.bill]),
        open_reservations=amount(run.book.open_calls()),
        earlier_commitments=earlier,
        priced=run.plan.priced,
    )


def _trials(plan: Plan, course: Course) -> Iterator[TrialResult]:
    for receiver in course.receivers:
        for matched in receiver.sets:
            for trial in (each for each in matched.trials if each.steps):
                yield TrialResult(
                    hop=receiver.hop.id if receiver.hop else None,
                    task=plan.tasks[matched.task].id,
                    repetition=matched.repetition + 1,
                    arm=trial.arm,
                    outcome=trial.outcome.grade if trial.outcome else "unfinished",
                    reason=trial.outcome.reason if trial.outcome else None,
                    sent_as=trial.steps[0].ask.form,
                    calls=sum(len(step.attempts) for step in trial.steps),
                    tokens=tokens_of(trial),
                    repairs=repairs_of(trial),
                    fell_back=receiver.fell_back(trial),
                )
