"""JSONL, JSON, CSV, TSV and YAML files as rows that know where they came from."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from urusilla_core import canonical, files
from urusilla_core.errors import InputError
from urusilla_core.tasks.columns import Columns
from urusilla_core.tasks.task import MAX_TASKS

MAX_FILE_BYTES = 256 * files.MIB
_HEADER_SEARCH_ROWS = 50
_DELIMITERS = ",;\t|"


@dataclass(frozen=True, slots=True)
class Row:
    fields: Any
    place: str
    delimiter: str | None = None  # set where the values are untyped cells


def column_key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return re.sub(r"[\s_\ufeff-]+", " ", name).strip().casefold()


def read_rows(path: Path, columns: Columns) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".yaml", ".yml"):
        raise InputError(f"{path}: save the tasks as .jsonl, .json, .csv, .tsv or .yaml.")
    advice = ', or name its encoding under [columns], such as `encoding = "cp1252"`'
    text = files.read_text(path, MAX_FILE_BYTES, encoding=columns.encoding, advice=advice)
    text = text.rstrip("\x1a\0")
    if not text.strip():
        rows: Iterator[Row] = iter(())
    elif suffix in (".yaml", ".yml"):
        rows = _yaml_rows(text, path)
    elif suffix in (".csv", ".tsv", ".txt"):
        rows = _table_rows(text, path, columns)
    else:
        rows = _json_rows(text, path)
    found = list(islice(rows, MAX_TASKS + 1))
    if len(found) > MAX_TASKS:
        raise InputError(f"{path} holds more than {MAX_TASKS:,} tasks. Split it.")
    if not found:
        raise InputError(f"{path} holds no tasks. Add at least one.")
    return found


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    first_line, _, rest = text.strip().partition("\n")
    one_a_line = first_line.startswith("{") and (
        first_line.rstrip().endswith("}")
        if path.suffix.lower() == ".json"
        else len(first_line.strip()) > 1
    )
    if one_a_line and rest:
        for number, line in enumerate(text.split("\n"), 1):
            if line := line.lstrip("\ufeff").rstrip():
                value = canonical.load(line, path, first_line=number, exact=True)
                yield Row(value, f"{path}, line {number}")
    else:
        for index, value in enumerate(_task_list(canonical.load(text, path, exact=True), path), 1):
            yield Row(value, f"{path}, task {index}")


def _yaml_rows(text: str, path: Path) -> Iterator[Row]:
    from urusilla_core.tasks import yaml_file

    documents, lines = yaml_file.load(text, path)
    for document in filter(None, documents):
        for index, value in enumerate(_task_list(document, path), 1):
            line = lines.get(id(value))
            yield Row(value, f"{path}, line {line}" if line else f"{path}, task {index}")


def _task_list(document: Any, path: Path) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a list of tasks.")
    keys = {column_key(name): value for name, value in document.items()}
    if "expected" in keys or isinstance(keys.get("turns"), list):
        return [document]
    arrays = {
        name: value
        for name, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    if len(arrays) > 1:
        raise InputError(f"{path} holds several lists ({', '.join(arrays)}). Keep the tasks alone.")
    return next(iter(arrays.values()), [document])


def _cells(text: str, delimiter: str, *, strict: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * files.MIB))
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(text: str, path: Path, columns: Columns) -> tuple[str, int]:
    """The delimiter and the number of lines above the header."""
    needed = {column_key(columns.instruction or "instruction")}
    needed.add(column_key(columns.expected or "expected"))
    lines = text.split("\n", _HEADER_SEARCH_ROWS)[:_HEADER_SEARCH_ROWS]
    widest: list[str] = []
    for above, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            header: list[str] = next(_cells(line[:100_000], delimiter, strict=False), [])
            names = set(map(column_key, header))
            if needed <= names or column_key(columns.turns or "turns") in names:
                return delimiter, above
            if sum(map(bool, header)) > max(len(widest), 1) and above < 5 and not widest:
                widest = header
    seen = canonical.clip(", ".join(widest or lines[:1]), 200)
    raise InputError(
        f"{path}: no header row has the columns {' and '.join(map(repr, sorted(needed)))} "
        f"(found: {seen}). Name the file's own columns under [columns] in study.toml."
    )


def _holds_rows(cell: str, columns: int) -> bool:
    """Many TSV writers quote nothing, so a stray quote can swallow whole rows."""
    return 0 < cell.count("\t") == cell.count("\n") * (columns - 1)


def _table_rows(text: str, path: Path, columns: Columns) -> Iterator[Row]:
    delimiter, above = _find_header(text, path, columns)
    reader = _cells(text.split("\n", above)[-1], delimiter, strict=True)
    line = above + 1
    try:
        header = [name.strip() for name in next(reader)]
        named = [column_key(name) for name in header if name]
        if twice := next((name for name in named if named.count(name) > 1), None):
            raise InputError(
                f"{path}, line {line}: the column {twice!r} appears twice. Rename one."
            )
        line = above + reader.line_num + 1
        for row in reader:
            place, line = f"{path}, line {line}", above + reader.line_num + 1
            row = [cell.strip() for cell in row]
            if not any(row) or row == header:
                continue
            if delimiter == "\t" and any(_holds_rows(cell, len(header)) for cell in row):
                raise InputError(
                    f"{place}: a quote opens here and runs over the rows below. Put that whole "
                    'cell in quotes, and double each " inside it.'
                )
            last_named = max(index for index, name in enumerate(header) if name)
            if any(row[last_named + 1 :]) or len(row) <= last_named:
                raise InputError(
                    f"{place}: the row has {len(row)} cells and the header {last_named + 1}. "
                    f"Give each column a cell, and quote a cell that holds {delimiter!r}."
                )
            yield Row({k: v for k, v in zip(header, row, strict=False) if k}, place, delimiter)
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: broken CSV ({error}). Check its quotes.") from None
