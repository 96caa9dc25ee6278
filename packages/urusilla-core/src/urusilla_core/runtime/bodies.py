"""Reads the bytes of a request or a reply."""

import json
from typing import Any, TypedDict

import msgspec

from urusilla_core.chat import Body

_OPENING = 2  # messages: a system prompt, and the first that is said after it


class _Outline(TypedDict, total=False):
    """The fields that say what kind of request it is, and how it is priced."""

    messages: list[msgspec.Raw]
    input: list[msgspec.Raw]
    model: Any
    stream: Any
    system: Any
    instructions: Any
    max_tokens: Any
    previous_response_id: Any
    prompt: Any
    anthropic_version: Any
    service_tier: Any
    speed: Any
    prompt_cache_retention: Any


_outline = msgspec.json.Decoder(_Outline)


def parsed(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except ValueError:  # the slower reader takes NaN, and half a surrogate pair
        return json.loads(content)


def opening_of(content: bytes) -> tuple[Body, int | None]:
    """A request's outline and first messages, and how many further messages it has.

    That is all that a recording without text needs, and far quicker to read. None if it is whole.
    """
    try:
        body: Body = dict(_outline.decode(content))
        name = "messages" if "messages" in body else "input"
        items = body[name]
        first = list(map(msgspec.json.decode, items[:_OPENING]))
    except (ValueError, KeyError):
        return parsed(content), None
    return body | {name: first}, len(items) - len(first)
