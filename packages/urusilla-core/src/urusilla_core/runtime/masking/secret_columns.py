"""Masks a column such as `password` in a table of CSV, tab-separated, Markdown or TOON text."""

import re

from urusilla_core.base.redaction import MASK
from urusilla_core.runtime.masking.secret_names import is_secret

_MAY_HAVE_ONE = re.compile(r"(?i)(?:pass[a-z]{0,6}|pwd|secret|key|token)\"? ?(?:[,|\t}]|\r?\n)")
_HEADER = re.compile(r'[\w .|,\t"-]{3,2000}\r?')
_TOON_HEADER = re.compile(r"\[\d+[|\t]?\]\{([^{}]*+)\}:\s*\Z")
_CELLS = {
    ",": re.compile(r'(?:\A|,)("(?:[^"]|"")*+"|[^,]*+)'),
    "|": re.compile(r"(?:\A|\|)((?:\\.|[^|])*+)"),
    "\t": re.compile(r"(?:\A|\t)([^\t]*+)"),
}


def mask_columns(text: str) -> str:
    if "\n" not in text or not _MAY_HAVE_ONE.search(text):
        return text
    lines, names, delimiter = text.split("\n"), list[str](), ","
    for number, line in enumerate(lines):
        if names and len(cells := list(_CELLS[delimiter].finditer(line))) == len(names):
            lines[number] = _masked_row(line, names, cells)
        else:
            delimiter = max(_CELLS, key=line.count)
            names = _header(line, delimiter)
    return "\n".join(lines)


def _header(line: str, delimiter: str) -> list[str]:
    """The names of the columns, if the line is a header and one of them holds secrets."""
    if toon := _TOON_HEADER.search(line):
        line = toon[1]
    if not _HEADER.fullmatch(line) or (delimiter == "," and ", " in line):  # prose
        return []
    names = [name.strip('" \r') for name in line.split(delimiter)]
    is_header = len(names) > 1 and all(name.count(" ") < 3 for name in names)
    return names if is_header and any(is_secret(name, "x") for name in names) else []


def _masked_row(line: str, names: list[str], cells: list[re.Match[str]]) -> str:
    for name, cell in reversed(list(zip(names, cells, strict=True))):
        value = cell[1].strip()
        if value.strip("-:") and is_secret(name, value.strip('"')):
            line = line[: cell.start(1)] + cell[1].replace(value, MASK) + line[cell.end(1) :]
    return line
