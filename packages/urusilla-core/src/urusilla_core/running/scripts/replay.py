"""Replays a whole study against its journal: what has happened, and what is to be done next."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from urusilla_core.running.journal.entries import Look, Reading
from urusilla_core.running.journal.index import Attempt, JournalIndex, final_outcome
from urusilla_core.running.scripts.asks import Ask, Playback, Script
from urusilla_core.running.scripts.trial import TrialOutcome, ask_the_judge, trial
from urusilla_core.study import judging
from urusilla_core.study.judging import Judgement
from urusilla_core.study.plan import Plan

T = TypeVar("T")
JUDGE = "(judge)"  # in place of an arm's name


class Step(Struct, frozen=True):
    ask: Ask
    attempts: Sequence[Attempt]


@dataclass(slots=True)
class Job(Generic[T]):
    """One script, with the steps of it that the journal holds."""

    key: str
    receiver: int
    arm: str
    script: Callable[[], Script[T]]
    steps: Sequence[Step] = ()
    outcome: T | None = None
    readings: tuple[Reading, ...] = ()
    judging: Sequence[Step] = ()  # they follow `steps`, and are no part of what the arm costs
    is_shared: bool = False  # it has the baseline's key and calls, and makes none of its own

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for step in self.steps for attempt in step.attempts)

    def only(self, wanted: Callable[[Ask], bool]) -> "Job[T]":
        return replace(self, steps=[step for step in self.steps if wanted(step.ask)])

    def uninterrupted(self) -> "Job[T]":
        """Without the attempts that were sent again because a run was killed.

        They may have been billed, but say nothing of what the arm costs.
        """
        steps = [
            Step(
                step.ask,
                [*(a for a in step.attempts[:-1] if a.outcome != "lost"), step.attempts[-1]],
            )
            for step in self.steps
        ]
        return replace(self, steps=steps)

    def replay(self, journal: JournalIndex, retries: int) -> "Job[T]":
        if not journal.step(self.key, 0):
            return self
        playback, steps = Playback(self.script()), []
        while playback.ask and (attempts := journal.step(self.key, playback.step)):
            steps.append(Step(playback.ask, attempts))
            if (reply := final_outcome(attempts, retries)) is None:
                break
            playback.answer(reply)
        self.steps = [step for step in steps if step.ask.purpose != "judge"]
        self.judging = steps[len(self.steps) :]
        self.outcome = playback.outcome
        self.readings = journal.readings.get(self.key, ())
        return self


class MatchedSet(Struct, frozen=True):
    """One repetition of one task in every arm, in running order."""

    task: int
    repetition: int
    trials: list[Job[TrialOutcome]]

    @property
    def complete(self) -> bool:
        return all(trial.outcome for trial in self.trials)


_SetsOf = Callable[..., list[MatchedSet]]


@dataclass
class Receiver:
    """One model's part of a run."""

    index: int
    sets: list[MatchedSet] = field(default_factory=list)
    guards: list[MatchedSet] = field(default_factory=list)  # only for each group's own test

    @property
    def hop_id(self) -> str | None:
        return None

    def trials(self) -> Iterator[Job[TrialOutcome]]:
        return (trial for matched in self.sets for trial in matched.trials)

    def side_jobs(self) -> list[Job[Any]]:
        """Conversations that belong to no task, and are charged to an arm all the same."""
        return []

    def jobs(self) -> list[Job[Any]]:
        return [*self.side_jobs(), *self.trials()]

    def fell_back(self, trial: Job[TrialOutcome]) -> bool:
        return any(step.ask.purpose == "fallback" for step in trial.steps)


@dataclass(frozen=True)
class RunState:
    receivers: Sequence[Receiver]
    may_grow: bool = False  # whether finishing these jobs can bring more
    ends_in_a_look: bool = False
    judge_test: Sequence[Job[Judgement]] = ()

    def jobs(self) -> list[Job[Any]]:
        """Each that makes calls."""
        guards = (trial for matched in self.guards() for trial in matched.trials)
        own = (job for receiver in self.receivers for job in receiver.jobs())
        jobs: list[Job[Any]] = [*self.judge_test, *guards, *own]
        return [job for job in jobs if not job.is_shared]

    def guards(self) -> Iterator[MatchedSet]:
        return (matched for receiver in self.receivers for matched in receiver.guards)

    def sets(self) -> Iterator[MatchedSet]:
        return (matched for receiver in self.receivers for matched in receiver.sets)

    def trials(self) -> Iterator[Job[TrialOutcome]]:
        return (trial for matched in self.sets() for trial in matched.trials)

    @property
    def complete(self) -> bool:
        return not self.ends_in_a_look and all(job.outcome for job in self.jobs())

    @property
    def look_is_due(self) -> bool:
        return self.ends_in_a_look and all(job.outcome for job in self.jobs())


def replay(plan: Plan, journal: JournalIndex) -> RunState:
    if plan.rules.stop == "early":
        return replay_looks(plan, journal, list(journal.looks.values()))
    return every_trial(plan, journal)


def replay_looks(plan: Plan, journal: JournalIndex, looks: Sequence[Look]) -> RunState:
    """The trials up to the look after these. An arm that one of them stopped has no later trial."""
    state, sets_of = _begun(plan, journal)
    stopped: set[str] = set()
    for tasks, look in zip(plan.stages(), [*looks, None], strict=False):
        chosen = [(task, each) for task in tasks for each in range(plan.repetitions)]
        for each in state.receivers:
            each.sets += sets_of(each.index, chosen=chosen, stopped=stopped)
        if look is None:
            state = replace(state, may_grow=True, ends_in_a_look=True)
            break
        stopped |= look.stopped.keys()
        if all(arm.name in stopped for arm in plan.arms):
            break
    return _with_guards(plan, state, sets_of, until=min(journal.looks) if looks else None)


def every_trial(plan: Plan, journal: JournalIndex) -> RunState:
    """As if no arm stopped early."""
    state, sets_of = _begun(plan, journal)
    for each in state.receivers:
        each.sets = sets_of(each.index)
    return _with_guards(plan, state, sets_of)


def _begun(plan: Plan, journal: JournalIndex) -> tuple[RunState, _SetsOf]:
    """Trials ask the judge unless it is known to have failed its test."""
    test = _judge_test(plan, journal)
    has_judge = bool(plan.judge) and judge_passed(plan, test) is not False
    state = RunState([Receiver(index) for index in range(len(plan.models))], judge_test=test)
    return state, partial(matched_sets, plan, journal, has_judge=has_judge)


def _with_guards(
    plan: Plan, state: RunState, sets_of: _SetsOf, until: int | None = None
) -> RunState:
    """A task of the sample that runs early as a guard leaves the guards when its own turn comes.

    Guards run before the first look. Once that is taken, `until` is its entry, and no more begin.
    """

    def is_in_time(job: Job[TrialOutcome]) -> bool:
        return until is None or any(attempt.seq < until for attempt in job.attempts())

    chosen = [(task, 0) for task in plan.guards()] if plan.traffic else []
    controls = {arm.name for arm in plan.arms if arm.rendering in plan.controls}
    for receiver in state.receivers if chosen else ():
        counted = {(each.task, job.arm) for each in receiver.sets for job in each.trials}
        for each in sets_of(receiver.index, chosen=chosen, stopped=controls):
            uncounted = (job for job in each.trials if (each.task, job.arm) not in counted)
            if trials := list(filter(is_in_time, uncounted)):
                receiver.guards.append(MatchedSet(each.task, 0, trials))
    return state


def _judge_test(plan: Plan, journal: JournalIndex) -> list[Job[Judgement]]:
    tasks, jobs = plan.with_guards, list[Job[Judgement]]()
    for pair in plan.judge.test if plan.judge else ():
        key = f"{tasks[pair.task].id}/{len(jobs) + 1}/{JUDGE}"
        script = partial(ask_the_judge, plan, tasks[pair.task], pair.text)
        jobs.append(Job(key, 0, JUDGE, script).replay(journal, plan.retries))
    return jobs


def judge_passed(plan: Plan, test: Sequence[Job[Judgement]]) -> bool | None:
    """None until its test has ended."""
    answers = [job.outcome for job in test if job.outcome]
    if not plan.judge or len(answers) < len(test):
        return None
    return judging.has_passed(plan.judge.test, answers)


def matched_sets(
    plan: Plan,
    journal: JournalIndex,
    receiver: int,
    prefix: str = "",
    sent_instead: Mapping[str, str] | None = None,
    *,
    chosen: Iterable[tuple[int, int]] | None = None,
    stopped: Collection[str] = (),
    has_judge: bool = False,
) -> list[MatchedSet]:
    """`sent_instead` names another rendering for some arms. `chosen` are tasks and repetitions."""
    arms = {arm.rendering: arm for arm in plan.arms_of(receiver) if arm.name not in stopped}
    if not arms:
        return []
    sets, instead, tasks = [], sent_instead or {}, plan.with_guards
    baseline = next(arm for arm in plan.arms_of(receiver) if arm.rendering == plan.baseline)
    if chosen is None:
        chosen = ((i, each) for each in range(plan.repetitions) for i in range(len(plan.tasks)))
    for index, repetition in chosen:
        task, trials = tasks[index], []
        for arm in (arms[name] for name in plan.arm_order(index, repetition) if name in arms):
            rendering = instead.get(arm.name) or task.rendering_for(arm)
            is_shared = rendering in task.unchanged
            key = f"{prefix}{task.id}/{repetition + 1}/{(baseline if is_shared else arm).name}"
            script = partial(trial, plan, task, arm, rendering, has_judge=has_judge)
            job = Job(key, receiver, arm.name, script, is_shared=is_shared)
            trials.append(job.replay(journal, plan.retries))
        sets.append(MatchedSet(index, repetition, trials))
    return sets
