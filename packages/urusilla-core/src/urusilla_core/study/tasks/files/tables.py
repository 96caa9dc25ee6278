"""Rows from a grid of cells: finding the header, and delimited text as people save it."""

import contextlib
import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.study.tasks.columns import Columns, column_key, suggestion
from urusilla_core.study.tasks.task import MAX_TASKS, Row

HEADER_SEARCH_ROWS = 50
_DELIMITERS = ",;\t|"
Grid = Iterable[tuple[str, list[str]]]  # each row's place and cells


def is_header(cells: list[str], columns: Columns) -> bool:
    names = set(map(column_key, cells))
    needed = {
        column_key(columns.instruction or "instruction"),
        column_key(columns.expected or "expected"),
    }
    return needed <= names or column_key(columns.turns or "turns") in names


def is_by_position(first_row: list[str], columns: Columns) -> bool:
    """Whether [columns] counts columns from 1, and does not name any that happen to be numbers."""
    named = columns.named()
    is_numbered = bool(named) and all(name.isascii() and name.isdigit() for name in named)
    return is_numbered and (columns.header is False or not set(named) <= set(first_row))


def no_header(where: object, candidates: Iterable[list[str]]) -> InputError:
    likeliest = next((row for row in candidates if sum(map(bool, row)) > 1), [])
    return InputError(
        f"{where}: no header row has the columns that hold `instruction` and `expected` (found: "
        f"{canonical.clip(', '.join(likeliest), 200) or 'no table'}). {suggestion(likeliest)}. "
        'In a file with no header, count columns from 1, as in instruction = "1".'
    )


def grid_rows(grid: Grid, columns: Columns, delimiter: str) -> Iterator[Row]:
    """`grid` starts at the header, or at the first task where columns go by position."""
    header: list[str] = []
    for place, cells in grid:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == header:
            continue
        if not header:
            by_position = is_by_position(cells, columns)
            header = [str(n + 1) for n in range(len(cells))] if by_position else cells
            named = [column_key(name) for name in header if name]
            if len(set(named)) < len(named):
                twice = next(name for name in named if named.count(name) > 1)
                raise InputError(f"{place}: the column {twice!r} appears twice. Rename one.")
            width = max(index for index, name in enumerate(header) if name) + 1
            if columns.header or not by_position:
                continue
        if delimiter == "\t" and any(_holds_rows(cell, len(header)) for cell in cells):
            raise InputError(
                f"{place}: a quote opens here and runs over the rows below. Put that whole "
                'cell in quotes, and double each " inside it.'
            )
        if any(cells[width:]) or len(cells) < width:
            raise InputError(
                f"{place}: the row has {len(cells)} cells and the header {width}. "
                f"Give each column a cell and a name, and quote a cell that holds {delimiter!r}."
            )
        yield Row({k: v for k, v in zip(header, cells, strict=False) if k}, place, delimiter)


def _holds_rows(cell: str, columns: int) -> bool:
    """Many TSV writers quote nothing, so a stray quote can swallow whole rows."""
    return 0 < cell.count("\t") == cell.count("\n") * (columns - 1)


def _reader(text: str, delimiter: str, *, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * files.MIB))
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_start(text: str, path: Path, columns: Columns) -> tuple[str, int]:
    """The delimiter, and the number of lines above the table."""
    lines = text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    splits: list[tuple[str, int, list[str]]] = [
        (delimiter, above, next(_reader(line[:100_000], delimiter), []))
        for above, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    headers = [split for split in splits if is_header(split[2], columns)]
    if all(is_by_position(cells, columns) for _, above, cells in splits if not above):
        counted = max(_DELIMITERS, key=lambda each: _narrowest(text, each))
        # Under a title, numbers such as years may name columns after all.
        headers = [
            split
            for split in headers
            if not is_by_position([cell.strip() for cell in split[2]], columns)
        ]
        if columns.header or not headers or _starts_with_task(text, path, columns, counted):
            return counted, 0
    if not headers:
        raise no_header(path, (cells for _, above, cells in splits if above < 5))
    return headers[0][:2]


def _starts_with_task(text: str, path: Path, columns: Columns, delimiter: str) -> bool:
    """Whether the text is a table from its first line on, with every column that is named."""
    with contextlib.suppress(InputError):
        if rows := list(islice(_rows_from(text, path, columns, delimiter, 0), MAX_TASKS)):
            first = {column_key(name): cell for name, cell in rows[0].fields.items()}
            turns, asked, expected = (
                first.get(column_key(getattr(columns, name) or name))
                for name in ("turns", "instruction", "expected")
            )
            return bool(turns or (asked and expected)) and set(columns.named()) <= set(first)
    return False


def _narrowest(text: str, delimiter: str) -> int:
    rows = islice(filter(None, _reader(text[: files.MIB], delimiter)), 5)
    return min(map(len, rows), default=0)


def delimited_rows(text: str, path: Path, columns: Columns) -> Iterator[Row]:
    return _rows_from(text, path, columns, *_find_start(text, path, columns))


def _rows_from(
    text: str, path: Path, columns: Columns, delimiter: str, above: int
) -> Iterator[Row]:
    reader = _reader(text.split("\n", above)[-1], delimiter, strict=True)

    def grid() -> Grid:
        line = above + 1
        try:
            for cells in reader:
                yield f"{path}, line {line}", cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: broken CSV ({error}). Check its quotes."
            ) from None

    return grid_rows(grid(), columns, delimiter)
