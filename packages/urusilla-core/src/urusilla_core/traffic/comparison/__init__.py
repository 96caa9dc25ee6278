"""Whole conversations before and after a change, from two logs or from one rollout's."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import asdict, replace

from urusilla_core.base.errors import InputError
from urusilla_core.chat.billing import Prices
from urusilla_core.traffic.comparison import fairness, statistics
from urusilla_core.traffic.comparison.result import (
    COMPARISON_FORMAT,
    Change,
    Comparison,
    Doubt,
    Judgement,
    Side,
)
from urusilla_core.traffic.comparison.sides import Place, Spent, tally
from urusilla_core.traffic.comparison.statistics import Measure, judge, known
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.readers import Logs

_MOST_CHANGES = 5  # of each kind
_LEAST_CHANGE = 0.005  # of all tokens
_UNRELATED = (
    "These logs share no agent, tool, prompt or task, so they may be of two unrelated apps."
)


class _Half(NamedTuple):
    conversations: list[Spent]
    tokens: Counter[Place]


def compare(
    logs: Sequence[Logs], prices: Prices | None, margin: float, prices_after: Prices | None = None
) -> Comparison:
    """`logs` are those of before and after, or the one of a rollout."""
    meter, is_rollout = Meter(), len(logs) == 1
    read = [
        tally(each, meter, own_prices, by_conversation=is_rollout)
        for each, own_prices in zip(logs, (prices, prices_after or prices), strict=False)
    ]
    warnings = [line for each in logs for line in (*each.warnings(), *each.skipped_lines())]
    if is_rollout:
        before, after = (
            _Half(
                [c for c in read[0].conversations if c.side == side],
                read[0].tokens.get(side, Counter()),
            )
            for side in ("unchanged", "policy")
        )
        warnings += _about_the_rollout(read[0].conversations, before, after)
    else:
        before, after = (_Half(each.conversations, each.tokens[None]) for each in read)
    sides = fairness.Matched(before.conversations, after.conversations, warnings)
    if not is_rollout:  # chance alone decides a rollout's sides
        sides = fairness.on_common_tasks(sides)
    sides = fairness.on_one_count(sides, in_money=prices is not None)
    old, new, warnings = fairness.on_known_output(sides)
    found = judge(old, new, margin, in_money=prices is not None)
    if not prices_after and (models := fairness.change_of_model(before.tokens, after.tokens)):
        warnings.append(
            f"Calls moved from the model {models[0]} to {models[1]}. To judge their cost, name two "
            "logs, and give each its prices with --price and --price-after."
        )
        is_less_successful = found.success_interval and found.success_interval[1] < 0
        if prices and not is_less_successful:
            found = _unclear(found, "other-model")
    tasks = [{c.task_id for c in each.conversations if c.task_id} for each in (before, after)]
    names = [
        {place for place in each.tokens if place[0] in ("agent", "tool")}
        for each in (before, after)
    ]
    if not (names[0] & names[1] or tasks[0] & tasks[1] or read[0].openings & read[-1].openings):
        warnings.append(_UNRELATED)
        if all(names):
            found = _unclear(found, "unrelated")
    tokens, grown = (fmean(each.billed.tokens for each in side) for side in (old, new))
    return Comparison(
        **asdict(found),
        format=COMPARISON_FORMAT,
        randomised=is_rollout,
        paired_tasks=len(tasks[0] & tasks[1]),
        prices=prices,
        prices_after=prices_after,
        before=_side(before.conversations, prices),
        after=_side(after.conversations, prices),
        growth_percent=round(100 * (grown / tokens - 1), 2) if tokens else None,
        changes=list(_changes(before, after)),
        warnings=warnings,
    )


def _unclear(found: Judgement, doubt: Doubt) -> Judgement:
    return replace(found, verdict="unclear", unclear_because=doubt, conversations_needed=None)


def _about_the_rollout(every: list[Spent], before: _Half, after: _Half) -> Iterator[str]:
    counts = len(before.conversations), len(after.conversations)
    if not any(counts):
        raise InputError(
            "This log holds no rollout. Record one with `with_policy(..., share=0.5)` inside "
            "`with conversation(id):`, or name two logs: compare BEFORE AFTER."
        )
    if not all(counts):
        raise InputError(
            f"This log has only one side of a rollout: {counts[1]:,} conversation(s) with the "
            f"policy, and {counts[0]:,} without. Record more, with a `share` between 0 and 1."
        )
    if left_out := len(every) - sum(counts):
        yield (
            f"{left_out:,} conversation(s) are left out, since they were on neither side of the "
            "rollout, or on both."
        )


def _side(side: list[Spent], prices: Prices | None) -> Side:
    measures: dict[str, Measure] = {"calls": lambda c: c.calls, "tokens": lambda c: c.billed.tokens}
    if prices:
        measures["cost"] = lambda c: c.billed.cost
    estimates = {
        "cached_percent": statistics.ratio(
            side, lambda c: 100 * c.billed.cached, lambda c: c.billed.input
        ),
    }
    for name, measure in measures.items():
        estimates[f"{name}_per_conversation"] = statistics.ratio(side, measure)
        estimates[f"{name}_per_success"] = statistics.cost_per_success(known(side), measure)
    figures = {name: round(each.value, 6) for name, each in estimates.items() if each}
    intervals = {}
    for name, each in estimates.items():
        if each and each.value and each.clusters > 1:
            low, high = (math.exp(min(end, 700)) for end in each.logarithm().interval())
            intervals[name] = (
                round(low, 6),
                round(min(high, 100) if name == "cached_percent" else high, 6),
            )
    if rate := statistics.ratio(known(side), statistics.succeeded):
        low, high = statistics.rate_interval(rate, len(known(side)))
        figures["success_percent"] = round(100 * rate.value, 2)
        intervals["success_percent"] = round(100 * low, 2), round(100 * high, 2)
    return Side(
        conversations=len(side),
        calls=round(sum(each.calls for each in side)),
        tokens=round(sum(each.billed.tokens for each in side)),
        cost=round(sum(each.billed.cost for each in side), 6) if prices else None,
        successes=sum(bool(each.success) for each in side) if rate else None,
        unknown_outcomes=len(side) - len(known(side)),
        calls_counted_by_us=round(sum(each.counted_by_us for each in side)),
        calls_with_projected_cache=round(sum(each.projected for each in side)),
        calls_without_output=round(sum(each.billed.without_output for each in side)),
        **{name: figures.get(name) for name in Side.__struct_fields__ if "_per" in name},
        intervals=intervals,
    )


def _changes(before: _Half, after: _Half) -> Iterator[Change]:
    """The largest of each kind."""
    places = sorted({*before.tokens, *after.tokens})
    found = [
        Change(
            *place,
            *(round(each.tokens[place] / len(each.conversations), 1) for each in (before, after)),
        )
        for place in places
    ]
    least = _LEAST_CHANGE * sum(each.before for each in found if each.kind == "part")
    found.sort(key=lambda each: -abs(each.after - each.before))
    for kind in ("agent", "part", "tool"):
        own = [
            each for each in found if each.kind == kind and abs(each.after - each.before) > least
        ]
        yield from own[:_MOST_CHANGES]
