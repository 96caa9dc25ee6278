"""Compares a staged result with a rebuilt one, by numbers and codes. English may be reworded."""

import math
from typing import Any

import msgspec

from urusilla_core import canonical

_SENTENCES = {"reason", "retransmission_note", "ledger_method"}
_LISTS_OF_SENTENCES = {"flags", "failures"}


def first_difference(staged: Any, rebuilt: Any, path: str = "$", key: str = "") -> str | None:
    """A key that only the rebuilt result has is one that a later release added."""
    # Spelled out as well, since in Python true equals 1.
    if staged == rebuilt and msgspec.json.encode(staged) == msgspec.json.encode(rebuilt):
        return None
    parts: list[tuple[Any, Any, str, str]]
    if isinstance(staged, dict) and isinstance(rebuilt, dict):
        is_by_name = key in (
            "arms",
            "comparisons",
            "failures",
            "ledger",
            "recommendations",
            "candidates",
        )
        if odd := (staged.keys() ^ rebuilt.keys() if is_by_name else staged.keys() - rebuilt):
            return f"{path}.{min(odd)} is in only one of the staged and the rebuilt result"
        parts = [(v, rebuilt[k], f"{path}.{k}", "" if is_by_name else k) for k, v in staged.items()]
    elif isinstance(staged, list) and isinstance(rebuilt, list) and len(staged) == len(rebuilt):
        if key in _LISTS_OF_SENTENCES:
            return None
        parts = [(item, rebuilt[i], f"{path}[{i}]", "") for i, item in enumerate(staged)]
    elif _agree(staged, rebuilt, key):
        return None
    else:
        shown = [canonical.clip(canonical.minified(each), 80) for each in (staged, rebuilt)]
        return f"{path} is {shown[0]}, and the journal gives {shown[1]}"
    return next(filter(None, (first_difference(*part) for part in parts)), None)


def _agree(staged: Any, rebuilt: Any, key: str) -> bool:
    if canonical.is_number(staged) and type(rebuilt) is float:
        # Maths libraries differ in the last place, which can tip a rounding.
        return bool(abs(staged) < 1e300 and math.isclose(staged, rebuilt, abs_tol=2e-6))
    return type(staged) is type(rebuilt) and (key in _SENTENCES or staged == rebuilt)
