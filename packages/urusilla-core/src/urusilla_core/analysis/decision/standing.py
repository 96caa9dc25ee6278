"""What the tasks show about one candidate against the baseline, whatever the unknown calls cost."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from urusilla_core.analysis.decision import statistics
from urusilla_core.analysis.decision.statistics import SuccessDifference, Tally
from urusilla_core.base.intervals import MOST_RISK, TWO_SIDED, Interval

_NEARLY_EVERY = 0.9
_MOST_TRIALS = 0.5  # a baseline that succeeds in fewer leaves too much room for a gain
Standing = Literal[
    "switch", "switch-with-risk", "less-safe", "less-successful", "dearer", "open", "unjudged"
]
QUALIFYING = ("switch", "switch-with-risk")


class TaskRecord(NamedTuple):
    """One task in one arm, or one conversation's tasks, summed over their repetitions."""

    tokens: float  # that are known
    successes: int
    trials: int
    reserved: float = 0  # for its calls of unknown cost
    unanswered: int = 0  # trials that ended without a reply
    unsafe: int = 0
    tasks: int = 1


Pair = tuple[Sequence[TaskRecord], Sequence[TaskRecord]]


class Evidence(NamedTuple):
    standing: Standing
    saving: Interval
    success_at_worst: float
    success_at_best: float


def tests_at(candidates: int, look: int) -> int:
    """What the error rate is divided by. Dividing by the look alone lets false passes pile up."""
    return candidates * look**2


def tallies(records: Sequence[TaskRecord], *, with_reserved: bool = False) -> list[Tally]:
    return [
        Tally(r.tokens + r.reserved if with_reserved else r.tokens, r.successes, r.trials, r.tasks)
        for r in records
    ]


def answered(candidate: Sequence[TaskRecord], baseline: Sequence[TaskRecord]) -> Pair:
    kept = [
        (c, b) for c, b in zip(candidate, baseline, strict=True) if not c.unanswered + b.unanswered
    ]
    return [c for c, _ in kept], [b for _, b in kept]


def samples(candidate: Sequence[TaskRecord], baseline: Sequence[TaskRecord]) -> Iterator[Pair]:
    """All units, and also the answered ones alone if the provider left some unanswered."""
    yield candidate, baseline
    if any(each.unanswered for each in (*candidate, *baseline)):
        yield answered(candidate, baseline)


def in_common(candidate: Sequence[TaskRecord], baseline: Sequence[TaskRecord]) -> Pair:
    """The units that both ran. An arm that stopped early ran the first ones."""
    return candidate[: len(baseline)], baseline[: len(candidate)]


def _intervals(
    candidate: Sequence[TaskRecord], baseline: Sequence[TaskRecord], tests: float
) -> tuple[list[Interval], list[SuccessDifference]]:
    """Of the saving and of success: for each sample, at both extremes of the unknown calls."""
    savings, successes = [], []
    for ours, theirs in samples(candidate, baseline):
        is_exact = not any(each.reserved for each in (*ours, *theirs))
        for ours_high in (True,) if is_exact else (True, False):
            extreme = (
                tallies(ours, with_reserved=ours_high),
                tallies(theirs, with_reserved=not ours_high),
            )
            savings.append(statistics.saving_interval(*extreme, tests))
        successes.append(
            statistics.success_difference(*extreme, tests)
            if ours
            else SuccessDifference(0, (-1, 1), -1)
        )
    return savings, successes


def _mostly_loses(ours: Sequence[TaskRecord], theirs: Sequence[TaskRecord]) -> bool:
    """A loss that is plain to see is no mere risk, although the interval may still hold zero."""
    gains = [a.successes - b.successes for a, b in zip(ours, theirs, strict=True)]
    # A task's repetitions may only repeat one reply, so they count as one.
    repetitions = max((each.trials // each.tasks for each in ours), default=1) or 1
    lost, won = (sum(max(sign * gain, 0) for gain in gains) // repetitions for sign in (-1, 1))
    return statistics.chance_of_losing(lost, lost + won) <= TWO_SIDED


def _is_outspent(ours: Sequence[TaskRecord], theirs: Sequence[TaskRecord], tests: float) -> bool:
    """It spent more on nearly every task, and succeeded no more often.

    Only a gain in success that nothing has hinted at could then make it the cheaper one.
    """
    extra = [a.tokens - b.tokens - b.reserved for a, b in zip(ours, theirs, strict=True)]
    dearer = sum(each > 0 for each in extra)
    successes, baseline_successes = (sum(r.successes for r in arm) for arm in (ours, theirs))
    return (
        baseline_successes >= max(successes, _MOST_TRIALS * sum(r.trials for r in theirs))
        and sum(extra) > 0
        and dearer >= _NEARLY_EVERY * len(extra)
        and statistics.chance_of_losing(dearer, len(extra)) <= TWO_SIDED / tests
    )


class Weighing(NamedTuple):
    """How a decision weighs a candidate."""

    margin: float
    tests: float  # what the error rate is divided by
    in_money: bool = False
    # At the looks of a study that may stop early: `tests` for an arm that never differed.
    flawless_tests: float | None = None
    revisions: int = 1  # that showed results on more data, which `tests` counts too

    @property
    def candidates(self) -> float:
        return self.tests / tests_at(1, self.revisions)

    def weigh(self, candidate: Sequence[TaskRecord], baseline: Sequence[TaskRecord]) -> Evidence:
        """A finding must hold whatever the unknown calls cost, and with and without the tasks that
        the provider left unanswered."""
        ours, theirs = in_common(candidate, baseline)
        savings, successes = _intervals(ours, theirs, self.tests)
        saving = min(low for low, _ in savings), max(high for _, high in savings)
        at_worst = self._at_worst(ours, theirs, min(each.lower_bound for each in successes))
        best_cases = [each.interval[1] for each in successes]
        # More successes can lower the cost of each, and still not pay for a larger bill.
        is_larger = sum(e.tokens for e in ours) > sum(e.tokens + e.reserved for e in theirs)
        raises_bill = self.in_money and is_larger

        standing: Standing = "open"
        if sum(each.unsafe for each in ours) > sum(each.unsafe for each in theirs):
            standing = "less-safe"
        elif saving[0] > 0 and at_worst >= -self.margin:
            standing = "dearer" if raises_bill else "switch"
        elif max(best_cases) < 0:
            standing = "less-successful"
        elif saving[1] < 0 or raises_bill:
            standing = "dearer"
        elif saving[0] > 0 and min(best_cases) >= 0 and at_worst >= -MOST_RISK:
            standing = "switch-with-risk"
            if _mostly_loses(*answered(ours, theirs)):
                standing = "less-successful"
        elif all(_is_outspent(*pair, self.tests) for pair in samples(ours, theirs)):
            standing = "dearer"
        return Evidence(standing, saving, at_worst, max(best_cases))

    def _at_worst(
        self, ours: Sequence[TaskRecord], theirs: Sequence[TaskRecord], t_bound: float
    ) -> float:
        if not ours:
            return t_bound
        arms = tallies(ours), tallies(theirs)
        if self.flawless_tests is None:
            exact = statistics.exact_bound(*arms, self.tests, self.candidates)
            # At a fixed size it only overrules a pass.
            return exact if exact < -self.margin <= t_bound else t_bound
        exact = statistics.exact_bound(*arms, self.tests)
        is_all_answered = len(answered(ours, theirs)[0]) == len(theirs)
        if is_all_answered and not any(statistics.success_differences(*arms)):
            among_all = statistics.flawless_bound(len(theirs), self.flawless_tests)
            # Only an outright pass needs the exact bound to hold for all candidates together.
            if self.margin < MOST_RISK and min(exact, t_bound) >= -MOST_RISK:
                among_all = max(among_all, -MOST_RISK)
            return min(exact, among_all)
        return min(exact, t_bound)
