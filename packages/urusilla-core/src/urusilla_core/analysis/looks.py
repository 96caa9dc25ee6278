"""The looks of a study that may stop early: taking one, checking them, and what they saved."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from urusilla_core.analysis.arms import task_records
from urusilla_core.analysis.decision import groups, recommendation, stopping
from urusilla_core.analysis.result import ArmResult, StoppedArm, Stopping
from urusilla_core.analysis.safeguards import Checks
from urusilla_core.running.journal.entries import Look, StopCause
from urusilla_core.running.journal.folder import Run
from urusilla_core.running.scripts.replay import RunState, replay_looks
from urusilla_core.study.plan import Contest, money


def next_look(run: Run, state: RunState) -> Look:
    revisions = run.journal.starts[-1][1].revisions
    counted = recommendation.count_tests(run.plan, revisions, run.stored.revision)
    return _look(run, state, list(run.journal.looks.values()), counted)


def _look(run: Run, state: RunState, earlier: Sequence[Look], counted: tuple[int, int]) -> Look:
    plan, weighing, number = run.plan, recommendation.weighing_of(run, counted), len(earlier) + 1
    records = task_records(plan, state.receivers, lambda _: True, deciding=True)
    gone, stopped = stopped_arms(earlier), dict[str, StopCause]()
    doubts = stopping.NO_DOUBTS
    if plan.traffic:
        checks = Checks(plan, state)
        invents = checks.invents(groups.TO_DROP_EARLY)
        harmful = [*checks.shortfalls(groups.TO_DROP_EARLY)]
        harmful += [name for name, each in invents.items() if each.is_credible]
        suspect = [*checks.shortfalls(), *checks.invents()]
        doubts = stopping.Doubts(harmful, suspect, checks.unjudged())
    for baseline, *others in plan.contests():
        if baseline not in gone:
            candidates, controls = ([name for name in each if name not in gone] for each in others)
            running = Contest(baseline, candidates, controls)
            stopped |= stopping.arms_to_stop(running, records, weighing, number, doubts)
    return Look(number, counted, stopped)


def wrong_looks(run: Run) -> Iterator[int]:
    """The entries of the looks that do not follow from the trials before them.

    One that an earlier release took stands as it is: it followed from that release's rules.
    """
    earlier: list[Look] = []
    for seq, look in run.journal.looks.items():
        start = next(each for stamp, each in reversed(run.journal.starts) if stamp.seq < seq)
        if start.is_of_an_earlier_release:
            earlier.append(look)
            continue
        state = replay_looks(run.plan, run.journal, earlier)
        is_due = run.plan.rules.stop == "early" and state.look_is_due and min(look.counted) > 0
        if not is_due or look != _look(run, state, earlier, look.counted):
            yield seq
            return
        earlier.append(look)


def stopped_arms(looks: Sequence[Look]) -> dict[str, StoppedArm]:
    return {
        name: StoppedArm(look.number, cause)
        for look in looks
        for name, cause in look.stopped.items()
    }


def what_stopping_did(run: Run, arms: dict[str, ArmResult]) -> Stopping | None:
    """Each trial that was not sent is counted at the mean of its arm's."""
    plan, looks = run.plan, list(run.journal.looks.values())
    if plan.rules.stop != "early":
        return None
    stopped, planned = stopped_arms(looks), len(plan.tasks) * plan.repetitions
    spared = [(arms[name], planned - arms[name].trials) for name in arms if name in stopped]
    spared = [(arm, trials) for arm, trials in spared if trials and arm.trials]
    tokens = cost = None
    if all(arm.total_tokens is not None for arm, _ in spared):
        tokens = round(sum(arm.known_tokens * trials / arm.trials for arm, trials in spared))
        costs = (Decimal(arm.cost or 0) * trials / arm.trials for arm, trials in spared)
        cost = money(round(sum(costs, Decimal(0)), 6)) if plan.arms_are_priced else None
    return Stopping(len(looks), stopped, sum(trials for _, trials in spared), tokens, cost)
