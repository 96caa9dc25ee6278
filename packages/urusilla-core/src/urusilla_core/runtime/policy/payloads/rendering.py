"""Puts renderings in the place of their payloads, with each number in its own digits."""

import json
import re
from typing import Any, NamedTuple

from urusilla_core.base.errors import UrusillaError
from urusilla_core.formats.base import CannotCarry, Format
from urusilla_core.runtime.policy.payloads import Payload

_MAY_BE_RESPELLED = re.compile(
    r"\.(?:[0-9]*0(?![0-9])|[0-9]{8}|0000|(?<=[0-9]{8}\.))|e(?<=[0-9]e)|E(?<=[0-9]E)"
)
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


_FENCE_TAG = re.compile(r"```(\w{1,20})[ \t\r]*\n\s*\Z")
_NEXT_LINE = re.compile(r" ?\r?\n?([^\n]{0,2000})")
_OPENS_LIKE_A_ROW = ("  ", "|", "- ")
_RULE = "---\n"


class Rendered(NamedTuple):
    payload: Payload
    text: str
    form: Format


def spliced(text: str, renderings: list[Rendered]) -> str:
    """Each rendering goes on lines of its own, and a fence around it takes its format's name."""
    pieces, at, was_open = list[str](), 0, False
    for number, (payload, rendering, form) in enumerate(renderings, 1):
        before = text[at : payload.start]
        if tag := _FENCE_TAG.search(before, max(len(before) - 80, 0)):
            before = before[: tag.start(1)] + form.name + before[tag.end(1) :]
        at = payload.end
        is_open = "\n" in rendering or rendering[:1] not in "[{"  # no bracket shows its end
        if is_open and was_open and not before.strip():
            before = _RULE if pieces[-1].endswith("\n") else f"\n{_RULE}"
        was_open = is_open
        if is_open:
            before = before.rstrip(" \t")
            if (before or pieces) and not before.endswith("\n"):
                before += "\n"
            end = renderings[number].payload.start if number < len(renderings) else len(text)
            if (line := _NEXT_LINE.match(text, at, end)) and _poses_as_more(
                line[1], rendering, form
            ):
                rendering, at = f"{rendering}\n{_RULE}", line.start(1)
            else:
                if text.startswith(" ", at):
                    at += 1
                if text[at : at + 1] not in "\r\n":
                    rendering += "\n"
        pieces += [before, rendering]
    return "".join([*pieces, text[at:]])


def _poses_as_more(line: str, rendering: str, form: Format) -> bool:
    """Whether the line after a rendering could be read as one more row or field of it."""
    if not line.strip() or line.startswith("```") or form.is_control:
        return False
    if line.startswith(_OPENS_LIKE_A_ROW):
        return True
    try:
        value = form.read(f"{rendering}\n{line}")
    except (ValueError, UrusillaError):
        # A row with too many cells is still a row to a model.
        return 0 < rendering.rpartition("\n")[2].count(",") <= line.count(",")
    return isinstance(value, dict | list)
