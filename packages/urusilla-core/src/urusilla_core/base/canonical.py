"""Strict JSON, its one canonical spelling, and digests."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from urusilla_core.base.errors import InputError

_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_FLOAT_DIGITS = 17
_MAX_INTEGER_BITS = 14_284  # Python converts no more than 4,300 digits
_LONGEST_QUICK_PARSE = 10_000
MAX_DEPTH = 64
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")


def parse(text: str, *, exact: bool = False) -> Any:
    """Parse JSON, refusing duplicate keys and numbers that are not finite.

    With `exact`, also refuse a decimal that a 64-bit float would round.
    Raises ValueError, which is a `json.JSONDecodeError` when the place is known.
    """
    if len(text) < _LONGEST_QUICK_PARSE:
        # msgspec is quicker but less strict. What it writes back the same, it read without loss.
        try:
            value = msgspec.json.decode(text)
            if msgspec.json.encode(value).decode() == text.rstrip("\n"):
                return value
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
    try:
        return (_EXACT_DECODER if exact else _DECODER).decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def load(text: str, source: object, *, first_line: int = 1, exact: bool = False) -> Any:
    """`parse`, with an error that names the file and the place."""
    try:
        return parse(text, exact=exact)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        cause = error.msg.removesuffix(" at")
        raise InputError(f"{source}, {place}: broken JSON ({cause}). Correct it there.") from None
    except ValueError as error:
        place = "" if "\n" in text.strip() else f", line {first_line}"
        raise InputError(f"{source}{place}: {error}.") from None


def scalar(text: str) -> Any:
    """A number or a boolean where `text` plainly is one. `007` stays text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if NUMBER.fullmatch(text):
        try:
            return parse(text, exact=True)
        except ValueError:
            return text
    return text


def dumps(value: Any) -> str:
    """Sorted keys, no spaces, non-ASCII unescaped: the form that digests are taken over."""
    return _CANONICAL.encode(value)


def minified(value: Any) -> str:
    """As `dumps`, with keys left in their author's order."""
    return _MINIFIED.encode(value)


def toml(value: Any) -> str:
    """Text, a number or a list of them, as a TOML value."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def sha256(content: str | bytes) -> str:
    data = content.encode() if isinstance(content, str) else content
    return "sha256:" + hashlib.sha256(data).hexdigest()


def digest(value: Any) -> str:
    return sha256(dumps(value))


def fingerprint(texts: Iterable[str]) -> str:
    return short(sha256("\n".join(texts)))


def short(sha: str) -> str:
    return sha.removeprefix("sha256:")[:12]


def walk(value: Any) -> Iterator[tuple[Any, int]]:
    """Every key and value with its depth. It does not recurse, so any nesting is safe."""
    level, depth = [value], 0
    while level:
        below: list[Any] = []
        for item in level:
            yield item, depth
            if isinstance(item, dict):
                below += item
                below += item.values()
            elif isinstance(item, list):
                below += item
        level, depth = below, depth + 1


def is_number(value: object) -> bool:
    return type(value) in (int, float)


def same(one: Any, other: Any) -> bool:
    """Equal as JSON: 1.0 is 1, but true is not, and the order of keys does not matter."""
    if one != other:
        return False
    if isinstance(one, dict):
        # Of two equal values, only a container, a 0 or a 1 can hide a boolean.
        suspects = (k for k, v in one.items() if isinstance(v, (dict, list)) or v in (0, 1))
        return all(same(one[key], other[key]) for key in suspects)
    if isinstance(one, list):
        return all(map(same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def is_json(value: Any) -> bool:
    """Whether it is plain data that JSON text in UTF-8 can hold, and is not nested too deeply."""
    for item, depth in walk(value):
        kind = type(item)
        if kind is str:
            plain = is_unicode(item)
        elif kind is dict:
            plain = all(type(key) is str for key in item)
        elif kind is float:
            plain = math.isfinite(item)
        elif kind is int:
            plain = item.bit_length() < _MAX_INTEGER_BITS
        else:
            plain = item is None or kind in (bool, list)
        if not plain or depth > MAX_DEPTH:
            return False
    return True


def leaves(value: Any) -> Iterator[Any]:
    """Every value that is neither an object, an array nor null."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None:
        yield value


def is_unicode(text: str) -> bool:
    """False for half a surrogate pair, which JSON can spell and UTF-8 cannot."""
    return text.isascii() or not _SURROGATE.search(text)


def as_unicode(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def one_line(text: str) -> str:
    """With its line breaks spelled out, so that a name cannot forge a line of output."""
    return _LINE_BREAK.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {clip(key, 60)!r} appears twice in one object")
            seen.add(key)
    return result


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{clip(text, 40)} is not a finite number")
    return number


def exact_float(text: str) -> float:
    if (number := _finite(text)) and len(text) <= _FLOAT_DIGITS:
        return number
    written = Decimal(text)
    digits = "".join(map(str, written.as_tuple().digits)).strip("0")
    if (len(digits) > _FLOAT_DIGITS or number == 0) and Decimal(number) != written:
        raise ValueError(f"{clip(text, 40)} would be rounded; put it in quotes to keep every digit")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
_EXACT_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=exact_float, parse_constant=_finite
)
_MINIFIED = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)
_CANONICAL = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, sort_keys=True
)
