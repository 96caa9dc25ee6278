"""Reads the bytes of a request or a reply."""

import json
from typing import Any

import msgspec

from urusilla_core.chat import Body

_OPENING = 2  # messages: a system prompt, and the first that is said after it
_fields, _items = (
    msgspec.json.Decoder(dict[str, msgspec.Raw]),
    msgspec.json.Decoder(list[msgspec.Raw]),
)


def parsed(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except ValueError:  # the slower reader takes NaN, and half a surrogate pair
        return json.loads(content)


def opening_of(content: bytes) -> tuple[Body, int | None]:
    """A request without its tools and later messages, and how many messages those are.

    That is all that a recording without text needs, and far quicker to read. None if it is whole.
    """
    try:
        fields = _fields.decode(content)
        name = "messages" if "messages" in fields else "input"
        items = _items.decode(fields.pop(name))
        body = {key: msgspec.json.decode(raw) for key, raw in fields.items() if key != "tools"}
        first = list(map(msgspec.json.decode, items[:_OPENING]))
    except (ValueError, KeyError):
        return parsed(content), None
    return body | {name: first}, len(items) - len(first)
