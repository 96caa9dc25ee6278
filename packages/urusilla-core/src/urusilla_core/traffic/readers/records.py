"""The JSON records in a file, however it is laid out, without holding the file in memory."""

import contextlib
import csv
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.chat.shapes import loaded
from urusilla_core.chat.wire import is_chat
from urusilla_core.formats import python_literals
from urusilla_core.traffic.readers.base import Skip

MAX_RECORD_CHARACTERS = 32 * files.MIB
_TOO_LARGE = Skip("a record of over 32 MiB. Export such a log with one record a line")
_MOST_SKIPPED_MIB = 200
_AUTOGENS_HEADING = "Started new session"
_HEAD_BYTES, _LINE_OVERHEAD = 4096, 50
_TABLE_HEADER = re.compile(r'(?:"?[\w. -]*"?(?P<delimiter>[,;\t]))+"?[\w. -]+"?\r?\n')
_BROKEN = Skip("a line that is torn, or is not JSON")


class _EndlessError(Exception):
    """A record is too long even to be skipped."""


def log_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Each file once. Under a folder, in order of name, and without hidden files."""
    seen = set()
    for given in paths:
        if not given.is_dir():
            files.check_file(given, None)
        for path in _under(given) if given.is_dir() else [given]:
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                yield path


def _under(folder: Path) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(root, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def records(path: Path) -> Iterator[tuple[int, Any, int]]:
    """Each record, or a `Skip`, with the line on which it starts and the bytes read so far."""
    try:
        with path.open("rb") as raw:
            stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            text = io.TextIOWrapper(stream, encoding := json.detect_encoding(head), "replace")
            table = _TABLE_HEADER.match(head.decode(encoding, "replace"))
            for line, value in _rows(text, table["delimiter"]) if table else _values(text):
                yield from ((line, each, raw.tell()) for each in _unpacked(value))
    except _EndlessError:
        raise InputError(
            f"{path} has a line or a row of over {MAX_RECORD_CHARACTERS // files.MIB} million "
            "characters, which is the most that one record may have. Export one record a call."
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        yield 0, Skip("the rest of a compressed file that is cut off or damaged"), 0
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _rows(text: io.TextIOWrapper, delimiter: str) -> Iterator[tuple[int, Any]]:
    """A CSV export, whose cells hold JSON as text, or Python's `repr` where pandas wrote it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    size = 0  # of the row that is being read

    def lines() -> Iterator[str]:
        nonlocal size
        while line := text.readline(MAX_RECORD_CHARACTERS):
            if (size := size + len(line)) >= MAX_RECORD_CHARACTERS:
                raise _EndlessError
            yield line

    reader = csv.DictReader(lines(), delimiter=delimiter)
    try:
        for row in reader:
            size = 0
            yield reader.line_num, {name: _cell(cell) for name, cell in row.items() if name}
    except csv.Error:
        yield reader.line_num, Skip("the rest of a CSV file that is broken here")


def _cell(text: str | None) -> Any:
    if not text:
        return None
    if (value := loaded(text)) is text and text[0] in "[{":
        with contextlib.suppress(ValueError):
            return python_literals.parse(text)
    return value


def _unpacked(value: Any) -> Iterator[Any]:
    """A list holds records, unless it is one conversation's messages."""
    for each in value if type(value) is list and not is_chat(value) else [value]:
        yield {"messages": each} if is_chat(each) else each


def _lines(text: io.TextIOWrapper) -> Iterator[str | None]:
    """None stands for a line that is too long."""
    while line := text.readline(MAX_RECORD_CHARACTERS):
        if len(line) < MAX_RECORD_CHARACTERS:
            yield line
            continue
        for _ in range(_MOST_SKIPPED_MIB):
            if line and not line.endswith("\n"):
                line = text.readline(files.MIB)
        if line and not line.endswith("\n"):
            raise _EndlessError
        yield None


def _values(text: io.TextIOWrapper) -> Iterator[tuple[int, Any]]:
    """A file that is one value, on many lines, may be laid out in any way."""
    lines = _lines(text)
    head, size = list(islice(lines, 1)), 0
    if head and head[0] and head[0].lstrip().startswith(("[", "{")) and _parse(head[0]) is _BROKEN:
        for line in lines:
            head.append(line)
            if line is None or (size := size + len(line) + _LINE_OVERHEAD) > MAX_RECORD_CHARACTERS:
                break
        else:
            if (whole := _parse("".join(filter(None, head)))) is not _BROKEN:
                yield 1, whole
                return
    yield from _by_lines(chain(head, lines))


def _by_lines(lines: Iterator[str | None]) -> Iterator[tuple[int, Any]]:
    """One value a line, perhaps after a logger's prefix; or indented values, one after another."""
    block: list[str] = []
    start = size = 0
    for number, line in enumerate(lines, 1):
        if line is None:
            yield number, _TOO_LARGE
        elif start and (line[0] != "{" or block[0][0] == "["):
            size += len(line)
            if size <= MAX_RECORD_CHARACTERS:
                block.append(line)
            if line[0] in "}]":
                yield start, _parse("".join(block)) if size <= MAX_RECORD_CHARACTERS else _TOO_LARGE
                start = 0
        else:
            if start:
                yield start, _BROKEN
                start = 0
            if len(line) < 9 and line.strip() in ("{", "["):
                block, start, size = [line.lstrip()], number, 0
            elif not (line.isspace() or line.startswith(_AUTOGENS_HEADING)):
                is_list = line.startswith(("[{", "[ {", "[["))
                yield number, _parse(line if is_list else line[max(line.find("{"), 0) :])
    if start:
        yield start, _parse("".join(block))


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        try:
            return json.loads(text)  # Python's own writes NaN, and half surrogate pairs
        except (ValueError, RecursionError):
            return _BROKEN
