"""Turns rows into tasks through the [columns] mapping. Other columns are never read."""

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from urusilla_core import canonical
from urusilla_core.errors import InputError
from urusilla_core.formats.registry import RAW
from urusilla_core.tasks import cells
from urusilla_core.tasks.columns import Columns
from urusilla_core.tasks.task import (
    MAX_TURNS,
    Brief,
    Task,
    TaskSet,
    Turn,
    as_answer,
    check_arm_name,
)
from urusilla_core.tasks.task_files import Row, column_key

MAX_DEPTH = 32
_TURN_FIELDS = ("instruction", "facts", "expected", "raw", "answer_schema", "forbidden", "arms")
_FIELDS = ("id", *_TURN_FIELDS, "turns")
_key = lru_cache(maxsize=1024)(column_key)


def tasks_from(rows: list[Row], columns: Columns) -> TaskSet:
    mapper = _Mapper(columns)
    tasks: dict[str, Task] = {}
    for number, row in enumerate(rows, 1):
        try:
            task = mapper.task(row, number)
        except ValueError as error:
            raise InputError(f"{row.place}: {error}.") from None
        if earlier := tasks.get(task.id):
            raise InputError(f"{row.place}: the id {task.id!r} is also at {earlier.place}.")
        tasks[task.id] = task
    mapper.check_mapping(rows[0].place)
    return TaskSet(list(tasks.values()), tuple(mapper.notes()))


class _Mapper:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._seen: dict[str, str] = {}
        mapped = {name: value for name in _FIELDS if (value := getattr(columns, name))}
        self._declared = [column for value in mapped.values() for column in _named(value).values()]
        # A column that was given one role does not take a second by its name alone.
        taken = set(map(_key, self._declared))
        self._by_name = [n for n in _FIELDS if getattr(columns, n) is None and _key(n) not in taken]
        self._sources = {name: name for name in self._by_name} | mapped

    def unsent(self) -> tuple[str, ...]:
        used = set(map(_key, [*self._declared, *self._by_name]))
        return tuple(name for key, name in self._seen.items() if key not in used)

    def notes(self) -> Iterator[str]:
        if unsent := self.unsent():
            yield f"Not mapped, and never sent: {canonical.clip(', '.join(unsent), 200)}."
        for name in ("facts", "raw", "arms") if self._declared else ():
            if name in self._by_name and name in self._seen:
                yield (
                    f"The column {self._seen[name]!r} is sent as `{name}` because of its name. "
                    f'To leave it out, set {name} = "" under [columns].'
                )

    def check_mapping(self, place: str) -> None:
        for column in self._declared:
            if _key(column) not in self._seen:
                raise InputError(f"{place}: {self._no_column(column)}.")
        for name in () if self._declared else self.unsent():
            if close := difflib.get_close_matches(name.lower(), _FIELDS[1:], 1, 0.8):
                raise InputError(
                    f"{place}: the field {name!r} would be ignored. Did you mean {close[0]!r}? "
                    "If not, name the columns to use under [columns]."
                )

    def _no_column(self, column: str) -> str:
        found = canonical.clip(", ".join(self._seen.values()), 200)
        return f"there is no {column!r} (found: {found}). Check [columns] in study.toml"

    def task(self, row: Row, number: int) -> Task:
        fields = self._select(row)
        identifier = fields.pop("id", None)
        if isinstance(identifier, dict | list | bool):
            raise ValueError("`id` must be text or a number")
        later = fields.pop("turns", None)
        turns = self._turns(fields, later, row) if later else [self._turn(fields, row.delimiter)]
        name = f"t{number}" if identifier is None else str(identifier).strip()
        return Task(name or f"t{number}", tuple(turns), row.place)

    def _select(self, row: Row) -> dict[str, Any]:
        if not isinstance(row.fields, dict):
            raise ValueError("a task must be an object with `instruction` and `expected`")
        self._seen.update((_key(name), name) for name in row.fields)
        fields = {}
        for name, source in self._sources.items():
            if not isinstance(source, str):
                found = {k: v for k, column in _named(source).items() for v in _lookup(row, column)}
                typed = row.delimiter and name == "facts"
                fields[name] = {k: cells.lossless(v) for k, v in found.items()} if typed else found
                continue
            for value in _lookup(row, source):
                holds_json = row.delimiter and name not in ("id", "instruction", "expected", "raw")
                fields[name] = cells.structured(value) if holds_json else value
        for value, depth in canonical.walk(fields):
            if depth > MAX_DEPTH:
                raise ValueError(f"the task is nested more than {MAX_DEPTH} deep; flatten it")
            if isinstance(value, str) and not canonical.is_unicode(value):
                raise ValueError("a string holds half a surrogate pair (\\ud800); remove it")
        return fields

    def _turns(self, fields: dict[str, Any], later: Any, row: Row) -> list[Turn]:
        if not isinstance(later, list) or not all(isinstance(turn, dict) for turn in later):
            raise ValueError("`turns` must be a list of objects")
        common = {name: fields[name] for name in ("answer_schema", "forbidden") if name in fields}
        turns = []
        for index, turn in enumerate(later, 1):
            try:
                if unknown := [name for name in turn if name not in _TURN_FIELDS]:
                    raise ValueError(f"{unknown[0]!r} is none of {', '.join(_TURN_FIELDS)}")
                turns.append(self._turn(common | turn, None))
            except ValueError as error:
                raise ValueError(f"turn {index}: {error}") from None
        if "expected" in fields:
            first = self._turn(fields, row.delimiter)
            turns = turns if first == turns[0] else [first, *turns]
        elif stray := [name for name, value in fields.items() if value and name not in common]:
            raise ValueError(
                f"`{stray[0]}` stands beside `turns` without `expected`; move it into a turn"
            )
        if len(turns) > MAX_TURNS:
            raise ValueError(f"the task has {len(turns)} turns; the limit is {MAX_TURNS}")
        return turns

    def _turn(self, fields: dict[str, Any], delimiter: str | None) -> Turn:
        for name in ("instruction", "expected"):
            if fields.get(name, "") in ("", {}):
                column = getattr(self._columns, name) or name
                absent = _key(column) not in self._seen and "turns" not in self._seen
                raise ValueError(self._no_column(column) if absent else f"`{name}` is missing")
        schema, forbidden = fields.get("answer_schema"), fields.get("forbidden")
        if schema is not None and not isinstance(schema, dict):
            raise ValueError("`answer_schema` must be a JSON Schema object")
        if isinstance(forbidden, str) and delimiter:
            forbidden = cells.answer(forbidden, self._columns.numbers)
        if not isinstance(forbidden, list):
            forbidden = [] if forbidden is None else [forbidden]
        expected, untyped = self._expected(fields["expected"], delimiter)
        facts = fields.get("facts")
        brief = Brief(
            _text(fields["instruction"], "instruction"),
            (facts.strip() or None) if isinstance(facts, str) else facts,
            _authored(fields),
        )
        return Turn(brief, as_answer(expected), schema, tuple(forbidden), untyped)

    def _expected(self, value: Any, delimiter: str | None) -> tuple[Any, bool]:
        pattern = self._columns.expected_pattern
        if pattern and isinstance(value, str):
            match = re.search(pattern, value)
            value = match and (match[match.re.groups] or "").strip()
            if not value:
                raise ValueError("`expected_pattern` finds nothing in this task's answer")
        elif not delimiter:
            return value.strip() if isinstance(value, str) else value, False
        read = cells.answer(value, self._columns.numbers, decimal_commas=delimiter == ";")
        return read, not isinstance(read, dict | list) and self._columns.numbers != "text"


def _named(source: str | tuple[str, ...] | dict[str, str]) -> dict[str, str]:
    """The columns of one [columns] setting, each under the name that its value takes."""
    if isinstance(source, dict):
        return source
    return {column: column for column in ((source,) if isinstance(source, str) else source)}


def _lookup(row: Row, column: str) -> list[Any]:
    """The column's value, if the row has one. An empty cell is no value."""
    if column in row.fields:
        found = [row.fields[column]]
    else:
        found = [value for name, value in row.fields.items() if _key(name) == _key(column)]
    if len(found) > 1:
        raise ValueError(f"more than one field is named like {column!r}")
    return [] if row.delimiter and found == [""] else found


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"`{name}` must be text that is not empty")
    return value.strip()


def _authored(fields: dict[str, Any]) -> dict[str, str]:
    arms = fields.get("arms") or {}
    if not isinstance(arms, dict):
        raise ValueError(
            "`arms` must map each arm's name to its text. For one column an arm, set "
            'arms = { name = "Column" } under [columns]'
        )
    for name in arms:
        check_arm_name(name)
    authored = {name: _text(text, f"arms.{name}") for name, text in arms.items()}
    return authored | ({RAW: _text(fields["raw"], "raw")} if fields.get("raw") else {})
