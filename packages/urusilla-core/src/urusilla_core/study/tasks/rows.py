"""Task files of every kind, as rows that know where they came from."""

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.chat.wire import is_chat
from urusilla_core.study.tasks import tables
from urusilla_core.study.tasks.columns import Columns, column_key, lookup
from urusilla_core.study.tasks.task import MAX_FILE_BYTES, MAX_TASKS, Row

_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".yaml", ".yml")


def read_rows(path: Path, columns: Columns) -> list[Row]:
    found = list(islice(_rows(path, columns), MAX_TASKS + 1))
    if len(found) > MAX_TASKS:
        raise InputError(f"{path} holds more than {MAX_TASKS:,} tasks. Split it.")
    if not found:
        raise InputError(f"{path} holds no tasks. Add at least one.")
    return found


def _rows(path: Path, columns: Columns) -> Iterator[Row]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (*_TEXT_SUFFIXES, ".xlsx", ".xlsm", ".parquet"):
        raise InputError(
            f"{path}: save the tasks as .jsonl, .json, .csv, .tsv, .yaml, .xlsx or .parquet."
        )
    data = _unzipped(files.read_bytes(path, MAX_FILE_BYTES), path)
    if suffix == ".parquet":
        return tables.parquet_rows(data, path)
    if suffix not in _TEXT_SUFFIXES:
        return tables.workbook_rows(data, path, columns)
    advice = ', or name its encoding under [columns], such as `encoding = "cp1252"`'
    text = files.as_text(data, path, encoding=columns.encoding, advice=advice).rstrip("\x1a\0")
    if not text.strip():
        return iter(())
    if suffix in (".yaml", ".yml"):
        return _yaml_rows(text, path, columns)
    if suffix in (".csv", ".tsv", ".txt"):
        return tables.delimited_rows(text, path, columns)
    return _json_rows(text, path, suffix, columns)


def _unzipped(data: bytes, path: Path) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{path} is cut off or damaged. Compress it again.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_FILE_BYTES // files.MIB} MiB. Split it.")
    return data


def _json_rows(text: str, path: Path, suffix: str, columns: Columns) -> Iterator[Row]:
    first_line, _, rest = text.strip().partition("\n")
    one_a_line = first_line.startswith("{") and (
        first_line.rstrip().endswith("}") if suffix == ".json" else len(first_line.strip()) > 1
    )
    if one_a_line and rest:
        for number, line in enumerate(text.split("\n"), 1):
            if line := line.lstrip("\ufeff").rstrip():
                value = canonical.load(line, path, first_line=number, exact=True)
                yield Row(value, f"{path}, line {number}")
    else:
        document = canonical.load(text, path, exact=True)
        for index, value in enumerate(_task_list(document, path, columns, is_alone=True), 1):
            yield Row(value, f"{path}, task {index}")


def _yaml_rows(text: str, path: Path, columns: Columns) -> Iterator[Row]:
    from urusilla_core.study.tasks import yaml_file

    documents, lines = yaml_file.load(text, path)
    for document in filter(None, documents):
        tasks = _task_list(document, path, columns, is_alone=len(documents) == 1)
        for index, value in enumerate(tasks, 1):
            line = lines.get(id(value))
            yield Row(value, f"{path}, line {line}" if line else f"{path}, task {index}")


def _task_list(document: Any, path: Path, columns: Columns, *, is_alone: bool) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a list of tasks.")
    guessed = _other_tools_tasks(document)
    if guessed is None:
        return _own_tasks(document, path)
    # A document may only resemble another tool's. It is read where the named fields are.
    is_wrong = not _is_task(guessed[0], columns) if guessed else is_alone
    with contextlib.suppress(InputError):
        if is_wrong and _is_task((own := _own_tasks(document, path))[0], columns):
            return own
    return guessed


def _is_task(fields: Any, columns: Columns) -> bool:
    if not isinstance(fields, dict):
        return False
    try:
        turns, asked, expected = (
            lookup(fields, getattr(columns, name) or name)
            for name in ("turns", "instruction", "expected")
        )
    except ValueError:  # a field is there twice, which is refused with its place later
        return True
    if not (asked or columns.instruction) and is_chat(fields.get("messages")):
        return True
    return any(turns) or any(map(is_chat, asked)) or bool(asked and expected)


def _other_tools_tasks(document: dict[str, Any]) -> list[Any] | None:
    keys = {column_key(name): value for name, value in document.items()}
    if (frame := _data_frame(document)) is not None:
        return frame
    if isinstance(keys.get("tests"), list) and "prompts" in keys:  # promptfoo
        return list(keys["tests"])
    if any(is_chat(value) and _says_something(value[0]) for value in document.values()):
        return [document]
    return None


def _own_tasks(document: dict[str, Any], path: Path) -> list[Any]:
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


def _says_something(message: dict[str, Any]) -> bool:
    """A task, too, may have a field named `role`."""
    return not message.keys().isdisjoint(("content", "parts", "tool_calls"))


def _data_frame(document: dict[str, Any]) -> list[Any] | None:
    """The rows of what pandas' `to_json` writes by default, or with orient split or index."""
    if {"columns", "data"} <= document.keys() <= {"columns", "data", "index"}:
        with contextlib.suppress(TypeError, ValueError):
            names, rows = [str(name) for name in document["columns"]], document["data"]
            if all(isinstance(row, list) for row in rows):
                return [dict(zip(names, row, strict=True)) for row in rows]
    parts = list(document.values())
    if not parts or not all(
        isinstance(each, dict) and each.keys() == parts[0].keys() for each in parts
    ):
        return None
    is_by_row = all(map(str.isdigit, document)) or "instruction" in map(column_key, parts[0])
    if is_by_row:
        return parts
    if len(parts) < 2:  # one task whose fields are nested, since a frame needs two columns
        return None
    return [{name: cells[index] for name, cells in document.items()} for index in parts[0]]
