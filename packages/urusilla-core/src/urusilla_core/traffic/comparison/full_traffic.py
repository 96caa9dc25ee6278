"""What each side of a rollout would pay if it had all the traffic.

Conversations keep a cache warm for one another, so the side with few of them pays for misses that
the whole app would not have. Only an agent's opening call in a conversation depends on others.
This reads the provider's counts and the calls' times, and so needs no text.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from urusilla_core.traffic.comparison.sides import Opening, Spent

_ABOUT_EQUAL = 0.1  # from a half: such sides are as warm as each other, and are judged as billed


@dataclass(slots=True)
class _Call:
    opening: Opening
    conversation: Spent
    follows_own_side: bool  # soon enough after another call to find its cache warm
    follows_any: bool


def project(conversations: Sequence[Spent]) -> None:
    """Sets what each would save, in two ways, since the log cannot always show which is right."""
    by_stratum = defaultdict(list)
    for each in conversations:
        by_stratum[each.stratum].append(each)
    groups: dict[object, dict[bool, list[_Call]]] = defaultdict(lambda: {False: [], True: []})
    shares = {stratum: _share(members) for stratum, members in by_stratum.items()}
    for call in _in_order(conversations):
        stratum = call.conversation.stratum
        if abs(shares[stratum] - 0.5) > _ABOUT_EQUAL + 1e-9:
            is_large = (call.conversation.side == "policy") == (shares[stratum] > 0.5)
            groups[stratum, call.opening.caller][is_large].append(call)
    for sides in groups.values():
        small, large = sides[False], sides[True]
        large_reads = _if_busier(large, small)
        own = _if_busier(small, large)
        if not any(each.follows_own_side for each in small):  # so `own` is only a guess
            small_reads = own, [each.opening.cached for each in small]
        else:
            small_reads = own, _if_as_warm(small, large, large_reads) if any(large_reads) else own
        for calls, reads in (large, (large_reads, large_reads)), (small, small_reads):
            for call, if_busier, if_as_warm in zip(calls, *reads, strict=True):
                call.conversation.billed.saved_if_busier += call.opening.saved_by(if_busier)
                call.conversation.billed.saved_if_as_warm += call.opening.saved_by(if_as_warm)


def _share(members: list[Spent]) -> float:
    rollout = members[0].rollout
    return rollout.share if rollout else fmean(each.side == "policy" for each in members)


def _in_order(conversations: Sequence[Spent]) -> Iterator[_Call]:
    openings = [(opening, each) for each in conversations for opening in each.openings]
    warm_until: dict[object, float] = {}
    for opening, conversation in sorted(openings, key=lambda each: each[0].at):
        keys = (opening.caller, conversation.side), opening.caller
        follows_own_side = opening.at < warm_until.get(keys[0], -1)
        # The log's first call falls on one side by chance, and its cold start comes only once.
        follows_any = opening.at < warm_until.get(keys[1], math.inf)
        yield _Call(opening, conversation, follows_own_side, follows_any)
        for key in keys:
            warm_until[key] = max(warm_until.get(key, 0), opening.warm_until)


def _if_busier(side: list[_Call], other: list[_Call]) -> list[float]:
    """What each would read: after either side's call, as much as after its own side's."""
    reads = [each.opening.cached for each in side]
    warm = [each.opening.cached for each in side if each.follows_own_side]
    usual = fmean(warm) if warm else None
    others_part = max((each.opening.cached / each.opening.prompt for each in other), default=0)
    for index, call in enumerate(side):
        if call.follows_any and not call.follows_own_side:
            opening = call.opening
            # A side that was never warm may read what it wrote, or as large a part as the other.
            guess = (
                opening.cached + opening.written
                if opening.written
                else opening.prompt * others_part
            )
            reads[index] = max(reads[index], min(guess if usual is None else usual, opening.prompt))
    return reads


def _if_as_warm(small: list[_Call], large: list[_Call], large_reads: list[float]) -> list[float]:
    """The tokens that each would read, if it came as near its best as the large side does.

    Where each tenant has a prompt of its own, a busy side is warmer than the times alone would say.
    """
    reads, best = [each.opening.cached for each in small], _at_best(small)
    room, large_best = sum(best) - sum(reads), sum(_at_best(large))
    missing = sum(best) * sum(large_reads) / large_best - sum(reads) if large_best else 0
    gained = min(max(missing / room, 0), 1) if room else 0
    return [read + gained * (most - read) for read, most in zip(reads, best, strict=True)]


def _at_best(side: list[_Call]) -> list[float]:
    most = max((each.opening.cached for each in side), default=0)
    return [min(most, each.opening.prompt) for each in side]
