"""Version 1 of scoring, billing and statistics, where version 2 differs."""

import math
import re
import unicodedata
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

_PLAIN_COUNTS = (
    *("prompt_tokens", "completion_tokens", "total_tokens", "prompt_eval_count", "eval_count"),
    *("input_tokens", "output_tokens"),
)
_ANTHROPIC_COUNTS = ("cache_read_input_tokens", "cache_creation_input_tokens")
_DETAILS = {
    "completion_tokens_details": "reasoning_tokens",
    "prompt_tokens_details": "cached_tokens",
}


def usage_as_read(usage: Any, protocol: str) -> Any:
    """The fields of a provider's usage that version 1 looked at."""
    if not isinstance(usage, dict):
        return usage
    names = (*_PLAIN_COUNTS, *_ANTHROPIC_COUNTS) if protocol == "anthropic" else _PLAIN_COUNTS
    read = {name: value for name in names if not isinstance(value := usage.get(name), dict)}
    read |= {name: "unreadable" for name in names if name not in read}
    for table, name in _DETAILS.items() if protocol == "openai" else ():
        if isinstance(usage.get(table), dict):
            read[table] = {name: usage[table].get(name)}
    return read


def is_uncounted(usage: Any, *, wrote_text: bool) -> bool:
    """Text in zero tokens was unknown, whatever the total said."""
    return wrote_text and isinstance(usage, dict) and usage.get("completion_tokens") == 0


def without_reasoning(text: str) -> str:
    thinking = re.match(r"(?!\s*[{`]).*?</think>", text, re.DOTALL)
    return text[thinking.end() :] if thinking else text


def as_seen(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def success_intervals(differences: list[float]) -> tuple[tuple[float, float], float]:
    """The 95% interval and the one-sided 95% bound, from each task's difference in success."""
    gains = math.fsum(d for d in differences if d > 0)
    losses = math.fsum(-d for d in differences if d < 0)
    two_sided, one_sided = (
        tango(gains, losses, len(differences), NormalDist().inv_cdf(level))
        for level in (0.975, 0.95)
    )
    return two_sided, one_sided[0]


def tango(gains: float, losses: float, n: int, z: float) -> tuple[float, float]:
    """Tango's score interval for a paired difference of proportions."""

    def score(delta: float) -> float:
        linear = -gains - losses + (2 * n - gains + losses) * delta
        root = math.sqrt(max(linear**2 + 8 * n * losses * delta * (1 - delta), 0))
        variance = n * ((root - linear) / (2 * n) + delta * (1 - delta))
        return (gains - losses - n * delta) / math.sqrt(max(variance, 1e-300))

    observed = (gains - losses) / n
    return bisect(lambda d: score(d) > z, -1, observed), bisect(
        lambda d: score(d) > -z, observed, 1
    )


def bisect(is_below: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return (low + high) / 2
