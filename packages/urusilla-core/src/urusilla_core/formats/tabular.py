"""The layout that CSV and Markdown share: tables with one header, and other fields as lines."""

import re
from abc import abstractmethod
from typing import Any

from urusilla_core.base import canonical, memo
from urusilla_core.formats.base import CannotCarry, Format

# Unquoted, these would be taken for a number, a boolean or null, by us or by a model.
LOOKS_TYPED = re.compile(
    r"(?i)[-+]?(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|true|false|null"
)
_FIELD = re.compile(r'("(?:[^"\\\n]|\\.)*"|[^\s":,|][^\n":,|]*):(?: (.+))?(?:\n|\Z)')


class Tabular(Format):
    @abstractmethod
    def render_table(self, header: list[str], rows: list[list[Any]]) -> str: ...

    @abstractmethod
    def read_table(self, text: str, start: int) -> tuple[list[list[Any]], int]:
        """The header and rows from `start` to a blank line or the end, and where they end."""

    def render(self, value: Any) -> str:
        if isinstance(value, dict) and value:
            return "".join(self._field(*each) for each in value.items()).rstrip("\n")
        return self._table(value)

    def _field(self, key: str, value: Any) -> str:
        name = key if is_plain(key, '":,|') else canonical.minified(key)
        if isinstance(value, str) and is_plain(value, "") and value[0] not in '"[{':
            return f"{name}: {value}\n"
        if all(map(_is_scalar, value if isinstance(value, list) else [value])):
            return f"{name}: {canonical.minified(value)}\n"
        return f"{name}:\n{self._table(value)}\n\n"

    def _table(self, rows: Any) -> str:
        if not (isinstance(rows, list) and rows and isinstance(rows[0], dict) and rows[0]):
            raise CannotCarry
        header = rows[0].keys()
        for row in rows:
            if not (isinstance(row, dict) and row.keys() == header):
                raise CannotCarry
            if not all(map(_is_scalar, row.values())):
                raise CannotCarry
        return self.render_table(list(header), [[row[name] for name in header] for row in rows])

    def read(self, text: str) -> Any:
        text = text.strip("\n")
        if not _FIELD.match(text):
            rows, end = self._records(text, 0)
            if end < len(text):
                raise ValueError("more follows the table")
            return rows
        fields, at = {}, 0
        while at < len(text):
            if not (field := _FIELD.match(text, at)):
                raise ValueError("a line is neither `name: value` nor part of a table")
            key = canonical.parse(field[1]) if field[1][0] == '"' else field[1]
            if field[2] is None:
                fields[key], at = self._records(text, field.end())
            else:
                is_json = field[2][0] in '"[{'
                fields[key], at = (canonical.parse if is_json else typed)(field[2]), field.end()
            while text.startswith("\n", at):
                at += 1
        return fields

    def _records(self, text: str, start: int) -> tuple[list[dict[str, Any]], int]:
        table, end = self.read_table(text, start)
        if len(table) < 2 or any(len(row) != len(table[0]) for row in table):
            raise ValueError("a table needs a header, and rows with a cell for each column")
        header = [str(name) for name in table[0]]
        return [dict(zip(header, row, strict=True)) for row in table[1:]], end


@memo.for_short_texts
def is_plain(text: str, special: str) -> bool:
    """Whether it can stand without quotes."""
    return (
        text == text.strip() != ""
        and text.isprintable()
        and not any(character in text for character in special)
        and not LOOKS_TYPED.fullmatch(text)
    )


def spelled(value: Any) -> str:
    """A number, a boolean or null."""
    return repr(value) if canonical.is_number(value) else canonical.minified(value)


def typed(cell: str) -> Any:
    """What an unquoted cell holds."""
    return None if cell == "null" else canonical.scalar(cell)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list)
