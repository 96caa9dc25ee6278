"""What a study's intervals and a comparison's share: Student's t, and Wilson's interval."""

import math
from collections.abc import Callable
from functools import lru_cache

Interval = tuple[float, float]

TWO_SIDED = 0.025  # in each tail of a 95% interval
MOST_RISK = 0.10  # of success, that advice "with risk" may leave open
_MAX_EXACT_DEGREES = 5000


@lru_cache(maxsize=1024)
def t_quantile(degrees: int, tail: float = TWO_SIDED) -> float:
    """Student's t, from the distribution's finite series for whole degrees of freedom."""
    degrees = min(degrees, _MAX_EXACT_DEGREES)  # more would narrow an interval by under 0.1%

    def central_mass(t: float) -> float:
        angle = math.atan(t / math.sqrt(degrees))
        odd, cosine = degrees % 2, math.cos(angle)
        term, series, squared = cosine if odd else 1.0, 0.0, cosine**2
        for power in range(odd, degrees - 1, 2):
            series += term
            term *= squared * (power + 1) / (power + 2)
        series *= math.sin(angle)
        return 2 / math.pi * (angle + series) if odd else series

    high = 20.0
    while central_mass(high) < 1 - 2 * tail:
        high *= 2
    return bisect(lambda t: central_mass(t) < 1 - 2 * tail, 0, high)


def bisect(is_below: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return (low + high) / 2


def wilson(rate: float, n: float, z: float) -> Interval:
    centre, scale = rate + z * z / (2 * n), 1 + z * z / n
    half = z * math.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
    return max((centre - half) / scale, 0), min((centre + half) / scale, 1)


def is_above_zero(interval: Interval | None) -> bool:
    return interval is not None and interval[0] > 0
