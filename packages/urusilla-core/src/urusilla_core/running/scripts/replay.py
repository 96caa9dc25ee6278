"""Replays a whole study against its journal: what has happened, and what is to be done next."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from urusilla_core.running.journal.entries import Reading
from urusilla_core.running.journal.index import Attempt, JournalIndex, final_outcome
from urusilla_core.running.scripts.asks import Ask, Script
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

    def replay(self, journal: JournalIndex, retries: int) -> "Job[T]":
        if not journal.step(self.key, 0):
            return self
        script = self.script()
        steps: list[Step] = []
        try:
            ask = next(script)
            while attempts := journal.step(self.key, len(steps)):
                steps.append(Step(ask, attempts))
                if (reply := final_outcome(attempts, retries)) is None:
                    break
                ask = script.send(reply)
        except StopIteration as done:
            self.outcome = done.value
        self.steps, self.readings = steps, journal.readings.get(self.key, ())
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

    def jobs(self) -> list[Job[Any]]:
        return [job for receiver in self.receivers for job in receiver.jobs()]

    def trials(self) -> Iterator[Job[TrialOutcome]]:
        return (trial for receiver in self.receivers for trial in receiver.trials())

    @property
    def complete(self) -> bool:
        return all(job.outcome for job in self.jobs())


def replay(plan: Plan, journal: JournalIndex) -> RunState:
    return RunState([Receiver(i, matched_sets(plan, journal, i)) for i in range(len(plan.models))])


def matched_sets(
    plan: Plan,
    journal: JournalIndex,
    receiver: int,
    prefix: str = "",
    sent_instead: Mapping[str, str] | None = None,
) -> list[MatchedSet]:
    """`sent_instead` names another rendering for some arms."""
    arms = {arm.rendering: arm for arm in plan.arms_of(receiver)}
    sets, instead = [], sent_instead or {}
    for index, repetition in plan.matched_sets():
        task, trials = plan.tasks[index], []
        for arm in (arms[name] for name in plan.arm_order(index, repetition)):
            rendering = instead.get(arm.name) or task.rendering_for(arm)
            key = f"{prefix}{task.id}/{repetition + 1}/{arm.name}"
            job = Job(key, receiver, arm.name, partial(trial, plan, task, arm, rendering))
            trials.append(job.replay(journal, plan.retries))
        sets.append(MatchedSet(index, repetition, trials))
    return sets
