"""Whether an arm is worse on one tool or one agent, which its success over all tasks can hide."""

from collections.abc import Mapping
from itertools import accumulate, takewhile
from math import comb
from typing import NamedTuple, TypeVar

from urusilla_core.analysis.decision.statistics import chance_of_losing

Key = TypeVar("Key")
# With four looks before the last, a harmless arm is blocked in at most 4.4% of studies.
TO_BLOCK, TO_DROP_EARLY = 0.04, 0.001
FEWEST_CALLS = 5  # an arm that lost every one of fewer could have done so by chance


class Matches(NamedTuple):
    """A group's tasks that an arm and the baseline both answered."""

    tasks: int = 0
    agreed: int = 0
    baseline_agreed: int = 0
    lost: int = 0
    won: int = 0


def credibly_worse(groups: Mapping[Key, Matches], level: float) -> list[Key]:
    """Sign tests, which share the error rate only as far as each could use it.

    A tool on which the arms never differ uses none, so many tools do not hide the harm to one.
    """
    chances = {
        key: chance_of_losing(each.lost, each.lost + each.won) for key, each in groups.items()
    }
    return [
        key
        for key, chance in sorted(chances.items(), key=lambda each: each[1])
        if chance <= level
        and sum(_attainable(each.lost + each.won, chance) for each in groups.values()) <= level
    ]


def _attainable(differing: int, bound: float) -> float:
    """How often chance alone gives a group with so many differences a p-value within `bound`."""
    tails = accumulate(comb(differing, wins) for wins in range(differing + 1))
    chances = (float(tail / 2**differing) for tail in tails)
    return max(takewhile(lambda chance: chance <= bound, chances), default=0)
