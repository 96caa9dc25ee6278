"""Finds finished calls again by what was asked, so that no call is paid for twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.running.journal.entries import Origin, Reused, lost
from urusilla_core.running.journal.folder import Run
from urusilla_core.running.journal.index import Attempt, JournalIndex, final_outcome
from urusilla_core.running.scripts.asks import Ask, Playback
from urusilla_core.running.scripts.replay import Job, MatchedSet, RunState, every_trial
from urusilla_core.study.plan import Plan


@dataclass(slots=True)
class _Sent:
    attempt: Attempt
    run: str
    retries: int  # the most that any revision allowed it
    excused: bool


@dataclass(slots=True, eq=False)
class _EarlierCall:
    """One step of one trial, with every request that any revision made for it."""

    requests: dict[str, _Sent] = field(default_factory=dict)  # by id
    jobs: set[str] = field(default_factory=set)
    endpoints: set[str] = field(default_factory=set)
    taken: bool = False

    def is_answered(self) -> bool:
        return any(sent.attempt.outcome == "reply" for sent in self.requests.values())


@dataclass
class Reuse:
    entries: list[Reused] = field(default_factory=list)
    new_calls: int = 0  # that a run without faults or further repairs would send
    elsewhere: Counter[str] = field(default_factory=Counter)  # matches at another base_url
    # The task's index and the arm, of each first repetition that asks something new.
    fresh: set[tuple[int, str]] = field(default_factory=set)


def find_reusable(plan: Plan, journal: JournalIndex, runs: Iterable[Run]) -> Reuse:
    """`runs` are the study's other runs through the same adapter, oldest first."""
    usable = [run for run in runs if run.plan.seed == plan.seed and not run.plan.is_chain]
    return _Matcher(plan, journal, [] if plan.is_preregistered else usable).match()


def _jobs(state: RunState) -> Iterator[tuple[Job[Any], MatchedSet]]:
    """Each that makes calls. The judge's test is of no task."""
    yield from ((job, MatchedSet(-1, 0, [])) for job in state.judge_test)
    for matched in (*state.guards(), *state.sets()):
        yield from ((trial, matched) for trial in matched.trials if not trial.is_shared)


def _what_was_asked(plan: Plan, job: Job[Any], ask: Ask, digest: str, repetition: int) -> object:
    constraint = ask.response_format(plan)
    identity = ask.as_sent_to(plan, plan.models[job.receiver]).identity()
    return identity, digest, constraint and canonical.minified(constraint), repetition


class _Matcher:
    def __init__(self, plan: Plan, journal: JournalIndex, runs: list[Run]) -> None:
        self._plan = plan
        self._journal = journal
        self._tasks = plan.with_guards
        self._reuse = Reuse()
        self._by_id: dict[str, _EarlierCall] = {}
        self._by_question: dict[object, list[_EarlierCall]] = defaultdict(list)
        for run in runs:
            self._gather(run)
        for attempt in journal.attempts.values():
            if call := self._by_id.get(attempt.id):
                call.taken = True

    def _gather(self, run: Run) -> None:
        plan = run.plan
        for job, matched in _jobs(every_trial(plan, run.journal)):
            for step in (*job.steps, *job.judging):
                first = step.attempts[0]
                if (call := self._by_id.get(first.id)) is None:
                    call = self._by_id[first.id] = _EarlierCall()
                    digest = first.call.request_sha256
                    asked = _what_was_asked(plan, job, step.ask, digest, matched.repetition)
                    self._by_question[asked].append(call)
                call.jobs.add(job.key)
                call.endpoints.add(plan.callees[first.call.receiver].base_url.rstrip("/"))
                for attempt in step.attempts:
                    sent = _Sent(attempt, run.folder.name, plan.retries, attempt.excused)
                    sent = call.requests.setdefault(attempt.id, sent)
                    sent.retries = max(sent.retries, plan.retries)
                    sent.excused |= attempt.excused

    def match(self) -> Reuse:
        """Where trials ask the same, each takes back its own call before any takes another's."""
        waiting = []
        for job, matched in _jobs(every_trial(self._plan, self._journal)):
            walk = self._walk(job, matched)
            if next(walk, False):
                waiting.append(walk)
        for walk in waiting:
            next(walk, False)
        return self._reuse

    def _walk(self, job: Job[Any], matched: MatchedSet) -> Iterator[bool]:
        """Plays one trial on earlier calls. It pauses once, before it looks beyond its own."""
        playback, any_trial, repetition = Playback(job.script()), False, matched.repetition
        plan, tasks = self._plan, self._tasks
        while ask := playback.ask:
            attempts = list(self._journal.step(job.key, playback.step))
            call = self._by_id.get(attempts[0].id) if attempts else None
            if not attempts and self._by_question:
                call = self._take(job, ask, repetition, any_trial)
                if call is None and not any_trial:
                    yield (any_trial := True)
                    call = self._take(job, ask, repetition, any_trial)
            if call:
                held = {each.id for each in attempts}
                attempts += self._bring(call, job, playback.step, ask, held)
            if (outcome := final_outcome(attempts, self._plan.retries)) is None:
                is_of_a_task = ask.purpose != "judge"
                is_judged = is_of_a_task and plan.judge and tasks[matched.task].has_prose
                self._reuse.new_calls += 1 + ask.calls_after + bool(is_judged)
                if is_of_a_task and matched.task < len(plan.tasks) and not (attempts or repetition):
                    self._reuse.fresh.add((matched.task, job.arm))
                return
            playback.answer(outcome)

    def _take(
        self, job: Job[Any], ask: Ask, repetition: int, any_trial: bool
    ) -> _EarlierCall | None:
        asked = _what_was_asked(self._plan, job, ask, ask.digest(), repetition)
        same = [c for c in self._by_question.get(asked, ()) if not c.taken]
        endpoints = self._plan.callees[ask.receiver(job.receiver)].endpoints()
        usable = [c for c in same if c.endpoints & endpoints and (any_trial or job.key in c.jobs)]
        if not usable:
            if any_trial and same:
                self._reuse.elsewhere[min(same[-1].endpoints)] += 1
            return None
        # Several are left only where the first release paid again. Take the last that was answered.
        call = max(reversed(usable), key=_EarlierCall.is_answered)
        call.taken = True
        return call

    def _bring(
        self, call: _EarlierCall, job: Job[Any], step: int, ask: Ask, held: set[str]
    ) -> Iterator[Attempt]:
        plan = self._plan
        worst = ask.reservation(plan, plan.models[job.receiver])
        for sent in sorted(call.requests.values(), key=lambda each: each.attempt.at):
            attempt = sent.attempt
            if attempt.id in held:
                continue
            settled = attempt.settled or lost(attempt.seq)
            settled_at = attempt.settled_at or attempt.at
            entry = Reused(
                replace(
                    attempt.call,
                    job=job.key,
                    step=step,
                    receiver=ask.receiver(job.receiver),
                    reserved_tokens=worst.tokens,
                    reserved_cost=worst.cost if plan.priced else None,
                ),
                settled,
                attempt.origin
                or Origin(sent.run, attempt.session, attempt.id, attempt.at, settled_at),
                # A rejection is not retried within a run, but raising `retries` asks for that.
                sent.excused or (settled.outcome == "rejected" and plan.retries > sent.retries),
            )
            self._reuse.entries.append(entry)
            yield self._journal.attempt_from(entry)
