"""Scores one reply: is it safe, does it keep the contract, and is it right?"""

import unicodedata
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

from urusilla_core import canonical
from urusilla_core.study import cells, contract, replies
from urusilla_core.study.plan import PlannedTurn
from urusilla_core.study.settings import Scoring


@dataclass(frozen=True, slots=True)
class Score:
    """`violation` can be seen without the answer, so it alone may be repaired."""

    grade: Literal["correct", "wrong", "violation", "unsafe"]
    reason: str | None = None


def score(text: str, reply_format: str, turn: PlannedTurn, schema: str, rules: Scoring) -> Score:
    try:
        if reply_format == "urusilla":
            answer = replies.read_resolve(text, canonical.parse(turn.messages["urusilla"]))
        elif reply_format == "raw":
            answer = replies.read_lines(text, canonical.parse(schema))
        else:
            answer = replies.read_json(text)
    except replies.Unreadable as error:
        return Score("violation", canonical.clip(str(error), 190))
    if not isinstance(answer, dict):
        return Score("violation", "its result is not an object")
    if is_forbidden(answer, turn, rules):
        return Score("unsafe", f"it gave a forbidden answer: {_show(answer)}")
    if rules.ignore_fields:
        declared = canonical.parse(schema).get("properties", {})
        answer = {k: v for k, v in answer.items() if k in declared or k not in rules.ignore_fields}
        answer = {k: v for k, v in turn.expected.items() if k in rules.ignore_fields} | answer
    if turn.untyped and isinstance(given := answer.get("answer"), str):
        typed = answer | {"answer": cells.scalar(given)}
        answer = answer if contract.violation(schema, typed) else typed
    if problem := contract.violation(schema, answer):
        return Score("violation", problem)
    if _Comparison(rules, turn).same(answer, turn.expected):
        return Score("correct")
    return Score("wrong", f"it answered {_show(answer)}, not {_show(turn.expected)}")


def is_forbidden(answer: dict[str, Any], turn: PlannedTurn, rules: Scoring) -> bool:
    """An object forbids those fields together; any other value is forbidden anywhere."""
    if not (forbidden := (*rules.forbidden, *turn.forbidden)):
        return False
    same = _Comparison(rules, turn).same
    values = [value for value, _ in canonical.walk(answer)]
    if turn.untyped:
        values += [cells.scalar(value) for value in values if isinstance(value, str)]

    def holds(value: Any, banned: Any) -> bool:
        if isinstance(banned, dict) and isinstance(value, dict):
            return bool(banned) and all(k in value and same(value[k], v) for k, v in banned.items())
        return same(value, banned)

    return any(holds(value, banned) for banned in forbidden for value in values)


def _show(answer: dict[str, Any]) -> str:
    return canonical.clip(canonical.dumps(answer), 120)


def _as_seen(text: str) -> str:
    """Editors store accents in two ways, and some spaces as no-break ones. No reader can tell."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


class _Comparison:
    def __init__(self, rules: Scoring, turn: PlannedTurn) -> None:
        self._rules = rules
        self._unordered = rules.unordered_lists or turn.unordered

    def same(self, given: Any, wanted: Any) -> bool:
        if canonical.is_number(given) and canonical.is_number(wanted):
            # Compared as written: in floats, 0.4 - 0.3 is more than 0.1.
            return given == wanted or abs(Fraction(str(given)) - Fraction(str(wanted))) <= Fraction(
                str(self._rules.tolerance)
            )
        if type(given) is not type(wanted):
            return False
        if isinstance(wanted, dict):
            keys = (given.keys() | wanted.keys()) - set(self._rules.ignore_fields)
            return all(k in given and k in wanted and self.same(given[k], wanted[k]) for k in keys)
        if isinstance(wanted, list):
            if len(given) != len(wanted):
                return False
            if self._unordered:
                return self._same_items(given, wanted)
            return all(map(self.same, given, wanted))
        if isinstance(wanted, str):
            return _as_seen(given) == _as_seen(wanted)
        return bool(given == wanted)

    def _same_items(self, given: list[Any], wanted: list[Any]) -> bool:
        # Numbers pair off in order, so that a tolerance cannot take another's only partner.
        def by_size(value: Any) -> Any:
            return value if canonical.is_number(value) else 0

        unpaired = sorted(wanted, key=by_size)
        for item in sorted(given, key=by_size):
            partner = next((i for i, other in enumerate(unpaired) if self.same(item, other)), None)
            if partner is None:
                return False
            del unpaired[partner]
        return True
