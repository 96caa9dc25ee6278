"""Markdown tables without padding. Text that could be misread is a JSON string."""

import re
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.formats.tabular import Tabular, is_plain, spelled, typed

_CELL = re.compile(r"((?:[^|\\]|\\.)*+)\|")
_RULE = re.compile(r"\|(?: *:?-+:? *\|)+")


class Markdown(Tabular):
    def render_table(self, header: list[str], rows: list[list[Any]]) -> str:
        lines = [map(_cell, header), ["-"] * len(header), *(map(_cell, row) for row in rows)]
        return "\n".join(f"|{'|'.join(cells)}|" for cells in lines)

    def read_table(self, text: str, start: int) -> tuple[list[list[Any]], int]:
        end = text.find("\n\n", start)
        end = len(text) if end < 0 else end
        lines = [line.strip() for line in text[start:end].split("\n")]
        if len(lines) < 2 or not _RULE.fullmatch(lines.pop(1)):
            raise ValueError("a table's header has no rule under it")
        if not all(line.startswith("|") and line.endswith("|") for line in lines):
            raise ValueError("a row does not start and end with a bar")
        return [[_value(cell.strip()) for cell in _CELL.findall(line, 1)] for line in lines], end


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return spelled(value)
    return (value if is_plain(value, '"\\') else canonical.minified(value)).replace("|", "\\|")


def _value(cell: str) -> Any:
    cell = cell.replace("\\|", "|")
    return canonical.parse(cell) if cell.startswith('"') else typed(cell)
