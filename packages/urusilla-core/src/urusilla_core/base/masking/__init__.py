"""The one masker of credentials: for recordings, tasks, error messages and what is published."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.masking import (
    key_shapes,
    named_secrets,
    nearby_secrets,
    own_secrets,
    scanning,
    secret_columns,
    secret_names,
)
from urusilla_core.base.masking.scanning import MASK
from urusilla_core.base.memo import Memo

NAMED = "named secret"
# A provider checks or matches these when they are sent back, and they hold nothing of the app's.
_PROVIDERS_OWN = ("signature", "thought_signature", "encrypted_content", "encrypted_index")
_ESCAPED_LINE_END = re.compile(r"""(?:\\+r)?\\+n|\\*["']""")
_ESCAPED_TAB = re.compile(r"\\+t")


def masked_text(text: str, found: Counter[str] | None = None) -> str:
    """`found` counts what was masked, by its kind."""
    found = Counter() if found is None else found
    for secret in own_secrets.values():
        if count := text.count(secret):
            text = text.replace(secret, MASK)
            found["secret variable"] += count
    if next(scanning.stems(text), None):
        for rule in (secret_columns.edits, _when_quoted, named_secrets.edits, nearby_secrets.edits):
            edits = [each for each in rule(text) if text[each[0] : each[1]] not in ("", MASK)]
            text = scanning.edited(text, edits)
            found.update([NAMED] * len(edits))
    pieces = map(canonical.as_unicode, scanning.pieces(text))
    return "".join(key_shapes.masked(piece, found) for piece in pieces)


def _when_quoted(text: str) -> Iterator[scanning.Edit]:
    """Tables and YAML inside a quoted text, read from a copy that has each character in its place,
    but real line ends in place of escaped ones and of quotes.
    """

    def unquoted(piece: str) -> str:
        piece = _ESCAPED_LINE_END.sub(lambda end: "\n".rjust(len(end[0])), piece)
        return _ESCAPED_TAB.sub(lambda tab: "\t".rjust(len(tab[0])), piece)

    if "\\n" in text:
        lines = "".join(map(unquoted, scanning.pieces(text)))
        end = 0
        for edit in sorted([*secret_columns.edits(lines), *named_secrets.in_blocks(lines)]):
            if edit[0] >= end:
                yield edit
                end = edit[1]


_remembered = Memo(masked_text)


def start_request() -> object:
    """Gives the secrets that the process now holds. What was masked without one is forgotten."""
    known = own_secrets.values()
    _remembered.start_request(depending_on=known)
    return known


def masked(value: Any) -> Any:
    """Plain data, with each text masked by what it holds and by the name that it stands under."""
    if not value:
        return value
    return _remembered(value) if isinstance(value, str) else _under("", value)


def _under(name: str, value: Any, is_hidden: bool = False) -> Any:
    if isinstance(value, dict):
        return _fields(name, value, is_hidden)
    if isinstance(value, list | tuple):
        if len(value) == 2 and name != "enum" and secret_names.is_pair(*value):
            return [value[0], MASK]
        items = [value[0], *_rows(value[0], list(value[1:]))] if value else []
        return [_under(name, item, is_hidden) for item in items]
    if _is_secret(name, value, is_hidden):
        return MASK
    if not isinstance(value, str):
        return value
    is_a_file = name in ("data", "url", "image_url", "file_data") and key_shapes.is_a_file(value)
    if name in _PROVIDERS_OWN or is_a_file:
        return canonical.as_unicode(value)
    return value if key_shapes.is_an_id(name, value) else _remembered(value)


def _fields(name: str, fields: dict[Any, Any], is_hidden: bool) -> dict[Any, Any]:
    safe: dict[Any, Any] = {}
    label = fields.get("name") or fields.get("Name") or fields.get("key") or fields.get("Key")
    for key, item in fields.items():
        own_name = safe_key = key
        if isinstance(key, str) and (safe_key := _remembered(key)) != key:
            safe_key += str(len(safe))  # two masked keys must not become one
        if key in ("rows", "data", "values"):
            item = _rows(fields.get("columns"), item)
        elif key in ("value", "Value"):
            own_name = label if isinstance(label, str) else name
        hides = secret_names.holds_secrets(str(key)) and name != "properties"  # of a schema
        safe[safe_key] = _under(str(own_name), item, is_hidden or hides)
    return safe


def _is_secret(name: str, value: Any, is_hidden: bool = False) -> bool:
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return is_plain and (is_hidden or secret_names.is_secret(name, str(value)))


def _rows(header: Any, rows: Any) -> Any:
    if not (isinstance(header, list) and secret_names.is_header(header) and isinstance(rows, list)):
        return rows
    names = dict(enumerate(header))
    return [
        [MASK if _is_secret(names.get(n, ""), c) else c for n, c in enumerate(row)]
        if isinstance(row, list | tuple)
        else row
        for row in rows
    ]
