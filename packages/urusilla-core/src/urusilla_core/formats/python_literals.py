"""Reads the `repr` of JSON data by respelling it as JSON, so no Python is ever compiled."""

import json
import re
from typing import Any

from urusilla_core.base import canonical

STRING = r"""'(?>[^'\\\n]++|\\.)*+'|"(?>[^"\\\n]++|\\.)*+\""""
_PIECES = re.compile(f"({STRING})")
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|U0010[0-9a-fA-F]{4}|.)"
)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_BETWEEN_STRINGS = re.compile(r"(?>[-+.,:\[\]{}0-9eE\s\0]++|True|False|None)*+")


def parse(text: str) -> Any:
    """Raises ValueError for anything but dicts, lists, text, numbers, booleans and None."""
    return canonical.parse(as_json(text), exact=True)


def as_json(text: str) -> str:
    """The same data as JSON text, in which each number keeps its digits."""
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
        return '"'.join(pieces)
    pieces[1::2] = [json.dumps(unquoted(each)) for each in pieces[1::2]]
    return "".join(pieces)


def unquoted(literal: str) -> str:
    """The text that a quoted `repr` stands for. Raises ValueError."""
    return _ESCAPE.sub(_unescape, literal[1:-1])


def _unescape(escape: re.Match[str]) -> str:
    if len(escape[1]) > 1:
        return chr(int(escape[1][1:], 16))
    if escape[1] not in _ESCAPED:
        raise ValueError("it holds an escape that `repr` does not write")
    return _ESCAPED[escape[1]]
