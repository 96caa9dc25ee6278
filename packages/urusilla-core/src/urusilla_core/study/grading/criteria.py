"""What a reply is held against: the [scoring] table, and each turn's answer."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from urusilla_core.base.files import Closed


class Scoring(Closed, frozen=True):
    text: Literal["exact", "loose"] = "exact"
    unordered_lists: bool = False
    tolerance: Annotated[float, Meta(ge=0, le=1e300)] = 0.0
    ignore_fields: tuple[str, ...] = ()
    forbidden: tuple[Any, ...] = ()
    success_margin: Annotated[float, Meta(ge=0.001, lt=100)] = 1.0


class AnswerKey(Closed, frozen=True, omit_defaults=True, kw_only=True):
    expected: dict[str, Any]
    forbidden: tuple[Any, ...] = ()
    untyped: bool = False  # read from a cell or by a pattern, where 11 and "11" are one value
    unordered: bool = False
    alternatives: tuple[dict[str, Any], ...] = ()  # answers that are as right as `expected`
    known_words: str = ""  # of the unchanged request, for a grader that looks for invented ones
