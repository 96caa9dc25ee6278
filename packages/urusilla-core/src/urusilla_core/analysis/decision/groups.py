"""Whether an arm is worse on one tool or one agent, which its success over all tasks can hide."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, takewhile
from math import comb
from typing import NamedTuple, TypeVar

from urusilla_core.analysis.decision.statistics import chance_of_losing

Key = TypeVar("Key")
# With four looks before the last, the sign tests block a harmless arm in at most 4.4% of studies.
TO_BLOCK, TO_DROP_EARLY = 0.04, 0.001
FEWEST_CONVERSATIONS = 5  # an arm that lost every one of fewer could have done so by chance
_CALLS_LOST_OUTRIGHT, _FEW_LOSSES = 8, 0.15


class Match(NamedTuple):
    """A task that an arm and the baseline both answered, and the share of runs that each got."""

    conversation: Hashable
    ours: float
    theirs: float


def credibly_worse(groups: Mapping[Key, Sequence[Match]], level: float) -> list[Key]:
    """Sign tests, which share the error rate only as far as each could use it.

    A tool on which the arms never differ uses none, so many tools do not hide the harm to one.
    """
    signs = {key: _lost_and_differing(matches) for key, matches in groups.items()}
    chances = {key: chance_of_losing(*each) for key, each in signs.items()}
    return [
        key
        for key, chance in sorted(chances.items(), key=lambda each: each[1])
        if (
            chance <= level
            and sum(_attainable(differing, chance) for _, differing in signs.values()) <= level
        )
        or (level >= TO_BLOCK and _lost_outright(key, groups))
    ]


def _lost_outright(key: Key, groups: Mapping[Key, Sequence[Match]]) -> bool:
    """One conversation short of the sign test, but every call is lost, as few are elsewhere."""
    matches = groups[key]
    conversations = len({each.conversation for each in matches})
    if len(matches) < _CALLS_LOST_OUTRIGHT or conversations < FEWEST_CONVERSATIONS - 1:
        return False
    if any((each.ours, each.theirs) != (0, 1) for each in matches):
        return False
    others = [each for name, group in groups.items() if name != key for each in group]
    return sum(each.ours < each.theirs for each in others) <= _FEW_LOSSES * len(others)


def _lost_and_differing(matches: Sequence[Match]) -> tuple[int, int]:
    """In conversations, since the calls of one tend to fail together."""
    gains: dict[Hashable, float] = defaultdict(float)
    for each in matches:
        gains[each.conversation] += each.ours - each.theirs
    differing = [gain for gain in gains.values() if round(gain, 9)]
    return sum(gain < 0 for gain in differing), len(differing)


def _attainable(differing: int, bound: float) -> float:
    """How often chance alone gives a group with so many differences a p-value within `bound`."""
    tails = accumulate(comb(differing, wins) for wins in range(differing + 1))
    chances = (float(tail / 2**differing) for tail in tails)
    return max(takewhile(lambda chance: chance <= bound, chances), default=0)
