"""Masks tables by one rule: below a header, a cell is judged by the name of its column."""

import re
from collections.abc import Generator, Iterator

from urusilla_core.base.masking.scanning import MASK, STEP, Edit, check_the_time, leaves, stems
from urusilla_core.base.masking.secret_names import is_header, is_secret

_LONGEST_HEADER = 4000
_END_OF_NAME = re.compile(r"""[\w-]{0,16}+\\*+["']?(?:[\s,;|\]}\\]|\Z)""")
_HEADER_LINE = re.compile(r'(?:.*\[\d+[|\t]?\]\{)?([\w .|,;\t"-]++)(?:\}:)? *\r?\n')  # or TOON's
_HEADER_LIST = re.compile(  # and all up to the first row, which may be in a later field
    r"""(?x) (?>\s|\\+n)*+ (\\*+["']) [\w\s.,"'\\-]*+ \], (?>\s|\\+n)*+
    (?: (?: \1(?!columns)\w++\1: \s*+ (?:\[[^][{}]*+\]|[^][{},]*+), (?>\s|\\+n)*+ ){0,4}?
        \1(?:rows|data|values)\1: \s*+ \[ (?>\s|\\+n)*+ )? (?=[\[(])"""
)
_LINE = re.compile(r"\n( *+\S.*|\t.*)")
_CELLS = {
    mark: re.compile(rf'(?:^|[{mark}]) *+("(?>[^"]|"")*+"|(?>\\.|[^{mark}])*+)') for mark in ",;|\t"
} | {" ": re.compile(r"(\S+)")}


def edits(text: str) -> Iterator[Edit]:
    done = tried_line = tried_list = 0
    for start, end in stems(text):
        if start < done or not _END_OF_NAME.match(text, end, end + 40):
            continue
        floor = max(start - _LONGEST_HEADER, done)
        line, bracket = (text.rfind(mark, floor, start) + 1 for mark in "\n[")
        if bracket > tried_list:
            tried_list = bracket
            done = max(done, (yield from _in_lists(text, bracket)))
        if line >= max(tried_line, done):
            tried_line = line + 1
            done = max(done, (yield from _in_lines(text, line)))


def _in_lists(text: str, at: int) -> Generator[Edit, None, int]:
    """The edits below a header that is a list, and where they end."""
    if header := _HEADER_LIST.match(text, at, at + STEP):
        names = [text[start:end] for _, (start, end, _) in leaves(text, at, "")]
        if is_header(names):
            for place, (start, at, mask) in leaves(text, header.end(), header[1]):
                column = place[1] if len(place) > 1 else len(names)
                if column < len(names) and is_secret(names[column], text[start:at]):
                    yield start, at, mask
            return at
    return 0


def _in_lines(text: str, at: int) -> Generator[Edit, None, int]:
    """The edits below a header that is a line, and where they end."""
    if not (found := _HEADER_LINE.match(text, at, at + _LONGEST_HEADER)):
        return 0
    header, at, misfits = found[1], found.end() - 1, 0
    delimiter = max(",;|\t", key=header.count) if re.search(r"[,;|\t]", header) else " "
    columns = list(_CELLS[delimiter].finditer(header))
    names = [column[1].strip('" ') for column in columns]
    if ", " in header or not is_header(names):  # prose
        return 0
    end = 0
    while misfits < 2 and (line := _LINE.match(text, at, at + STEP)):  # a ruled line is no row
        check_the_time()
        cells, at = _cells(line[1], delimiter, columns), line.end()
        misfits, end = (0, at) if cells else (misfits + 1, end)
        for name, cell in zip(names, cells, strict=False):
            value = cell[1].strip().strip('"')
            if value.strip("-:") and is_secret(name, value):
                start = line.start(1) + cell.start(1) + cell[1].index(value)
                yield start, start + len(value), MASK
    return end


def _cells(row: str, delimiter: str, columns: list[re.Match[str]]) -> list[re.Match[str]]:
    """A cell for each column, or none. Where spaces pad a table, each lines up with its name."""
    cells = list(_CELLS[delimiter].finditer(row))
    if delimiter == " ":
        is_padded = "  " in row.strip() or "  " in columns[0].string.strip()
        starts, ends = {c.start(): c for c in cells}, {c.end(): c for c in cells}
        under = (ends.get(name.end()) or starts.get(name.start()) for name in columns)
        cells = [cell for cell in under if cell and is_padded]
    return cells if len(set(cells)) == len(columns) else []
