"""Puts two sides on one footing before they are judged, and says what that took."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from urusilla_core.traffic.comparison.sides import Place, Spent

_WIDEST_GAP = 0.2  # between two sides' shares, beyond which they differ in kind
_MOST_WITHOUT_OUTPUT = 0.01  # of a side's calls: so few hardly move its bill
_LEAST_COMMON_TASKS = 10  # fewer cannot stand for the rest


class Matched(NamedTuple):
    before: list[Spent]
    after: list[Spent]
    warnings: list[str]


def on_common_tasks(sides: Matched) -> Matched:
    """Where two logs are of one set of tasks, a task that only one of them ran is no evidence."""
    before, after, warnings = sides
    common = {c.task_id for c in before if c.task_id} & {c.task_id for c in after}
    is_one_set = len(common) >= _LEAST_COMMON_TASKS and any(
        2 * sum(c.task_id in common for c in side) >= len(side) for side in (before, after)
    )
    # A conversation that names no task may be of any, such as one that crashed early.
    old, new = ([c for c in e if c.task_id in common or not c.task_id] for e in (before, after))
    if not (is_one_set and (left_out := len(before) + len(after) - len(old) - len(new))):
        return sides
    warning = (
        f"{left_out:,} conversation(s) are of tasks that only one log has. The table counts them, "
        "and the verdict and the growth leave them out."
    )
    return Matched(old, new, [*warnings, warning])


def on_one_count(sides: Matched, *, in_money: bool) -> Matched:
    """The provider's counts on one side and ours on the other would differ for the same calls."""
    before, after, warnings = sides

    def differs(calls: Callable[[Spent], float]) -> bool:
        old, new = (sum(map(calls, e)) / sum(c.calls for c in e) for e in (before, after))
        return abs(old - new) > _WIDEST_GAP

    if differs(lambda each: each.counted_by_us):
        lacking = "usage"
    elif in_money and differs(lambda each: each.projected):
        lacking = "cached counts"
    else:
        return sides
    old, new = ([replace(c, billed=c.by_our_count) for c in side] for side in (before, after))
    warning = (
        f"One side has the provider's {lacking} for far more of its calls. So the verdict and the "
        "growth use our own count and cache rule for both, and may not follow from the table."
    )
    return Matched(old, new, [*warnings, warning])


def on_known_output(sides: Matched) -> Matched:
    """Output that a log lacks would pass for a saving."""
    before, after, warnings = sides
    shares = (
        sum(c.billed.without_output for c in e) / sum(c.calls for c in e) for e in (before, after)
    )
    if max(shares) <= _MOST_WITHOUT_OUTPUT:
        return sides
    old, new = ([replace(c, billed=c.billed.input_alone()) for c in e] for e in (before, after))
    warning = (
        "The replies of some calls are not in the log. So the verdict and the growth are of the "
        "input alone, on both sides, and would miss longer replies."
    )
    return Matched(old, new, [*warnings, warning])


def change_of_model(before: Counter[Place], after: Counter[Place]) -> tuple[str, str] | None:
    """The model that lost the most of the traffic and the one that gained most, if that is much."""
    shares = []
    for side in (before, after):
        tokens = {name: count for (kind, name), count in side.items() if kind == "model"}
        if not (total := sum(tokens.values())):
            return None
        shares.append({name: count / total for name, count in tokens.items()})
    gains = {n: shares[1].get(n, 0) - shares[0].get(n, 0) for n in sorted({*shares[0], *shares[1]})}
    lost, gained = min(gains, key=gains.__getitem__), max(gains, key=gains.__getitem__)
    return (lost, gained) if gains[gained] > _WIDEST_GAP else None
