"""Where each mark of the cost-against-success chart goes: x in percent, y in pixels.

Cost runs up the page, so that the arms' names can stand in a column beside it at any width.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from urusilla_core.analysis.result import ArmResult, Recommendation

HEIGHT, TOP, BOTTOM = 300, 26, 256
LEFT, RIGHT, LABELS = 12.0, 60.0, 65.0
_LABEL_GAP = 17
_LABEL_LENGTH = 13


class Point(NamedTuple):
    name: str
    label: str
    role: str  # baseline, chosen or other
    x: float
    y: float
    success: tuple[float, float]
    cost: tuple[float, float]
    is_bounded: bool  # its cost is known only to lie within `cost`
    label_y: float = 0


@dataclass(frozen=True)
class Chart:
    points: list[Point]
    cost_ticks: dict[str, float]
    success_ticks: dict[str, float]
    is_logarithmic: bool
    left_out: list[str]


def _cost_of(arm: ArmResult) -> tuple[float, tuple[float, float]] | None:
    if arm.tokens_per_safe_task:
        exact = arm.tokens_per_safe_task
        return exact, arm.tokens_per_safe_task_interval or (exact, exact)
    if arm.token_bounds and arm.token_bounds.at_least and arm.safe_successes:
        low, high = (
            n / arm.safe_successes for n in (arm.token_bounds.at_least, arm.token_bounds.at_most)
        )
        return low, (low, high)
    return None


def _linear_ticks(low: float, high: float, most: int) -> list[float]:
    size = 10 ** math.floor(math.log10((high - low) / most))
    step = next(size * n for n in (1, 2, 5, 10) if (high - low) / (size * n) <= most)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _label(name: str) -> str:
    """A long name keeps its end, where arms that begin alike differ."""
    return name if len(name) <= _LABEL_LENGTH else f"{name[: _LABEL_LENGTH - 6]}…{name[-5:]}"


def _short(tokens: float) -> str:
    power = min(int(math.log10(max(tokens, 1))) // 3, 3)
    return f"{tokens / 1000**power:.3g}{('', 'k', 'M', 'G')[power]}"


def chart(arms: dict[str, ArmResult], advice: Recommendation | None) -> Chart | None:
    arms = {name: arm for name, arm in arms.items() if not (advice and name == advice.control)}
    costs = {name: cost for name, arm in arms.items() if (cost := _cost_of(arm))}
    if not costs:
        return None
    values = [value for value, _ in costs.values()]
    # A very wide interval runs off the edge, rather than squeeze every other.
    highest = min(max(ends[1] for _, ends in costs.values()), 2 * max(values))
    if is_logarithmic := max(values) > 12 * min(values):
        powers = range(math.floor(math.log10(min(values))), math.ceil(math.log10(highest)) + 1)
        cost_ticks = [10.0**power for power in powers]
    else:
        cost_ticks = _linear_ticks(0, highest, 5)
    rates = {name: arms[name].success_interval or (0, 1) for name in costs}
    rate_ticks = _linear_ticks(min(90, *(100 * low for low, _ in rates.values())), 100, 4)

    def y(cost: float) -> float:
        scale = math.log if is_logarithmic else float
        low, high = cost_ticks[0], cost_ticks[-1]
        share = (scale(min(max(cost, low), high)) - scale(low)) / (scale(high) - scale(low))
        return round(BOTTOM - share * (BOTTOM - TOP), 1)

    def x(rate: float) -> float:
        return round(
            LEFT + (100 * rate - rate_ticks[0]) / (100 - rate_ticks[0]) * (RIGHT - LEFT), 2
        )

    roles = {advice.arm: "chosen", advice.baseline: "baseline"} if advice else {}
    points = [
        Point(
            name,
            _label(name.partition("@")[0]),
            roles.get(name, "other"),
            x(arms[name].success_rate or 0),
            y(value),
            (x(rates[name][0]), x(rates[name][1])),
            (y(ends[0]), y(ends[1])),
            arms[name].total_tokens is None,
        )
        for name, (value, ends) in costs.items()
    ]
    return Chart(
        _with_labels(points),
        {_short(tick): y(tick) for tick in cost_ticks},
        {f"{tick:g}%": x(tick / 100) for tick in rate_ticks},
        is_logarithmic,
        [name for name in arms if name not in costs],
    )


def _with_labels(points: list[Point]) -> list[Point]:
    """Each label as level with its point as the others allow."""
    points = sorted(points, key=lambda point: point.y)
    heights: list[float] = []
    for point in points:
        heights.append(max(point.y, heights[-1] + _LABEL_GAP if heights else TOP))
    lowest = [BOTTOM - _LABEL_GAP * n for n in reversed(range(len(points)))]
    placed = zip(points, heights, lowest, strict=True)
    return [point._replace(label_y=min(height, limit)) for point, height, limit in placed]
