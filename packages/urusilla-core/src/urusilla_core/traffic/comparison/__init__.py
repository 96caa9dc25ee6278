"""Whole conversations before and after a change, from two logs or from one rollout's."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from urusilla_core.base.errors import InputError
from urusilla_core.runtime.calls import UNNAMED, days_of
from urusilla_core.traffic.comparison import fairness, full_traffic, statistics
from urusilla_core.traffic.comparison.deciding import MOST_CAUTIOUS_FIRST, held, judge
from urusilla_core.traffic.comparison.result import (
    COMPARISON_FORMAT,
    Change,
    Comparison,
    Judgement,
    ModelShift,
    Side,
)
from urusilla_core.traffic.comparison.sides import Place, Spent, Tallied, tally
from urusilla_core.traffic.comparison.statistics import Measure
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.readers import Logs, refusals_note

_MOST_CHANGES = 5  # of each kind
_OTHERS = "(all others)"
_LEAST_CHANGE = 0.005  # of all tokens
_UNRELATED = (
    "These logs share no agent, tool, prompt or task, so they may be of two unrelated apps."
)


_MOST_UNPRICED = 0.01  # of a side's calls: so few hardly move its bill
_DRIFTED = (
    "The share of conversations with the policy drifts over time, and this log does not say what "
    "it was set to. The sides are compared within each tenth of the log, which cannot rule out "
    "that the traffic changed. Compare a stretch with one share."
)


class Judged(NamedTuple):
    found: Judgement
    sides: fairness.Matched  # as they were judged
    everyone: tuple[list[Spent], list[Spent]]
    too_young: int


def compare(
    logs: Sequence[Logs], prices: PriceList, margin: float, prices_after: PriceList | None = None
) -> Comparison:
    """`logs` are those of before and after, or the one of a rollout."""
    meter, is_rollout = Meter(), len(logs) == 1
    read = [
        tally(each, meter, own_prices, by_conversation=is_rollout)
        for each, own_prices in zip(logs, (prices, prices_after or prices), strict=False)
    ]
    warnings = [line for each in logs for line in (*each.warnings(), *each.skipped_lines())]
    warnings += [*prices.warnings(), *(prices_after.warnings() if prices_after else ())]
    if is_rollout:
        judged = judge_rollout(read[0], margin)
        evened = statistics.balanced(*judged.everyone)
        before, after = evened if all(evened) else judged.everyone
        places = [_mean_tokens(side, read[0].tokens) for side in (before, after)]
    else:
        before, after = (each.conversations for each in read)
        places = [
            {place: count / len(each.conversations) for place, count in each.tokens[None].items()}
            for each in read
        ]
        # With a price for each log, only the models within one are priced alike.
        alike = [each.priced_alike for each in read]
        judged = _judge(
            before, after, margin, read, alike if prices_after else [alike[0] | alike[1]]
        )
    found, (old, new, more_warnings), _, too_young = judged
    warnings += more_warnings
    if refused := sum(each.refused for each in (*before, *after)):
        warnings.insert(0, refusals_note(refused))
    tasks = [{c.task_id for c in each if c.task_id} for each in (before, after)]
    names = [{name for kind, name in each if kind != "part"} - {UNNAMED} for each in places]
    if not (names[0] & names[1] or tasks[0] & tasks[1] or read[0].openings & read[-1].openings):
        warnings.append(_UNRELATED)
        if all(names):
            found = held(found, "unrelated")
    in_money = found.judged_by == "money"
    knows_cost = in_money and found.unclear_because != "other-model"
    failures = Counter(cause for each in after for cause in each.failures)
    return Comparison(
        **asdict(found),
        format=COMPARISON_FORMAT,
        randomised=is_rollout,
        paired_tasks=len(tasks[0] & tasks[1]),
        prices=prices.for_all,
        models=read[0].priced_by | read[-1].priced_by,
        logs=[str(path) for each in logs for path in each.paths],
        days=days_of(each.at for each in (*old, *new)),
        shares=sorted({each.rollout.share for each in new if each.rollout}),
        reads_the_same=_reads_the_same(old, new),
        before=_side(before, in_money),
        after=_side(after, in_money),
        growth_percent=_growth(old, new, lambda c: c.billed.tokens),
        cost_growth_percent=_growth(old, new, _cost_at_full_traffic) if knows_cost else None,
        too_young=too_young,
        is_cache_projected=in_money
        and any(c.billed.likely_saved or c.billed.otherwise_saved for c in (*old, *new)),
        model_shift=_model_shift(judged.sides),
        failure_causes=dict(failures.most_common(_MOST_CHANGES)),
        changes=list(_changes(*places)),
        warnings=warnings,
    )


def _cost_at_full_traffic(conversation: Spent) -> float:
    return conversation.billed.cost - conversation.billed.likely_saved


def _growth(before: list[Spent], after: list[Spent], measure: Measure) -> float | None:
    was, now = (statistics.ratio(side, measure) for side in statistics.balanced(before, after))
    return round(100 * (now.value / was.value - 1), 2) + 0.0 if was and now and was.value else None


def _model_shift(sides: fairness.Matched) -> ModelShift | None:
    def percent(side: list[Spent], model: str) -> float:
        share = statistics.ratio(side, lambda c: c.calls_by_model.get(model, 0), lambda c: c.calls)
        return round(100 * share.value, 1) if share else 0

    evened = statistics.balanced(sides.before, sides.after)
    models = sorted({model for side in evened for each in side for model in each.calls_by_model})
    shifts = [ModelShift(model, *(percent(side, model) for side in evened)) for model in models]
    most = max(shifts, key=lambda each: each.after - each.before, default=None)
    return most if most and fairness.is_called_more(sides, most.model) else None


def _judge(
    before: list[Spent],
    after: list[Spent],
    margin: float,
    read: list[Tallied],
    alike: list[set[str]],
) -> Judged:
    """Each of `alike` holds models that one price was applied to."""
    if len(read) == 1:
        kept = fairness.old_enough([*before, *after], before)
        old, new = ([c for c in kept if c.side == side] for side in ("unchanged", "policy"))
    else:
        old, new = (fairness.old_enough(side, side) for side in (before, after))
    young = {id(c) for c in (*before, *after)} - {id(c) for c in (*old, *new)}
    for each in (*before, *after):
        each.is_young = id(each) in young
    sides = fairness.Matched(old, new, [])
    if len(read) > 1:
        sides = fairness.on_common_tasks(sides)
    models = read[0].priced_by | read[-1].priced_by
    unpriced = [name for name, priced_by in models.items() if not priced_by]
    in_money = all(
        sum(c.unpriced for c in side) <= _MOST_UNPRICED * sum(c.calls for c in side)
        for side in sides[:2]
    ) and any(c.billed.cost for c in (*before, *after))
    sides = fairness.on_known_output(fairness.on_one_count(sides, in_money=in_money))
    old, new, warnings = sides
    found = judge(old, new, margin, in_money=in_money, reads_the_same=_reads_the_same(old, new))
    if unpriced and len(unpriced) < len(models):
        left_out = "their few calls are left out of the money" if in_money else "tokens decide"
        warnings.append(f"There is no price for {', '.join(unpriced[:5])}, so {left_out}.")
        if _widens(found) and judge(old, new, margin, in_money=True).action == "undo":
            found = held(found, "other-model")
    if unpriced:  # by tokens, or with some calls free, every model is counted alike
        alike = [set(models)]
    for group in alike:
        if model := fairness.change_of_model(sides, group):
            warnings.append(
                f"More of the work went to {model}, and not every model has a price of its own. "
                "Leave --price out for list prices, or give each its own: --price MODEL:input=…"
            )
            is_harmful = found.fails_more or found.worse_because in ("less-successful", "no-reply")
            if not is_harmful and (in_money or _widens(found)):
                found = held(found, "other-model")
            break
    return Judged(found, sides, (before, after), len(young))


def judge_rollout(read: Tallied, margin: float) -> Judged:
    """Each policy has its own verdict. Of those still in use at the end, the worst stands."""
    in_rollout = [c for c in read.conversations if c.side in ("unchanged", "policy")]
    groups, has_drifted = fairness.by_rollout(in_rollout)
    judged = []
    for group in groups:
        full_traffic.project(group)
        before, after = ([c for c in group if c.side == side] for side in ("unchanged", "policy"))
        if {c.stratum for c in before} & {c.stratum for c in after}:
            judged.append(_judge(before, after, margin, [read], [read.priced_alike]))
    if not judged:
        raise InputError(_why_no_rollout(in_rollout))
    began = max(each.everyone[1][0].at or 0 for each in judged)
    current = [each for each in judged if (each.everyone[1][-1].at or 0) >= began]
    worst = min(current, key=lambda each: MOST_CAUTIOUS_FIRST.index(each.found.action))
    found, sides = worst.found, worst.sides
    if len(judged) > 1:
        verdicts = ", ".join(each.found.verdict for each in judged)
        sides.warnings.append(
            f"This log holds {len(judged)} policies, judged apart. In order, they are: {verdicts}. "
            "The verdict and the table are of the latest, or of the worst that is still in use."
        )
    if left_out := len(read.conversations) - len(in_rollout):
        sides.warnings.append(
            f"{left_out:,} conversation(s) are left out, since they were on neither side of the "
            "rollout, or on both."
        )
    evened = statistics.balanced(*worst.everyone)
    if all(evened) and (alone := sum(map(len, worst.everyone)) - sum(map(len, evened))):
        sides.warnings.append(
            f"{alone:,} conversation(s) are left out, since the other side had next to none at "
            "their share."
        )
    if has_drifted and not worst.everyone[1][0].rollout:
        sides.warnings.append(_DRIFTED)
        found = found if found.verdict == "worse" else held(found, "drift")
    return worst._replace(found=found)


def _reads_the_same(before: list[Spent], after: list[Spent]) -> bool:
    """Whether the later side has a policy, and none on either side needs a study."""
    old, new = ({need for each in side for need in each.needs_study} for side in (before, after))
    return new == {False} and old <= {False}


def _widens(found: Judgement) -> bool:
    return found.action in ("widen", "widen-with-risk")


def _why_no_rollout(conversations: list[Spent]) -> str:
    if not conversations:
        return (
            "This log holds no rollout. Record one with a `share` of 0.5, inside "
            "`with conversation(id):`, or name two logs: compare BEFORE AFTER."
        )
    ours = sum(each.side == "policy" for each in conversations)
    if 0 < ours < len(conversations):
        return (
            "No period of this log has conversations both with the policy and without it. Record "
            "with a `share` of 0.5, or name two logs: compare BEFORE AFTER."
        )
    return (
        f"This log has only one side of a rollout: {ours:,} conversation(s) with the policy, and "
        f"{len(conversations) - ours:,} without. Record more, with a `share` between 0 and 1."
    )


def _side(side: list[Spent], in_money: bool) -> Side:
    measures: dict[str, Measure] = {"calls": lambda c: c.calls, "tokens": lambda c: c.billed.tokens}
    if in_money:
        measures["cost"] = lambda c: c.billed.cost
    estimates = {
        "cached_percent": statistics.ratio(
            side, lambda c: 100 * c.billed.cached, lambda c: c.billed.input
        ),
    }
    grown_up = [each for each in side if not each.is_young]
    has_outcomes = any(map(statistics.is_rated, side))
    for name, measure in measures.items():
        estimates[f"{name}_per_conversation"] = statistics.ratio(side, measure)
    figures = {name: round(each.value, 6) for name, each in estimates.items() if each}
    logarithms = {name: e.logarithm() for name, e in estimates.items() if e and e.value}
    for name, measure in measures.items():
        if found := statistics.cost_per_success(grown_up, measure):
            logarithms[f"{name}_per_success"] = found
            figures[f"{name}_per_success"] = round(math.exp(found.value), 6)
    intervals = {}
    for name, each in logarithms.items():
        if each.clusters > 1:
            low, high = (math.exp(min(end, 700)) for end in each.interval())
            high = min(high, 100) if name == "cached_percent" else high
            intervals[name] = round(low, 6), round(high, 6)
    if has_outcomes and (rate := statistics.Rate.of(grown_up, statistics.succeeded)):
        low, high = rate.interval()
        figures["success_percent"] = round(100 * rate.estimate.value, 2)
        intervals["success_percent"] = round(100 * low, 2), round(100 * high, 2)
    return Side(
        conversations=len(side),
        calls=round(sum(each.calls for each in side)),
        tokens=round(sum(each.billed.tokens for each in side)),
        cost=round(sum(each.billed.cost for each in side), 6) if in_money else None,
        successes=sum(bool(each.success) for each in side) if has_outcomes else None,
        unknown_outcomes=sum(each.success is None for each in side),
        failed_calls=sum(len(each.failures) for each in side),
        refused_changes=sum(each.refused for each in side),
        calls_counted_by_us=round(sum(each.counted_by_us for each in side)),
        calls_with_projected_cache=round(sum(each.projected for each in side)),
        calls_without_output=round(sum(each.billed.without_output for each in side)),
        **{name: figures.get(name) for name in Side.__struct_fields__ if "_per" in name},
        intervals=intervals,
    )


def _mean_tokens(side: list[Spent], tokens: dict[object, Counter[Place]]) -> dict[Place, float]:
    mean, whole = defaultdict[Place, float](float), sum(each.weight for each in side)
    for each in side:
        for place, count in tokens[each.name].items() if each.name is not None else ():
            mean[place] += count * each.weight / whole
    return mean


def _changes(before: dict[Place, float], after: dict[Place, float]) -> Iterator[Change]:
    """The largest of each kind, and the rest as one, so that they add up."""
    found = [
        Change(*place, round(before.get(place, 0), 1), round(after.get(place, 0), 1))
        for place in sorted(before | after)
    ]
    least = _LEAST_CHANGE * sum(each.before for each in found if each.kind == "part")
    found.sort(key=lambda each: -abs(each.after - each.before))
    for kind in ("agent", "part", "tool"):
        own = [each for each in found if each.kind == kind]
        if [each.name for each in own] == [UNNAMED]:
            continue
        shown = [each for each in own if abs(each.after - each.before) > least][:_MOST_CHANGES]
        yield from shown
        if shown and (rest := [each for each in own if each not in shown]):
            sums = (
                round(sum(getattr(each, side) for each in rest), 1) for side in ("before", "after")
            )
            yield Change(kind, _OTHERS, *sums)
