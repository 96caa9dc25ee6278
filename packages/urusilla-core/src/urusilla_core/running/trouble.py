"""Tells a provider's trouble from one prompt's, by how the failures fall.

Failures that run across tasks and arms with no reply between them are a quota, an outage or a wrong
setting. They are excused: they keep their cost, and their trials are tried again.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from urusilla_core.running.journal.entries import FREE, STOPS_THE_RUN, Settled
from urusilla_core.running.journal.index import Attempt, JournalIndex
from urusilla_core.running.wire import failures
from urusilla_core.study.plan import Plan
from urusilla_core.study.settings.tables import Model

_MOST_FAILURES = 16
_MOST_FAILURES_OF_ONE_TASK = 20


@dataclass(frozen=True)
class _Failure:
    attempt: Attempt
    settled: Settled
    was_excused: bool  # before, for the same call
    is_its_own: bool  # it failed again, although the provider had answered others meanwhile

    @property
    def task(self) -> str:
        return self.attempt.call.job.rsplit("/", 2)[0]

    @property
    def arm(self) -> str:
        return self.attempt.call.job.rpartition("/")[2]


@dataclass
class _Streak:
    failures: list[_Failure] = field(default_factory=list)

    def spread(self) -> tuple[int, int, int]:
        """Over how many calls, tasks and arms."""
        open_ = [each for each in self.failures if not each.is_its_own]
        calls = {(each.attempt.call.job, each.attempt.call.step) for each in open_}
        return len(calls), len({each.task for each in open_}), len({each.arm for each in open_})

    def is_too_long(self) -> bool:
        if len(self.failures) < _MOST_FAILURES:
            return False
        calls, tasks, _ = self.spread()
        count = sum(not each.is_its_own for each in self.failures)
        return calls > 1 and count >= (_MOST_FAILURES if tasks > 1 else _MOST_FAILURES_OF_ONE_TASK)


class Watchdog:
    """Fed one model's settled requests, in order."""

    def __init__(self, plan: Plan, journal: JournalIndex) -> None:
        self._plan = plan
        self._journal = journal
        self._streak = _Streak()
        self._by_arm: dict[str, _Streak] = defaultdict(_Streak)  # of calls that may be billed
        self._passing: set[tuple[str, str]] = set()  # failures that replies followed
        self._last_reply = 0
        self.to_excuse: list[Attempt] = []

    def see(self, attempt: Attempt) -> Settled | None:
        """Returns the failure, if it is the one that should stop the run."""
        if (settled := attempt.settled) is None or settled.outcome == "lost":
            return None
        if settled.outcome == "reply":
            self._last_reply = attempt.seq
            self._by_arm.pop(attempt.call.job.rpartition("/")[2], None)
            self._recovered()
            return None
        if attempt.origin:
            return None
        failure = self._failure(attempt, settled)
        streaks = [self._streak]
        if settled.outcome not in FREE:
            streaks.append(self._by_arm[failure.arm])
        for streak in streaks:
            streak.failures.append(failure)
        too_long = [streak for streak in streaks if streak.is_too_long()]
        for streak in too_long:
            self._excuse(streak)
        return settled if too_long else None

    def end_of_session(self) -> Settled | None:
        """Returns the last failure, if nothing shows that the provider still works."""
        streak = self._streak
        self._streak = _Streak()
        self._by_arm.clear()
        if not (streak.failures and self._may_be_the_providers(streak)):
            return None
        self._excuse(streak)
        return streak.failures[-1].settled

    def _failure(self, attempt: Attempt, settled: Settled) -> _Failure:
        tries = self._journal.step(attempt.call.job, attempt.call.step)
        excused = [each for each in tries if each.excused and each.seq < attempt.seq]
        is_repeated = bool(excused) and (
            self._last_reply > excused[0].seq
            or (self._last_reply > 0 and failures.is_about_one_prompt(settled.error))
        )
        # An error that may pass needs a further round before it is taken for the prompt's own.
        is_settled = settled.outcome == "rejected" or len(excused) > self._plan.retries + 1
        is_own = is_repeated and is_settled and settled.status not in failures.UNAVAILABLE
        return _Failure(attempt, settled, bool(excused), is_own)

    def _is_widespread(self, streak: _Streak) -> bool:
        _, tasks, arms = streak.spread()
        return tasks > 1 and arms >= min(2, len(self._plan.first_order))

    def _recovered(self) -> None:
        if not (streak := self._streak).failures:
            return
        self._streak = _Streak()
        self._passing |= {(each.arm, each.settled.outcome) for each in streak.failures}
        # With no retries, the user has asked that a call which may have been billed is not resent.
        may_resend = self._plan.retries or all(f.settled.outcome in FREE for f in streak.failures)
        is_outage = self._is_widespread(streak) and streak.spread()[0] > 2
        if is_outage and may_resend and not _all_about_their_prompts(streak):
            self._excuse(streak)

    def _may_be_the_providers(self, streak: _Streak) -> bool:
        found = streak.failures
        # In a chain, a receiver that does not respond is itself a finding.
        if not self._last_reply and not self._plan.is_chain:
            return True
        at_fault = {each.task for each in found if each.is_its_own}
        if all(each.task in at_fault for each in found) or _all_about_their_prompts(streak):
            return False
        if self._is_widespread(streak) or any(f.settled.outcome in STOPS_THE_RUN for f in found):
            return True
        # One task, or one arm. Unless this has been seen to pass, it is tried once more.
        if (
            all(
                (each.arm, each.settled.outcome) in self._passing and not each.was_excused
                for each in found
            )
            and streak.spread()[2] == 1
        ):
            return False
        if any(each.settled.status in failures.UNAVAILABLE for each in found):
            return len(found) > 1 or found[0].settled.outcome != "throttled"
        return len(found) > 1 and not all(each.was_excused for each in found)

    def _excuse(self, streak: _Streak) -> None:
        self.to_excuse += [each.attempt for each in streak.failures]


def _all_about_their_prompts(streak: _Streak) -> bool:
    return all(failures.is_about_one_prompt(each.settled.error) for each in streak.failures)


def review(plan: Plan, journal: JournalIndex) -> tuple[list[int], str | None]:
    """The calls that are still to be excused, and why the last session's end stops the run."""
    calls: set[int] = set()
    reason = None
    for receiver, model in enumerate(plan.callees):
        watchdog, trouble = Watchdog(plan, journal), None
        own = (each for each in journal.attempts.values() if each.call.receiver == receiver)
        for _, session in groupby(own, lambda each: each.session):
            for attempt in session:
                watchdog.see(attempt)
            trouble = watchdog.end_of_session()
        newly = {each.seq for each in _unanswered(journal, watchdog.to_excuse)}
        calls |= newly
        reason = reason or (diagnosis(model, trouble) if trouble and newly else None)
    return sorted(calls), reason


def _unanswered(journal: JournalIndex, attempts: list[Attempt]) -> Iterator[Attempt]:
    for attempt in attempts:
        last = journal.step(attempt.call.job, attempt.call.step)[-1]
        if attempt.uses_a_try and last.outcome != "reply":
            yield attempt


def diagnosis(model: Model, settled: Settled) -> str:
    """In the provider's own words, with the likeliest remedy."""
    if settled.outcome == "unreached":
        return (
            f"Cannot reach {model.base_url} ({settled.error}). Start the server, or correct "
            "`base_url`."
        )
    if settled.outcome == "timeout":
        return (
            f"Calls to {model.name} keep timing out. If it is only slow, raise `timeout_s` under "
            f"[model], which is {model.timeout_s:g}."
        )
    verb = "turned {} away" if settled.outcome == "blocked" else "keeps failing calls to {}"
    status = f"HTTP {settled.status}: " if settled.status else ""
    return (
        f"{model.base_url} {verb.format(model.name)} ({status}{settled.error}). "
        f"{_advice(model, settled)}"
    )


def _advice(model: Model, settled: Settled) -> str:
    error, status = (settled.error or "").lower(), settled.status or 0
    if settled.outcome not in FREE:
        return "That looks like an outage. Try again later."
    key = model.api_key_env or "the client, or set `api_key_env`"
    remedies = {
        ("schema", "response_format"): "Simplify `answer_schema`, or set `constrained_output` to "
        '"json" or false.',
        ("tokens is too large",): "Lower `max_output_tokens` under [model], or a sender's "
        "`sender_output_tokens`.",
        (
            "max_completion_tokens",
        ): 'Set output_limit_field = "max_completion_tokens" under [model].',
        ("temperature",): "Remove `temperature` from [model].",
        ("system",): 'If the model takes no system message, set system = "" in study.toml.',
        ("api key", "api_key"): f"Check the key in {key}.",
        ("quota", "credit", "limit", "cap "): "Check the account's credit and limits, or wait.",
    }
    for words, remedy in remedies.items():
        if any(word in error for word in words):
            return remedy
    if status in (401, 403):
        return f"Check the key in {key}."
    if status in (402, 429):
        return "Check the account's credit and limits, or wait."
    if settled.outcome == "blocked":
        return "Check `name` and `base_url` under [model]."
    return "Check the account and [model]. If these tasks alone cause it, remove them."
