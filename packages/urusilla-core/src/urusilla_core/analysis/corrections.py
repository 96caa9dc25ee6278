"""Where today's rules give other figures than an earlier release staged for the same run."""

import math
from typing import Any, NamedTuple

from urusilla_core.analysis.staging import Analysed
from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.running.journal.folder import RESULT_FILE

# What a reader may have quoted or acted on, by the part of a result that holds it.
_OF_EACH = {
    "arms": ("trials", "safe_successes", "total_tokens", "cost"),
    "comparisons": ("saving_percent", "verdict"),
}
_OF_THE_ADVICE = ("action", "arm", "saving_percent")


class Correction(NamedTuple):
    figure: str  # its place in the result
    was: Any
    now: Any

    def __str__(self) -> str:
        was, now = ("unknown" if each is None else each for each in (self.was, self.now))
        return f"{self.figure} was {was}, and is {now}"


def corrections(analysis: Analysed) -> list[Correction]:
    if not analysis.run.was_staged_by_an_earlier_release:
        return []
    try:
        staged = _figures(files.read_json(analysis.run.folder / RESULT_FILE))
    except (InputError, LookupError, TypeError, AttributeError):
        return []  # a report needs no staged result, and `verify` says what is wrong with one
    today = _figures(analysis.document())
    return [
        Correction(figure, was, today.get(figure))
        for figure, was in staged.items()
        if not is_same_figure(was, today.get(figure))
    ]


def _figures(result: dict[str, Any]) -> dict[str, Any]:
    found = {
        f"{part}.{name}.{key}": each[key]
        for part, keys in _OF_EACH.items()
        for name, each in result[part].items()
        for key in keys
    }
    if advice := result.get("recommendation"):
        found |= {f"recommendation.{key}": advice[key] for key in _OF_THE_ADVICE}
    return found


def is_same_figure(staged: Any, rebuilt: Any) -> bool:
    if canonical.is_number(staged) and type(rebuilt) is float:
        # Maths libraries differ in the last place, which can tip a rounding.
        return bool(abs(staged) < 1e300 and math.isclose(staged, rebuilt, abs_tol=2e-6))
    return type(staged) is type(rebuilt) and staged == rebuilt
