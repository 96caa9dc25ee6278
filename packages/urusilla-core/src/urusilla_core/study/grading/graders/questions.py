"""For agents that reply in free text: a generated question about the call's last payload."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from random import Random
from typing import Any, NamedTuple

from urusilla_core.base import canonical
from urusilla_core.chat import Body, Message, Request
from urusilla_core.formats.base import ReplyShape
from urusilla_core.study.grading.graders.base import LogGrader, StudyLines, last_payload


class Questions(LogGrader):
    name = method = "questions"
    meaning = (
        "A task succeeds if the model answers a look-up question that we generate from the JSON in "
        "the call. That tests reading, and not your agent's own job."
    )
    introduction = (
        "Each task is a logged call followed by a generated question about its data, with a "
        "computed answer. That tests reading the data, and not your agent's own job."
    )
    needed_fields = ("messages", "expected", "instruction")

    def reply_shape(self, wanted: ReplyShape) -> ReplyShape:
        return wanted

    def task_fields(self, request: Request, reply: Message | None, rng: Random) -> Body | None:
        found = last_payload(request)
        question = found and question_about(*found, rng)
        return {"instruction": question.text, "expected": question.expected} if question else None

    def settings(self, rows: list[Body]) -> StudyLines:
        return StudyLines(['contract = "example"'], ["unordered_lists = true"], [])


_LONGEST_VALUE = 60
_LONGEST_LIST = 12
_Rows = list[dict[str, Any]]


class Question(NamedTuple):
    text: str
    expected: dict[str, Any]


def question_about(payload: Any, later_text: str, rng: Random) -> Question | None:
    """Each kind that the payload allows is as likely as the others."""
    data = "the last data above"
    if "{" in later_text:  # smaller data, or an agent's own reply
        own = (name for name, _ in _fields(payload) if name not in later_text)
        if (mark := next(own, None)) is None:
            return None
        data += f" that has the field {_quoted(mark)}"
    options = []
    if tables := list(_tables(payload)):
        name, rows = max(tables, key=lambda each: len(each[1]))
        where = f"under {_quoted(name)} in {data}" if name else f"in {data}"
        if sum(other == name for other, _ in tables) == 1:
            options = list(_about_rows(rows, where, rng))
    options = options or list(_about_fields(payload, data, rng))
    return rng.choice(options) if options else None


def _quoted(value: Any) -> str:
    return canonical.minified(value)


def _is_short(value: Any) -> bool:
    is_text = isinstance(value, str) and 0 < len(value) <= _LONGEST_VALUE and value == value.strip()
    return is_text or canonical.is_number(value)


def _value_answer(value: Any) -> dict[str, Any]:
    return {"value" if isinstance(value, str) else "number": value}


def _fields(payload: Any) -> list[tuple[str, Any]]:
    """Each name and value, at any depth."""
    objects = (node for node, _ in canonical.walk(payload) if isinstance(node, dict))
    return [pair for each in objects for pair in each.items()]


def _tables(payload: Any) -> Iterator[tuple[str, _Rows]]:
    for name, rows in [("", payload), *_fields(payload)]:
        if isinstance(rows, list) and len(rows) > 1 and all(isinstance(row, dict) for row in rows):
            yield name, rows


def _about_rows(rows: _Rows, where: str, rng: Random) -> Iterator[Question]:
    columns = {
        name: values
        for name in rows[0]
        for values in [[row.get(name) for row in rows]]
        if all(map(_is_short, values)) and len({isinstance(each, str) for each in values}) == 1
    }
    key = next((name for name, values in columns.items() if len(set(values)) == len(rows)), None)
    others = [name for name in columns if name != key]
    if not others:
        return
    row, asked = rng.choice(rows), rng.choice(others)
    repeated = [name for name in others if len(set(columns[name])) < len(rows)]
    by = rng.choice(repeated or others)
    condition = f"{_quoted(by)} is {_quoted(row[by])}"
    matching = [each for each in rows if each[by] == row[by]]
    text = f"Of the entries {where}, how many are there whose {condition}?"
    yield Question(text, {"count": len(matching)})
    if key:
        text = (
            f"Of the entries {where}, take the one whose {_quoted(key)} is {_quoted(row[key])}. "
            f"What is its {_quoted(asked)}?"
        )
        yield Question(text, _value_answer(row[asked]))
    if key and len(matching) <= _LONGEST_LIST:
        text = f"Of the entries {where}, list the {_quoted(key)} of each one whose {condition}."
        field = "values" if isinstance(row[key], str) else "numbers"
        yield Question(text, {field: [each[key] for each in matching]})
    if amounts := [name for name in others if name != by and not isinstance(row[name], str)]:
        summed = rng.choice(amounts)
        total = sum(Decimal(str(each[summed])) for each in matching)
        text = f"Of the entries {where}, add up {_quoted(summed)} over those whose {condition}."
        yield Question(text, {"total": int(total) if total == int(total) else float(total)})


def _about_fields(payload: Any, data: str, rng: Random) -> Iterator[Question]:
    pairs = _fields(payload)
    uses = Counter(name for name, _ in pairs)
    if single := [(name, value) for name, value in pairs if uses[name] == 1 and _is_short(value)]:
        name, value = rng.choice(single)
        yield Question(f"In {data}, what is {_quoted(name)}?", _value_answer(value))
