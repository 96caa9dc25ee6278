"""Keeps each number's own digits through any format, which would write 3.10 as 3.1."""

import json
import re
from typing import Any

from urusilla_core.formats.base import CannotCarry

_MAY_BE_RESPELLED = re.compile(r"\.[0-9]*0(?![0-9])|[0-9][eE]|[0-9]{8}\.|\.[0-9]{8}|\.0000")
_FIRST_STAND_IN = 739_104_826_000_000
_STAND_IN = re.compile(r"739104826[0-9]{6}")


class StandIns:
    """A value in which a whole number stands in for each number that a format would respell."""

    def __init__(self, value: Any, as_json: str, *, keep_point_zero: bool) -> None:
        self.value, self._keep_point_zero = value, keep_point_zero
        self._digits: dict[str, int] = {}
        if _MAY_BE_RESPELLED.search(as_json):
            self.value = json.loads(as_json, parse_float=self._number)
        self._is_unsafe = bool(self._digits and _STAND_IN.search(as_json))

    def _number(self, digits: str) -> float:
        if repr(float(digits)) == digits and not (self._keep_point_zero and digits.endswith(".0")):
            return float(digits)
        return self._digits.setdefault(digits, _FIRST_STAND_IN + len(self._digits))

    def restored(self, rendering: str, value: Any) -> str:
        """`rendering` of `value`, with the digits put back. Raises `CannotCarry`."""
        if not self._digits:
            return rendering
        wanted = sorted(_STAND_IN.findall(json.dumps(value)))
        if self._is_unsafe or sorted(_STAND_IN.findall(rendering)) != wanted:
            raise CannotCarry
        digits = {str(stand_in): spelled for spelled, stand_in in self._digits.items()}
        return _STAND_IN.sub(lambda found: digits[found[0]], rendering)
