"""Which arms stop at a look: the losers at once, and all once a winner has crossed its bound."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from urusilla_core.analysis.decision.standing import (
    TaskRecord,
    Weighing,
    in_common,
    samples,
    tallies,
    tests_at,
)
from urusilla_core.analysis.decision.statistics import ONE_SIDED, sign_score
from urusilla_core.base.intervals import TWO_SIDED
from urusilla_core.running.journal.entries import StopCause
from urusilla_core.study.plan import LOOKS, Contest

ABOUT_AS_WELL = 0.9  # of the baseline's successes
_DROPPING_TAIL = 0.005
# O'Brien and Fleming's last bound for these five looks, over that of a single look.
_LAST_BOUND = 1.733 / 1.645
_LEAST_TAIL = 1e-10  # beyond which floating point cannot follow


class Doubts(NamedTuple):
    """Candidates that the safeguards hold against, by name."""

    harmful: Collection[str] = ()  # on some tool, beyond doubt
    suspect: Collection[str] = ()  # likewise, unless further tasks clear them
    unjudged: Collection[str] = ()


NO_DOUBTS = Doubts()


def at_look(weighing: Weighing, number: int) -> Weighing:
    """A winner must be far ahead early on, which leaves nearly all of the error rate to the end."""
    # An arm without a loss at the last look had none at the one before, so the two share a bound.
    if_flawless = len(LOOKS) if number == len(LOOKS) - 1 else number
    tests, flawless_tests = (_tests_at(weighing.tests, each) for each in (number, if_flawless))
    if number == len(LOOKS):  # nor had it a loss in an earlier revision
        flawless_tests = _tests_at(weighing.tests / tests_at(1, weighing.revisions), number)
    return weighing._replace(tests=tests, flawless_tests=flawless_tests)


def _tests_at(tests: float, number: int) -> float:
    normal = NormalDist()
    z = -normal.inv_cdf(ONE_SIDED / tests) * _LAST_BOUND / math.sqrt(LOOKS[number - 1])
    return ONE_SIDED / max(normal.cdf(-z), _LEAST_TAIL)


def for_dropping(weighing: Weighing) -> Weighing:
    return weighing._replace(tests=TWO_SIDED / _DROPPING_TAIL)


def arms_to_stop(
    running: Contest,
    records: Mapping[str, Sequence[TaskRecord]],
    weighing: Weighing,
    number: int,
    doubts: Doubts = NO_DOUBTS,
) -> dict[str, StopCause]:
    """`running` holds the arms that no earlier look stopped."""
    if number == len(LOOKS):
        return dict.fromkeys(running.arms, "finished")
    baseline, stopped = records[running.baseline], dict[str, StopCause]()
    for name in running.candidates:
        if name in doubts.harmful or _is_less_successful(records[name], baseline):
            stopped[name] = "less-successful"
        elif for_dropping(weighing).weigh(records[name], baseline).saving[1] < 0:
            stopped[name] = "dearer"
    is_unproven = bool(running.controls) and not _shows_harm(records[running.controls[0]], baseline)
    if not is_unproven:
        stopped |= dict.fromkeys(running.controls, "harm-is-seen")
    rest = sorted(
        (name for name in running.candidates if name not in stopped),
        key=lambda name: _cost_of_a_success(records[name]),
    )
    standings = {
        name: at_look(weighing, number).weigh(records[name], baseline).standing for name in rest
    } | {name: "open" for name in rest if name in doubts.suspect}
    # An unjudged arm cannot be advised. It runs until it is known what a judge would be worth.
    if advisable := [name for name in rest if name not in doubts.unjudged]:
        rest = advisable
    # A cheaper arm that is still open may yet win, so only the cheapest safe one can end it.
    has_winner = next((standings[n] for n in rest if standings[n] != "less-safe"), None) == "switch"
    if (has_winner and not is_unproven) or (running.candidates and not rest):
        return {name: stopped.get(name, "decided") for name in running.arms}
    return stopped


def _is_less_successful(arm: Sequence[TaskRecord], baseline: Sequence[TaskRecord]) -> bool:
    bound = NormalDist().inv_cdf(_DROPPING_TAIL)
    return all(
        sign_score(tallies(ours), tallies(theirs)) < bound
        for ours, theirs in samples(*in_common(arm, baseline))
    )


def _shows_harm(control: Sequence[TaskRecord], baseline: Sequence[TaskRecord]) -> bool:
    ours, theirs = (sum(each.successes for each in arm) for arm in in_common(control, baseline))
    return _is_less_successful(control, baseline) and ours < ABOUT_AS_WELL * theirs


def _cost_of_a_success(records: Sequence[TaskRecord]) -> float:
    successes = sum(each.successes for each in records)
    return sum(each.tokens for each in records) / successes if successes else math.inf
