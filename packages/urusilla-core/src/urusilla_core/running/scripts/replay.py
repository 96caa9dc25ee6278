"""Replays a whole study against its journal: what has happened, and what is to be done next."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from urusilla_core.running.journal.entries import Look, Reading
from urusilla_core.running.journal.index import Attempt, JournalIndex, final_outcome
from urusilla_core.running.scripts.asks import Ask, Playback, Script
from urusilla_core.running.scripts.trial import TrialOutcome, trial
from urusilla_core.study.plan import Plan

T = TypeVar("T")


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
        self.steps = steps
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


@dataclass
class Receiver:
    """One model's part of a run."""

    index: int
    sets: list[MatchedSet] = field(default_factory=list)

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

    def jobs(self) -> list[Job[Any]]:
        return [job for receiver in self.receivers for job in receiver.jobs()]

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
    receivers, stopped = [Receiver(i) for i in range(len(plan.models))], set[str]()
    for tasks, look in zip(plan.stages(), [*looks, None], strict=False):
        chosen = [(task, each) for task in tasks for each in range(plan.repetitions)]
        for each in receivers:
            each.sets += matched_sets(plan, journal, each.index, chosen=chosen, stopped=stopped)
        if look is None:
            return RunState(receivers, may_grow=True, ends_in_a_look=True)
        stopped |= look.stopped.keys()
        if all(arm.name in stopped for arm in plan.arms):
            break
    return RunState(receivers)


def every_trial(plan: Plan, journal: JournalIndex) -> RunState:
    """As if no arm stopped early."""
    return RunState([Receiver(i, matched_sets(plan, journal, i)) for i in range(len(plan.models))])


def matched_sets(
    plan: Plan,
    journal: JournalIndex,
    receiver: int,
    prefix: str = "",
    sent_instead: Mapping[str, str] | None = None,
    *,
    chosen: Iterable[tuple[int, int]] | None = None,
    stopped: Collection[str] = (),
) -> list[MatchedSet]:
    """`sent_instead` names another rendering for some arms. `chosen` are tasks and repetitions."""
    arms = {arm.rendering: arm for arm in plan.arms_of(receiver) if arm.name not in stopped}
    if not arms:
        return []
    sets, instead = [], sent_instead or {}
    if chosen is None:
        chosen = ((i, each) for each in range(plan.repetitions) for i in range(len(plan.tasks)))
    for index, repetition in chosen:
        task, trials = plan.tasks[index], []
        for arm in (arms[name] for name in plan.arm_order(index, repetition) if name in arms):
            rendering = instead.get(arm.name) or task.rendering_for(arm)
            key = f"{prefix}{task.id}/{repetition + 1}/{arm.name}"
            job = Job(key, receiver, arm.name, partial(trial, plan, task, arm, rendering))
            trials.append(job.replay(journal, plan.retries))
        sets.append(MatchedSet(index, repetition, trials))
    return sets
