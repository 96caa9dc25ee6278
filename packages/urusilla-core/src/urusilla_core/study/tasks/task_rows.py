"""Turns rows into tasks through the [columns] mapping. Other columns are never read."""

import contextlib
import difflib
from collections.abc import Iterator
from typing import Any

import msgspec

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat.wire import is_chat
from urusilla_core.study.tasks import cells
from urusilla_core.study.tasks.columns import (
    FIELDS,
    TURN_FIELDS,
    Columns,
    as_mapping,
    column_key,
    lookup,
    suggestion,
)
from urusilla_core.study.tasks.task import MAX_TURNS, Row, Task, TaskSet, Turn
from urusilla_core.study.tasks.turns import (
    MissingField,
    NeedsChoices,
    TurnReader,
    is_label_or_number,
    lettered,
)

MAX_DEPTH = 32
_MOST_NAMED = 5
_TARGET_NAMES = ("target", "targets", "ideal", "answers", "text")


class _Refusal(Exception):
    def __init__(self, rows_read: int, message: str) -> None:
        super().__init__(message)
        self.rows_read = rows_read


def tasks_from(rows: list[Row], columns: Columns) -> TaskSet:
    """Another tool's shape is only a guess. Where it fails, [columns] is taken at its word."""
    refusals: list[_Refusal] = []
    for settings, whole_cells in _readings(rows, columns):
        try:
            found = _read(rows, settings, bool(settings.choices), whole_cells)
        except _Refusal as refusal:
            refusals.append(refusal)
            continue
        if settings.choices == columns.choices:
            return found
        if _needs_unmapped_choices(rows, found.tasks, columns):
            break
        note = (
            "No choices are lettered, and the answers are scored as written. If that is right, set "
            f'choices = "" under [columns]. As multiple choice, it fails at {_furthest(refusals)}'
        )
        return TaskSet(found.tasks, (*found.notes, note))
    raise InputError(_furthest(refusals))


def _readings(rows: list[Row], columns: Columns) -> Iterator[tuple[Columns, bool]]:
    """The settings to try, and whether `expected_pattern` sees an assertion's whole cell."""
    tried = [columns]
    if columns.named() and columns.choices is None and columns.first_choice is None:
        tried.append(msgspec.structs.replace(columns, choices=""))
    first = rows[0].fields if isinstance(rows[0].fields, dict) else {}
    for settings in tried:
        yield settings, False
        if columns.expected_pattern and any(name.startswith("__expected") for name in first):
            yield settings, True


def _furthest(refusals: list[_Refusal]) -> str:
    """The reading that got furthest is likeliest to be the one meant."""
    return str(max(refusals, key=lambda each: each.rows_read))


def _needs_unmapped_choices(rows: list[Row], tasks: list[Task], columns: Columns) -> bool:
    """Whether most answers point into `choices`, so that nobody could give them without it."""
    if "choices" in map(column_key, columns.named()):
        return False
    pointing = 0
    for row, task in zip(rows, tasks, strict=True):
        with contextlib.suppress(ValueError):
            for given in lookup(row.fields, "choices"):
                options = lettered(cells.structured(given) if row.delimiter else given)
                if is_label_or_number(task.turns[0].expected.get("answer"), options):
                    pointing += 1
    return 2 * pointing >= len(rows)


def _read(rows: list[Row], columns: Columns, sends_choices: bool, whole_cells: bool) -> TaskSet:
    try:
        mapper = _Mapper(columns, rows, sends_choices, whole_cells)
    except ValueError as error:
        raise _Refusal(1, f"{rows[0].place}: {error}.") from None
    tasks: dict[str, Task] = {}
    for number, row in enumerate(rows, 1):
        try:
            task = mapper.task(row, number)
        except NeedsChoices:
            return _read(rows, columns, True, whole_cells)
        except ValueError as error:
            raise _Refusal(number, f"{row.place}: {error}.") from None
        if earlier := tasks.get(task.id):
            raise _Refusal(number, f"{row.place}: the id {task.id!r} is also at {earlier.place}.")
        tasks[task.id] = task
    mapper.check_mapping(rows[0].place)
    listed = list(tasks.values())
    return TaskSet(listed, (*_check_answers(listed, columns), *mapper.notes(rows[0])))


def _check_answers(tasks: list[Task], columns: Columns) -> Iterator[str]:
    answers = [task.turns[0].expected.get("answer", {}) for task in tasks]

    def named(indexes: list[int]) -> str:
        places = [
            f"{canonical.minified(answers[i])} at {tasks[i].place}" for i in indexes[:_MOST_NAMED]
        ]
        if len(indexes) > _MOST_NAMED:
            places.append(f"and {len(indexes) - _MOST_NAMED:,} more")
        return "; ".join(places)

    marked = [] if columns.numbers == "text" else cells.missing_answers(answers)
    missing = [i for i in marked if not columns.describes_answers(tasks[i].turns[0].answer_schema)]
    if missing:
        raise InputError(
            f"No reply could match these missing answers: {named(missing)}. Fill them in or remove "
            'those tasks. If they are meant as text, set numbers = "text" under [columns].'
        )
    if doubtful := sorted({*marked, *cells.doubtful_answers(answers)}):
        yield f"These answers may be missing values, and are scored as written: {named(doubtful)}."
    lists = [index for index, each in enumerate(answers) if isinstance(each, list)]
    is_a_target = column_key(columns.expected or "").rpartition(".")[2] in _TARGET_NAMES
    is_mixed = any(isinstance(each, str) for each in answers)
    if lists and columns.any_of is None and (is_a_target or is_mixed):
        yield (
            f"A reply must give the whole list in {named(lists[:1])}. If any one of its items is "
            "right, set any_of = true under [columns]. If not, set it to false."
        )


class _Mapper:
    def __init__(
        self, columns: Columns, rows: list[Row], sends_choices: bool, whole_cells: bool
    ) -> None:
        self._columns = columns
        self._declared = columns.named()
        self._seen: dict[str, str] = {}
        mapped = {name: value for name in FIELDS if (value := getattr(columns, name))}
        # A column that was given one role does not take a second by its name alone.
        taken = set(map(column_key, self._declared))
        self._by_name = [
            n for n in FIELDS if getattr(columns, n) is None and column_key(n) not in taken
        ]
        self._sources = {name: name for name in self._by_name} | mapped
        first = rows[0].fields if isinstance(rows[0].fields, dict) else {}
        if not (columns.instruction or lookup(first, "instruction")) and self._asks_in_chat(first):
            self._sources["instruction"] = "messages"
        self._turns = TurnReader(columns, self._sources, first, sends_choices, whole_cells)

    def _asks_in_chat(self, fields: dict[str, Any]) -> bool:
        """A task that is all `turns` has its questions there, whatever `messages` holds."""
        if not is_chat(fields.get("messages")):
            return False
        turns, expected = (
            lookup(fields, self._sources[name]) if name in self._sources else []
            for name in ("turns", "expected")
        )
        return bool(expected) or not any(turns)

    def _unsent(self) -> list[str]:
        named = (column for each in self._sources.values() for column in as_mapping(each).values())
        used = {column_key(part) for column in named for part in (column, column.partition(".")[0])}
        return [name for key, name in self._seen.items() if key not in used]

    def notes(self, first: Row) -> Iterator[str]:
        if unsent := self._unsent():
            yield f"Not mapped, and never sent: {canonical.clip(', '.join(unsent), 200)}."
        for name in ("facts", "raw", "arms"):
            if self._declared and name in self._by_name and name in self._seen:
                yield (
                    f"The column {self._seen[name]!r} is sent as `{name}` because of its name. "
                    f'To leave it out, set {name} = "" under [columns].'
                )
        is_numbered = first.delimiter and self._declared and all(map(str.isdigit, first.fields))
        if is_numbered and self._columns.header is None:
            yield (
                f"The first task is {first.place}. If that is a header, set header = true under "
                "[columns]. If not, set it to false."
            )
        yield from self._turns.notes

    def check_mapping(self, place: str) -> None:
        for column in self._declared:
            if column_key(column) not in self._seen:
                raise InputError(f"{place}: {self._no_column(column)}.")
        if self._declared:
            return
        for name in self._unsent():
            if close := difflib.get_close_matches(name.lower(), (*TURN_FIELDS, "turns"), 1, 0.8):
                raise InputError(
                    f"{place}: the field {name!r} would be ignored. Did you mean {close[0]!r}? "
                    "If not, name the columns to use under [columns]."
                )

    def _no_column(self, column: str, row: Row | None = None) -> str:
        found = list(_names(row.fields) if row else self._seen.values())
        advice = "Check [columns] in study.toml" if column in self._declared else suggestion(found)
        return f"there is no {column!r} (found: {canonical.clip(', '.join(found), 200)}). {advice}"

    def task(self, row: Row, number: int) -> Task:
        fields = self._select(row)
        identifier = fields.pop("id", None)
        if isinstance(identifier, dict | list | bool):
            raise ValueError("`id` must be text or a number")
        later = fields.pop("turns", None)
        try:
            turns = (
                self._all_turns(fields, later, row)
                if later
                else [self._turns.read(fields, row.delimiter)]
            )
        except MissingField as missing:
            column = self._sources.get(missing.name, missing.name)
            is_absent = column_key(column) not in self._seen and "turns" not in self._seen
            raise ValueError(self._no_column(column, row) if is_absent else str(missing)) from None
        name = f"t{number}" if identifier is None else str(identifier).strip()
        return Task(name or f"t{number}", tuple(turns), row.place)

    def _select(self, row: Row) -> dict[str, Any]:
        if not isinstance(row.fields, dict):
            raise ValueError("a task must be an object with `instruction` and `expected`")
        self._seen.update((column_key(name), name) for name in row.fields)
        fields = {}
        for name, source in self._sources.items():
            if not isinstance(source, str):
                found = {
                    k: v
                    for k, column in as_mapping(source).items()
                    for v in self._cell(row, column)
                }
                typed = row.delimiter and name == "facts"
                fields[name] = {k: cells.lossless(v) for k, v in found.items()} if typed else found
                continue
            for value in self._cell(row, source):
                holds_json = row.delimiter and name not in ("id", "instruction", "expected", "raw")
                fields[name] = cells.structured(value) if holds_json else value
        for value, depth in canonical.walk(fields):
            if depth > MAX_DEPTH:
                raise ValueError(f"the task is nested more than {MAX_DEPTH} deep; flatten it")
            if isinstance(value, str) and not canonical.is_unicode(value):
                raise ValueError("a string holds half a surrogate pair (\\ud800); remove it")
            if not isinstance(value, str | dict | list) and not canonical.is_json(value):
                raise ValueError(
                    f"it holds {canonical.clip(repr(value), 40)}, which is not JSON data"
                )
        return fields

    def _cell(self, row: Row, column: str) -> list[Any]:
        """The column's value, if the row has one. An empty cell is no value."""
        if found := lookup(row.fields, column):
            self._seen.setdefault(column_key(column), column)
        return [] if row.delimiter and found == [""] else found

    def _all_turns(self, fields: dict[str, Any], later: Any, row: Row) -> list[Turn]:
        if not isinstance(later, list) or not all(isinstance(turn, dict) for turn in later):
            raise ValueError("`turns` must be a list of objects")
        common = {name: fields[name] for name in ("answer_schema", "forbidden") if name in fields}
        turns = []
        for index, turn in enumerate(later, 1):
            try:
                if unknown := [name for name in turn if name not in TURN_FIELDS]:
                    raise ValueError(f"{unknown[0]!r} is none of {', '.join(TURN_FIELDS)}")
                turns.append(self._turns.read(common | turn, None))
            except ValueError as error:
                raise ValueError(f"turn {index}: {error}") from None
        if "expected" in fields:
            first = self._turns.read(fields, row.delimiter)
            turns = turns if first == turns[0] else [first, *turns]
        elif stray := [name for name, value in fields.items() if value and name not in common]:
            raise ValueError(
                f"`{stray[0]}` stands beside `turns` without `expected`; move it into a turn"
            )
        if len(turns) > MAX_TURNS:
            raise ValueError(f"the task has {len(turns)} turns; the limit is {MAX_TURNS}")
        if any(turn.brief.call for turn in turns[1:]):
            raise ValueError("only the first turn may have chat messages as its instruction")
        return turns


def _names(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        yield name
        if isinstance(value, dict):
            yield from (f"{name}.{inner}" for inner in value)
