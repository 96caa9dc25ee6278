"""CSV and Markdown, which share a layout: tables with one header, and other fields as lines."""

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
_CSV_CELL = re.compile(r'(?:"((?>[^"]++|"")*+)"|([^",\n]*+))(,|\n|\Z)')
_MARKDOWN_CELL = re.compile(r"((?>[^|\\]|\\.)*+)\|")
_RULE = re.compile(r"\|(?: *:?-+:? *\|)+")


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
        name = key if _is_plain(key, '":,|') else canonical.minified(key)
        if isinstance(value, str) and _is_plain(value, "") and value[0] not in '"[{':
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
def _is_plain(text: str, special: str) -> bool:
    """Whether it can stand without quotes."""
    return (
        text == text.strip() != ""
        and text.isprintable()
        and not any(character in text for character in special)
        and not LOOKS_TYPED.fullmatch(text)
    )


def _spelled(value: Any) -> str:
    """A number, a boolean or null."""
    return repr(value) if canonical.is_number(value) else canonical.minified(value)


def typed(cell: str) -> Any:
    """What an unquoted cell holds."""
    return None if cell == "null" else canonical.scalar(cell)


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list)


class Csv(Tabular):
    """A quoted cell is always text. The csv module cannot tell a reader which were quoted."""

    def render_table(self, header: list[str], rows: list[list[Any]]) -> str:
        # With a colon, a header would read as a `name: value` line.
        lines = [[_csv_cell(name, '",:') for name in header]]
        lines += ([_csv_cell(value, '",') for value in row] for row in rows)
        return "\n".join(map(",".join, lines))

    def read_table(self, text: str, start: int) -> tuple[list[list[Any]], int]:
        rows: list[list[Any]] = []
        row: list[Any] = []
        while row or text[start : start + 1] not in ("", "\n"):
            if not (cell := _CSV_CELL.match(text, start)):
                raise ValueError("a quote is out of place")
            row.append(typed(cell[2].strip()) if cell[1] is None else cell[1].replace('""', '"'))
            start = cell.end()
            if cell[3] != ",":
                rows.append(row)
                row = []
        return rows, start


def _csv_cell(value: Any, special: str) -> str:
    if not isinstance(value, str):
        return _spelled(value)
    return value if _is_plain(value, special) else '"' + value.replace('"', '""') + '"'


class Markdown(Tabular):
    """Without padding. Text that could be misread is a JSON string."""

    def render_table(self, header: list[str], rows: list[list[Any]]) -> str:
        lines = [
            map(_markdown_cell, header),
            ["-"] * len(header),
            *(map(_markdown_cell, row) for row in rows),
        ]
        return "\n".join(f"|{'|'.join(cells)}|" for cells in lines)

    def read_table(self, text: str, start: int) -> tuple[list[list[Any]], int]:
        end = text.find("\n\n", start)
        end = len(text) if end < 0 else end
        lines = [line.strip() for line in text[start:end].split("\n")]
        if len(lines) < 2 or not _RULE.fullmatch(lines.pop(1)):
            raise ValueError("a table's header has no rule under it")
        if not all(line.startswith("|") and line.endswith("|") for line in lines):
            raise ValueError("a row does not start and end with a bar")
        rows = (_MARKDOWN_CELL.findall(line, 1) for line in lines)
        return [[_markdown_value(cell.strip()) for cell in row] for row in rows], end


def _markdown_cell(value: Any) -> str:
    if not isinstance(value, str):
        return _spelled(value)
    return (value if _is_plain(value, '"\\') else canonical.minified(value)).replace("|", "\\|")


def _markdown_value(cell: str) -> Any:
    cell = cell.replace("\\|", "|")
    return canonical.parse(cell) if cell.startswith('"') else typed(cell)
