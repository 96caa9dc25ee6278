"""Reads a payload's value, and the data that travels as text inside it."""

import json
import re
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.formats import python_literals
from urusilla_core.runtime.policy.payloads import reprs

MAX_DEPTH = 32
_SHORTEST_INNER_DATA = 40
_MAY_HOLD_DATA = re.compile(r"""["'](?>\s|\\n)*+[\[{]""")
# Beside such a field, a text is that file's content, whose spelling is the point.
_NAMES_A_FILE = re.compile(
    r'(?i)"(?:file_?)?(?:path|name|file)": ?"[^"]{1,300}\.(?:json|py|[jt]s)\w?"'
)
_MCP_FIELDS = {"annotations", "meta", "iserror", "structuredcontent"}
_STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"(\s*+:)?')
_MAY_BE_A_WRAPPER = re.compile(r"""\s*+(?:"|.{0,200}?\btype['"]?\s?[:=]\s?['"]text['"])""", re.S)


def read(spelled: str) -> tuple[Any, str] | None:
    """The value of JSON or a plain `repr`, and the same as JSON text. None for anything else."""
    if not (found := _plain(spelled)):
        return None
    if not _MAY_HOLD_DATA.search(found[1]) or _NAMES_A_FILE.search(found[1]):
        return found
    opened = _STRING.sub(_with_data_unquoted, found[1])
    return found if opened == found[1] else _plain(opened, is_checked=True) or found


def _plain(spelled: str, *, is_checked: bool = False) -> tuple[Any, str] | None:
    try:
        try:
            value = canonical.parse(spelled, exact=True)
        except ValueError:
            spelled = python_literals.as_json(spelled)
            value = canonical.parse(spelled, exact=True)
    except ValueError:
        return None
    # Only half a surrogate pair, or nesting that came out of a text, can still be wrong with it.
    if is_checked or "\\u" in spelled or not canonical.is_unicode(spelled):
        return (value, spelled) if canonical.is_json(value) else None
    return value, spelled


def _with_data_unquoted(literal: re.Match[str]) -> str:
    """A text that is nothing but data is that data. A key stays a key."""
    if literal[1] or len(literal[0]) < _SHORTEST_INNER_DATA or not _MAY_HOLD_DATA.match(literal[0]):
        return literal[0]
    text = json.loads(literal[0]).strip()
    inner = read(text) if "{" in text else None
    return inner[1] if inner and canonical.is_json(inner[0]) else literal[0]


def inside_wrapper(text: str) -> str | None:
    """The text of an MCP result that says nothing else, or of a message that is one JSON string."""
    if not _MAY_BE_A_WRAPPER.match(text):
        return None
    stripped = text.strip()
    spelled = reprs.whole_text(stripped, with_classes=False) or stripped
    found = _plain(spelled)
    if not found and (read_repr := reprs.read(stripped, 0, with_classes=False))[1] == len(stripped):
        found = _plain(read_repr[0] or "")
    value = found[0] if found else None
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and not _others(value, "content"):
        value = value.get("content")
    if not (isinstance(value, list) and value and all(map(_is_bare_text_part, value))):
        return None
    return "\n".join(part["text"] for part in value)


def _is_bare_text_part(part: Any) -> bool:
    is_text = isinstance(part, dict) and part.get("type") == "text"
    return is_text and isinstance(part.get("text"), str) and not _others(part, "type", "text")


def _others(fields: dict[str, Any], *known: str) -> bool:
    """Whether it says more than `known` and MCP's own fields left empty."""
    return any(
        value or name.lower().replace("_", "") not in _MCP_FIELDS
        for name, value in fields.items()
        if name not in known
    )
