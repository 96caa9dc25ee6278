"""What each side of a rollout would pay if it had all the traffic.

Conversations keep a cache warm for one another, so a side pays for misses that the whole app would
not have. Only an agent's opening call in a conversation depends on others. This reads the
provider's counts and the calls' times, and so needs no text and no rule of the provider's.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from urusilla_core.chat.caching import DAY, FIVE_MINUTES, HOUR
from urusilla_core.traffic.comparison.sides import Opening, Spent

_LIFETIMES = (FIVE_MINUTES, HOUR / 2, HOUR, DAY)  # that providers' caches have
_ABOUT_EQUAL = 0.05  # from a half


class _Call(NamedTuple):
    opening: Opening
    conversation: Spent
    # How many of the lifetimes had passed since its own side's last call, and since anyone's.
    own_pause: int
    any_pause: int


def project(conversations: Sequence[Spent]) -> None:
    """Sets what each would save, in two ways, since the log cannot always show which is right."""
    by_stratum = defaultdict(list)
    for each in conversations:
        by_stratum[each.stratum].append(each)
    shares = {stratum: _share(members) for stratum, members in by_stratum.items()}
    groups: dict[tuple[object, str], dict[bool, list[_Call]]] = defaultdict(
        lambda: {False: [], True: []}
    )
    for call in _in_order(conversations):
        stratum = call.conversation.stratum
        is_large = (call.conversation.side == "policy") == (shares[stratum] > 0.5)
        groups[stratum, call.opening.caller][is_large].append(call)
    for (stratum, _), sides in groups.items():
        small, large = sides[False], sides[True]
        small_reads, large_reads = _if_busier(small, large), _if_busier(large, small)
        is_unequal = abs(shares[stratum] - 0.5) > _ABOUT_EQUAL
        if is_unequal and any(each.own_pause == 0 for each in small):
            small_reads = small_reads[0], _if_as_warm(small, large, large_reads[0])
        for calls, reads in (large, large_reads), (small, small_reads):
            for call, likely, otherwise in zip(calls, *reads, strict=True):
                call.conversation.billed.likely_saved += call.opening.saved_by(likely)
                call.conversation.billed.otherwise_saved += call.opening.saved_by(otherwise)


def _share(members: list[Spent]) -> float:
    rollout = members[0].rollout
    return rollout.share if rollout else fmean(each.side == "policy" for each in members)


def _in_order(conversations: Sequence[Spent]) -> Iterator[_Call]:
    openings = [(opening, each) for each in conversations for opening in each.openings]
    latest: dict[object, float] = {}
    for opening, conversation in sorted(openings, key=lambda each: each[0].at):
        own, anyone = (opening.caller, conversation.side), opening.caller
        # The log's first call falls on one side by chance, and its cold start comes only once.
        pauses = opening.at - latest.get(own, -math.inf), opening.at - latest.get(anyone, math.inf)
        yield _Call(opening, conversation, *(bisect_right(_LIFETIMES, each) for each in pauses))
        for key in own, anyone:
            latest[key] = max(latest.get(key, 0), opening.until)


def _if_busier(side: list[_Call], other: list[_Call]) -> tuple[list[float], list[float]]:
    """The tokens that each call would read, if the other side's calls had been its own side's.

    That is what its side reads after so short a pause. Where the side never had one, the first
    list holds a guess, and the second what it reads after longer pauses.
    """
    by_pause = defaultdict(list)
    for each in side:
        by_pause[each.own_pause].append(each.opening.cached)
    usual = {pause: fmean(reads) for pause, reads in by_pause.items()}
    others_parts = defaultdict[int, float](float)
    for opening, _, pause, _ in other:
        others_parts[pause] = max(others_parts[pause], opening.cached / opening.prompt)
    likely, least = [], []
    for opening, _, own_pause, any_pause in side:
        seen = max([opening.cached, *(usual.get(n, 0) for n in range(any_pause, own_pause))])
        guess = 0.0
        if any_pause not in usual and any_pause < own_pause:
            guess = opening.prompt * others_parts[any_pause]
            if opening.written and not any_pause:
                guess = opening.cached + opening.written
        least.append(min(seen, opening.prompt))
        likely.append(min(max(seen, guess), opening.prompt))
    return likely, least


def _if_as_warm(small: list[_Call], large: list[_Call], large_reads: list[float]) -> list[float]:
    """The tokens that each call would read, if it came as near its best as the large side does.

    Where each tenant has a prompt of its own, a busy side is warmer than its pauses would say.
    Where the large side reads nothing, any call that soon follows another may be at its best.
    """
    reads, best = [each.opening.cached for each in small], _at_best(small)
    if any(large_reads) and (large_best := sum(_at_best(large))):
        warmth = sum(large_reads) / large_best
    else:
        warmth = fmean(each.any_pause == 0 for each in small)
    room = sum(best) - sum(reads)
    gained = min(max((warmth * sum(best) - sum(reads)) / room, 0), 1) if room else 0
    return [read + gained * (most - read) for read, most in zip(reads, best, strict=True)]


def _at_best(side: list[_Call]) -> list[float]:
    most = max((each.opening.most_to_read for each in side), default=0)
    return [min(most, each.opening.prompt) for each in side]
