"""Excel workbooks, through openpyxl, and Parquet, through pyarrow."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.study.tasks.columns import Columns
from urusilla_core.study.tasks.files import tables
from urusilla_core.study.tasks.task import MAX_FILE_BYTES, MAX_TASKS, Row

_MOST_SHEET_ROWS = 2 * MAX_TASKS
_Sheet = list[tuple[str, list[str]]]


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
        raise tables.no_header(path, (cells for rows in sheets.values() for _, cells in rows[:5]))
    if len(starts) > 1:
        raise InputError(
            f"{path} has tasks on several sheets ({', '.join(starts)}). Name one with `sheet` "
            "under [columns]."
        )
    ((name, at),) = starts.items()
    return tables.grid_rows(sheets[name][at:], columns, ",")


def _start(rows: _Sheet, columns: Columns) -> int | None:
    if rows and tables.is_by_position(rows[0][1], columns):
        return 0
    first = enumerate(rows[: tables.HEADER_SEARCH_ROWS])
    return next((at for at, (_, cells) in first if tables.is_header(cells, columns)), None)


def _sheets(data: bytes, path: Path) -> dict[str, _Sheet]:
    """Each visible sheet's rows that are not empty, with their cells as the sheet shows them."""
    import openpyxl

    try:
        if (
            sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist())
            > MAX_FILE_BYTES
        ):
            raise InputError(f"{path} is too large once unpacked. Split it, or save it as CSV.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=only)
                for only in (True, False)
            )
            shown = (each for each in values.worksheets if each.sheet_state == "visible")
            return {each.title: _rows(each, formulas[each.title], path) for each in shown}
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({type(error).__name__}). Save it again as "
            ".xlsx, or save the tasks as .csv."
        ) from None


def _rows(values: Any, formulas: Any, path: Path) -> _Sheet:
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
    return (
        str(value) if isinstance(value, int) else f"{value:.15g}"
    )  # as many digits as Excel keeps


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
