"""Rows from tables: delimited text as people save it, Excel workbooks and Parquet."""

import contextlib
import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.study.tasks.columns import Columns, column_key, suggestion
from urusilla_core.study.tasks.task import MAX_FILE_BYTES, MAX_TASKS, Row

_HEADER_SEARCH_ROWS = 50
_DELIMITERS = ",;\t|"
_MOST_SHEET_ROWS = 2 * MAX_TASKS
_Sheet = list[tuple[str, list[str]]]
_Grid = Iterable[tuple[str, list[str]]]  # each row's place and cells


def _is_header(cells: list[str], columns: Columns) -> bool:
    names = set(map(column_key, cells))
    needed = {
        column_key(columns.instruction or "instruction"),
        column_key(columns.expected or "expected"),
    }
    return needed <= names or column_key(columns.turns or "turns") in names


def _is_by_position(first_row: list[str], columns: Columns) -> bool:
    """Whether [columns] counts columns from 1, and does not name any that happen to be numbers."""
    named = columns.named()
    is_numbered = bool(named) and all(name.isascii() and name.isdigit() for name in named)
    return is_numbered and (columns.header is False or not set(named) <= set(first_row))


def _no_header(where: object, candidates: Iterable[list[str]]) -> InputError:
    likeliest = next((row for row in candidates if sum(map(bool, row)) > 1), [])
    return InputError(
        f"{where}: no header row has the columns that hold `instruction` and `expected` (found: "
        f"{canonical.clip(', '.join(likeliest), 200) or 'no table'}). {suggestion(likeliest)}. "
        'In a file with no header, count columns from 1, as in instruction = "1".'
    )


def _grid_rows(grid: _Grid, columns: Columns, delimiter: str) -> Iterator[Row]:
    """`grid` starts at the header, or at the first task where columns go by position."""
    header: list[str] = []
    for place, cells in grid:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == header:
            continue
        if not header:
            by_position = _is_by_position(cells, columns)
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
    lines = text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS]
    splits: list[tuple[str, int, list[str]]] = [
        (delimiter, above, next(_reader(line[:100_000], delimiter), []))
        for above, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    headers = [split for split in splits if _is_header(split[2], columns)]
    if all(_is_by_position(cells, columns) for _, above, cells in splits if not above):
        counted = max(_DELIMITERS, key=lambda each: _narrowest(text, each))
        # Under a title, numbers such as years may name columns after all.
        headers = [
            split
            for split in headers
            if not _is_by_position([cell.strip() for cell in split[2]], columns)
        ]
        if columns.header or not headers or _starts_with_task(text, path, columns, counted):
            return counted, 0
    if not headers:
        raise _no_header(path, (cells for _, above, cells in splits if above < 5))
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

    def grid() -> _Grid:
        line = above + 1
        try:
            for cells in reader:
                yield f"{path}, line {line}", cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {line}: broken CSV ({error}). Check its quotes."
            ) from None

    return _grid_rows(grid(), columns, delimiter)


def workbook_rows(data: bytes, path: Path, columns: Columns) -> Iterator[Row]:
    sheets = _sheets(data, path)
    if columns.sheet is not None:
        if columns.sheet not in sheets:
            raise InputError(f"{path} has no sheet {columns.sheet!r}. It has: {', '.join(sheets)}.")
        sheets = {columns.sheet: sheets[columns.sheet]}
    starts = {
        name: at for name, rows in sheets.items() if (at := _start(rows, columns)) is not None
    }
    if not starts:
        raise _no_header(path, (cells for rows in sheets.values() for _, cells in rows[:5]))
    if len(starts) > 1:
        raise InputError(
            f"{path} has tasks on several sheets ({', '.join(starts)}). Name one with `sheet` "
            "under [columns]."
        )
    ((name, at),) = starts.items()
    return _grid_rows(sheets[name][at:], columns, ",")


def _start(rows: _Sheet, columns: Columns) -> int | None:
    if rows and _is_by_position(rows[0][1], columns):
        return 0
    first = enumerate(rows[:_HEADER_SEARCH_ROWS])
    return next((at for at, (_, cells) in first if _is_header(cells, columns)), None)


def _sheets(data: bytes, path: Path) -> dict[str, _Sheet]:
    """Each visible sheet's rows that are not empty, with their cells as the sheet shows them."""
    import openpyxl

    try:
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(each.file_size for each in members) > MAX_FILE_BYTES:
            raise InputError(f"{path} is too large once unpacked. Split it, or save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=only)
                for only in (True, False)
            )
            shown = (each for each in values.worksheets if each.sheet_state == "visible")
            return {each.title: _sheet_rows(each, formulas[each.title], path) for each in shown}
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({type(error).__name__}). Save it again as "
            ".xlsx, or save the tasks as .csv."
        ) from None


def _sheet_rows(values: Any, formulas: Any, path: Path) -> _Sheet:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs write a wrong size, which would cut the rows
    rows = []
    pairs = islice(zip(values.iter_rows(), formulas.iter_rows(), strict=True), _MOST_SHEET_ROWS)
    for number, (cells, sources) in enumerate(pairs, 1):
        place = f"{path}, sheet {values.title!r}, row {number}"
        for cell, source in zip(cells, sources, strict=True):
            if cell.value is None and source.data_type == "f" and cell.data_type != "str":
                raise InputError(
                    f"{place}: a formula has no stored value. Open the file in a spreadsheet "
                    "program and save it."
                )
        if any(texts := [_shown(cell) for cell in cells]):
            rows.append((place, texts))
    width = max((len(texts) for _, texts in rows), default=0)
    return [(place, texts + [""] * (width - len(texts))) for place, texts in rows]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).lower()
    if not canonical.is_number(value):
        # Excel stores a carriage return in text as _x000D_.
        text = "" if value is None else str(_plain(value))
        return text.replace("_x000D_", "").replace("\r\n", "\n")
    if re.fullmatch(r"00+", cell.number_format or "") and value == int(value):
        return f"{int(value):0{len(cell.number_format)}}"  # a code such as 007
    if "%" in (cell.number_format or ""):
        return f"{100 * value:.15g}%"
    return str(value) if isinstance(value, int) else f"{value:.15g}"  # the digits that Excel keeps


def parquet_rows(data: bytes, path: Path) -> Iterator[Row]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError(
            f'{path}: Parquet needs an extra. In a clone, run: pip install ".[parquet]"'
        ) from None
    number = 0
    try:
        for batch in parquet.ParquetFile(io.BytesIO(data)).iter_batches(1024):
            for fields in batch.to_pylist():
                number += 1
                yield Row(_plain(fields), f"{path}, row {number}")
    except (ArrowException, OSError, ValueError) as error:
        cause = canonical.clip(" ".join(str(error).split()), 120)
        raise InputError(f"{path} cannot be read as Parquet ({cause}). Export it again.") from None


def _plain(value: Any) -> Any:
    """As JSON data. Bytes stay as they are, and are refused if their column is used."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, datetime) and value.time() == time() and not value.tzinfo:
        return value.date().isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return canonical.scalar(f"{value:f}")
    return None if isinstance(value, float) and math.isnan(value) else value
