"""Reads the `repr` of JSON data by respelling it as JSON, so no Python is ever compiled."""

import json
import re
from typing import Any

from urusilla_core import canonical

STRING = r"""'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+\""""
_PIECES = re.compile(f"({STRING})")
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|U0010[0-9a-fA-F]{4}|.)"
)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_BETWEEN_STRINGS = re.compile(r"(?:[-+.,:\[\]{}0-9eE\s\0]++|True|False|None)*+")


def parse(text: str) -> Any:
    """Raises ValueError for anything but dicts, lists, text, numbers, booleans and None."""
    if "\0" in text:
        raise ValueError("it holds a null character")
    is_simple = '"' not in text and "\\" not in text
    pieces = text.split("'") if is_simple else _PIECES.split(text)
    between = "\0".join(pieces[::2])
    if len(pieces) % 2 == 0 or not _BETWEEN_STRINGS.fullmatch(between):
        raise ValueError("it is not plain Python data")
    between = between.replace("True", "true").replace("False", "false").replace("None", "null")
    pieces[::2] = between.split("\0")
    if is_simple:
        return canonical.parse('"'.join(pieces), exact=True)
    pieces[1::2] = [json.dumps(_ESCAPE.sub(_unescape, each[1:-1])) for each in pieces[1::2]]
    return canonical.parse("".join(pieces), exact=True)


def _unescape(escape: re.Match[str]) -> str:
    if len(escape[1]) > 1:
        return chr(int(escape[1][1:], 16))
    if escape[1] not in _ESCAPED:
        raise ValueError("it holds an escape that `repr` does not write")
    return _ESCAPED[escape[1]]
