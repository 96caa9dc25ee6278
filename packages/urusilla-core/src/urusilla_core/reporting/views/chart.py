"""Where each mark of the saving-against-success chart goes: x in percent, y in pixels.

The saving runs up the page, so that the arms' numbers can stand in a column beside it.
"""

import math

from urusilla_core.analysis.result import Candidate, Recommendation, Result
from urusilla_core.reporting.blocks import Block, Point, Scatter, Section, Text
from urusilla_core.reporting.text import listed
from urusilla_core.reporting.views.findings.naming import instruction
from urusilla_core.reporting.views.findings.savings import measure, saving

_LABEL_GAP = 17
_DOUBLE_COST = -100  # in percent saved
_CAPTION = (
    "Higher and further right is better. The ringed point is the baseline. Lines reach each arm's "
    "likely range of saving, and its success at worst. Shading marks a loss beyond your margin."
)
_BASELINE = Candidate("open", 0, (0, 0), 0, 0)


def _ticks(values: list[float], most: int) -> list[float]:
    low, high = min(values), max(*values, min(values) + 1)
    size = 10 ** math.floor(math.log10((high - low) / most))
    step = next(size * n for n in (1, 2, 5, 10) if (high - low) / (size * n) <= most)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _height(saving: float) -> float:
    """Beyond twice the cost, each doubling takes the same room, so that no arm hides the others."""
    return saving if saving >= _DOUBLE_COST else -100 * math.log2(1 - saving / 100)


def _saving_at(height: float) -> float:
    return height if height >= _DOUBLE_COST else round(100 * (1 - 2 ** (-height / 100)))


def chart(result: Result, advice: Recommendation) -> Block:
    every = {advice.baseline: _BASELINE, **advice.candidates}
    savings = {advice.baseline: (0.0, 0.0, 0.0)}
    for name in advice.candidates:
        value, ends = saving(result, advice, name)
        if value is not None:
            savings[name] = value, *(ends or (value, value))
        elif ends:  # with unknown calls, the least that it can be
            savings[name] = ends[0], *ends
    if not result.arms[advice.baseline].safe_successes:
        return Section("", [Text("No arm has a saving to draw.", "note")], page_only=True)
    margin = -result.success_margin_points
    # A range that has next to no lower end runs off the edge.
    floor = min(_height(value) for value, *_ in savings.values()) + _DOUBLE_COST
    heights = [max(_height(end), floor) for each in savings.values() for end in each]
    widths = [
        end for n in savings for end in (every[n].success_points, every[n].success_points_at_worst)
    ]
    saving_ticks, success_ticks = _ticks(heights, 5), _ticks([*widths, margin], 3)

    def y(saving: float) -> float:
        height = _height(saving)
        low, high = saving_ticks[0], saving_ticks[-1]
        return round(
            Scatter.BOTTOM
            - (max(height, low) - low) / (high - low) * (Scatter.BOTTOM - Scatter.TOP),
            1,
        )

    def x(points: float) -> float:
        low, high = success_ticks[0], success_ticks[-1]
        return round(
            Scatter.LEFT + (points - low) / (high - low) * (Scatter.RIGHT - Scatter.LEFT), 2
        )

    roles, points = {advice.arm: "chosen", advice.baseline: "baseline"}, []
    for name, (value, low, high) in savings.items():
        is_unsafe = bool(result.arms[name].failures.get("unsafe"))
        points.append(
            Point(
                name,
                instruction(result, name) + (": unsafe" if is_unsafe else ""),
                "unsafe" if is_unsafe else roles.get(name, "other"),
                name == advice.baseline,
                x(every[name].success_points),
                y(value),
                x(every[name].success_points_at_worst),
                (y(low), y(high)),
                every[name].saving_percent is None,
            )
        )
    caption = _CAPTION
    if any(point.is_bounded for point in points):
        caption += (
            " A hollow point has calls of unknown cost, and stands at the least that it can save."
        )
    if saving_ticks[0] < _DOUBLE_COST:
        caption += " Below -100%, each doubling of the cost takes the same room."
    if left_out := [name for name in every if name not in savings]:
        caption += f" Not drawn, for want of a cost per success: {listed(left_out)}."
    return Scatter(
        f"Saving, of {measure(result, advice)}",
        "Change in success rate, points",
        _with_labels(points),
        {f"{each:,.10g}%": y(each) for each in map(_saving_at, saving_ticks)},
        {f"{tick:+g}" if tick else "0": x(tick) for tick in success_ticks},
        x(margin),
        caption,
    )


def _with_labels(points: list[Point]) -> list[Point]:
    """Each label as level with its point as the others allow."""
    points = sorted(points, key=lambda point: point.y)
    gap, heights = min(_LABEL_GAP, (Scatter.BOTTOM - Scatter.TOP) / len(points)), list[float]()
    for point in points:
        heights.append(max(point.y, heights[-1] + gap if heights else Scatter.TOP))
    lowest = [Scatter.BOTTOM - gap * n for n in reversed(range(len(points)))]
    placed = zip(points, heights, lowest, strict=True)
    return [point._replace(label_y=min(height, limit)) for point, height, limit in placed]
