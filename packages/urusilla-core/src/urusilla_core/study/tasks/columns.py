"""The [columns] table: where a task file keeps each field."""

import json
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta

from urusilla_core.base.files import Closed

Text = Annotated[str, Meta(min_length=1)]
TURN_FIELDS = ("instruction", "facts", "expected", "raw", "answer_schema", "forbidden", "arms")
FIELDS = ("id", *TURN_FIELDS, "turns", "choices")
_USUAL_NAMES = {
    "instruction": r"instruction|question|prompt|input|query|problem|messages|(.+ )?text",
    "facts": r"facts|context|passage|data|body|table|document",
    "expected": (
        r"expected.*|answers?|target|assert|ideal|output|solution|ground ?truth|(.+ )?label"
    ),
}


class Columns(Closed, frozen=True):
    """A field that is left out takes the column of its own name, and an empty one takes none."""

    id: str | None = None
    instruction: Text | None = None
    facts: str | tuple[Text, ...] | None = None
    expected: Text | None = None
    raw: str | None = None
    answer_schema: str | None = None
    forbidden: str | None = None
    arms: str | dict[str, Text] | None = None
    turns: str | None = None
    choices: str | tuple[Text, ...] | None = None
    first_choice: Literal[0, 1] | None = None
    any_of: bool | None = None
    header: bool | None = None
    sheet: Text | None = None
    expected_pattern: Text | None = None
    numbers: Literal["1,234.5", "1.234,5", "text"] | None = None
    encoding: Text | None = None

    def named(self) -> list[str]:
        """Every column that is named here."""
        given = (getattr(self, field) for field in FIELDS)
        return [column for each in given if each for column in as_mapping(each).values()]

    def describes_answers(self, answer_schema: object) -> bool:
        """Whether the user has said what a task's answer is, which outranks how it looks."""
        return bool(self.expected or self.expected_pattern or self.numbers or answer_schema)


def as_mapping(source: str | tuple[str, ...] | dict[str, str]) -> dict[str, str]:
    """The columns of one setting, each under the name that its value takes."""
    if isinstance(source, dict):
        return source
    return {column: column for column in ((source,) if isinstance(source, str) else source)}


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_\ufeff-]+", " ", name).strip().casefold()


def lookup(fields: Any, column: str) -> list[Any]:
    """A name with dots reaches into objects and lists, unless a column has that very name."""
    if isinstance(fields, list):
        fields = {str(index): item for index, item in enumerate(fields)}
    if not isinstance(fields, dict):
        return []
    if column in fields:
        return [fields[column]]
    found = [value for name, value in fields.items() if column_key(name) == column_key(column)]
    if len(found) > 1:
        raise ValueError(f"more than one field is named like {column!r}")
    outer, dot, inner = column.partition(".")
    if found or not dot:
        return found
    return [value for parent in lookup(fields, outer) for value in lookup(parent, inner)]


def suggestion(found: Collection[str]) -> str:
    """A [columns] table for a file with these columns, where their names give it away."""
    guesses = {
        field: name
        for field, usual in _USUAL_NAMES.items()
        for name in [next((n for n in found if re.fullmatch(usual, _last_part(n))), None)]
        if name
    }
    lines = ", ".join(f"{k} = {json.dumps(v)}" for k, v in guesses.items() if column_key(v) != k)
    return (
        f"Under [columns] in study.toml, try {lines}"
        if lines
        else "Name the file's own columns under [columns] in study.toml"
    )


def _last_part(name: str) -> str:
    return column_key(name.rpartition(".")[2])
