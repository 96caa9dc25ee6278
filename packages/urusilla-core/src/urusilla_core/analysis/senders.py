"""Where a trial with a model as sender was lost, and what writing and reading each cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

from urusilla_core.analysis.ledger import ledger_of
from urusilla_core.analysis.result import LostAt, SenderResult, Share
from urusilla_core.running.journal.entries import Reading
from urusilla_core.running.scripts.replay import Job
from urusilla_core.running.scripts.trial import TrialOutcome
from urusilla_core.study.plan import Plan, money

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
        jobs = (
            replace(
                trial, steps=[s for s in trial.steps if (s.ask.purpose == "write") == is_writing]
            )
            for trial in trials
        )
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
