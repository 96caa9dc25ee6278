"""What a reply is held against: the [scoring] table, each turn's answer, and its contract."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from urusilla_core.base import canonical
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
    known_numbers: str | None = None  # likewise, for amounts of money


# A repair tells the model how it broke its contract, so a plan freezes these words.
WORDS = {
    "not-json": "it is not one valid JSON object",
    "not-lines": "it is not one `name: value` line a field",
    "not-urusilla": "it is not a valid Urusilla message: {}",
    "not-resolve": "its act is not RESOLVE",
    "wrong-thread": "its reply_to and session are not the request's id and session",
    "no-result": "its body has no completed result",
    "not-object": "its result is not an object",
    "schema": "${} breaks the schema's rule {}",
    "uncheckable": "it cannot be checked against the schema",
    "refusal": "it is a refusal",
    "only-reasoning": "its content is empty, and all that it wrote is in the reasoning field",
    "empty": "it is empty",
    "cut-off": "it was cut off at the output length limit",
}


class Violation(Exception):
    """Can be seen without the answer, so it alone may be repaired."""

    def __init__(self, code: str, *details: str) -> None:
        self.code = code
        self.details = details

    def worded(self, words: Mapping[str, str] = WORDS) -> str:
        # Not str.format, which would let a stored plan reach into Python objects.
        first, *rest = (words.get(self.code) or WORDS[self.code]).split("{}")
        filled = (detail + piece for detail, piece in zip(self.details, rest, strict=False))
        return canonical.clip(first + "".join(filled), 190)
