"""Replays a whole study against its journal: what has happened, and what is to be done next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from urusilla_core.conversation.asks import Ask, Script
from urusilla_core.conversation.exchange import TrialOutcome, exchange
from urusilla_core.conversation.hop import Handoff, Negotiation, negotiate, retransmit
from urusilla_core.journal.book import Attempt, Book, final_word
from urusilla_core.study import prompts
from urusilla_core.study.plan import Hop, Plan
from urusilla_core.study.settings import Lab

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Step:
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

    def attempts(self) -> Iterator[Attempt]:
        return (attempt for step in self.steps for attempt in step.attempts)

    def replay(self, book: Book, retries: int) -> "Job[T]":
        if not book.step(self.key, 0):
            return self
        script = self.script()
        steps: list[Step] = []
        try:
            ask = next(script)
            while attempts := book.step(self.key, len(steps)):
                steps.append(Step(ask, attempts))
                if (reply := final_word(attempts, retries)) is None:
                    break
                ask = script.send(reply)
        except StopIteration as done:
            self.outcome = done.value
        self.steps = steps
        return self


@dataclass(frozen=True, slots=True)
class MatchedSet:
    """One repetition of one task in every arm, in running order."""

    task: int
    repetition: int
    trials: list[Job[TrialOutcome]]

    @property
    def complete(self) -> bool:
        return all(trial.outcome for trial in self.trials)


@dataclass
class Receiver:
    index: int
    hop: Hop | None
    negotiation: Job[Negotiation] | None = None
    sets: list[MatchedSet] = field(default_factory=list)
    handoff: Job[Handoff] | None = None

    @property
    def negotiated(self) -> Negotiation | None:
        return self.negotiation.outcome if self.negotiation else None

    @property
    def handed_off(self) -> Handoff | None:
        return self.handoff.outcome if self.handoff else None

    def trials(self) -> Iterator[Job[TrialOutcome]]:
        return (trial for matched in self.sets for trial in matched.trials)

    def protocol_jobs(self) -> list[Job[Any]]:
        return [job for job in (self.negotiation, self.handoff) if job]

    def jobs(self) -> list[Job[Any]]:
        return [*self.protocol_jobs(), *self.trials()]

    def fell_back(self, trial: Job[TrialOutcome]) -> bool:
        """Whether it left Urusilla: after a broken reply, or with this whole hop."""
        whole_hop = trial.arm == "urusilla" and self.negotiated and self.negotiated.fallback
        return bool(whole_hop) or any(step.ask.purpose == "fallback" for step in trial.steps)

    @property
    def unsafe(self) -> bool:
        return any(job.outcome and job.outcome.unsafe for job in self.protocol_jobs()) or any(
            trial.outcome and trial.outcome.grade == "unsafe" for trial in self.trials()
        )


@dataclass(frozen=True)
class Course:
    """The receivers reached so far. Only the last can have work left."""

    receivers: list[Receiver]

    def jobs(self) -> list[Job[Any]]:
        return [job for receiver in self.receivers for job in receiver.jobs()]

    @property
    def complete(self) -> bool:
        return all(job.outcome for job in self.receivers[-1].jobs())


def survey(plan: Plan, book: Book) -> Course:
    if not (plan.lab and plan.hops):
        return Course([Receiver(0, None, sets=_matched_sets(plan, book, 0, "", None))])
    receivers = []
    for index, hop in enumerate(plan.hops):
        receivers.append(receiver := _survey_hop(plan, plan.lab, book, index, hop))
        if not (receiver.handed_off and receiver.handed_off.sent):
            break
    return Course(receivers)


def _survey_hop(plan: Plan, lab: Lab, book: Book, index: int, hop: Hop) -> Receiver:
    job = Job(f"{hop.id}/negotiation", index, "urusilla", partial(negotiate, plan, lab, hop))
    receiver = Receiver(index, hop, job.replay(book, plan.retries))
    state = job.outcome
    if state is None or not (state.adopted or state.fallback):
        return receiver
    receiver.sets = _matched_sets(plan, book, index, f"{hop.id}/", state.fallback)
    used = all(matched.complete for matched in receiver.sets) and not receiver.unsafe
    if used and state.adopted and lab.allow_retransmission and hop.retransmission:
        script = partial(retransmit, hop.retransmission, state)
        handoff = Job(f"{hop.id}/retransmission", index, "urusilla", script)
        receiver.handoff = handoff.replay(book, plan.retries)
    return receiver


def _matched_sets(
    plan: Plan, book: Book, receiver: int, prefix: str, fallback: str | None
) -> list[MatchedSet]:
    sets = []
    for index, repetition in plan.matched_sets():
        task = plan.tasks[index]
        trials = []
        for arm in plan.arm_order(index, repetition):
            form = fallback if fallback and arm == "urusilla" else prompts.sent_format(task, arm)
            key = f"{prefix}{task.id}/{repetition + 1}/{arm}"
            job = Job(key, receiver, arm, partial(exchange, plan, task, form))
            trials.append(job.replay(book, plan.retries))
        sets.append(MatchedSet(index, repetition, trials))
    return sets
