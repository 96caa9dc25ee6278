"""CSV, in which a quoted cell is always text. The csv module cannot tell a reader which were."""

import re
from typing import Any

from urusilla_core.formats.tabular import Tabular, is_plain, spelled, typed

_CELL = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^",\n]*+))(,|\n|\Z)')


class Csv(Tabular):
    def render_table(self, header: list[str], rows: list[list[Any]]) -> str:
        # With a colon, a header would read as a `name: value` line.
        lines = [[_cell(name, '",:') for name in header]]
        lines += ([_cell(value, '",') for value in row] for row in rows)
        return "\n".join(map(",".join, lines))

    def read_table(self, text: str, start: int) -> tuple[list[list[Any]], int]:
        rows: list[list[Any]] = []
        row: list[Any] = []
        while row or text[start : start + 1] not in ("", "\n"):
            if not (cell := _CELL.match(text, start)):
                raise ValueError("a quote is out of place")
            row.append(typed(cell[2].strip()) if cell[1] is None else cell[1].replace('""', '"'))
            start = cell.end()
            if cell[3] != ",":
                rows.append(row)
                row = []
        return rows, start


def _cell(value: Any, special: str) -> str:
    if not isinstance(value, str):
        return spelled(value)
    return value if is_plain(value, special) else '"' + value.replace('"', '""') + '"'
